"""Putting figures and other people's text into sentences."""

import re
from collections.abc import Iterable, Sequence

_ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


def plain(text: str) -> str:
    """Drop what a terminal would obey rather than show, and any password in a URL."""
    text = _ANSI.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CREDENTIALS.sub("", _CONTROL.sub("", text))


def shorten(text: str, width: int) -> str:
    """`text` as one plain line of at most `width` characters."""
    line = " ".join(plain(text).split())
    return line if len(line) <= width else line[: width - 3] + "..."


def quote(text: str, width: int = 240) -> str:
    """Foreign text inside a sentence. The backticks keep it inert in Markdown too."""
    return "`" + (shorten(text, width).replace("`", "'") or " ") + "`"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def listing(items: Iterable[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last


def some_of(items: Sequence[str]) -> Sequence[str]:
    """Up to three items, or two of them and how many more."""
    return items if len(items) <= 3 else [*items[:2], f"{len(items) - 2} more"]
