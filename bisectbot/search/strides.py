"""The order in which to look outward for a build that behaves differently."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

from bisectbot.search.outcome import DECIDED, Outcome


def places_to_look(count: int, seen: Mapping[int, Outcome], absent: Callable[[int], bool]) -> Iterator[int]:
    """Doubling strides, then the gaps that untestable builds left open. The caller fills `seen` as it goes."""
    yield from sorted({min(2**power - 1, count) - 1 for power in range(1, count.bit_length() + 1)})
    for _ in range(2 * count.bit_length()):
        furthest = max((place for place, verdict in seen.items() if verdict in DECIDED), default=-1)
        stops = [furthest, *sorted(place for place in seen if place > furthest)]
        gaps = [(low, high) for low, high in pairwise(stops) if high - low > 1]
        # What is wanted often lies just short of the untestable builds. Past a missing one, all may be gone.
        gaps = [gap for gap in gaps if gap[0] == furthest] or [gap for gap in gaps if not absent(gap[0])]
        if not gaps:
            return
        yield sum(max(gaps, key=lambda gap: gap[1] - gap[0])) // 2
