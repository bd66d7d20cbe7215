"""Decides how long a run may take before it counts as a hang, if there is no `--timeout`."""

from collections.abc import Iterable

from bisectbot.failures.run import Run

FIRST_RUN = 20.0
"""Seconds for the bad end's first run. If that is not enough, the good end is timed and the run is repeated."""
UNJUDGED = 600.0
"""Seconds for a run while none has passed."""
GOOD_END = 3600.0
"""Seconds for a run of the good end while none has passed."""


def time_limit(runs: Iterable[Run], default: float, adaptive: bool) -> float:
    """Return `default` until a run has passed, and then, if `adaptive`, a limit based on the slowest run.

    The factor of ten allows for a venv's slow first run.
    """
    finished = [run for run in runs if not run.stopped]
    slowest = max((run.seconds for run in finished), default=0)
    if adaptive and any(run.clean for run in finished):
        return 10 + 10 * slowest
    return max(default, 10 * slowest)
