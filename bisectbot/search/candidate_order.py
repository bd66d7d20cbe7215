"""Which builds lie between the two ends, and in which order to look for others beyond or between them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise

from bisectbot.search.outcome import DECIDED, Outcome

_NEARBY = timedelta(days=14)
_MOST_UNLISTED_DAYS_IN_A_ROW = 127
# Each look for an unlisted nightly costs requests, so a longer gap than this is only sampled.
_LONGEST_GAP_SEARCHED_WHOLE = 12


@dataclass(frozen=True)
class Position:
    """What the search knows about one candidate. Candidates are indexed in time order."""

    day: date | None = None
    release: bool = False
    """A release is built from its own branch, so its verdict need not hold for the nightlies beside it."""
    hidden: bool = False
    """It is searched only if it is one of the ends."""
    unlisted_day: bool = False
    """No index lists a nightly for this day, but its URL may still work."""

    def on_same_branch(self, other: "Position") -> bool:
        return self.release and other.release and self.day is not None and self.day == other.day

    def is_near(self, other: "Position") -> bool:
        return bool(self.day and other.day and abs(self.day - other.day) <= _NEARBY)


def visible(positions: Sequence[Position], indexes: range) -> list[int]:
    return [index for index in indexes if not positions[index].hidden]


def line_between(positions: Sequence[Position], good: int, bad: int) -> list[int]:
    """The candidates to search, from the good end to the bad end."""
    step = 1 if good < bad else -1
    inner = visible(positions, range(good + step, bad, step))

    def is_release_among_nightlies(index: int) -> bool:
        return positions[index].release and all(nightlies_from(positions, index, way) for way in (1, -1))

    if not positions[good].release and not positions[bad].release:
        # Between two nightlies, a release adds information only where nightlies are missing.
        inner = [index for index in inner if not is_release_among_nightlies(index)]
    return [good, *inner, bad]


def nightlies_from(positions: Sequence[Position], release: int, step: int, with_unlisted: bool = False) -> list[int]:
    """The unbroken series of nightlies that starts at a release's branch cut, going forward or back."""
    nightlies: list[int] = []
    previous = positions[release]
    for index in range(release + step, len(positions) if step > 0 else -1, step):
        position = positions[index]
        may_exist = with_unlisted and position.unlisted_day and len(nightlies) < _MOST_UNLISTED_DAYS_IN_A_ROW
        if may_exist or not (position.release or position.hidden):
            if not position.is_near(previous):
                break
            nightlies.append(index)
            previous = position
    return nightlies


def outward_order(count: int, seen: Mapping[int, Outcome], is_unlisted: Callable[[int], bool]) -> Iterator[int]:
    """Doubling strides, and then the gaps that untestable builds left. The caller fills `seen` as it goes."""
    yield from sorted({min(2**power - 1, count) - 1 for power in range(1, count.bit_length() + 1)})
    for _ in range(2 * count.bit_length()):
        furthest = max((place for place, verdict in seen.items() if verdict in DECIDED), default=-1)
        stops = [furthest, *sorted(place for place in seen if place > furthest)]
        gaps = [(low, high) for low, high in pairwise(stops) if high - low > 1]
        # The wanted build is often just short of the untestable ones. Past a missing nightly, all may be deleted.
        gaps = [gap for gap in gaps if gap[0] == furthest] or [gap for gap in gaps if not is_unlisted(gap[0])]
        if not gaps:
            return
        yield sum(max(gaps, key=lambda gap: gap[1] - gap[0])) // 2


def unlisted_days_to_try(positions: Sequence[Position], good: int, bad: int, skipped: Collection[int]) -> Iterator[int]:
    """The unlisted days between the two sides of the change, the most useful first."""
    stops = sorted({good, bad, *skipped})
    gaps = [[day for day in range(low + 1, high) if positions[day].unlisted_day] for low, high in pairwise(stops)]
    # Untestable builds come in stretches, so the gaps at the two ends are the likeliest to hold a testable one.
    ends, inner = gaps[:1] + gaps[1:][-1:], gaps[1:-1]
    for days in (*sorted(ends, key=len, reverse=True), *sorted(inner, key=len, reverse=True)):
        middle, last = (len(days) - 1) // 2, len(days) - 1
        if len(days) <= _LONGEST_GAP_SEARCHED_WHOLE:
            places = sorted(range(len(days)), key=lambda place: abs(place - middle))
        else:
            # After the middle, try the newer days first, because old wheels are deleted first.
            places = [middle, middle + 1, last * 3 // 4, last * 7 // 8, last - 1, last, last // 4, 0, 1, 2]
        yield from (days[place] for place in places)
