"""The commands that take one repro: `run`, `check` and `builds`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from bisectbot.api import bisect
from bisectbot.cli.flags import ENVIRONMENT_OPTIONS, RUN_OPTIONS, option_flags, output_option
from bisectbot.cli.output import as_json, print_lines, require_distinct_paths, showing_progress, write_output
from bisectbot.errors import InputError
from bisectbot.options import SPECS, variable
from bisectbot.report.render import bullet, columns, describe_sandbox
from bisectbot.report.result import Result
from bisectbot.text import count


@click.command()
@click.argument("repro", required=False)
@click.argument("args", nargs=-1, metavar="[-- SCRIPT_ARGS]")
@option_flags(SPECS.keys() - {"args"})
@output_option("json", "JSON")
@output_option("markdown", "Markdown")
@click.option("--issue", metavar="OWNER/REPO#N", envvar=variable("issue"), help="Also post the result there.")
@click.option("--from-issue", metavar="OWNER/REPO#N", help="Take the script and the points from it, as untrusted.")
@click.option("--verbose", "-v", is_flag=True, envvar=variable("verbose"), help="Also show how the answer was found.")
def run(
    repro: str | None,
    json_file: Path | None,
    markdown_file: Path | None,
    issue: str | None,
    from_issue: str | None,
    verbose: bool,
    **given: Any,
) -> int:
    """Find where the script REPRO, or --cmd, changed its behaviour.

    REPRO exits with 0 when all is well, and with 125 when a build cannot be tested. If --bad is older than
    --good, the search is for the fix. The same command resumes after an interruption.
    """
    repro, given = script_or_command(repro, given, bool(from_issue))
    require_distinct_paths(repro, json_file, markdown_file)
    post: Callable[[], str] | None = None
    if from_issue:
        from bisectbot.bot.local import bisect_issue

        with showing_progress() as listener:
            result, post = bisect_issue(from_issue, given, listener, post_to=issue)
    elif issue:
        from bisectbot.bot.reply import prepare_comment

        post_result = prepare_comment(issue, repro, given)
        result = _bisect(repro, given)
        post = partial(post_result, result)
    else:
        result = _bisect(repro, given)
    try:
        write_output(json_file, result.to_json())
        write_output(markdown_file, result.to_markdown(filed_in=(from_issue or issue or "").partition("#")[0]))
    finally:
        print_lines(result.to_text(verbose).rstrip())
    if post:
        print_lines(f"Posted: {post()}")
    return 0 if result.status in ("found", "range") else 1


@click.command()
@click.argument("repro", required=False)
@click.argument("args", nargs=-1, metavar="[-- SCRIPT_ARGS]")
@click.option("--at", metavar="POINT", multiple=True, required=True, envvar=variable("at"), help="Repeatable.")
@option_flags((*ENVIRONMENT_OPTIONS, *RUN_OPTIONS, "by_date"))
@output_option("json", "JSON")
def check(repro: str | None, at: tuple[str, ...], json_file: Path | None, **given: Any) -> int:
    """Run the script REPRO at each point."""
    from bisectbot.commands.check import run_check

    repro, given = script_or_command(repro, given)
    require_distinct_paths(repro, json_file)
    with showing_progress() as listener:
        report = run_check(repro, at, given, listener)
    package, footer = report.package, f"Run {describe_sandbox(report.sandbox)}. Logs: {report.logs}"
    rows = [
        (f"{package} {point.what_ran(package)}", point.outcome, count(point.runs, "run"), point.detail)
        for point in report.points
    ]
    print_lines(*columns(rows), *map(bullet, report.notes), footer)
    write_output(json_file, as_json(report))
    return 0 if all(point.outcome == "pass" for point in report.points) else 1


@click.command()
@click.argument("repro", required=False)
@option_flags(("good", "bad", "cmd", "dir", *ENVIRONMENT_OPTIONS))
@output_option("json", "JSON")
def builds(repro: str | None, json_file: Path | None, **given: Any) -> int:
    """List the builds in a range with their pairings. Installs nothing."""
    from bisectbot.commands.builds import list_builds

    require_distinct_paths(repro, json_file)
    with showing_progress() as listener:
        report = list_builds(repro, given, listener)
    rows = [(report.package, "date", "python", "cuda", "paired with")]
    versions_by_skip: dict[str, list[str]] = {}
    for build in report.builds:
        paired = ", ".join(
            f"{name} {version}"
            for name, version in build.packages.items()
            if name != report.package and not name.endswith(("-libs", "-bindings"))
        )
        rows.append((build.version, build.date or "-", build.python or "-", build.cuda or "-", paired or "-"))
        if build.skip:
            versions_by_skip.setdefault(build.skip, []).append(build.version)
    skips = [f"Would be skipped: {', '.join(versions)}: {reason}." for reason, versions in versions_by_skip.items()]
    warnings = [warning for build in report.builds for warning in build.warnings]
    print_lines(*columns(rows), *map(bullet, (*report.notes, *warnings, *skips)))
    write_output(json_file, as_json(report))
    return 0


def _bisect(repro: str | None, given: dict[str, Any]) -> Result:
    with showing_progress() as listener:
        return bisect(repro, progress=listener, **given)


def script_or_command(
    repro: str | None, given: dict[str, Any], from_issue: bool = False
) -> tuple[str | None, dict[str, Any]]:
    """With --cmd or --from-issue there is no script, so the first word after `--` is an argument like the rest."""
    if not (given["cmd"] or from_issue) or repro is None:
        return repro, given
    if "--" not in sys.argv or repro in sys.argv[: sys.argv.index("--")]:
        flag, advice = ("--from-issue", "") if from_issue else ("--cmd", " Put the command in quotes.")
        raise InputError(f"{flag} stands in place of a script, but {repro!r} was given too.{advice}")
    return None, {**given, "args": (repro, *given["args"])}
