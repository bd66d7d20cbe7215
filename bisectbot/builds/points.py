"""From the way a user names a build to the build."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

from packaging.version import Version

from bisectbot.builds.build import Build
from bisectbot.errors import InputError
from bisectbot.index.wheel import VARIANT, nightly_date
from bisectbot.text import listing

_FORMS = (
    "a release (2.7.0), a date (2025-07-06), a nightly's version, a source or NGC version (2.3.0a0+git4aa1f99), "
    "a commit hash, `git:REF`, `pr:N`, `nightly`, `latest` or `rc`"
)
_DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)|(20\d\d)(\d\d)(\d\d)", re.ASCII)
_HASH = re.compile(r"(?:git|g)?([0-9a-f]{7,40})")
_REF = re.compile(r"(?!.*(\.\.|//|/\.|[./]($|[~^])|\.lock\b))\w[\w./+@#=,-]{0,200}([~^]\d{0,6}){0,9}")
_NGC = re.compile(r"(?:^|[._-])nv(\d\d)\.(0?[1-9]|1[0-2])(?!\d)")
_NOT_A_HASH = re.compile(r"d?20\d\d[01]\d[0-3]\d+")  # Build tools also put the date there.


@dataclass(frozen=True)
class Point:
    text: str
    version: Version | None = None
    day: date | None = None
    """Set when a neighbouring build may stand in."""
    commit: str | None = None
    """The hash, alone or from a version's local part."""
    month: date | None = None
    """The first day of an NGC container's month."""
    from_source: bool = False
    """`version` is how a checkout names itself, and says only which release it was heading for."""
    ref: str | None = None
    """From `git:REF`."""
    pull_request: int | None = None
    """From `pr:N`."""

    @property
    def is_git_ref(self) -> bool:
        """Its very source is run, laid over a wheel."""
        return self.ref is not None or self.pull_request is not None

    @property
    def approximate(self) -> bool:
        """It names source, so the nearest build stands in unless one was made from that very source."""
        return self.from_source or self.commit is not None

    @property
    def variant(self) -> str | None:
        local = self.version.local if self.version else None
        return local if local and VARIANT.fullmatch(local) else None


NEWEST = Point("the newest build")
RC = Point("rc")


@dataclass(frozen=True)
class Located:
    index: int
    note: str | None = None


def parse_point(text: str) -> Point:
    """Reads no index. `20250706` is a date; `1234a56` is a version if there is such a build, and else a hash."""
    lowered = text.strip().lower()
    if lowered in ("nightly", "latest", "rc"):
        return Point(lowered)
    if lowered.startswith("git:"):
        if not _REF.fullmatch(ref := text.strip()[4:].strip()):
            raise InputError(f"The point {text!r} needs a commit, branch or tag after `git:`, as in git:main.")
        return Point(f"git:{ref}", ref=ref)
    if lowered.startswith("pr:"):
        if not (number := re.fullmatch(r" ?#?([1-9][0-9]{0,8})", lowered[3:])):
            raise InputError(f"The point {text!r} needs a pull request's number after `pr:`, as in pr:4120.")
        return Point(f"pr:{number[1]}", pull_request=int(number[1]))
    if parts := _DATE.fullmatch(lowered):
        try:
            return Point(text, day=date(*map(int, filter(None, parts.groups()))))
        except ValueError as error:
            raise InputError(f"The point {text!r} is not a date: {error}.") from None
    try:
        version = Version(text)
    except ValueError:
        version = None
    if commit := _HASH.fullmatch(lowered):
        return Point(text, version, commit=commit[1])
    if version is None:
        raise InputError(f"Unknown point {text!r}. A point is {_FORMS}.")
    if night := nightly_date(version):
        return Point(text, version, None if version.dev else night)
    local = lowered.partition("+")[2]  # As written: a Version drops the zeros that a hash may begin with.
    ngc = _NGC.search(local)
    month = date(2000 + int(ngc[1]), int(ngc[2]), 1) if ngc else None
    recorded = hash_in(local[: ngc.start()] if ngc else local)
    from_source = bool(recorded or month) or local.startswith("git") or version.pre == ("a", 0) or version.dev == 0
    return Point(text, version, None, recorded, month, from_source)


def hash_in(local: str) -> str | None:
    """The commit in a version's local part, such as `cu128.git4aa1f99`."""
    found = (_HASH.fullmatch(part) for part in re.split(r"[._-]", local) if not _NOT_A_HASH.fullmatch(part))
    return next((match[1] for match in found if match), None)


