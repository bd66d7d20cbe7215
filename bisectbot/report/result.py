"""The result of a bisection. Its fields are the JSON's."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

SCHEMA = 1
START_AGAIN = "--fresh starts again."
Status = Literal["found", "range", "not-reproduced", "good-fails", "inconclusive"]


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
    """Builds that were run one after another on the timeline, and ended alike."""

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


@dataclass(frozen=True)
class CommitRecord:
    sha: str
    subject: str
    package: str
    pull_request: int | None
    url: str | None
    files: tuple[str, ...]
    cherry_picked_from: str | None


@dataclass(frozen=True)
class OverlayRecord:
    package: str
    sha: str
    wheel: str
    outcome: str


@dataclass(frozen=True)
class MetricChange:
    before: float
    after: float
    change: float
    interval: tuple[float, float] | None
    """At 95%; None when each build was run once."""


@dataclass(frozen=True)
class Result:
    """What `bisectbot.bisect` returns."""

    status: Status
    direction: Literal["regression", "fix"]
    package: str
    summary: str
    before: Side | None = None
    after: Side | None = None
    suspects: tuple[str, ...] = ()
    confidence: float = 0.0
    blame: tuple[str, ...] = ()
    commits: tuple[CommitRecord, ...] = ()
    commit_found: bool = False
    compare: Mapping[str, str] = field(default_factory=dict)
    overlays: tuple[OverlayRecord, ...] = field(default=(), repr=False)
    runs: tuple[RunRecord, ...] = field(default=(), repr=False)
    notes: tuple[str, ...] = ()
    failures: tuple[Failure, ...] = field(default=(), repr=False)
    failure_rate: float | None = None
    metric: MetricChange | None = None
    changes: tuple[Change, ...] = ()
    stretches: tuple[Stretch, ...] = field(default=(), repr=False)
    swaps: tuple[Swap, ...] = field(default=(), repr=False)
    timeline: tuple[TimelineEntry, ...] = field(default=(), repr=False)
    logs: str = ""
    sandbox: str = "none"
    newest: TimelineEntry | None = None
    test: str | None = None
    tests: tuple["Result", ...] = field(default=(), repr=False)

    def to_json(self) -> str:
        return json.dumps({"schema": SCHEMA, **asdict(self)}, indent=2) + "\n"

    def to_text(self) -> str:
        from bisectbot.report.text import render_text  # The renderers import this module.

        return render_text(self)

    def to_markdown(self) -> str:
        from bisectbot.report.markdown import render_markdown

        return render_markdown(self)
