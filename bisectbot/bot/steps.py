"""A command from event to comment: in one process, or as the steps of three jobs. Each returns an exit status."""

import contextlib
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bisectbot.bot.answer import EXIT_STATUS, Answer, render_answer
from bisectbot.bot.artifacts import read_artifact, write_artifact
from bisectbot.bot.authorise import admit, insist_on_permission
from bisectbot.bot.command import Command, read_command
from bisectbot.bot.event import Ignored, Ticket, read_event
from bisectbot.bot.execute import Execution
from bisectbot.bot.reply import cancelled, catch_as_answer, deliver, left_by_the_job, nothing_left
from bisectbot.bot.watch import StateLocation, change_watch
from bisectbot.errors import InputError, as_machine_errors
from bisectbot.github import actions
from bisectbot.github.client import take_token
from bisectbot.github.comments import open_issue
from bisectbot.options import gather
from bisectbot.progress import Listener
from bisectbot.report.redact import without_paths
from bisectbot.system.files import temporary_folder

Operator = Mapping[str, object]
_WATCHING = ("watch", "unwatch")


def handle(
    event: Path | None,
    operator: Operator,
    checkout: Path | None,
    state: StateLocation,
    listener: Listener = actions.log_progress,
) -> int:
    ticket = read_event(event)
    thread, command = admit(ticket, operator)
    try:
        if command.verb in _WATCHING:
            with thread.client.lent():
                answer = _watch(ticket, command, operator, state)
        else:
            answer = _run(ticket, command, operator, checkout, listener)
    except KeyboardInterrupt:
        answer = cancelled(Answer(ticket.key, "answered", ""))
    deliver(thread, ticket.key, render_answer(answer, actions.run_url()), hurry=answer.ending == "cancelled")
    return _status(answer)


def authorise(event: Path | None, operator: Operator, ticket_file: Path) -> int:
    with as_machine_errors():
        ticket_file.unlink(missing_ok=True)
    ticket = read_event(event)
    _, command = admit(ticket, operator)
    actions.set_output("next", "watch" if command.verb in _WATCHING else "bisect")
    write_artifact(ticket_file, ticket)
    return 0


def bisect(ticket_file: Path, answer_file: Path, operator: Operator, checkout: Path | None) -> int:
    take_token()
    ticket, command = _take_ticket(ticket_file, answer_file, ("run", "check"))
    write_artifact(answer_file, answer := _run(ticket, command, operator, checkout, actions.log_progress))
    return _status(answer)


def watch(ticket_file: Path, answer_file: Path, operator: Operator, state: StateLocation) -> int:
    ticket, command = _take_ticket(ticket_file, answer_file, _WATCHING)
    write_artifact(answer_file, answer := _watch(ticket, command, operator, state))
    return _status(answer)


def report(event: Path | None, answer_file: Path, job_result: str | None) -> int:
    """Where the comment goes is read from the event, which the job that ran the script cannot have touched."""
    ticket = read_event(event)
    thread = open_issue(ticket.issue)
    if (body := left_by_the_job(answer_file, ticket)) is None:
        # Nothing shows that this comment was ever authorised.
        with contextlib.suppress(InputError):
            if read_command(ticket.comment_body) is None:
                raise Ignored("the comment holds no command")
        insist_on_permission(thread, ticket)
        body = nothing_left(ticket, job_result)
    deliver(thread, ticket.key, body)
    return 0


def _take_ticket(ticket_file: Path, answer_file: Path, verbs: tuple[str, ...]) -> tuple[Ticket, Command]:
    if ticket_file.resolve() == answer_file.resolve():
        raise InputError("--ticket and --answer must be different files.")
    with as_machine_errors():
        answer_file.unlink(missing_ok=True)
    ticket = read_artifact(ticket_file, Ticket)
    command = read_command(ticket.comment_body)
    if command is None or command.verb not in verbs:
        raise InputError(f"The ticket {ticket_file} is for another step.")
    return ticket, command


def _run(ticket: Ticket, command: Command, operator: Operator, checkout: Path | None, listener: Listener) -> Answer:
    try:
        settings = gather(operator, {})
    except InputError as error:
        actions.log(str(error))
        note = "The job's log names the setting. The command and the script are not at fault."
        return Answer(ticket.key, "misconfigured", "No answer: the bot's own settings are wrong.", (note,))
    work = Execution(ticket, operator, settings, listener)
    folders: list[Path] = []

    def do() -> Answer:
        with as_machine_errors(), temporary_folder(Path(tempfile.gettempdir()).resolve()) as scratch:
            folders.append(folder := scratch / "script")
            folder.mkdir()
            return work.do(command, folder, checkout)

    answer = catch_as_answer(do, lambda: work.about)
    return without_paths(answer, replace(settings, dir=checkout), folders)


def _watch(ticket: Ticket, command: Command, operator: Operator, state: StateLocation) -> Answer:
    blank = Answer(ticket.key, "answered", "")
    answer = catch_as_answer(lambda: change_watch(ticket, command, operator, state), lambda: blank)
    if answer.ending == "failed":  # git's complaints name the runner's folders.
        return replace(answer, headline="The sweep was not changed.", notes=("The job's log shows why.",))
    return answer


def _status(answer: Answer) -> int:
    actions.log(answer.headline)
    return EXIT_STATUS[answer.ending]
