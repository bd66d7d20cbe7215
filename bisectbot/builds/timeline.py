"""The builds as the search sees them, with a place kept for each day whose nightly may yet be found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

from bisectbot.builds.build import Build, place_candidate, with_unlisted_days
from bisectbot.builds.pairing import Pairer
from bisectbot.builds.points import Point
from bisectbot.builds.private_pins import with_private_pins
from bisectbot.builds.unlisted import UnlistedNightlies, listed_since
from bisectbot.errors import Untestable
from bisectbot.index.wheel import Wheel, nightly_date
from bisectbot.search.line import Candidate
from bisectbot.stacks import Stack
from bisectbot.system.cuda import Preference
from bisectbot.system.pythons import Python

_DAYS_AROUND_A_POINT = 3


@dataclass(frozen=True)
class Outline:
    """What the indexes list. Jobs share it, and each adds to a `Timeline` of its own."""

    builds: tuple[Build, ...]
    candidates: tuple[Candidate, ...]
    unlisted_days: tuple[int, ...]
    on_pytorch_index: bool


def outline(builds: Sequence[Build]) -> Outline:
    on_index = [one for one in builds if any(wheel.source == "pytorch" for wheel in one.wheels)]
    since = listed_since([one.day for one in on_index if one.nightly and one.day])
    builds = with_unlisted_days(builds, since) if since else builds
    days = tuple(index for index, build in enumerate(builds) if not build.wheels)
    return Outline(tuple(builds), tuple(map(_candidate, builds)), days, bool(on_index))


class Timeline:
    def __init__(self, listed: Outline, stack: Stack, delisted: UnlistedNightlies) -> None:
        self._stack, self._delisted = stack, delisted
        self.builds, self.candidates = list(listed.builds), list(listed.candidates)
        self.gone: set[int] = set()
        """The unlisted days that were asked for in vain."""
        self._by_day = {self.builds[index].day: index for index in listed.unlisted_days}

    def add_candidate(self, wheels: Sequence[Wheel], in_place: bool) -> int:
        """`in_place` renumbers the later builds. Otherwise it goes last, which serves for a point on its own."""
        if (known := next((at for at, build in enumerate(self.builds) if build.candidate), None)) is not None:
            return known
        place, build = place_candidate(wheels, self.builds, self._stack)
        place = place if in_place else len(self.builds)
        self.insert(place, build)
        return place

    def insert(self, place: int, build: Build) -> None:
        self.builds.insert(place, build)
        self.candidates.insert(place, _candidate(build))
        self._by_day = {day: index + (index >= place) for day, index in self._by_day.items()}

    def remove_commits(self) -> None:
        for place in [index for index, build in enumerate(self.builds) if build.commit][::-1]:
            del self.builds[place], self.candidates[place]
            self._by_day = {day: index - (index > place) for day, index in self._by_day.items()}
        self.candidates[:] = map(_candidate, self.builds)

    def hide(self, index: int) -> None:
        self.candidates[index] = replace(self.candidates[index], hidden=True)

    def find_unlisted(self, index: int, pairer: Pairer) -> bool:
        """Look for an unlisted day's nightly. It counts only if its torch and triton can be had too."""
        if index in self.gone or (day := self.builds[index].day) is None:
            return False
        if wheels := self._delisted.of_day(self._stack, day, pairer.pythons[0], pairer.preference):
            try:
                with_private_pins(next(pairer.pairings(_build(wheels))), pairer)
            except Untestable:
                pass
            else:
                self._admit(index, wheels)
                return True
        self.gone.add(index)
        return False

    def may_be_unlisted(self, point: Point) -> bool:
        return _day(point) in self._by_day

    def look_for(self, point: Point, pythons: Sequence[Python], preference: Preference) -> None:
        """The point's own nightly; for a date that has none, the nearest on each side."""
        day, version = _day(point), point.version
        assert day

        def found(night: date) -> bool:
            if (index := self._by_day.get(night)) is None or self.builds[index].wheels:
                return True
            series = (version.major, version.minor) if version else None
            searches = (self._delisted.of_day(self._stack, night, python, preference, series) for python in pythons)
            if wheels := next(filter(None, searches), None):
                self._admit(index, wheels)
            return bool(wheels)

        if not found(day) and point.day:
            for way in (-1, 1):
                any(found(day + timedelta(way * days)) for days in range(1, _DAYS_AROUND_A_POINT + 1))

    def _admit(self, index: int, wheels: Sequence[Wheel]) -> None:
        self.builds[index] = _build(wheels)
        self.candidates[index] = _candidate(self.builds[index])


def _day(point: Point) -> date | None:
    return point.day or (nightly_date(point.version) if point.version else None)


def _build(wheels: Sequence[Wheel]) -> Build:
    return Build(wheels[0].public, wheels[0].day, tuple(wheels))


def _candidate(build: Build) -> Candidate:
    return Candidate(build.day, not build.nightly and not build.commit, build.unlisted, unlisted_day=not build.wheels)
