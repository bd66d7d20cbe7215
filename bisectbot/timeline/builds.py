"""The lead package's builds, in the order of their source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from packaging.version import Version

from bisectbot.timeline.stacks import Stack
from bisectbot.timeline.wheels import Wheel, nightly_date

# Nightlies keep a release's number for up to this long after its branch is cut.
_BUMP_LAG = timedelta(days=21)
_BEFORE_THE_FIRST = timedelta(days=120)


@dataclass(frozen=True)
class Build:
    version: Version
    """Without a variant."""
    day: date | None
    """A nightly's date; for a release, when its branch was cut, or failing that its upload."""
    wheels: tuple[Wheel, ...] = field(compare=False, repr=False)

    @property
    def nightly(self) -> bool:
        return nightly_date(self.version) is not None

    @property
    def unlisted(self) -> bool:
        """Yanked builds and release candidates are searched only when a point names them."""
        return all(wheel.yanked for wheel in self.wheels) or (self.version.is_prerelease and not self.nightly)

    @property
    def variants(self) -> set[str]:
        return {wheel.variant for wheel in self.wheels if wheel.variant}

    @property
    def built(self) -> datetime | None:
        return first_upload(self.wheels)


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
    for version in releases:
        kin = [other for other in releases if _series(other) == _series(version)] if branched else [version]
        uploaded = first_upload(wheel for other in kin for wheel in groups[other])
        day = uploaded.date() if uploaded else None
        if branched:
            day = _cut(_series(version), stack.cuts.get(_series(version)), day, nightlies)
        floor = max(floor, day or floor)
        placed.append(((floor, 1), Build(version, day, tuple(groups[version]))))
    return [build for _, build in sorted(placed, key=lambda pair: pair[0])]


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
