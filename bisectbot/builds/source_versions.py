"""Between which builds the source that a point names must lie, going by its name alone. Pure functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from packaging.version import Version

from bisectbot.builds.build import Build
from bisectbot.builds.points import Point, hash_in
from bisectbot.errors import InputError

# A container ships late in its month, with a snapshot of main that is some weeks or months old.
_OLDEST_SNAPSHOT = timedelta(days=90)
_USUAL_SNAPSHOT = timedelta(days=30)

Order = tuple[date, int, datetime]
"""A night; -1 for source from before that night's cut; and a commit's time."""


@dataclass(frozen=True)
class Estimate:
    """Each point here is a plain version or date."""

    earliest: Point
    """The source is no older than this."""
    nearest: Point
    latest: Point
    """This has all that the source has."""
    how: str
    """The end of a sentence that begins with "by"."""
    order: Order | None = None
    lacking: tuple[Version, ...] = ()
    """Releases that are dated after the source, and yet do not have it."""


def order_of(day: date, before: bool = False, moment: datetime | None = None) -> Order:
    return day, -before, moment or datetime.min.replace(tzinfo=UTC)


def on_day(day: date) -> Point:
    return Point(day.isoformat(), day=day)


def naming(build: Build) -> Point:
    return Point(str(build.version), build.version)


def made_from(point: Point, builds: Sequence[Build]) -> Build | None:
    """The build whose own version names this very source."""
    bare = point.version if point.version and not point.version.local else None
    for build in (build for build in builds if build.published):
        if build.version == bare or any(wheel.version == point.version for wheel in build.wheels):
            return build
    recording = (
        build
        for build in builds
        for wheel in build.wheels
        if point.commit and wheel.version.local and (own := hash_in(wheel.version.local))
        if own.startswith(point.commit) or point.commit.startswith(own)
    )
    return next(recording, None)


def by_name(point: Point, builds: Sequence[Build], lead: str) -> Estimate:
    """For a source version: by its NGC month, as far as that agrees with its series."""
    assert point.version
    listed = [build for build in builds if not build.unlisted]
    span = _span_of_series(point.version, listed)
    if point.month and (estimate := _by_month(point.month, span)):
        return estimate
    if not span:
        raise InputError(
            f"The point {point.text!r} is a build from source, and {lead} has no builds around "
            f"{point.version.base_version} to stand in for it. Is it another package's version? "
            f"With --commits or --repo {lead}=URL_OR_PATH, a commit hash is looked up in the history."
        )
    first, own, last = span
    how = f"its version alone, which main had between {first.version} and {last.version}"
    return Estimate(naming(first), naming(own), naming(last), how)


def _by_month(month: date, span: tuple[Build, Build, Build] | None) -> Estimate | None:
    start, end = month - _OLDEST_SNAPSHOT, (month + timedelta(days=31)).replace(day=1) - timedelta(days=1)
    earliest, latest = on_day(start), on_day(end)
    if span and span[0].day and span[2].day:
        if span[0].day > end or span[2].day < start:
            return None
        if span[0].day >= start:
            start, earliest = span[0].day, naming(span[0])
        if span[2].day <= end:
            end, latest = span[2].day, naming(span[2])
    usual = month - _USUAL_SNAPSHOT
    nearest = earliest if usual <= start else latest if usual >= end else on_day(usual)
    how = f"its NGC month, {month:%Y-%m}, whose source dates from between {start} and {end}"
    # Not clamped to the series, so that two months of one series keep their order.
    return Estimate(earliest, nearest, latest, how, order_of(usual, before=True))


def _span_of_series(version: Version, builds: Sequence[Build]) -> tuple[Build, Build, Build] | None:
    """The last build before main took this number, the likeliest stand-in, and the last with the number."""
    target = Version(version.base_version)
    numbers = [Version(build.version.base_version) for build in builds]
    released = [at for at, build in enumerate(builds) if not build.nightly]
    own = [at for at, number in enumerate(numbers) if number == target]
    below = [at for at in released if numbers[at] < target] or [at for at, one in enumerate(numbers) if one < target]
    above = [at for at, number in enumerate(numbers) if number > target]
    if not own and not (below and _follows(target, numbers[below[-1]])):
        return None
    first = below[-1] if below else 0
    if not target.micro:
        # A patch release has cherry-picks from well after its cut.
        kin = [at for at in below if numbers[at].release[:2] == numbers[first].release[:2]]
        first = kin[0] if kin and first in released else first
    # Source that was heading for a patch release is on a branch, and the next release covers it.
    last = own[-1] if own else next((at for at in above if at > first), len(builds) - 1)
    likeliest = next((at for at in own if at in released), last if own or not above else first)
    return builds[min(first, last)], builds[likeliest], builds[last]


def _follows(target: Version, last: Version) -> bool:
    successors = [(last.major, last.minor), (last.major, last.minor + 1), (last.major + 1, 0)]
    return (target.major, target.minor) in successors
