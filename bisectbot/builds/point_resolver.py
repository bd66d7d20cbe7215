"""Turns the user's points into indexes on the timeline. The commit of a `git:` or `pr:` point is inserted there."""

import contextlib
import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path

from bisectbot.builds.build import Build
from bisectbot.builds.locate_build import BuildLocator, given_repository, published_repository
from bisectbot.builds.points import NEWEST, Located, Point, on_day, parse_point
from bisectbot.builds.timeline import Timeline
from bisectbot.errors import InputError, MachineError, NoCommit, SameBuild, Untestable
from bisectbot.git.history import open_history
from bisectbot.git.packaging import native_distance, native_files
from bisectbot.git.wheel_commits import WheelCommits
from bisectbot.system.files import cache_root
from bisectbot.system.memo import Memo, memoize
from bisectbot.text import plain, quote

_RELEASES_CHECKED = 8


@dataclass
class PointResolver:
    locator: BuildLocator
    add_note: Callable[[str | None], None]
    cleanup: contextlib.ExitStack
    common_ancestor: str | None = None  # Set if the ends are on different branches. A regression is then assumed.
    _bad_end_is_earlier: bool = False

    @property
    def timeline(self) -> Timeline:
        return self.locator.timeline

    @cached_property
    def commits(self) -> "CommitPoints":
        return self.cleanup.enter_context(self._open_commits())

    def ends(self) -> tuple[int | None, int]:
        """Return the indexes of --good and --bad. An end without its own build moves away from the other end."""
        options = self.locator.options
        bad = parse_point(options.bad) if options.bad else NEWEST
        if not options.good and bad.is_git_ref:
            return None, self.commits.insert(self._commit_of(bad))
        if not options.good:
            self.locator.prepare_range(bad)
            return None, self._accept(bad, self.locator.locate(bad, earlier=False))
        good = parse_point(options.good)
        if good.is_git_ref and bad.is_git_ref:
            return self._two_commits(good, bad)
        if good.is_git_ref:
            return self._commit_and_build(good, bad, commit_is_good=True)
        if bad.is_git_ref:
            return self._commit_and_build(bad, good, commit_is_good=False)[::-1]
        return self._two_builds(good, bad)

    def ends_of_a_fix(self) -> tuple[int | None, int]:
        """Return the same ends in the other order, for when their common ancestor turns out to have the bug."""
        self._bad_end_is_earlier = True
        self.timeline.remove_commits()
        return self.ends()

    def at(self, point: Point, earlier: bool) -> int:
        """Find one point, and change no other index. `earlier` says which way a date moves."""
        if point.is_git_ref:
            return self.timeline.insert(len(self.timeline.builds), self.commits.as_build(self._commit_of(point)))
        return self._accept(point, self.locator.locate(point, None if point.approximate else earlier))

    def _two_builds(self, good: Point, bad: Point) -> tuple[int, int]:
        if (good.day or good.approximate) and replace(good, text=bad.text) == bad:
            raise InputError(f"--good and --bad are the same point, {good.day or good.text}.")
        self.locator.prepare_range(good, bad)
        is_regression = self.locator.is_earlier(good, bad)
        good_end, bad_end = self.locator.locate(good, is_regression), self.locator.locate(bad, not is_regression)
        if good_end[0] == bad_end[0]:
            build = f"{self.locator.stack.lead} {self.timeline.builds[good_end[0]].version}"
            notes = [note for _, note in (good_end, bad_end) if note and (good.approximate or bad.approximate)]
            raise SameBuild(" ".join([f"--good and --bad are the same build, {build}.", *notes]))
        return self._accept(good, good_end), self._accept(bad, bad_end)

    def _two_commits(self, good: Point, bad: Point) -> tuple[int, int]:
        good_sha, bad_sha = self._commit_of(good), self._commit_of(bad)
        if good_sha == bad_sha:
            raise InputError(f"--good and --bad are the same commit, {good_sha[:10]}.")
        is_regression = self._good_is_earlier(good_sha, bad_sha)
        earlier = self.commits.insert(good_sha if is_regression else bad_sha)
        later = self.commits.insert(bad_sha if is_regression else good_sha, after=earlier)
        return (earlier, later) if is_regression else (later, earlier)

    def _commit_and_build(self, commit: Point, other: Point, commit_is_good: bool) -> tuple[int, int]:
        sha = self._commit_of(commit)

        def is_before_the_commit(index: int) -> bool:
            built_from = self.commits.commit_of(self.timeline.builds[index])
            if commit_is_good:
                return not self._good_is_earlier(sha, built_from)
            return self._good_is_earlier(built_from, sha)

        self.locator.prepare_range(other)
        if other.day:
            earlier = other.day <= self.commits.day(sha)
        else:
            earlier = is_before_the_commit(self.locator.locate(other, earlier=None)[0])
        index, note = self.locator.locate(other, earlier)
        if is_before_the_commit(index):
            return self.commits.insert(sha, after=index), self._accept(other, (index, note))
        return self.commits.insert(sha, before=index), self._accept(other, (index + 1, note))

    def _good_is_earlier(self, good: str | None, bad: str | None) -> bool:
        self.common_ancestor = self.commits.common_ancestor(good, bad)
        return not self._bad_end_is_earlier if self.common_ancestor else self.commits.precedes(good, bad)

    def _commit_of(self, point: Point) -> str:
        sha = self.commits.resolve(point)
        self.locator.find_unlisted(on_day(self.commits.day(sha)))
        if not sha.startswith(point.ref or point.text):
            self.add_note(f"{quote(point.text)} is the commit {sha[:10]}.")
        return sha

    def _accept(self, point: Point, located: Located) -> int:
        index, note = located
        self.add_note(note)
        if point.variant:
            self.timeline.named_variants[index] = point.variant
        return index

    @contextlib.contextmanager
    def _open_commits(self) -> Iterator["CommitPoints"]:
        """Unlike a search between two builds, one from a commit has no answer without the repository."""
        options, stack, indexes = self.locator.options, self.locator.stack, self.locator.indexes
        repository = given_repository(options, stack.lead, indexes.stacks) or stack.repository
        if not repository:
            newest = next(build for build in reversed(self.timeline.builds) if build.wheels)
            with contextlib.suppress(Untestable):
                repository = published_repository(options, stack, indexes.metadata.repository(newest.wheels[0]))
        if not repository:
            raise InputError(
                f"A commit needs {stack.lead}'s repository, which is unknown. Add --repo {stack.lead}=URL_OR_PATH."
            )
        self.locator.on_progress("history", plain(repository))
        try:
            with open_history(repository, cache_root(options.cache_dir), options.offline) as history:
                yield CommitPoints(WheelCommits(history, stack), repository, self.timeline)
        except NoCommit as reason:
            error = InputError if Path(repository).is_absolute() or options.offline else MachineError
            raise error(f"The commits of {stack.lead} cannot be run: {reason}.") from None


