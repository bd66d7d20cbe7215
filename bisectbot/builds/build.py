"""The lead package's builds, in the order of their source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cache, cached_property
from itertools import groupby
from typing import TypeVar

from packaging.tags import Tag
from packaging.version import Version

from bisectbot.index.wheel import Wheel, nightly_date
from bisectbot.stacks import Stack

# Nightlies keep a release's number for up to this long after its branch is cut.
_BUMP_LAG = timedelta(days=21)
_BEFORE_THE_FIRST = timedelta(days=120)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Build:
    version: Version
    """Without a variant."""
    day: date | None
    """A nightly's date; for a release, when its branch was cut, or failing that its upload."""
    wheels: tuple[Wheel, ...] = field(compare=False, repr=False)
    candidate: bool = False
    """From PyTorch's test channel. A release may have the same version."""
    commit: str | None = None
    """For a `git:` or `pr:` point. The version and the wheels are then those of the nearest build."""

    @property
    def published(self) -> bool:
        return not self.candidate and not self.commit

    @cached_property
    def nightly(self) -> bool:
        return nightly_date(self.version) is not None

    @cached_property
    def unlisted(self) -> bool:
        """Yanked builds, release candidates and commits are searched only when a point names them."""
        early = not self.published or (self.version.is_prerelease and not self.nightly)
        return early or all(wheel.yanked for wheel in self.wheels)

    @cached_property
    def variants(self) -> frozenset[str]:
        return _shared(frozenset(wheel.variant for wheel in self.wheels if wheel.variant))

    @cached_property
    def kinds(self) -> frozenset[tuple[frozenset[Tag], str | None]]:
        """All that decides which Pythons it has a wheel for. Most builds share theirs with many others."""
        return _shared(frozenset((wheel.tags, wheel.requires_python) for wheel in self.wheels))

    @cached_property
    def built(self) -> datetime | None:
        return first_upload(self.wheels)


def commit_label(sha: str) -> str:
    """What a report calls a commit that is run as a point. It is a point itself."""
    return f"git:{sha[:10]}"


@cache
def _shared(members: frozenset[_T]) -> frozenset[_T]:
    """One object for equal sets, which makes counting them quick."""
    return members


def first_upload(wheels: Iterable[Wheel]) -> datetime | None:
    return min((wheel.built for wheel in wheels if wheel.built), default=None)


def by_version(wheels: Iterable[Wheel]) -> dict[Version, list[Wheel]]:
    """Wheels by version without the variant. A yanked file counts only where its whole version is yanked."""
    groups: dict[Version, list[Wheel]] = defaultdict(list)
    for wheel in dict.fromkeys(wheels):
        groups[wheel.public].append(wheel)
    return {version: [one for one in files if not one.yanked] or files for version, files in groups.items()}


def order_builds(wheels: Iterable[Wheel], stack: Stack) -> list[Build]:
    """Nightlies by date and releases by version, each release placed where its branch was cut."""
    groups = by_version(wheels)
    nightlies = sorted(
        (Build(version, day, tuple(files)) for version, files in groups.items() if (day := nightly_date(version))),
        key=lambda build: (build.day, build.version),
    )
    releases = sorted(version for version in groups if not nightly_date(version))
    branched = bool(stack.cuts) or any(build.version.dev for build in nightlies)
    placed: list[tuple[tuple[date, int], Build]] = [((one.day or date.min, 0), one) for one in nightlies]
    floor = date.min
    for kin in [list(kin) for _, kin in groupby(releases, _series)] if branched else [[one] for one in releases]:
        uploaded = first_upload(wheel for version in kin for wheel in groups[version])
        day = uploaded.date() if uploaded else None
        if branched:
            day = _cut(_series(kin[0]), stack.cuts.get(_series(kin[0])), day, nightlies)
        floor = max(floor, day or floor)
        placed += [((floor, 1), Build(version, day, tuple(groups[version]))) for version in kin]
    return [build for _, build in sorted(placed, key=lambda pair: pair[0])]


def place_candidate(wheels: Sequence[Wheel], builds: Sequence[Build], stack: Stack) -> tuple[int, Build]:
    """One version's files from the test channel, and where among `builds` they go: at their branch's cut."""
    version, uploaded = wheels[0].public, first_upload(wheels)
    releases = [(index, build) for index, build in enumerate(builds) if not build.nightly]
    kin = (build.day for _, build in releases if _series(build.version) == _series(version))
    nightlies = [build for build in builds if build.nightly and build.wheels]
    recorded = stack.cuts.get(_series(version))
    day = next(kin, None) or _cut(_series(version), recorded, uploaded.date() if uploaded else None, nightlies)
    first = max((index + 1 for index, build in releases if build.version < version), default=0)
    last = min((index for index, build in releases if build.version >= version), default=len(builds))
    later = (index for index in range(first, last) if day and (builds[index].day or day) > day)
    return next(later, last), Build(version, day, tuple(wheels), candidate=True)


def with_unlisted_days(builds: Sequence[Build], until: date) -> list[Build]:
    """Add a build without wheels for each day before `until` that has no nightly."""
    taken = {build.day for build in builds if build.nightly}
    day = min(build.day for build in builds if build.day) - _BEFORE_THE_FIRST
    merged = []
    for build in (*builds, None):
        # A release comes after the nightly of its cut's day.
        last = (build.day or date.min) if build else until
        while day < until and day <= last:
            if day not in taken:
                merged.append(Build(Version(f"0.dev{day:%Y%m%d}"), day, ()))
            day += timedelta(days=1)
        merged += [build] if build else []
    return merged


def _series(version: Version) -> tuple[int, ...]:
    return (version.major, version.minor)


def _cut(
    series: tuple[int, ...], recorded: date | None, uploaded: date | None, nightlies: Sequence[Build]
) -> date | None:
    dated = [(_series(build.version), build.day) for build in nightlies if build.day and build.version.dev]
    last_own = max((day for its, day in dated if its <= series), default=None)
    first_later = min((day for its, day in dated if its > series), default=None)
    cut = recorded or uploaded or last_own
    if last_own and cut and last_own > cut + (_BUMP_LAG if recorded else timedelta()):
        cut = last_own
    if first_later and cut and cut >= first_later:
        cut = first_later - timedelta(days=1)
    return cut
