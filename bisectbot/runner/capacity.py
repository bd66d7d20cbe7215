"""Decides how many runs fit on the machine at once, from what the runs so far have taken."""

import math
from dataclasses import dataclass

from bisectbot.system.gpu_leases import GpuLeases, Lease
from bisectbot.system.process import Usage, usable_cores

_MOST_RUNS = 16  # Beyond this, a round gets slower faster than it narrows the range.
_SHARE_OF_GPU_MEMORY = 0.8
_MEMORY_MARGIN = 1.5
_LEAST_CORES = 0.5  # Even a repro that mostly waits needs a core to start.


@dataclass
class Capacity:
    gpus: GpuLeases
    jobs: int | None
    memory: float
    """For all runs together."""
    runs_are_isolated: bool
    alone_because: str = ""
    """Once it is set, runs go one at a time."""
    usage: Usage | None = None
    """The most that one run has taken. None until a run has ended."""

    def record(self, usage: Usage) -> None:
        self.usage = Usage(*map(max, usage, self.usage or usage))

    @property
    def runs_per_gpu(self) -> int:
        others = list(self.gpus.memory_of_others.values())
        if not self.usage or not others or None in others:
            return 1
        room = _SHARE_OF_GPU_MEMORY - max(filter(None, others), default=0)
        return max(int(room / max(self.gpus.memory_per_run, 0.005)), 1)

    @property
    def runs_at_once(self) -> int:
        on_gpus = (self.gpus.most_leases or math.inf) * self.runs_per_gpu
        if self.alone_because:
            return 1
        if self.jobs:
            return int(min(self.jobs, on_gpus))
        if not self.runs_are_isolated:
            return 1
        if not self.usage:
            return max(int(min(on_gpus, usable_cores(), 2)), 1)
        on_cores = round(usable_cores() / max(self.usage.cores, _LEAST_CORES))
        in_memory = self.memory / max(_MEMORY_MARGIN * self.usage.memory, 1)
        return max(int(min(on_gpus, on_cores, in_memory, _MOST_RUNS)), 1)

    def was_crowded(self, lease: Lease) -> bool:
        """Whether a run may have been refused GPU memory, whatever its error says."""
        return lease.most_runs > 1 and lease.peak_memory + self.gpus.memory_per_run > 1
