"""Gives each run its GPUs, and watches how much of their memory runs take. Sizes are shares of one GPU's memory."""

import contextlib
import hashlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bisectbot.system.files import IF_FREE, locked
from bisectbot.system.gpu import memory_taken

_SECONDS_BETWEEN_READINGS = 0.25


@dataclass(eq=False)
class Lease:
    """GPUs that this job holds for as long as one of its runs is on them."""

    gpus: list[str] | None
    """None on a machine without GPUs."""
    locks: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    runs: int = 0
    most_runs: int = 0
    peak_memory: float = 0


@dataclass
class GpuLeases:
    """Two jobs that have any of the `lock_folders` in common never share a GPU. `devices` is from `gpu_names`."""

    devices: Mapping[str, str]
    gpus_per_run: int
    lock_folders: Sequence[Path]
    watches_memory: bool
    memory_of_others: dict[str, float | None] = field(default_factory=dict)
    """By GPU, what was in use before this job's first run there. None if nvidia-smi does not say."""
    memory_per_run: float = 0
    _leases: list[Lease] = field(default_factory=list)
    _leases_lock: threading.Lock = field(default_factory=threading.Lock)
    _waiting: threading.Lock = field(default_factory=threading.Lock)

    @property
    def most_leases(self) -> int | None:
        """None if runs need no GPU."""
        return len(self.devices) // self.gpus_per_run if self.devices and self.gpus_per_run else None

    @contextlib.contextmanager
    def lease(self, runs_per_lease: int, pause: Callable[[], None]) -> Iterator[Lease]:
        """Wait for free GPUs, or else for room beside this job's other runs."""
        if not self.most_leases:
            yield Lease([] if self.devices else None)
            return
        # A waiting run holds the queue lock, so that another job cannot retake a GPU that it has just released.
        with self._waiting, contextlib.ExitStack() as queue_lock:
            while not self._try_lock(queue_lock, f"queue {sorted(self.devices.values())}"):
                pause()
            while not (lease := self._join(runs_per_lease)):
                pause()
        try:
            yield lease
        finally:
            with self._leases_lock:
                lease.runs -= 1
                if not lease.runs:
                    self._leases.remove(lease)
                    lease.locks.close()

    def _join(self, runs_per_lease: int) -> Lease | None:
        with self._leases_lock:
            lease = self._new_lease() or min(self._leases, key=lambda lease: lease.runs, default=None)
            if not lease or lease.runs >= runs_per_lease:
                return None
            lease.runs += 1
            lease.most_runs = max(lease.most_runs, lease.runs)
            return lease

    def _new_lease(self) -> Lease | None:
        with contextlib.ExitStack() as locks:
            free = (name for name, uuid in self.devices.items() if self._try_lock(locks, uuid))
            if len(gpus := list(itertools.islice(free, self.gpus_per_run))) < self.gpus_per_run:
                return None
            self._leases.append(lease := Lease(gpus, locks.pop_all()))
        if self.watches_memory:
            if gpus[0] not in self.memory_of_others:
                self.memory_of_others[gpus[0]] = memory_taken(gpus)
            lease.locks.callback((ended := threading.Event()).set)
            threading.Thread(target=self._watch_memory, args=[lease, gpus[0], ended], daemon=True).start()
        return lease

    def _watch_memory(self, lease: Lease, gpu: str, ended: threading.Event) -> None:
        """The whole GPU is read, since nvidia-smi in a container cannot tell which process holds what."""
        while (others := self.memory_of_others[gpu]) is not None and not ended.wait(_SECONDS_BETWEEN_READINGS):
            lease.peak_memory = max(lease.peak_memory, memory_taken([gpu]) or 0)
            # If several runs take more than was expected, one of them may have taken all the excess.
            largest = lease.peak_memory - others - max(lease.most_runs - 1, 0) * self.memory_per_run
            self.memory_per_run = max(self.memory_per_run, largest)

    def _try_lock(self, held: contextlib.ExitStack, resource: str) -> bool:
        """Lock `resource` in every folder or in none, and add the locks to `held`."""
        name = f".bisectbot{os.getuid()}.gpu-{hashlib.sha256(resource.encode()).hexdigest()[:12]}"
        with contextlib.suppress(BlockingIOError), contextlib.ExitStack() as locks:
            for folder in dict.fromkeys(self.lock_folders):
                locks.enter_context(locked(folder / name, IF_FREE))
            held.enter_context(locks.pop_all())
            return True
        return False
