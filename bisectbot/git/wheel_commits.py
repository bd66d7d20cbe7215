"""Lists the commits that a wheel may have been built from, going by its version and date but not by its files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from typing import NamedTuple

from packaging.version import Version

from bisectbot.git.history import History
from bisectbot.index.wheel import nightly_date
from bisectbot.stacks import Stack

# PyTorch's projects copy main to the `nightly` branch each night, in a commit with this subject.
_NIGHTLY_SUBJECT = re.compile(r"(?P<day>\d{4}-\d\d-\d\d) nightly release \((?P<source>[0-9a-f]{40})\)")


class WheelCommit(NamedTuple):
    """The commit that a wheel was built from."""

    commit: str
    how: str  # The end of the sentence "The wheel was matched by ...".
    guessed: bool = False  # Found by date and content, which cannot tell apart commits that change no shipped file.
    matches: bool = True  # False if no commit has the wheel's Python files, and this one is only the closest.


@dataclass
class WheelCommits:
    history: History
    stack: Stack

    @cached_property
    def by_day(self) -> dict[date, str]:
        """For each day on the `nightly` branch, the commit on main that was copied."""
        branch = self.history.branch("nightly")
        commits = self.history.log(branch, files=False) if branch else []
        subjects = filter(None, (_NIGHTLY_SUBJECT.match(commit.subject) for commit in commits))
        return {date.fromisoformat(subject["day"]): subject["source"] for subject in subjects}

    def named(self, version: Version, recorded: str | None = None) -> Iterator[WheelCommit]:
        """Yield the commits named by the hash `recorded` in the wheel, by the nightly branch, and by a release tag."""
        history = self.history
        if recorded and (sha := history.resolve(recorded)):
            nightly = _NIGHTLY_SUBJECT.match(history.commit(sha, files=False).subject)
            source = history.resolve(nightly["source"]) if nightly else sha
            if source:
                yield WheelCommit(source, "the hash that it records")
        if day := nightly_date(version):
            if day in self.by_day and (sha := history.resolve(self.by_day[day])):
                yield WheelCommit(sha, "the nightly branch")
            return
        for tag in (f"v{version.public}", version.public, f"v{version.public}.0"):
            if sha := history.resolve(f"refs/tags/{tag}"):
                yield WheelCommit(sha, f"the tag {tag}")

    def near_build_time(self, version: Version, built: datetime | None) -> list[str]:
        """Return main's commits from before the build, newest first, and then those of the day after it."""
        build_time, main = self._build_time(version, built), self.history.main
        limit = 100 if nightly_date(version) else 400
        start, end = build_time.isoformat(), (build_time + timedelta(days=1)).isoformat()
        before = self.history.log(f"-{limit}", f"--until={start}", main, files=False)
        after = self.history.log(f"--since={start}", f"--until={end}", main, files=False)
        return [commit.sha for commit in (*reversed(before), *after)]

    def likeliest(self, version: Version, built: datetime | None) -> str | None:
        """Return the best guess that needs no look into the wheel, or None if the build is older than the history."""
        named = next(self.named(version), None)
        return named.commit if named else self.history.main_at(self._build_time(version, built))

    def _build_time(self, version: Version, built: datetime | None) -> datetime:
        day = nightly_date(version)
        if day and (self.stack.nightly_at or not built):
            return datetime.combine(day, self.stack.nightly_at or time(23, 59, 59), UTC)
        return built or datetime.now(UTC)
