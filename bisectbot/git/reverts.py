"""What commit messages and file lists say: reverts, cherry-picks, and which commits touch a traceback."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from bisectbot.git.history import Commit, History


def revert_of(landed: Sequence[Commit], later: Sequence[Commit], history: History) -> Commit | None:
    """The last of `later` that says that it undoes one of `landed`, or that merges a commit which says so."""

    def undoes(other: Commit) -> bool:
        return any(_reverts(one, commit) for one in (other, *history.merged_by(other)) for commit in landed)

    return next(filter(undoes, reversed(later)), None)


def _reverts(other: Commit, commit: Commit) -> bool:
    if any(map(commit.sha.startswith, re.findall(r"reverts commit ([0-9a-f]{7,40})", other.body))):
        return True
    number = commit.pull_request and re.search(rf"#{commit.pull_request}\b", other.subject)
    return bool(re.search(r"(?i)revert|back out", other.subject) and (number or _title(commit) in other.subject))


def original_of(commit: Commit, history: History) -> Commit | None:
    """For a commit on a release branch, the one on main that it copies."""
    if (fork := history.merge_base(commit.sha, history.main)) in (commit.sha, None):
        return None
    trailer = re.search(r"cherry picked from commit ([0-9a-f]{7,40})", commit.body)
    if trailer and (sha := history.resolve(trailer[1])):
        return history.commit(sha)
    alike = (one for one in history.log(f"{fork}..{history.main}", files=False) if _title(one) == _title(commit))
    same_files = (one for one in (history.commit(one.sha) for one in alike) if set(one.files) & set(commit.files))
    return next(same_files, None)


def _title(commit: Commit) -> str:
    return re.sub(r"(?i)^\W*cherry.?pick\W*|(\s*\(#\d+\))+$", "", commit.subject)


def by_traceback(commits: Sequence[Commit], traceback: Collection[str]) -> list[Commit]:
    def touches(commit: Commit) -> bool:
        return any(
            path.endswith(name) or PurePosixPath(path).name == name for path in commit.files for name in traceback
        )

    # Changes to CI scripts can change a build too, but seldom do.
    return sorted(commits, key=lambda commit: (not touches(commit), all(path.startswith(".") for path in commit.files)))
