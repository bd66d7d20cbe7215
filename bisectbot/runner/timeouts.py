"""How long a run may take before it counts as a hang, when the user has not said."""

from collections.abc import Iterable

from bisectbot.failures.run import Run

FIRST_RUN = 20.0
"""For the bad end's first run. If that is not enough, the good end is timed and the run is made again."""
UNJUDGED = 600.0
GOOD_END = 3600.0


def time_limit(runs: Iterable[Run], unjudged: float, judge: bool) -> float:
    """`unjudged` holds until a run has passed. The factor covers a venv's slow first run."""
    ended = [run for run in runs if not run.stopped]
    slowest = max((run.seconds for run in ended), default=0)
    return 10 + 10 * slowest if judge and any(run.clean for run in ended) else max(unjudged, 10 * slowest)
