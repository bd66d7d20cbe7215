"""Asks nvidia-smi about the GPUs that a repro would see."""

import itertools
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass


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


def memory_taken(devices: Sequence[str] | None) -> float | None:
    """Return the fraction of memory in use on the fullest of `devices`, or of the visible GPUs, if that is known."""
    rows = [row for row in _query("memory.used,memory.total", devices) if len(row) == 2 and "".join(row).isdecimal()]
    return max((int(used) / max(int(total), 1) for used, total in rows), default=None)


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
