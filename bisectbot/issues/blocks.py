"""Splits an issue's Markdown into blocks of prose and blocks of code.

A CommonMark parser would lose code that people write slightly wrongly. This one also accepts a fence straight after
<summary>, code that is indented less than its list item, a fence on the same line as the code, and a whole script
between single backticks.
"""

import html
import re
from dataclasses import dataclass
from typing import NamedTuple

MAX_BLOCKS = 5000
_MAX_HTML_MARKS_PER_LINE = 20
_MAX_BLOCKS_SPLIT_AT_QUOTES = 1000
_MAX_QUOTE_DEPTH = 12

# The quote and list markers that a line starts with, such as "> 1. ". Python's ">>> " prompt is not a quote.
_PREFIX = r"(?:[ \t]*+(?:>(?!>> )|[-*+](?=\s)|\d{1,2}[.)])){0,12}+[ \t]*+"
# In "- Run this: ```python", prefix is "- ", before is "Run this: ", fence is "```" and info is "python".
_FENCE_OPENER = re.compile(rf"(?P<prefix>{_PREFIX})(?P<before>[^`~]*+)(?P<fence>`{{3,}}+|~{{3,}}+)(?P<info>[^`]*+)")
# One or two backticks that are used as a fence, as in "`import torch". It has the same groups.
_BACKTICK_OPENER = re.compile(
    rf"(?P<prefix>{_PREFIX})(?P<before>)(?P<fence>``?)(?P<info>(?:python)? *+| ?(?:import|from|class|def) [^`]*+)"
)
# Text after an opening fence that is not code: nothing, "c++", "{.python}", "python title=x" or "python:repro.py".
_LANGUAGE_TAG = re.compile(r"[{.]{0,2}[\w+#-]*+\}?(?:[ :=](?:title=\S+|[\w./-]+\.py|linenums\S*))?")
_FENCE_CLOSER = re.compile(r"(?P<margin>[ \t]*+)(?P<fence>`++|~++)(?P<rest>.*)")
_LANGUAGE_NAME = re.compile(r"[a-z+]{1,12}|Python")
# Inline code is matched so that a `<!--` or `<pre>` inside it is skipped.
_HTML_MARK = re.compile(r"`[^`]{1,200}+`|<!--|<(?P<tag>pre|code)\b[^<>]{0,200}+>", re.IGNORECASE)
_FORMATTING_TAG = re.compile(r"</?(?:pre|code|span|div|b|i|p)\b[^<>]{0,400}+>", re.IGNORECASE)
_QUOTE_MARKER = re.compile(r" {0,3}>(?!>>(?: |$)) ?")
# Terminal colours, NUL, Ctrl-Z, the byte order mark and lone surrogates.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]{0,40}m|[\x00\x1a\ufeff\ud800-\udfff]")


@dataclass(frozen=True)
class Block:
    lines: tuple[str, ...]
    start: int
    """The number of its first line in the issue, from 1."""
    fenced: bool
    """True for code in a fence, <pre> or <code>. Prose may hold code too."""
    quoted: bool = False

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


def split_blocks(body: str) -> list[Block]:
    """Return the blocks of `body`, stopping at `MAX_BLOCKS`. HTML comments are dropped, since GitHub hides them."""
    text = _INVISIBLE.sub("", body).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return _BlockScanner(text.split("\n")).scan()


