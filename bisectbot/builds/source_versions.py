"""Estimates between which builds a source version such as `2.3.0a0+git4aa1f99`, or a bare commit hash, lies."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from packaging.version import Version

from bisectbot.builds.build import Build, series_of
from bisectbot.builds.points import Point, hash_in, naming, on_day
from bisectbot.errors import InputError, NoSuchCommit
from bisectbot.git.wheel_commits import WheelCommits

_DAY = timedelta(days=1)
# An NGC container ships late in its month, with a snapshot of main that is some weeks or months old.
_MAX_SNAPSHOT_AGE = 90 * _DAY
_USUAL_SNAPSHOT_AGE = 30 * _DAY


class SourceAge(NamedTuple):
    """A key that sorts points by the age of their source."""

    nightly_day: date
    is_that_nightly: bool = True  # False for source from before it.
    committed: datetime = datetime.min.replace(tzinfo=UTC)


class Estimate(NamedTuple):
    """Where some source lies among the builds. Each point here is a plain version or date."""

    earliest: Point  # The source is no older than this build.
    nearest: Point
    latest: Point  # This build contains the source.
    how: str  # The end of the sentence "It was mapped by ...".
    age: SourceAge | None = None
    lacking: Sequence[Version] = ()  # Releases that are dated after the source but do not contain it.


def made_from(point: Point, builds: Sequence[Build]) -> Build | None:
    """Return the build that has exactly the point's version, or that has the point's hash in its version."""
    for build in builds:
        if build.published and point.version in (build.version, *(wheel.version for wheel in build.wheels)):
            return build
    for build in builds:
        for commit in filter(None, (hash_in(wheel.version.local) for wheel in build.wheels if wheel.version.local)):
            if point.commit and (commit.startswith(point.commit) or point.commit.startswith(commit)):
                return build
    return None


def by_name(point: Point, builds: Sequence[Build], lead: str) -> Estimate:
    """Estimate a source version by its NGC month if that agrees with its series, and otherwise by its series alone."""
    assert point.version
    span = _series_span(point.version, [build for build in builds if not build.hidden])
    if point.month and (estimate := _by_ngc_month(point.month, span)):
        return estimate
    if not span:
        raise InputError(
            f"The point {point.text!r} is a build from source, and {lead} has no builds around "
            f"{point.version.base_version} to use instead. Is it another package's version? "
            f"With --commits or --repo {lead}=URL_OR_PATH, a commit hash is looked up in the history."
        )
    first, likeliest, last = map(naming, span)
    return Estimate(first, likeliest, last, f"its version alone, which main had between {first.text} and {last.text}")


def _by_ngc_month(month: date, span: Sequence[Build]) -> Estimate | None:
    start, end = month - _MAX_SNAPSHOT_AGE, (month + 31 * _DAY).replace(day=1) - _DAY
    earliest, latest = on_day(start), on_day(end)
    if span and span[0].day and span[-1].day:
        if span[0].day > end or span[-1].day < start:
            return None
        if span[0].day >= start:
            start, earliest = span[0].day, naming(span[0])
        if span[-1].day <= end:
            end, latest = span[-1].day, naming(span[-1])
    usual_day = month - _USUAL_SNAPSHOT_AGE
    nearest = on_day(usual_day)
    if not start < usual_day < end:
        nearest = earliest if usual_day <= start else latest
    how = f"its NGC month, {month:%Y-%m}, whose source dates from between {start} and {end}"
    # The age is not clamped to the series, so that two months of one series keep their order.
    return Estimate(earliest, nearest, latest, how, SourceAge(usual_day, is_that_nightly=False))


def _series_span(version: Version, builds: Sequence[Build]) -> Sequence[Build]:
    """Return the last build before main took this version's number, the likeliest build, and the last with the number.

    Return nothing if no build has that number or the one just before it.
    """
    target = Version(version.base_version)
    numbers = [Version(build.version.base_version) for build in builds]
    # These are lists of indexes into `builds`.
    releases = [index for index, build in enumerate(builds) if not build.nightly]
    equal = [index for index, number in enumerate(numbers) if number == target]
    higher = [index for index, number in enumerate(numbers) if number > target]
    lower = [index for index, number in enumerate(numbers) if number < target]
    lower = [index for index in lower if index in releases] or lower

    first = lower[-1] if lower else 0
    if not equal:
        if not lower:
            return ()
        major, minor = series_of(numbers[first])
        if series_of(target) not in [(major, minor), (major, minor + 1), (major + 1, 0)]:
            return ()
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
    return builds[min(first, last)], builds[likeliest], builds[last]


def by_history(commit_hash: str, commits: WheelCommits, builds: Sequence[Build]) -> Estimate:
    """Raise `NoCommit` with the reason if the history cannot tell."""
    history = commits.history
    sha = history.resolve(commit_hash)
    if not sha or not sha.startswith(commit_hash):  # A branch may have a name that looks like a hash.
        raise NoSuchCommit(f"the repository has no single commit {commit_hash}")
    commit = history.commit(sha, files=False)
    # A nightly wheel records its commit on the nightly branch, which is a copy of one on main.
    for night, source in commits.by_day.items():
        if commit.subject == f"{night} nightly release ({source})":
            point = on_day(night)
            return Estimate(point, point, point, f"the history, as the nightly of {night}", SourceAge(night))
    releases = [build for build in builds if not build.nightly and not build.hidden]
    tags = {build: tag.commit for build in releases if (tag := next(commits.named(build.version), None))}
    if tagged := next((naming(build) for build, tag in tags.items() if tag == sha), None):
        return Estimate(tagged, tagged, tagged, f"the history, where it has the tag of {tagged.text}")
    if not (fork := history.fork_point(sha)):
        raise NoSuchCommit(f"{sha[:10]} shares no history with main")

    before, after = _nights_around(fork, commits)
    earliest, latest = on_day(before), on_day(after)
    shipped = next((build for build, tag in tags.items() if history.contains(tag, sha)), None)
    if fork != sha:
        how = f"the history, where its branch left main between {before} and {after}"
        if shipped:
            latest, how = naming(shipped), f"{how} and shipped in {shipped.version}"
        return Estimate(earliest, latest, latest, how)
    first = f"the nightly of {after}" if after in commits.by_day else f"a build of {after}"
    how = f"the history, where {first} is the first that can have it"
    # A release that is dated by its upload may have left main before the commit came.
    dated_later = [build.version for build in tags if (build.day or after) >= after]
    lacking = [version for version in dated_later if not shipped or version < shipped.version]
    if commits.by_day.get(after) == sha and before in commits.by_day:
        return Estimate(latest, latest, latest, how, SourceAge(after), lacking)
    return Estimate(earliest, latest, latest, how, SourceAge(after, False, commit.time), lacking)


def _nights_around(sha: str, commits: WheelCommits) -> tuple[date, date]:
    """For a commit on main, return the day of the last nightly that lacks it and of the first that has it."""
    history, nights, nightly_at = commits.history, sorted(commits.by_day), commits.stack.nightly_at
    nights_without = bisect_left(nights, True, key=lambda night: history.contains(commits.by_day[night], sha))
    if 0 < nights_without < len(nights):
        return nights[nights_without - 1], nights[nights_without]

    def was_on_main(day: date) -> bool:
        return history.contains(history.main_at(datetime.combine(day, nightly_at or time(), UTC)), sha)

    # A merge may bring a commit to main long after its own date.
    committed, tip = history.time_of(sha).date(), history.time_of(history.main).date()
    days = [committed + _DAY * passed for passed in range(max((tip - committed).days, 0) + 2)]
    after = days[min(bisect_left(days, True, key=was_on_main), len(days) - 1)]
    if nights_without:
        after = max(after, nights[-1] + _DAY)
    # With no known hour for the cut, a build of the day on which the commit came may have it or not.
    return after - _DAY * (1 if nightly_at else 2), after
