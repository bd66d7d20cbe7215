"""Renders a report for the terminal."""

import textwrap
from collections.abc import Sequence

from bisectbot.report.document import Document
from bisectbot.text import plain


def render_text(document: Document) -> str:
    lines = [document.summary, *map(bullet, document.notes)]
    for section in document.sections:
        lines += ["", section.title, *(f"  {line}".rstrip() for line in (*section.lines, *columns(section.table)))]
    logs = f" Logs: {document.logs}" if document.logs else ""
    return plain("\n".join([*lines, "", document.footer + logs, ""]))


def bullet(note: str) -> str:
    return textwrap.fill(f"- {note}", 110, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
