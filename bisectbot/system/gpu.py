"""Asks nvidia-smi about the GPUs that a repro would see, and gives each run exclusive use of its own."""

import contextlib
import hashlib
import itertools
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectbot.system.files import IF_FREE, locked


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    capability: float | None

    def __str__(self) -> str:
        return f"{self.name}, driver {self.driver}"


def visible_gpus() -> tuple[Gpu, ...]:
    # Drivers before 510 don't know compute_cap, and refuse the whole query.
    rows = _query("name,driver_version,compute_cap") or _query("name,driver_version")
    return tuple(_parse_gpu(*row[:3]) for row in rows if len(row) >= 2)


def _parse_gpu(name: str, driver: str, capability: str = "") -> Gpu:
    return Gpu(name, driver, float(capability) if re.fullmatch(r"\d+\.\d+", capability) else None)


def gpu_names(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Map each usable GPU's name in `CUDA_VISIBLE_DEVICES` to its UUID.

    Only GPUs of the same model as the first are usable, because a verdict may depend on the model.
    """
    rows = [row for row in _query("index,uuid") if len(row) == 2 and row[1].startswith("GPU-")] if gpus else []
    if len(set(gpus)) > 1 and len(rows) == len(gpus):
        # CUDA and nvidia-smi number mixed models in different orders, so only the UUIDs are reliable.
        return {uuid: uuid for (_, uuid), gpu in zip(rows, gpus, strict=True) if gpu == gpus[0]}
    uuids = {row[0]: row[1] for row in rows}
    listed = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    # CUDA ignores everything from the first empty or negative entry on.
    names = list(itertools.takewhile(lambda name: name and not name.startswith("-"), listed))
    return {name: uuids.get(name, name) for name in names or map(str, range(len(gpus)))}


def memory_taken(devices: Sequence[str] | None) -> float:
    """Return the fraction of memory in use on the fullest of `devices`, or of the visible GPUs."""
    rows = [row for row in _query("memory.used,memory.total", devices) if len(row) == 2 and "".join(row).isdecimal()]
    return max((int(used) / max(int(total), 1) for used, total in rows), default=0.0)


def _query(columns: str, devices: Sequence[str] | None = None) -> list[list[str]]:
    command = ["nvidia-smi", f"--query-gpu={columns}", "--format=csv,noheader,nounits"]
    selected = ",".join(devices) if devices else os.environ.get("CUDA_VISIBLE_DEVICES")
    if selected is not None:
        if selected.strip() in ("", "-1"):
            return []
        if "MIG" not in selected:
            command.append(f"--id={selected}")
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [[cell.strip() for cell in line.split(",")] for line in output.splitlines() if line.strip()]


@dataclass(frozen=True)
class GpuLeases:
    """Two jobs that have any of the `lock_folders` in common never share a GPU. `devices` is from `gpu_names`."""

    devices: Mapping[str, str]
    gpus_per_run: int
    lock_folders: Sequence[Path]

    @property
    def runs_at_once(self) -> int | None:
        """How many runs fit at once, or None if they need no GPU."""
        return len(self.devices) // self.gpus_per_run if self.devices and self.gpus_per_run else None

    @contextlib.contextmanager
    def lease(self, pause: Callable[[], None]) -> Iterator[list[str] | None]:
        """Wait for one run's GPUs and yield their names, or None on a machine without GPUs."""
        if not self.runs_at_once:
            yield [] if self.devices else None
            return
        with contextlib.ExitStack() as gpu_locks:
            # A waiting run holds the queue lock, so that another job cannot retake a GPU that it has just released.
            with contextlib.ExitStack() as queue_lock:
                while not self._try_lock(queue_lock, f"queue {sorted(self.devices.values())}"):
                    pause()
                while len(gpus := self._lock_free_gpus(gpu_locks)) < self.gpus_per_run:
                    gpu_locks.close()
                    pause()
            yield gpus

    def _lock_free_gpus(self, held: contextlib.ExitStack) -> list[str]:
        locked_gpus = (name for name, uuid in self.devices.items() if self._try_lock(held, uuid))
        return list(itertools.islice(locked_gpus, self.gpus_per_run))

    def _try_lock(self, held: contextlib.ExitStack, resource: str) -> bool:
        """Lock `resource` in every folder or in none, and add the locks to `held`."""
        name = f".bisectbot{os.getuid()}.gpu-{hashlib.sha256(resource.encode()).hexdigest()[:12]}"
        with contextlib.suppress(BlockingIOError), contextlib.ExitStack() as locks:
            for folder in dict.fromkeys(self.lock_folders):
                locks.enter_context(locked(folder / name, IF_FREE))
            held.enter_context(locks.pop_all())
            return True
        return False
