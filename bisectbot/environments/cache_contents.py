"""Lists and evicts what is in the cache.

The cache folder may also hold a user's own files, so only names that bisectbot would have chosen are listed.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from bisectbot.system.files import TRASH, lock_exclusive, remove_atomically, remove_tree, temporary_folder

WHEELS = "wheels"
BYTECODE = "bytecode"
RESOLUTIONS = "resolutions"
PAGES = "pages"
METADATA = "metadata"
CLONES = "git"
VENVS = "venvs"
EVICTABLE_FOLDERS = (WHEELS, BYTECODE, RESOLUTIONS, PAGES, METADATA, CLONES)
PERMANENT_FOLDERS = ("runs", "seen")
ENTRY_FILE = "entry.json"
"""The file in each wheel's folder that describes the wheel and gives its size."""

_WHEEL_NAME = re.compile(r".+-[0-9a-f]{24}")
_CLAIM_NAME = re.compile(rf"\.{_WHEEL_NAME.pattern}\.claim")
_CLONE_NAME = re.compile(r"[0-9a-f]{16}")
_HASHED_NAME = re.compile(r"\.?[0-9a-f]{16,}([.-].*)?")


@dataclass(frozen=True, slots=True)
class CacheItem:
    """A file or folder that is evicted as a whole."""

    kind: str
    """Which of the `EVICTABLE_FOLDERS` it is in."""
    path: str
    size: int
    last_used: float
    lock_path: str | None = None
    """The path that is locked while the item is in use. It is None for a file that may be deleted at any time."""


class DownloadSize(NamedTuple):
    """How many bytes a download will take once it is unpacked."""

    least: int
    likely: int


class _EntrySize(msgspec.Struct):
    size: int


def evictable(root: Path) -> list[CacheItem]:
    """All that counts against the cache's limit, with the least recently used first."""
    items = [*_wheels(root), *_clones(root)]
    for kind in (BYTECODE, RESOLUTIONS, PAGES, METADATA):
        items += _hashed_files(kind, root / kind)
    return sorted(items, key=lambda item: item.last_used)


def evict(item: CacheItem) -> bool:
    """Returns False if the item is in use, or if this user may not delete it."""
    with contextlib.suppress(OSError):
        if item.lock_path is None:
            Path(item.path).unlink(missing_ok=True)
            return True
        if lock := lock_exclusive(Path(item.lock_path)):
            with lock:
                if not _is_clone_of_running_job(item):
                    remove_atomically(Path(item.path))
        return not Path(item.path).exists()
    return False


def in_use(item: CacheItem) -> bool:
    return item.lock_path is not None and (_is_locked(Path(item.lock_path)) or _is_clone_of_running_job(item))


def claim_file(wheel_folder: Path) -> Path:
    """The file that is locked while this wheel is downloaded. It holds the two numbers of a `DownloadSize`."""
    return wheel_folder.with_name(f".{wheel_folder.name}.claim")


def reserved_by_downloads(root: Path) -> DownloadSize:
    """What the running downloads of all jobs will add to the cache."""
    total_least = total_likely = 0
    for entry in _scan(root / WHEELS):
        if _CLAIM_NAME.fullmatch(entry.name) and _is_locked(Path(entry)):
            with contextlib.suppress(OSError, ValueError):
                least, likely = map(int, Path(entry).read_text().split())
                total_least += least
                total_likely += likely
    return DownloadSize(total_least, total_likely)


def running_jobs(root: Path) -> list[Path]:
    """The lock file of each job that is using the cache. Its mtime is the time when the job started."""
    return [owner for owner in (root / VENVS).glob("bisectbot*-*/.owner") if _is_locked(owner)]


def clear_leftovers(root: Path) -> None:
    """Remove what killed jobs left behind. This works even when the disk is full."""
    for parent in (root / VENVS, root / CLONES):
        if (parent / f".bisectbot{os.getuid()}-folders").exists():  # Otherwise the folder may be the user's own.
            with contextlib.suppress(OSError), temporary_folder(parent):
                pass  # Making a temporary folder removes the abandoned ones.
    for entry in (*_scan(root / WHEELS), *_scan(root / CLONES)):
        if entry.name.startswith(TRASH):
            remove_tree(Path(entry))
        elif _CLAIM_NAME.fullmatch(entry.name):
            with contextlib.suppress(OSError):
                if lock := lock_exclusive(Path(entry)):
                    with lock:
                        Path(entry).unlink()


def disk_size(folder: Path) -> int:
    total, pending = 0, [str(folder)]
    while pending:
        for entry in _scan(pending.pop()):
            with contextlib.suppress(OSError):
                total += entry.stat(follow_symlinks=False).st_blocks * 512
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return total


def _wheels(root: Path) -> Iterator[CacheItem]:
    for entry in _scan(root / WHEELS):
        if _WHEEL_NAME.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False):
            with contextlib.suppress(OSError):
                yield CacheItem(WHEELS, entry.path, _wheel_size(Path(entry)), entry.stat().st_mtime, entry.path)


def _wheel_size(folder: Path) -> int:
    try:
        return msgspec.json.decode((folder / ENTRY_FILE).read_bytes(), type=_EntrySize).size
    except (msgspec.DecodeError, ValueError):
        return disk_size(folder)


def _clones(root: Path) -> Iterator[CacheItem]:
    for entry in _scan(root / CLONES):
        lock_path = f"{entry.path}.lock"
        if _CLONE_NAME.fullmatch(entry.name) and Path(lock_path).exists():
            with contextlib.suppress(OSError):
                # Each use rewrites the clone's config file, which updates the folder's mtime.
                yield CacheItem(CLONES, entry.path, disk_size(Path(entry)), entry.stat().st_mtime, lock_path)


def _is_clone_of_running_job(item: CacheItem) -> bool:
    """A clone is locked only while it is updated, but a job that started before then may go on reading it."""
    if item.kind != CLONES:
        return False
    clone = Path(item.path)
    try:
        updated = clone.stat().st_mtime
        return any(job.stat().st_mtime <= updated for job in running_jobs(clone.parent.parent))
    except OSError:
        return True


def _hashed_files(kind: str, folder: Path | str) -> Iterator[CacheItem]:
    for entry in _scan(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from _hashed_files(kind, entry.path)
        elif _HASHED_NAME.fullmatch(entry.name):
            with contextlib.suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                # The mtime of bytecode is part of its `FileStamp`, but linking it into a venv updates its ctime.
                last_used = status.st_ctime if kind == BYTECODE else status.st_mtime
                yield CacheItem(kind, entry.path, status.st_blocks * 512, last_used)


def _is_locked(path: Path) -> bool:
    try:
        lock = lock_exclusive(path)
    except OSError:  # It belongs to another user, who may be using it.
        return True
    if lock is None:
        return path.exists()
    lock.release()
    return False


def _scan(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
