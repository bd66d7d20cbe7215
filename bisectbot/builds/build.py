"""Groups a package's wheels into builds, and orders the builds by the age of their source."""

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

Series = tuple[int, int]
"""A major and a minor version, such as (2, 7) for 2.7.1 or 2.7.0.dev20250301."""

# Nightlies keep a release's number for up to this long after its branch is cut.
_MAX_VERSION_BUMP_LAG = timedelta(days=21)
# Unlisted nightlies are looked for from this long before the oldest known build.
_UNLISTED_LOOKBACK = timedelta(days=120)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Build:
    """One version of the lead package, with its wheels for every Python and CUDA variant."""

    version: Version
    """Without a variant such as `+cu128`."""
    day: date | None
    """A nightly's date. For a release, the day on which its branch was cut, or else the day of its upload."""
    wheels: tuple[Wheel, ...] = field(compare=False, repr=False)
    candidate: bool = False
    """Whether it is from PyTorch's test channel. A release may have the same version."""
    commit: str | None = None
    """The commit of a `git:` or `pr:` point. The version and the wheels are then those of the nearest build."""

    @property
    def published(self) -> bool:
        return not self.candidate and not self.commit

    @cached_property
    def nightly(self) -> bool:
        return nightly_date(self.version) is not None

    @cached_property
    def unlisted(self) -> bool:
        """Whether it is searched only when a point names it, as yanked builds, pre-releases and commits are."""
        is_prerelease = self.version.is_prerelease and not self.nightly
        return not self.published or is_prerelease or all(wheel.yanked for wheel in self.wheels)

    @cached_property
    def variants(self) -> frozenset[str]:
        return _intern(frozenset(wheel.variant for wheel in self.wheels if wheel.variant))

    @cached_property
    def kinds(self) -> frozenset[tuple[frozenset[Tag], str | None]]:
        """The tags and Requires-Python of its wheels, which decide the Pythons that it supports."""
        return _intern(frozenset((wheel.tags, wheel.requires_python) for wheel in self.wheels))

    @cached_property
    def built(self) -> datetime | None:
        return first_upload(self.wheels)


@cache
def _intern(members: frozenset[_T]) -> frozenset[_T]:
    """Return the same object for equal sets. Many builds share them, and identical objects are quick to count."""
    return members


def commit_label(sha: str) -> str:
    """Return the name that reports use for a commit. It is also a valid point."""
    return f"git:{sha[:10]}"


def series_of(version: Version) -> Series:
    return version.major, version.minor


def first_upload(wheels: Iterable[Wheel]) -> datetime | None:
    return min((wheel.built for wheel in wheels if wheel.built), default=None)


def by_version(wheels: Iterable[Wheel]) -> dict[Version, list[Wheel]]:
    """Group wheels by their version without the variant. Yanked files are dropped unless the whole version is."""
    groups: dict[Version, list[Wheel]] = defaultdict(list)
    for wheel in dict.fromkeys(wheels):
        groups[wheel.public].append(wheel)
    return {version: [file for file in files if not file.yanked] or files for version, files in groups.items()}


def order_builds(wheels: Iterable[Wheel], stack: Stack) -> list[Build]:
    """Order nightlies by date and releases by version, and put each release where its branch was cut."""
    wheels_of = by_version(wheels)
    nightlies = sorted(
        (Build(version, day, tuple(files)) for version, files in wheels_of.items() if (day := nightly_date(version))),
        key=lambda build: (build.day, build.version),
    )
    releases = sorted(version for version in wheels_of if not nightly_date(version))
    # With release branches, all patches of a series share one cut. Without, each release is dated by its upload.
    has_branches = bool(stack.cuts) or any(build.version.dev for build in nightlies)
    if has_branches:
        groups = [list(versions) for _, versions in groupby(releases, series_of)]
    else:
        groups = [[version] for version in releases]

    dated = [(build.day or date.min, build) for build in nightlies]
    sort_day = date.min
    for versions in groups:
        uploaded = first_upload(wheel for version in versions for wheel in wheels_of[version])
        day = uploaded.date() if uploaded else None
        if has_branches:
            day = _branch_cut(series_of(versions[0]), stack, day, nightlies)
        sort_day = max(sort_day, day or sort_day)  # Releases stay in version order, whatever their dates.
        dated += [(sort_day, Build(version, day, tuple(wheels_of[version]))) for version in versions]
    # The sort is stable, so a release comes after the nightly of the same day.
    return [build for _, build in sorted(dated, key=lambda pair: pair[0])]


def place_candidate(wheels: Sequence[Wheel], builds: Sequence[Build], stack: Stack) -> tuple[int, Build]:
    """Make a build from one version's files in the test channel. Return it with its index, at its branch's cut."""
    version = wheels[0].public
    releases = [(index, build) for index, build in enumerate(builds) if not build.nightly]
    day = next((build.day for _, build in releases if series_of(build.version) == series_of(version)), None)
    if not day:
        uploaded = first_upload(wheels)
        nightlies = [build for build in builds if build.nightly and build.wheels]
        day = _branch_cut(series_of(version), stack, uploaded.date() if uploaded else None, nightlies)
    first = max((index + 1 for index, build in releases if build.version < version), default=0)
    last = min((index for index, build in releases if build.version >= version), default=len(builds))
    after_the_cut = (index for index in range(first, last) if day and (builds[index].day or day) > day)
    return next(after_the_cut, last), Build(version, day, tuple(wheels), candidate=True)


def with_unlisted_days(builds: Sequence[Build], until: date) -> list[Build]:
    """Add a placeholder, which is a build without wheels, for each day before `until` that has no nightly."""
    nightly_days = {build.day for build in builds if build.nightly}
    day = min(build.day for build in builds if build.day) - _UNLISTED_LOOKBACK
    merged = []

    def add_placeholders_through(last_day: date) -> None:
        nonlocal day
        while day < until and day <= last_day:
            if day not in nightly_days:
                merged.append(Build(Version(f"0.dev{day:%Y%m%d}"), day, ()))
            day += timedelta(days=1)

    for build in builds:
        add_placeholders_through(build.day or date.min)  # A release comes after the nightly of the same day.
        merged.append(build)
    add_placeholders_through(until)
    return merged


def _branch_cut(series: Series, stack: Stack, uploaded: date | None, nightlies: Sequence[Build]) -> date | None:
    """Estimate when a release branch was cut: as the stack file says, or else when the release was uploaded.

    The nightlies' version numbers correct the estimate. The cut is near the last nightly with this series' number,
    and before the first with a higher one.
    """
    dated = [(series_of(build.version), build.day) for build in nightlies if build.day and build.version.dev]
    last_in_series = max((day for nightly_series, day in dated if nightly_series <= series), default=None)
    first_after_series = min((day for nightly_series, day in dated if nightly_series > series), default=None)
    recorded = stack.cuts.get(series)
    cut = recorded or uploaded or last_in_series
    allowed_lag = _MAX_VERSION_BUMP_LAG if recorded else timedelta()
    if last_in_series and cut and last_in_series > cut + allowed_lag:
        cut = last_in_series
    if first_after_series and cut and cut >= first_after_series:
        cut = first_after_series - timedelta(days=1)
    return cut
