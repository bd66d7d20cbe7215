"""Keeping the cache within its limit, least recently used first."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from bisectbot.environments import cache_contents
from bisectbot.errors import MachineError
from bisectbot.system.locks import FileLock, lock_exclusive

_SHARE = 0.5
_TRUSTED_SECONDS = 5.0


class NoRoom(MachineError):
    """What is in use leaves no room for what is needed."""


def free_disk(root: Path) -> int:
    return shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free


def default_limit(free: int, held: int) -> int:
    return int(_SHARE * (free + held))


def in_bytes(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size / 1e3:.0f} kB"


class CacheLimit:
    """A limit that was given is kept or the job stops. The default one yields to what a job cannot do without."""

    def __init__(self, root: Path, limit: int | None) -> None:
        self._root, self._limit = root, limit
        self._mutex = threading.RLock()
        self._slack, self._counted = 0, 0.0
        self.hopeful = False
        """Whether to start a download that fits only if it unpacks to less than is likely. It is the last resort."""

    def reserve(self, claim: FileLock, least: int, likely: int, what: str) -> None:
        """Make room for a download that unpacks to `least` bytes or more."""
        with self._alone():
            os.ftruncate(claim.descriptor, 0)
            if not self._covers(likely):
                held, others = self._shrink(likely), cache_contents.promised(self._root)[0 if self.hopeful else 1]
                needed = least if self.hopeful else likely
                self._insist(held + others + needed, what)
                if needed > (free := free_disk(self._root)):
                    raise NoRoom(
                        f"No room for {what}: it takes {in_bytes(needed)} or more, and the disk of {self._root} has "
                        f"{in_bytes(free)} free. Make room, or choose another --cache-dir; finished runs are kept."
                    )
            os.pwrite(claim.descriptor, f"{least} {likely}".encode(), 0)

    def settle(self, what: str) -> None:
        """Get within the limit, now that `what` is here and held."""
        self._insist(self.trim(), what)

    def spend(self, size: int) -> None:
        """Hear of bytes that were written."""
        with self._mutex:
            if not self._covers(size):
                self.trim()

    def trim(self, everything: bool = False) -> int:
        """Evict down to the limit, as far as what is in use allows. Returns what is left."""
        with self._alone():
            return self._shrink(0, everything)

    def _covers(self, size: int) -> bool:
        """Counting the cache takes a while, and downloads come in bursts."""
        self._slack -= size
        return self._slack >= 0 and time.monotonic() < self._counted + _TRUSTED_SECONDS

    def _shrink(self, wanted: int, everything: bool = False) -> int:
        items, free = cache_contents.evictable(self._root), free_disk(self._root)
        held = sum(item.size for item in items)
        room = (
            min(self._limit or default_limit(free, held), free + held) - wanted - cache_contents.promised(self._root)[1]
        )
        for item in items:
            if held <= room and not everything:
                break
            if cache_contents.evict(item):
                held -= item.size
        self._slack, self._counted = room - held, time.monotonic()
        return held

    def _insist(self, needed: int, what: str) -> None:
        if self._limit and needed > self._limit:
            raise NoRoom(
                f"No room for {what}: with all that running jobs are using, the cache would hold {in_bytes(needed)} "
                f"or more, and --cache-limit is {in_bytes(self._limit)}. Raise the limit; finished runs are kept."
            )

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with self._mutex, lock_exclusive(self._root, wait=True) or contextlib.nullcontext():
            yield
