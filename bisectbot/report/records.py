"""The parts of a result. Their field names are the JSON's, and docs/results.md describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Side:
    """A build beside the change."""

    version: str
    outcome: str
    packages: Mapping[str, str]
    python: str
    cuda: str | None
    recreate: tuple[str, ...]
    commit: str | None = None
    """For a side that is a commit. `packages` has the wheel that it was laid over."""


@dataclass(frozen=True)
class RunRecord:
    version: str
    outcome: str
    seconds: float
    detail: str = ""
    value: float | None = None
    log: str | None = None


@dataclass(frozen=True)
class Failure:
    summary: str
    version: str
    where: str | None
    wrapper: str | None
    output: str


@dataclass(frozen=True)
class TimelineEntry:
    """One build on the timeline. Its outcome is None if it was not run."""

    version: str
    outcome: str | None
    value: float | None = None


@dataclass(frozen=True)
class Stretch:
    """Consecutive tested builds with the same outcome and the same error."""

    first: str
    last: str
    outcome: str
    detail: str


@dataclass(frozen=True)
class Change:
    before: str
    after: str
    direction: str


@dataclass(frozen=True)
class Swap:
    packages: tuple[str, ...]
    """Taken from the later build into the earlier one."""
    outcome: str
    detail: str
    how: str = ""
    """What was done to get round a pin, if anything."""


@dataclass(frozen=True)
class BlamedVersion:
    package: str
    before: str | None
    after: str | None
    published: str | None
    """The day on which `after` was uploaded."""
    between: tuple[str, ...]


@dataclass(frozen=True)
class CommitRecord:
    sha: str
    subject: str
    package: str
    pull_request: int | None
    url: str | None
    files: tuple[str, ...]
    cherry_picked_from: str | None
    shipped_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Revert:
    version: str
    """The build on which the commit was reverted."""
    outcome: str
    """That of its runs, or `conflict`, or `not-tried`."""
    detail: str


@dataclass(frozen=True)
class FirstWithFix:
    version: str
    kind: Literal["nightly", "release"]
    outcome: str | None
    """None if it was not run."""


@dataclass(frozen=True)
class ReproText:
    script: str | None
    command: str | None


@dataclass(frozen=True)
class OverlayRecord:
    package: str
    sha: str
    wheel: str
    outcome: str


@dataclass(frozen=True)
class OutputChange:
    """The lines that only one side prints."""

    passing: tuple[str, ...]
    failing: tuple[str, ...]


@dataclass(frozen=True)
class MetricChange:
    before: float
    after: float
    change: float
    interval: tuple[float, float] | None
    """At 95%; None when each build was run once."""


@dataclass(frozen=True)
class Switch:
    description: str
    outcome: str
    detail: str


@dataclass(frozen=True)
class Location:
    stage: str | None
    passes: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    workaround: str | None = None
    workaround_use: str | None = None
    """Where to put the workaround."""
    settings: tuple[str, ...] = ()
    version: str = ""
    """The build on which it was located."""
    summary: str = ""
    notes: tuple[str, ...] = ()
    tried: tuple[Switch, ...] = ()
