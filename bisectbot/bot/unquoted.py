"""Which lines of a comment are its author's own words: not quoted, not code and not hidden."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from bisectbot.errors import InputError

_MOST_LINES = 10_000
_MOST_STEPS = 20_000
_MOST_NESTING = 12
_MARK = re.compile(r"\\[\\`<]|`+|~{3,}|<!--|<(/?)([A-Za-z][A-Za-z0-9-]*+)(?:[\s/][^<>]*+)?>")
_RUN = re.compile(r"`+|~{3,}")
_SETS_APART = {"pre", "code", "blockquote", "q", "samp", "kbd", "tt", "script", "style", "textarea"}
_TANGLED = "This comment is too long to tell a command from a quotation. Put the command first, or in its own comment."


def unquoted_lines(lines: list[str], among: list[int]) -> list[int]:
    """Those of the line numbers `among`, ascending, that begin in running text when GitHub shows `lines`."""
    # What follows a blank line cannot change how the lines before it are shown.
    end = next((number for number in range(among[-1], len(lines)) if not lines[number].strip(" \t")), len(lines))
    if end > _MOST_LINES and among[0] >= _MOST_LINES:
        raise InputError(_TANGLED)
    lines = lines[: min(end, _MOST_LINES)]
    wanted, spoken = set(among), []
    hidden = _Hidden()
    for first, last, raw, quoted in _passages("\n".join(lines)):
        text = "\n".join(lines[first:last])
        starts = list(accumulate((len(line) + 1 for line in lines[first : last - 1]), initial=0))
        for begin, stop in hidden.open_stretches(text, raw):
            numbers = range(first + bisect_right(starts, begin - 1), first + bisect_right(starts, stop - 1))
            spoken += [number for number in numbers if number in wanted and not quoted]
    return spoken


def _passages(text: str) -> Iterator[tuple[int, int, bool, bool]]:
    """Each paragraph or stretch of HTML: its lines, whether it is HTML, and whether it is quoted."""
    depth = 0
    for token in _blocks(text):
        depth += token.nesting if token.tag == "blockquote" else 0
        if token.map and token.type in ("inline", "html_block"):
            yield token.map[0], token.map[1], token.type == "html_block", depth > 0


def _blocks(text: str) -> list[Token]:
    steps = 0

    def meter(state: StateBlock, line: int, end: int, silent: bool) -> bool:
        # Nested quotes and lists make the parser read the same lines again and again.
        nonlocal steps
        steps += 1 + (state.eMarks[line] - state.bMarks[line]) // 100
        if steps > _MOST_STEPS:
            raise InputError(_TANGLED)
        return False

    parser = MarkdownIt("commonmark", {"maxNesting": _MOST_NESTING * 2}).disable("inline")
    parser.block.ruler.before("code", "meter", meter, {"alt": ["paragraph", "reference", "blockquote", "list"]})
    return parser.parse(text)


class _Hidden:
    """Follows code spans, HTML comments and tags such as <pre> from one passage to the next."""

    def __init__(self) -> None:
        self._tags: Counter[str] = Counter()
        self._until = ""

    def open_stretches(self, text: str, raw: bool) -> Iterator[tuple[int, int]]:
        runs = defaultdict(list)
        for run in _RUN.finditer(text):
            runs[run[0]].append(run.start())
        last_close, place = text.rfind("-->"), 0
        while True:
            if self._until:
                if (end := text.find(self._until, place)) < 0:
                    return
                place, self._until = end + len(self._until), ""
            mark = _MARK.search(text, place)
            if not self._tags:
                yield place, mark.start() if mark else len(text)
            if not mark:
                return
            place = mark.end()
            if mark[0] == "<!--":
                place -= 2
                self._until = "-->" if raw or last_close >= place else ""
            elif mark[2] and (tag := mark[2].lower()) in _SETS_APART:
                self._tags[tag] += -1 if mark[1] else 1
                if self._tags[tag] <= 0:
                    del self._tags[tag]
            elif (closing := bisect_right(same := runs[mark[0]], mark.start())) < len(same):
                place = same[closing] + len(mark[0])
            elif raw and mark[0].startswith(("```", "~~~")):
                self._until = mark[0]  # Within HTML this is not shown as a fence, but it was meant as one.
