"""What one run of a repro did, before anyone asks what it means."""

from dataclasses import dataclass
from typing import Any

from bisectbot.machine.process import Limit

SCRIPT = "<repro>"
"""Stands for the script's folder in a frame's file."""


@dataclass(frozen=True)
class Frame:
    file: str
    """From site-packages or from `SCRIPT`, so that it is the same in every venv."""
    line: int
    function: str
    code: str = ""
    """The statement."""
    guard: str = ""
    """For an `assert`, its test; for a `raise`, the condition that leads to it."""
    relays: bool = False
    """The statement raises what its caller told it to, so the caller is the place that matters."""

    @property
    def in_script(self) -> bool:
        return self.file.startswith(SCRIPT)


@dataclass(frozen=True)
class Raised:
    type: str
    message: str
    frames: tuple[Frame, ...]
    """Outermost first."""
    implicit: bool = False
    """It was merely being handled when the exception before it in the chain was raised."""


@dataclass(frozen=True)
class Run:
    status: int | None
    stopped: Limit | None
    seconds: float
    chain: tuple[Raised, ...]
    """The exception that ended the run, then its causes."""
    tail: str
    matches: tuple[tuple[str, str], ...]
    """For `--fail-on` or `--metric`: the first few matching lines, each with its group 1."""
    log: str
    """The output's file name."""

    @property
    def clean(self) -> bool:
        return self.status == 0

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Run":
        chain = tuple(
            Raised(**{**link, "frames": tuple(Frame(**frame) for frame in link["frames"])}) for link in data["chain"]
        )
        return Run(**{**data, "chain": chain, "matches": tuple(map(tuple, data["matches"]))})
