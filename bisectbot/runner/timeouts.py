"""Decides how many seconds a run may take before it counts as a hang, if there is no `--timeout`."""

from collections.abc import Iterable

from bisectbot.failures.run import Run

FIRST_RUN = 20.0  # If the bad end's first run needs longer, the good end is timed and the run is repeated.
UNJUDGED, GOOD_END = 600.0, 3600.0  # These apply until a run has passed.


def time_limit(runs: Iterable[Run], default: float, adaptive: bool) -> float:
    """Once a run has passed, an `adaptive` limit follows the slowest run. Ten times that allows for a cold venv."""
    finished = [run for run in runs if not run.stopped]
    slowest = max((run.seconds for run in finished), default=0)
    if adaptive and any(run.clean for run in finished):
        return 10 + 10 * slowest
    return max(default, 10 * slowest)
