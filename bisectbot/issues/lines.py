"""Telling a line of Python from a sentence, a shell's line or a program's output, without parsing."""

import keyword
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_NAMES = r"[\w.]++(?: as \w++)?"
IMPORT = re.compile(rf"(?:import {_NAMES}(?: ?, ?{_NAMES})*+ *+(?:[;#]|$)|from [\w.]++ import [\w(*\\])")
DEFINITION = re.compile(r"(?:async )?def [\w*\\]++ ?\(|class \w++ ?[(:]")
STATEMENT = re.compile(
    rf"{IMPORT.pattern}|{DEFINITION.pattern}"
    r"|[A-Za-z_][\w.]*+(?:\[[^\]\n]{0,80}+\])?(?:, ?[\w.]++){0,20}+(?:: [\w.\[\]]++)? *+[-+*/]?=(?!=)"
    r"|[A-Za-z_][\w.]*+\(|(?:with|for|if|while) [^\n]{1,200}:$|try:|assert [\w(]|@[\w.]++(?:\(|$)"
)
DOCSTRING = re.compile(r"(?:\w++ ?= ?)?[rRfF]?(?:\"{3}|'{3})")
PROMPT = re.compile(r"(?:>>>|In ?\[[\d ]*+\]:)(?: |$)")
SHELL = re.compile(
    r"[!%]{1,2} ?[a-z]|\$ |(?:\([\w.-]++\) )?[\w.-]++@[\w.-]++:\S*[$#] "
    r"|(?:[A-Z_][A-Z0-9_]*+=\S*+ ++){0,9}(?:sudo )?(?:uv|pip[\d.]*+|python[\d.]*+|pytest|torchrun|conda|mamba"
    r"|apt|apt-get|export|cd|git|wget|curl|docker|source|cat) ++(?!(?:if|in|is|or|and|not)\b|[-/]=)[-\w\"'./~$]"
)
CRASH = re.compile(
    r"(?:\[\w++\]: ?)?Traceback \(most recent|(?:\w++\.)*+\w*(?:Error|Exception)(?:: | {3,}Traceback|$)|-{20,}$"
    r"|Segmentation fault|Aborted\b|Fatal Python error|terminate called|File \"[^\"]++\", line \d"
)
_OUTPUT = re.compile(
    r"[-*+•] |\d++[.)] |\*\*|[<|`=>]|!\[|\[[^\]]*+\](?:\(|:| ?\w)|https?://|[-_*]{3}"
    r"|(?!else|try|finally|except|lambda)\w++(?::(?![^=]*+=)|:\S|[.!?,]*+$)|[^\w\x00-\x7f]"
    r"|[\d(\x80-\U0010ffff](?!.*(?:=|[\w)]\(|\]\.))"
)
_SENTENCE = re.compile(r'(?:[A-Z][a-z]*+|it)""|[A-Z][a-z]*+,? [a-z][^=]*+$')  # The quotes are what is left of "It's".
_PAIR = re.compile(r"(?<![\w.])(?=([\w.]++) ++(\w++))")
_WORDS = frozenset((*keyword.kwlist, "match", "case", "type"))
_TOKEN = re.compile(r"""\"\"\"|'''|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|#.*""")
_STRING_END = {quote: re.compile(rf"(?:\\.?|(?!{quote})[^\\])*+{quote}") for quote in ('"""', "'''")}
_WIDE = "\u00a0\u2002\u2003\u2007\u2009\u202f\u3000"
SPACES = {ord(space): " " for space in _WIDE} | dict.fromkeys((0x200B, 0x2060), "")


class TooMuch(Exception):
    """Reading all the code would take too long."""


class Allowance:
    """Work that is left. A stranger chooses the text, so each costly step draws on one of these."""

    def __init__(self, amount: int) -> None:
        self._left = amount

    def spend(self, amount: int = 1) -> None:
        self._left -= amount
        if self._left < 0:
            raise TooMuch


class Line(NamedTuple):
    text: str
    """Pasted spaces, such as no-break ones, are plain ones here, except in strings."""
    bare: str
    """Without its margin, comment and the insides of its strings."""
    inside: bool
    """It goes on from the line before: in brackets, in a string or after a backslash."""

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip(" \t"))


def lex(lines: Iterable[str]) -> Iterator[Line]:
    quote, depth, joined = "", 0, False
    for line in lines:
        inside, place = bool(quote or depth or joined), 0
        text: list[str] = []
        bare: list[str] = []
        while place < len(line):
            if quote:
                closed = _STRING_END[quote].match(line, place)
                end, quote = (closed.end(), "") if closed else (len(line), quote)
                text.append(line[place:end])
            else:
                token = _TOKEN.search(line, place)
                start, end = token.span() if token else (len(line), len(line))
                code, rest = line[place:start].translate(SPACES), line[start:end]
                comment = rest.startswith("#")
                text += (code, rest.translate(SPACES) if comment else rest)
                bare += (code, '""' if rest and not comment else "")
                quote = rest if rest in _STRING_END else ""
            place = end
        code = "".join(bare).strip()
        if code:
            depth = max(depth + sum(map(code.count, "([{")) - sum(map(code.count, ")]}")), 0)
        joined = code.endswith("\\")
        yield Line("".join(text), code, inside)


def is_foreign(line: Line) -> bool:
    """A sentence, Markdown or output. Python never has two names side by side unless one is a keyword."""
    if line.inside or not line.bare or line.bare in _WORDS:
        return False
    start = line.bare[:200]
    if _OUTPUT.match(start) or CRASH.match(start) or _SENTENCE.match(start):
        return True
    return any(one not in _WORDS and other not in _WORDS for one, other in _PAIR.findall(start))


def dedent(lines: list[str]) -> list[str]:
    """Remove the margin that every line shares, and nothing else: lost indentation is never guessed at."""
    margins = {line[: len(line) - len(line.lstrip(" \t" + _WIDE))].translate(SPACES) for line in lines if line.strip()}
    shared = min(margins, key=len, default="")
    if not shared or not all(margin.startswith(shared) for margin in margins):
        return lines
    return [line[len(shared) :] for line in lines]
