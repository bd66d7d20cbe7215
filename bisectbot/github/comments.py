"""The bot's comments under an issue: one for each key, however often it is posted."""

import contextlib
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from github import GithubException
from github.Issue import Issue
from github.IssueComment import IssueComment

from bisectbot.errors import InputError, MachineError
from bisectbot.github.client import Client, GitHubRefused, StartOver, connect
from bisectbot.github.fit import fit
from bisectbot.options.values import as_issue, as_path
from bisectbot.system.files import cache_root

MARK = "<!-- bisectbot:"
_LIMIT = 59_999


class Unposted(MachineError):
    """A comment could not be posted. `kept` is the file that holds its text, unless none could be written."""

    def __init__(self, message: str, kept: Path | None, cause: GitHubRefused) -> None:
        super().__init__(message)
        self.kept = kept
        self.cause = cause


@dataclass(frozen=True)
class IssueState:
    """The issue itself, as it is now."""

    body: str | None
    locked: bool


@dataclass(frozen=True)
class Thread:
    client: Client
    repository: str
    number: int
    cache_dir: Path | None = None

    def __str__(self) -> str:
        return f"{self.repository}#{self.number}"

    def post(self, key: str, body: str, patience: float | None = None) -> str:
        """Make or edit the one comment with this key, and return its URL."""
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,100}", key):
            raise ValueError(f"{key!r} cannot be a comment's key")
        marker = f"{MARK}{key} -->\n"
        whole = self.client.hide(body).encode(errors="replace").decode()
        text = marker + fit(whole, _LIMIT - len(marker))
        try:
            return self.client.attempt(lambda: self._put(marker, text), patience)
        except GitHubRefused as error:
            kept = self._keep(key, whole)
            where = f"Its text is in {kept}." if kept else "Its text could not be saved either."
            raise Unposted(f"The comment on {self} was not posted. {error} {where}", kept, error) from None
        except KeyboardInterrupt:
            self._keep(key, whole)
            raise

    def read(self) -> IssueState:
        def ask() -> IssueState:
            issue = self._issue()
            return IssueState(issue.body, bool(issue.locked))

        try:
            return self.client.attempt(ask)
        except GitHubRefused as error:
            raise GitHubRefused(f"{self} cannot be read. {error}", error.status, error.lasting) from None

    def permission(self, login: str) -> str:
        return self.client.attempt(
            lambda: self.client.github.get_repo(self.repository).get_collaborator_permission(login)
        )

    def react(self, comment: int) -> None:
        """Show that a comment was seen. Nothing rests on it, so it is tried once."""
        path = f"/repos/{self.repository}/issues/comments/{comment}/reactions"
        requester = self.client.github.requester
        with contextlib.suppress(GitHubRefused):
            self.client.attempt(lambda: requester.requestJsonAndCheck("POST", path, input={"content": "eyes"}), 0.1)

    def _issue(self) -> Issue:
        # This follows a transfer or a rename, which a write would not.
        return self.client.github.get_repo(self.repository).get_issue(self.number).complete()

    def _put(self, marker: str, text: str) -> str:
        """Every attempt looks first, because a POST whose reply was lost may have made the comment."""
        issue = self._issue()
        ours = [one for one in issue.get_comments() if self._is_ours(one, marker)]
        self.client.pace()
        if not ours:
            comment = issue.create_comment(text)
            if "id" not in comment._rawData:  # PyGithub takes a 307 for success.
                raise StartOver("The issue moved while the comment was posted")
            self.client.spoke_as(comment.user.login)
            return comment.html_url
        comment, *copies = ours
        try:
            if comment.body != text:
                comment.edit(text)
        except GithubException as error:
            if error.status in (404, 410):
                raise StartOver("The comment was deleted while it was edited") from None
            raise
        for copy in copies:  # A POST that timed out can land after the search for it.
            with contextlib.suppress(GithubException):
                copy.delete()
        return comment.html_url

    def _is_ours(self, comment: IssueComment, marker: str) -> bool:
        # Anyone can write the marker, and a log can put one in the middle of a comment of ours.
        marked = (comment.body or "").startswith(marker.rstrip())
        return marked and comment.user is not None and self.client.speaks_as(comment.user.login)

    def _keep(self, key: str, text: str) -> Path | None:
        name = f"{self.repository.replace('/', '-')}-{self.number}-{key}.md"
        chosen = os.environ.get("BISECTBOT_CACHE_DIR")
        with contextlib.suppress(OSError, ValueError):
            folder = cache_root(self.cache_dir or (as_path(chosen) if chosen else None)) / "unposted"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
            return folder / name
        with contextlib.suppress(OSError):
            spare = Path(tempfile.mkdtemp(prefix="bisectbot-unposted-"), name)
            spare.write_text(text, encoding="utf-8")
            return spare
        return None


def open_issue(reference: str, cache_dir: Path | None = None) -> Thread:
    """The thread of `OWNER/REPO#N`. This sends no request."""
    try:
        repository, _, number = as_issue(reference).partition("#")
    except ValueError as error:
        raise InputError(f"The issue {reference!r} {error}.") from None
    return Thread(connect(), repository, int(number), cache_dir)
