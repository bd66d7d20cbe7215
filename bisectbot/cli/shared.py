"""The flags and the output functions that several commands share."""

import json
import os
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bisectbot.errors import InputError, as_machine_errors
from bisectbot.github.actions import escape_runner_commands
from bisectbot.options import SPECS, dashed, variable
from bisectbot.report.result import SCHEMA
from bisectbot.text import plain

CommandFunction = Callable[..., int]

# These groups of options say where wheels come from, what goes into an environment, and how a repro is run.
WHEEL_SOURCE_OPTIONS = (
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
ENVIRONMENT_OPTIONS = ("package", "with_", "python", "cuda", "commits", "repo", *WHEEL_SOURCE_OPTIONS)
_SANDBOX_OPTIONS = ("sandbox", "allow_network", "untrusted", "memory_limit", "process_limit")
_REPRO_OPTIONS = ("cmd", "dir", "setup", "env", "data", "gpus")
_BUG_OPTIONS = ("fail_on", "any_failure", "metric")
RUN_OPTIONS = (*_SANDBOX_OPTIONS, *_REPRO_OPTIONS, *_BUG_OPTIONS, "jobs", "timeout", "steady", "fresh")


def option_flags(names: Collection[str]) -> Callable[[CommandFunction], CommandFunction]:
    """A decorator that adds a flag for each of these options. Values stay text until `gather` checks them."""

    def decorate(command: CommandFunction) -> CommandFunction:
        for name, spec in reversed(list(SPECS.items())):
            if name not in names:
                continue
            flag = dashed(name)
            if spec.metavar:
                option = click.option(f"--{flag}", name, help=spec.help, metavar=spec.metavar, multiple=spec.repeats)
            else:
                option = click.option(f"--{flag}/--no-{flag}", name, help=spec.help, default=None)
            command = option(command)
        return command

    return decorate


def output_option(kind: str, description: str) -> Callable[[CommandFunction], CommandFunction]:
    """A decorator that adds a flag such as `--json FILE`. It checks that the file is writable before any work."""

    def check(_: click.Context, __: click.Parameter, text: str | None) -> Path | None:
        if not text:
            return None
        path = Path(text)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"--{kind}: cannot write to {path}.")
        return path

    help = f"Also write the result there, as {description}."
    return click.option(f"--{kind}", f"{kind}_file", metavar="FILE", envvar=variable(kind), callback=check, help=help)


def require_distinct_paths(repro: str | None, *files: Path | None) -> None:
    """Refuse to overwrite the script, or one output with another. Devices such as /dev/stdout may be repeated."""
    paths = [Path(path).resolve() for path in (repro, *files) if path and not str(path).startswith("/dev/")]
    if len(set(paths)) < len(paths):
        raise InputError("The script, --json and --markdown must be different files.")


def write_output(file: Path | None, text: str) -> None:
    if file:
        with as_machine_errors():
            file.write_text(text, encoding="utf-8")


def as_json(report: Any) -> str:
    return json.dumps({"schema": SCHEMA, **asdict(report)}, indent=2) + "\n"


def print_lines(*lines: str) -> None:
    """Print lines that may quote a repro, without anything that a terminal or a CI runner would act on."""
    click.echo(escape_runner_commands(plain("\n".join(lines))))
