"""Adapts the next probe to the machine: several builds at once, one that is on disk, or one of identical builds."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol, TypeVar

from bisectbot.search.next_step import Probe, Span
from bisectbot.search.outcome import Tally

_T_contra = TypeVar("_T_contra", contravariant=True)


class ParallelRunner(Protocol[_T_contra]):
    @property
    def max_runs_at_once(self) -> int: ...

    def start(self, candidates: Sequence[_T_contra]) -> None:
        """Make one run of each, in parallel. The tester returns those runs when it is next asked."""


class Prefetcher(ParallelRunner[int], Protocol):
    """Works ahead of the tester. It changes which builds are probed, but every verdict still comes from the tester."""

    @property
    def builds_per_round(self) -> int: ...

    def prefetch(self, candidates: Sequence[int]) -> None:
        """The first is about to run and the rest may follow. Other downloads can be cancelled."""

    def first_cached(self, candidates: Sequence[int]) -> int | None:
        """The first that needs no download."""

    def worth_running_early(self, candidates: Sequence[int]) -> Sequence[int]:
        """Those to run beside the next probe, in case they are the ones that follow it."""

    def identical_builds(self, candidates: Sequence[int]) -> Collection[int]:
        """Those whose wheel has the same content as the one before it."""


def next_round(prefetcher: Prefetcher, line: Sequence[int], tallies: Sequence[Tally], step: Probe) -> list[int]:
    """The places to run now, instead of `step.place` alone."""
    if not (places := step.among):
        return [step.place] * (prefetcher.max_runs_at_once if tallies[step.place].passes else 1)
    is_unbroken = isinstance(places, range) and len(places) > 1
    if is_unbroken and (identical := prefetcher.identical_builds(line[places[0] - 1 : places[-1] + 2])):
        places = _without_identical(places, lambda place: line[place] in identical)
    if prefetcher.builds_per_round > 1:
        return _evenly_spaced(places, prefetcher.builds_per_round)
    best = step.place if places is step.among else _evenly_spaced(places, 1)[0]
    as_good = [place for place in _nearly_halving(places) if place != best]
    cached = prefetcher.first_cached([line[place] for place in (best, *as_good)]) if as_good else None
    return [best if cached is None else line.index(cached)]


def likely_next(
    prefetcher: Prefetcher,
    line: Sequence[int],
    futures: Sequence[Sequence[Tally]],
    next_step: Callable[[Sequence[Tally]], Probe | Span],
) -> list[int]:
    """The untried candidates that would run next, if the line's tallies became one of `futures`."""
    steps = [(tallies, step) for tallies in futures if isinstance(step := next_step(tallies), Probe) and step.among]
    return [line[place] for tallies, step in steps for place in next_round(prefetcher, line, tallies, step)]


def _evenly_spaced(places: Sequence[int], most: int) -> list[int]:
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
