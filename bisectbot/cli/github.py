"""The `bisectbot github` commands, which parse their flags and call `bot/steps.py`.

The bot is imported only when a step runs, so that other commands and `--help` do not wait for PyGithub to load.
"""

import traceback
from pathlib import Path
from typing import Any

import click

from bisectbot.cli.flags import ENVIRONMENT_OPTIONS, CommandFunction, option_flags
from bisectbot.errors import BisectbotError
from bisectbot.github.actions import log, running_as_step
from bisectbot.options import variable

_OPERATOR_OPTIONS = (
    *ENVIRONMENT_OPTIONS,
    *("sandbox", "memory_limit", "process_limit", "data", "jobs", "timeout", "max_runs", "max_time"),
    *("commits", "repo", "newest", "fresh"),
)
_PATH = click.Path(path_type=Path, readable=False)

_event_option = click.option(
    "--event", "event_file", type=_PATH, metavar="FILE", envvar="GITHUB_EVENT_PATH", help="Default: GITHUB_EVENT_PATH."
)
_ticket_option = click.option(
    "--ticket",
    "ticket_file",
    type=_PATH,
    metavar="FILE",
    required=True,
    envvar=variable("ticket"),
    help="The authorised command.",
)
_answer_option = click.option(
    "--answer",
    "answer_file",
    type=_PATH,
    metavar="FILE",
    required=True,
    envvar=variable("answer"),
    help="How the command ended.",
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


def _run_step(name: str, flags: dict[str, Any]) -> int:
    """Turn errors into exit statuses. They are printed with `log`, because they may quote untrusted text."""
    from bisectbot.bot import steps
    from bisectbot.bot.artifacts import NothingToRun
    from bisectbot.bot.watch_issue import StateLocation

    if "state" in flags:
        folder, remote, branch = flags["state"], flags.pop("state_remote"), flags.pop("state_branch")
        flags["state"] = StateLocation(Path(folder), remote, branch) if folder else None
    try:
        with running_as_step():
            status: int = getattr(steps, name)(**flags)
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
def handle(**flags: Any) -> int:
    """Authorise, bisect and report in one process."""
    return _run_step("handle", flags)


@github.command()
@_event_option
@_ticket_option
@option_flags(("package",))
def authorise(**flags: Any) -> int:
    """Check the commenter, and write a ticket if there is anything to run."""
    return _run_step("authorise", flags)


@github.command()
@_ticket_option
@_answer_option
@_checkout_option
@option_flags(_OPERATOR_OPTIONS)
def bisect(**flags: Any) -> int:
    """Run a ticket's search or check, and write the answer. It takes no token."""
    return _run_step("bisect", flags)


@github.command()
@_ticket_option
@_answer_option
@_state_options
@option_flags(("package",))
def watch(**flags: Any) -> int:
    """Carry out a ticket's watch or unwatch, and write the answer."""
    return _run_step("watch", flags)


@github.command()
@_event_option
@_answer_option
@click.option(
    "--job-result", metavar="RESULT", envvar=variable("job_result"), help="The previous job's result in Actions."
)
def report(**flags: Any) -> int:
    """Edit the command's comment into the answer, or say why there is none."""
    return _run_step("report", flags)
