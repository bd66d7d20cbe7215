"""Carries out `/bisect watch` and `/bisect unwatch`, which add an issue's script to the sweep and remove it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bisectbot.bot.answer import Answer, error_answer
from bisectbot.bot.artifacts import Ticket
from bisectbot.bot.command import Command
from bisectbot.bot.request import BotRequest, read_bot_request
from bisectbot.errors import InputError, MachineError
from bisectbot.options.layers import OptionLayers, OptionValues
from bisectbot.sweep.branch import synced
from bisectbot.sweep.watched import unwatch, watch

_WATCH_NOTES = (
    "The sweep runs this script on each new build, and comments here when it breaks or is fixed.",
    "Later edits to the issue never run. `/bisect watch` takes a new copy, and `/bisect unwatch` stops it.",
)


@dataclass(frozen=True)
class StateLocation:
    """Where the sweep keeps its state: a folder, and optionally a git branch that the folder is synced with."""

    folder: Path
    remote: str | None
    branch: str


def change_watch(ticket: Ticket, command: Command, operator: OptionValues, state: StateLocation | None) -> Answer:
    """An error or a cancellation becomes an answer too."""
    if state is None:
        note = "Whoever runs the bot can give it the sweep's folder, with `--state`."
        return Answer(ticket.reply_key, "answered", "Nothing was changed: this installation has no sweep.", (note,))
    try:
        if command.verb == "unwatch":
            return _unwatch(ticket, state)
        with _operator_at_fault():  # The operator's options are parsed alone first, to tell whose mistake it is.
            OptionLayers(flags=operator).requirements()
        return _watch(ticket, read_bot_request(ticket, command, operator), state)
    except (Exception, KeyboardInterrupt) as error:
        answer = error_answer(error, Answer(ticket.reply_key))
    if answer.ending == "failed":  # git's errors name the runner's folders, so they stay in the log.
        return replace(answer, headline="The sweep was not changed.", notes=("The job's log shows why.",))
    return answer


def _watch(ticket: Ticket, request: BotRequest, state: StateLocation) -> Answer:
    script = request.require_script()
    with _operator_at_fault(), synced(state.folder, state.remote, state.branch):
        watch(state.folder, ticket.issue, script, _options_to_store(request), ticket.by)
    headline = "This issue is watched."
    return Answer(ticket.reply_key, "answered", headline, _WATCH_NOTES, script=script, origin=request.script_origin)


def _unwatch(ticket: Ticket, state: StateLocation) -> Answer:
    with _operator_at_fault(), synced(state.folder, state.remote, state.branch):
        was_watched = unwatch(state.folder, ticket.issue, ticket.by)
    headline = "This issue is no longer watched." if was_watched else "This issue is not watched."
    return Answer(ticket.reply_key, "answered", headline)


@contextlib.contextmanager
def _operator_at_fault() -> Iterator[None]:
    """The commenter cannot mend the operator's options, branch or remote, so an error in those fails the job."""
    try:
        yield
    except InputError as error:
        raise MachineError(str(error)) from None


def _options_to_store(request: BotRequest) -> dict[str, object]:
    """The commenter's options, and those that the sweep could not work out without the issue's text."""
    return {
        **request.options.command,
        "package": request.options.get("package") or request.issue.package,
        "with_": (*request.options.requirements(), *request.issue_requirements()) or None,
        "args": request.options.get("args") or request.issue.args or None,
    }
