"""The builds in time order, with a placeholder for each day whose nightly is not listed but may still be served."""

import contextlib
import heapq
from collections.abc import Hashable, Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import NamedTuple

from packaging.version import Version

from bisectbot.builds.build import Build, branch_cut, build_of, order_builds, series_of
from bisectbot.builds.companion_versions import CompanionVersions
from bisectbot.builds.pairing import Pairer, with_private_pins
from bisectbot.builds.points import Point
from bisectbot.builds.source_versions import Estimate
from bisectbot.builds.unlisted import UnlistedNightlies, listed_since
from bisectbot.errors import Untestable
from bisectbot.index.catalog import Catalog
from bisectbot.index.metadata import Metadata
from bisectbot.index.wheel import Wheel
from bisectbot.stacks import Stack, Stacks
from bisectbot.system.cuda import Preference
from bisectbot.system.memo import Memo
from bisectbot.system.pythons import Python

_DAYS_AROUND_A_POINT = 3
_UNLISTED_LOOKBACK = timedelta(days=120)  # Unlisted nightlies are looked for from this long before the oldest build.


class ListedBuilds(NamedTuple):
    builds: Sequence[Build]
    on_pytorch_index: bool


class Indexes:
    """Everything that is read from one set of package indexes. The jobs in one process share it."""

    def __init__(self, catalog: Catalog, metadata: Metadata, stacks: Stacks, torch_url: str) -> None:
        self.catalog, self.metadata, self.stacks = catalog, metadata, stacks
        self.unlisted = UnlistedNightlies(catalog, stacks, torch_url)
        self.companion_versions = CompanionVersions(catalog, self.unlisted, stacks)
        self.estimates: Memo[Hashable, Estimate | None] = Memo()
        self._listed: Memo[str, ListedBuilds] = Memo()

    def listed(self, stack: Stack) -> ListedBuilds:
        return self._listed.get(stack.lead, lambda: self._list_builds(stack))

    def _list_builds(self, stack: Stack) -> ListedBuilds:
        builds = order_builds(self.catalog.files(stack, "release", "nightly"), stack)
        on_index = [build for build in builds if any(wheel.source == "pytorch" for wheel in build.wheels)]
        if since := listed_since([build.day for build in on_index if build.nightly and build.day]):
            first = min(build.day for build in builds if build.day) - _UNLISTED_LOOKBACK
            days = {first + timedelta(offset) for offset in range((since - first).days)}
            days -= {build.day for build in builds if build.nightly and build.day}
            placeholders = [Build(Version(f"0.dev{day:%Y%m%d}"), day, wheels=()) for day in sorted(days)]
            builds = list(heapq.merge(placeholders, builds, key=lambda build: build.day or date.min))
        return ListedBuilds(builds, bool(on_index))


class Timeline:
    """One job's builds, each known by its index. `positions` has what the search needs to know about each."""

    def __init__(self, listed: ListedBuilds, stack: Stack, unlisted: UnlistedNightlies) -> None:
        self.builds = list(listed.builds)
        self.positions = [build.position for build in self.builds]
        self.missing_days: set[int] = set()  # The placeholders whose nightly was asked for in vain.
        self.named_variants: dict[int, str] = {}  # For each build whose point has a `+cuNNN`, that variant.
        self._stack, self._unlisted = stack, unlisted

    def insert(self, index: int, build: Build) -> int:
        self.builds.insert(index, build)
        self.positions.insert(index, build.position)
        return index

    def add_release_candidate(self, wheels: Sequence[Wheel], in_order: bool) -> int:
        """`in_order` puts it at its branch's cut, which renumbers the later builds. Otherwise it goes last."""
        builds, version = self.builds, wheels[0].public
        if known := [index for index, build in enumerate(builds) if build.candidate]:
            return known[0]
        releases = [(index, build) for index, build in enumerate(builds) if not build.nightly]
        day = next((build.day for _, build in releases if series_of(build.version) == series_of(version)), None)
        day = day or branch_cut(wheels, self._stack, [build for build in builds if build.nightly and build.wheels])
        first = max((index + 1 for index, build in releases if build.version < version), default=0)
        last = min((index for index, build in releases if build.version >= version), default=len(builds))
        at_cut = next((index for index in range(first, last) if day and (builds[index].day or day) > day), last)
        return self.insert(at_cut if in_order else len(builds), Build(version, day, tuple(wheels), candidate=True))

    def remove_commits(self) -> None:
        self.replace_all([build for build in self.builds if not build.commit])

    def replace_all(self, builds: Sequence[Build]) -> None:
        self.builds[:] = builds
        self.positions[:] = [build.position for build in self.builds]
        self.named_variants.clear()

    def hide(self, index: int) -> None:
        self.positions[index] = replace(self.positions[index], hidden=True)

    def is_unlisted_day(self, day: date | None) -> bool:
        return self._placeholder(day) is not None

    def find_unlisted(self, index: int, pairer: Pairer) -> bool:
        """Look for a placeholder's nightly. It counts only if its torch and triton are still served too."""
        if index in self.missing_days or (day := self.builds[index].day) is None:
            return False
        if wheels := self._unlisted.of_day(self._stack, day, pairer.pythons[0], pairer.preference):
            with contextlib.suppress(Untestable):
                with_private_pins(next(pairer.pairings(build_of(wheels))), pairer)
                self._fill(index, wheels)
                return True
        self.missing_days.add(index)
        return False

    def find_unlisted_point(self, point: Point, pythons: Sequence[Python], preference: Preference) -> None:
        """Look for the point's own nightly. For a date that has none, look for the nearest on each side."""
        series = series_of(point.version) if point.version else None

        def has_nightly(day: date) -> bool:
            if (index := self._placeholder(day)) is None:
                return True
            for python in pythons:
                if wheels := self._unlisted.of_day(self._stack, day, python, preference, series):
                    self._fill(index, wheels)
                    return True
            return False

        if point.nightly_day and not has_nightly(point.nightly_day) and point.day:
            for direction in (-1, 1):
                any(has_nightly(point.day + timedelta(direction * days)) for days in range(1, _DAYS_AROUND_A_POINT + 1))

    def _placeholder(self, day: date | None) -> int | None:
        return next((index for index, build in enumerate(self.builds) if build.day == day and not build.wheels), None)

    def _fill(self, index: int, wheels: Sequence[Wheel]) -> None:
        self.builds[index] = build_of(wheels)
        self.positions[index] = self.builds[index].position
