"""GPUs on loan, one run at a time, among all the jobs on a host."""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectbot.system.locks import locked_if_free

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class GpuLeases:
    devices: Mapping[str, str]
    """From the name that CUDA takes to one that is the same in every process."""
    each: int
    folders: Sequence[Path]
    """Where the locks lie. Two jobs that share any of these never share a GPU."""

    @property
    def lanes(self) -> int | None:
        """How many runs fit at once; None if they need no GPU."""
        return len(self.devices) // self.each if self.devices and self.each else None

    @contextlib.contextmanager
    def lease(self, waiting: Callable[[int], None]) -> Iterator[list[str] | None]:
        """None on a machine without GPUs. `waiting` hears how often it has had to wait, and may raise."""
        if not self.lanes:
            yield [] if self.devices else None
            return
        tries = 0
        with contextlib.ExitStack() as held:
            # Whoever waits holds the queue, so that a job cannot take back what it has just returned.
            with contextlib.ExitStack() as queue:
                while not self._take(queue, f"queue {sorted(self.devices.values())}"):
                    time.sleep(_POLL_SECONDS)
                    waiting(tries := tries + 1)
                while len(taken := self._take_some(held)) < self.each:
                    held.close()
                    time.sleep(_POLL_SECONDS)
                    waiting(tries := tries + 1)
            yield taken

    def _take_some(self, held: contextlib.ExitStack) -> list[str]:
        taken: list[str] = []
        for device, identity in self.devices.items():
            if len(taken) < self.each and self._take(held, identity):
                taken.append(device)
        return taken

    def _take(self, held: contextlib.ExitStack, what: str) -> bool:
        name = f".bisectbot{os.getuid()}.gpu-{hashlib.sha256(what.encode()).hexdigest()[:12]}"
        with contextlib.suppress(BlockingIOError), contextlib.ExitStack() as locks:
            for folder in dict.fromkeys(self.folders):
                locks.enter_context(locked_if_free(folder / name))
            held.enter_context(locks.pop_all())
            return True
        return False
