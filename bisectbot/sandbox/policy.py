"""What a sandboxed run may use: its own folders, and the host's programs, libraries and GPUs.

The paths are an allowlist. A read-only view of the whole file system would still expose secrets, and Unix sockets.
"""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectbot.system import certificates

_IN_ROOT = ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
_IN_USR = (*_IN_ROOT, "libexec", "include", "share", "local")
_IN_PYTHON_PREFIX = ("bin", "lib", "lib64", "include", "ssl", "pyvenv.cfg")
_IN_ETC = (
    *("ld.so.cache", "ld.so.conf", "ld.so.conf.d", "alternatives", "localtime", "timezone", "os-release"),
    *("nsswitch.conf", "hosts", "protocols", "services", "mime.types", "fonts", "OpenCL", "vulkan"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/tls/cert.pem", "pki/ca-trust"),
)
_PATH_VARIABLES = ("LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH")


@dataclass(frozen=True)
class Policy:
    """Every path is the same inside the sandbox as outside. `system_paths` are readable without being listed."""

    readable: Sequence[Path]
    writable: Sequence[Path]
    network: bool
    memory: int
    max_tasks: int  # Processes and threads.
    private_dir: Path
    """A folder that the run cannot access, for files that the sandbox itself creates."""


def system_paths(network: bool) -> list[Path]:
    paths = [Path("/", name) for name in _IN_ROOT] + [Path("/usr", name) for name in _IN_USR]
    paths += [Path("/etc", name) for name in (*_IN_ETC, *(["resolv.conf"] if network else []))]
    path_lists = [os.environ.get(name, "") for name in (*_PATH_VARIABLES, *(certificates.VARIABLES if network else ()))]
    for config_file in Path("/etc/ld.so.conf.d").glob("*.conf"):
        with contextlib.suppress(OSError, ValueError):
            path_lists += config_file.read_text().split()
    paths += [Path(entry) for path_list in path_lists for entry in path_list.split(":") if entry.startswith("/")]
    return [*filter(is_safe_to_expose, paths), Path("/sys")]


def is_safe_to_expose(path: Path) -> bool:
    """The home folder, shared folders such as `/tmp`, and any folder that contains one are not."""
    real = Path(os.path.realpath(path))
    sensitive = (Path(os.path.realpath(Path.home())), Path("/tmp"), Path("/etc"), Path("/run"), Path("/var/tmp"))
    return not any(folder.is_relative_to(real) for folder in sensitive)


def python_paths(interpreter: Path) -> Iterator[Path]:
    """Yield the folders of an interpreter's installation, and of each symlink on the way to it."""
    for _ in range(10):
        yield from (interpreter.parent.parent / name for name in _IN_PYTHON_PREFIX)
        if not interpreter.is_symlink():
            break
        interpreter = Path(os.path.normpath(interpreter.parent / interpreter.readlink()))
    yield from (interpreter.resolve().parent.parent / name for name in _IN_PYTHON_PREFIX)


def gpu_devices() -> list[Path]:
    return [*sorted(Path("/dev").glob("nvidia*")), *Path("/dev").glob("dxg")]


def gpu_groups() -> tuple[int, ...]:
    """Return the groups that a user must be in to open the GPU devices."""
    devices = [device.stat() for device in gpu_devices() if device.is_char_device()]
    return tuple({device.st_gid for device in devices if device.st_gid and not device.st_mode & stat.S_IWOTH})
