"""A result for the terminal."""

import textwrap
from collections.abc import Sequence

from bisectbot.report.result import Result
from bisectbot.report.sections import footer, sections
from bisectbot.text import plain


def render_text(result: Result) -> str:
    lines = [result.summary, *map(bullet, result.notes)]
    for section in sections(result):
        lines += ["", section.title, *(f"  {line}".rstrip() for line in (*section.lines, *columns(section.table)))]
    return plain("\n".join([*lines, "", f"{footer(result)} {result.logs}", ""]))


def bullet(note: str) -> str:
    return textwrap.fill(
        note, 110, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
    )


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
