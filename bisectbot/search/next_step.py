"""One step of the search: from the tallies so far to the next run, or to the conclusion."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bisectbot.search.outcome import Tally
from bisectbot.search.posterior import CONFIDENCE, Posterior, posterior_of

# After this many untestable builds, the rest of their stretch is assumed to be untestable too.
MAX_UNTESTABLE = 24
_RUNS_PER_FAILURE = 2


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


def next_step(line: Sequence[Tally], steady: bool, install_cost: float, first: Collection[int] = ()) -> Probe | Span:
    """`line` runs from the good end to the bad one, which has failed. Places in `first` are tried first."""
    bad = next(place for place, tally in enumerate(line) if tally.fails)
    good = max((place for place in range(bad) if line[place].passes), default=-1)
    if bad == 0:
        return Span(-1, 0, 1.0)
    # Until a build with the bug is seen to pass, halving is the best use of an install.
    if steady or not any(tally.passes for tally in line[bad:]):
        if halving := _halve(line, good, bad, steady, first):
            return halving
        if steady:
            return Span(good, bad, 1.0)
    posterior = posterior_of(line)
    confidence = sum(posterior.chances[good + 1 :])
    if confidence >= CONFIDENCE and not _halve(line, good, bad, steady, first):
        return Span(good, bad, confidence)
    place = _most_informative(line, posterior, install_cost, first)
    if place is None:
        return best_so_far(line, steady)
    low, high = posterior.interval(0.9)
    return Probe(place, math.ceil(math.log2(high - low + 1)))


def best_so_far(line: Sequence[Tally], steady: bool) -> Span:
    """The narrowest span that the runs so far support. The good end is assumed to be good."""
    bad = next(place for place, tally in enumerate(line) if tally.fails)
    passed = [place for place in range(bad) if line[place].passes]
    if steady or not passed:
        return Span(max(passed, default=-1), bad, 1.0)
    chances = posterior_of(line).chances
    for good in reversed(passed):
        if (confidence := sum(chances[good + 1 :])) >= CONFIDENCE or good == passed[0]:
            break
    return Span(good, bad, confidence)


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
    expected_runs = _RUNS_PER_FAILURE / posterior.rates[-1]
    value = {}
    for place, bits in enumerate(posterior.information()):
        tally = line[place]
        if tally.fails or tally.blocked(steady=False) or (early and not tally.runs and place not in early):
            continue
        value[place] = bits if tally.runs else bits / (1 + install_cost / expected_runs)
    return max(value, key=lambda place: value[place], default=None)
