"""How often a run fails on a build that has the bug, and on one that has not.

Both rates are unknown, so a pass may be luck and so may a failure. The belief about them is a weight on each pair of
rates in a grid.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bisectbot.search.outcome import UNTRIED, Tally

CONFIDENCE = 0.99
FAILURES_TO_CONFIRM = 2  # However clean the other runs were, nothing is named on one failure.
# Each rate with its prior weight. The weights were tuned with benchmarks/simulate.py.
_BUG_RATES = {1.0: 0.3, 0.93: 0.06, 0.8: 0.1, 0.65: 0.13, 0.5: 0.13, 0.35: 0.1, 0.22: 0.08, 0.12: 0.07, 0.06: 0.03}
_BACKGROUND_RATES = {0.0: 0.65, 0.02: 0.1, 0.05: 0.1, 0.1: 0.09, 0.2: 0.05, 0.35: 0.01}
# A smaller rise in the failure rate than this would take hundreds of runs to locate.
_LEAST_RISE = 2.4

PAIRS = [(bug, background) for bug in _BUG_RATES for background in _BACKGROUND_RATES if bug >= _LEAST_RISE * background]
_LOG_PRIOR = [math.log(_BUG_RATES[bug] * _BACKGROUND_RATES[background]) for bug, background in PAIRS]


@functools.lru_cache(maxsize=1 << 12)
def log_chances(fails: int, passes: int) -> tuple[Sequence[float], Sequence[float]]:
    """For each of `PAIRS`, the chance of one sequence of runs on a build with the bug, and on one without."""

    def log_chance(rate: float) -> float:
        return sum(n * math.log(p) if p else -math.inf for n, p in ((fails, rate), (passes, 1 - rate)) if n)

    return [log_chance(bug) for bug, _ in PAIRS], [log_chance(background) for _, background in PAIRS]


def log_sum(logs: Sequence[float]) -> float:
    peak = max(logs)
    return peak + math.log(sum(math.exp(log - peak) for log in logs)) if peak > -math.inf else peak


@functools.lru_cache(maxsize=1 << 12)
def _log_chances_either_way(fails: int, passes: int) -> Sequence[float]:
    return list(map(log_sum, zip(*log_chances(fails, passes), strict=True)))


@dataclass(frozen=True)
class Rates:
    log_weights: Sequence[float]
    """One for each of `PAIRS`. They need not add up to anything."""

    @staticmethod
    def given(unknown: Iterable[Tally], with_bug: Tally = UNTRIED) -> "Rates":
        """Learn from a build that has the bug, and from builds that are as likely to have it as not."""
        weights = [prior + log for prior, log in zip(_LOG_PRIOR, log_chances(*with_bug.decided)[0], strict=True)]
        for decided, builds in Counter(tally.decided for tally in unknown).items():
            logs = _log_chances_either_way(*decided)
            weights = [weight + builds * log for weight, log in zip(weights, logs, strict=True)]
        return Rates(weights)

    def chance_of_bug(self, tally: Tally) -> float:
        """For one more build, which before its runs was as likely to have the bug as not."""
        with_bug, without = (
            log_sum([weight + log for weight, log in zip(self.log_weights, logs, strict=True)])
            for logs in log_chances(*tally.decided)
        )
        return math.exp(with_bug - log_sum([with_bug, without]))


def rate_ruled_out(passes: int) -> float:
    """A bug that shows more often than this would very likely have shown in so many runs."""
    return float(1 - (1 - CONFIDENCE) ** (1 / passes))
