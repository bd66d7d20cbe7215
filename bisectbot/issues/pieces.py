"""From snippets to pieces of Python that parse, or to the reason why they do not."""

import ast
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bisectbot.issues.blocks import MOST_BLOCKS, Block
from bisectbot.issues.lines import (
    CRASH,
    DEFINITION,
    IMPORT,
    SHELL,
    STATEMENT,
    Allowance,
    Line,
    TooMuch,
    is_foreign,
    lex,
)
from bisectbot.issues.names import Names, names_in
from bisectbot.issues.snippets import Snippet, find_snippets

MOST_CODE = 80_000
MOST_PIECES = 100
_COSTLY = {"{": 10, "(": 4, ",": 1, "=": 1}
"""What a sign adds to the time that parsing takes, in characters."""
_MOST_LINES = 16_000
_TIMING = re.compile(r"%time(?:it)? +(?:-\w ?\d+ +)*")
_RUNS_IT = re.compile(r"(?:.{0,80}[$#] )?(?:\w++=\S*+ ++)*+(?:python[\d.]*+|pytest|torchrun) (?!-m pip)")
_PRINTED = re.compile(r"(?:tensor|array|torch\.Size)\([\[\d-]")
_HEADER = re.compile(r"^# ?/// ?script", re.MULTILINE)
_ADVICE = "import torch._dynamo torch._dynamo.config.suppress_errors = True"
_ASKS_VERSION = re.compile(r"__version__|torch\.version|is_available|get_device_name|collect_env")


@dataclass(frozen=True, eq=False)
class Piece:
    snippet: Snippet
    text: str
    tree: ast.Module
    names: Names
    imports: Mapping[str, frozenset[str]]
    """Top-level modules, and the names taken from each. A relative import is under the empty name."""
    acts: bool
    """It does more than import and define."""
    shell: tuple[str, ...]
    """The shell's and the notebook's lines that were taken out."""
    after_log: bool
    """Output precedes it in its block, so it may be code that a compiler printed."""

    @property
    def has_header(self) -> bool:
        return bool(_HEADER.search(self.text))


@dataclass(frozen=True, eq=False)
class Broken:
    """It is meant as Python, but does not parse."""

    snippet: Snippet
    text: str
    problem: str
    line: str
    imports: frozenset[str]
    after_log: bool

    @property
    def lost_indentation(self) -> bool:
        return "indent" in self.problem


def read_pieces(blocks: Sequence[Block]) -> list[Piece | Broken]:
    """Raises `TooMuch` for more code than can be read at once."""
    if len(blocks) >= MOST_BLOCKS:
        raise TooMuch
    pieces: dict[str, Piece | Broken] = {}
    work, characters, count = Allowance(_MOST_LINES), Allowance(MOST_CODE), Allowance(MOST_PIECES)
    for snippet in find_snippets(blocks, work):
        if _is_log(snippet.lines):
            continue
        lines, shell, after_log = _trimmed(snippet.lines, work)
        text = "\n".join(line.text for line in lines).strip("\n").rstrip() + "\n"
        if text in pieces or " ".join(text.split()) == _ADVICE:
            continue
        if not _HEADER.search(text) and not any(STATEMENT.match(line.bare) for line in lines):
            continue
        characters.spend(len(text) + sum(text.count(sign) * cost for sign, cost in _COSTLY.items()))
        if piece := _parsed(snippet, text, lines, shell, after_log):
            count.spend()
            pieces[text] = piece
    return list(pieces.values())


def _is_log(raw: tuple[str, ...]) -> bool:
    first = next((line[:200] for line in raw if line.strip()), "")
    if SHELL.match(first) or not is_foreign(next(lex([first]))):
        return False
    return not any(IMPORT.match(line) for line in raw if line.startswith(("import", "from")))


