"""Reads the `issue_comment` event that Actions gives to a workflow."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bisectbot.errors import InputError
from bisectbot.github.client import configured_login
from bisectbot.github.comments import MARKER_PREFIX
from bisectbot.options.values import as_issue


class NothingToRun(Exception):
    """The event needs no job, which is not an error. The message gives the reason."""


@dataclass(frozen=True)
class Ticket:
    """A new comment and its issue, as both were when the comment was made. A later edit to either never runs.

    The field names are the keys of the stored ticket.
    """

    issue: str
    """The issue as `OWNER/REPO#N`."""
    comment: int
    """The comment's id."""
    by: str
    """The commenter's login."""
    comment_body: str
    issue_body: str
    locked: bool

    @property
    def reply_key(self) -> str:
        """The key of the bot's reply to this comment."""
        return f"comment-{self.comment}"


def read_event(path: Path | None) -> Ticket:
    """Raises `NothingToRun` unless a person has made a new comment on an issue."""
    if path is None:
        raise InputError("There is no event: set GITHUB_EVENT_PATH or --event to its JSON file.")
    try:
        event = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the event {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise InputError(f"The event {path} is not JSON.") from None
    try:
        return _ticket_from(event)
    except KeyError as error:
        raise InputError(f"The event {path} lacks the field {error}.") from None
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"The event {path} does not have the shape of an issue_comment event.") from None


def _ticket_from(event: Any) -> Ticket:
    comment, issue = event.get("comment"), event.get("issue")
    event_name = os.environ.get("GITHUB_EVENT_NAME") or "issue_comment"
    if not comment or not issue or event_name != "issue_comment":
        raise NothingToRun("the event is not a comment on an issue")
    if event.get("action") != "created":
        raise NothingToRun("the comment is not new")  # Someone other than its author may have edited it.
    if issue.get("pull_request") is not None:
        raise NothingToRun("the comment is on a pull request")
    if not (user := comment.get("user")):
        raise NothingToRun("the comment has no author")
    login, body = _text(user["login"]), _text(comment.get("body"))
    if user.get("type") == "Bot" or login.endswith("[bot]"):
        raise NothingToRun("a bot wrote the comment")
    if body.startswith(MARKER_PREFIX) or login.lower() == (configured_login() or "").lower():
        raise NothingToRun("the comment is bisectbot's own")
    repository = (event.get("repository") or {}).get("full_name") or os.environ.get("GITHUB_REPOSITORY")
    if not repository:
        raise KeyError("repository.full_name")
    reference = as_issue(f"{repository}#{issue['number']}")
    return Ticket(reference, int(comment["id"]), login, body, _text(issue.get("body")), bool(issue.get("locked")))


def _text(value: object) -> str:
    if not isinstance(value, str | None):
        raise TypeError(value)
    return (value or "").encode(errors="replace").decode()  # JSON can hold half a surrogate pair.
