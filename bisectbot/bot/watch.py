"""`/bisect watch` and `/bisect unwatch`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bisectbot.bot.answer import Answer
from bisectbot.bot.command import Command
from bisectbot.bot.event import Ticket
from bisectbot.bot.execute import origin
from bisectbot.bot.request import BotRequest, read_bot_request
from bisectbot.errors import InputError, MachineError
from bisectbot.sweep.branch import synced
from bisectbot.sweep.watched import unwatch, watch


@dataclass(frozen=True)
class StateLocation:
    """Where the sweep keeps its records."""

    folder: Path | None
    remote: str | None
    branch: str


def change_watch(ticket: Ticket, command: Command, operator: Mapping[str, object], state: StateLocation) -> Answer:
    if state.folder is None:
        note = "Whoever runs the bot can give it the sweep's folder, with `--state`."
        return Answer(ticket.key, "answered", "Nothing was changed: this installation has no sweep.", (note,))
    order = read_bot_request(ticket, command, operator) if command.verb == "watch" else None
    if order and (order.questions or order.script is None):
        raise InputError(" ".join(order.questions))
    try:
        with synced(state.folder, state.remote, state.branch):
            if order and order.script:
                watch(state.folder, ticket.issue, order.script, _options(order, operator), ticket.by)
            elif not unwatch(state.folder, ticket.issue, ticket.by):
                return Answer(ticket.key, "answered", "This issue is not watched.")
    except InputError as error:  # The branch or the remote, which are the operator's.
        raise MachineError(str(error)) from None
    if not order:
        return Answer(ticket.key, "answered", "This issue is no longer watched.")
    notes = (
        "The sweep runs this script on each new build, and comments here when it breaks or is fixed.",
        "Later edits to the issue never run. `/bisect watch` takes a new copy, and `/bisect unwatch` stops it.",
    )
    return Answer(ticket.key, "answered", "This issue is watched.", notes, script=order.script, origin=origin(order))


def _options(order: BotRequest, operator: Mapping[str, object]) -> dict[str, object]:
    package = order.stated("package", operator) or order.reading.package
    wanted = (*order.stated_requirements(operator), *order.read_requirements(operator))
    return {
        **order.command.options,
        "package": package,
        "with_": wanted or None,
        "args": order.stated("args", operator) or order.reading.args or None,
    }
