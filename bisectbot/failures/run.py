"""What one run of a repro did, before anyone asks what it means."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from bisectbot.system.process import Limit

CANNOT_TEST = 125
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
class TestRun:
    outcome: str
    """`pass`, `fail`, `skip`, or `running` for one that never ended."""
    chain: tuple[Raised, ...]
    said: str


@dataclass(frozen=True)
class TestSession:
    """What pytest or unittest did during a run."""

    status: int | None
    uncollected: str
    """Why a file gave no tests."""
    tests: Mapping[str, TestRun] = field(hash=False)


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
    in_setup: bool = False
    """It ended in the step before the repro."""
    session: TestSession | None = None
    untested: str = ""
    """Why the test in question did not run."""

    @property
    def clean(self) -> bool:
        return self.status == 0

    def to_json(self) -> dict[str, Any]:
        optional = ("in_setup", "session", "untested")
        return {key: value for key, value in asdict(self).items() if value or key not in optional}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Run":
        if session := data.get("session"):
            tests = {name: TestRun(**{**one, "chain": _chain(one["chain"])}) for name, one in session["tests"].items()}
            data = {**data, "session": TestSession(**{**session, "tests": tests})}
        return Run(**{**data, "chain": _chain(data["chain"]), "matches": tuple(map(tuple, data["matches"]))})


def _chain(links: list[dict[str, Any]]) -> tuple[Raised, ...]:
    return tuple(Raised(**{**link, "frames": tuple(Frame(**frame) for frame in link["frames"])}) for link in links)
