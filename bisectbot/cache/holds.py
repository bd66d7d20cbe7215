"""Locks on things in the cache. They die with their process, and what they guard may be renamed or deleted."""

import contextlib
import fcntl
import os
import uuid
from pathlib import Path

from bisectbot.machine.workspace import remove_tree

TRASH = ".bisectbot-trash-"


class Hold(contextlib.AbstractContextManager["Hold"]):
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def is_at(self, path: Path) -> bool:
        try:
            return os.path.samestat(os.fstat(self.descriptor), path.stat())
        except FileNotFoundError:
            return False

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


def share(path: Path) -> Hold | None:
    """Keep `path` from being evicted. None if it is not there."""
    return _lock(path, os.O_RDONLY, fcntl.LOCK_SH)


def seize(path: Path, wait: bool = False) -> Hold | None:
    """Have `path` alone. None if it is in use, or not there."""
    return _lock(path, os.O_RDONLY, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def claim(path: Path) -> Hold | None:
    """Like `seize`, for a file that is made if need be."""
    return _lock(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _lock(path: Path, flags: int, mode: int) -> Hold | None:
    try:
        hold = Hold(os.open(path, flags, 0o644))
    except FileNotFoundError:
        return None
    with contextlib.ExitStack() as failed, contextlib.suppress(BlockingIOError):
        failed.enter_context(hold)
        fcntl.flock(hold.descriptor, mode)
        if hold.is_at(path):  # Whoever had it before may have taken it away.
            failed.pop_all()
            return hold
    return None


def throw_away(folder: Path) -> None:
    """Remove a folder so that nobody ever sees half of it."""
    aside = folder.with_name(f"{TRASH}{uuid.uuid4().hex}")
    with contextlib.suppress(FileNotFoundError):
        folder.rename(aside)
    remove_tree(aside)


def make_public(folder: Path) -> None:
    """Make a folder that a repro running as another user can enter, whatever the umask."""
    if not folder.is_dir():
        make_public(folder.parent)
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o755)
