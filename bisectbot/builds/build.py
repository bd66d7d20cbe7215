"""Groups a package's wheels into builds, and orders the builds by the age of their source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from itertools import groupby

from packaging.tags import Tag
from packaging.version import Version

from bisectbot.index.wheel import Wheel, nightly_date
from bisectbot.search.candidate_order import Position
from bisectbot.stacks import Stack

Series = tuple[int, int]  # A major and a minor version, such as (2, 7) for 2.7.1 or 2.7.0.dev20250301.
_MAX_VERSION_BUMP_LAG = timedelta(days=21)  # Nightlies keep a release's number for this long after its branch is cut.


@dataclass(frozen=True)
class Build:
    """One version of the lead package, with its wheels for every Python and CUDA variant."""

    version: Version  # Without a variant such as `+cu128`.
    day: date | None  # A nightly's date. For a release, the day of its branch cut, or else of its upload.
    wheels: tuple[Wheel, ...] = field(compare=False, repr=False)
    candidate: bool = False  # Whether it is from PyTorch's test channel. A release may have the same version.
    commit: str | None = None  # For a `git:` or `pr:` point. The version and wheels are then the nearest build's.
    moment: datetime | None = None  # For --by-date. The version and wheels are then the lead's release at that time.

    @property
    def published(self) -> bool:
        return not self.candidate and not self.commit and not self.moment

    @cached_property
    def nightly(self) -> bool:
        return nightly_date(self.version) is not None

    @cached_property
    def hidden(self) -> bool:
        """Whether it is searched only when a point names it, as yanked builds, pre-releases and commits are."""
        is_prerelease = self.version.is_prerelease and not self.nightly
        return not self.moment and (not self.published or is_prerelease or all(wheel.yanked for wheel in self.wheels))

    @cached_property
    def position(self) -> Position:
        is_release = not self.nightly and not self.commit and not self.moment
        return Position(self.day, is_release, self.hidden, unlisted_day=not self.wheels)

    @cached_property
    def variants(self) -> frozenset[str]:
        return frozenset(wheel.variant for wheel in self.wheels if wheel.variant)

    @cached_property
    def kinds(self) -> frozenset[tuple[frozenset[Tag], str | None]]:
        """The tags and Requires-Python of its wheels, which decide the Pythons that it supports."""
        return frozenset((wheel.tags, wheel.requires_python) for wheel in self.wheels)

    @cached_property
    def built(self) -> datetime | None:
        return first_upload(self.wheels)


def build_of(wheels: Sequence[Wheel]) -> Build:
    return Build(wheels[0].public, wheels[0].day, tuple(wheels))


def commit_label(sha: str) -> str:
    """Return the name that reports use for a commit. It is also a valid point."""
    return f"git:{sha[:10]}"


def end_of_day(day: date) -> datetime:
    return datetime.combine(day, time(23, 59, 59), UTC)


def moment_label(moment: datetime) -> str:
    """Return the name that reports use for a moment. It is also a valid point."""
    return str(moment.date()) if moment == end_of_day(moment.date()) else f"{moment:%Y-%m-%dT%H:%M:%SZ}"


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
    versions = sorted(wheels_of)
    nightlies = [build_of(wheels_of[version]) for version in versions if nightly_date(version)]
    releases = [version for version in versions if not nightly_date(version)]
    # With release branches, all patches of a series share one cut. Without, each release is dated by its upload.
    dev_nightlies = [build for build in nightlies if build.version.dev]
    has_branches = bool(stack.cuts or dev_nightlies)

    dated = [(build.day or date.min, build) for build in nightlies]
    sort_day = date.min
    for _, group in groupby(releases, series_of if has_branches else None):
        patches = list(group)
        files = [wheel for version in patches for wheel in wheels_of[version]]
        day = branch_cut(files, stack, dev_nightlies)
        sort_day = max(sort_day, day or sort_day)  # Releases stay in version order, whatever their dates.
        dated += [(sort_day, Build(version, day, tuple(wheels_of[version]))) for version in patches]
    # The sort is stable, so a release comes after the nightly of the same day.
    return [build for _, build in sorted(dated, key=lambda pair: pair[0])]


def branch_cut(release_files: Sequence[Wheel], stack: Stack, nightlies: Sequence[Build]) -> date | None:
    """Estimate when a release's branch was cut: as the stack file says, or else when the release was uploaded.

    The nightlies' version numbers correct the estimate. The cut is near the last nightly with this series' number,
    and before the first with a higher one.
    """
    series, uploaded = series_of(release_files[0].version), first_upload(release_files)
    dated = [(series_of(build.version), build.day) for build in nightlies if build.day and build.version.dev]
    last_in_series = max((day for nightly_series, day in dated if nightly_series <= series), default=None)
    first_after_series = min((day for nightly_series, day in dated if nightly_series > series), default=None)
    recorded = stack.cuts.get(series)
    cut = recorded or (uploaded.date() if uploaded else last_in_series)
    allowed_lag = _MAX_VERSION_BUMP_LAG if recorded else timedelta()
    if last_in_series and cut and last_in_series > cut + allowed_lag:
        cut = last_in_series
    if first_after_series and cut and cut >= first_after_series:
        cut = first_after_series - timedelta(days=1)
    return cut
