"""The subcommands of `bisectbot github`. Each takes that command's flags, and returns an exit status.

A workflow runs them as separate jobs, so that the machine that runs the script has no token:

    event -> authorise -> ticket -> bisect or watch -> answer -> report -> comment
"""

import os
from pathlib import Path
from typing import NamedTuple

from bisectbot.bot.answer import EXIT_STATUS, Answer, error_answer
from bisectbot.bot.artifacts import read_event
from bisectbot.bot.execute import execute
from bisectbot.bot.reply import render_answer
from bisectbot.github.actions import log, log_progress
from bisectbot.github.client import take_token
from bisectbot.progress import Listener

_WATCH_VERBS = ("watch", "unwatch")
_SECONDS_AFTER_CANCEL = 3.0
_WATCH_NOTES = (
    "The sweep runs this script on each new build, and comments here when it breaks or is fixed.",
    "Later edits to the issue never run. `/bisect watch` takes a new copy, and `/bisect unwatch` stops it.",
)


class StateLocation(NamedTuple):
    """Where the sweep keeps its state: a folder, and optionally a git branch that the folder is synced with."""

    folder: Path
    remote: str | None
    branch: str


def handle(
    event: Path | None,
    checkout: Path | None,
    state: StateLocation | None = None,
    listener: Listener = log_progress,
    **operator: object,
) -> int:
    ticket = read_event(event)
    thread, command = _accept_command(ticket, operator)
    try:
        if command.verb in _WATCH_VERBS:
            os.environ["GITHUB_TOKEN"] = thread.client.token  # git needs it, and no repro runs meanwhile.
            answer = _change_watch(ticket, command, operator, state)
        else:
            answer = execute(ticket, command, operator, checkout, listener)
    except KeyboardInterrupt as error:
        answer = error_answer(error, Answer(ticket.reply_key, "answered", ""))
    take_token()
    _post_reply(thread, ticket, render_answer(answer), cancelled=answer.ending == "cancelled")
    log(answer.headline)
    return EXIT_STATUS[answer.ending]
