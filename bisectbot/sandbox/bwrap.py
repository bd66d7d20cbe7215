"""Confinement by bubblewrap: new namespaces, in which only what the policy names exists."""

import contextlib
import functools
import os
import shutil
import subprocess
from collections.abc import Iterator

from bisectbot.errors import MachineError
from bisectbot.sandbox import host_paths
from bisectbot.sandbox.policy import Policy
from bisectbot.sandbox.seccomp import call_filter
from bisectbot.system.process import PYTHON, SUPERVISOR, Restrictions, SandboxCommand

# As process 1, the warden cannot be killed from inside, and tells a signal from an exit status of 139.
_APART = ("--unshare-pid", "--as-pid-1", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--new-session")
_TO_LEAVE_ROOT = ("CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP", "CAP_DAC_READ_SEARCH")


@contextlib.contextmanager
def bwrap_cage(policy: Policy, user: int | None) -> Iterator[SandboxCommand]:
    if not (program := shutil.which("bwrap")):
        raise MachineError("bwrap is not installed (the package is called bubblewrap)")
    words = [program, *_APART, "--die-with-parent", "--hostname", "localhost", "--cap-drop", "ALL"]
    words += ["--unshare-user"] if user is None else [word for name in _TO_LEAVE_ROOT for word in ("--cap-add", name)]
    words += [] if policy.network else ["--unshare-net"]
    words += ["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev"]
    size = ["--size", str(policy.memory // 2)] if _has_sizes(program) else []
    for name in ("/dev/shm", "/tmp"):
        words += [*size, "--perms", "1777", "--tmpfs", name]
    readable = [
        *host_paths.system_paths(policy.network),
        *host_paths.python_paths(PYTHON),
        SUPERVISOR,
        *policy.readable,
    ]
    binds = dict.fromkeys(host_paths.outermost(readable), "--ro-bind")
    binds |= dict.fromkeys(policy.writable, "--bind") | dict.fromkeys(host_paths.gpu_devices(), "--dev-bind")
    # bwrap would give the folders on the way to a mount to their owner alone.
    for folder in sorted({parent for path in binds for parent in path.parents[:-1]} - binds.keys()):
        if not any(parent in binds for parent in folder.parents):
            words += ["--dir", str(folder)]
    for path in sorted(binds, key=lambda one: len(one.parts)):
        if len(path.parts) == 2 and path.is_symlink() and path.resolve() in binds:
            words += ["--symlink", str(path.resolve()), str(path)]
        else:
            words += [binds[path], str(path), str(path)]
    uid, gid = (os.getuid(), os.getgid()) if user is None else (user, user)
    for name, line in (("passwd", f"repro:x:{uid}:{gid}::/tmp:/bin/sh\n"), ("group", f"repro:x:{gid}:\n")):
        (policy.desk / name).write_text(line)
        words += ["--ro-bind", str(policy.desk / name), f"/etc/{name}"]
    words += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/", "--"]
    yield SandboxCommand("bwrap", words, Restrictions(user, host_paths.gpu_groups(), policy.tasks, call_filter()))


@functools.cache
def _has_sizes(program: str) -> bool:
    """From version 0.7."""
    return b"--size" in subprocess.run([program, "--help"], capture_output=True, check=False).stdout
