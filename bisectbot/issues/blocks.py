"""Splits an issue's Markdown into blocks of prose and blocks of code.

A CommonMark parser would lose code that people write slightly wrongly. This one also accepts a fence straight after
<summary>, code that is indented less than its list item, a fence on the same line as the code, and a whole script
between single backticks.
"""

import html
import re
from typing import NamedTuple

MAX_BLOCKS = 5000
_MAX_HTML_MARKS_PER_LINE = 20
_MAX_BLOCKS_SPLIT_AT_QUOTES = 1000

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
_QUOTE_MARKER = r"(?: {0,3}>(?!>>(?: |$)) ?)"
_QUOTE_MARKERS = re.compile(_QUOTE_MARKER + "{0,12}+")
# Terminal colours, NUL, Ctrl-Z, the byte order mark and lone surrogates.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]{0,40}m|[\x00\x1a\ufeff\ud800-\udfff]")


class Block(NamedTuple):
    lines: tuple[str, ...]
    start: int  # The number of its first line in the issue, from 1.
    fenced: bool  # It is in a fence, <pre> or <code>. Prose may hold code too.
    quoted: bool


def split_blocks(body: str) -> list[Block]:
    """Return the blocks of `body`, stopping at `MAX_BLOCKS`. HTML comments are dropped, since GitHub hides them."""
    return _BlockScanner(re.split(r"\r\r\n|\r\n?|\n", _INVISIBLE.sub("", body))).scan()


class _BlockScanner:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._next = 0  # The index of the next line to read, which is also the number of the current line.
        self._blocks: list[Block] = []
        self._prose: list[str] = []
        self._prose_is_quoted = False
        self._missing_closers: set[str] = set()  # Searching for these again would take quadratic time.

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
        code = [] if _LANGUAGE_TAG.fullmatch(info) else [re.sub(r"^(?:python3?|py) +(?=import |from )", "", info)]
        if body := self._fence_body(fence, opener["prefix"]):
            lines, end, prose_after = body
            self._add_code(opener["before"], code + lines, self._next + 1 - len(code), quoted=">" in opener["prefix"])
            self._next = end
            if prose_after:
                self._add_prose(prose_after.partition("<!--")[0])
            return True
        self._missing_closers.add(fence)
        if len(fence) >= 3:  # The lines after an unclosed fence stay prose, in which `snippets` finds the code's end.
            self._add_prose(code[0] if code else opener["before"].strip())
        return len(fence) >= 3

    def _fence_body(self, fence: str, prefix: str) -> tuple[list[str], int, str] | None:
        """Return the code, the index after it and any prose after the closing fence, or None if that never comes."""
        quote_depth, indent = prefix.count(">"), len(prefix.rpartition(">")[2].expandtabs(4))
        code: list[str] = []
        for index in range(self._next, len(self._lines)):
            line = self._lines[index]
            if quote_depth and line.lstrip().startswith(">"):
                line = re.sub(f"^{_QUOTE_MARKER}{{0,{quote_depth}}}", "", line.lstrip())
            elif quote_depth and not line.strip():
                return code, index, ""  # The end of a quotation also ends a fence inside it.
            if fence in line and (closer := _split_at_closer(line, fence, indent)):
                last_code, after = closer
                if _LANGUAGE_NAME.fullmatch(after):  # "```text" opens the next block, so this one was never closed.
                    return code, index, ""
                return [*code, last_code] if last_code else code, index + 1, after
            code.append(line)
        return (code, len(self._lines), "") if quote_depth else None

    def _read_html(self, line: str) -> None:
        """Read a line of prose, dropping its HTML comments and making code blocks of its <pre> and <code> elements."""
        visible, position = "", 0
        for _ in range(_MAX_HTML_MARKS_PER_LINE):
            if not (mark := _HTML_MARK.search(line, position)):
                break
            position, start = mark.end(), self._next
            before, rest = visible + line[: mark.start()], line[position:]
            is_code_block = mark["tag"] and (mark["tag"].lower() == "pre" or "</code>" not in line)
            if is_code_block and (element := self._read_until(f"</{mark['tag']}>", rest)):
                # html.unescape raises ValueError for a character reference that has thousands of digits.
                markup = re.sub(r"&#\d{9,}", "", _FORMATTING_TAG.sub("", re.sub(r"<br ?/?>\n?", "\n", element[0])))
                self._add_code(before, html.unescape(markup).split("\n"), start, quoted=False)
                visible, line, position = "", element[1], 0
            elif mark[0] == "<!--" and (comment := self._read_until("-->", rest)):
                visible, line, position = before, comment[1], 0
            elif mark[0] == "<!--" and not before.strip():
                self._next, line = len(self._lines), ""  # GitHub hides all after an unclosed comment at a line's start.
        else:
            line = line[:position]  # The unread rest of the line could hold a comment.
        self._add_prose(visible + line)

    def _read_until(self, closer: str, rest_of_line: str) -> tuple[str, str] | None:
        """Move past `closer`. Return the text before it and the rest of its line, or None if it never comes."""
        lines, index = [rest_of_line], self._next
        while closer not in lines[-1]:
            if index == len(self._lines) or closer in self._missing_closers:
                self._missing_closers.add(closer)
                return None
            lines.append(self._lines[index])
            index += 1
        self._next = index
        inside, _, after = "\n".join(lines).partition(closer)
        return inside, after

    def _add_code(self, prose_before: str, lines: list[str], start: int, *, quoted: bool) -> None:
        self._add_prose(prose_before)
        self._end_prose(start)
        self._blocks.append(Block(tuple(lines), start, fenced=True, quoted=quoted))

    def _add_prose(self, line: str) -> None:
        unquoted = _QUOTE_MARKERS.sub("", line, count=1) if ">" in line[:4] else line
        quoted = unquoted != line
        if line and quoted != self._prose_is_quoted and len(self._blocks) < _MAX_BLOCKS_SPLIT_AT_QUOTES:
            self._end_prose(self._next)
            self._prose_is_quoted = quoted
        self._prose.append(unquoted)

    def _end_prose(self, next_block_start: int) -> None:
        if any(self._prose):
            start = max(next_block_start - len(self._prose), 1)
            self._blocks.append(Block(tuple(self._prose), start, fenced=False, quoted=self._prose_is_quoted))
        self._prose = []


def _opens_fence(opener: re.Match[str]) -> bool:
    """Tell an opening fence from backticks or tildes that are part of a sentence."""
    before, info = opener["before"].strip(), opener["info"].strip()
    if not _LANGUAGE_TAG.fullmatch(info):
        return not before and opener["fence"][0] == "`"  # As in "```import torch".
    return "<!--" not in before and (not before or bool(info) or before.endswith((":", ">", ".")))


def _split_at_closer(line: str, fence: str, indent: int) -> tuple[str, str] | None:
    """Return the text before and after the fence, if `line` ends a block that `fence` opened at column `indent`."""
    if match := _FENCE_CLOSER.fullmatch(line):
        rest = match["rest"].strip()
        is_content = len(match["margin"].expandtabs(4)) >= indent + 4 or "`" in rest or rest.startswith(("'", '"'))
        fits = match["fence"] == fence if _LANGUAGE_NAME.fullmatch(rest) else match["fence"].startswith(fence)
        return ("", rest) if fits and not is_content and not (rest and fence[0] == "~") else None
    # The fence may follow the last line of code, as in "model(x)```", unless it is in a string or a comment.
    code = line.rstrip().removesuffix("</details>").removesuffix(fence)
    if fence[0] == "~" or "`" in code or "#" in code or code.count('"') % 2 or code.count("'") % 2:
        return None
    return code, ""
