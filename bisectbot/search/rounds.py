"""Choosing among probes that tell about as much: several at once, one already on disk, one for each group of twins."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from bisectbot.search.next_step import Probe, Span
from bisectbot.search.outcome import Tally


class Prefetcher(Protocol):
    """Works ahead of a bench. It can save time, but every verdict still comes from the bench."""

    @property
    def width(self) -> int:
        """How many builds one round may probe."""

    @property
    def max_runs_at_once(self) -> int:
        """How many runs can be made at once."""

    def start(self, candidates: Sequence[int]) -> None:
        """Make a run for each, side by side. The bench hands them out when it is next asked."""

    def prefetch(self, candidates: Sequence[int]) -> None:
        """The first is about to run and the rest may follow. No other is wanted any more."""

    def first_cached(self, candidates: Sequence[int]) -> int | None:
        """One that costs no download, the first if several do."""

    def worth_running_early(self, candidates: Sequence[int]) -> Sequence[int]:
        """Those to run beside the next probe, on the chance that they are the ones to follow it."""

    def identical_builds(self, candidates: Sequence[int]) -> Collection[int]:
        """Those with the same content as the one before."""


def next_round(crew: Prefetcher, line: Sequence[int], tallies: Sequence[Tally], step: Probe) -> list[int]:
    """The places to run now, in place of `step`'s one."""
    if not (places := step.among):
        return [step.place] * (crew.max_runs_at_once if tallies[step.place].passes else 1)
    if isinstance(places, range) and len(places) > 1:
        identical_builds = crew.identical_builds(line[places[0] - 1 : places[-1] + 2])
        places = worth_probing(places, lambda place: line[place] in identical_builds) if identical_builds else places
    if crew.width > 1:
        return spread(places, crew.width)
    best = step.place if places is step.among else spread(places, 1)[0]
    good_enough = [best, *(one for one in nearly_halving(places) if one != best)]
    ready = crew.first_cached([line[place] for place in good_enough]) if good_enough[1:] else None
    return [best if ready is None else line.index(ready)]


def likely_after(
    crew: Prefetcher,
    line: Sequence[int],
    futures: Sequence[Sequence[Tally]],
    advise: Callable[[Sequence[Tally]], Probe | Span],
) -> list[int]:
    """The untried candidates that would be run next, were the tallies one of `futures`."""
    steps = [(tallies, step) for tallies in futures if isinstance(step := advise(tallies), Probe) and step.among]
    return [line[place] for tallies, step in steps for place in next_round(crew, line, tallies, step)]


def spread(places: Sequence[int], width: int) -> list[int]:
    """Up to `width` places that cut the rest into equal parts."""
    parts = min(width, len(places)) + 1
    return [places[(len(places) + 1) * cut // parts - 1] for cut in range(1, parts)]


def nearly_halving(places: Sequence[int]) -> list[int]:
    """Those in the middle third that do not lengthen the worst case, best first."""
    outcomes = len(places) + 1
    largest = min(1 << len(places).bit_length() - 1, outcomes - outcomes // 3)
    cuts = sorted(range(outcomes - largest, largest + 1), key=lambda cut: abs(2 * cut - outcomes))
    return [places[cut - 1] for cut in cuts]


def worth_probing(places: Sequence[int], is_twin: Callable[[int], bool]) -> Sequence[int]:
    """The first of each group of twins. `places` are neighbours, and the one after them has failed.

    Twins are believed only as far as choosing goes. The last before the change is run all the same, since a
    package may act on its own version number.
    """
    firsts = [place for place in places if not is_twin(place)]
    if not firsts:
        return places if is_twin(places[-1] + 1) else places[-1:]
    steps = (len(firsts) - is_twin(places[-1] + 1)).bit_length() + 1
    return firsts if steps <= len(places).bit_length() else places
