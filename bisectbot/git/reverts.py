"""Recognises reverts and cherry-picks by their messages, and ranks commits by whether they touch a traceback."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from bisectbot.git.history import Commit, History


def revert_of(landed: Sequence[Commit], later: Sequence[Commit], history: History) -> Commit | None:
    """Return the last of `later` that reverts one of `landed`, or that merges such a revert."""
    for candidate in reversed(later):
        for commit in (candidate, *history.merged_by(candidate)):
            if any(_reverts(commit, original) for original in landed):
                return candidate
    return None


def _reverts(commit: Commit, original: Commit) -> bool:
    reverted_hashes = re.findall(r"reverts commit ([0-9a-f]{7,40})", commit.body)
    if original.sha.startswith(tuple(reverted_hashes)):
        return True
    if not re.search(r"(?i)revert|back out", commit.subject):
        return False
    names_pull_request = original.pull_request and re.search(rf"#{original.pull_request}\b", commit.subject)
    return bool(names_pull_request) or _title(original) in commit.subject


def original_of(commit: Commit, history: History) -> Commit | None:
    """For a cherry-pick on a release branch, return the commit on main that it was picked from."""
    if (fork := history.merge_base(commit.sha, history.main)) in (commit.sha, None):
        return None
    trailer = re.search(r"cherry picked from commit ([0-9a-f]{7,40})", commit.body)
    if trailer and (sha := history.resolve(trailer[1])):
        return history.commit(sha)
    for on_main in history.log(f"{fork}..{history.main}", files=False):
        if _title(on_main) == _title(commit):
            original = history.commit(on_main.sha)
            if set(original.files) & set(commit.files):
                return original
    return None


def _title(commit: Commit) -> str:
    """Return the subject without a leading "[cherry-pick]" or a trailing "(#123)"."""
    return re.sub(r"(?i)^\W*cherry.?pick\W*|(\s*\(#\d+\))+$", "", commit.subject)


def by_traceback(commits: Sequence[Commit], traceback: Collection[str]) -> list[Commit]:
    """Put the commits that change a file in `traceback` first, and those that change only CI settings last."""

    def in_traceback(path: str) -> bool:
        return any(path.endswith(name) or PurePosixPath(path).name == name for name in traceback)

    def rank(commit: Commit) -> tuple[bool, bool]:
        changes_only_ci = all(path.startswith(".") for path in commit.files)
        return not any(map(in_traceback, commit.files)), changes_only_ci

    return sorted(commits, key=rank)
