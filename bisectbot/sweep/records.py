"""The records that a sweep stores. Their field names are the keys of the stored format."""

import functools
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta
from packaging.version import VERSION_PATTERN, Version

from bisectbot.failures.compare import ErrorLine, same_error_line
from bisectbot.failures.signature import normalize_message
from bisectbot.index.wheel import nightly_date

SweepOutcome = Literal["pass", "fail", "other", "skip", "flaky", "broken", "error", "invalid"]
"""`broken` is a build that cannot be installed or imported, `error` a machine's fault, and `invalid` a bad repro."""
PASS_OR_FAIL = ("pass", "fail")
CONCLUSIVE = ("pass", "fail", "flaky")
"""After these outcomes, a later sweep does not run the repro on that build again."""
WHOLE_REPRO = ""
"""Stands for the repro itself where a test's id is expected."""

# msgspec checks these patterns, so a damaged record is rejected when it is read.
_DATE_PATTERN = "[1-9][0-9]{3}-(0[1-9]|1[0-2])-[0-3][0-9]"
_Date = Annotated[str, Meta(pattern=rf"^{_DATE_PATTERN}\Z")]
_Version = Annotated[str, Meta(pattern=rf"(?aix)^{VERSION_PATTERN}\Z")]
_TEST_COUNTS = re.compile(r"^tests: [^.]*\. ?")

# A state repeats the same few versions and messages many thousands of times.
_parse_version = functools.cache(Version)
_normalize_message = functools.lru_cache(4096)(normalize_message)
_without_numbers = functools.lru_cache(4096)(functools.partial(re.compile(r"[\w.+/-]*[\d/][\w.+/-]*").sub, "N"))


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True, slots=True)
class BuildId:
    package: str
    version: _Version  # Without a variant such as `+cu128`.
    day: Annotated[str, Meta(pattern=rf"^({_DATE_PATTERN})?\Z")] = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    def __lt__(self, other: "BuildId") -> bool:
        """Nightlies are ordered by date, and releases by version."""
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
    recipe: str  # A hash of the script and its options. Only runs with the same recipe are compared.
    build: BuildId | None  # None if the repro was stopped before a build was chosen.
    outcome: SweepOutcome
    date: _Date
    detail: str = ""  # The error line, or the reason why the repro was not run.
    output: str = ""  # The end of the output. It is stored only with the first run that has this `output_key`.
    value: float | None = None
    tests: Mapping[str, str] = field(default_factory=dict)

    def outcome_of(self, test: str) -> str:
        if test != WHOLE_REPRO:
            return self.tests.get(test, "skip")
        # Each test is followed separately, so the file's failure must not be a change as well.
        return "other" if self.tests and self.outcome in ("fail", "flaky") else self.outcome

    @property
    def error(self) -> ErrorLine:
        """The stored format has only the line, which for a file of tests follows their counts."""
        return ErrorLine.parse(_TEST_COUNTS.sub("", self.detail))

    def fails_like(self, other: "SweepRun") -> bool:
        return same_error_line(self.error, other.error)

    @property
    def output_key(self) -> tuple[str, str]:
        return self.repro, _normalize_message(self.detail)

    @property
    def loose_output_key(self) -> tuple[str, str]:
        """Older states have only one output for all the lines that differ in words with a digit or a slash."""
        return self.repro, _without_numbers(self.detail)


@dataclass(frozen=True)
class SweepChange:
    """A repro or a test behaves differently on two builds. A later record with the same `id` replaces this one."""

    repro: str
    recipe: str
    test: str
    direction: Literal["regression", "fix"]
    before: BuildId
    after: BuildId
    origin: _Version  # The version to bisect from. For a fix, it is the last one with the original failure.
    status: Literal["suspected", "confirmed", "found", "range", "dismissed"]
    date: _Date
    values: tuple[float, ...] = ()  # For a metric, its value before and after.
    cut_short: bool = False  # A bisection of this change has already run out of time.
    failed_bisections: int = 0  # These could not run one of the two builds.
    suspects: tuple[_Version, ...] = ()
    summary: str = ""
    text: str = ""
    markdown: str = ""

    @property
    def id(self) -> str:
        return digest(self.repro, self.recipe, self.test, self.after.version)

    @property
    def subject(self) -> str:
        """The name of the repro or the test that changed."""
        if self.test == WHOLE_REPRO:
            return self.repro
        return f"{self.repro}::{self.test.removeprefix(f'{self.repro}::')}"

    @property
    def awaits_bisection(self) -> bool:
        return self.status in ("suspected", "confirmed")

    @property
    def located(self) -> bool:
        return self.status in ("found", "range")

    @property
    def confirmed(self) -> bool:
        return self.located or self.status == "confirmed"

    @property
    def group_key(self) -> tuple[str, str, str]:
        """Changes with the same key are reported together. A comment's key is a hash of it, so it must not change."""
        version = _parse_version(self.suspects[-1]).public if self.suspects else self.after.version
        return self.direction, self.after.package, version


@dataclass(frozen=True)
class MissingNightly:
    day: _Date
    newest: BuildId
