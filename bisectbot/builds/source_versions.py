"""Estimates between which builds a source version such as `2.3.0a0+git4aa1f99` lies, without reading any history."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from packaging.version import Version

from bisectbot.builds.build import Build, series_of
from bisectbot.builds.points import Point, hash_in
from bisectbot.errors import InputError

# An NGC container ships late in its month, with a snapshot of main that is some weeks or months old.
_MAX_SNAPSHOT_AGE = timedelta(days=90)
_USUAL_SNAPSHOT_AGE = timedelta(days=30)

Order = tuple[date, int, datetime]
"""A key that sorts points by the age of their source. `order_of` makes it."""


@dataclass(frozen=True)
class Estimate:
    """Where some source lies among the builds. Each point here is a plain version or date."""

    earliest: Point
    """The source is no older than this build."""
    nearest: Point
    latest: Point
    """This build contains the source."""
    how: str
    """The end of the sentence "It was mapped by ..."."""
    order: Order | None = None
    lacking: tuple[Version, ...] = ()
    """Releases that are dated after the source but do not contain it."""


class _SeriesSpan(NamedTuple):
    """The builds around the time when main had one version number."""

    first: Build
    """The last build before main took the number."""
    likeliest: Build
    last: Build
    """The last build with the number."""


def order_of(day: date, before: bool = False, moment: datetime | None = None) -> Order:
    """Return the sort key for a day's nightly, or for source from `before` that nightly, committed at `moment`."""
    return day, -1 if before else 0, moment or datetime.min.replace(tzinfo=UTC)


def on_day(day: date) -> Point:
    return Point(day.isoformat(), day=day)


def naming(build: Build) -> Point:
    """Return the point that names exactly this build."""
    return Point(str(build.version), build.version)


def made_from(point: Point, builds: Sequence[Build]) -> Build | None:
    """Return the build that has exactly the point's version, or that has the point's hash in its version."""
    bare_version = point.version if point.version and not point.version.local else None
    for build in builds:
        if build.published and (
            build.version == bare_version or any(wheel.version == point.version for wheel in build.wheels)
        ):
            return build
    if not point.commit:
        return None
    for build in builds:
        for wheel in build.wheels:
            commit = hash_in(wheel.version.local) if wheel.version.local else None
            if commit and (commit.startswith(point.commit) or point.commit.startswith(commit)):
                return build
    return None


def by_name(point: Point, builds: Sequence[Build], lead: str) -> Estimate:
    """Estimate a source version by its NGC month if that agrees with its series, and otherwise by its series alone."""
    assert point.version
    span = _series_span(point.version, [build for build in builds if not build.unlisted])
    if point.month and (estimate := _by_ngc_month(point.month, span)):
        return estimate
    if not span:
        raise InputError(
            f"The point {point.text!r} is a build from source, and {lead} has no builds around "
            f"{point.version.base_version} to use instead. Is it another package's version? "
            f"With --commits or --repo {lead}=URL_OR_PATH, a commit hash is looked up in the history."
        )
    how = f"its version alone, which main had between {span.first.version} and {span.last.version}"
    return Estimate(naming(span.first), naming(span.likeliest), naming(span.last), how)


def _by_ngc_month(month: date, span: _SeriesSpan | None) -> Estimate | None:
    next_month = (month + timedelta(days=31)).replace(day=1)
    start, end = month - _MAX_SNAPSHOT_AGE, next_month - timedelta(days=1)
    earliest, latest = on_day(start), on_day(end)
    if span and span.first.day and span.last.day:
        if span.first.day > end or span.last.day < start:
            return None
        if span.first.day >= start:
            start, earliest = span.first.day, naming(span.first)
        if span.last.day <= end:
            end, latest = span.last.day, naming(span.last)
    usual_day = month - _USUAL_SNAPSHOT_AGE
    if usual_day <= start:
        nearest = earliest
    elif usual_day >= end:
        nearest = latest
    else:
        nearest = on_day(usual_day)
    how = f"its NGC month, {month:%Y-%m}, whose source dates from between {start} and {end}"
    # The sort key is not clamped to the series, so that two months of one series keep their order.
    return Estimate(earliest, nearest, latest, how, order_of(usual_day, before=True))


def _series_span(version: Version, builds: Sequence[Build]) -> _SeriesSpan | None:
    """Return None if no build has this version's number or the number just before it."""
    target = Version(version.base_version)
    numbers = [Version(build.version.base_version) for build in builds]
    # These are lists of indexes into `builds`.
    releases = [index for index, build in enumerate(builds) if not build.nightly]
    equal = [index for index, number in enumerate(numbers) if number == target]
    higher = [index for index, number in enumerate(numbers) if number > target]
    lower = [index for index in releases if numbers[index] < target]
    if not lower:
        lower = [index for index, number in enumerate(numbers) if number < target]
    if not equal and not (lower and _may_follow(target, numbers[lower[-1]])):
        return None

    first = lower[-1] if lower else 0
    if lower and first in releases and not target.micro:
        # Take the previous series' first release, because its patch releases have cherry-picks from after the cut.
        first = next(index for index in lower if numbers[index].release[:2] == numbers[first].release[:2])
    if equal:
        last = equal[-1]
        likeliest = next((index for index in equal if index in releases), last)
    else:
        # Source that was meant for an unpublished patch release is on a branch, and the next release covers it.
        last = next((index for index in higher if index > first), len(builds) - 1)
        likeliest = first if higher else last
    return _SeriesSpan(builds[min(first, last)], builds[likeliest], builds[last])


def _may_follow(version: Version, previous: Version) -> bool:
    """Return whether `version` is in the series of `previous`, or in the next one: 2.7, 2.8 or 3.0 after 2.7."""
    major, minor = series_of(previous)
    return series_of(version) in [(major, minor), (major, minor + 1), (major + 1, 0)]
