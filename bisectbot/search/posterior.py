"""The Bayesian posterior for where the bug begins.

Along a line that runs from the good end to the bad one, the bug begins at one place. Before it runs fail at the
background rate, which is most likely zero. From it on they fail at the bug's rate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from bisectbot.search.outcome import Tally
from bisectbot.search.rates import PAIRS, Rates, log_chances, log_sum

# The prior chance that the good end has the bug too, as a share of the chance that it has not.
_GOOD_END_IS_BAD = 0.1


@dataclass(frozen=True)
class Posterior:
    chances: list[float]
    """The probability that the bug begins at each place."""
    rates: list[tuple[float, float]]
    """The expected rates of the bug and of the background, if the bug begins there."""

    def information(self) -> list[float]:
        """The bits about where the bug begins that one more run at each place would give."""
        fails = sum(chance * background for chance, (_, background) in zip(self.chances, self.rates, strict=True))
        noise = sum(chance * _entropy(rate) for chance, (_, rate) in zip(self.chances, self.rates, strict=True))
        bits = []
        for chance, (bug, background) in zip(self.chances, self.rates, strict=True):
            fails += chance * (bug - background)
            noise += chance * (_entropy(bug) - _entropy(background))
            bits.append(_entropy(fails) - noise)
        return bits

    def interval(self, mass: float) -> tuple[int, int]:
        """First and last place of a stretch that holds at least `mass`, found by trimming the ends."""
        first, last, slack = 0, len(self.chances) - 1, 1 - mass
        while first < last and (least := min(self.chances[first], self.chances[last])) <= slack:
            slack -= least
            first, last = (first + 1, last) if least == self.chances[first] else (first, last - 1)
        return first, last

    @property
    def median(self) -> int:
        return next(place for place, total in enumerate(accumulate(self.chances)) if total >= 0.5)


def posterior_of(line: Sequence[Tally], rates: Rates) -> Posterior:
    """`rates` is what builds outside the line have shown."""
    fails, passes = sum(tally.fails for tally in line), sum(tally.passes for tally in line)
    before, logs, expected = (0, 0), [], []
    by_runs_before: dict[tuple[int, int], tuple[float, tuple[float, float]]] = {}  # Most neighbours were not run.
    for tally in line:
        if before not in by_runs_before:
            by_runs_before[before] = _fit(rates, before, (fails - before[0], passes - before[1]))
        logs.append(by_runs_before[before][0])
        expected.append(by_runs_before[before][1])
        before = (before[0] + tally.fails, before[1] + tally.passes)
    logs[0] += math.log(max(_GOOD_END_IS_BAD * len(line), 1))
    total = log_sum(logs)
    return Posterior([math.exp(log - total) for log in logs], expected)


def _fit(rates: Rates, before: tuple[int, int], after: tuple[int, int]) -> tuple[float, tuple[float, float]]:
    """The log chance of these failures and passes before and after the change, and the two rates that they suggest."""
    logs = list(map(sum, zip(rates.log_weights, log_chances(*before)[1], log_chances(*after)[0], strict=True)))
    total = log_sum(logs)
    weights = [math.exp(log - total) for log in logs]
    bug, background = (sum(weight * pair[side] for weight, pair in zip(weights, PAIRS, strict=True)) for side in (0, 1))
    return total, (bug, background)


def _entropy(p: float) -> float:
    return -p * math.log2(p) - (1 - p) * math.log2(1 - p) if 0 < p < 1 else 0.0
