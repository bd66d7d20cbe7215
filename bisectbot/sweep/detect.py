"""Where a repro's history turns from passing to failing or back. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from bisectbot.sweep.records import DECIDED, WHOLE, BuildId, SweepChange, SweepRun

_RECENT = 14
_MANY = 10


@dataclass(frozen=True)
class Transition:
    """Two nights that differ, and that nobody has looked into yet."""

    test: str
    direction: Literal["regression", "fix"]
    before: BuildId
    after: BuildId
    origin: BuildId
    values: tuple[float, ...] = ()


def next_transition(
    nights: Collection[SweepRun], changes: Collection[SweepChange], tolerance: float
) -> Transition | None:
    """The first open turn of one recipe's history, in the repro itself or in one of its tests."""
    for test in dict.fromkeys([WHOLE, *(test for night in nights for test in night.tests)]):
        trail = _trail(nights, test)
        settled = [change.after for change in changes if change.test == test]
        last = max(settled, key=_Later, default=None)
        since = [(build, night) for build, night in trail if not (last and last.follows(build))]
        baseline = next((night.value for _, night in trail if night.value is not None), None)
        if turn := _first_turn(since, test, baseline, tolerance):
            return turn
    return None


def is_flaky(nights: Iterable[SweepRun]) -> bool:
    """Whether one of its recent builds gave both results."""
    return any(night.outcome == "flaky" or "flaky" in night.tests.values() for night in list(nights)[-_RECENT:])


def fails_everywhere(histories: Collection[Mapping[BuildId, SweepRun]], build: BuildId) -> list[SweepRun]:
    """The nights of a build that imports but is of no use: nothing passes, and many that did now meet one error."""
    nights = [history[build] for history in histories if build in history]
    if any(night.outcome == "pass" or "pass" in night.tests.values() for night in nights):
        return []
    manners: Counter[str] = Counter()
    for history in (one for one in histories if build in one and one[build].outcome == "fail"):
        earlier = [night for then, night in history.items() if night.outcome in DECIDED and build.follows(then)]
        # Two scripts' own asserts look alike without being so.
        if earlier and earlier[-1].outcome == "pass" and "AssertionError" not in history[build].detail:
            manners[history[build].manner] += 1
    return [night for night in nights if night.outcome == "fail" and manners[night.manner] >= _MANY]


def in_order(builds: Iterable[BuildId]) -> list[BuildId]:
    return sorted(builds, key=_Later)


@dataclass(frozen=True)
class _Later:
    build: BuildId

    def __lt__(self, other: "_Later") -> bool:
        return other.build.follows(self.build)


def _trail(nights: Iterable[SweepRun], test: str) -> list[tuple[BuildId, SweepRun]]:
    """The decided nights that each moved forward. A replay of an older build is no news."""
    trail: list[tuple[BuildId, SweepRun]] = []
    for night in nights:
        if night.build and night.outcome_of(test) in DECIDED and (not trail or night.build.follows(trail[-1][0])):
            trail.append((night.build, night))
    return trail


def _first_turn(
    trail: Sequence[tuple[BuildId, SweepRun]], test: str, baseline: float | None, tolerance: float
) -> Transition | None:
    if not trail:
        return None
    (before, start), origin = trail[0], trail[0][0]
    level = start.value if test == WHOLE and start.outcome == "pass" else None
    previous = start
    for build, night in trail[1:]:
        if (outcome := night.outcome_of(test)) != start.outcome_of(test):
            return Transition(test, "fix" if outcome == "pass" else "regression", before, build, origin)
        # Against the level and not the night before, so that a slow drift adds up.
        if level is not None and night.value is not None and abs(night.value - level) > tolerance * abs(level):
            back = baseline is not None and abs(night.value - baseline) <= tolerance * abs(baseline)
            values = (level if previous.value is None else previous.value, night.value)
            return Transition(test, "fix" if back else "regression", before, build, before, values)
        # Behind another failure, the first may have been mended at any time.
        if outcome == "pass" or test != WHOLE or night.manner == start.manner:
            origin = build
        before, previous = build, night
    return None
