"""File locks. The kernel releases them when their process dies, so a killed job never blocks the next one."""

import contextlib
import fcntl
import os
import tempfile
from pathlib import Path

IF_FREE = fcntl.LOCK_EX | fcntl.LOCK_NB
_CREATE = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW


class FileLock(contextlib.AbstractContextManager["FileLock"]):
    """A lock on a file or folder. It follows that file if it is renamed."""

    def __init__(self, path: Path, mode: int, flags: int = os.O_RDONLY, permissions: int = 0o600) -> None:
        """`mode` is flock's. With `IF_FREE` it raises `BlockingIOError` if another process has the lock."""
        self.descriptor = os.open(path, flags, permissions)
        try:
            fcntl.flock(self.descriptor, mode)
        except BaseException:
            self.release()
            raise

    def is_at(self, path: Path) -> bool:
        try:
            return os.path.samestat(os.fstat(self.descriptor), path.stat())
        except FileNotFoundError:
            return False

    def release(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def __exit__(self, *_: object) -> None:
        self.release()


def locked(path: Path, mode: int = fcntl.LOCK_EX) -> FileLock:
    """Lock a file, which is created if necessary."""
    return FileLock(path, mode, _CREATE)


def machine_lock(alone: bool) -> FileLock:
    """Held during each install and run. A timed run takes it `alone`, and waits until the user's other jobs pause."""
    stem = Path(tempfile.gettempdir()) / f".bisectbot{os.getuid()}"
    # Without the queue, a steady stream of shared holders would keep a timed run waiting forever.
    with locked(stem.with_suffix(".queue")):
        return locked(stem.with_suffix(".turn"), fcntl.LOCK_EX if alone else fcntl.LOCK_SH)


def lock_shared(path: Path) -> FileLock | None:
    """Keep a cache entry from being evicted. Return None if it does not exist."""
    return _lock_cache_entry(path, fcntl.LOCK_SH, os.O_RDONLY)


def lock_exclusive(path: Path, wait: bool = False) -> FileLock | None:
    """Lock a cache entry. Return None if it is in use or does not exist."""
    return _lock_cache_entry(path, fcntl.LOCK_EX if wait else IF_FREE, os.O_RDONLY)


def lock_new(path: Path) -> FileLock | None:
    """Like `lock_exclusive`, for a file that is created if necessary."""
    return _lock_cache_entry(path, IF_FREE, _CREATE)


def _lock_cache_entry(path: Path, mode: int, flags: int) -> FileLock | None:
    try:
        lock = FileLock(path, mode, flags, 0o644)
    except (FileNotFoundError, BlockingIOError):
        return None
    if lock.is_at(path):  # The previous holder may have deleted it.
        return lock
    lock.release()
    return None
