"""The first step: decide whether a comment is a command that may run, and say that it has been seen."""

from collections.abc import Mapping

from bisectbot.bot.answer import Answer, render_answer, render_objection, render_questions, render_working
from bisectbot.bot.command import HELP, Command, read_command
from bisectbot.bot.event import Ignored, Ticket
from bisectbot.bot.reply import cancelled, deliver, stopped_by
from bisectbot.bot.request import read_bot_request
from bisectbot.errors import InputError, MachineError
from bisectbot.github.actions import log, run_url
from bisectbot.github.client import GitHubRefused
from bisectbot.github.comments import Thread, Unposted, open_issue
from bisectbot.options.values import as_path
from bisectbot.text import quote

_MAY_WRITE = ("admin", "maintain", "write", "push")


def admit(ticket: Ticket, operator: Mapping[str, object]) -> tuple[Thread, Command]:
    """Raises `Ignored` when nothing is left to run, also because the comment has been answered."""
    command: Command | InputError | None
    try:
        command = read_command(ticket.comment_body)
    except InputError as error:
        command = error
    if command is None:
        raise Ignored("the comment holds no command")
    thread = open_issue(ticket.issue, as_path(cache) if (cache := operator.get("cache_dir")) else None)
    insist_on_permission(thread, ticket)
    _insist_on_an_open_thread(thread, ticket)
    try:
        thread.react(ticket.comment)
        if isinstance(command, InputError):
            deliver(thread, ticket.key, render_objection(str(command)))
        elif reply := _reply_at_once(ticket, command, operator):
            deliver(thread, ticket.key, reply)
        else:
            _say_working(thread, ticket, command)
            return thread, command
    except KeyboardInterrupt:
        deliver(thread, ticket.key, render_answer(cancelled(Answer(ticket.key, "answered", "")), run_url()), hurry=True)
        raise
    raise Ignored("the command has been answered")


def insist_on_permission(thread: Thread, ticket: Ticket) -> None:
    """The event's `author_association` is no proof: a member may have read access only."""
    try:
        allowed = thread.permission(ticket.by) in _MAY_WRITE
    except GitHubRefused as error:
        if error.status != 404:
            raise MachineError(f"Denied: the permission of {quote(ticket.by)} is not known. {error}") from None
        allowed = False
    if not allowed:
        raise Ignored(f"{quote(ticket.by)} has no write permission")


def _insist_on_an_open_thread(thread: Thread, ticket: Ticket) -> None:
    try:
        locked = ticket.locked or thread.read().locked
    except GitHubRefused as error:
        if error.status in (404, 410):
            raise Ignored("the issue is gone") from None
        if error.lasting:
            raise
        locked = False
    if locked:
        raise Ignored("the issue is locked, so no answer could be posted")


def _reply_at_once(ticket: Ticket, command: Command, operator: Mapping[str, object]) -> str | None:
    if command.verb == "help":
        return HELP
    if command.verb == "unwatch":
        return None
    try:
        questions = read_bot_request(ticket, command, operator).questions
    except Exception as error:
        return render_answer(stopped_by(error, Answer(ticket.key, "answered", "")), run_url())
    return render_questions(questions) if questions else None


def _say_working(thread: Thread, ticket: Ticket, command: Command) -> None:
    try:
        thread.post(ticket.key, render_working(command.verb, ticket.by, run_url()))
    except Unposted as error:
        if error.kept:
            error.kept.unlink()
        if error.cause.lasting:
            raise MachineError(f"Nothing was run, because no answer could be posted. {error.cause}") from None
        log(f"{error.cause} The job goes on, and will try again with the answer.")
