"""The event that Actions hands to a workflow."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bisectbot.errors import InputError
from bisectbot.github.client import chosen_login
from bisectbot.github.comments import MARK
from bisectbot.options.values import as_issue


class Ignored(Exception):
    """There is nothing to do, for this reason."""


@dataclass(frozen=True)
class Ticket:
    """A new comment and its issue, as both stood when it was made. A later edit to either never runs."""

    issue: str
    comment: int
    by: str
    comment_body: str
    issue_body: str
    locked: bool

    @property
    def key(self) -> str:
        return f"comment-{self.comment}"


def read_event(path: Path | None) -> Ticket:
    """Raises `Ignored` unless a person has made a new comment on an issue."""
    if path is None:
        raise InputError("There is no event: set GITHUB_EVENT_PATH or --event to its JSON file.")
    try:
        event = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the event {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise InputError(f"The event {path} is not JSON.") from None
    try:
        return _ticket(event)
    except KeyError as error:
        raise InputError(f"The event {path} lacks the field {error}.") from None
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"The event {path} does not have the shape of an issue_comment event.") from None


def _ticket(event: Any) -> Ticket:
    comment, issue = event.get("comment"), event.get("issue")
    if not comment or not issue or (os.environ.get("GITHUB_EVENT_NAME") or "issue_comment") != "issue_comment":
        raise Ignored("the event is not a comment on an issue")
    if event.get("action") != "created":
        raise Ignored("the comment is not new")  # Whoever edits a comment need not be its author.
    if issue.get("pull_request") is not None:
        raise Ignored("the comment is on a pull request")
    if not (user := comment.get("user")):
        raise Ignored("the comment has no author")
    login, body = _text(user["login"]), _text(comment.get("body"))
    if user.get("type") == "Bot" or login.endswith("[bot]"):
        raise Ignored("a bot wrote the comment")
    if body.startswith(MARK) or login.lower() == (chosen_login() or "").lower():
        raise Ignored("the comment is bisectbot's own")
    repository = (event.get("repository") or {}).get("full_name") or os.environ.get("GITHUB_REPOSITORY")
    if not repository:
        raise KeyError("repository.full_name")
    reference = as_issue(f"{repository}#{issue['number']}")
    return Ticket(reference, int(comment["id"]), login, body, _text(issue.get("body")), bool(issue.get("locked")))


def _text(value: object) -> str:
    if not isinstance(value, str | None):
        raise TypeError(value)
    return (value or "").encode(errors="replace").decode()  # JSON can hold half a surrogate pair.
