"""Finds the text in an issue that may be Python: in code blocks, in prose, at prompts and inside shell commands."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from bisectbot.issues import classify_lines as classify
from bisectbot.issues.blocks import Block
from bisectbot.issues.classify_lines import DEFINITION, IMPORT, PYTHON_PROMPT, STATEMENT, TRIPLE_QUOTE

_HEADING = re.compile(r"#{1,6} +\S.*|\*\*[^*]{1,60}\*\*:?")
_ONLY_HTML_TAGS = re.compile(r"(?:<[^<>]*+> *+)++")
_DIFF = re.compile(r"^(?:diff --git |@@ -\d|\+\+\+ \S)", re.MULTILINE)
# A cheap first test. Text that has none of these is not worth lexing.
_MAYBE_CODE = re.compile(r"[(=]|import|class |///|>>>|<<| -c |\]:|#!|try:|\"\"\"|'''")
_CLEARLY_PYTHON = re.compile("|".join(regex.pattern for regex in (PYTHON_PROMPT, IMPORT, DEFINITION, TRIPLE_QUOTE)))
_CONTINUATION_PROMPT = re.compile(r" *+\.\.\.:?(?: |$)")
_UNFINISHED_LINE = re.compile(r"^[ \t]|[:,(\[{\\]\s*+$")
_HEREDOC = re.compile(r"<<-? ?['\"]?(?P<delimiter>\w++)")
_PYTHON_DASH_C = re.compile(r"""\bpython[\d.]*+ (?:-\w )?-c (?P<quote>["'])""")
_UP_TO_CLOSING_QUOTE = {'"': re.compile(r'(?:\\.|[^"\\])*+(?=")'), "'": re.compile(r"[^']*+(?=')")}

# These read a caption.
_FAILS = re.compile(
    r"\b(?:fail|crash|error|raise|throw|break|broke|hang|segfault|trigger|reproduc|wrong)|(?:n't|not|no longer) work",
    re.I,
)
_WORKS = re.compile(r"\b(?:works?|worked|working|passes|succeeds|fine|ok|fix(?:es|ed)?|goes away|disappears)\b", re.I)
_NO_FAILURE = re.compile(r"\b(?:no|without(?: an| any)?|not|n't|avoids?(?: the)?) (?:error|fail|crash|raise)\w*", re.I)
_FIXED = re.compile(r"work-? ?around|\bfix|goes away|disappears", re.I)
_BACKGROUND = re.compile(
    r"work-? ?around|expected|additional context|\bcause\b|culprit|comes from|analysis"
    r"|suggest|propos|possible (?:fix|solution)"
    r"|\bI (?:also |have |'ve )?tried\b|generated (?:code|graph)|source code|/blob/",
    re.I,
)
_VARIANT = re.compile(
    r"\b(?:instead|replac\w+|chang\w+|swap\w*|alternativ\w+|or|another|versus|vs|(?:case|option|variant|example) \w)\b",
    re.I,
)


class RawSnippet(NamedTuple):
    lines: Sequence[str]
    start: int  # The number of its first line in the issue.
    caption: str = ""  # The line of prose just before it, such as "This fails:".
    heading: str = ""


class Caption(NamedTuple):
    """What the words before a snippet say about it."""

    text: str
    fails: bool  # "This crashes:", but not "This gives no error:" or "This fixes the crash:".
    works: bool
    is_variant: bool  # "If I change it to:". The snippet replaces earlier code and does not continue it.
    mentions_background: bool  # It speaks of a workaround, a cause, a proposed fix or the like.
    is_background: bool  # The snippet is shown to explain the bug or to avoid it, and not to reproduce it.


class TooMuchCode(Exception):
    """The text holds more code than can be read in a short time."""


class WorkLimit:
    def __init__(self, amount: int) -> None:
        self._left = amount

    def spend(self, amount: int = 1) -> None:
        self._left -= amount
        if self._left < 0:
            raise TooMuchCode


def find_snippets(blocks: Sequence[Block], line_limit: WorkLimit) -> Iterator[RawSnippet]:
    caption = heading = ""
    for block in blocks:
        split = _snippets_in_code if block.fenced else _split_prose
        for part in split(block.lines, block.start, line_limit):
            if isinstance(part, RawSnippet):
                yield part._replace(caption=caption, heading=heading)
                caption = ""
            elif _HEADING.fullmatch(part):
                caption = heading = part[:300]
            elif not _ONLY_HTML_TAGS.fullmatch(part):
                caption = part[-300:]
        if block.fenced:
            caption = ""


def read_caption(snippet: RawSnippet, code: str) -> Caption:
    """Go by the caption's last clause ("this fails" of "Eager works, but this fails") and by any opening comment."""
    comment = code.partition("\n")[0][:200] if code.startswith("#") else ""
    words = re.split(r"\. |\bbut\b", snippet.caption.rstrip(". "))[-1] + " " + comment
    rest, denies_failure = _NO_FAILURE.subn("", words)
    fails = bool(_FAILS.search(rest)) and not _FIXED.search(rest)
    works = bool(_WORKS.search(words) or denies_failure) and not fails
    background = bool(_BACKGROUND.search(f"{snippet.heading}\n{snippet.caption}"))
    return Caption(snippet.caption, fails, works, bool(_VARIANT.search(words)), background, background and not fails)


def _snippets_in_code(lines: Sequence[str], start: int, line_limit: WorkLimit) -> list[RawSnippet]:
    text = "\n".join(lines)
    if not _MAYBE_CODE.search(text) or _DIFF.search(text):
        return []
    line_limit.spend(3 + len(lines) // 10)
    lines = classify.dedent(lines)
    python_lines = filter(_CLEARLY_PYTHON.match, (classify.plain_spaces(line).lstrip() for line in lines))
    if PYTHON_PROMPT.match(next(python_lines, "")):
        return [RawSnippet(_typed_at_prompts(lines), start)]
    return list(_python_in_shell_commands(lines, start)) or [RawSnippet(lines, start)]


def _typed_at_prompts(session: Sequence[str]) -> list[str]:
    """Return what was typed at `>>>` or `In [1]:`, without what was printed."""
    code: list[str] = []
    in_input, prompt_indent = False, 0
    for raw_line in session:
        line = classify.plain_spaces(raw_line[:12]) + raw_line[12:]  # Strings may follow the prompt, and must stay.
        stripped = line.lstrip()
        indent = len(line) - len(stripped)
        if prompt := PYTHON_PROMPT.match(line, indent):
            in_input, prompt_indent = True, indent
            code.append(line[prompt.end() :])
        elif not in_input or not stripped:
            continue
        elif prompt := _CONTINUATION_PROMPT.match(line):
            code.append(line[prompt.end() :])
        elif _UNFINISHED_LINE.search(code[-1]) and (indent > prompt_indent or stripped[0] in ")]}"):
            code.append(line[prompt_indent:])  # Some consoles copy no prompt for the lines of a block.
        else:
            in_input = False
    return [line for line in code if line.strip() not in ("exit()", "quit()", "exit", "quit")]


def _python_in_shell_commands(lines: Sequence[str], start: int) -> Iterator[RawSnippet]:
    """Yield the body of each here-document and the argument of each `python -c`."""
    numbered = enumerate(lines, start)  # The inner loops consume lines from this too.
    following = (line for _, line in numbered)
    for number, line in numbered:
        if _CLEARLY_PYTHON.match(line):
            return
        code = []
        if (heredoc := _HEREDOC.search(line)) and re.search(r"\bpython|\.py\b", line):
            for text in following:
                if text.strip() == heredoc["delimiter"]:
                    break
                code.append(text)
            yield RawSnippet(classify.dedent(code), number + 1)
        elif " -c " in line and (dash_c := _PYTHON_DASH_C.search(line)):
            for text in chain([line[dash_c.end() :]], following):
                last_line = _UP_TO_CLOSING_QUOTE[dash_c["quote"]].match(text)
                code.append(last_line[0] if last_line else text)
                if last_line:
                    break
            if dash_c["quote"] == '"':
                code = [re.sub(r'\\([\\"$`])', r"\1", text) for text in code]  # Undo the shell's escapes.
            yield RawSnippet(classify.dedent(code), number)


def _split_prose(lines: Sequence[str], start: int, line_limit: WorkLimit) -> Iterator[RawSnippet | str]:
    """Yield a snippet for each stretch of code that has no fence, and a string for each line of prose."""
    end = 0  # The index after the last snippet.
    in_traceback = False  # A traceback quotes source lines, indented. They are not the reporter's script.
    for index, raw_line in enumerate(lines):
        line = raw_line if raw_line.isascii() else classify.plain_spaces(raw_line)
        text = line.strip()
        if index < end or len(text) <= 2:
            continue
        indent = len(line) - len(line.lstrip())
        if PYTHON_PROMPT.match(text):
            end = _end_of_session(lines, index)
            line_limit.spend(end - index)
            yield RawSnippet(_typed_at_prompts(lines[index:end]), start + index)
        elif _MAYBE_CODE.search(text) and not (in_traceback and indent) and _starts_code(text[:400], line_limit):
            end = _end_of_code(lines, index, indent, line_limit)
            yield from _snippets_in_code(lines[index:end], start + index, line_limit)
        if index >= end:
            in_traceback = classify.is_error_output(text) or (in_traceback and not text.startswith(("#", "<", "*")))
            yield text


def _starts_code(text: str, line_limit: WorkLimit) -> bool:
    if classify.is_shell_command(text):
        return "<<" in text or " -c " in text
    if STATEMENT.match(text) or TRIPLE_QUOTE.match(text):
        line_limit.spend()
        return not classify.is_prose_or_output(text)
    return bool(re.match(r"#!/|# ?/// ?script", text))  # Any other "#" starts a Markdown heading.


def _end_of_session(lines: Sequence[str], first: int) -> int:
    """Return the index after an interactive session, which ends at a blank line that no prompt follows."""
    for index in range(first + 1, len(lines)):
        text = lines[index].strip()
        if text and not lines[index - 1].strip() and not PYTHON_PROMPT.match(text):
            return index
    return len(lines)


def _end_of_code(lines: Sequence[str], first: int, margin: int, line_limit: WorkLimit) -> int:
    """Return the index after the code that starts at `first`. Trailing comments are left out: they are headings."""
    end, after_heading = first, False
    remaining = (lines[index] for index in range(first, len(lines)))  # A slice would copy the rest for each snippet.
    for index, line in enumerate(classify.lex(remaining), first):
        line_limit.spend()
        text = line.text.strip()
        # An indented line is taken for code, unless it is a list item or a traceback's frame.
        may_be_prose = line.indent <= margin + 1 or line.code.startswith(("- ", "* ", "File "))
        leaves_code = line.indent < margin or (after_heading and line.indent == margin)
        if line.is_continuation:
            # A heading after a blank line ends the code even if a bracket or a string was left open.
            if line.text.startswith("## ") and not line.code and end < index and not lines[index - 1].strip():
                break
            end = index + 1 if text else end
        elif not line.code:
            after_heading = after_heading or line.text.startswith(("## ", "### "))
            end = index + 1 if text in ("# ///", "#///") else end  # This is the last line of a PEP 723 header.
        elif classify.is_shell_command(text) and (index == first or "install" in text or text[0] in "!%"):
            end = index + 1
        elif leaves_code or (may_be_prose and classify.is_prose_or_output(line)):
            break
        else:
            end, after_heading = index + 1, False
    return end
