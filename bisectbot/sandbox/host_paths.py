"""The parts of the host that a repro needs: programs, libraries, Python and the GPU driver.

It is a list of what to show, never of what to hide. A read-only view of everything would still hold secrets,
and sockets that take connections.
"""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from bisectbot.system import certificates

_TOP = ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
_PREFIX = (*_TOP, "libexec", "include", "share", "local")
_PYTHON = ("bin", "lib", "lib64", "include", "ssl", "pyvenv.cfg")
_ETC = (
    *("ld.so.cache", "ld.so.conf", "ld.so.conf.d", "alternatives", "localtime", "timezone", "os-release"),
    *("nsswitch.conf", "hosts", "protocols", "services", "mime.types", "fonts", "OpenCL", "vulkan"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/tls/cert.pem", "pki/ca-trust"),
)
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH")


def system_paths(network: bool) -> list[Path]:
    paths = [Path("/", name) for name in _TOP] + [Path("/usr", name) for name in _PREFIX]
    paths += [Path("/etc", name) for name in (*_ETC, *(["resolv.conf"] if network else []))]
    named = [os.environ.get(name, "") for name in (*_SEARCH_PATHS, *(certificates.VARIABLES if network else ()))]
    for listing in Path("/etc/ld.so.conf.d").glob("*.conf"):
        with contextlib.suppress(OSError, ValueError):
            named += listing.read_text().split()
    paths += [Path(entry) for text in named for entry in text.split(":") if entry.startswith("/")]
    return [*filter(is_narrow, paths), Path("/sys")]


def is_narrow(path: Path) -> bool:
    """False for the home folder and those that hold it or other programs' files, such as `/` and `/tmp`."""
    real = Path(os.path.realpath(path))
    wide = (Path(os.path.realpath(Path.home())), Path("/tmp"), Path("/etc"), Path("/run"), Path("/var/tmp"))
    return not any(one.is_relative_to(real) for one in wide)


def python_paths(interpreter: Path) -> Iterator[Path]:
    """The installation behind each link that leads to an interpreter."""
    for _ in range(10):
        yield from (interpreter.parent.parent / name for name in _PYTHON)
        if not interpreter.is_symlink():
            break
        interpreter = Path(os.path.normpath(interpreter.parent / interpreter.readlink()))
    yield from (interpreter.resolve().parent.parent / name for name in _PYTHON)


def gpu_devices() -> list[Path]:
    return [*sorted(Path("/dev").glob("nvidia*")), *Path("/dev").glob("dxg")]


def gpu_groups() -> tuple[int, ...]:
    """Those that a user must be in to open the GPUs."""
    modes = [device.stat() for device in gpu_devices() if device.is_char_device()]
    return tuple({mode.st_gid for mode in modes if mode.st_gid and not mode.st_mode & stat.S_IWOTH})


def outermost(paths: Iterable[Path]) -> list[Path]:
    """Those that exist, without any that lies in another."""
    kept: list[Path] = []
    for path in sorted(set(paths), key=lambda one: one.parts):
        if not (kept and path.is_relative_to(kept[-1])) and os.access(path, os.F_OK):
            kept.append(path)
    return kept
