"""Looks for further changes on a line, since a bug may have been fixed and have come back, or have changed its form.

The change to name is the one that the ends still show: for a regression, the last time that the bug came.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from bisectbot.search.next_step import Probe, Span, next_step
from bisectbot.search.outcome import UNTRIED, Outcome, Tally, Tester
from bisectbot.search.rates import FAILURES_TO_CONFIRM
from bisectbot.search.verdicts import DOUBT_OF_A_SURPRISE, is_settled, verdict_of

# A stretch that was not run gets a probe if it is longer than this share of the line.
_LONGEST_UNRUN_SHARE = 0.25


def unrun_place(line: Sequence[int], tallies: Sequence[Tally], good: int, bad: int) -> int | None:
    """The middle of the longest stretch that was not run and is later than the change, if it is long."""
    later = range(bad, len(line)) if line[0] < line[-1] else range(good + 1)
    gaps = pairwise(place for place in later if tallies[place].runs)
    low, high = max(gaps, key=lambda gap: gap[1] - gap[0], default=(0, 0))
    return (low + high) // 2 if high - low - 1 > max(_LONGEST_UNRUN_SHARE * len(line), 1) else None


@dataclass(frozen=True)
class OtherChanges:
    """A line lists candidates from good to bad, and candidates are numbered in time order."""

    tester: Tester[int]
    steady: bool
    final_verdicts: bool
    """`steady` comes from a tester that makes its own repeats, and not from a user who wants few runs."""

    def shorten(self, line: list[int]) -> list[int]:
        """If a build surely passes between two that fail, drop the part of the line with the change that was undone."""
        tallies = self.tester.tallies()
        tried = [place for place, index in enumerate(line) if index in tallies]
        failing = next((place for place in tried[1:] if self._surely(Outcome.FAIL, line[place])), len(line))
        for passing in reversed(tried[:-1]):
            if passing > failing and self._surely(Outcome.PASS, line[passing]):
                # After a fix, a failure that only resembles the bad end's may be another bug with a fix of its own.
                came_back = line[-1] < line[0] and self.tester.same_result(line[failing], line[-1])
                return line[: failing + 1] if came_back else line[passing:]
        return line

    def next_run(self, line: Sequence[int], span: Span) -> int | None:
        """The candidate to run before `span` is given as the answer, if any."""
        tallies = self.tester.tallies()
        for index in line[span.bad + 1 : -1]:
            if verdict_of(tallies, index) is Outcome.PASS and not self._is_settled(index):
                return index
        for index in line[1 : span.good]:
            if verdict_of(tallies, index) is Outcome.FAIL and not self._is_settled(index):
                return index
        if not self.tester.same_result(line[span.bad], line[-1]):
            if not self.final_verdicts and tallies[line[-1]].fails < FAILURES_TO_CONFIRM:
                return line[-1]  # Its message may differ from run to run.
            if isinstance(step := self._step_to_exact_failure(line[span.bad :]), Probe):
                return line[span.bad + step.place]
        if self.steady and not self.final_verdicts:
            return None
        place = unrun_place(line, [tallies.get(index, UNTRIED) for index in line], span.good, span.bad)
        return None if place is None else line[place]

    def change_of_failure(self, line: Sequence[int], span: Span) -> tuple[int, int] | None:
        """The two builds between which the failure turns into exactly the bad end's, if it does not start out so."""
        if self.tester.same_result(line[span.bad], line[-1]):
            return None
        step = self._step_to_exact_failure(failing := line[span.bad :])
        return (failing[step.good], failing[step.bad]) if isinstance(step, Span) else None

    def _step_to_exact_failure(self, failing: Sequence[int]) -> Probe | Span:
        """Bisect again, counting only the bad end's exact failure."""
        tallies = self.tester.tallies()

        def recount(index: int) -> Tally:
            tally = tallies.get(index, UNTRIED)
            if not any(tally.decided):
                return tally
            is_exact = tally.fails and self.tester.same_result(index, failing[-1])
            return Tally(fails=1) if is_exact else Tally(passes=1)

        return next_step(list(map(recount, failing)), None)

    def _is_settled(self, index: int) -> bool:
        return is_settled(self.tester.tallies(), index, self.steady, DOUBT_OF_A_SURPRISE)

    def _surely(self, verdict: Outcome, index: int) -> bool:
        return verdict_of(self.tester.tallies(), index) is verdict and self._is_settled(index)
