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
    day: date | None = None  # Set for a date, so that a neighbouring build may be used when that day has none.
    moment: datetime | None = None  # Set if the date has a time of day, which only --by-date uses.
    commit: str | None = None  # A commit hash, given alone or in a version's local part.
    month: date | None = None  # The first day of an NGC container's month.
    from_source: bool = False  # Whether `version` is one like `2.3.0a0`, which says only which release came next.
    ref: str | None = None  # From `git:REF`.
    pull_request: int | None = None  # From `pr:N`.

    @property
    def is_git_ref(self) -> bool:
        """Whether the commit itself is run, laid over a wheel."""
        return self.ref is not None or self.pull_request is not None

    @property
    def approximate(self) -> bool:
        """Whether it names source, so that the nearest build is used unless one was made from exactly that source."""
        return self.from_source or self.commit is not None

    @property
    def nightly_day(self) -> date | None:
        return self.day or (nightly_date(self.version) if self.version else None)

    @property
    def variant(self) -> str | None:
        local = self.version.local if self.version else None
        return local if local and VARIANT.fullmatch(local) else None


NEWEST = Point("the newest build")
RC = Point("rc")
Located = tuple[int, str | None]  # A build's index, and a note for the user if it is not exactly what the point names.


def on_day(day: date) -> Point:
    return Point(day.isoformat(), day=day)


def naming(build: Build) -> Point:
    return Point(str(build.version), build.version)


def parse_point(text: str) -> Point:
    """`20250706` is a date. `1234a56` is both a version and a hash, and means the version if there is such a build."""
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
    day_text, _, time_text = lowered.partition("t")
    if date_parts := _DATE.fullmatch(day_text):
        try:
            named_day = date(*map(int, filter(None, date_parts.groups())))
            return Point(text, day=named_day, moment=_moment(named_day, time_text) if "t" in lowered else None)
        except (ValueError, OverflowError) as error:
            raise InputError(f"The point {text!r} is not a date: {error}.") from None
    try:
        version = Version(text)
    except ValueError:
        version = None
    if bare_hash := _HASH.fullmatch(lowered):
        return Point(text, version, commit=bare_hash[1])
    if version is None:
        raise InputError(
            f"Unknown point {text!r}. A point is a release (2.7.0), a date (2025-07-06), a nightly's version, a source "
            "or NGC version (2.3.0a0+git4aa1f99), a commit hash, `git:REF`, `pr:N`, `nightly`, `latest` or `rc`."
        )
    if day := nightly_date(version):
        # `2025.2.21` may be meant as a date, but `2.9.0.dev20250706` names exactly one build.
        return Point(text, version, day=None if version.dev else day)
    local = lowered.partition("+")[2]  # `version.local` drops the zeros that a hash may begin with.
    ngc = _NGC_MONTH.search(local)
    month = date(2000 + int(ngc["year"]), int(ngc["month"]), 1) if ngc else None
    commit = hash_in(local[: ngc.start()] if ngc else local)
    from_source = bool(commit or month) or local.startswith("git") or version.pre == ("a", 0) or version.dev == 0
    return Point(text, version, commit=commit, month=month, from_source=from_source)


def _moment(day: date, time_text: str) -> datetime:
    moment = datetime.fromisoformat(f"{day}T{time_text.upper()}").replace(microsecond=0)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def hash_in(local: str) -> str | None:
    """Return the commit hash in a version's local part, such as `cu128.git4aa1f99`."""
    matches = (_HASH.fullmatch(part) for part in re.split(r"[._-]", local) if not _BUILD_DATE.fullmatch(part))
    return next((match[1] for match in matches if match), None)


def index_of_version(point: Point, builds: Sequence[Build]) -> int | None:
    if not point.version:
        return None
    version = Version(point.version.public)
    return next((index for index, build in enumerate(builds) if build.version == version and build.published), None)


def locate(point: Point, builds: Sequence[Build], lead: str, earlier: bool) -> Located:
    """Find a version, a date, `nightly`, `latest` or `NEWEST`. A date without a build moves `earlier` or later."""
    if (index := index_of_version(point, builds)) is not None:
        return index, None
    listed = {index: build for index, build in enumerate(builds) if not build.hidden}
    if point.day:
        return _locate_date(point.day, listed, lead, earlier)
    if point.version:
        return _locate_series(point.text, point.version, listed, lead)
    if not listed:
        raise InputError(f"Every build of {lead} is yanked or a pre-release. Name one by its version.")
    wanted = [index for index, build in listed.items() if build.nightly == (point.text == "nightly")]
    if point.text == "nightly" and not wanted:
        raise InputError(
            f"No nightly of {lead} is listed where bisectbot may look, and `nightly` never means a release. "
            f"The newest release, `latest`, is {listed[max(listed)].version}."
        )
    return (wanted[-1] if wanted and point != NEWEST else max(listed)), None


def _locate_date(day: date, builds: dict[int, Build], lead: str, earlier: bool) -> Located:
    day_of = {index: build.day for index, build in builds.items() if build.day}
    if not day_of:
        raise InputError(f"No build of {lead} has a known date, so {day} names none. Give a version.")
    if nightlies := [index for index in day_of if day_of[index] == day and builds[index].nightly]:
        return nightlies[0 if earlier else -1], None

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
    return nearest, f"{lead} has no nightly for {day}: moved to {description}, {build.version} ({build.day})."


def _locate_series(text: str, wanted: Version, builds: dict[int, Build], lead: str) -> Located:
    """`2.7` means the first release of that series if there is no 2.7.0. Any other missing version is an error."""
    releases = {index: build.version for index, build in builds.items() if not build.nightly}
    for index, version in releases.items():
        if version.release[:2] == wanted.release and len(wanted.release) == 2 and not wanted.is_prerelease:
            return index, f"{lead} has no {wanted}.0: moved to {version}."
    nightlies = [build.version for build in builds.values() if build.nightly]
    if nightlies and (day := nightly_date(wanted)):
        nearest = sorted(nightlies, key=lambda version: abs((nightly_date(version) or day) - day))[:3]
    else:
        versions = list(releases.values()) or nightlies
        nearest = [version for version in versions if version < wanted][-2:]
        nearest += [version for version in versions if version > wanted][:2]
    hint = f" The nearest are {listing(map(str, sorted(nearest)))}." if nearest else ""
    raise InputError(f"Unknown point {text!r}: {lead} has no such build for this platform.{hint}")