def in_order(first: Point | int, second: Point | int, builds: Sequence[Build], lead: str) -> bool:
    """Each is a point, or the number of a build."""
    return _rough_place(first, builds, lead) < _rough_place(second, builds, lead)


def locate(point: Point, builds: Sequence[Build], lead: str, earlier: bool) -> Located:
    """For a version, a date or the newest; `rc` and an approximate point take more than the list of builds."""
    if (exact := _exact(point, builds)) is not None:
        return Located(exact)
    if point.day:
        return _by_date(point.day, builds, lead, earlier)
    if point.version:
        return _by_series(point, point.version, builds, lead)
    listed = [index for index, build in enumerate(builds) if not build.unlisted]
    if not listed:
        raise InputError(f"Every build of {lead} is yanked or a pre-release. Name one by its version.")
    nightlies = [index for index in listed if builds[index].nightly]
    releases = [index for index in listed if not builds[index].nightly]
    if point.text == "nightly" and not nightlies:
        raise InputError(
            f"No nightly of {lead} is listed where bisectbot may look, and a release never stands in for "
            f"one. The newest release, `latest`, is {builds[listed[-1]].version}."
        )
    return Located({"nightly": nightlies, "latest": releases or listed}.get(point.text, listed)[-1])


def _exact(point: Point, builds: Sequence[Build]) -> int | None:
    if not point.version:
        return None
    public = Version(point.version.public)
    night = nightly_date(public)  # Days compare much faster than versions.
    same_day = (index for index, build in enumerate(builds) if not night or build.day == night)
    return next((index for index in same_day if builds[index].version == public and builds[index].published), None)


def _rough_place(point: Point | int, builds: Sequence[Build], lead: str) -> tuple[float, date]:
    if isinstance(point, int):
        return point, date.min
    if point.day and _exact(point, builds) is None:
        before = [index for index, build in enumerate(builds) if build.day and build.day < point.day]
        return max(before, default=-1) + 0.5, point.day
    return locate(point, builds, lead, earlier=True).index, date.min


def _by_date(day: date, builds: Sequence[Build], lead: str, earlier: bool) -> Located:
    dated = [(build.day, index) for index, build in enumerate(builds) if build.day and not build.unlisted]
    if not dated:
        raise InputError(f"No build of {lead} has a known date, so {day} names none. Give a version.")
    if nightlies := [index for its, index in dated if its == day and builds[index].nightly]:
        return Located(nightlies[0] if earlier else nightlies[-1])
    outward = [(its, index) for its, index in dated if (its <= day if earlier else its >= day)]
    if not outward and not earlier and day <= datetime.now(UTC).date():
        outward = [max(dated)]  # Today's build may not be out yet.
    if not outward:
        edge, (its, index) = ("oldest", min(dated)) if earlier else ("newest", max(dated))
        raise InputError(f"{lead} has no build for {day}. The {edge} is {builds[index].version} ({its}).")
    its, index = min(outward, key=lambda pair: (abs(pair[0] - day), not builds[pair[1]].nightly, pair[1]))
    build = builds[index]
    kind = "the nearest" if build.nightly else "the nearest release"
    return Located(index, f"{lead} has no nightly for {day}: moved to {kind}, {build.version} ({its}).")


def _by_series(point: Point, version: Version, builds: Sequence[Build], lead: str) -> Located:
    listed = [(index, build) for index, build in enumerate(builds) if not build.unlisted]
    if len(version.release) == 2 and not version.is_prerelease:
        for index, build in listed:
            if not build.nightly and build.version.release[:2] == version.release:
                return Located(index, f"{lead} has no {version}.0: moved to {build.version}.")
    night = nightly_date(version)
    if night and (dated := [build for _, build in listed if build.nightly]):
        near = sorted(dated, key=lambda build: abs((build.day or night) - night))[:3]
    else:
        kin = [build for _, build in listed if not build.nightly] or [build for _, build in listed]
        near = [build for build in kin if build.version < version][-2:]
        near += [build for build in kin if build.version > version][:2]
    names = [str(one) for one in sorted(build.version for build in near)]
    nearest = f" The nearest are {listing(names)}." if names else ""
    raise InputError(f"Unknown point {point.text!r}: {lead} has no such build for this platform.{nearest}")
