"""Finds the lines of a comment that are the author's own text, and not a quotation, code or an HTML comment.

A maintainer who quotes someone else's `/bisect` must not run it by accident. markdown-it finds the blocks. Its inline
parser is not used, since it gives no line numbers, so `_InlineScanner` follows code spans and HTML tags.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from bisectbot.errors import InputError

_MAX_LINES = 10_000
_MAX_PARSER_STEPS = 20_000
_MAX_NESTING = 12
_MARKUP = re.compile(r"\\[\\`<]|`+|~{3,}|<!--|<(?P<slash>/?)(?P<tag>[A-Za-z][A-Za-z0-9-]*+)(?:[\s/][^<>]*+)?>")
_CODE_DELIMITER = re.compile(r"`+|~{3,}")
_QUOTING_TAGS = {"pre", "code", "blockquote", "q", "samp", "kbd", "tt", "script", "style", "textarea"}
_TOO_LONG = "This comment is too long to tell a command from a quotation. Put the command first, or in its own comment."


class _TextBlock(NamedTuple):
    """A paragraph or a block of HTML, which covers `lines[start:end]`."""

    start: int
    end: int
    is_html: bool
    is_quoted: bool


def unquoted_lines(lines: list[str], candidates: list[int]) -> list[int]:
    """Those of the ascending line numbers `candidates` that begin in ordinary text when GitHub renders `lines`."""
    # What follows a blank line cannot change how the lines before it are rendered.
    blank_lines = (number for number in range(candidates[-1], len(lines)) if not lines[number].strip(" \t"))
    end = next(blank_lines, len(lines))
    if end > _MAX_LINES and candidates[0] >= _MAX_LINES:
        raise InputError(_TOO_LONG)
    lines = lines[: min(end, _MAX_LINES)]

    unquoted: set[int] = set()
    scanner = _InlineScanner()
    for block in _text_blocks("\n".join(lines)):
        block_lines = lines[block.start : block.end]
        offsets = list(accumulate((len(line) + 1 for line in block_lines[:-1]), initial=0))
        # A quoted block is scanned too, because a tag that it opens affects the blocks after it.
        for span_start, span_end in scanner.ordinary_spans("\n".join(block_lines), block.is_html):
            if not block.is_quoted:
                first, stop = bisect_left(offsets, span_start), bisect_left(offsets, span_end)
                unquoted.update(range(block.start + first, block.start + stop))
    return [number for number in candidates if number in unquoted]


def _text_blocks(text: str) -> Iterator[_TextBlock]:
    quote_depth = 0
    for token in _parse_blocks(text):
        if token.tag == "blockquote":
            quote_depth += token.nesting
        if token.map and token.type in ("inline", "html_block"):
            yield _TextBlock(token.map[0], token.map[1], is_html=token.type == "html_block", is_quoted=quote_depth > 0)


def _parse_blocks(text: str) -> list[Token]:
    steps = 0

    def limit_work(state: StateBlock, line: int, end: int, silent: bool) -> bool:
        """A parser rule that never matches. Nested quotes and lists make the parser reread the same lines."""
        nonlocal steps
        steps += 1 + (state.eMarks[line] - state.bMarks[line]) // 100
        if steps > _MAX_PARSER_STEPS:
            raise InputError(_TOO_LONG)
        return False

    parser = MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING * 2}).disable("inline")
    parser.block.ruler.before("code", "limit", limit_work, {"alt": ["paragraph", "reference", "blockquote", "list"]})
    return parser.parse(text)


class _InlineScanner:
    """Follows code spans, HTML comments and tags such as <pre>. The last two can stay open from block to block."""

    def __init__(self) -> None:
        self._open_tags: Counter[str] = Counter()
        self._skip_until = ""

    def ordinary_spans(self, text: str, is_html: bool) -> Iterator[tuple[int, int]]:
        """Yield the start and end offsets of each part of a block that is ordinary text."""
        delimiter_offsets = defaultdict(list)
        for delimiter in _CODE_DELIMITER.finditer(text):
            delimiter_offsets[delimiter[0]].append(delimiter.start())
        last_comment_end = text.rfind("-->")
        position = 0
        while True:
            if self._skip_until:
                if (found := text.find(self._skip_until, position)) < 0:
                    return
                position, self._skip_until = found + len(self._skip_until), ""
            markup = _MARKUP.search(text, position)
            if not self._open_tags:
                yield position, markup.start() if markup else len(text)
            if not markup:
                return
            position = markup.end()
            tag = (markup["tag"] or "").lower()
            same_delimiters = delimiter_offsets[markup[0]]
            closing = bisect_right(same_delimiters, markup.start())
            if markup[0] == "<!--":
                position -= 2  # `<!-->` is a whole comment.
                if is_html or last_comment_end >= position:  # In a paragraph, an unclosed `<!--` is only text.
                    self._skip_until = "-->"
            elif tag in _QUOTING_TAGS:
                self._open_tags[tag] += -1 if markup["slash"] else 1
                if self._open_tags[tag] <= 0:
                    del self._open_tags[tag]
            elif closing < len(same_delimiters):
                position = same_delimiters[closing] + len(markup[0])
            elif is_html and markup[0].startswith(("```", "~~~")):
                self._skip_until = markup[0]  # Inside HTML this is not rendered as a fence, but it was meant as one.
