"""The whole search: both ends, then releases, then nightlies."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from bisectbot.search.finding import Ending, SearchResult
from bisectbot.search.line import Candidate, beside, line_between, listed, nightlies_from
from bisectbot.search.next_step import MAX_BLOCKED, Probe, Span, best_so_far, next_step
from bisectbot.search.outcome import DECIDED, UNTRIED, Outcome, OutOfBudget, Tally, Tester
from bisectbot.search.posterior import passes_to_trust
from bisectbot.search.rounds import Prefetcher, likely_after, next_round
from bisectbot.search.strides import places_to_look
from bisectbot.search.unlisted import where_to_look

# Passes at the bad end before it counts as not reproduced.
BAD_END_TRIES = 20
# Runs at the bad end before any install: if the bug is flaky, halving would waste installs on lucky passes.
_EARLY_RUNS = 5


@dataclass
class Search:
    candidates: Sequence[Candidate]
    bench: Tester
    steady: bool
    find_unlisted: Callable[[int], bool] = lambda _: False
    """Looks for an unlisted day's nightly. On success, that candidate is an ordinary one from then on."""
    crew: Prefetcher | None = None
    _line: list[int] = field(default_factory=list)

    def search(self, good: int | None, bad: int) -> SearchResult:
        self._line = [] if good is None else line_between(self.candidates, good, bad)
        try:
            finding = self._check_ends(good, bad) or self._locate(good, bad)
            if finding.ending is Ending.LOCATED and not self._recurs():
                return SearchResult(Ending.FLUKE, good, bad)
            return finding
        except OutOfBudget:
            line = self._tallies(self._line)
            if any(tally.fails for tally in line) and (span := best_so_far(line, self.steady)).good >= 0:
                return replace(self._located(span), cut_short=True)
            return SearchResult(Ending.OUT_OF_BUDGET, good, bad, cut_short=True)

    def _recurs(self) -> bool:
        """One failure alone may be a passing fault of the machine's that no rule recognised."""
        failing = [one for one, tally in self.bench.tallies().items() if tally.fails]
        if self.steady or len(failing) > 1:
            return True
        while (tally := self._tally(failing[0])).fails < 2 and tally.runs <= 2 * BAD_END_TRIES:
            self.bench.run(failing[0])
        return tally.fails > 1

    def _check_ends(self, good: int | None, bad: int) -> SearchResult | None:
        if self.crew and good is not None and not self._tally(bad).runs:
            line = [Tally(passes=1), *self._tallies(self._line)[1:-1], Tally(fails=1)]
            middle = likely_after(self.crew, self._line, [line], partial(self._advise, self._line))
            self.crew.prefetch([bad, good, *middle])
            self.crew.start([bad, good])
        verdict = self.settle(bad, passes=BAD_END_TRIES)
        if verdict is not Outcome.FAIL:
            if verdict is Outcome.PASS and good is not None:
                self.settle(good, passes=1)  # If that one fails, the ends are merely swapped.
            return SearchResult(Ending.NOT_REPRODUCED if verdict is Outcome.PASS else Ending.BAD_UNTESTABLE, good, bad)
        if good is not None and (verdict := self.settle(good, passes=1)) is not Outcome.PASS:
            return SearchResult(Ending.GOOD_UNTESTABLE if verdict is Outcome.SKIP else Ending.GOOD_FAILS, good, bad)
        while not self.steady and (tally := self._tally(bad)).runs < _EARLY_RUNS and not tally.passes:
            self.run_all([bad] * min(self._hands, _EARLY_RUNS - tally.runs))
        return None

    def settle(self, candidate: int, passes: int | None = None) -> Outcome:
        """Run one candidate until it fails, proves untestable, or has passed too often for luck."""
        while True:
            tally = self._tally(candidate)
            enough = 1 if self.steady else passes or passes_to_trust(self.bench.tallies().values())
            if tally.verdict and (tally.fails or tally.passes >= enough or tally.blocked(self.steady)):
                return tally.verdict
            self.run_all([candidate] * (min(self._hands, enough - tally.passes) if tally.passes else 1))

    def run_all(self, candidates: Sequence[int]) -> None:
        if self.crew and len(candidates) > 1:
            self.crew.start(candidates)
        for candidate in candidates:
            self.bench.run(candidate)

    @property
    def _hands(self) -> int:
        return self.crew.max_runs_at_once if self.crew else 1

    def _locate(self, good: int | None, bad: int) -> SearchResult:
        while True:
            start = good if good is not None else self._stride(self._before(bad), Outcome.PASS)
            if start is None:
                return SearchResult(Ending.NO_GOOD, None, bad)
            if finding := self._close_in(start, bad):
                return self._past_backport(start, bad, finding) or self._beyond_release(finding)
            if good is not None:
                return SearchResult(Ending.GOOD_FAILS, good, bad)

    def _close_in(self, good: int, bad: int, without: Collection[int] = ()) -> SearchResult | None:
        """Narrow down among the known builds, then among any others that turn up. None if the good end fails."""
        while finding := self._narrow([one for one in line_between(self.candidates, good, bad) if one not in without]):
            days = where_to_look(self.candidates, *finding.ends, finding.between)
            if len(finding.between) >= MAX_BLOCKED or not any(map(self.find_unlisted, days)):
                break
        if finding and not any(self.candidates[one].branch for one in finding.ends):
            return replace(finding, between=tuple(one for one in finding.between if not self.candidates[one].branch))
        return finding

    def _narrow(self, line: list[int]) -> SearchResult | None:
        self._line = line
        while True:
            tallies = self._tallies(line)
            if not any(tally.fails for tally in tallies):
                return None
            step = self._advise(line, tallies)
            if isinstance(step, Span):
                return self._located(step) if step.good >= 0 else None
            near = sorted(line[step.place - 1 : step.place + 2])
            unlisted = sum(one.unlisted_day for one in self.candidates[near[0] : near[-1]]) if near else 0
            self.bench.expect(max(step.installs_left, unlisted.bit_length()))
            places = next_round(self.crew, line, tallies, step) if self.crew else [step.place]
            if self.crew and step.among and len(places) == 1:
                (place,) = places
                futures = [[*tallies[:place], one, *tallies[place + 1 :]] for one in (Tally(passes=1), Tally(fails=1))]
                following = likely_after(self.crew, line, futures, partial(self._advise, line))
                self.crew.prefetch([line[place], *following])
                places += map(line.index, self.crew.worth_running_early(following))
            elif self.crew:
                self.crew.prefetch([line[places[0]]])
            self.run_all([line[place] for place in places])

    def _advise(self, line: Sequence[int], tallies: Sequence[Tally]) -> Probe | Span:
        releases = [place for place, one in enumerate(line) if self.candidates[one].branch]
        return next_step(tallies, self.steady, self.bench.install_cost(), releases if len(releases) < len(line) else [])

    def _located(self, span: Span) -> SearchResult:
        between = tuple(sorted(self._line[span.good + 1 : span.bad]))
        return SearchResult(Ending.LOCATED, self._line[span.good], self._line[span.bad], between, span.confidence)

    def _past_backport(self, good: int, bad: int, finding: SearchResult) -> SearchResult | None:
        """A change between two patches of one release was most likely copied from a later nightly."""
        first, second = sorted(finding.ends)
        branch = [
            one
            for one in range(first, max(good, bad) + 1)
            if self.candidates[one].shares_branch(self.candidates[first])
        ]
        if second not in branch or max(good, bad) in branch:
            return None
        on_main = self._close_in(good, bad, without=branch[1:])
        on_main = on_main and self._beyond_release(on_main)
        if on_main and on_main.ending is Ending.LOCATED and not self.candidates[max(on_main.ends)].branch:
            return replace(on_main, overruled=(*on_main.overruled, second))
        return None

    def _beyond_release(self, finding: SearchResult) -> SearchResult:
        """A release carries cherry-picks. Where it borders the change, ask the nightlies past its cut."""
        good, bad = finding.ends
        if self.candidates[good].branch == self.candidates[bad].branch:
            return finding
        release, nightly = (good, bad) if self.candidates[good].branch else (bad, good)
        step = 1 if release > nightly else -1
        # Unlisted nightlies past the cut are worth asking for only if those on this side could be had.
        run = nightlies_from(self.candidates, release, step, beside(self.candidates[release], self.candidates[nightly]))
        wanted = Outcome.PASS if release == good else Outcome.FAIL
        while True:
            anchor = self._stride(run, wanted)
            if not (decided := [one for one in run if self._tally(one).verdict in DECIDED]):
                return finding
            if anchor is None and step > 0:
                return replace(finding, branch_only=True)
            reach = decided[-1] if anchor is None else anchor
            if anchor is None and (anchor := self._stride(self._before(reach), wanted)) is None:
                if release == good:
                    return SearchResult(Ending.NO_GOOD, None, bad, overruled=(release,))
                return SearchResult(Ending.BRANCH_ONLY, good, bad)
            ends = (anchor, bad) if release == good else (good, anchor)
            passed_over = [one for one in range(*sorted((nightly, reach))) if self.candidates[one].branch]
            if wider := self._close_in(*ends, without=passed_over):
                return replace(wider, overruled=() if nightly in wider.ends else (release,))
            if release != good:
                return SearchResult(Ending.GOOD_FAILS, *ends)

    def _stride(self, outward: Sequence[int], wanted: Outcome) -> int | None:
        """The first of `outward` found to give `wanted`, looking in doubling strides."""

        def look(place: int) -> tuple[int, Outcome]:
            there = (
                one
                for one in outward[place : place + 2]
                if not self.candidates[one].unlisted_day or self.find_unlisted(one)
            )
            one = next(there, None)
            return (outward[place], Outcome.SKIP) if one is None else (one, self.settle(one))

        seen: dict[int, Outcome] = {}
        for place in places_to_look(len(outward), seen, lambda at: self.candidates[outward[at]].unlisted_day):
            one, seen[place] = look(place)
            if seen[place] is wanted:
                return one
        return None

    def _before(self, candidate: int) -> list[int]:
        return listed(self.candidates, range(candidate - 1, -1, -1))

    def _tally(self, candidate: int) -> Tally:
        return self.bench.tallies().get(candidate, UNTRIED)

    def _tallies(self, line: Sequence[int]) -> list[Tally]:
        known = self.bench.tallies()
        return [known.get(one, UNTRIED) for one in line]
