"""Estimates between which builds a commit lies, from the repository's history."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

from bisectbot.builds.build import Build
from bisectbot.builds.source_versions import Estimate, naming, on_day, order_of
from bisectbot.errors import NoSuchCommit
from bisectbot.git.history import History, open_history
from bisectbot.git.wheel_commits import WheelCommits
from bisectbot.stacks import Stack

_DAY = timedelta(days=1)


def by_history(
    commit: str, stack: Stack, builds: Sequence[Build], repository: str, cache: Path, offline: bool
) -> Estimate:
    """Raises `NoCommit` with the reason if the history cannot tell."""
    with open_history(repository, cache, offline) as history:
        sha = history.resolve(commit)
        if not sha or not sha.startswith(commit):  # A branch may have a name that looks like a hash.
            raise NoSuchCommit(f"the repository has no single commit {commit}")
        return _CommitLocator(history, stack, builds).estimate(sha)


class _CommitLocator:
    def __init__(self, history: History, stack: Stack, builds: Sequence[Build]) -> None:
        self._history, self._stack = history, stack
        self._releases = [build for build in builds if not build.nightly and not build.unlisted]
        self._commits = WheelCommits(history, stack)
        self._nights = self._commits.nights

    def estimate(self, sha: str) -> Estimate:
        history, commit = self._history, self._history.log("-1", sha, files=False)[0]
        # A nightly wheel records its commit on the nightly branch, which is a copy of one on main.
        for night, source in self._nights.items():
            if commit.subject == f"{night} nightly release ({source})":
                point = on_day(night)
                return Estimate(point, point, point, f"the history, as the nightly of {night}", order_of(night))
        tags = [(build, tag) for build in self._releases if (tag := self._tag(build))]
        if tagged := next((build for build, tag in tags if tag == sha), None):
            point = naming(tagged)
            return Estimate(point, point, point, f"the history, where it has the tag of {tagged.version}")
        if not (fork := history.merge_base(sha, history.main)):
            raise NoSuchCommit(f"{sha[:10]} shares no history with main")
        before, after, exact = self._nights_around(fork)
        earliest, latest = on_day(before), on_day(after)
        shipped = next((build for build, tag in tags if self._history.contains(tag, sha)), None)
        if fork != sha:
            how = f"the history, where its branch left main between {before} and {after}"
            latest = naming(shipped) if shipped else latest
            return Estimate(earliest, latest, latest, how + (f" and shipped in {shipped.version}" if shipped else ""))
        first = f"the nightly of {after}" if after in self._nights else f"a build of {after}"
        how = f"the history, where {first} is the first that can have it"
        # A release that is dated by its upload may have left main before the commit came.
        lacking = tuple(build.version for build, tag in tags if (build.day or after) >= after and build != shipped)
        lacking = tuple(version for version in lacking if not shipped or version < shipped.version)
        earliest = latest if exact else earliest
        order = order_of(after) if exact else order_of(after, True, commit.time)
        return Estimate(earliest, latest, latest, how, order, lacking)

    def _nights_around(self, sha: str) -> tuple[date, date, bool]:
        """For a commit of main: the last nightly that lacks it, the first that has it, and whether that was built from it."""
        nights = sorted(self._nights)
        index = bisect_left(nights, True, key=lambda night: self._history.contains(self._nights[night], sha))
        if 0 < index < len(nights):
            return nights[index - 1], nights[index], self._nights[nights[index]] == sha
        # A merge may bring a commit to main long after its own date.
        committed = self._history.log("-1", sha, files=False)[0].time.date()
        tip = self._history.log("-1", self._history.main, files=False)[0].time.date()
        days = [committed + _DAY * passed for passed in range(max((tip - committed).days, 0) + 2)]
        index = bisect_left(days, True, key=lambda day: self._history.contains(self._main_on(day), sha))
        after = days[min(index, len(days) - 1)]
        after = (
            max(after, nights[-1] + _DAY)
            if nights and not self._history.contains(self._nights[nights[-1]], sha)
            else after
        )
        # With no known hour for the cut, a build of the day on which the commit came may have it or not.
        return after - _DAY * (1 if self._stack.nightly_at else 2), after, False

    def _main_on(self, day: date) -> str | None:
        cut = datetime.combine(day, self._stack.nightly_at or time(), UTC)
        last = self._history.log("-1", f"--until={cut.isoformat()}", self._history.main, files=False)
        return last[0].sha if last else None

    def _tag(self, build: Build) -> str | None:
        return next((source.commit for source in self._commits.named(build.version)), None)
