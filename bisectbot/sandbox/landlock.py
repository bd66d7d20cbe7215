"""The Landlock sandbox. It needs no namespaces, so it works inside a container."""

import contextlib
import ctypes
import os
import stat
import struct
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import psutil

from bisectbot.errors import MachineError
from bisectbot.sandbox.policy import Policy, gpu_devices, gpu_groups, system_paths
from bisectbot.sandbox.seccomp import syscall_filter
from bisectbot.system.files import remove_tree
from bisectbot.system.process import Confinement

_CREATE_RULESET, _GET_VERSION = 444, 1
_ADD_RULE, _PATH_BENEATH = 445, 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE, _IOCTL = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 14, 1 << 15
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_DEVICE = _READ_FILE | _READ_DIR | _WRITE_FILE | _TRUNCATE | _IOCTL
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL
# The number of access rights in each ABI version: 2 added renaming, 3 truncating, 5 ioctl, and 9 connecting to a
# Unix socket's file.
_RIGHTS_BY_VERSION = {2: 14, 3: 15, 5: 16, 9: 17}
_SCOPED_SINCE, _ABSTRACT_SOCKETS_AND_SIGNALS = 6, 3
_DEVICES = ("null", "zero", "full", "random", "urandom")
_libc = ctypes.CDLL(None, use_errno=True)
_active_runs_lock = threading.Lock()
_active_runs: Counter[int | None] = Counter()


@contextlib.contextmanager
def landlock_command(policy: Policy, user: int | None) -> Iterator[Confinement]:
    version = _syscall(_CREATE_RULESET, None, 0, _GET_VERSION)
    # Version 2 cannot stop truncation, but file permissions do if the repro runs as another user.
    needed = 3 if user is None else 2
    if version < needed:
        remedy = ", unless bisectbot runs as root (`--user root` for a container)" if version == 2 else ""
        raise MachineError(f"this kernel's Landlock is version {version}, and {needed} is needed{remedy}")
    all_rights = (1 << max(bits for since, bits in _RIGHTS_BY_VERSION.items() if since <= version)) - 1
    attributes = struct.pack("QQQ", all_rights, 0, _ABSTRACT_SOCKETS_AND_SIGNALS if version >= _SCOPED_SINCE else 0)
    ruleset = _syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    with _active_runs_lock:
        _active_runs[user] += 1
    try:
        readable = [*system_paths(policy.network), Path("/etc/passwd"), Path("/etc/group"), *policy.readable]
        # CUDA names its threads by writing under /proc.
        devices = [*(Path("/dev", name) for name in _DEVICES), *gpu_devices(), Path("/proc")]
        writable = [*policy.writable, Path("/dev/shm")]
        for paths, rights in ((readable, _READ), (devices, _DEVICE), (writable, all_rights)):
            for path in paths:
                _allow(ruleset, path, rights & all_rights)
        # The kernel counts all of a user's tasks against the limit.
        tasks = policy.max_tasks + (_count_user_tasks() if user is None else 0)
        seccomp = syscall_filter(no_sockets=not policy.network, ignore_chmod=user is None)
        yield Confinement("Landlock", (), user, gpu_groups(), tasks, seccomp, ruleset)
    finally:
        os.close(ruleset)
        with _active_runs_lock:
            _active_runs[user] -= 1
            if user and not _active_runs[user]:  # Our own user's files may belong to another program.
                _delete_shared_memory(user)


def _delete_shared_memory(user: int) -> None:
    for entry in Path("/dev/shm").glob("*"):
        with contextlib.suppress(OSError):
            if (status := entry.lstat()).st_uid == user:
                remove = remove_tree if stat.S_ISDIR(status.st_mode) else Path.unlink
                remove(entry)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:  # A path that cannot be opened is left out.
        target = os.open(path, os.O_PATH)
        cleanup.callback(os.close, target)
        rule = struct.pack("=Qi", rights if path.is_dir() else rights & _FILE_RIGHTS, target)
        _syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)


def _syscall(number: int, *arguments: int | bytes | None) -> int:
    c_arguments = (ctypes.c_long(value) if isinstance(value, int) else value for value in (number, *arguments))
    if (result := int(_libc.syscall(*c_arguments))) < 0:
        raise MachineError(f"Landlock is not available ({os.strerror(ctypes.get_errno())})")
    return result


def _count_user_tasks() -> int:
    processes = (process.info for process in psutil.process_iter(["uids", "num_threads"]))
    return sum(info["num_threads"] or 0 for info in processes if info["uids"] and info["uids"].real == os.getuid())