def _trimmed(raw: tuple[str, ...], work: Allowance) -> tuple[list[Line], tuple[str, ...], bool]:
    """The code without the shell's lines in it, the log before it and the output after it."""
    first = _after_log(raw, work)
    lines: list[Line] = []
    shell = [line for line in raw[:first] if SHELL.match(line[:200])]
    begun, doubt, in_shell = False, None, False
    for line in lex(raw[first:]):
        work.spend()
        words = line.text.strip()
        if line.inside and in_shell:
            continue
        in_shell = False
        if line.inside or not line.bare:
            lines.append(line)
            continue
        if timing := _TIMING.match(words):
            line = Line(line.text.replace(timing[0], "", 1), line.bare[timing.end() :], False)
        elif SHELL.match(words[:200]):
            if begun and _RUNS_IT.match(words[:300]):
                shell.append(words)
                break
            in_shell = True
            shell.append(words)
            lines += [Line(line.text[: line.indent] + "pass", "pass", False)] if begun and line.indent else []
            continue
        if line.indent == 0 or words.startswith('File "'):
            if CRASH.match(words[:200]):
                break
            if is_foreign(line) or (_PRINTED.match(words) and not _imports_it(words, lines, doubt)):
                doubt = len(lines) if doubt is None else doubt
            elif doubt is not None and STATEMENT.match(line.bare) and doubt >= 0:
                doubt = -1  # More code follows, so cutting here would lose some. Let the parser name the line.
        begun = True
        lines.append(line)
    if doubt is not None and doubt >= 0:
        del lines[doubt:]
    while lines and not lines[-1].inside and re.fullmatch(r"\s*|#{2,3} .*|#.{0,20}:", lines[-1].text):
        lines.pop()
    return lines, tuple(shell), any(line.strip() and not SHELL.match(line[:200]) for line in raw[:first])


def _imports_it(words: str, lines: list[Line], doubt: int | None) -> bool:
    name = words.partition("(")[0]
    return doubt is None and any(line.bare.startswith("from ") and name in line.bare for line in lines[:50])


def _after_log(raw: tuple[str, ...], work: Allowance) -> int:
    """Where the code begins, if output or a sentence precedes its first import. Otherwise 0."""
    foreign, start = False, 0
    for number, text in enumerate(raw):
        if number and not foreign and raw[number - 1].endswith("\\"):
            continue
        if IMPORT.match(text) or _HEADER.match(text):
            return start if foreign else 0
        if not text.strip() or text.startswith("#"):
            continue
        start = number + 1
        work.spend(not foreign)
        if not foreign and not SHELL.match(text[:200]):
            line = next(lex([text[:200]]))
            if not is_foreign(line) and not text.lstrip().startswith("File "):
                return 0
            foreign = True
        elif DEFINITION.match(text):
            return 0
    return 0


def _parsed(
    snippet: Snippet, text: str, lines: list[Line], shell: tuple[str, ...], after_log: bool
) -> Piece | Broken | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
        for stray in (one for one in tree.body if isinstance(one, ast.Return)):
            raise SyntaxError("'return' outside function", ("", stray.lineno, 0, ""))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        first = next((line for line in lines if line.bare), None)
        if first and is_foreign(first) and not any(IMPORT.match(line.text) for line in lines):
            return None  # A command and its output.
        modules = (line.bare.split()[1] for line in lines if IMPORT.match(line.bare))
        found = frozenset(re.split(r"[.,;]", module)[0] for module in modules)
        if not found and any(line.bare.endswith((";", ") {")) for line in lines):
            return None  # C++
        if not isinstance(error, SyntaxError):
            return Broken(snippet, text, "too deeply nested", "", found, after_log)
        shown = text.split("\n")
        return Broken(snippet, text, error.msg, shown[min(max(error.lineno or 1, 1), len(shown)) - 1], found, after_log)
    doing = [one for one in tree.body if not _only_defines(one)]
    if doing and len(text) < 600 and all(_asks_version(one, text) for one in doing):
        return None
    return Piece(snippet, text, tree, names_in(tree), _imports(tree), bool(doing), shell, after_log)


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return statement.value is None or isinstance(statement.value, ast.Constant)
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)


def _asks_version(statement: ast.stmt, text: str) -> bool:
    return isinstance(statement, ast.Expr) and bool(_ASKS_VERSION.search(ast.get_source_segment(text, statement) or ""))


def _imports(tree: ast.Module) -> dict[str, frozenset[str]]:
    found: dict[str, set[str]] = {}
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            for alias in node.names:
                found.setdefault(alias.name.partition(".")[0], set())
        elif isinstance(node, ast.ImportFrom):
            module = "" if node.level else (node.module or "").partition(".")[0]
            found.setdefault(module, set()).update(alias.name for alias in node.names)
        for part in ("body", "orelse", "finalbody", "handlers", "cases"):
            pending += getattr(node, part, ())
    return {module: frozenset(names) for module, names in found.items()}
