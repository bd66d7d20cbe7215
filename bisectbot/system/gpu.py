"""The GPUs that a repro would see, as nvidia-smi reports them."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile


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
    return tuple(
        Gpu(row[0], row[1], float(row[2]) if row[2:] and re.fullmatch(r"\d+\.\d+", row[2]) else None)
        for row in rows
        if len(row) >= 2
    )


def gpu_names(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Each GPU's name for CUDA, with its UUID. Only those like the first count: a verdict may depend on the model."""
    chosen = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    names = list(takewhile(lambda name: name and not name.startswith("-"), chosen))
    rows = [row for row in _query("index,uuid") if len(row) == 2 and row[1].startswith("GPU-")] if gpus else []
    uuids = {row[0]: row[1] for row in rows}
    if len(set(gpus)) > 1 and len(rows) == len(gpus):
        # By UUID, since CUDA numbers unlike GPUs in another order than nvidia-smi.
        return {row[1]: row[1] for row, gpu in zip(rows, gpus, strict=True) if gpu == gpus[0]}
    return {name: uuids.get(name, name) for name in names or map(str, range(len(gpus)))}


def memory_taken(among: Sequence[str] | None) -> float:
    """The largest share of a visible GPU's memory that is in use."""
    rows = [row for row in _query("memory.used,memory.total", among) if len(row) == 2 and "".join(row).isdecimal()]
    return max((int(used) / max(int(total), 1) for used, total in rows), default=0.0)


def _query(columns: str, among: Sequence[str] | None = None) -> list[list[str]]:
    command = ["nvidia-smi", f"--query-gpu={columns}", "--format=csv,noheader,nounits"]
    if (chosen := ",".join(among) if among else os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        if chosen.strip() in ("", "-1"):
            return []
        if "MIG" not in chosen:
            command.append(f"--id={chosen}")
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [[cell.strip() for cell in line.split(",")] for line in answer.splitlines() if line.strip()]
