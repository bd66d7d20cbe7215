"""The subcommands of `bisectbot github`. Each takes that command's flags, and returns an exit status.

A workflow runs them as separate jobs, so that the machine that runs the script has no token:

    event -> authorise -> ticket -> bisect or watch -> answer -> report -> comment

`handle` does the same in one process.
"""

from pathlib import Path

from bisectbot.bot.answer import EXIT_STATUS, Answer, error_answer, missing_answer
from bisectbot.bot.artifacts import Ticket, read_artifact, read_event, write_artifact
from bisectbot.bot.authorise import accept_command, require_command, require_write_permission
from bisectbot.bot.command import Command, read_command
from bisectbot.bot.execute import execute
from bisectbot.bot.reply import post_reply, render_answer
from bisectbot.bot.watch_issue import StateLocation, change_watch
from bisectbot.errors import InputError, as_machine_errors
from bisectbot.github.actions import log, set_output
from bisectbot.github.client import take_token
from bisectbot.github.comments import open_issue

_RUN_VERBS = ("run", "check", "locate", "verify")
_WATCH_VERBS = ("watch", "unwatch")


def handle(event_file: Path | None, checkout: Path | None, state: StateLocation | None, **operator: object) -> int:
    thread, command, ticket = accept_command(read_event(event_file), operator)
    try:
        if command.verb in _WATCH_VERBS:
            answer = change_watch(ticket, command, operator, state)
        else:
            answer = execute(ticket, command, operator, checkout)
    except KeyboardInterrupt as error:
        answer = error_answer(error, Answer(ticket.reply_key))
    post_reply(thread, ticket.reply_key, render_answer(answer, thread=thread), answer.ending)
    return _finish(answer)


def authorise(event_file: Path | None, ticket_file: Path, **operator: object) -> int:
    with as_machine_errors():
        ticket_file.unlink(missing_ok=True)
    _, command, ticket = accept_command(read_event(event_file), operator)
    set_output("next", "watch" if command.verb in _WATCH_VERBS else "bisect")
    write_artifact(ticket_file, ticket)
    return 0


def bisect(ticket_file: Path, answer_file: Path, checkout: Path | None, **operator: object) -> int:
    take_token()  # The workflow passes none, but the script must not see one that was passed by mistake.
    ticket, command = _start_job(ticket_file, answer_file, _RUN_VERBS)
    answer = execute(ticket, command, operator, checkout)
    write_artifact(answer_file, answer)
    return _finish(answer)


def watch(ticket_file: Path, answer_file: Path, state: StateLocation | None, **operator: object) -> int:
    ticket, command = _start_job(ticket_file, answer_file, _WATCH_VERBS)
    answer = change_watch(ticket, command, operator, state)
    write_artifact(answer_file, answer)
    return _finish(answer)


def report(event_file: Path | None, answer_file: Path, job_result: str | None) -> int:
    # The issue is read from the event, which the job that ran the script cannot have changed.
    ticket = read_event(event_file)
    thread = open_issue(ticket.issue)
    answer = read_answer_file(answer_file, ticket)
    if answer is None:
        # Without an answer, nothing shows that this comment was ever authorised.
        require_command(ticket)
        require_write_permission(thread, ticket)
        answer = missing_answer(ticket.reply_key, job_result)
    post_reply(thread, ticket.reply_key, render_answer(answer, thread=thread), answer.ending)
    return 0


def read_answer_file(path: Path, ticket: Ticket) -> Answer | None:
    """None if the file is not a valid answer to this ticket."""
    try:
        answer = read_artifact(path, Answer)
        if answer.key == ticket.reply_key:
            render_answer(answer)  # The job that wrote the file may have made it impossible to render.
            return answer
        log(f"{path} answers another command.")
    except InputError as error:
        log(str(error))
    except (ArithmeticError, LookupError, ValueError):
        log(f"{path} holds a result whose fields contradict each other.")
    return None


def _start_job(ticket_file: Path, answer_file: Path, verbs: tuple[str, ...]) -> tuple[Ticket, Command]:
    """Delete any earlier answer, and read the ticket, whose command must have one of `verbs`."""
    if ticket_file.resolve() == answer_file.resolve():
        raise InputError("--ticket and --answer must be different files.")
    with as_machine_errors():
        answer_file.unlink(missing_ok=True)
    ticket = read_artifact(ticket_file, Ticket)
    command = read_command(ticket.comment_body)
    if command is None or command.verb not in verbs:
        raise InputError(f"The ticket {ticket_file} is for another step.")
    return ticket, command


def _finish(answer: Answer) -> int:
    log(answer.headline)
    return EXIT_STATUS[answer.ending]
