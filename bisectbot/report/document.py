"""A report's content, which `text` and `markdown` each mark up in their own way."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Section:
    title: str
    lines: Sequence[str] = ()
    """These are shown verbatim."""
    table: Sequence[Sequence[str]] = ()
    """The heading, then the rows."""
    folded: bool = False


@dataclass(frozen=True)
class Document:
    summary: str
    notes: Sequence[str]
    sections: Sequence[Section]
    footer: str
    logs: str
    """The folder of the run log, or empty if the reader has no access to it."""


def describe_sandbox(sandbox: str) -> str:
    return "without a sandbox" if sandbox == "none" else f"in the {sandbox} sandbox"
