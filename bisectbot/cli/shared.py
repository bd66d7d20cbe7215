"""Flags and output that the commands have in common."""

import json
import os
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bisectbot.errors import InputError, as_machine_errors
from bisectbot.options import SPECS, dashed, variable
from bisectbot.report.result import SCHEMA
from bisectbot.text import plain

Command = Callable[..., int]
SOURCES = (
    "pypi_only",
    "pypi_url",
    "torch_url",
    "nvidia_url",
    "find_links",
    "offline",
    "inherit",
    "envs",
    "cache_dir",
    "cache_limit",
)
PAIRING = ("package", "with_", "python", "cuda", "commits", "repo", *SOURCES)
CONFINING = ("sandbox", "allow_network", "untrusted", "memory_limit", "process_limit")
NEEDS = ("cmd", "dir", "setup", "env", "data", "gpus")
RUNNING = (*CONFINING, *NEEDS, "jobs", "timeout", "fail_on", "any_failure", "metric", "steady", "fresh")


def flags(names: Collection[str]) -> Callable[[Command], Command]:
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


def output(kind: str, described: str) -> Callable[[Command], Command]:
    def check(_: click.Context, __: click.Parameter, text: str | None) -> Path | None:
        if not text:
            return None
        path = Path(text)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"--{kind}: cannot write to {path}.")
        return path

    help = f"Also write the result there, as {described}."
    return click.option(f"--{kind}", f"{kind}_file", metavar="FILE", envvar=variable(kind), callback=check, help=help)


def require_distinct_paths(repro: str | None, *files: Path | None) -> None:
    paths = [Path(one).resolve() for one in (repro, *files) if one and not str(one).startswith("/dev/")]
    if len(set(paths)) < len(paths):
        raise InputError("The script, --json and --markdown must be different files.")


def write(file: Path | None, text: str) -> None:
    if file:
        with as_machine_errors():
            file.write_text(text, encoding="utf-8")


def as_json(report: Any) -> str:
    return json.dumps({"schema": SCHEMA, **asdict(report)}, indent=2) + "\n"


def say(*lines: str) -> None:
    click.echo(plain("\n".join(lines)).replace("##[", "## ["))
