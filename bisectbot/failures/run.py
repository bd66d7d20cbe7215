"""The record of one run of a repro, before it is classified. The field names are keys in the stored run log."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import msgspec

from bisectbot.system.process import Limit

CANNOT_TEST = 125
"""The exit status with which a repro says that it cannot test this build, as in `git bisect run`."""
SCRIPT = "<repro>"
"""Replaces the script's folder in `Frame.file`."""


@dataclass(frozen=True)
class Frame:
    file: str
    """Relative to site-packages, or starting with `SCRIPT`, so that it is the same in every venv."""
    line: int
    function: str
    code: str = ""
    """The source of the statement."""
    guard: str = ""
    """The test of an `assert`, or the condition that leads to a `raise`."""
    relays: bool = False
    """The statement only raises what its caller passed in, so the caller is the real site of the error."""

    @property
    def in_script(self) -> bool:
        return self.file.startswith(SCRIPT)


@dataclass(frozen=True)
class Raised:
    """One exception in a chain. A chain starts with the outermost exception and ends with the root cause."""

    type: str
    message: str
    frames: tuple[Frame, ...]
    """The outermost frame comes first."""
    implicit: bool = False
    """This is the `__context__` of the exception before it in the chain, and not its `__cause__`."""


@dataclass(frozen=True)
class TestRun:
    outcome: str
    """`pass`, `fail`, `skip`, or `running` for a test that never ended."""
    chain: tuple[Raised, ...]
    said: str
    """The test framework's failure report, or the reason for a skip."""


@dataclass(frozen=True)
class TestSession:
    """What pytest or unittest did during a run."""

    status: int | None
    uncollected: str
    """Why a test file could not be collected."""
    tests: Mapping[str, TestRun] = field(hash=False)


@dataclass(frozen=True)
class Run:
    status: int | None
    stopped: Limit | None
    seconds: float
    chain: tuple[Raised, ...]
    """The exception that ended the run, then its causes."""
    tail: str
    """The end of the output."""
    matches: tuple[tuple[str, str], ...]
    """The first few lines that match `--fail-on` or `--metric`, each with its group 1."""
    log: str
    """The name of the file that holds the output."""
    in_setup: bool = False
    """The run ended in the `--setup` command, before the repro started."""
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
        """Raises `TypeError` if the record is damaged."""
        try:
            return msgspec.convert(data, Run)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise TypeError(str(error)) from error
