"""What the runs of a candidate showed, as frozen data."""

from dataclasses import dataclass

from bisectbot.evaluation.candidate import Candidate, PreparedBuild
from bisectbot.failures.run import Run
from bisectbot.search.metric import Level
from bisectbot.search.outcome import Outcome, Tally


@dataclass(frozen=True)
class Observation:
    """All that the runs of one candidate showed."""

    prepared: PreparedBuild
    verdict: Outcome | None
    tally: Tally
    run: Run | None
    """A run that shows why it has this verdict."""
    detail: str
    """That run's failure, or why the candidate could not be installed."""
    tests_uncollected: bool
    level: Level | None
    unmeasurable: Outcome | None
    """Under --metric, `other` or `skip` if it gives no values."""
    outputs: tuple[str, ...]
    """What it printed in the runs that have this verdict. It is kept for the ends, and for all under --prints."""


@dataclass(frozen=True)
class ObservedRun:
    candidate: Candidate
    run: Run | None
    outcome: Outcome
    detail: str
    reused: bool
