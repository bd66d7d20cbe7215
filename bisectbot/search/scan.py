"""Every change along a line, for bugs that come and go."""

import contextlib
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise

from bisectbot.search.finding import Ending, SearchResult
from bisectbot.search.outcome import DECIDED, OutOfBudget, Tally
from bisectbot.search.posterior import chance_of_luck, passes_to_trust
from bisectbot.search.search import Search

_RUNS_FOR_THE_RATE = 4


def scan(hunt: Search, line: Sequence[int]) -> SearchResult:
    """Run all of `line`. The finding is the first change in the direction asked for, or else the first."""
    finished = False
    with contextlib.suppress(OutOfBudget):
        _run_all(hunt, line)
        finished = True
    tallies = hunt.bench.tallies()
    if not (found := changes(line, tallies)):
        return SearchResult(
            Ending.NO_CHANGE if finished else Ending.OUT_OF_BUDGET, line[0], line[-1], cut_short=not finished
        )
    one, other = min(found, key=lambda pair: (bool(tallies[pair[0]].fails), min(pair)))
    good, bad = (other, one) if tallies[one].fails else (one, other)
    between = tuple(sorted(line[line.index(one) + 1 : line.index(other)]))
    confidence = 1.0 if hunt.steady else 1 - chance_of_luck(tallies.values(), tallies[good].passes)
    return SearchResult(Ending.LOCATED, good, bad, between, confidence, cut_short=not finished)


def _run_all(hunt: Search, line: Sequence[int]) -> None:
    bench = hunt.bench
    order = [line[-1], *line[:-1]]  # The bad end first: it defines the bug.
    for done, candidate in enumerate(order):
        bench.expect(len(line) - done)
        if (crew := hunt.crew) and candidate not in bench.tallies():
            crew.prefetch(order[done : done + crew.width + 1])
            if done % crew.width == 0:
                crew.start(order[done : done + crew.width])
        hunt.settle(candidate, passes=1)
    bench.expect(0)
    # A pass beside a failure may be luck. Repeating it may move the border, so go on until none moves.
    while not hunt.steady:
        before = dict(bench.tallies())
        borders = {one for pair in changes(line, before) for one in pair}
        for candidate in sorted(borders, key=lambda one: (not before[one].fails, one)):
            while (tally := bench.tallies()[candidate]).fails and tally.runs < _RUNS_FOR_THE_RATE:
                bench.run(candidate)
            hunt.settle(candidate)
        if bench.tallies() == before:
            return


def changes(line: Sequence[int], tallies: Mapping[int, Tally]) -> list[tuple[int, int]]:
    """Each pair of neighbours among the testable builds of which one passes and the other fails."""
    decided = [one for one in line if one in tallies and tallies[one].verdict in DECIDED]
    return [(one, other) for one, other in pairwise(decided) if tallies[one].verdict != tallies[other].verdict]


def contradictions(line: Sequence[int], tallies: Mapping[int, Tally], steady: bool) -> list[int]:
    """The builds past the first failure of `line` that passed too often for luck."""
    tried = [one for one in line if one in tallies]
    first_fail = next((place for place, one in enumerate(tried) if tallies[one].fails), len(tried))
    enough = 1 if steady else passes_to_trust(tallies.values(), doubt=0.001)
    stretches = (
        list(group) for fails, group in groupby(tried[first_fail:], lambda one: bool(tallies[one].fails)) if not fails
    )
    return [
        one
        for stretch in stretches
        if sum(tallies[member].passes for member in stretch) >= enough
        for one in stretch
        if tallies[one].passes
    ]
