"""The `bisectbot github` commands, which parse their flags and call `bot/steps.py`.

The bot is imported inside each command, so that other commands and `--help` do not wait for PyGithub to load.
"""

import functools
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bisectbot.cli.flags import ENVIRONMENT_OPTIONS, CommandFunction, option_flags
from bisectbot.errors import BisectbotError
from bisectbot.github.actions import log, running_as_step
from bisectbot.options import variable

if TYPE_CHECKING:
    from bisectbot.bot.watch import StateLocation

_OPERATOR_OPTIONS = (
    *ENVIRONMENT_OPTIONS,
    *("sandbox", "memory_limit", "process_limit", "data", "jobs", "timeout", "max_runs", "max_time"),
    *("commits", "repo", "newest", "fresh"),
)
_PATH = click.Path(path_type=Path, readable=False)

_event_option = click.option(
    "--event", type=_PATH, metavar="FILE", envvar="GITHUB_EVENT_PATH", help="Default: GITHUB_EVENT_PATH."
)
_ticket_option = click.option(
    "--ticket", type=_PATH, metavar="FILE", required=True, envvar=variable("ticket"), help="The authorised command."
)
_answer_option = click.option(
    "--answer", type=_PATH, metavar="FILE", required=True, envvar=variable("answer"), help="How the command ended."
)
_checkout_option = click.option(
    "--checkout",
    type=click.Path(path_type=Path, resolve_path=True),
    metavar="DIR",
    envvar=[variable("checkout"), "GITHUB_WORKSPACE"],
    help="The default branch, for pytest ids. Default: GITHUB_WORKSPACE.",
)


def _state_options(command: CommandFunction) -> CommandFunction:
    for name, metavar, default, help in (
        ("state_branch", "NAME", "bisectbot-state", "The branch that holds the state."),
        ("state_remote", "URL", None, "The git repository that holds the state. Default: keep it local."),
        ("state", "DIR", None, "The sweep's state, for `/bisect watch`."),
    ):
        flag = "--" + name.replace("_", "-")
        command = click.option(flag, metavar=metavar, default=default, envvar=variable(name), help=help)(command)
    return command


def _state_location(folder: str | None, remote: str | None, branch: str) -> "StateLocation | None":
    from bisectbot.bot.watch import StateLocation

    return StateLocation(Path(folder), remote, branch) if folder else None


def _actions_step(command: CommandFunction) -> CommandFunction:
    """Turn errors into exit statuses. They are printed with `log`, because they may quote untrusted text."""

    @functools.wraps(command)
    def run_step(**arguments: Any) -> int:
        from bisectbot.bot.event import NothingToRun

        try:
            with running_as_step():
                status = command(**arguments)
        except NothingToRun as reason:
            log(f"Nothing to run: {reason}.")
            return 0
        except BisectbotError as error:
            log(str(error))
            return error.exit_status
        except Exception:
            log(traceback.format_exc())
            return 3
        if status == 130:
            raise KeyboardInterrupt  # After a cancellation, main() must exit without waiting for threads.
        return status

    return run_step


@click.group()
def github() -> None:
    """Answer `/bisect` under a GitHub issue.

    The token is read from GITHUB_TOKEN or GH_TOKEN, and the server from GITHUB_API_URL. BISECTBOT_LOGIN is the bot's
    login, by default github-actions[bot].
    """


@github.command()
@_event_option
@_checkout_option
@_state_options
@option_flags(_OPERATOR_OPTIONS)
@_actions_step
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

    return steps.handle(event, operator, checkout, _state_location(state, state_remote, state_branch))


@github.command()
@_event_option
@_ticket_option
@option_flags(("package",))
@_actions_step
def authorise(event: Path | None, ticket: Path, **operator: Any) -> int:
    """Check the commenter, and write a ticket if there is anything to run."""
    from bisectbot.bot import steps

    return steps.authorise(event, operator, ticket)


@github.command()
@_ticket_option
@_answer_option
@_checkout_option
@option_flags(_OPERATOR_OPTIONS)
@_actions_step
def bisect(ticket: Path, answer: Path, checkout: Path | None, **operator: Any) -> int:
    """Run a ticket's search or check, and write the answer. It takes no token."""
    from bisectbot.bot import steps

    return steps.bisect(ticket, answer, operator, checkout)


@github.command()
@_ticket_option
@_answer_option
@_state_options
@option_flags(("package",))
@_actions_step
def watch(
    ticket: Path, answer: Path, state: str | None, state_remote: str | None, state_branch: str, **operator: Any
) -> int:
    """Carry out a ticket's watch or unwatch, and write the answer."""
    from bisectbot.bot import steps

    return steps.watch(ticket, answer, operator, _state_location(state, state_remote, state_branch))


@github.command()
@_event_option
@_answer_option
@click.option(
    "--job-result", metavar="RESULT", envvar=variable("job_result"), help="The previous job's result in Actions."
)
@_actions_step
def report(event: Path | None, answer: Path, job_result: str | None) -> int:
    """Edit the command's comment into the answer, or say why there is none."""
    from bisectbot.bot import steps

    return steps.report(event, answer, job_result)
