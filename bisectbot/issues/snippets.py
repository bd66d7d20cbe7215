"""The stretches of an issue that may be Python, taken out of prose, sessions and shell commands."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bisectbot.issues.blocks import Block
from bisectbot.issues.lines import (
    CRASH,
    DEFINITION,
    DOCSTRING,
    IMPORT,
    PROMPT,
    SHELL,
    SPACES,
    STATEMENT,
    Allowance,
    Line,
    dedent,
    is_foreign,
    lex,
)

_HEADING = re.compile(r"#{1,6} +\S.*|\*\*[^*]{1,60}\*\*:?")
_GOES_ON = re.compile(r" *+\.\.\.:?(?: |$)")
_HEREDOC = re.compile(r"<<-? ?['\"]?(\w++)")
_DASH_C = re.compile(r"""\bpython[\d.]*+ (?:-\w )?-c (["'])""")
_DIFF = re.compile(r"^(?:diff --git |@@ -\d|\+\+\+ \S)", re.MULTILINE)
_MAYBE_CODE = re.compile(r"[(=]|import|class |///|>>>|<<| -c |\]:|#!|try:|\"\"\"|'''")
_TELLING = re.compile("|".join(one.pattern for one in (PROMPT, IMPORT, DEFINITION, DOCSTRING)))
_ONLY_TAGS = re.compile(r"(?:<[^<>]*+> *+)++")
_LONGEST_LABEL = 300


@dataclass(frozen=True)
class Snippet:
    lines: tuple[str, ...]
    start: int
    """Its first line in the issue."""
    label: str = ""
    """The sentence that leads up to it."""
    section: str = ""
    quoted: bool = False


def find_snippets(blocks: Sequence[Block], work: Allowance) -> Iterator[Snippet]:
    """`work` is counted in lines that are looked at closely."""
    label = section = ""
    for block in blocks:
        for part in _fenced(block, work) if block.fenced else _unfenced(block, work):
            if isinstance(part, Snippet):
                yield replace(part, label=label, section=section, quoted=block.quoted)
                label = ""
            elif part[0] in "#*" and _HEADING.fullmatch(part):
                label = section = part[:_LONGEST_LABEL]
            elif part[0] != "<" or not _ONLY_TAGS.fullmatch(part):
                label = part[-_LONGEST_LABEL:]
        label = "" if block.fenced else label


def _fenced(block: Block, work: Allowance) -> Iterator[Snippet | str]:
    text = block.text
    if not _MAYBE_CODE.search(text) or _DIFF.search(text):
        return
    work.spend(3 + len(block.lines) // 10)
    lines = dedent(list(block.lines))
    starts = (line.translate(SPACES).lstrip() for line in lines)
    first = next((line for line in starts if _TELLING.match(line)), "")
    if PROMPT.match(first):
        yield Snippet(_typed(lines), block.start)
    elif embedded := list(_embedded(lines, block.start)):
        yield from embedded
    else:
        yield Snippet(tuple(lines), block.start)


def _typed(session: Sequence[str]) -> tuple[str, ...]:
    """What was typed at `>>>` or `In [1]:`, without what was printed."""
    code: list[str] = []
    typing, margin = False, 0
    for raw in session:
        line = raw[:12].translate(SPACES) + raw[12:]
        indent = len(line) - len(line.lstrip())
        if prompt := PROMPT.match(line, indent):
            typing, margin = True, indent
            code.append(line[prompt.end() :])
        elif typing and (prompt := _GOES_ON.match(line)):
            code.append(line[prompt.end() :])
        elif typing and line.strip() and _left_open(code[-1]) and (indent > margin or line.lstrip()[0] in ")]}"):
            code.append(line[margin:])  # Some consoles copy no prompt for the lines of a block.
        elif line.strip():
            typing = False
    return tuple(line for line in code if line.strip() not in ("exit()", "quit()", "exit", "quit"))


def _left_open(line: str) -> bool:
    return line.rstrip().endswith((":", ",", "(", "[", "{", "\\")) or line.startswith((" ", "\t"))


def _embedded(lines: list[str], start: int) -> Iterator[Snippet]:
    """Python inside a shell's lines: a here-document, or the argument of `python -c`."""
    number = 0
    while number < len(lines):
        line = lines[number]
        number += 1
        if _TELLING.match(line):
            return
        if "<<" in line and (heredoc := _HEREDOC.search(line)) and re.search(r"\bpython|\.py\b", line):
            ends = (end for end in range(number, len(lines)) if lines[end].strip() == heredoc[1])
            end = next(ends, len(lines))
            yield Snippet(tuple(dedent(lines[number:end])), start + number)
            number = end + 1
        elif " -c " in line and (opening := _DASH_C.search(line)):
            closing = re.compile(r'(?:\\.|[^"\\])*+(?=")' if opening[1] == '"' else r"[^']*+(?=')")
            code, rest, first = [], line[opening.end() :], number
            while not (last := closing.match(rest)) and number < len(lines):
                code.append(rest)
                rest, number = lines[number], number + 1
            code.append(last[0] if last else rest)
            if opening[1] == '"':
                code = [re.sub(r'\\([\\"$`])', r"\1", one) for one in code]
            yield Snippet(tuple(dedent(code)), start + first - 1)


def _unfenced(block: Block, work: Allowance) -> Iterator[Snippet | str]:
    """Code with no fence round it, and each line of the prose between."""
    lines, number, in_log = block.lines, 0, False
    while number < len(lines):
        line = lines[number] if lines[number].isascii() else lines[number].translate(SPACES)
        if not (words := line.strip()):
            number += 1
            continue
        indent, end = len(line) - len(line.lstrip()), number
        maybe = len(words) > 2 and _MAYBE_CODE.search(words)
        if maybe and PROMPT.match(words):
            end = _session_end(lines, number)
            work.spend(end - number)
            yield Snippet(_typed(lines[number:end]), block.start + number)
        elif maybe and not (in_log and indent) and (end := _code_end(lines, number, indent, work)) > number:
            yield from _fenced(Block(lines[number:end], block.start + number, True), work)
        else:
            if len(words) > 2:
                in_log = bool(CRASH.match(words[:200])) or (in_log and not words.startswith(("#", "<", "*")))
                yield words
        number = max(end, number + 1)


def _opens_code(words: str, work: Allowance) -> bool:
    if words.startswith("#"):
        return bool(re.match(r"#!/|# ?/// ?script", words))
    if SHELL.match(words[:200]):
        return "<<" in words or " -c " in words
    if not STATEMENT.match(words) and not DOCSTRING.match(words):
        return False
    work.spend()
    return not is_foreign(next(lex([words[:200]])))


def _is_prose(line: Line, margin: int) -> bool:
    return (line.indent <= margin + 1 or line.bare.startswith(("- ", "* ", "File "))) and is_foreign(line)


def _session_end(lines: Sequence[str], first: int) -> int:
    end = first + 1
    for number in range(end, len(lines)):
        if PROMPT.match(lines[number].lstrip()) or (lines[number].strip() and number == end):
            end = number + 1
        elif lines[number].strip():
            break
    return end


def _code_end(lines: Sequence[str], first: int, margin: int, work: Allowance) -> int:
    """Just past the last line of code. Comments at the end are left out: they are the next headings."""
    if not _opens_code(lines[first][:400].translate(SPACES).strip(), work):
        return first
    end, heading = first, False
    for number, line in enumerate(lex(lines[at] for at in range(first, len(lines))), first):
        work.spend()
        words = line.text.strip()
        if line.inside:
            if line.text.startswith("## ") and line.bare == "" and not lines[number - 1].strip() and end < number:
                break
            end = number + 1 if words else end
        elif not line.bare:
            heading = heading or line.text.startswith(("## ", "### "))
            end = number + 1 if re.fullmatch(r"# ?///", words) else end
        elif SHELL.match(words[:200]) and (number == first or "install" in words or words[0] in "!%"):
            end = number + 1
        elif line.indent < margin or (heading and line.indent == margin) or _is_prose(line, margin):
            break
        else:
            end, heading = number + 1, False
    return end
