"""The command line."""

import json
import os
import signal
import sys
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bisectbot.api import bisect
from bisectbot.cli.progress import showing_progress
from bisectbot.errors import BisectbotError, InputError, machine_faults
from bisectbot.options import SPECS, dashed, variable
from bisectbot.report.result import SCHEMA
from bisectbot.report.text import bullet, columns
from bisectbot.words import count, plain

Command = Callable[..., int]
_SOURCES = ("pypi_only", "pypi_url", "torch_url", "nvidia_url", "find_links", "offline", "inherit", "envs", "cache_dir")
_PAIRING = ("package", "with_", "python", "cuda", *_SOURCES)
_RUNNING = ("timeout", "memory_limit", "fail_on", "any_failure", "metric", "steady", "fresh")


def _options(names: Collection[str]) -> Callable[[Command], Command]:
    """Flags from the one table of options. They pass through as text, and are checked where the header's are."""

    def decorate(command: Command) -> Command:
        for name, spec in reversed(list(SPECS.items())):
            if name in names:
                flag = f"--{dashed(name)}"
                shape: dict[str, Any] = {"metavar": spec.metavar, "multiple": spec.repeats}
                if not spec.metavar:
                    flag, shape = f"{flag}/--no-{dashed(name)}", {"default": None}
                command = click.option(flag, name, help=spec.help, **shape)(command)
        return command

    return decorate


def _output(kind: str, described: str) -> Callable[[Command], Command]:
    def check(_: click.Context, __: click.Parameter, text: str | None) -> Path | None:
        if not text:
            return None
        path = Path(text)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"--{kind}: cannot write to {path}.")
        return path

    help = f"Also write the result there, as {described}."
    return click.option(f"--{kind}", f"{kind}_file", metavar="FILE", envvar=variable(kind), callback=check, help=help)


def _spare(repro: str | None, *files: Path | None) -> None:
    paths = [Path(one).resolve() for one in (repro, *files) if one and not str(one).startswith("/dev/")]
    if len(set(paths)) < len(paths):
        raise InputError("The script, --json and --markdown must be different files.")


def _write(file: Path | None, text: str) -> None:
    if file:
        with machine_faults():
            file.write_text(text, encoding="utf-8")


def _as_json(report: Any) -> str:
    return json.dumps({"schema": SCHEMA, **asdict(report)}, indent=2) + "\n"


def _say(*lines: str) -> None:
    click.echo(plain("\n".join(lines)).replace("##[", "## ["))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="bisectbot")
def cli() -> None:
    """Find the torch, Torch-TensorRT or torchao build in which a bug appeared or was fixed.

    A POINT is a release (2.7.0), a date (2025-07-06), a nightly's version, `nightly` or `latest`.
    Every option is also a variable, such as BISECTBOT_TORCH_URL.
    """


@cli.command()
@click.argument("repro")
@click.argument("args", nargs=-1, metavar="[-- SCRIPT_ARGS]")
@_options(SPECS.keys() - {"args"})
@_output("json", "JSON")
@_output("markdown", "Markdown")
def run(repro: str, json_file: Path | None, markdown_file: Path | None, **given: Any) -> int:
    """Find where the script REPRO changed its behaviour.

    REPRO exits with 0 when all is well, and with 125 when a build cannot be tested. If --bad is older than
    --good, the search is for the fix. The same command resumes after an interruption.
    """
    _spare(repro, json_file, markdown_file)
    with showing_progress() as listener:
        result = bisect(repro, progress=listener, **given)
    try:
        _write(json_file, result.to_json())
        _write(markdown_file, result.to_markdown())
    finally:
        _say(result.to_text().rstrip())
    return 0 if result.status in ("found", "range") else 1


@cli.command()
@click.argument("repro")
@click.argument("args", nargs=-1, metavar="[-- SCRIPT_ARGS]")
@click.option("--at", metavar="POINT", multiple=True, required=True, envvar=variable("at"), help="Repeatable.")
@_options((*_PAIRING, *_RUNNING))
@_output("json", "JSON")
def check(repro: str, at: tuple[str, ...], json_file: Path | None, **given: Any) -> int:
    """Run the script REPRO at each point."""
    from bisectbot.job.checking import run_check

    _spare(repro, json_file)
    with showing_progress() as listener:
        report = run_check(repro, at, given, listener)
    rows = [
        (f"{report.package} {one.version}", one.outcome, count(one.runs, "run"), one.detail) for one in report.points
    ]
    _say(*columns(rows), *map(bullet, report.notes), f"Logs: {report.logs}")
    _write(json_file, _as_json(report))
    return 0 if all(one.outcome == "pass" for one in report.points) else 1


@cli.command()
@click.argument("repro", required=False)
@_options(("good", "bad", *_PAIRING))
@_output("json", "JSON")
def builds(repro: str | None, json_file: Path | None, **given: Any) -> int:
    """List the builds in a range with their pairings. Installs nothing."""
    from bisectbot.job.listing import list_builds

    _spare(repro, json_file)
    with showing_progress() as listener:
        report = list_builds(repro, given, listener)
    rows = [(report.package, "date", "python", "cuda", "paired with")]
    remarks: dict[str, list[str]] = {}
    for one in report.builds:
        shown = [name for name in one.packages if name != report.package and not name.endswith(("-libs", "-bindings"))]
        paired = ", ".join(f"{name} {one.packages[name]}" for name in shown)
        rows.append((one.version, one.date or "-", one.python or "-", one.cuda or "-", paired or "-"))
        if one.skip:
            remarks.setdefault(one.skip, []).append(one.version)
    skips = [f"Would be skipped: {', '.join(versions)}: {reason}." for reason, versions in remarks.items()]
    warnings = [warning for one in report.builds for warning in one.warnings]
    _say(*columns(rows), *map(bullet, (*report.notes, *warnings, *skips)))
    _write(json_file, _as_json(report))
    return 0


@cli.command()
@_options(_SOURCES)
def doctor(**given: Any) -> int:
    """Check the GPU, the driver, Pythons, indexes and disk."""
    from bisectbot.job.doctor import examine

    symptoms = examine(given)
    _say(*columns([(one.subject, one.state, one.detail) for one in symptoms]))
    return 3 if any(one.state == "failed" for one in symptoms) else 0


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = cli.main(prog_name="bisectbot", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = 2
    except BisectbotError as error:
        click.echo(f"bisectbot: {plain(str(error))}", err=True)
        status = error.exit_status
    except (click.Abort, KeyboardInterrupt):
        click.echo("bisectbot: interrupted. The same command goes on from here.", err=True)
        sys.stdout.flush()
        os._exit(130)  # A thread may be waiting on a stalled index, and Python would wait for it.
    sys.exit(status)
