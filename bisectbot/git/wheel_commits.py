"""The commits that a build may have been made from, going by its version and date."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

from packaging.version import Version

from bisectbot.git.history import History
from bisectbot.index.wheel import nightly_date
from bisectbot.stacks import Stack

_NIGHTLY = re.compile(r"(\d{4}-\d\d-\d\d) nightly release \(([0-9a-f]{40})\)")
_COMMITS_COMPARED = 400


@dataclass(frozen=True)
class WheelCommit:
    commit: str
    how: str
    guessed: bool = False
    """By date and content, which cannot tell apart commits that change nothing shipped."""
    matches: bool = True
    """False if no commit has the wheel's Python files, and this one merely comes nearest."""


@dataclass
class WheelCommits:
    history: History
    stack: Stack

    @cached_property
    def nights(self) -> dict[date, str]:
        """The commit on main that each night's commit on the `nightly` branch copied."""
        commits = self.history.log(branch, files=False) if (branch := self.history.branch("nightly")) else []
        matches = filter(None, (_NIGHTLY.match(commit.subject) for commit in commits))
        return {date.fromisoformat(match[1]): match[2] for match in matches}

    def named(self, version: Version, recorded: str | None = None) -> Iterator[WheelCommit]:
        """By the hash that the wheel records, by the nightly branch, and by tag."""
        history = self.history
        if recorded and (sha := history.resolve(recorded)):
            copied = _NIGHTLY.match(history.log("-1", sha, files=False)[0].subject)
            if source := history.resolve(copied[2]) if copied else sha:
                yield WheelCommit(source, "the hash that it records")
        if night := nightly_date(version):
            if night in self.nights and (sha := history.resolve(self.nights[night])):
                yield WheelCommit(sha, "the nightly branch")
            return
        for tag in (f"v{version.public}", version.public, f"v{version.public}.0"):
            if sha := history.resolve(f"refs/tags/{tag}"):
                yield WheelCommit(sha, f"the tag {tag}")

    def by_date(self, version: Version, built: datetime | None) -> list[str]:
        """Main's commits from the last before the build backwards, then the few just after it."""
        moment, main = self._moment(version, built), self.history.main
        depth = _COMMITS_COMPARED // 4 if nightly_date(version) else _COMMITS_COMPARED
        before = self.history.log(f"-{depth}", f"--until={moment.isoformat()}", main, files=False)
        span = (f"--since={moment.isoformat()}", f"--until={(moment + timedelta(days=1)).isoformat()}")
        return [commit.sha for commit in (*before[::-1], *self.history.log(*span, main, files=False))]

    def likeliest(self, version: Version, built: datetime | None) -> str | None:
        """Without looking into the wheel. None if the build is older than the history."""
        if source := next(self.named(version), None):
            return source.commit
        until = f"--until={self._moment(version, built).isoformat()}"
        return next((commit.sha for commit in self.history.log("-1", until, self.history.main, files=False)), None)

    def _moment(self, version: Version, built: datetime | None) -> datetime:
        night = nightly_date(version)
        if night and (self.stack.nightly_at or not built):
            return datetime.combine(night, self.stack.nightly_at or datetime.max.time().replace(microsecond=0), UTC)
        return built or datetime.now(UTC)
