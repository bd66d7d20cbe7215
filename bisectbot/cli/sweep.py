"""`bisectbot sweep`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bisectbot.cli.progress import showing_progress
from bisectbot.cli.shared import PAIRING, RUNNING, Command, flags, output, say, write
from bisectbot.errors import InputError, as_machine_errors
from bisectbot.options import values, variable

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def _own(
    name: str, help: str, parse: Callable[[object], object] | None = None, **shape: Any
) -> Callable[[Command], Command]:
    def check(_: click.Context, __: click.Parameter, text: object) -> object:
        try:
            return parse(text) if parse and text is not None else text
        except ValueError as error:
            raise InputError(f"--{name}: {text!r} {error}.") from None

    flag = f"--{name}/--no-{name}" if shape.get("is_flag") else f"--{name}"
    return click.option(flag, envvar=variable(name.replace("-", "_")), help=help, callback=check, **shape)


def _shard(value: object) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", str(value).strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("must read I/N, with I from 1 to N")
    return int(match[1]), int(match[2])


def _tolerance(value: object) -> float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?%?", text := str(value).strip()):
        raise ValueError("must be a percentage, such as 5")
    return float(text.removesuffix("%")) / 100


def _state(value: object) -> Path:
    if (path := values.as_path(value)).exists() and not path.is_dir():
        raise ValueError("is not a folder")
    return path


@click.command()
@click.argument("folder", metavar="DIR", type=_FOLDER, required=False)
@_own("state", "Where the sweeps' records are kept.", _state, metavar="DIR", required=True)
@_own("comment", "Tell each repro's issue of each change, once.", is_flag=True, default=False)
@_own("at", "Sweep this build. Default: the newest.", values.as_point, metavar="POINT")
@_own("shard", "Run the I-th of N shares of the repros.", _shard, metavar="I/N", default="1/1")
@_own("max-time", "Leave bisections for the next sweep after this long.", values.as_seconds, metavar="SECONDS")
@_own(
    "issue", "Where to tell of broken nightlies, and of repros with no issue.", values.as_issue, metavar="OWNER/REPO#N"
)
@_own("tolerance", "How far a metric may move unexamined. Default: 10.", _tolerance, metavar="PERCENT", default="10")
@_own("run", "With --no-run, only comment and report. Default: run, unless merging.", is_flag=True, default=None)
@_own("merge", "Add a shard's state, or a folder of them. Repeatable.", metavar="DIR", type=_FOLDER, multiple=True)
@_own("state-remote", "Keep the state in a branch of this git repository.", values.as_text, metavar="URL|NAME")
@_own("state-branch", "Default: bisectbot-state.", values.as_text, metavar="NAME")
@_own("push", "With --no-push, the branch is only read.", is_flag=True, default=True)
@output("page", "HTML, in place of index.html in the state")
@output("markdown", "Markdown")
@output("junit", "JUnit XML")
@output("json", "JSON")
@flags((*PAIRING, *RUNNING, "commits", "repo", "max_runs"))
def sweep(folder: Path | None, state: Path, **given: Any) -> int:
    """Run the repros in DIR, and the watched issues, on the newest build.

    A repro whose outcome has changed since the last sweep is confirmed and bisected. The first sweep sets the
    baseline. The exit status is 1 only for a new regression. --cmd adds a command to the repros.
    """
    from bisectbot.options import gather
    from bisectbot.sweep.branch import DEFAULT_BRANCH, synced
    from bisectbot.sweep.report import SweepReport
    from bisectbot.sweep.run import SweepOptions, run_sweep

    files = {kind: given.pop(f"{kind}_file") for kind in ("page", "markdown", "junit", "json")}
    named = [file.resolve() for file in files.values() if file and not str(file).startswith("/dev/")]
    if len(set(named)) < len(named) or any(file.suffix == ".py" for file in named):
        raise InputError("--page, --markdown, --junit and --json must be different files, and none a script.")
    remote, branch, push, run = (given.pop(name) for name in ("state_remote", "state_branch", "push", "run"))
    if branch and not remote:
        remote = "origin"
    own = {name: given.pop(name) for name in ("at", "shard", "merge", "comment", "issue", "tolerance")}
    if not given["sandbox"] and not os.environ.get(variable("sandbox")):
        given["sandbox"] = "auto"
    options = gather(given, {})
    if not options.cmd and not folder:
        raise InputError("Name a folder of repros, or give --cmd.")
    # As flags, these can be kept from watched scripts.
    for name, value in (("env", dict(options.env)), ("data", options.data), ("setup", options.setup)):
        if os.environ.pop(variable(name), None):
            given[name] = value
    orders = SweepOptions(folder, state, given, run=not own["merge"] if run is None else run, page=files["page"], **own)

    def deliver(tidings: SweepReport) -> None:
        say(tidings.to_text())
        write(files["markdown"], tidings.to_markdown())
        write(files["junit"], tidings.to_junit())
        write(files["json"], tidings.to_json())
        summary = os.environ.get("GITHUB_STEP_SUMMARY")
        if summary and Path(summary).resolve() not in named:
            with as_machine_errors(), Path(summary).open("a", encoding="utf-8") as file:
                file.write(tidings.to_markdown())

    with synced(state, remote, branch or DEFAULT_BRANCH, push=push), showing_progress() as listener:
        return run_sweep(orders, listener, deliver).exit_status
