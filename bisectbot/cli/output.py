"""Prints results and progress, and writes output files."""

import contextlib
import json
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bisectbot.errors import InputError, as_machine_errors
from bisectbot.github.actions import escape_runner_commands
from bisectbot.progress import Listener, Progress
from bisectbot.report.result import SCHEMA
from bisectbot.text import count, plain

_STEP_DESCRIPTIONS = {
    "index": "reading the indexes",
    "resolve": "pairing",
    "download": "downloading",
    "install": "installing",
    "history": "reading the history in",
    "overlay": "overlaying",
    "load": "importing",
    "run": "running",
    "wait": "waiting for",
}


def require_distinct_paths(*files: str | Path | None) -> list[Path]:
    """Refuse to overwrite the script, or one output with another. Devices such as /dev/stdout may be repeated."""
    paths = [Path(file).resolve() for file in files if file and not str(file).startswith("/dev/")]
    if len(set(paths)) < len(paths):
        raise InputError("The script and the outputs, such as --json and --markdown, must be different files.")
    return paths


def write_output(file: Path | None, text: str, mode: str = "w") -> None:
    if file:
        with as_machine_errors(), file.open(mode, encoding="utf-8") as opened:
            opened.write(text)


def as_json(report: Any) -> str:
    return json.dumps({"schema": SCHEMA, **asdict(report)}, indent=2) + "\n"


def print_lines(*lines: str) -> None:
    """Print lines that may quote a repro, without anything that a terminal or a CI runner would act on."""
    click.echo(escape_runner_commands(plain("\n".join(lines))))


def _describe(event: Progress) -> str:
    if event.step == "note":
        return plain(event.detail)
    activity = " ".join(filter(None, [_STEP_DESCRIPTIONS.get(event.step), event.detail]))
    if event.steps_left and event.step != "outcome":
        activity += f"  [about {count(event.steps_left, 'step')} left]"
    return plain(f"{event.build}: {activity}")


@contextlib.contextmanager
def showing_progress() -> Iterator[Listener]:
    """Show progress on standard error: one live line on a terminal, and timestamped lines elsewhere."""
    started = time.monotonic()

    def print_line(event: Progress) -> None:
        minutes, seconds = divmod(int(time.monotonic() - started), 60)
        print(f"{minutes:2}:{seconds:02} {escape_runner_commands(_describe(event))}", file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield print_line
        return
    from rich import progress as rich  # rich is slow to import, and only a terminal needs it.
    from rich.console import Console

    columns = (rich.SpinnerColumn(), rich.TimeElapsedColumn(), rich.TextColumn("{task.description}", markup=False))
    with rich.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as live:
        task = live.add_task("", total=None)

        def show(event: Progress) -> None:
            if event.step in ("outcome", "note"):
                live.console.print(_describe(event), markup=False, highlight=False, emoji=False)
            else:
                live.update(task, description=_describe(event))

        yield show
