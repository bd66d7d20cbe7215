"""Decides how many seconds a run may take before it counts as a hang, if there is no `--timeout`."""

from collections.abc import Iterable

from bisectbot.failures.run import Run

UNJUDGED, GOOD_END = 600.0, 3600.0  # These apply until a run has passed.
_LEAST_SECONDS, _TIMES_THE_SLOWEST = 10, 10


def time_limit(runs: Iterable[Run], default: float, adaptive: bool) -> float:
    """Once a run has passed, an `adaptive` limit follows the slowest run. Ten times that allows for a cold venv."""
    finished = [run for run in runs if not run.stopped]
    slowest = max((run.seconds for run in finished), default=0)
    if adaptive and any(run.clean for run in finished):
        return _limit_for(slowest)
    return max(default, _TIMES_THE_SLOWEST * slowest)


def limit_to_prove_a_hang(runs: Iterable[Run]) -> float:
    """For the one build that is about to be blamed for a hang. It hardly grows as builds prove to be only slow."""
    passed = [run.seconds for run in runs if run.clean]
    return max(6 * _limit_for(min(passed, default=0)), 3 * max(passed, default=0))


def _limit_for(seconds: float) -> float:
    return _LEAST_SECONDS + _TIMES_THE_SLOWEST * seconds
