"""Turns the user's points into indexes on the timeline, whether they name builds or commits."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from bisectbot.builds.locate_build import BuildLocator
from bisectbot.builds.points import NEWEST, Located, Point, parse_point
from bisectbot.builds.repositories import given_repository, published_repository
from bisectbot.builds.timeline import Timeline
from bisectbot.errors import InputError, Untestable
from bisectbot.text import plain, quote

if TYPE_CHECKING:
    from bisectbot.builds.commit_points import CommitPoints


@dataclass
class PointResolver:
    locator: BuildLocator
    add_note: Callable[[str | None], None]
    cleanup: contextlib.ExitStack
    common_ancestor: str | None = None
    """Set if the two ends are on different branches. They are then ordered as for a regression."""
    _bad_end_is_earlier: bool = False

    @property
    def timeline(self) -> Timeline:
        return self.locator.timeline

    def ends(self) -> tuple[int | None, int]:
        """The indexes of --good and --bad."""
        options = self.locator.options
        bad = parse_point(options.bad) if options.bad else NEWEST
        if not options.good and bad.is_git_ref:
            return None, self.commits.insert(self._commit_of(bad))
        if not options.good:
            self.locator.expect_ends(bad)
            return None, self._accept(bad, self.locator.locate(bad, earlier=False))
        good = parse_point(options.good)
        if good.is_git_ref and bad.is_git_ref:
            return self._two_commits(good, bad)
        if good.is_git_ref:
            return self._commit_and_build(good, bad, commit_is_good=True)
        if bad.is_git_ref:
            return self._commit_and_build(bad, good, commit_is_good=False)[::-1]
        ends = self.locator.locate_ends(good, bad)
        return self._accept(good, ends[0]), self._accept(bad, ends[1])

    def ends_of_a_fix(self) -> tuple[int | None, int]:
        """The same ends in the other order, for when their common ancestor turns out to have the bug."""
        self._bad_end_is_earlier = True
        self.timeline.remove_commits()
        return self.ends()

    def at(self, point: Point, earlier: bool) -> int:
        """One point on its own. `earlier` says which way a date moves. A source version takes the nearest build."""
        if point.is_git_ref:
            return self.commits.add(self._commit_of(point))
        return self._accept(point, self.locator.locate(point, None if point.approximate else earlier))

    @cached_property
    def commits(self) -> "CommitPoints":
        """The lead package's history. It is opened on first use."""
        from bisectbot.builds.commit_points import open_commit_points  # GitPython is slow to import.

        locator, lead = self.locator, self.locator.stack.lead
        repository = given_repository(locator.options, lead, locator.indexes.stacks) or self._published_repository()
        if not repository:
            raise InputError(f"A commit needs {lead}'s repository, which is unknown. Add --repo {lead}=URL_OR_PATH.")
        locator.on_progress("history", plain(repository))
        return self.cleanup.enter_context(open_commit_points(repository, locator))

    def _published_repository(self) -> str | None:
        locator, in_metadata = self.locator, None
        if not locator.stack.repository:
            newest = next(build for build in reversed(self.timeline.builds) if build.wheels)
            with contextlib.suppress(Untestable):
                in_metadata = locator.indexes.metadata.repository(newest.wheels[0])
        return published_repository(locator.options, locator.stack, in_metadata)

    def _commit_of(self, point: Point) -> str:
        sha = self.commits.resolve(point)
        if not sha.startswith(point.ref or point.text):
            self.add_note(f"{quote(point.text)} is the commit {sha[:10]}.")
        return sha

    def _good_is_earlier(self, good: str | None, bad: str | None) -> bool:
        self.common_ancestor = self.commits.common_ancestor(good, bad)
        return not self._bad_end_is_earlier if self.common_ancestor else self.commits.precedes(good, bad)

    def _two_commits(self, good: Point, bad: Point) -> tuple[int, int]:
        good_sha, bad_sha = self._commit_of(good), self._commit_of(bad)
        if good_sha == bad_sha:
            raise InputError(f"--good and --bad are the same commit, {good_sha[:10]}.")
        is_regression = self._good_is_earlier(good_sha, bad_sha)
        earlier = self.commits.insert(good_sha if is_regression else bad_sha)
        later = self.commits.insert(bad_sha if is_regression else good_sha, after=earlier)
        return (earlier, later) if is_regression else (later, earlier)

    def _commit_and_build(self, commit: Point, other: Point, commit_is_good: bool) -> tuple[int, int]:
        """If `other` has no build of its own, it moves away from the commit, so that the range only grows."""
        sha = self._commit_of(commit)

        def is_before_the_commit(located: Located) -> bool:
            built_from = self.commits.commit_of(self.timeline.builds[located.index])
            return (
                not self._good_is_earlier(sha, built_from) if commit_is_good else self._good_is_earlier(built_from, sha)
            )

        self.locator.expect_ends(other)
        earlier = (
            other.day <= self.commits.day(sha) if other.day else is_before_the_commit(self.locator.locate(other, None))
        )
        if is_before_the_commit(located := self.locator.locate(other, earlier)):
            return self.commits.insert(sha, after=located.index), self._accept(other, located)
        index = self.commits.insert(sha, before=located.index)
        return index, self._accept(other, replace(located, index=located.index + 1))

    def _accept(self, point: Point, located: Located) -> int:
        self.add_note(located.note)
        if point.variant:
            self.timeline.named_variants[located.index] = point.variant
        return located.index
