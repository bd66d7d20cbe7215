"""The builds in time order, with a placeholder for each day whose nightly is not listed but may still be served."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

from bisectbot.builds.build import Build, place_candidate, with_unlisted_days
from bisectbot.builds.pairing import Pairer
from bisectbot.builds.points import Point
from bisectbot.builds.private_pins import with_private_pins
from bisectbot.builds.unlisted import UnlistedNightlies, listed_since
from bisectbot.errors import Untestable
from bisectbot.index.wheel import Wheel
from bisectbot.search.line import Position
from bisectbot.stacks import Stack
from bisectbot.system.cuda import Preference
from bisectbot.system.pythons import Python

_DAYS_AROUND_A_POINT = 3


@dataclass(frozen=True)
class ListedBuilds:
    """What the indexes list. Jobs share it, and each copies it into a `Timeline` of its own."""

    builds: tuple[Build, ...]
    positions: tuple[Position, ...]
    unlisted_days: tuple[int, ...]
    on_pytorch_index: bool

    @staticmethod
    def of(builds: Sequence[Build]) -> "ListedBuilds":
        on_index = [build for build in builds if any(wheel.source == "pytorch" for wheel in build.wheels)]
        since = listed_since([build.day for build in on_index if build.nightly and build.day])
        builds = with_unlisted_days(builds, since) if since else builds
        unlisted_days = tuple(index for index, build in enumerate(builds) if not build.wheels)
        return ListedBuilds(tuple(builds), tuple(map(_position, builds)), unlisted_days, bool(on_index))


class Timeline:
    """A build is known by its index in `builds`. `positions` has what the search needs to know about each."""

    def __init__(self, listed: ListedBuilds, stack: Stack, unlisted: UnlistedNightlies) -> None:
        self.builds, self.positions = list(listed.builds), list(listed.positions)
        self.missing_days: set[int] = set()
        """The unlisted days whose nightly was asked for in vain."""
        self.named_variants: dict[int, str] = {}
        """For each build whose point has a `+cuNNN`, that variant."""
        self._stack, self._unlisted = stack, unlisted
        self._unlisted_days = {self.builds[index].day: index for index in listed.unlisted_days}

    def add_release_candidate(self, wheels: Sequence[Wheel], in_order: bool) -> int:
        """`in_order` renumbers the later builds. Otherwise it goes last, which is enough for a point on its own."""
        if (known := next((index for index, build in enumerate(self.builds) if build.candidate), None)) is not None:
            return known
        index, build = place_candidate(wheels, self.builds, self._stack)
        index = index if in_order else len(self.builds)
        self.insert(index, build)
        return index

    def insert(self, index: int, build: Build) -> None:
        self.builds.insert(index, build)
        self.positions.insert(index, _position(build))
        self._unlisted_days = {day: old + (old >= index) for day, old in self._unlisted_days.items()}

    def remove_commits(self) -> None:
        for index in [index for index, build in enumerate(self.builds) if build.commit][::-1]:
            del self.builds[index]
            self._unlisted_days = {day: old - (old > index) for day, old in self._unlisted_days.items()}
        self.positions[:] = map(_position, self.builds)
        self.named_variants.clear()

    def hide(self, index: int) -> None:
        self.positions[index] = replace(self.positions[index], hidden=True)

    def is_unlisted_day(self, day: date | None) -> bool:
        return day in self._unlisted_days

    def find_unlisted(self, index: int, pairer: Pairer) -> bool:
        """Look for an unlisted day's nightly. It counts only if its torch and triton are still served too."""
        if index in self.missing_days or (day := self.builds[index].day) is None:
            return False
        if wheels := self._unlisted.of_day(self._stack, day, pairer.pythons[0], pairer.preference):
            try:
                with_private_pins(next(pairer.pairings(_build(wheels))), pairer)
            except Untestable:
                pass
            else:
                self._fill_placeholder(index, wheels)
                return True
        self.missing_days.add(index)
        return False

    def find_unlisted_point(self, point: Point, pythons: Sequence[Python], preference: Preference) -> None:
        """Look for the point's own nightly. For a date that has none, look for the nearest on each side."""
        series = (point.version.major, point.version.minor) if point.version else None

        def has_nightly(day: date) -> bool:
            if (index := self._unlisted_days.get(day)) is None or self.builds[index].wheels:
                return True
            searches = (self._unlisted.of_day(self._stack, day, python, preference, series) for python in pythons)
            if wheels := next(filter(None, searches), None):
                self._fill_placeholder(index, wheels)
            return bool(wheels)

        if point.nightly_day and not has_nightly(point.nightly_day) and point.day:
            for direction in (-1, 1):
                any(has_nightly(point.day + timedelta(direction * days)) for days in range(1, _DAYS_AROUND_A_POINT + 1))

    def _fill_placeholder(self, index: int, wheels: Sequence[Wheel]) -> None:
        self.builds[index] = _build(wheels)
        self.positions[index] = _position(self.builds[index])


def _build(wheels: Sequence[Wheel]) -> Build:
    return Build(wheels[0].public, wheels[0].day, tuple(wheels))


def _position(build: Build) -> Position:
    return Position(build.day, not build.nightly and not build.commit, build.unlisted, unlisted_day=not build.wheels)
