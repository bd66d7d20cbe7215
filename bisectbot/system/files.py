"""Locks, writes and removes files so that a killed job or a full disk neither blocks nor misleads the next job."""

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

TRASH = ".bisectbot-trash-"
IF_FREE = fcntl.LOCK_EX | fcntl.LOCK_NB
_CREATE = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW


class FileLock(contextlib.AbstractContextManager["FileLock"]):
    """A lock on a file or folder. It follows that file if it is renamed, and is released if its process dies."""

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


def cache_root(chosen: Path | None) -> Path:
    return chosen or user_cache_path("bisectbot")


@contextlib.contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Yield a new folder in `parent`, and remove it afterwards. What killed jobs left there is removed first."""
    parent.mkdir(parents=True, exist_ok=True)
    prefix = f"bisectbot{os.getuid()}-"
    with locked(parent / f".{prefix}folders"):
        for old in (folder for folder in parent.glob(f"{prefix}*") if not folder.is_symlink()):
            with contextlib.suppress(OSError), locked(old / ".owner", IF_FREE):
                remove_tree(old)
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        folder.chmod(0o711)  # A sandboxed run may belong to another user.
        owner = locked(folder / ".owner")
    with owner:
        try:
            yield folder
        finally:
            remove_tree(folder)


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, and never a part. A failed write leaves the old."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():  # A repro may leave read-only folders.
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    if not inner.is_symlink():
                        inner.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def remove_atomically(folder: Path) -> None:
    """Remove a folder so that no other process ever sees half of it."""
    trash = folder.with_name(f"{TRASH}{uuid.uuid4().hex}")
    with contextlib.suppress(FileNotFoundError):
        folder.rename(trash)
    remove_tree(trash)


def make_public(folder: Path) -> None:
    """Make a folder that a repro running as another user can enter, whatever the umask."""
    if not folder.is_dir():
        make_public(folder.parent)
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o755)


def append_records(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    """Add JSON lines to an append-only file."""
    text = "".join(json.dumps(record) + "\n" for record in records)
    with path.open("a+b") as file:
        # The last line may have been cut short, and must not swallow the next.
        size = file.tell()
        torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" * torn + text.encode())
        file.flush()
        os.fsync(file.fileno())


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the records that are whole. A missing file has none."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                if isinstance(record := json.loads(line), dict):
                    yield record
