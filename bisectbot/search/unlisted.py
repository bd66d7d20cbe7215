"""Where to look for nightlies that no index lists. Each look costs requests, so a long stretch is sampled."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from bisectbot.search.line import Candidate

_SEARCHED_WHOLE = 12


def where_to_look(candidates: Sequence[Candidate], good: int, bad: int, blocked: Collection[int]) -> Iterator[int]:
    """The unlisted days between the two sides of the change, most useful first."""
    stops = sorted({good, bad, *blocked})
    gaps = [[day for day in range(low + 1, high) if candidates[day].unlisted_day] for low, high in pairwise(stops)]
    # Untestable builds come in stretches, so the gaps at the two ends are the hopeful ones.
    ends, inner = gaps[:1] + gaps[1:][-1:], gaps[1:-1]
    for days in (*sorted(ends, key=len, reverse=True), *sorted(inner, key=len, reverse=True)):
        middle, last = (len(days) - 1) // 2, len(days) - 1
        if len(days) <= _SEARCHED_WHOLE:
            places = sorted(range(len(days)), key=lambda place: abs(place - middle))
        else:
            # Past a missing night, lean to the newer end: old wheels are the first to be deleted.
            places = [middle, middle + 1, last * 3 // 4, last * 7 // 8, last - 1, last, last // 4, 0, 1, 2]
        yield from (days[place] for place in places)
