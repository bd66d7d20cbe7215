"""Keeps the cache within its size limit, by evicting what was least recently used."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from bisectbot.environments import cache_contents
from bisectbot.environments.cache_contents import DownloadSize
from bisectbot.errors import MachineError
from bisectbot.system.files import FileLock, lock_exclusive

_MEASUREMENT_LIFE_SECONDS = 5.0


class NoRoom(MachineError):
    """There is not enough room, even after evicting all that is not in use."""


def free_disk(root: Path) -> int:
    """The free bytes on the disk where the cache is, or where it would be created."""
    existing = next(folder for folder in (root, *root.parents) if folder.exists())
    return shutil.disk_usage(existing).free


def default_limit(free: int, cache_size: int) -> int:
    return (free + cache_size) // 2


def format_size(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size / 1e3:.0f} kB"


class CacheLimit:
    """A job stops rather than exceed a limit that the user gave. It may exceed the default limit if it must."""

    def __init__(self, root: Path, limit: int | None) -> None:
        self._root, self._limit = root, limit
        self._mutex = threading.RLock()
        self._headroom = 0
        """The bytes left under the limit at the last measurement, less what has been added since."""
        self._measured_at = 0.0
        self._optimistic = False

    @contextlib.contextmanager
    def optimistically(self) -> Iterator[None]:
        """As a last resort, start a download even if it fits only by unpacking to less than its likely size."""
        self._optimistic = True
        try:
            yield
        finally:
            self._optimistic = False

    def reserve(self, claim: FileLock, size: DownloadSize, description: str) -> None:
        """Make room for a download, or raise `NoRoom`. Its size is written in its claim file, for other jobs to see."""
        with self._exclusive():
            os.ftruncate(claim.descriptor, 0)
            if not self._take_headroom(size.likely):
                cache_size = self._evict(extra_room=size.likely)
                reserved = cache_contents.reserved_by_downloads(self._root)
                needed, others = (size.least, reserved.least) if self._optimistic else (size.likely, reserved.likely)
                self._require_within_limit(cache_size + others + needed, description)
                if needed > (free := free_disk(self._root)):
                    raise NoRoom(
                        f"No room for {description}: it takes {format_size(needed)} or more, and the disk of "
                        f"{self._root} has {format_size(free)} free. Make room, or choose another --cache-dir; "
                        "finished runs are kept."
                    )
            os.pwrite(claim.descriptor, f"{size.least} {size.likely}".encode(), 0)

    def enforce(self, description: str) -> None:
        """Trim the cache, and raise `NoRoom` if what is in use still exceeds a limit that the user gave."""
        self._require_within_limit(self.trim(), description)

    def record_write(self, size: int) -> None:
        """Account for bytes that were added without a reservation, and trim the cache if necessary."""
        with self._mutex:
            if not self._take_headroom(size):
                self.trim()

    def trim(self, everything: bool = False) -> int:
        """Evict down to the limit, sparing what is in use. Returns the size of what is left."""
        with self._exclusive():
            return self._evict(extra_room=0, everything=everything)

    def _take_headroom(self, size: int) -> bool:
        """Whether a recent measurement shows room for `size`. Measuring is slow, and downloads come in bursts."""
        self._headroom -= size
        return self._headroom >= 0 and time.monotonic() < self._measured_at + _MEASUREMENT_LIFE_SECONDS

    def _evict(self, extra_room: int, everything: bool = False) -> int:
        """Measure the cache, and evict until `extra_room` more bytes would fit. Returns the size of what is left."""
        items, free = cache_contents.evictable(self._root), free_disk(self._root)
        cache_size = sum(item.size for item in items)
        limit = min(self._limit or default_limit(free, cache_size), free + cache_size)
        target = limit - extra_room - cache_contents.reserved_by_downloads(self._root).likely
        for item in items:
            if cache_size <= target and not everything:
                break
            if cache_contents.evict(item):
                cache_size -= item.size
        self._headroom, self._measured_at = target - cache_size, time.monotonic()
        return cache_size

    def _require_within_limit(self, total: int, description: str) -> None:
        if self._limit and total > self._limit:
            raise NoRoom(
                f"No room for {description}: with all that running jobs are using, the cache would hold "
                f"{format_size(total)} or more, and --cache-limit is {format_size(self._limit)}. "
                "Raise the limit; finished runs are kept."
            )

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        """Keep other threads and processes from evicting or reserving. The cache folder may not exist yet."""
        with self._mutex, lock_exclusive(self._root, wait=True) or contextlib.nullcontext():
            yield
