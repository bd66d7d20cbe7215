"""Confinement by Landlock, which needs no namespace and so works inside a container."""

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
from bisectbot.sandbox import host_paths
from bisectbot.sandbox.policy import Policy
from bisectbot.sandbox.seccomp import call_filter
from bisectbot.system.files import remove_tree
from bisectbot.system.process import Restrictions, SandboxCommand

_CREATE_RULESET, _ADD_RULE, _PATH_BENEATH = 444, 445, 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE, _IOCTL = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 14, 1 << 15
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_DEVICE = _READ_FILE | _READ_DIR | _WRITE_FILE | _TRUNCATE | _IOCTL
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL
# How many rights each version knows: 2 added renaming, 3 truncating, 5 ioctl, and 9 connecting to a socket's file.
_RIGHTS = {2: 14, 3: 15, 5: 16, 9: 17}
_SCOPED_SINCE, _ABSTRACT_SOCKETS_AND_SIGNALS = 6, 3
_DEVICES = ("null", "zero", "full", "random", "urandom")
_libc = ctypes.CDLL(None, use_errno=True)
_counting = threading.Lock()
_running: Counter[int | None] = Counter()


@contextlib.contextmanager
def landlock_cage(policy: Policy, user: int | None) -> Iterator[SandboxCommand]:
    version = _call(_CREATE_RULESET, None, 0, 1)
    # Another user's files are safe from truncation anyway.
    if version < (needed := 3 if user is None else 2):
        remedy = ", unless bisectbot runs as root (`--user root` for a container)" if version == 2 else ""
        raise MachineError(f"this kernel's Landlock is version {version}, and {needed} is needed{remedy}")
    known = (1 << max(bits for since, bits in _RIGHTS.items() if since <= version)) - 1
    handled = struct.pack("QQQ", known, 0, _ABSTRACT_SOCKETS_AND_SIGNALS if version >= _SCOPED_SINCE else 0)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    try:
        readable = [*host_paths.system_paths(policy.network), Path("/etc/passwd"), Path("/etc/group"), *policy.readable]
        # CUDA names its threads by writing under /proc.
        devices = [*(Path("/dev", name) for name in _DEVICES), *host_paths.gpu_devices(), Path("/proc")]
        for paths, rights in ((readable, _READ), (devices, _DEVICE), ([*policy.writable, Path("/dev/shm")], known)):
            for path in paths:
                _allow(ruleset, path, rights & known)
        # The kernel counts all of a user's tasks against the limit.
        tasks = policy.tasks + (_own_tasks() if user is None else 0)
        calls = call_filter(no_sockets=not policy.network, no_modes=user is None)
        with _tidy_shared_memory(user):
            yield SandboxCommand("Landlock", (), Restrictions(user, host_paths.gpu_groups(), tasks, calls, ruleset))
    finally:
        os.close(ruleset)


@contextlib.contextmanager
def _tidy_shared_memory(user: int | None) -> Iterator[None]:
    """What a spare user's last run leaves in /dev/shm is removed. The bot's own user's may be another program's."""
    with _counting:
        _running[user] += 1
    try:
        yield
    finally:
        with _counting:
            _running[user] -= 1
            for entry in Path("/dev/shm").glob("*") if user and not _running[user] else ():
                with contextlib.suppress(OSError):
                    if stat.S_ISDIR((facts := entry.lstat()).st_mode) and facts.st_uid == user:
                        remove_tree(entry)
                    elif facts.st_uid == user:
                        entry.unlink()


def _allow(ruleset: int, path: Path, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH)
    except OSError:
        return
    try:
        _call(
            _ADD_RULE,
            ruleset,
            _PATH_BENEATH,
            struct.pack("=Qi", rights if path.is_dir() else rights & _OF_FILES, target),
            0,
        )
    finally:
        os.close(target)


def _call(number: int, *arguments: int | bytes | None) -> int:
    widened = (ctypes.c_long(one) if isinstance(one, int) else one for one in (number, *arguments))
    if (answer := int(_libc.syscall(*widened))) < 0:
        raise MachineError(f"Landlock is not available ({os.strerror(ctypes.get_errno())})")
    return answer


def _own_tasks() -> int:
    facts = (process.info for process in psutil.process_iter(["uids", "num_threads"]))
    return sum(one["num_threads"] or 0 for one in facts if one["uids"] and one["uids"].real == os.getuid())
