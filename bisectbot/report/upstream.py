"""Words a bug report for the project that is at fault, when the issue was filed against another."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from bisectbot.report import records
from bisectbot.text import listing, quote


def upstream_report(
    blamed: Sequence[records.BlamedVersion],
    bad: records.Side,
    failure: records.Failure | None,
    commit: records.CommitRecord | None,
    repro: records.ReproText,
    compare: Mapping[str, str],
) -> Iterator[str]:
    """Yield the report's lines, in Markdown. Code is indented, because the whole report is shown in a fence."""
    broken = listing(f"{each.package} {each.after or '(absent)'}" for each in blamed)
    working = listing(f"{each.package} {each.before or '(absent)'}" for each in blamed)
    yield from (f"### Regression in {broken}", "", f"This fails with {broken}, and passes with {working}.")
    if commit:
        yield f"It was bisected to {commit.url or commit.sha}: {quote(commit.subject)}."
    else:
        yield from (f"The changes: {compare[each.package]}" for each in blamed if each.package in compare)
    yield from _code("The script", repro.script)
    yield from _code("The command", repro.command)
    yield from _code("The failure", failure.output or failure.summary if failure else None)
    packages = {**bad.packages, **{each.package: each.after for each in blamed if each.after}}
    platform = [f"Python {bad.python}", *filter(None, [bad.cuda])]
    yield from _code("Versions", "\n".join([*platform, *(f"{name}=={version}" for name, version in packages.items())]))


def _code(title: str, text: str | None) -> list[str]:
    return ["", f"### {title}", "", *textwrap.indent(text.rstrip(), "    ").split("\n")] if text else []