class _BlockScanner:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        # The index of the next line to read, which is also the number of the current line.
        self._next = 0
        self._blocks: list[Block] = []
        self._prose: list[str] = []
        self._prose_is_quoted = False
        # Closers that are not in the rest of the text. Searching for them again would take quadratic time.
        self._missing_closers: set[str] = set()

    def scan(self) -> list[Block]:
        while self._next < len(self._lines) and len(self._blocks) < MAX_BLOCKS:
            line = self._lines[self._next]
            self._next += 1
            if "`" not in line and "<" not in line and "~~~" not in line:
                self._add_prose(line)
            elif not self._read_fence(line):
                self._read_html(line)
        self._end_prose(self._next + 1)
        return self._blocks

    def _read_fence(self, line: str) -> bool:
        """Read the code block that `line` opens. Return False if `line` should be read as prose instead."""
        opener = _FENCE_OPENER.fullmatch(line) or _BACKTICK_OPENER.fullmatch(line)
        if not opener or not _opens_fence(opener):
            return False
        fence, info = opener["fence"], opener["info"].strip()
        # Each new length of fence costs a search of the whole text, so long ones are given up on after a few misses.
        if fence in self._missing_closers or (len(fence) > 3 and len(self._missing_closers) > 3):
            return False

        starts_with_code = not _LANGUAGE_TAG.fullmatch(info)
        first_lines = [re.sub(r"^(?:python3?|py) +(?=import |from )", "", info)] if starts_with_code else []
        if body := self._fence_body(opener):
            self._add_prose(opener["before"])
            start = self._next if starts_with_code else self._next + 1
            self._add_code([*first_lines, *body.lines], start, quoted=">" in opener["prefix"])
            self._next = body.next_index
            if body.prose_after:
                self._add_prose(body.prose_after.partition("<!--")[0])
            return True

        # The lines after an unclosed fence stay prose, in which `snippets` finds the end of the code.
        self._missing_closers.add(fence)
        if len(fence) < 3:
            return False
        self._add_prose(first_lines[0] if starts_with_code else opener["before"].strip())
        return True

    def _fence_body(self, opener: re.Match[str]) -> "_FenceBody | None":
        """Return what follows `opener` up to the closing fence, or None if the fence is never closed."""
        fence, quote_depth = opener["fence"], opener["prefix"].count(">")
        indent = len(opener["prefix"].rpartition(">")[2].expandtabs(4))
        code: list[str] = []
        for index in range(self._next, len(self._lines)):
            line = self._lines[index]
            if quote_depth and line.lstrip().startswith(">"):
                line = _strip_quote_markers(line.lstrip(), quote_depth)
            elif quote_depth and not line.strip():
                return _FenceBody(code, index)  # The end of a quotation also ends a fence inside it.
            if fence in line and (closer := _parse_closer(line, fence, indent)):
                if closer.code_before:
                    code.append(closer.code_before)
                return _FenceBody(code, index if closer.opens_next else index + 1, closer.prose_after)
            code.append(line)
        return _FenceBody(code, len(self._lines)) if quote_depth else None

    def _read_html(self, line: str) -> None:
        """Read a line of prose, dropping its HTML comments and making code blocks of its <pre> and <code> elements."""
        visible, position = "", 0
        for _ in range(_MAX_HTML_MARKS_PER_LINE):
            mark = _HTML_MARK.search(line, position)
            if not mark:
                break
            position = mark.end()
            before, rest = visible + line[: mark.start()], line[position:]
            if mark[0] == "<!--":
                if comment := self._read_until("-->", rest):
                    visible, line, position = before, comment[1], 0
                elif not before.strip():
                    # GitHub shows nothing after an unclosed comment that starts a line.
                    self._next, line = len(self._lines), ""
            elif mark["tag"] and (mark["tag"].lower() == "pre" or "</code>" not in line):
                start = self._next
                if element := self._read_until(f"</{mark['tag']}>", rest):
                    self._add_prose(before)
                    self._add_code(_html_to_text(element[0]).split("\n"), start, quoted=False)
                    visible, line, position = "", element[1], 0
        else:
            line = line[:position]  # The unread rest of the line could hold a comment.
        self._add_prose(visible + line)

    def _read_until(self, closer: str, rest_of_line: str) -> tuple[str, str] | None:
        """Move past `closer`. Return the text before it and the rest of its line, or None if it never comes."""
        end = self._next if closer in rest_of_line else self._index_after(closer)
        if end is None:
            return None
        inside, _, after = "\n".join([rest_of_line, *self._lines[self._next : end]]).partition(closer)
        self._next = end
        return inside, after

    def _index_after(self, closer: str) -> int | None:
        if closer not in self._missing_closers:
            for index in range(self._next, len(self._lines)):
                if closer in self._lines[index]:
                    return index + 1
            self._missing_closers.add(closer)
        return None

    def _add_code(self, lines: list[str], start: int, *, quoted: bool) -> None:
        self._end_prose(start)
        self._blocks.append(Block(tuple(lines), start, fenced=True, quoted=quoted))

    def _add_prose(self, line: str) -> None:
        quoted = ">" in line[:4] and bool(_QUOTE_MARKER.match(line))
        if line and quoted != self._prose_is_quoted and len(self._blocks) < _MAX_BLOCKS_SPLIT_AT_QUOTES:
            self._end_prose(self._next)
            self._prose_is_quoted = quoted
        self._prose.append(_strip_quote_markers(line, _MAX_QUOTE_DEPTH) if quoted else line)

    def _end_prose(self, next_block_start: int) -> None:
        if any(self._prose):
            start = max(next_block_start - len(self._prose), 1)
            self._blocks.append(Block(tuple(self._prose), start, fenced=False, quoted=self._prose_is_quoted))
        self._prose = []


class _FenceBody(NamedTuple):
    lines: list[str]
    next_index: int
    prose_after: str = ""


class _Closer(NamedTuple):
    """A line that ends a code block."""

    code_before: str = ""
    prose_after: str = ""
    opens_next: bool = False
    """The line is an opening fence such as "```text", so the writer forgot to close this block."""


def _opens_fence(opener: re.Match[str]) -> bool:
    """Tell an opening fence from backticks or tildes that are part of a sentence."""
    before, info = opener["before"].strip(), opener["info"].strip()
    if "<!--" in before:
        return False
    if not _LANGUAGE_TAG.fullmatch(info):
        return not before and opener["fence"][0] == "`"  # As in "```import torch".
    return not before or bool(info) or before.endswith((":", ">", "."))


def _parse_closer(line: str, fence: str, indent: int) -> _Closer | None:
    """Return how `line` closes a block that `fence` opened at column `indent`, or None if it does not."""
    if match := _FENCE_CLOSER.fullmatch(line):
        rest = match["rest"].strip()
        if not match["fence"].startswith(fence) or len(match["margin"].expandtabs(4)) >= indent + 4 or "`" in rest:
            return None
        if rest and (fence[0] == "~" or rest[0] in "\"'"):
            return None
        if _LANGUAGE_NAME.fullmatch(rest):
            return _Closer(opens_next=True) if match["fence"] == fence else None
        return _Closer(prose_after=rest)
    # The fence may follow the last line of code, as in "model(x)```", unless it is in a string or a comment.
    code = line.rstrip().removesuffix("</details>").removesuffix(fence)
    if fence[0] == "~" or "`" in code or "#" in code or code.count('"') % 2 or code.count("'") % 2:
        return None
    return _Closer(code_before=code)


def _html_to_text(markup: str) -> str:
    text = _FORMATTING_TAG.sub("", re.sub(r"<br ?/?>\n?", "\n", markup))
    # html.unescape raises ValueError for a character reference that has thousands of digits.
    return html.unescape(re.sub(r"&#\d{9,}", "", text))


def _strip_quote_markers(line: str, depth: int) -> str:
    for _ in range(depth):
        marker = _QUOTE_MARKER.match(line)
        if not marker:
            break
        line = line[marker.end() :]
    return line
