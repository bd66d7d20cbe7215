"""The search: it checks both ends, narrows the range among releases, and then among nightlies."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from bisectbot.search.candidate_order import (
    Position,
    line_between,
    nightlies_from,
    outward_order,
    unlisted_days_to_try,
    visible,
)
from bisectbot.search.next_step import MAX_UNTESTABLE, Probe, Span, best_so_far, next_step, seeded_random
from bisectbot.search.other_changes import OtherChanges
from bisectbot.search.outcome import DECIDED, UNTRIED, Ending, Outcome, OutOfBudget, SearchResult, Tally, Tester
from bisectbot.search.rates import FAILURES_TO_CONFIRM, Rates
from bisectbot.search.rounds import Prefetcher, Rounds
from bisectbot.search.verdicts import DOUBT_OF_A_SURPRISE, is_settled, run_until_failure, settle, verdict_of

# The bad end must pass this many times before the bug counts as not reproduced.
BAD_END_TRIES = 20
# The bad end runs this often before any other install. If the bug is flaky, plain halving would be misled by luck.
_EARLY_RUNS = 3


@dataclass
class Search:
    """A candidate indexes `positions`. A line lists candidates from good to bad, and a place indexes a line."""

    positions: Sequence[Position]
    tester: Tester[int]
    steady: bool
    find_unlisted: Callable[[int], bool] = lambda _: False
    """Looks for an unlisted day's nightly. If it is found, that candidate is an ordinary one from then on."""
    prefetcher: Prefetcher | None = None
    final_verdicts: bool = False
    other_tallies: Callable[[], Iterable[Tally]] = tuple
    """Of the candidates of earlier stages. What they showed of the bug's flakiness need not be learned again."""
    _line: list[int] = field(default_factory=list)

    def search(self, good: int | None, bad: int) -> SearchResult:
        self._line = [] if good is None else line_between(self.positions, good, bad)
        try:
            while (result := self.check_ends(good, bad) or self._locate(good, bad)).ending is Ending.LOCATED:
                self.tester.rule_out_slowness(result.ends[1])
                if self._tally(result.ends[1]).fails:
                    break
            return result
        except OutOfBudget:
            tallies = self._tallies(self._line)
            if tallies and tallies[-1].fails and (span := best_so_far(tallies, self._rates(self._line))).good >= 0:
                return replace(self._located(span), cut_short=True)
            return SearchResult(Ending.OUT_OF_BUDGET, good, bad, cut_short=True)

    def run_until_failure(self, index: int, passes: int) -> Outcome:
        return run_until_failure(self.tester, index, self.steady, passes, self.prefetcher)

    def check_ends(self, good: int | None, bad: int) -> SearchResult | None:
        """Returns None if the bad end fails and the good end may be good."""
        if not self._tally(bad).runs:
            self._start_ends(bad)
        verdict = self.run_until_failure(bad, BAD_END_TRIES)
        if verdict is not Outcome.FAIL:
            if verdict is Outcome.PASS and good is not None:
                self.run_until_failure(good, 1)  # If it fails, the report suggests that the ends are swapped.
            return SearchResult(Ending.NOT_REPRODUCED if verdict is Outcome.PASS else Ending.BAD_UNTESTABLE, good, bad)
        if good is not None and self.run_until_failure(good, 1) is Outcome.SKIP:
            return SearchResult(Ending.GOOD_UNTESTABLE, good, bad)
        is_known = any(tally.fails >= FAILURES_TO_CONFIRM for tally in self.other_tallies())
        if not self.steady and not is_known and not self._failure_recurs(bad):
            return SearchResult(Ending.FAILED_ONLY_ONCE, good, bad)
        if good is not None and not self._good_end_passes(good, bad):
            return SearchResult(Ending.GOOD_FAILS, good, bad)
        return None

    def _start_ends(self, bad: int) -> None:
        if self.prefetcher and self._line and not self.prefetcher.unread([bad]):
            runs_of_bad = 1 if self.steady else _EARLY_RUNS
            self._rounds(self.prefetcher, self._line).start_ends(self._tallies(self._line), runs_of_bad)

    def _failure_recurs(self, bad: int) -> bool:
        """A single failure may be a temporary fault of the machine that no rule recognised."""
        while (tally := self._tally(bad)).runs < _EARLY_RUNS and not tally.passes:
            self._start_ends(bad)
            self.tester.run(bad)
        while (tally := self._tally(bad)).fails < FAILURES_TO_CONFIRM and tally.runs <= 2 * BAD_END_TRIES:
            self.tester.run(bad)
        return tally.fails >= FAILURES_TO_CONFIRM

    def _good_end_passes(self, good: int, bad: int) -> bool:
        """A good end that has failed may still fail far less often than the bad end. Both are run to compare them."""
        while (tally := self._tally(good)).worst is not Outcome.PASS:
            if is_settled(self.tester.tallies(), good, self.steady, DOUBT_OF_A_SURPRISE):
                return verdict_of(self.tester.tallies(), good) is Outcome.PASS
            runs_of_bad = self._tally(bad).runs
            turn = seeded_random(tally.runs + runs_of_bad).uniform(-2, 2)
            self.tester.run(bad if runs_of_bad + turn < tally.runs - 1 else good)
        return True

    def _locate(self, good: int | None, bad: int) -> SearchResult:
        while True:
            start = good if good is not None else self._first_giving(Outcome.PASS, self._before(bad))
            if start is None:
                return SearchResult(Ending.NO_GOOD, None, bad)
            if result := self._bisect_with_unlisted(start, bad):
                return self._follow_backport_to_main(start, bad, result) or self._check_release_against_main(result)
            if good is not None:
                return SearchResult(Ending.GOOD_FAILS, good, bad)

    def _bisect_with_unlisted(self, good: int, bad: int, without: Collection[int] = ()) -> SearchResult | None:
        """Bisect the known builds, and again whenever an unlisted nightly is found. None if the good end fails."""
        while result := self._bisect([i for i in line_between(self.positions, good, bad) if i not in without]):
            days = unlisted_days_to_try(self.positions, *result.ends, result.between)
            if len(result.between) >= MAX_UNTESTABLE or not any(map(self.find_unlisted, days)):
                break
        if result and not any(self.positions[end].release for end in result.ends):
            return replace(result, between=tuple(i for i in result.between if not self.positions[i].release))
        return result

    def _bisect(self, line: list[int]) -> SearchResult | None:
        other_changes = OtherChanges(self.tester, self.steady, self.final_verdicts)
        while True:
            self._line = line = other_changes.shorten(line)
            tallies = self._tallies(line)
            if not any(tally.fails for tally in tallies):
                return None
            step = self._next_step(line, tallies)
            if isinstance(step, Probe):
                near = sorted(line[step.place - 1 : step.place + 2])
                unlisted = sum(position.unlisted_day for position in self.positions[near[0] : near[-1]]) if near else 0
                self.tester.expect(max(step.installs_left, unlisted.bit_length()))
                for candidate in self._round(line, tallies, step):
                    self.tester.run(candidate)
            elif step.good < 0:
                return None
            elif (index := other_changes.next_run(line, step)) is not None:
                self.tester.run(index)
            else:
                return replace(self._located(step), change_of_failure=other_changes.change_of_failure(line, step))

    def _round(self, line: list[int], tallies: list[Tally], step: Probe) -> Sequence[int]:
        return self._rounds(self.prefetcher, line).next_round(tallies, step) if self.prefetcher else [line[step.place]]

    def _rounds(self, prefetcher: Prefetcher, line: Sequence[int]) -> Rounds:
        return Rounds(prefetcher, line, partial(self._next_step, line))

    def _next_step(self, line: Sequence[int], tallies: Sequence[Tally]) -> Probe | Span:
        releases = [place for place, index in enumerate(line) if self.positions[index].release]
        try_first = releases if len(releases) < len(line) else []
        return next_step(tallies, self._rates(line), self.tester.install_cost(), try_first)

    def _rates(self, line: Sequence[int]) -> Rates | None:
        on_line = set(line)
        others = (tally for index, tally in self.tester.tallies().items() if index not in on_line)
        return None if self.steady else Rates.given([*others, *self.other_tallies()])

    def _located(self, span: Span) -> SearchResult:
        between = tuple(sorted(self._line[span.good + 1 : span.bad]))
        return SearchResult(Ending.LOCATED, self._line[span.good], self._line[span.bad], between, span.confidence)

    def _follow_backport_to_main(self, good: int, bad: int, result: SearchResult) -> SearchResult | None:
        """A change between two patches of one release was most likely cherry-picked from a later nightly."""
        first, second = sorted(result.ends)
        last = max(good, bad)
        patches = [i for i in range(first, last + 1) if self.positions[i].on_same_branch(self.positions[first])]
        if second not in patches or last in patches:
            return None
        on_main = self._bisect_with_unlisted(good, bad, without=patches[1:])
        on_main = on_main and self._check_release_against_main(on_main)
        if on_main and on_main.ending is Ending.LOCATED and not self.positions[max(on_main.ends)].release:
            return replace(on_main, overruled=(*on_main.overruled, second))
        return None

    def _check_release_against_main(self, result: SearchResult) -> SearchResult:
        """A release has cherry-picks. If one borders the change, run the nightlies on the far side of its cut."""
        good, bad = result.ends
        if self.positions[good].release == self.positions[bad].release:
            return result
        release, nightly = (good, bad) if self.positions[good].release else (bad, good)
        step = 1 if release > nightly else -1
        # Unlisted nightlies beyond the cut are worth looking for only if those on this side exist.
        with_unlisted = self.positions[release].is_near(self.positions[nightly])
        beyond = nightlies_from(self.positions, release, step, with_unlisted)
        wanted = Outcome.PASS if release == good else Outcome.FAIL
        while True:
            new_end = self._first_giving(wanted, beyond)
            if not (decided := [index for index in beyond if self._tally(index).worst in DECIDED]):
                return result
            if new_end is None and step > 0:
                return replace(result, branch_only=True)
            furthest = decided[-1] if new_end is None else new_end
            if new_end is None and (new_end := self._first_giving(wanted, self._before(furthest))) is None:
                if release == good:
                    return SearchResult(Ending.NO_GOOD, None, bad, overruled=(release,))
                return SearchResult(Ending.BRANCH_ONLY, good, bad)
            ends = (new_end, bad) if release == good else (good, new_end)
            releases = [index for index in range(*sorted((nightly, furthest))) if self.positions[index].release]
            if wider := self._bisect_with_unlisted(*ends, without=releases):
                return replace(wider, overruled=() if nightly in wider.ends else (release,))
            if release != good:
                return SearchResult(Ending.GOOD_FAILS, *ends)

    def _first_giving(self, wanted: Outcome, outward: Sequence[int]) -> int | None:
        """Look through `outward` in doubling strides for a candidate with that verdict."""

        def exists(index: int) -> bool:
            return not self.positions[index].unlisted_day or self.find_unlisted(index)

        seen: dict[int, Outcome] = {}
        for place in outward_order(len(outward), seen, lambda place: self.positions[outward[place]].unlisted_day):
            index = next(filter(exists, outward[place : place + 2]), None)
            seen[place] = Outcome.SKIP if index is None else settle(self.tester, index, self.steady, self.prefetcher)
            if seen[place] is wanted:
                return index
        return None

    def _before(self, index: int) -> list[int]:
        return visible(self.positions, range(index - 1, -1, -1))

    def _tally(self, index: int) -> Tally:
        return self.tester.tallies().get(index, UNTRIED)

    def _tallies(self, line: Sequence[int]) -> list[Tally]:
        tallies = self.tester.tallies()
        return [tallies.get(index, UNTRIED) for index in line]
