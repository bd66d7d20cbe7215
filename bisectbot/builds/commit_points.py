"""For the points `git:REF` and `pr:N`, finds the commit, its place on the timeline and the nearest wheels."""

import contextlib
import heapq
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path

from bisectbot.builds.build import Build
from bisectbot.builds.locate_build import BuildLocator
from bisectbot.builds.points import Point
from bisectbot.builds.source_versions import on_day
from bisectbot.errors import InputError, MachineError, NoCommit
from bisectbot.git.history import History, open_history
from bisectbot.git.packaging import native_distance, native_files
from bisectbot.git.wheel_commits import WheelCommits
from bisectbot.system.files import cache_root
from bisectbot.system.memo import Memo, memoize
from bisectbot.text import quote

_RELEASES_CHECKED = 8


@contextlib.contextmanager
def open_commit_points(repository: str, locator: BuildLocator) -> Iterator["CommitPoints"]:
    """Unlike a search between two builds, one from a commit has no answer without the repository."""
    options = locator.options
    try:
        with open_history(repository, cache_root(options.cache_dir), options.offline) as history:
            yield CommitPoints(history, repository, locator)
    except NoCommit as reason:
        error = InputError if Path(repository).is_absolute() or options.offline else MachineError
        raise error(f"The commits of {locator.stack.lead} cannot be run: {reason}.") from None


class CommitPoints:
    def __init__(self, history: History, repository: str, locator: BuildLocator) -> None:
        self.history, self.repository = history, repository
        self._stack, self._timeline, self._find_unlisted = locator.stack, locator.timeline, locator.find_unlisted
        self._likeliest = memoize(WheelCommits(history, locator.stack).likeliest)
        self._fork: Memo[str, str | None] = Memo(lambda sha: history.merge_base(sha, history.main))
        self._resolved: dict[Point, str] = {}

    def resolve(self, point: Point) -> str:
        """A branch that moves meanwhile keeps the commit that it had when the job began."""
        if point not in self._resolved:
            history = self.history
            sha = history.find_ref(point.ref) if point.ref else history.find_pull_request(point.pull_request or 0)
            if not sha:
                raise InputError(f"Unknown point {point.text!r}: {self._why_unknown(point)}")
            if not self._fork(sha):
                raise InputError(
                    f"The point {point.text!r} shares no history with main in {quote(self.repository)}. "
                    "If that clone is shallow, deepen it with `git fetch --unshallow`."
                )
            self._find_unlisted(on_day(self.day(sha)))
            self._resolved[point] = sha
        return self._resolved[point]

    def _why_unknown(self, point: Point) -> str:
        where, number = quote(self.repository), point.pull_request
        if number and self.history.may_fetch:
            return f"{where} has no pull request {number}. --repo names another repository."
        if number:
            fetch = f"git fetch origin pull/{number}/head:refs/pull/{number}/head"
            return f"the clone of {where} has no pull request {number}. Run `{fetch}` there, or give --repo a URL."
        remedy = "give its full hash or its branch" if self.history.may_fetch else "fetch it into that clone"
        return f"{where} has no single commit, branch or tag of that name. If it exists upstream, {remedy}."

    def day(self, sha: str) -> date:
        """When the commit was made. For a commit on a branch, when that branch left main."""
        return self.history.log("-1", self._fork(sha) or sha, files=False)[0].time.date()

    def commit_of(self, build: Build) -> str | None:
        """The commit that it was most likely built from. None for a build that is older than the history."""
        return self._likeliest(build.version, build.built)

    def was_built_with(self, build: Build, sha: str) -> bool:
        return self.history.contains(self.commit_of(build), sha)

    def common_ancestor(self, sha: str | None, other: str | None) -> str | None:
        """None unless one of them is a point on a branch and neither contains the other, so that they have no order."""
        base = self.history.merge_base(sha, other) if sha and other else None
        on_a_branch = any(self._fork(point) != point for point in self._resolved.values() if point in (sha, other))
        return base if on_a_branch and base not in (sha, other) else None

    def precedes(self, sha: str | None, other: str | None) -> bool:
        """On different branches, the commit whose branch left main first precedes the other."""
        if sha is None or other is None:
            return sha is None
        if (base := self.history.merge_base(sha, other)) in (sha, other):
            return base == sha
        fork = self._fork(sha)
        return fork is None or self.history.contains(self._fork(other), fork)

    def add(self, sha: str) -> int:
        """Adds a point on its own to the end of the timeline, so that no build's index changes."""
        self._timeline.insert(place := len(self._timeline.builds), self._as_build(sha))
        return place

    def insert(self, sha: str, after: int | None = None, before: int | None = None) -> int:
        """Inserts the end of a range, `after` or `before` the other end. The later builds are renumbered."""
        builds, build = self._timeline.builds, self._as_build(sha)
        place = self._place(sha)
        place = place if after is None else max(place, after + 1)
        place = place if before is None else min(place, before)
        # A release's place is only an estimate of its cut. One that the history puts on the other side is left out.
        releases = [index for index, other in enumerate(builds) if not other.nightly and other.published]
        for index in sorted(releases, key=lambda index: abs(index - place))[:_RELEASES_CHECKED]:
            if self.precedes(self.commit_of(builds[index]), sha) != (index < place):
                self._timeline.hide(index)
        self._timeline.insert(place, build)
        return place

    def nearest_builds(self, sha: str) -> Iterator[tuple[Build, bool]]:
        """The builds, each with whether it is later than the commit. The closest native code comes first."""
        builds, place = self._timeline.builds, self._place(sha)

        def distance(pair: tuple[Build, bool]) -> tuple[float, ...]:
            if (own := self.commit_of(pair[0])) is None:
                return (float("inf"),)
            native = native_files(self.history.changed_files(own, sha))
            return (*native_distance(native), self.history.commits_apart(own, sha))

        earlier = [(build, False) for build in reversed(builds[:place]) if not build.unlisted]
        later = [(build, True) for build in builds[place:] if not build.unlisted]
        return heapq.merge(earlier, later, key=distance)

    def _as_build(self, sha: str) -> Build:
        if (nearest := next(self.nearest_builds(sha), None)) is None:
            raise InputError(f"Every build of {self._stack.lead} is yanked or a pre-release, so no wheel can be used.")
        return replace(nearest[0], day=self.day(sha), commit=sha)

    def _place(self, sha: str) -> int:
        """Finds the two nightlies around the commit, and then its place among the releases between them."""
        builds = self._timeline.builds

        def narrow(span: range, nightly: bool) -> range:
            indexes = [index for index in span if builds[index].published and builds[index].nightly == nightly]
            split = bisect_left(indexes, True, key=lambda index: not self.precedes(self.commit_of(builds[index]), sha))
            start = indexes[split - 1] + 1 if split else span.start
            return range(start, indexes[split] if split < len(indexes) else span.stop)

        return narrow(narrow(range(len(builds)), nightly=True), nightly=False).start
