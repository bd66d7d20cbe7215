"""--metric: turns noisy numbers into verdicts, so that the same search finds a slowdown or a loss of accuracy."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from bisectbot.search.outcome import Outcome, Tally
from bisectbot.search.rates import CONFIDENCE

_FEWEST, _MOST = 6, 30  # Runs of one build.
_FEWEST_IF_CONSTANT = 3
_LOG_ODDS_NEEDED = math.log(2000)
_TAILS = 5  # Degrees of freedom of the noise: one stalled run must not decide a build.
_SAME_LEVEL = 0.2  # As a share of the difference between the ends.
_T = TypeVar("_T")
_T_contra = TypeVar("_T_contra", contravariant=True)


class MetricSampler(Protocol[_T_contra]):
    def measure(self, candidate: _T_contra) -> None:
        """Run the candidate once more, or raise `OutOfBudget`."""

    def values(self, candidate: _T_contra) -> list[float]: ...

    def obstacle(self, candidate: _T_contra) -> Outcome | None:
        """`other` or `skip`, if measuring it again is pointless."""

    def expect(self, installs: int) -> None: ...


@dataclass(frozen=True)
class Level:
    """A trimmed mean with Yuen's standard error, which outliers barely move."""

    centre: float
    error: float
    count: int
    freedom: int

    @staticmethod
    def of(values: Sequence[float]) -> "Level":
        ordered, cut = sorted(values), len(values) // 6
        kept = ordered[cut : len(ordered) - cut]
        if len(kept) < 2:
            return Level(kept[0], 0.0, len(values), 1)
        squares = statistics.variance([kept[0]] * cut + kept + [kept[-1]] * cut) * (len(values) - 1)
        error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
        return Level(statistics.fmean(kept), error, len(values), len(kept) - 1)

    @property
    def spread(self) -> float:
        return self.error * math.sqrt(self.count)


@dataclass(frozen=True)
class Shift:
    start: Level
    end: Level

    @property
    def size(self) -> float:
        return self.end.centre - self.start.centre

    @property
    def spread(self) -> float:
        return math.hypot(self.start.spread, self.end.spread) / math.sqrt(2)

    @property
    def is_constant(self) -> bool:
        return not self.spread

    def margin(self, confidence: float) -> float:
        """Half the width of the interval around `size`."""
        freedom = min(self.start.freedom, self.end.freedom)
        return _student(confidence, freedom) * math.hypot(self.start.error, self.end.error)

    def is_significant(self, confidence: float) -> bool:
        return abs(self.size) > self.margin(confidence)


def _student(confidence: float, freedom: int) -> float:
    """Student's two-sided quantile, by its Cornish-Fisher series."""
    z = statistics.NormalDist().inv_cdf((1 + confidence) / 2)
    terms = ((z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384)
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))


@dataclass
class MetricTester(Generic[_T]):
    """A `Tester` for which a candidate fails if it measures like the bad end. One `run` is a whole verdict."""

    sampler: MetricSampler[_T]
    steady: bool
    ends: Shift | None = None
    _tallies: dict[_T, Tally] = field(default_factory=dict)

    def learn(self, good: _T, bad: _T) -> bool:
        """Measure the ends in turn until they are clearly apart. False if they never are."""
        for count in range(1, _MOST + 1):
            if not self._measure_until([bad, good], count):
                return False
            self.ends = shift = Shift(Level.of(self.sampler.values(good)), Level.of(self.sampler.values(bad)))
            # Below two standard deviations, every verdict would take dozens of runs.
            enough = count >= _FEWEST or (shift.is_constant and shift.start.count >= _FEWEST_IF_CONSTANT)
            apart = enough and shift.is_significant(0.9995) and abs(shift.size) > 1.5 * shift.spread
            if (shift.size != 0) if self.steady else apart:
                self._tallies = {good: Tally(passes=1), bad: Tally(fails=1)}
                return True
            if self.steady or (count >= _FEWEST and not shift.size and shift.is_constant):
                break
        return False

    def confirm(self, good: _T, bad: _T) -> bool:
        """Measure the two sides of a change in turn, so that a drift in the machine's speed is not taken for it."""
        assert self.ends
        if self.steady:
            return True
        start = {side: len(self.sampler.values(side)) for side in (good, bad)}
        for count in range(1, _MOST + 1):
            for side in start:
                if not self._measure_until([side], start[side] + count):
                    return False
            fresh = Shift(*(Level.of(self.sampler.values(side)[start[side] :]) for side in (good, bad)))
            if count >= _FEWEST - 2 and fresh.is_significant(CONFIDENCE) and fresh.size * self.ends.size > 0:
                return True
        return False

    def run(self, candidate: _T) -> None:
        count = 1
        while True:
            if not self._measure_until([candidate], count):
                self._tallies[candidate] = Tally.of([self.sampler.obstacle(candidate) or Outcome.OTHER])
                return
            if verdict := self._judge(self.sampler.values(candidate)):
                self._tallies[candidate] = Tally.of([verdict])
                return
            count += 1

    def tallies(self) -> dict[_T, Tally]:
        return self._tallies

    def same_result(self, candidate: _T, reference: _T) -> bool:
        assert self.ends
        shift = Shift(Level.of(self.sampler.values(candidate)), Level.of(self.sampler.values(reference)))
        noise = self.ends.spread * math.sqrt(1 / shift.start.count + 1 / shift.end.count)
        return abs(shift.size) <= max(_SAME_LEVEL * abs(self.ends.size), 3 * noise)

    def rule_out_slowness(self, candidate: _T) -> None:
        """A run that is cut off gives no value, and so never counts as a failure."""

    def install_cost(self) -> float:
        return 1.0

    def expect(self, installs: int) -> None:
        self.sampler.expect(installs)

    def _measure_until(self, candidates: Sequence[_T], count: int) -> bool:
        """Measure until each has `count` values. False if one cannot be measured."""
        for candidate in candidates:
            while len(self.sampler.values(candidate)) < count:
                if self.sampler.obstacle(candidate):
                    return False
                self.sampler.measure(candidate)
        return True

    def _judge(self, values: Sequence[float]) -> Outcome | None:
        """A sequential test between the two ends' levels. A level between them, or far past either, is `other`."""
        assert self.ends
        shares = [(value - self.ends.start.centre) / self.ends.size for value in values]
        noise = max(self.ends.spread / abs(self.ends.size), 0.02)
        middle = statistics.median(shares)
        if len(shares) < (1 if self.steady or not self.ends.spread else 2):
            return None
        unsure = 2 * noise / math.sqrt(len(shares))
        if abs(middle - 0.5) + unsure < 0.25 or abs(middle - 0.5) - unsure > 4:
            return Outcome.OTHER
        odds = sum(_log_likelihood((share - 1) / noise) - _log_likelihood(share / noise) for share in shares)
        # Far past either end, both fit badly and the odds say little; the side is still clear.
        beyond = len(shares) >= 3 and (min(shares) > 1 or max(shares) < 0) and noise < 0.4
        if self.steady or beyond or abs(odds) > _LOG_ODDS_NEEDED:
            return Outcome.FAIL if middle > 0.5 else Outcome.PASS
        return Outcome.OTHER if len(shares) >= _MOST else None


def _log_likelihood(deviations: float) -> float:
    return -(_TAILS + 1) / 2 * math.log1p(deviations * deviations / _TAILS)