class CommitPoints:
    """Finds the commit of a `git:` or `pr:` point, its place among the builds, and the nearest wheels."""

    def __init__(self, commits: WheelCommits, repository: str, timeline: Timeline) -> None:
        self.history, self.repository = commits.history, repository
        self._lead, self._timeline = commits.stack.lead, timeline
        self._likeliest = memoize(commits.likeliest)
        self._on_branches: set[str] = set()
        self.resolve = Memo(self._resolve)  # A branch that moves meanwhile keeps the commit that it had at first.

    def day(self, sha: str) -> date:
        """Return when the commit was made, or for a commit on a branch, when that branch left main."""
        return self.history.time_of(self.history.fork_point(sha) or sha).date()

    def commit_of(self, build: Build) -> str | None:
        """Return the commit that a build was most likely made from, or None if it is older than the history."""
        return self._likeliest(build.version, build.built)

    def was_built_with(self, build: Build, sha: str) -> bool:
        return self.history.contains(self.commit_of(build), sha)

    def common_ancestor(self, sha: str | None, other: str | None) -> str | None:
        """Return None unless one is a point on a branch and neither contains the other, so that they have no order."""
        base = self.history.merge_base(sha, other) if sha and other else None
        return base if self._on_branches & {sha, other} and base not in (sha, other) else None

    def precedes(self, sha: str | None, other: str | None) -> bool:
        """On different branches, the commit whose branch left main first precedes the other."""
        if sha is None or other is None:
            return sha is None
        if (base := self.history.merge_base(sha, other)) in (sha, other):
            return base == sha
        fork = self.history.fork_point(sha)
        return fork is None or self.history.contains(self.history.fork_point(other), fork)

    def insert(self, sha: str, after: int = -1, before: int | None = None) -> int:
        """Insert the end of a range, `after` or `before` the other end. The later builds are renumbered."""
        builds, place = self._timeline.builds, max(self._place(sha), after + 1)
        place = place if before is None else min(place, before)
        # A release's place is only an estimate of its cut. One that the history puts on the other side is left out.
        releases = [index for index, build in enumerate(builds) if not build.nightly and build.published]
        for index in sorted(releases, key=lambda index: abs(index - place))[:_RELEASES_CHECKED]:
            if self.precedes(self.commit_of(builds[index]), sha) != (index < place):
                self._timeline.hide(index)
        return self._timeline.insert(place, self.as_build(sha))

    def as_build(self, sha: str) -> Build:
        for nearest, _ in self.nearest_builds(sha):
            return replace(nearest, day=self.day(sha), commit=sha)
        raise InputError(f"Every build of {self._lead} is yanked or a pre-release, so no wheel can be used.")

    def nearest_builds(self, sha: str) -> Iterator[tuple[Build, bool]]:
        """Yield the builds, each with whether it is later than the commit. The closest native code comes first."""
        builds, place = self._timeline.builds, self._place(sha)

        def distance(pair: tuple[Build, bool]) -> tuple[float, ...]:
            if (built_from := self.commit_of(pair[0])) is None:
                return (float("inf"),)
            native = native_files(self.history.changed_files(built_from, sha))
            return (*native_distance(native), self.history.commits_apart(built_from, sha))

        earlier = [(build, False) for build in reversed(builds[:place]) if not build.hidden]
        later = [(build, True) for build in builds[place:] if not build.hidden]
        return heapq.merge(earlier, later, key=distance)

    def _place(self, sha: str) -> int:
        """Find the two nightlies around the commit, and then its place among the releases between them."""
        builds = self._timeline.builds
        start, stop = 0, len(builds)
        for nightly in (True, False):
            indexes = [index for index in range(start, stop) if builds[index].published]
            indexes = [index for index in indexes if builds[index].nightly == nightly]
            split = bisect_left(indexes, True, key=lambda index: not self.precedes(self.commit_of(builds[index]), sha))
            start = indexes[split - 1] + 1 if split else start
            stop = indexes[split] if split < len(indexes) else stop
        return start

    def _resolve(self, point: Point) -> str:
        history, where = self.history, quote(self.repository)
        if number := point.pull_request:
            sha = history.find_pull_request(number)
            reason = f"{where} has no pull request {number}. --repo names another repository."
            if not history.may_fetch:
                remedy = f"Run `git fetch origin pull/{number}/head:refs/pull/{number}/head` there"
                reason = f"the clone of {where} has no pull request {number}. {remedy}, or give --repo a URL."
        else:
            sha = history.find_ref(point.ref or "")
            remedy = "give its full hash or its branch" if history.may_fetch else "fetch it into that clone"
            reason = f"{where} has no single commit, branch or tag of that name. If it exists upstream, {remedy}."
        if not sha:
            raise InputError(f"Unknown point {point.text!r}: {reason}")
        if not history.fork_point(sha):
            raise InputError(
                f"The point {point.text!r} shares no history with main in {where}. "
                "If that clone is shallow, deepen it with `git fetch --unshallow`."
            )
        if history.fork_point(sha) != sha:
            self._on_branches.add(sha)
        return sha
