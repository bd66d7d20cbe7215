"""What a sweep writes down. The fields are the stored format's."""

import functools
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from packaging.version import Version

from bisectbot.index.wheel import nightly_date

SweepOutcome = Literal["pass", "fail", "flaky", "other", "skip", "broken", "error", "invalid"]
"""A check's four outcomes; both results on one build; a build that did not install or import; the machine's
trouble; a malformed repro."""
DECIDED = ("pass", "fail")
WHOLE = ""
"""In place of a test's id: the repro itself."""

_version = functools.cache(Version)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True, slots=True)
class BuildId:
    """A build that a sweep ran on."""

    package: str
    version: str
    """Without a variant."""
    day: str = field(default="", compare=False)
    """Its place on the timeline, if the index gives dates."""

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    @property
    def nightly(self) -> bool:
        return nightly_date(_version(self.version)) is not None

    def follows(self, other: "BuildId") -> bool:
        if self.day != other.day and (self.nightly or other.nightly):
            return self.day > other.day
        return _version(self.version) > _version(other.version)


@dataclass(frozen=True, slots=True)
class SweepRun:
    """One repro on one build."""

    repro: str
    recipe: str
    """A digest of the script and its options. Only nights with the same one are compared."""
    build: BuildId | None
    """None when the repro never got as far as a build."""
    outcome: SweepOutcome
    date: str
    """When it was swept."""
    detail: str = ""
    output: str = ""
    """Stored the first time that the repro fails in this way."""
    value: float | None = None
    tests: Mapping[str, str] = field(default_factory=dict)

    def outcome_of(self, test: str) -> str:
        if test != WHOLE:
            return self.tests.get(test, "skip")
        return "other" if self.tests and self.outcome == "fail" else self.outcome  # Its tests speak for themselves.

    @property
    def manner(self) -> str:
        """The failure without its numbers, addresses and paths."""
        return _manner(self.detail)


@functools.lru_cache(maxsize=4096)
def _manner(detail: str) -> str:
    return re.sub(r"[\w.+/-]*[\d/][\w.+/-]*", "N", detail)


Status = Literal["suspected", "confirmed", "found", "range", "dismissed"]
"""The first two wait for a bisection, and the next two are told."""


@dataclass(frozen=True)
class SweepChange:
    """A difference between two nights. A later record with the same `id` replaces an earlier one."""

    repro: str
    recipe: str
    test: str
    direction: Literal["regression", "fix"]
    before: BuildId
    after: BuildId
    origin: str
    """The version to bisect from. For a fix, the last on which the repro failed as it did at first."""
    status: Status
    date: str
    values: tuple[float, ...] = ()
    """For a metric, its level on either side."""
    cut_short: bool = False
    """A bisection of it has run out of time."""
    suspects: tuple[str, ...] = ()
    summary: str = ""
    text: str = ""
    markdown: str = ""

    @property
    def id(self) -> str:
        return digest(self.repro, self.recipe, self.test, self.after.version)

    @property
    def subject(self) -> str:
        if self.test == WHOLE:
            return self.repro
        return self.test if self.test.startswith(f"{self.repro}::") else f"{self.repro}::{self.test}"

    @property
    def waiting(self) -> bool:
        return self.status in ("suspected", "confirmed")

    @property
    def located(self) -> bool:
        return self.status in ("found", "range")

    @property
    def real(self) -> bool:
        return self.located or self.status == "confirmed"

    @property
    def landing(self) -> tuple[str, str, str]:
        """Changes that share this are reported together."""
        version = _version(self.suspects[-1]).public if self.suspects else self.after.version
        return self.direction, self.after.package, version


@dataclass(frozen=True)
class Missing:
    """A night without a new nightly."""

    day: str
    newest: BuildId
