"""`bisectbot github`."""

import functools
import traceback
from pathlib import Path
from typing import Any

import click

from bisectbot.cli.shared import PAIRING, Command, flags
from bisectbot.errors import BisectbotError
from bisectbot.options import variable

_RUNNER = (
    *PAIRING,
    *("sandbox", "memory_limit", "process_limit", "data", "jobs", "timeout", "max_runs", "max_time"),
    *("commits", "repo", "newest", "fresh"),
)
_PATH = click.Path(path_type=Path, readable=False)

_event = click.option(
    "--event", type=_PATH, metavar="FILE", envvar="GITHUB_EVENT_PATH", help="Default: GITHUB_EVENT_PATH."
)
_ticket = click.option(
    "--ticket", type=_PATH, metavar="FILE", required=True, envvar=variable("ticket"), help="The authorised command."
)
_answer = click.option(
    "--answer", type=_PATH, metavar="FILE", required=True, envvar=variable("answer"), help="How the command ended."
)
_checkout = click.option(
    "--checkout",
    type=click.Path(path_type=Path, resolve_path=True),
    metavar="DIR",
    envvar=[variable("checkout"), "GITHUB_WORKSPACE"],
    help="The default branch, for pytest ids. Default: GITHUB_WORKSPACE.",
)


def _state(command: Command) -> Command:
    for name, metavar, default, help in (
        ("state_branch", "NAME", "bisectbot-state", "The branch that holds the state."),
        ("state_remote", "URL", None, "The git repository that holds the state. Default: keep it local."),
        ("state", "DIR", None, "The sweep's state, for `/bisect watch`."),
    ):
        flag = "--" + name.replace("_", "-")
        command = click.option(flag, metavar=metavar, default=default, envvar=variable(name), help=help)(command)
    return command


def _step(command: Command) -> Command:
    """Whatever a step has to say goes through `log`, since part of it may be a stranger's."""

    @functools.wraps(command)
    def guarded(**given: Any) -> int:
        from bisectbot.bot.event import Ignored
        from bisectbot.github.actions import as_a_step, log

        try:
            with as_a_step():
                status = command(**given)
        except Ignored as reason:
            log(f"Nothing to run: {reason}.")
            return 0
        except BisectbotError as error:
            log(str(error))
            return error.exit_status
        except Exception:
            log(traceback.format_exc())
            return 3
        if status == 130:
            raise KeyboardInterrupt
        return status

    return guarded


@click.group()
def github() -> None:
    """Answer `/bisect` under a GitHub issue.

    The token is GITHUB_TOKEN or GH_TOKEN, and the server GITHUB_API_URL. BISECTBOT_LOGIN is the bot's login, by
    default github-actions[bot].
    """


@github.command()
@_event
@_checkout
@_state
@flags(_RUNNER)
@_step
def handle(
    event: Path | None,
    checkout: Path | None,
    state: str | None,
    state_remote: str | None,
    state_branch: str,
    **operator: Any,
) -> int:
    """Authorise, bisect and report in one process."""
    from bisectbot.bot import steps
    from bisectbot.bot.watch import StateLocation

    return steps.handle(
        event, operator, checkout, StateLocation(Path(state) if state else None, state_remote, state_branch)
    )


@github.command()
@_event
@_ticket
@flags(("package",))
@_step
def authorise(event: Path | None, ticket: Path, **operator: Any) -> int:
    """Check the commenter, and write a ticket if there is anything to run."""
    from bisectbot.bot import steps

    return steps.authorise(event, operator, ticket)


@github.command()
@_ticket
@_answer
@_checkout
@flags(_RUNNER)
@_step
def bisect(ticket: Path, answer: Path, checkout: Path | None, **operator: Any) -> int:
    """Run a ticket's search or check, and write the answer. It takes no token."""
    from bisectbot.bot import steps

    return steps.bisect(ticket, answer, operator, checkout)


@github.command()
@_ticket
@_answer
@_state
@flags(("package",))
@_step
def watch(
    ticket: Path, answer: Path, state: str | None, state_remote: str | None, state_branch: str, **operator: Any
) -> int:
    """Carry out a ticket's watch or unwatch, and write the answer."""
    from bisectbot.bot import steps
    from bisectbot.bot.watch import StateLocation

    return steps.watch(
        ticket, answer, operator, StateLocation(Path(state) if state else None, state_remote, state_branch)
    )


@github.command()
@_event
@_answer
@click.option(
    "--job-result", metavar="RESULT", envvar=variable("job_result"), help="failure or cancelled, as Actions has it."
)
@_step
def report(event: Path | None, answer: Path, job_result: str | None) -> int:
    """Edit the command's comment into the answer, or say why there is none."""
    from bisectbot.bot import steps

    return steps.report(event, answer, job_result)
