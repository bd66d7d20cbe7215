"""The Bayesian posterior for where the bug begins and how often it shows.

Along a line that runs from the good end to the bad one, the bug begins at one position. Before it no run
fails; from it on, each run fails at one unknown rate. The rate is exactly 1, or else drawn from a mixture of
Beta distributions, so it integrates out in closed form.
"""

import functools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from bisectbot.search.outcome import Tally

CONFIDENCE = 0.99
_STEADY_SHARE = 0.3
# Weight, alpha, beta. The second keeps a few early failures from hiding that a bug is rare.
_FLAKY = ((0.63, 2.0, 2.0), (0.07, 2.0, 16.0))


@functools.lru_cache(maxsize=1 << 14)
def _log_chance(fails: int, passes: int) -> float:
    """The chance of one sequence of runs on builds that all have the bug."""
    logs = [math.log(weight) + _log_beta(a + fails, b + passes) - _log_beta(a, b) for weight, a, b in _FLAKY]
    logs += [] if passes else [math.log(_STEADY_SHARE)]
    return max(logs) + math.log(sum(math.exp(log - max(logs)) for log in logs))


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _entropy(p: float) -> float:
    return -p * math.log2(p) - (1 - p) * math.log2(1 - p) if 0 < p < 1 else 0.0


@dataclass(frozen=True)
class Posterior:
    chances: list[float]
    """The probability that the bug begins at each position, up to the first that failed."""
    rates: list[float]
    """The expected failure rate, if the bug begins there."""

    def information(self) -> list[float]:
        """The bits about where the bug begins that one more run at each position would give."""
        failing = accumulate(chance * rate for chance, rate in zip(self.chances, self.rates, strict=True))
        noise = accumulate(chance * _entropy(rate) for chance, rate in zip(self.chances, self.rates, strict=True))
        return [_entropy(fails) - entropy for fails, entropy in zip(failing, noise, strict=True)]

    def interval(self, mass: float) -> tuple[int, int]:
        """First and last position of a stretch that holds at least `mass`, found by trimming the ends."""
        first, last, slack = 0, len(self.chances) - 1, 1 - mass
        while first < last and (least := min(self.chances[first], self.chances[last])) <= slack:
            slack -= least
            first, last = (first + 1, last) if least == self.chances[first] else (first, last - 1)
        return first, last


def posterior_of(line: Sequence[Tally]) -> Posterior:
    """`line` must hold a failure. Position 0 is a candidate too: the good end's passes may be luck."""
    first_fail = next(place for place, tally in enumerate(line) if tally.fails)
    fails = sum(tally.fails for tally in line)
    lucky = list(accumulate(tally.passes for tally in reversed(line)))[::-1][: first_fail + 1]
    logs = [_log_chance(fails, passes) for passes in lucky]
    peak = max(logs)
    weights = [math.exp(log - peak) for log in logs]
    total = sum(weights)
    rates = [math.exp(_log_chance(fails + 1, passes) - log) for passes, log in zip(lucky, logs, strict=True)]
    return Posterior([weight / total for weight in weights], rates)


def chance_of_luck(tallies: Iterable[Tally], passes: int) -> float:
    """The probability that a build with the bug passes so many times in a row, going by the builds that have failed."""
    failing = [tally for tally in tallies if tally.fails]
    fails, lucky = sum(tally.fails for tally in failing), sum(tally.passes for tally in failing)
    return math.exp(_log_chance(fails, lucky + passes) - _log_chance(fails, lucky))


def passes_to_trust(tallies: Collection[Tally], doubt: float = (1 - CONFIDENCE) / 2) -> int:
    return next((passes for passes in range(1, 200) if chance_of_luck(tallies, passes) < doubt), 200)


def rate_ruled_out(passes: int) -> float:
    """A bug that shows more often than this would very likely have shown in so many runs."""
    return float(1 - (1 - CONFIDENCE) ** (1 / passes))
