"""The bubblewrap sandbox. It creates new namespaces in which only the policy's paths exist."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from bisectbot.errors import MachineError
from bisectbot.sandbox.policy import Policy, gpu_devices, gpu_groups, python_paths, system_paths
from bisectbot.sandbox.seccomp import syscall_filter
from bisectbot.system.process import PYTHON, SUPERVISOR, Confinement

# As process 1, the supervisor cannot be killed from inside, and can tell SIGSEGV from an exit status of 139.
_ISOLATION = ("--unshare-pid", "--as-pid-1", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--new-session")
_MAY_SWITCH_USER = "--cap-add CAP_SETUID --cap-add CAP_SETGID --cap-add CAP_SETPCAP --cap-add CAP_DAC_READ_SEARCH"


def bwrap_command(policy: Policy, user: int | None) -> Confinement:
    """With `user`, bwrap starts as root and the supervisor switches to that user."""
    if not (program := shutil.which("bwrap")):
        raise MachineError("bwrap is not installed (the package is called bubblewrap)")
    args = [program, *_ISOLATION, "--die-with-parent", "--hostname", "localhost", "--cap-drop", "ALL"]
    args += ["--unshare-user"] if user is None else _MAY_SWITCH_USER.split()
    if not policy.network:
        args.append("--unshare-net")
    args += ["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev"]
    size = ["--size", str(policy.memory // 2)] if _supports_tmpfs_size(program) else []
    for folder in ("/dev/shm", "/tmp"):
        args += [*size, "--perms", "1777", "--tmpfs", folder]
    args += [*_mount_args(policy), *_account_args(policy.private_dir, user)]
    args += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/", "--"]
    return Confinement("bwrap", args, user, gpu_groups(), policy.max_tasks, syscall_filter())


def _mount_args(policy: Policy) -> list[str]:
    mounts: dict[Path, str] = {}
    for path in sorted({*system_paths(policy.network), *python_paths(PYTHON), SUPERVISOR, *policy.readable}):
        if mounts.keys().isdisjoint(path.parents) and os.access(path, os.F_OK):
            mounts[path] = "--ro-bind"
    mounts |= dict.fromkeys(policy.writable, "--bind")
    mounts |= dict.fromkeys(gpu_devices(), "--dev-bind")
    args = []
    # If bwrap created a mount's parent folders implicitly, only their owner could enter them.
    for folder in sorted({parent for path in mounts for parent in path.parents[:-1]} - mounts.keys()):
        if mounts.keys().isdisjoint(folder.parents):
            args += ["--dir", str(folder)]
    for path in sorted(mounts, key=lambda path: len(path.parts)):
        if len(path.parts) == 2 and path.is_symlink() and path.resolve() in mounts:  # For example, /lib -> /usr/lib.
            args += ["--symlink", str(path.resolve()), str(path)]
        else:
            args += [mounts[path], str(path), str(path)]
    return args


def _account_args(private_dir: Path, user: int | None) -> list[str]:
    """Write and mount an /etc/passwd and an /etc/group that list only the repro's user."""
    uid, gid = (os.getuid(), os.getgid()) if user is None else (user, user)
    args = []
    for name, line in (("passwd", f"repro:x:{uid}:{gid}::/tmp:/bin/sh\n"), ("group", f"repro:x:{gid}:\n")):
        (private_dir / name).write_text(line)
        args += ["--ro-bind", str(private_dir / name), f"/etc/{name}"]
    return args


@functools.cache
def _supports_tmpfs_size(program: str) -> bool:
    """bwrap has `--size` from version 0.7."""
    return b"--size" in subprocess.run([program, "--help"], capture_output=True, check=False).stdout
