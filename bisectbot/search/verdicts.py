"""Whether one candidate has the bug, judged by its runs and by how flaky the other candidates have been."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from bisectbot.search.outcome import UNTRIED, Outcome, ParallelRunner, Tally, Tester
from bisectbot.search.rates import CONFIDENCE, FAILURES_TO_CONFIRM, Rates

_DOUBT = (1 - CONFIDENCE) / 2
# For a verdict that contradicts the other builds, or the user's choice of a good end.
DOUBT_OF_A_SURPRISE = 0.0003
# A candidate whose failure rate is between the background's and the bug's would never be settled.
_MOST_RUNS = 100
_T = TypeVar("_T")


def chance_of_bug(tallies: Mapping[_T, Tally], candidate: _T) -> float:
    return _rates_of_others(tallies, candidate).chance_of_bug(tallies.get(candidate, UNTRIED))


def _rates_of_others(tallies: Mapping[_T, Tally], candidate: _T) -> Rates:
    """The one that fails most is taken to have the bug. Otherwise all failures could be put down to the background."""
    others = [tally for other, tally in tallies.items() if other != candidate]
    others.sort(key=lambda tally: tally.fails / (tally.runs + 2))
    return Rates.given(others[:-1], others[-1]) if others and others[-1].fails else Rates.given(())


def verdict_of(tallies: Mapping[_T, Tally], candidate: _T) -> Outcome | None:
    """The likelier verdict, from the runs so far."""
    tally = tallies.get(candidate, UNTRIED)
    return Outcome.PASS if all(tally.decided) and chance_of_bug(tallies, candidate) < 0.5 else tally.worst


def is_settled(tallies: Mapping[_T, Tally], candidate: _T, steady: bool, doubt: float = _DOUBT) -> bool:
    """Whether the candidate's verdict is sure, or more runs would be pointless."""
    tally = tallies.get(candidate, UNTRIED)
    if tally.blocked(steady) or tally.runs >= _MOST_RUNS:
        return True
    if steady or not any(tally.decided):
        return any(tally.decided)
    chance = chance_of_bug(tallies, candidate)
    return chance < doubt or (chance > 1 - doubt and tally.fails >= FAILURES_TO_CONFIRM)


def settle(
    tester: Tester[_T], candidate: _T, steady: bool, parallel: ParallelRunner[_T] | None, doubt: float = _DOUBT
) -> Outcome:
    """Run a candidate until its verdict is sure. Another candidate must have shown the bug."""
    while not is_settled(tallies := tester.tallies(), candidate, steady, doubt):
        tally = tallies.get(candidate, UNTRIED)
        repeats = 1
        if parallel and not steady and tally.runs == tally.passes:
            repeats = _passes_missing(tallies, candidate, parallel.max_runs_at_once, doubt)
        if parallel and not tally.runs:
            parallel.start([candidate] * repeats)  # If it fails, fewer of these are needed.
            repeats = 1
        run_all(tester, [candidate] * repeats, parallel)
    verdict = verdict_of(tallies, candidate)
    assert verdict
    return verdict


def _passes_missing(tallies: Mapping[_T, Tally], candidate: _T, most: int, doubt: float) -> int:
    rates, passes = _rates_of_others(tallies, candidate), tallies.get(candidate, UNTRIED).passes
    return next((more for more in range(1, most) if rates.chance_of_bug(Tally(passes + more)) < doubt), most)


def run_until_failure(
    tester: Tester[_T], candidate: _T, steady: bool, passes: int, parallel: ParallelRunner[_T] | None
) -> Outcome:
    """Run a candidate until it fails once, proves untestable, or has passed `passes` times."""
    enough = 1 if steady else passes
    while True:
        tally = tester.tallies().get(candidate, UNTRIED)
        if tally.worst and (tally.fails or tally.passes >= enough or tally.blocked(steady)):
            return tally.worst
        repeats = min(parallel.max_runs_at_once, enough - tally.passes) if parallel and tally.passes else 1
        run_all(tester, [candidate] * repeats, parallel)


def run_all(tester: Tester[_T], candidates: Sequence[_T], parallel: ParallelRunner[_T] | None) -> None:
    if parallel and len(candidates) > 1:
        parallel.start(candidates)
    for candidate in candidates:
        tester.run(candidate)
