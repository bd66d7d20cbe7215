"""Finds the `/bisect` command in a comment, and splits it into words.

A maintainer who quotes someone else's `/bisect` must not run it by accident, so one in a quotation, in code or in an
HTML comment does not count. People type on phones too, so typographic quotes and dashes are accepted.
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
from bisectbot.text import quote

DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
_DOUBLE_QUOTES = '"\u201c\u201d\u201e'
_SINGLE_QUOTES = "'\u2018\u2019"
_MAX_LENGTH = 2000
_MAX_LINES = 10_000
_MAX_PARSER_STEPS = 20_000
_TOO_LONG = "This comment is too long to tell a command from a quotation. Put the command first, or in its own comment."
_COMMAND_START = re.compile(r"[ \t\u00a0]*+/bisect(?:[:.!,]?(?=\s|$))", re.IGNORECASE)
_CONTINUATION = re.compile(rf"\s*+(?:(?:--|[{DASHES}]-?)[a-z]|(?:good|bad) ?[=:])", re.IGNORECASE)
_MARKUP = re.compile(r"\\[\\`<]|`+|~{3,}|<!--|<(?P<slash>/?)(?P<tag>[A-Za-z][A-Za-z0-9-]*+)(?:[\s/][^<>]*+)?>")
_CODE_DELIMITER = re.compile(r"`+|~{3,}")
_QUOTING_TAGS = {"pre", "code", "blockquote", "q", "samp", "kbd", "tt", "script", "style", "textarea"}
# A word is an optional prefix, such as `--fail-on=` or `env=KEY=`, and then a value in backticks, in quotes or bare.
_WORD = re.compile(
    rf"""(?P<prefix>(?:[-\w{DASHES}]++=){{0,2}})(?:
        (?P<ticks>`++)(?P<code>.+?)(?<!`)(?P=ticks)[,.]?(?!\S)
      | [{_DOUBLE_QUOTES}](?P<double>(?:\\.|[^\\])*?)[{_DOUBLE_QUOTES}][,.]?(?!\S)
      | [{_SINGLE_QUOTES}](?P<single>.*?)[{_SINGLE_QUOTES}][,.]?(?!\S)
      | (?P<bare>\S*))""",
    re.VERBOSE,
)


class Word(NamedTuple):
    text: str
    quoted: bool = False  # The whole word was in quotes, so it is a value even if it looks like a flag.


def find_command(body: str) -> str | None:
    """Return the text after `/bisect`, or None if the comment holds no command."""
    lines = re.split(r"\r\r\n|\r\n?|\n", re.sub("[\u200b\u200e\u200f\u2060\ufeff]", "", body))
    candidates = [number for number, line in enumerate(lines) if _COMMAND_START.match(line)]
    if not candidates:
        return None
    # What follows a blank line cannot change how the lines before it are rendered.
    end = next((number for number in range(candidates[-1], len(lines)) if not lines[number].strip(" \t")), len(lines))
    if candidates[0] >= _MAX_LINES:
        raise InputError(_TOO_LONG)
    unquoted = _unquoted_lines(lines[: min(end, _MAX_LINES)])
    commands = (_command_text(lines, number) for number in candidates if number in unquoted)
    if (text := next(commands, None)) is None:
        return None
    if any(other.split() != text.split() for other in commands):
        raise InputError("This comment holds more than one command. Give each in a comment of its own.")
    if not all(character.isprintable() or character.isspace() for character in text):
        raise InputError(f"The command holds a character that cannot be shown: {quote(ascii(text))}.")
    return text


def split_words(line: str) -> list[Word]:
    """Split at spaces outside quotes. Unlike a shell, this keeps backslashes, which regular expressions need."""
    words = []
    for match in _WORD.finditer(line):
        prefix, bare = match["prefix"], match["bare"]
        if bare is None:
            value = match["code"].strip() if match["code"] else match["double"] or match["single"] or ""
            words.append(Word(prefix + value, quoted=not prefix))
        elif bare.startswith(("`", *_DOUBLE_QUOTES, *_SINGLE_QUOTES)):
            raise InputError(f"The quotation that begins at {quote(bare, 60)} is never closed.")
        elif bare.startswith("<!--"):  # Only one HTML comment is skipped, which bounds the recursion.
            after_comment = line[match.start() :].partition("-->")[2]
            return words + split_words(after_comment.replace("<!--", "<!-"))
        elif match[0]:
            words.append(Word(match[0]))
    return words


def _command_text(lines: list[str], first: int) -> str:
    """The text after `/bisect`. It goes on to the next line after a backslash, or if that begins with an option."""
    text = _COMMAND_START.sub("", lines[first], count=1).rstrip()
    for number in range(first + 1, len(lines)):
        if len(text) > _MAX_LENGTH or not (text.endswith(" \\") or _CONTINUATION.match(lines[number])):
            break
        text = (text.removesuffix(" \\") + " " + lines[number]).rstrip()
    if len(text) > _MAX_LENGTH:
        raise InputError(f"The command is over {_MAX_LENGTH} characters long. Put a script below it, in a code fence.")
    return text


def _unquoted_lines(lines: list[str]) -> set[int]:
    """Return the numbers of the lines that begin in ordinary text when GitHub renders `lines`."""
    unquoted: set[int] = set()
    scanner, quote_depth = _InlineScanner(), 0
    for token in _parse_blocks("\n".join(lines)):
        quote_depth += token.nesting if token.tag == "blockquote" else 0
        if not token.map or token.type not in ("inline", "html_block"):
            continue
        first, block = token.map[0], lines[token.map[0] : token.map[1]]
        offsets = list(accumulate((len(line) + 1 for line in block[:-1]), initial=0))
        # A quoted block is scanned too, because a tag that it opens affects the blocks after it.
        for start, end in scanner.ordinary_spans("\n".join(block), is_html=token.type == "html_block"):
            if not quote_depth:
                unquoted.update(range(first + bisect_left(offsets, start), first + bisect_left(offsets, end)))
    return unquoted


def _parse_blocks(text: str) -> list[Token]:
    steps = 0

    def limit_work(state: StateBlock, line: int, end: int, silent: bool) -> bool:
        """A parser rule that never matches. Nested quotes and lists make the parser reread the same lines."""
        nonlocal steps
        steps += 1 + (state.eMarks[line] - state.bMarks[line]) // 100
        if steps > _MAX_PARSER_STEPS:
            raise InputError(_TOO_LONG)
        return False

    parser = MarkdownIt("commonmark", {"maxNesting": 24}).disable("inline")
    parser.block.ruler.before("code", "limit", limit_work, {"alt": ["paragraph", "reference", "blockquote", "list"]})
    return parser.parse(text)


class _InlineScanner:
    """Follows code spans, HTML comments and tags such as <pre>. markdown-it's inline parser gives no line numbers."""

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
                self._open_tags += Counter({tag: -1 if markup["slash"] else 1})  # This drops counts below 1.
            elif closing < len(same_delimiters):
                position = same_delimiters[closing] + len(markup[0])
            elif is_html and markup[0].startswith(("```", "~~~")):
                self._skip_until = markup[0]  # Inside HTML this is not rendered as a fence, but it was meant as one.
