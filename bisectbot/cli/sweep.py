"""The flags of `bisectbot sweep`, and the writing of its reports."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bisectbot.cli.progress import showing_progress
from bisectbot.cli.shared import (
    ENVIRONMENT_OPTIONS,
    RUN_OPTIONS,
    CommandFunction,
    option_flags,
    output_option,
    print_lines,
    write_output,
)
from bisectbot.errors import InputError, as_machine_errors
from bisectbot.options import gather, values, variable

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def _option(
    name: str, help: str, parse: Callable[[object], object] | None = None, **settings: Any
) -> Callable[[CommandFunction], CommandFunction]:
    """A flag that only the sweep has. `parse` raises `ValueError` for a bad value."""

    def callback(_: click.Context, __: click.Parameter, text: object) -> object:
        try:
            return parse(text) if parse and text is not None else text
        except ValueError as error:
            raise InputError(f"--{name}: {text!r} {error}.") from None

    flag = f"--{name}/--no-{name}" if settings.get("is_flag") else f"--{name}"
    return click.option(flag, envvar=variable(name.replace("-", "_")), help=help, callback=callback, **settings)


def _parse_shard(value: object) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", str(value).strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("must read I/N, with I from 1 to N")
    return int(match[1]), int(match[2])


def _parse_tolerance(value: object) -> float:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?%?", text):
        raise ValueError("must be a percentage, such as 5")
    return float(text.removesuffix("%")) / 100


def _parse_state(value: object) -> Path:
    path = values.as_path(value)
    if path.exists() and not path.is_dir():
        raise ValueError("is not a folder")
    return path


@click.command()
@click.argument("folder", metavar="DIR", type=_FOLDER, required=False)
@_option("state", "Where the sweeps' records are kept.", _parse_state, metavar="DIR", required=True)
@_option("comment", "Comment on each repro's issue, once for each change.", is_flag=True, default=False)
@_option("at", "Sweep this build. Default: the newest.", values.as_point, metavar="POINT")
@_option("shard", "Run the I-th of N shares of the repros.", _parse_shard, metavar="I/N", default="1/1")
@_option("max-time", "Leave bisections for the next sweep after this long.", values.as_seconds, metavar="SECONDS")
@_option(
    "issue", "The issue for broken nightlies and for repros with no issue.", values.as_issue, metavar="OWNER/REPO#N"
)
@_option(
    "tolerance",
    "Bisect a metric that moves by more than this. Default: 10.",
    _parse_tolerance,
    metavar="PERCENT",
    default="10",
)
@_option("run", "With --no-run, only comment and report. Default: run, unless merging.", is_flag=True, default=None)
@_option("merge", "Add a shard's state, or a folder of them. Repeatable.", metavar="DIR", type=_FOLDER, multiple=True)
@_option("state-remote", "Keep the state in a branch of this git repository.", values.as_text, metavar="URL|NAME")
@_option("state-branch", "Default: bisectbot-state.", values.as_text, metavar="NAME")
@_option("push", "With --no-push, the branch is only read.", is_flag=True, default=True)
@output_option("page", "HTML, in place of index.html in the state")
@output_option("markdown", "Markdown")
@output_option("junit", "JUnit XML")
@output_option("json", "JSON")
@option_flags((*ENVIRONMENT_OPTIONS, *RUN_OPTIONS, "commits", "repo", "max_runs"))
def sweep(folder: Path | None, state: Path, **given: Any) -> int:
    """Run the repros in DIR, and the watched issues, on the newest build.

    A repro whose outcome has changed since the last sweep is confirmed and bisected. The first sweep sets the
    baseline. The exit status is 1 only for a new regression. --cmd adds a command to the repros.
    """
    # These imports are slow, and the other commands should not wait for them.
    from bisectbot.sweep.branch import DEFAULT_BRANCH, synced
    from bisectbot.sweep.report import SweepReport
    from bisectbot.sweep.run import SweepOptions, run_sweep

    files = {kind: given.pop(f"{kind}_file") for kind in ("page", "markdown", "junit", "json")}
    output_paths = [file.resolve() for file in files.values() if file and not str(file).startswith("/dev/")]
    if len(set(output_paths)) < len(output_paths) or any(path.suffix == ".py" for path in output_paths):
        raise InputError("--page, --markdown, --junit and --json must be different files, and none a script.")
    remote, branch, push, run = (given.pop(name) for name in ("state_remote", "state_branch", "push", "run"))
    if branch and not remote:
        remote = "origin"
    sweep_flags = {name: given.pop(name) for name in ("at", "shard", "merge", "comment", "issue", "tolerance")}
    if run is None:
        run = not sweep_flags["merge"]
    options = SweepOptions(folder, state, _repro_options(given, folder), run=run, page=files["page"], **sweep_flags)

    def deliver(report: SweepReport) -> None:
        print_lines(report.to_text())
        write_output(files["markdown"], report.to_markdown())
        write_output(files["junit"], report.to_junit())
        write_output(files["json"], report.to_json())
        step_summary = os.environ.get("GITHUB_STEP_SUMMARY")
        if step_summary and Path(step_summary).resolve() not in output_paths:
            with as_machine_errors(), Path(step_summary).open("a", encoding="utf-8") as file:
                file.write(report.to_markdown())

    with synced(state, remote, branch or DEFAULT_BRANCH, push=push), showing_progress() as listener:
        return run_sweep(options, listener, deliver).exit_status


def _repro_options(given: dict[str, Any], folder: Path | None) -> dict[str, Any]:
    """Check the flags that apply to every repro, and add the sweep's defaults."""
    given = dict(given)
    if not given["sandbox"] and not os.environ.get(variable("sandbox")):
        given["sandbox"] = "auto"
    options = gather(given, {})
    if not options.cmd and not folder:
        raise InputError("Name a folder of repros, or give --cmd.")
    # A variable would apply to every repro. These are turned into flags, which can be withheld from watched scripts.
    for name, value in (("env", dict(options.env)), ("data", options.data), ("setup", options.setup)):
        if os.environ.pop(variable(name), None):
            given[name] = value
    return given
