"""Tracks whether any process has used a venv in a way that could write to it.

A venv's files are hard links into the wheel store, so a write to one venv changes every other. Checking all of torch's
files takes a while, and can be skipped if there has been no writable use since the last check.

Each writable use holds a shared lock on one marker file, and gives that file a new mtime.
"""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from bisectbot.system.locks import FileLock


@contextlib.contextmanager
def writable_use(marker: Path) -> Iterator[None]:
    with _lock(marker, fcntl.LOCK_SH) as lock:
        # The token is stored as the mtime because that can be set even when the disk is full.
        os.utime(lock.descriptor, (0, 2 * secrets.randbelow(2**29)))
        yield


def write_token(marker: Path) -> int | None:
    """A number that stays the same until the next writable use. It is None during one."""
    with contextlib.suppress(OSError), _lock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB) as lock:
        return os.fstat(lock.descriptor).st_mtime_ns
    return None


def _lock(marker: Path, mode: int) -> FileLock:
    return FileLock(marker, mode, os.O_WRONLY | os.O_CREAT, 0o666)
