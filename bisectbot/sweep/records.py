"""The records that a sweep stores. Their field names are the keys of the stored format.

Each class validates its versions and dates, so that a damaged record is rejected when it is read.
"""

import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from packaging.version import Version

from bisectbot.failures.compare import ErrorLine, same_error_line
from bisectbot.failures.signature import normalize_message
from bisectbot.index.wheel import nightly_date

SweepOutcome = Literal["pass", "fail", "other", "skip", "flaky", "broken", "error", "invalid"]
"""The first four are the outcomes of a check. The rest mean that the repro both passed and failed on one build, that
the build cannot be installed or imported, that the machine failed, and that the repro is malformed."""
PASS_OR_FAIL = ("pass", "fail")
CONCLUSIVE = ("pass", "fail", "flaky")
"""The outcomes after which a later sweep does not run the repro on that build again."""
Direction = Literal["regression", "fix"]
ChangeStatus = Literal["suspected", "confirmed", "found", "range", "dismissed"]
"""A suspected or confirmed change waits for its bisection. A found or range change is commented on."""
WHOLE_REPRO = ""
"""Stands for the repro itself where a test's id is expected."""

# A state repeats the same few versions, dates and messages many thousands of times.
_parse_version = functools.cache(Version)
_normalize_message = functools.lru_cache(maxsize=4096)(normalize_message)


@functools.cache
def _validate_date(text: str) -> None:
    if date.fromisoformat(text).isoformat() != text:
        raise ValueError(f"{text!r} is not written as YYYY-MM-DD")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True, slots=True)
class BuildId:
    """A build that a sweep ran on."""

    package: str
    version: str
    """It has no variant, such as `+cu128`."""
    day: str = field(default="", compare=False)
    """The build's date on the timeline. It is empty if the index gives no dates."""

    def __post_init__(self) -> None:
        _parse_version(self.version)
        if self.day:
            _validate_date(self.day)

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    def __lt__(self, other: "BuildId") -> bool:
        """Whether this build comes earlier on the timeline. Nightlies are ordered by date, and releases by version."""
        if self.day != other.day and (self.nightly or other.nightly):
            return self.day < other.day
        return _parse_version(self.version) < _parse_version(other.version)

    @property
    def nightly(self) -> bool:
        return nightly_date(_parse_version(self.version)) is not None


@dataclass(frozen=True, slots=True)
class SweepRun:
    """The outcome of one repro on one build."""

    repro: str
    recipe: str
    """A hash of the script and its options. Only runs with the same recipe are compared."""
    build: BuildId | None
    """None if the repro was stopped before a build was chosen."""
    outcome: SweepOutcome
    date: str
    """The date of the sweep."""
    detail: str = ""
    """The error line, or the reason why the repro was not run."""
    output: str = ""
    """The end of the output. It is stored only with the repro's first run that has this `output_key`."""
    value: float | None = None
    tests: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _validate_date(self.date)

    def outcome_of(self, test: str) -> str:
        if test != WHOLE_REPRO:
            return self.tests.get(test, "skip")
        if self.tests and self.outcome == "fail":
            return "other"  # Each test is followed separately, so the file's failure must not be a change as well.
        return self.outcome

    def fails_like(self, other: "SweepRun") -> bool:
        return same_error_line(ErrorLine.parse(self.detail), ErrorLine.parse(other.detail))

    @property
    def output_key(self) -> tuple[str, str]:
        """A repro's runs share one stored output if their error lines differ only in numbers, addresses and paths."""
        return self.repro, _normalize_message(self.detail)


@dataclass(frozen=True)
class SweepChange:
    """A repro or a test behaves differently on two builds. A later record with the same `id` replaces this one."""

    repro: str
    recipe: str
    test: str
    direction: Direction
    before: BuildId
    after: BuildId
    origin: str
    """The version to bisect from. For a fix, it is the last one on which the repro showed its original failure."""
    status: ChangeStatus
    date: str
    values: tuple[float, ...] = ()
    """For a metric, its value before and after."""
    cut_short: bool = False
    """A bisection of this change has already run out of time."""
    suspects: tuple[str, ...] = ()
    summary: str = ""
    text: str = ""
    markdown: str = ""

    def __post_init__(self) -> None:
        _validate_date(self.date)
        for version in (self.origin, *self.suspects):
            _parse_version(version)

    @property
    def id(self) -> str:
        return digest(self.repro, self.recipe, self.test, self.after.version)

    @property
    def subject(self) -> str:
        """The name of the repro or the test that changed."""
        if self.test == WHOLE_REPRO:
            return self.repro
        return self.test if self.test.startswith(f"{self.repro}::") else f"{self.repro}::{self.test}"

    @property
    def awaits_bisection(self) -> bool:
        return self.status in ("suspected", "confirmed")

    @property
    def located(self) -> bool:
        return self.status in ("found", "range")

    @property
    def confirmed(self) -> bool:
        """The builds are known to differ, whether or not the change has been bisected."""
        return self.located or self.status == "confirmed"

    @property
    def group_key(self) -> tuple[str, str, str]:
        """Changes with the same key are reported together. A comment's key is a hash of it, so it must not change."""
        version = _parse_version(self.suspects[-1]).public if self.suspects else self.after.version
        return self.direction, self.after.package, version


@dataclass(frozen=True)
class MissingNightly:
    """A day on which no nightly was published."""

    day: str
    newest: BuildId

    def __post_init__(self) -> None:
        _validate_date(self.day)
