"""Finds the text in an issue that may be Python: in code blocks, in prose, at prompts and inside shell commands."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bisectbot.issues.blocks import Block
from bisectbot.issues.classify_lines import (
    DEFINITION,
    IMPORT,
    PYTHON_PROMPT,
    STATEMENT,
    TRIPLE_QUOTE,
    Line,
    dedent,
    is_error_output,
    is_prose_or_output,
    is_shell_command,
    lex,
    lex_start,
    plain_spaces,
)

_MAX_CAPTION_LENGTH = 300

_HEADING = re.compile(r"#{1,6} +\S.*|\*\*[^*]{1,60}\*\*:?")
_ONLY_HTML_TAGS = re.compile(r"(?:<[^<>]*+> *+)++")
_DIFF = re.compile(r"^(?:diff --git |@@ -\d|\+\+\+ \S)", re.MULTILINE)
# A cheap first test. Text that has none of these is not worth lexing.
_MAYBE_CODE = re.compile(r"[(=]|import|class |///|>>>|<<| -c |\]:|#!|try:|\"\"\"|'''")
_CLEARLY_PYTHON = re.compile("|".join(regex.pattern for regex in (PYTHON_PROMPT, IMPORT, DEFINITION, TRIPLE_QUOTE)))
_CONTINUATION_PROMPT = re.compile(r" *+\.\.\.:?(?: |$)")
_HEREDOC = re.compile(r"<<-? ?['\"]?(?P<delimiter>\w++)")
_PYTHON_DASH_C = re.compile(r"""\bpython[\d.]*+ (?:-\w )?-c (?P<quote>["'])""")
_UP_TO_CLOSING_QUOTE = {'"': re.compile(r'(?:\\.|[^"\\])*+(?=")'), "'": re.compile(r"[^']*+(?=')")}


@dataclass(frozen=True)
class Snippet:
    lines: tuple[str, ...]
    start: int
    """The number of its first line in the issue."""
    caption: str = ""
    """The line of prose just before it, such as "This fails:"."""
    heading: str = ""
    """The heading of the section that it is in."""


class TooMuchCode(Exception):
    """The text holds more code than can be read in a short time."""


class WorkLimit:
    """Caps the total cost of a step, so that no text can make reading slow."""

    def __init__(self, amount: int) -> None:
        self._left = amount

    def spend(self, amount: int = 1) -> None:
        self._left -= amount
        if self._left < 0:
            raise TooMuchCode


def find_snippets(blocks: Sequence[Block], line_limit: WorkLimit) -> Iterator[Snippet]:
    """Yield each snippet with its caption and heading. `line_limit` counts the lines that are lexed."""
    caption = heading = ""
    for block in blocks:
        parts = _snippets_in_code(block, line_limit) if block.fenced else _split_prose(block, line_limit)
        for part in parts:
            if isinstance(part, Snippet):
                yield replace(part, caption=caption, heading=heading)
                caption = ""
            elif part[0] in "#*" and _HEADING.fullmatch(part):
                caption = heading = part[:_MAX_CAPTION_LENGTH]
            elif part[0] != "<" or not _ONLY_HTML_TAGS.fullmatch(part):
                caption = part[-_MAX_CAPTION_LENGTH:]
        if block.fenced:
            caption = ""


def _snippets_in_code(block: Block, line_limit: WorkLimit) -> list[Snippet]:
    text = block.text
    if not _MAYBE_CODE.search(text) or _DIFF.search(text):
        return []
    line_limit.spend(3 + len(block.lines) // 10)
    lines = dedent(list(block.lines))
    stripped = (plain_spaces(line).lstrip() for line in lines)
    first_python_line = next(filter(_CLEARLY_PYTHON.match, stripped), "")
    if PYTHON_PROMPT.match(first_python_line):
        return [Snippet(_typed_at_prompts(lines), block.start)]
    return list(_python_in_shell_commands(lines, block.start)) or [Snippet(tuple(lines), block.start)]


def _typed_at_prompts(session: Sequence[str]) -> tuple[str, ...]:
    """Return what was typed at `>>>` or `In [1]:`, without what was printed."""
    code: list[str] = []
    in_input, prompt_indent = False, 0
    for raw_line in session:
        line = plain_spaces(raw_line[:12]) + raw_line[12:]  # Only the prompt is changed, since strings may follow.
        stripped = line.lstrip()
        indent = len(line) - len(stripped)
        if prompt := PYTHON_PROMPT.match(line, indent):
            in_input, prompt_indent = True, indent
            code.append(line[prompt.end() :])
        elif not in_input or not stripped:
            continue
        elif prompt := _CONTINUATION_PROMPT.match(line):
            code.append(line[prompt.end() :])
        elif _may_continue(code[-1]) and (indent > prompt_indent or stripped[0] in ")]}"):
            code.append(line[prompt_indent:])  # Some consoles copy no prompt for the lines of a block.
        else:
            in_input = False
    return tuple(line for line in code if line.strip() not in ("exit()", "quit()", "exit", "quit"))


def _may_continue(line: str) -> bool:
    return line.rstrip().endswith((":", ",", "(", "[", "{", "\\")) or line.startswith((" ", "\t"))


def _python_in_shell_commands(lines: list[str], start: int) -> Iterator[Snippet]:
    """Yield the body of each here-document and the argument of each `python -c`."""
    numbered = enumerate(lines, start)  # The inner loops consume lines from this too.
    for number, line in numbered:
        if _CLEARLY_PYTHON.match(line):
            return
        code: list[str] = []
        if "<<" in line and (heredoc := _HEREDOC.search(line)) and re.search(r"\bpython|\.py\b", line):
            for _, body_line in numbered:
                if body_line.strip() == heredoc["delimiter"]:
                    break
                code.append(body_line)
            yield Snippet(tuple(dedent(code)), number + 1)
        elif " -c " in line and (dash_c := _PYTHON_DASH_C.search(line)):
            rest = line[dash_c.end() :]
            up_to_quote = _UP_TO_CLOSING_QUOTE[dash_c["quote"]]
            while not (last_line := up_to_quote.match(rest)) and (following := next(numbered, None)):
                code.append(rest)
                rest = following[1]
            code.append(last_line[0] if last_line else rest)
            if dash_c["quote"] == '"':
                code = [re.sub(r'\\([\\"$`])', r"\1", code_line) for code_line in code]  # Undo the shell's escapes.
            yield Snippet(tuple(dedent(code)), number)


def _split_prose(block: Block, line_limit: WorkLimit) -> Iterator[Snippet | str]:
    """Yield a snippet for each stretch of code that has no fence, and a string for each line of prose."""
    lines, index = block.lines, 0
    in_traceback = False  # A traceback quotes source lines, indented. They are not the reporter's script.
    while index < len(lines):
        line = lines[index] if lines[index].isascii() else plain_spaces(lines[index])
        stripped = line.strip()
        if len(stripped) <= 2:
            index += 1
            continue
        indent, end = len(line) - len(line.lstrip()), index
        if _MAYBE_CODE.search(stripped):
            if PYTHON_PROMPT.match(stripped):
                end = _end_of_session(lines, index)
                line_limit.spend(end - index)
                yield Snippet(_typed_at_prompts(lines[index:end]), block.start + index)
            elif not (in_traceback and indent) and _starts_code(line, line_limit):
                end = _end_of_code(lines, index, indent, line_limit)
                yield from _snippets_in_code(Block(lines[index:end], block.start + index, fenced=True), line_limit)
        if end == index:
            in_traceback = is_error_output(stripped) or (in_traceback and not stripped.startswith(("#", "<", "*")))
            yield stripped
        index = max(end, index + 1)


def _starts_code(line: str, line_limit: WorkLimit) -> bool:
    text = line[:400].strip()
    if text.startswith("#"):
        return bool(re.match(r"#!/|# ?/// ?script", text))  # Any other "#" starts a Markdown heading.
    if is_shell_command(text):
        return "<<" in text or " -c " in text
    if not STATEMENT.match(text) and not TRIPLE_QUOTE.match(text):
        return False
    line_limit.spend()
    return not is_prose_or_output(lex_start(text))


def _end_of_session(lines: Sequence[str], first: int) -> int:
    """Return the index after an interactive session, which ends at a blank line that no prompt follows."""
    end = first + 1
    for index in range(end, len(lines)):
        if not lines[index].strip():
            continue
        if index > end and not PYTHON_PROMPT.match(lines[index].lstrip()):
            break
        end = index + 1
    return end


def _end_of_code(lines: Sequence[str], first: int, margin: int, line_limit: WorkLimit) -> int:
    """Return the index after the code that starts at `first`. Trailing comments are left out: they are headings."""
    end, after_heading = first, False
    remaining = (lines[index] for index in range(first, len(lines)))  # A slice would copy the rest for each snippet.
    for index, line in enumerate(lex(remaining), first):
        line_limit.spend()
        stripped = line.text.strip()
        if line.is_continuation:
            # A heading after a blank line ends the code even if a bracket or a string was left open.
            if line.text.startswith("## ") and not line.code and not lines[index - 1].strip() and end < index:
                break
            if stripped:
                end = index + 1
        elif not line.code:
            after_heading = after_heading or line.text.startswith(("## ", "### "))
            if re.fullmatch(r"# ?///", stripped):  # The last line of a PEP 723 header.
                end = index + 1
        elif is_shell_command(stripped) and (index == first or "install" in stripped or stripped[0] in "!%"):
            end = index + 1
        elif line.indent < margin or (after_heading and line.indent == margin) or _is_prose(line, margin):
            break
        else:
            end, after_heading = index + 1, False
    return end


def _is_prose(line: Line, margin: int) -> bool:
    """An indented line is taken for code, unless it is a list item or a traceback's frame."""
    may_be_prose = line.indent <= margin + 1 or line.code.startswith(("- ", "* ", "File "))
    return may_be_prose and is_prose_or_output(line)
