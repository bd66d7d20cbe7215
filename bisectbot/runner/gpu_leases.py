"""Gives each run exclusive use of its GPUs, with file locks that all bisectbot jobs on a host share."""

import contextlib
import hashlib
import itertools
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
    """Maps each GPU's name in `CUDA_VISIBLE_DEVICES` to its UUID, which is the same in every process."""
    gpus_per_run: int
    lock_folders: Sequence[Path]
    """Two jobs that have any of these folders in common never share a GPU."""

    @property
    def lanes(self) -> int | None:
        """How many runs fit at once, or None if they need no GPU."""
        return len(self.devices) // self.gpus_per_run if self.devices and self.gpus_per_run else None

    @contextlib.contextmanager
    def lease(self, on_wait: Callable[[int], None]) -> Iterator[list[str] | None]:
        """Wait for one run's GPUs and yield their names, or None on a machine without GPUs.

        `on_wait` is called with the number of failed attempts so far, and may raise to give up.
        """
        if not self.lanes:
            yield [] if self.devices else None
            return
        attempts = itertools.count(1)
        with contextlib.ExitStack() as gpu_locks:
            # A waiting run holds the queue lock, so that another job cannot retake a GPU that it has just released.
            with contextlib.ExitStack() as queue_lock:
                while not self._try_lock(queue_lock, f"queue {sorted(self.devices.values())}"):
                    time.sleep(_POLL_SECONDS)
                    on_wait(next(attempts))
                while len(gpus := self._lock_free_gpus(gpu_locks)) < self.gpus_per_run:
                    gpu_locks.close()
                    time.sleep(_POLL_SECONDS)
                    on_wait(next(attempts))
            yield gpus

    def _lock_free_gpus(self, held: contextlib.ExitStack) -> list[str]:
        gpus: list[str] = []
        for name, uuid in self.devices.items():
            if len(gpus) < self.gpus_per_run and self._try_lock(held, uuid):
                gpus.append(name)
        return gpus

    def _try_lock(self, held: contextlib.ExitStack, resource: str) -> bool:
        """Lock `resource` in every folder or in none, and add the locks to `held`."""
        name = f".bisectbot{os.getuid()}.gpu-{hashlib.sha256(resource.encode()).hexdigest()[:12]}"
        with contextlib.suppress(BlockingIOError), contextlib.ExitStack() as locks:
            for folder in dict.fromkeys(self.lock_folders):
                locks.enter_context(locked_if_free(folder / name))
            held.enter_context(locks.pop_all())
            return True
        return False
