"""`git:REF` and `pr:N`: which commit each names, where it lies among the builds, and which wheels are nearest."""

import contextlib
import functools
import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from bisectbot.culprit.history import History, NoCommit, open_history
from bisectbot.culprit.shipping import native_distance, native_files
from bisectbot.culprit.wheel_commits import WheelCommits
from bisectbot.errors import InputError, MachineError
from bisectbot.job.timeline import Timeline
from bisectbot.machine.workspace import cache_root
from bisectbot.options import Options
from bisectbot.timeline.builds import Build
from bisectbot.timeline.estimates import on_day
from bisectbot.timeline.points import Point
from bisectbot.timeline.stacks import Stack
from bisectbot.words import quote

_RELEASES_CHECKED = 8


@dataclass(frozen=True)
class PointCommit:
    sha: str
    fork: str
    """Where it left main. For a commit on main, itself."""
    day: date
    """Of the fork."""
    unmerged: bool
    """It is on a pull request or a feature branch, rather than on main or a release branch."""


@contextlib.contextmanager
def open_commit_points(
    where: str, options: Options, stack: Stack, timeline: Timeline, look_for: Callable[[Point], None]
) -> Iterator["CommitPoints"]:
    """Unlike a search between two builds, one from a commit has no answer without the repository."""
    try:
        with open_history(where, cache_root(options.cache_dir), options.offline) as history:
            yield CommitPoints(history, where, stack, timeline, look_for)
    except NoCommit as reason:
        error = InputError if Path(where).is_absolute() or options.offline else MachineError
        raise error(f"The commits of {stack.lead} cannot be run: {reason}.") from None


class CommitPoints:
    def __init__(
        self, history: History, where: str, stack: Stack, timeline: Timeline, look_for: Callable[[Point], None]
    ) -> None:
        """`look_for` admits the unlisted nightly of a day."""
        self.history, self.where = history, where
        self._stack, self._timeline, self._look_for = stack, timeline, look_for
        self._likeliest = functools.cache(WheelCommits(history, stack).likeliest)
        self._resolved: dict[str, PointCommit] = {}

    def resolve(self, point: Point) -> PointCommit:
        history = self.history
        sha = history.find_ref(point.ref) if point.ref else history.find_pull_request(point.pull_request or 0)
        if not sha:
            raise InputError(f"Unknown point {point.text!r}: {self._why_unknown(point)}")
        if not (fork := history.merge_base(sha, history.main)):
            raise InputError(
                f"The point {point.text!r} shares no history with main in {quote(self.where)}. "
                "If that clone is shallow, deepen it with `git fetch --unshallow`."
            )
        own = history.log(f"{fork}..{sha}", files=False)
        released = point.ref and own and (point.ref.startswith("release") or history.is_tagged_after(own[0].sha))
        day = history.log("-1", fork, files=False)[0].time.date()
        self._look_for(on_day(day))
        return self._resolved.setdefault(sha, PointCommit(sha, fork, day, unmerged=bool(own) and not released))

    def _why_unknown(self, point: Point) -> str:
        where, number = quote(self.where), point.pull_request
        if number and self.history.may_fetch:
            return f"{where} has no pull request {number}. --repo names another repository."
        if number:
            fetch = f"git fetch origin pull/{number}/head:refs/pull/{number}/head"
            return f"the clone of {where} has no pull request {number}. Run `{fetch}` there, or give --repo a URL."
        remedy = "Give a full hash, or name its branch." if self.history.may_fetch else "Fetch it there first."
        return f"{where} has no single commit, branch or tag of that name. {remedy}"

    def is_earlier(self, first: PointCommit, second: PointCommit) -> bool:
        """An unmerged branch counts as later than main, so that its own commits are the ones searched."""
        if first.unmerged != second.unmerged and not self._are_related(first.sha, second.sha):
            return second.unmerged
        return self._precedes(first.sha, second)

    def follows_build(self, commit: PointCommit, build: Build) -> bool:
        own = self._commit_of(build)
        if own is None or (commit.unmerged and not self._are_related(own, commit.sha)):
            return True
        return self._precedes(own, commit)

    def add(self, commit: PointCommit) -> int:
        """For a point on its own. It goes last, so that no build's number changes."""
        self._timeline.insert(place := len(self._timeline.builds), self._as_build(commit))
        return place

    def insert(self, commit: PointCommit, after: int | None = None, before: int | None = None) -> int:
        """For the end of a range, whose other end may be given. The later builds are renumbered."""
        builds, build = self._timeline.builds, self._as_build(commit)
        place = self._place(commit)
        place = place if after is None else max(place, after + 1)
        place = place if before is None else min(place, before)
        # A release's place is only an estimate of its cut. One that the history puts on the other side is left out.
        releases = [index for index, other in enumerate(builds) if not other.nightly and other.published]
        for index in sorted(releases, key=lambda index: abs(index - place))[:_RELEASES_CHECKED]:
            if self._is_built_before(builds[index], commit) != (index < place):
                self._timeline.hide(index)
        self._timeline.insert(place, build)
        return place

    def nearest_builds(self, sha: str) -> Iterator[tuple[Build, bool]]:
        """Each with whether it is later than the commit. The one whose native code differs least comes first."""
        builds, place = self._timeline.builds, self._place(self._resolved[sha])

        def distance(pair: tuple[Build, bool]) -> tuple[float, ...]:
            if (own := self._commit_of(pair[0])) is None:
                return (float("inf"),)
            native = native_files(self.history.changed_files(own, sha))
            return (*native_distance(native), self.history.commits_apart(own, sha))

        earlier = [(build, False) for build in reversed(builds[:place]) if not build.unlisted]
        later = [(build, True) for build in builds[place:] if not build.unlisted]
        return heapq.merge(earlier, later, key=distance)

    def _as_build(self, commit: PointCommit) -> Build:
        if (nearest := next(self.nearest_builds(commit.sha), None)) is None:
            raise InputError(f"Every build of {self._stack.lead} is yanked or a pre-release, so no wheel can be used.")
        return replace(nearest[0], day=commit.day, commit=commit.sha)

    def _place(self, commit: PointCommit) -> int:
        """Among the nightlies, and then among the releases between those two."""
        builds = self._timeline.builds

        def narrow(span: range, nightly: bool) -> range:
            indexes: Sequence[int] = [at for at in span if builds[at].published and builds[at].nightly == nightly]
            split = bisect_left(indexes, True, key=lambda at: not self._is_built_before(builds[at], commit))
            start = indexes[split - 1] + 1 if split else span.start
            return range(start, indexes[split] if split < len(indexes) else span.stop)

        return narrow(narrow(range(len(builds)), nightly=True), nightly=False).start

    def _is_built_before(self, build: Build, commit: PointCommit) -> bool:
        return (own := self._commit_of(build)) is None or self._precedes(own, commit)

    def _precedes(self, sha: str, commit: PointCommit) -> bool:
        """Of two commits on different branches, the one that left main first."""
        if self._are_related(sha, commit.sha):
            return self.history.contains(commit.sha, sha)
        fork = self.history.merge_base(sha, self.history.main)
        return fork is None or self.history.contains(commit.fork, fork)

    def _are_related(self, sha: str, other: str) -> bool:
        return self.history.merge_base(sha, other) in (sha, other)

    def _commit_of(self, build: Build) -> str | None:
        return self._likeliest(build.version, build.built)
