"""--scan: runs every build in the range, for a bug that comes and goes."""

import contextlib
from collections.abc import Mapping, Sequence
from itertools import pairwise

from bisectbot.search.outcome import DECIDED, UNTRIED, Ending, Outcome, OutOfBudget, SearchResult, Tally
from bisectbot.search.search import Search
from bisectbot.search.verdicts import DOUBT_OF_A_SURPRISE, chance_of_bug, settle, verdict_of

_RUNS_FOR_THE_RATE = 4


def scan(search: Search, line: Sequence[int]) -> SearchResult:
    """The result is the first change in the direction that was asked for, or else the first change."""
    cut_short = True
    with contextlib.suppress(OutOfBudget):
        _run_all(search, line)
        cut_short = False
    tallies = search.tester.tallies()
    if not (found := changes(line, tallies)):
        ending = Ending.OUT_OF_BUDGET if cut_short else Ending.NO_CHANGE
        return SearchResult(ending, line[0], line[-1], cut_short=cut_short)
    first, second = min(found, key=lambda pair: (verdict_of(tallies, pair[0]) is Outcome.FAIL, min(pair)))
    good, bad = (second, first) if verdict_of(tallies, first) is Outcome.FAIL else (first, second)
    between = tuple(sorted(line[line.index(first) + 1 : line.index(second)]))
    confidence = 1.0 if search.steady else (1 - chance_of_bug(tallies, good)) * chance_of_bug(tallies, bad)
    return SearchResult(Ending.LOCATED, good, bad, between, confidence, cut_short)


def _run_all(search: Search, line: Sequence[int]) -> None:
    """Either side of a change may be luck. Repeating it may move the change, so go on until none moves."""
    tester = search.tester
    while True:
        _run_each(search, line)
        before = dict(tester.tallies())
        beside_a_change = {index for pair in changes(line, before) for index in pair}
        failing_first = sorted(beside_a_change, key=lambda index: (not before[index].fails, index))
        for index in failing_first:
            if tester.tallies().get(index, UNTRIED).fails:
                tester.rule_out_slowness(index)
        if not search.steady and tester.tallies() == before:
            for index in failing_first:
                while (tally := tester.tallies()[index]).fails and tally.runs < _RUNS_FOR_THE_RATE:
                    tester.run(index)
                settle(tester, index, search.steady, search.prefetcher, DOUBT_OF_A_SURPRISE)
        if tester.tallies() == before:
            return


def _run_each(search: Search, line: Sequence[int]) -> None:
    tester, prefetcher = search.tester, search.prefetcher
    order = [line[-1], *line[:-1]]  # The bad end is first, because it defines the bug.
    for done, index in enumerate(order):
        tester.expect(len(line) - done)
        if prefetcher and index not in tester.tallies():
            following = order[done + 1 : done + prefetcher.max_runs_at_once]
            prefetcher.prefetch(order[done : done + 2])
            if not prefetcher.unread([index]):
                prefetcher.start([index, *prefetcher.cheap(following)])
        search.run_until_failure(index, 1)
    tester.expect(0)


def changes(line: Sequence[int], tallies: Mapping[int, Tally]) -> list[tuple[int, int]]:
    """Each pair of neighbours among the testable builds of which one passes and the other fails."""
    verdicts = {index: verdict for index in line if (verdict := verdict_of(tallies, index)) in DECIDED}
    return [(first, second) for first, second in pairwise(verdicts) if verdicts[first] is not verdicts[second]]
