"""The commands that go further than a build: `locate`, `verify` and `venv`."""

import shlex
from pathlib import Path
from typing import Any

import click

from bisectbot.cli.flags import ENVIRONMENT_OPTIONS, RUN_OPTIONS, option_flags, output_option
from bisectbot.cli.output import as_json, print_lines, require_distinct_paths, showing_progress, write_output
from bisectbot.cli.search import script_or_command
from bisectbot.errors import InputError
from bisectbot.options import variable
from bisectbot.report.location import location_sections
from bisectbot.report.render import Document, bullet, columns, describe_sandbox, render_text
from bisectbot.text import count, quote


@click.command()
@click.argument("repro", required=False)
@click.argument("args", nargs=-1, metavar="[-- SCRIPT_ARGS]")
@click.option("--at", metavar="POINT", required=True, help="A build or a commit that has the bug.")
@option_flags({*ENVIRONMENT_OPTIONS, *RUN_OPTIONS, "by_date", "max_runs", "max_time"} - {"metric"})
@output_option("json", "JSON")
@click.option("--verbose", "-v", is_flag=True, envvar=variable("verbose"), help="Also show all that was tried.")
def locate(repro: str | None, at: str, json_file: Path | None, verbose: bool, **given: Any) -> int:
    """Find the stage, pass or op of torch.compile or Torch-TensorRT where REPRO's bug is, and a workaround."""
    from bisectbot.commands.locate import run_locate

    repro, given = script_or_command(repro, given)
    require_distinct_paths(repro, json_file)
    with showing_progress() as listener:
        result = run_locate(repro, at, given, listener)
    footer, sections = (
        f"{count(result.runs, 'run')}, {describe_sandbox(result.sandbox)}.",
        list(location_sections(result.location)),
    )
    print_lines(
        render_text(Document(result.summary, result.notes, (), sections, footer, result.logs), verbose).rstrip()
    )
    write_output(json_file, as_json(result))
    return 0 if result.location.stage else 1


@click.command()
@click.argument("repro", required=False)
@click.argument("args", nargs=-1, metavar="[-- SCRIPT_ARGS]")
@click.option("--fix", metavar="pr:N|git:REF", required=True, help="The change.")
@click.option("--base", metavar="git:REF", help="The branch or commit that it is a change to. Default: main.")
@option_flags({*ENVIRONMENT_OPTIONS, *RUN_OPTIONS, "max_runs", "max_time"} - {"metric", "commits"})
@output_option("json", "JSON")
def verify(repro: str | None, fix: str, base: str | None, json_file: Path | None, **given: Any) -> int:
    """Say whether a change fixes the bug that REPRO shows."""
    from bisectbot.commands.verify import Fix, run_verify

    repro, given = script_or_command(repro, given)
    require_distinct_paths(repro, json_file)
    with showing_progress() as listener:
        result = run_verify(repro, Fix(fix, base), given, listener)
    footer = f"Run {describe_sandbox(result.sandbox)}. Logs: {result.logs}"
    print_lines(
        result.summary, *map(bullet, result.notes), *(["", *columns(result.rows), footer] if result.rows else [])
    )
    write_output(json_file, as_json(result))
    return 0 if result.status == "fixed" else 1


@click.command()
@click.argument("words", nargs=-1, metavar="REPRO DIR [-- SCRIPT_ARGS]")
@click.option("--at", metavar="POINT", required=True, help="The build or the commit.")
@option_flags((*ENVIRONMENT_OPTIONS, *RUN_OPTIONS, "by_date"))
@output_option("json", "JSON")
def venv(words: tuple[str, ...], at: str, json_file: Path | None, **given: Any) -> int:
    """Make a venv in DIR with what REPRO ran on, to debug in. With --cmd, give only DIR."""
    from bisectbot.commands.venv import keep_venv

    repro, rest = (None, words) if given["cmd"] or not words else (words[0], words[1:])
    if not rest:
        raise InputError("Give the script and a folder, as in `bisectbot venv repro.py --at 2.8.0 debug-venv`.")
    folder = Path(rest[0])
    require_distinct_paths(repro, json_file, folder)
    with showing_progress() as listener:
        kept = keep_venv(repro, at, folder, {**given, "args": rest[1:]}, listener)
    point, activate = kept.point, shlex.quote(str(folder / "bin" / "activate"))
    print_lines(
        f"{folder} has {kept.package} {point.what_ran(kept.package)}.",
        *map(bullet, filter(None, [point.detail and f"The repro shows {quote(point.detail)} there.", *kept.notes])),
        f"Use it with `source {activate}`. Nothing that runs there is confined.",
    )
    write_output(json_file, as_json(kept))
    return 0
