"""Parses points, which are the values of --good, --bad and --at, and finds the build for a version or a date."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

from packaging.version import Version

from bisectbot.builds.build import Build
from bisectbot.errors import InputError
from bisectbot.index.wheel import VARIANT, nightly_date
from bisectbot.text import listing

_POINT_FORMS = (
    "a release (2.7.0), a date (2025-07-06), a nightly's version, a source or NGC version (2.3.0a0+git4aa1f99), "
    "a commit hash, `git:REF`, `pr:N`, `nightly`, `latest` or `rc`"
)
_DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)|(20\d\d)(\d\d)(\d\d)", re.ASCII)
_HASH = re.compile(r"(?:git|g)?([0-9a-f]{7,40})")
# A valid ref name that git cannot take for an option or a range, and then any steps such as `~3`.
_GIT_REF = re.compile(r"(?!.*(\.\.|//|/\.|[./]($|[~^])|\.lock\b))\w[\w./+@#=,-]{0,200}([~^]\d{0,6}){0,9}")
_NGC_MONTH = re.compile(r"(?:^|[._-])nv(?P<year>\d\d)\.(?P<month>0?[1-9]|1[0-2])(?!\d)")
_BUILD_DATE = re.compile(r"d?20\d\d[01]\d[0-3]\d+")  # In a local version, `d20250101` is a date and not a hash.


@dataclass(frozen=True)
class Point:
    """The way in which a user names a build or a commit."""

    text: str
    version: Version | None = None
    day: date | None = None
    """Set if the point is a date, so that a neighbouring build may be used when that day has none."""
    commit: str | None = None
    """A commit hash, given alone or in a version's local part."""
    month: date | None = None
    """The first day of an NGC container's month."""
    from_source: bool = False
    """Whether `version` is that of a source build, such as `2.3.0a0`, which says only which release came next."""
    ref: str | None = None
    """From `git:REF`."""
    pull_request: int | None = None
    """From `pr:N`."""

    @property
    def is_git_ref(self) -> bool:
        """Whether the commit itself is run, laid over a wheel."""
        return self.ref is not None or self.pull_request is not None

    @property
    def approximate(self) -> bool:
        """Whether it names source, so that the nearest build is used unless one was made from exactly that source."""
        return self.from_source or self.commit is not None

    @property
    def variant(self) -> str | None:
        local = self.version.local if self.version else None
        return local if local and VARIANT.fullmatch(local) else None


NEWEST = Point("the newest build")
RC = Point("rc")


@dataclass(frozen=True)
class Located:
    """The index of a point's build, and a note for the user if that is not exactly what the point names."""

    index: int
    note: str | None = None


def parse_point(text: str) -> Point:
    """Parse a point without reading any index.

    `20250706` is a date. `1234a56` is both a version and a hash, and means the version if there is such a build.
    """
    lowered = text.strip().lower()
    if lowered in ("nightly", "latest", "rc"):
        return Point(lowered)
    if lowered.startswith("git:"):
        ref = text.strip()[len("git:") :].strip()
        if not _GIT_REF.fullmatch(ref):
            raise InputError(f"The point {text!r} needs a commit, branch or tag after `git:`, as in git:main.")
        return Point(f"git:{ref}", ref=ref)
    if lowered.startswith("pr:"):
        if not (number := re.fullmatch(r"pr: ?#?([1-9][0-9]{0,8})", lowered)):
            raise InputError(f"The point {text!r} needs a pull request's number after `pr:`, as in pr:4120.")
        return Point(f"pr:{number[1]}", pull_request=int(number[1]))
    if date_parts := _DATE.fullmatch(lowered):
        try:
            return Point(text, day=date(*map(int, filter(None, date_parts.groups()))))
        except ValueError as error:
            raise InputError(f"The point {text!r} is not a date: {error}.") from None
    try:
        version = Version(text)
    except ValueError:
        version = None
    if commit := _HASH.fullmatch(lowered):
        return Point(text, version, commit=commit[1])
    if version is None:
        raise InputError(f"Unknown point {text!r}. A point is {_POINT_FORMS}.")
    return _version_point(text, version)


def _version_point(text: str, version: Version) -> Point:
    if day := nightly_date(version):
        # `2025.2.21` may be meant as a date, but `2.9.0.dev20250706` names exactly one build.
        return Point(text, version, day=None if version.dev else day)
    local = text.strip().lower().partition("+")[2]  # `version.local` drops the zeros that a hash may begin with.
    ngc = _NGC_MONTH.search(local)
    month = date(2000 + int(ngc["year"]), int(ngc["month"]), 1) if ngc else None
    commit = hash_in(local[: ngc.start()] if ngc else local)
    from_source = bool(commit or month) or local.startswith("git") or version.pre == ("a", 0) or version.dev == 0
    return Point(text, version, commit=commit, month=month, from_source=from_source)


def hash_in(local: str) -> str | None:
    """Return the commit hash in a version's local part, such as `cu128.git4aa1f99`."""
    for part in re.split(r"[._-]", local):
        if not _BUILD_DATE.fullmatch(part) and (commit := _HASH.fullmatch(part)):
            return commit[1]
    return None


