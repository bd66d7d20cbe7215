"""Turns the search's next step into a round of runs that suits the machine. No verdict is made here."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from bisectbot.search.next_step import Probe, Span, seeded_random
from bisectbot.search.other_changes import unrun_place
from bisectbot.search.outcome import Outcome, ParallelRunner, Tally

_MOST_STEPS_AHEAD = 16
_PASSED, _FAILED = Tally(passes=1), Tally(fails=1)


class Prefetcher(ParallelRunner[int], Protocol):
    """Works ahead of the tester. It changes which builds are probed, but every verdict still comes from the tester."""

    def prefetch(self, candidates: Sequence[int]) -> None:
        """The first is about to run and the rest may follow. Other downloads can be cancelled."""

    def first_cached(self, candidates: Sequence[int]) -> int | None:
        """The first that needs no download."""

    def cheap(self, candidates: Sequence[int]) -> Sequence[int]:
        """Those that are worth a run even if the search may not need it."""

    def unread(self, candidates: Sequence[int]) -> Sequence[int]:
        """One item for each of their runs that is logged, and that the tester has not returned yet."""

    def identical_builds(self, candidates: Sequence[int]) -> Collection[int]:
        """Those whose wheel has the same content as the one before it."""


@dataclass(frozen=True)
class Rounds:
    prefetcher: Prefetcher
    line: Sequence[int]
    next_step: Callable[[Sequence[Tally]], Probe | Span]

    def start_ends(self, tallies: Sequence[Tally], runs_of_bad: int) -> None:
        """The good end runs first, which shows how many runs fit. The bad end then runs beside the first probes."""
        prefetcher, good, bad = self.prefetcher, self.line[0], self.line[-1]
        expected = [_PASSED, *tallies[1:-1], Tally(fails=runs_of_bad)]
        prefetcher.prefetch([good, bad, *self._likely_next([expected])])
        if not tallies[0].runs:
            prefetcher.start([good])
        ends = [bad] * (runs_of_bad - tallies[-1].runs)
        room, step = prefetcher.max_runs_at_once - len(ends), self.next_step(expected)
        places = self._places(expected, step, room) if room > 0 and isinstance(step, Probe) else []
        new = prefetcher.cheap([self.line[place] for place in places if not expected[place].runs])
        repeats = [self.line[place] for place in places if expected[place].runs]
        prefetcher.start([*[good] * (not tallies[0].runs), *ends, *repeats, *new])

    def next_round(self, tallies: Sequence[Tally], step: Probe) -> Sequence[int]:
        """The candidates to run now. This starts their runs, and the downloads that may be needed next."""
        prefetcher, line = self.prefetcher, self.line
        tried = [place for place, tally in enumerate(tallies) if tally.runs]
        if unread := prefetcher.unread([line[place] for place in step.among or tried]):
            return unread
        places = self._places(tallies, step, prefetcher.max_runs_at_once)
        before, after = tallies[: places[0]], tallies[places[0] + 1 :]
        futures = [[*before, tally, *after] for tally in (_PASSED, _FAILED) if step.among and len(places) == 1]
        prefetcher.prefetch([line[places[0]], *self._likely_next(futures)])
        if len(candidates := [line[place] for place in places]) > 1 or not step.among:
            prefetcher.start(candidates)
        return candidates

    def _places(self, tallies: Sequence[Tally], step: Probe, room: int) -> list[int]:
        if not (places := step.among):
            repeats = self._following_steps(tallies, step, room)
            return repeats + self._unrun_places(tallies, step.place, room - len(repeats))
        line, is_unbroken = self.line, isinstance(places, range) and len(places) > 1
        if is_unbroken and (identical := self.prefetcher.identical_builds(line[places[0] - 1 : places[-1] + 2])):
            places = _without_identical(places, lambda place: line[place] in identical)
        spread = evenly_spaced(places, room)
        cheap = self.prefetcher.cheap([line[place] for place in spread]) if room > 1 else ()
        if len(cheap) == len(spread):
            if len(places) < room and (repeats := self._confirmations(tallies, places)):
                probed = [_FAILED if place in places else tally for place, tally in enumerate(tallies)]
                spread += [*self._unrun_places(probed, places[0], room), *repeats]
            return spread[:room]
        best = step.place if places is step.among else evenly_spaced(places, 1)[0]
        as_good = [place for place in _nearly_halving(places) if place != best]
        cached = self.prefetcher.first_cached([line[place] for place in (best, *as_good)]) if as_good else None
        probe = best if cached is None else line.index(cached)
        return [probe, *(place for place in spread if line[place] in cheap and place != probe)][:room]

    def _following_steps(self, tallies: Sequence[Tally], step: Probe | Span, room: int) -> list[int]:
        """The runs that the search would ask for, if each ended as that candidate's runs have so far."""
        imagined, places = list(tallies), list[int]()
        rng = seeded_random(sum(tally.runs for tally in tallies))
        while isinstance(step, Probe):
            tally = imagined[step.place]
            if places and not tally.runs and not self.prefetcher.cheap([self.line[step.place]]):
                break
            places.append(step.place)
            if len(places) >= room:
                break
            seen = tally.outcomes or [Outcome.PASS]
            imagined[step.place] = Tally.of([*tally.outcomes, rng.choice(seen)])
            step = self.next_step(imagined)
        return places

    def _unrun_places(self, tallies: Sequence[Tally], change: int, room: int) -> list[int]:
        """The cheap probes that will be needed to look for a bug that came back."""
        imagined, places = list(tallies), list[int]()
        while len(places) < room and (place := unrun_place(self.line, imagined, change, change)):
            if not self.prefetcher.cheap([self.line[place]]):
                break
            places.append(place)
            imagined[place] = _FAILED
        return places

    def _confirmations(self, tallies: Sequence[Tally], probes: Sequence[int]) -> list[int]:
        """`probes` will locate the change. These repeats would confirm it, the most needed first."""
        needed: Counter[int] = Counter()
        for first_bad in range(len(probes) + 1):
            imagined = list(tallies)
            for number, place in enumerate(probes):
                imagined[place] = _PASSED if number < first_bad else _FAILED
            needed |= Counter(self._following_steps(imagined, self.next_step(imagined), _MOST_STEPS_AHEAD))
        return [place for place, runs in needed.most_common() for _ in range(runs)]

    def _likely_next(self, futures: Sequence[Sequence[Tally]]) -> list[int]:
        """The untried candidates that would run next, if the line's tallies became one of `futures`."""
        steps = [(tallies, self.next_step(tallies)) for tallies in futures]
        probes = [(tallies, step) for tallies, step in steps if isinstance(step, Probe) and step.among]
        return [self.line[place] for tallies, step in probes for place in self._places(tallies, step, 1)]


def evenly_spaced(places: Sequence[int], most: int) -> list[int]:
    parts = min(most, len(places)) + 1
    return [places[(len(places) + 1) * cut // parts - 1] for cut in range(1, parts)]


def _nearly_halving(places: Sequence[int]) -> list[int]:
    """The places in the middle third that do not lengthen the worst case, best first."""
    outcomes = len(places) + 1
    largest = min(1 << len(places).bit_length() - 1, outcomes - outcomes // 3)
    cuts = sorted(range(outcomes - largest, largest + 1), key=lambda cut: abs(2 * cut - outcomes))
    return [places[cut - 1] for cut in cuts]


def _without_identical(places: Sequence[int], same_as_previous: Callable[[int], bool]) -> Sequence[int]:
    """The first of each group of identical builds. `places` are neighbours, and the one after them has failed.

    This only guides the choice. The last build before the change is still run, because a package may act on its own
    version number.
    """
    firsts = [place for place in places if not same_as_previous(place)]
    if not firsts:
        return places if same_as_previous(places[-1] + 1) else places[-1:]
    steps = (len(firsts) - same_as_previous(places[-1] + 1)).bit_length() + 1
    return firsts if steps <= len(places).bit_length() else places
