"""The flags of `bisectbot sweep`, and the writing of its reports."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bisectbot.cli.flags import ENVIRONMENT_OPTIONS, RUN_OPTIONS, Decorator, option_flags, output_option
from bisectbot.cli.output import print_lines, require_distinct_paths, showing_progress, write_output
from bisectbot.errors import InputError
from bisectbot.options import SPECS, values, variable

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_MERGE_HELP = "Add a shard's state, or a folder of them. Repeatable."


def _option(name: str, metavar: str, parse: Callable[[object], object], help: str, **settings: Any) -> Decorator:
    def callback(_: click.Context, __: click.Parameter, text: str | None) -> object:
        return None if text is None else values.parse_value(parse, text, f"--{name}")

    return click.option(f"--{name}", metavar=metavar, envvar=variable(name), help=help, callback=callback, **settings)


def _switch(name: str, default: bool | None, help: str) -> Decorator:
    return click.option(f"--{name}/--no-{name}", default=default, envvar=variable(name), help=help)


def _as_shard(value: object) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", str(value).strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("must read I/N, with I from 1 to N")
    return int(match[1]), int(match[2])


def _as_fraction(value: object) -> float:
    text = values.matching(r"[0-9]{1,6}(\.[0-9]+)?%?", "a percentage, such as 5")(value)
    return float(text.removesuffix("%")) / 100


def _as_state(value: object) -> Path:
    return values.as_folder(value) if values.as_path(value).exists() else values.as_path(value)


@click.command()
@click.argument("folder", metavar="DIR", type=_FOLDER, required=False)
@_option("state", "DIR", _as_state, "Where the sweeps' records are kept.", required=True)
@_switch("comment", False, "Comment on each repro's issue, once for each change.")
@_option("at", "POINT", values.as_point, "Sweep this build. Default: the newest.")
@_option("shard", "I/N", _as_shard, "Run the I-th of N shares of the repros.", default="1/1")
@_option("max-time", "SECONDS", values.as_seconds, "Leave bisections for the next sweep after this long.")
@_option("issue", "OWNER/REPO#N", values.as_issue, "The issue for broken nightlies and for repros with no issue.")
@_option("tolerance", "PERCENT", _as_fraction, "Bisect a metric that moves by more. Default: 10.", default="10")
@_switch("run", None, "With --no-run, only comment and report. Default: run, unless merging.")
@click.option("--merge", metavar="DIR", type=_FOLDER, multiple=True, envvar=variable("merge"), help=_MERGE_HELP)
@_option("state-remote", "URL|NAME", values.as_text, "Keep the state in a branch of this git repository.")
@_option("state-branch", "NAME", values.as_text, "Default: bisectbot-state.")
@_switch("push", True, "With --no-push, the branch is only read.")
@output_option("page", "HTML, in place of index.html in the state")
@output_option("markdown", "Markdown")
@output_option("junit", "JUnit XML")
@output_option("json", "JSON")
@option_flags((*ENVIRONMENT_OPTIONS, *RUN_OPTIONS, "max_runs"))
def sweep(markdown_file: Path | None, junit_file: Path | None, json_file: Path | None, **flags: Any) -> int:
    """Run the repros in DIR, and the watched issues, on the newest build.

    A repro whose outcome has changed since the last sweep is confirmed and bisected. The first sweep sets the
    baseline. The exit status is 1 only for a new regression. --cmd adds a command to the repros.
    """
    from bisectbot.sweep.report import SweepReport
    from bisectbot.sweep.run import SweepOptions, run_sweep

    output_paths = require_distinct_paths(flags["page_file"], markdown_file, junit_file, json_file)
    if any(path.suffix == ".py" for path in output_paths):
        raise InputError("--page, --markdown, --junit and --json must not name a script.")
    given = {name: flags.pop(name) for name in SPECS if name in flags}
    if flags["run"] is None:
        flags["run"] = not flags["merge"]

    def deliver(report: SweepReport) -> None:
        print_lines(report.to_text())
        write_output(markdown_file, report.to_markdown())
        write_output(junit_file, report.to_junit())
        write_output(json_file, report.to_json())
        step_summary = os.environ.get("GITHUB_STEP_SUMMARY")
        if step_summary and Path(step_summary).resolve() not in output_paths:
            write_output(Path(step_summary), report.to_markdown(), mode="a")

    with showing_progress() as listener:
        return run_sweep(SweepOptions(**flags), given, listener, deliver).exit_status