def in_order(first: Point | int, second: Point | int, builds: Sequence[Build], lead: str) -> bool:
    """Return whether `first` is earlier than `second`. Each is a point or the index of a build."""

    def position(point: Point | int) -> tuple[float, date]:
        if isinstance(point, int):
            return point, date.min
        if point.day and _index_of_version(point, builds) is None:
            # A date lies between two builds. Two dates between the same builds are compared directly.
            earlier = [index for index, build in enumerate(builds) if build.day and build.day < point.day]
            return max(earlier, default=-1) + 0.5, point.day
        return locate(point, builds, lead, earlier=True).index, date.min

    return position(first) < position(second)


def locate(point: Point, builds: Sequence[Build], lead: str, earlier: bool) -> Located:
    """Find the build for a version, a date, `nightly`, `latest` or `NEWEST`. Other points need more than `builds`.

    `earlier` says in which direction a date without a build moves.
    """
    if (index := _index_of_version(point, builds)) is not None:
        return Located(index)
    if point.day:
        return _locate_date(point.day, builds, lead, earlier)
    if point.version:
        return _locate_series(point.text, point.version, builds, lead)
    return _locate_newest(point.text, builds, lead)


def _index_of_version(point: Point, builds: Sequence[Build]) -> int | None:
    if not point.version:
        return None
    version = Version(point.version.public)
    day = nightly_date(version)
    for index, build in enumerate(builds):
        # The days are compared first, because that is much faster than comparing versions.
        if (not day or build.day == day) and build.version == version and build.published:
            return index
    return None


def _locate_newest(keyword: str, builds: Sequence[Build], lead: str) -> Located:
    listed = [index for index, build in enumerate(builds) if not build.unlisted]
    if not listed:
        raise InputError(f"Every build of {lead} is yanked or a pre-release. Name one by its version.")
    if keyword == "nightly":
        if nightlies := [index for index in listed if builds[index].nightly]:
            return Located(nightlies[-1])
        raise InputError(
            f"No nightly of {lead} is listed where bisectbot may look, and `nightly` never means a release. "
            f"The newest release, `latest`, is {builds[listed[-1]].version}."
        )
    if keyword == "latest" and (releases := [index for index in listed if not builds[index].nightly]):
        return Located(releases[-1])
    return Located(listed[-1])


def _locate_date(day: date, builds: Sequence[Build], lead: str, earlier: bool) -> Located:
    day_of = {index: build.day for index, build in enumerate(builds) if build.day and not build.unlisted}
    if not day_of:
        raise InputError(f"No build of {lead} has a known date, so {day} names none. Give a version.")
    if nightlies := [index for index in day_of if day_of[index] == day and builds[index].nightly]:
        return Located(nightlies[0] if earlier else nightlies[-1])

    by_day = sorted(day_of, key=lambda index: day_of[index])
    on_that_side = [index for index in by_day if (day_of[index] <= day if earlier else day_of[index] >= day)]
    if not on_that_side and not earlier and day <= datetime.now(UTC).date():
        on_that_side = by_day[-1:]  # Today's build may not be out yet.
    if not on_that_side:
        end_name, end = ("oldest", by_day[0]) if earlier else ("newest", by_day[-1])
        raise InputError(f"{lead} has no build for {day}. The {end_name} is {builds[end].version} ({day_of[end]}).")
    nearest = min(on_that_side, key=lambda index: (abs(day_of[index] - day), not builds[index].nightly, index))
    build = builds[nearest]
    description = "the nearest" if build.nightly else "the nearest release"
    return Located(nearest, f"{lead} has no nightly for {day}: moved to {description}, {build.version} ({build.day}).")


def _locate_series(text: str, version: Version, builds: Sequence[Build], lead: str) -> Located:
    """`2.7` means the first release of that series if there is no 2.7.0. Any other missing version is an error."""
    if len(version.release) == 2 and not version.is_prerelease:
        for index, build in enumerate(builds):
            if not build.unlisted and not build.nightly and build.version.release[:2] == version.release:
                return Located(index, f"{lead} has no {version}.0: moved to {build.version}.")
    nearest = _nearest_versions(version, [build for build in builds if not build.unlisted])
    hint = f" The nearest are {listing(map(str, nearest))}." if nearest else ""
    raise InputError(f"Unknown point {text!r}: {lead} has no such build for this platform.{hint}")


def _nearest_versions(wanted: Version, builds: Sequence[Build]) -> list[Version]:
    day = nightly_date(wanted)
    if day and (nightlies := [build for build in builds if build.nightly]):
        by_distance = sorted(nightlies, key=lambda build: abs((build.day or day) - day))
        return sorted(build.version for build in by_distance[:3])
    versions = [build.version for build in builds if not build.nightly] or [build.version for build in builds]
    lower = [version for version in versions if version < wanted]
    higher = [version for version in versions if version > wanted]
    return sorted([*lower[-2:], *higher[:2]])
