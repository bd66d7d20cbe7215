"""Decides whether a comment is a command that may run, and answers at once if it needs no job."""

import hashlib

from bisectbot.bot.answer import Answer, error_answer
from bisectbot.bot.artifacts import NothingToRun, Ticket
from bisectbot.bot.command import HELP, Command, read_command
from bisectbot.bot.linked_script import with_linked_script
from bisectbot.bot.pull_request import with_pull_request
from bisectbot.bot.reply import bullets, join_blocks, post_reply, render_answer
from bisectbot.errors import InputError, MachineError
from bisectbot.github.actions import log
from bisectbot.github.client import GitHubError
from bisectbot.github.comments import CommentNotPosted, IssueThread, open_issue
from bisectbot.options.layers import OptionValues
from bisectbot.options.values import as_path
from bisectbot.text import quote

_WRITE_PERMISSIONS = ("admin", "maintain", "write", "push")


def accept_command(ticket: Ticket, operator: OptionValues) -> tuple[IssueThread, Command, Ticket]:
    """Return a command that needs a job, after posting its placeholder. Raise `NothingToRun` for any other comment.

    The ticket that is returned also holds the script, if that was behind a link, and any pull request's commit.
    """
    command = require_command(ticket)
    cache_dir = operator.get("cache_dir")
    thread = open_issue(ticket.issue, as_path(cache_dir) if cache_dir else None)
    require_write_permission(thread, ticket)
    _require_unlocked_issue(thread, ticket)
    try:
        thread.acknowledge(ticket.comment)
        if isinstance(command, InputError):
            reply = join_blocks("### Nothing was run: the command is not understood.", str(command))
            post_reply(thread, ticket.reply_key, reply)
        elif isinstance(ready := _ticket_or_reply(thread, ticket, command, operator), str):
            post_reply(thread, ticket.reply_key, ready)
        else:
            _post_placeholder(thread, ready, command)
            return thread, command, ready
    except KeyboardInterrupt as error:
        answer = error_answer(error, Answer(ticket.reply_key))
        post_reply(thread, ticket.reply_key, render_answer(answer), answer.ending)
        raise
    raise NothingToRun("the command has been answered")


def require_command(ticket: Ticket) -> Command | InputError:
    """The error for a malformed command is returned, not raised, since only an authorised commenter gets a reply."""
    try:
        command = read_command(ticket.comment_body)
    except InputError as error:
        return error
    if command is None:
        raise NothingToRun("the comment holds no command")
    if ticket.is_pull_request and command.verb != "verify":
        raise NothingToRun("the comment is on a pull request")
    return command


def require_write_permission(thread: IssueThread, ticket: Ticket) -> None:
    """Ask the API. The event's `author_association` is no proof, because a member may have read access only."""
    try:
        allowed = thread.permission_of(ticket.by) in _WRITE_PERMISSIONS
    except GitHubError as error:
        if error.status != 404:
            raise MachineError(f"Denied: the permission of {quote(ticket.by)} is not known. {error}") from None
        allowed = False
    if not allowed:
        raise NothingToRun(f"{quote(ticket.by)} has no write permission")


def _require_unlocked_issue(thread: IssueThread, ticket: Ticket) -> None:
    try:
        locked = ticket.locked or thread.read().locked
    except GitHubError as error:
        if error.status in (404, 410):
            raise NothingToRun("the issue is gone") from None
        if error.permanent:
            raise
        locked = False
    if locked:
        raise NothingToRun("the issue is locked, so no answer could be posted")


def _ticket_or_reply(thread: IssueThread, ticket: Ticket, command: Command, operator: OptionValues) -> Ticket | str:
    """The ticket for a job, or else the help or what stops the script from running."""
    if command.verb == "help":
        return HELP
    if command.verb == "unwatch":
        return ticket
    try:
        if command.verb == "verify":
            ticket = with_pull_request(ticket, command, thread)
        ticket, issue = with_linked_script(ticket, command, operator)
    except Exception as error:
        return render_answer(error_answer(error, Answer(ticket.reply_key)))
    if not issue.questions:
        return ticket
    again = "/bisect verify" if command.verb == "verify" else "/bisect"
    next_step = f"Then comment `{again}` again. A script in that comment is taken in place of the issue's."
    return join_blocks("### Nothing was run: something is missing.", bullets(issue.questions), next_step)


def _post_placeholder(thread: IssueThread, ticket: Ticket, command: Command) -> None:
    activity = {"run": "Bisecting", "check": "Checking", "locate": "Locating", "verify": "Verifying"}.get(
        command.verb, "Updating the sweep"
    )
    explanation = f"Asked for by {quote(ticket.by)}. This comment will become the answer."
    if ticket.fix:
        explanation += f" It is for pull request {ticket.fix.number} at {quote(ticket.fix.head)}."
    if ticket.linked_url:
        digest = hashlib.sha256(ticket.linked_script.encode()).hexdigest()
        explanation += f" The script is from {quote(ticket.linked_url)}. SHA-256: `{digest}`"
    try:
        placeholder = join_blocks(f"### {activity}\u2026", explanation, link_to_run=True)
        thread.post(ticket.reply_key, placeholder, is_status=True)
    except CommentNotPosted as error:
        if error.saved_to:
            error.saved_to.unlink()  # A placeholder is not worth keeping.
        if error.cause.permanent:
            raise MachineError(f"Nothing was run, because no answer could be posted. {error.cause}") from None
        log(f"{error.cause} The job goes on, and will try again with the answer.")
