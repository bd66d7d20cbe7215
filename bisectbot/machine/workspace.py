"""Folders that last for one job, and turns on the machine. Both rest on locks that die with their process."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from platformdirs import user_cache_path


def cache_root(chosen: Path | None) -> Path:
    return chosen or user_cache_path("bisectbot")


@contextlib.contextmanager
def workspace(parent: Path) -> Iterator[Path]:
    """A new folder in `parent`, removed afterwards. Those that killed jobs left there go first."""
    parent.mkdir(parents=True, exist_ok=True)
    prefix = f"bisectbot{os.getuid()}-"
    with contextlib.ExitStack() as held:
        with _locked(parent / f".{prefix}folders", fcntl.LOCK_EX):
            for old in (folder / ".owner" for folder in parent.glob(f"{prefix}*") if not folder.is_symlink()):
                with contextlib.suppress(OSError), _locked(old, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    remove_tree(old.parent)
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            folder.chmod(0o711)  # A confined run may be another user's.
            held.enter_context(_locked(folder / ".owner", fcntl.LOCK_EX))
        try:
            yield folder
        finally:
            remove_tree(folder)


def remove_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():  # A repro may leave read-only folders.
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    if not inner.is_symlink():
                        inner.chmod(stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def turn(alone: bool) -> Iterator[None]:
    """Hold the machine for an install or a run; `alone` waits until this user's other jobs pause."""
    stem = Path(tempfile.gettempdir()) / f".bisectbot{os.getuid()}"
    with contextlib.ExitStack() as held:
        # The queue keeps a stream of sharers from starving one who must be alone.
        with _locked(stem.with_suffix(".queue"), fcntl.LOCK_EX):
            held.enter_context(_locked(stem.with_suffix(".turn"), fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
        yield


def exclusive(path: Path) -> contextlib.AbstractContextManager[None]:
    return _locked(path, fcntl.LOCK_EX)


def if_free(path: Path) -> contextlib.AbstractContextManager[None]:
    """Raises `BlockingIOError` if another holds it."""
    return _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextlib.contextmanager
def _locked(path: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)
