"""One step of the search: from the tallies so far to the next run, or to the conclusion."""

import math
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bisectbot.search.outcome import Tally
from bisectbot.search.posterior import Posterior, posterior_of
from bisectbot.search.rates import CONFIDENCE, FAILURES_TO_CONFIRM, Rates

# After this many untestable builds, the rest of their stretch is assumed to be untestable too.
MAX_UNTESTABLE = 24
_RUNS_PER_FAILURE = 2
# The posterior is right on average over all kinds of bug. These margins make `CONFIDENCE` hold for the hard kinds too.
_ENOUGH_IF_CONSISTENT, _ENOUGH_IF_FLAKY = 0.993, 0.997
# How far the value of a repeat is varied at random; see `seeded_random`.
_JITTER_IF_CONSISTENT, _JITTER_IF_FLAKY = 0.2, 0.5


@dataclass(frozen=True)
class Probe:
    place: int
    installs_left: int
    among: Sequence[int] = ()
    """When `place` merely halves a stretch of untried places, that stretch."""


@dataclass(frozen=True)
class Span:
    """The bug begins after `good`, and at `bad` at the latest. `good` is -1 if the good end has it too."""

    good: int
    bad: int
    confidence: float


def next_step(
    line: Sequence[Tally], rates: Rates | None, install_cost: float = 1, first: Collection[int] = ()
) -> Probe | Span:
    """`line` runs from the good end to the bad one, which has failed. Places in `first` are tried first.

    With no `rates`, every run is trusted.
    """
    steady = rates is None
    good, bad = _around(line, next(place for place, tally in enumerate(line) if tally.fails))
    # Until a run contradicts the others, halving is the best use of an install.
    is_consistent = steady or not any(tally.passes for tally in line[bad:])
    if is_consistent and bad and (halving := _halve(line, good, bad, steady, first)):
        return halving
    if rates is None:
        return Span(good, bad, 1.0)
    posterior = posterior_of(line, rates)
    good, bad = _around(line, posterior.median)
    confidence = sum(posterior.chances[good + 1 : bad + 1])
    enough = _ENOUGH_IF_FLAKY if _is_flaky(line) else _ENOUGH_IF_CONSISTENT
    if confidence >= enough and not (bad and _halve(line, good, bad, steady, first)):
        is_confirmed = line[bad].fails >= FAILURES_TO_CONFIRM or line[bad].blocked(steady)
        return Span(good, bad, confidence) if is_confirmed else Probe(bad, 0)
    place = _most_informative(line, posterior, install_cost, first)
    if place is None:
        return best_so_far(line, rates)
    low, high = posterior.interval(0.9)
    return Probe(place, math.ceil(math.log2(high - low + 1)))


def best_so_far(line: Sequence[Tally], rates: Rates | None) -> Span:
    """The narrowest span that the runs so far support. A good end that has only passed is assumed to be good."""
    if rates is None:
        return Span(*_around(line, next(place for place, tally in enumerate(line) if tally.fails)), 1.0)
    posterior = posterior_of(line, rates)
    low, high = posterior.interval(CONFIDENCE)
    good, bad = _around(line, low if line[0].fails else max(low, 1))[0], _around(line, max(high, 1))[1]
    return Span(good, bad, sum(posterior.chances[good + 1 : bad + 1]))


def seeded_random(runs_so_far: int) -> random.Random:
    """For the order of repeats. A fixed order could keep step with a fault that comes on every fourth run, say.

    It is seeded, so that a resumed search makes the same choices.
    """
    return random.Random(runs_so_far)


def _is_flaky(line: Sequence[Tally]) -> bool:
    return any(tally.passes and tally.fails for tally in line)


def _around(line: Sequence[Tally], place: int) -> tuple[int, int]:
    """The last place before this one that has passed, or -1, and the first from it on that has failed."""
    good = next((before for before in range(place - 1, -1, -1) if line[before].passes), -1)
    return good, next((after for after in range(place, len(line)) if line[after].fails), len(line) - 1)


def _halve(line: Sequence[Tally], good: int, bad: int, steady: bool, first: Collection[int]) -> Probe | None:
    inside, left = range(good + 1, bad), math.ceil(math.log2(bad - good))
    blocked = [place for place in inside if line[place].runs]
    for place in blocked:
        if not line[place].blocked(steady):
            return Probe(place, left)
    if early := [place for place in first if place in inside and not line[place].runs]:
        return Probe(min(early, key=lambda place: (abs(2 * place - good - bad), place)), left, early)
    gaps = [(low, high) for low, high in pairwise([good, *blocked, bad]) if high - low > 1]
    # Untestable builds come in stretches, so the gaps beside the two ends are the likeliest to be testable.
    at_the_ends = [gap for gap in gaps if gap[0] == good or gap[1] == bad]
    if not at_the_ends and len(blocked) >= MAX_UNTESTABLE:
        return None
    low, high = max(at_the_ends or gaps, key=lambda gap: gap[1] - gap[0], default=(0, 0))
    return Probe((low + high) // 2, left, range(low + 1, high)) if high else None


def _most_informative(
    line: Sequence[Tally], posterior: Posterior, install_cost: float, first: Collection[int]
) -> int | None:
    """The run that gives the most information per second."""
    low, high = posterior.interval(0.9)
    early = {place for place in first if low <= place < high and not line[place].runs}
    # An install is paid once, and spread over the runs that a pass there will take to be believed.
    expected_runs = _RUNS_PER_FAILURE / posterior.rates[posterior.median][0]
    jitter = _JITTER_IF_FLAKY if _is_flaky(line) else _JITTER_IF_CONSISTENT
    value, rng = {}, seeded_random(sum(tally.runs for tally in line))
    for place, bits in enumerate(posterior.information()):
        tally = line[place]
        if tally.blocked(steady=False) or (early and not tally.runs and place not in early):
            continue
        value[place] = (
            bits * rng.uniform(1 - jitter, 1 + jitter) if tally.runs else bits / (1 + install_cost / expected_runs)
        )
    return max(value, key=lambda place: value[place], default=None)
