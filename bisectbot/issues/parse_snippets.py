"""Trims the logs and shell commands off each snippet and parses it, or records why it does not parse."""

import ast
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bisectbot.issues.blocks import MAX_BLOCKS, Block
from bisectbot.issues.classify_lines import (
    DEFINITION,
    IMPORT,
    STATEMENT,
    Line,
    is_error_output,
    is_prose_or_output,
    is_shell_command,
    lex,
    lex_start,
)
from bisectbot.issues.name_analysis import GlobalNames, analyse_names
from bisectbot.issues.snippets import Snippet, TooMuchCode, WorkLimit, find_snippets

# The cost of parsing is counted in characters. Some characters take longer, and count this much extra.
MAX_PARSE_COST = 80_000
_EXTRA_PARSE_COST = {"{": 10, "(": 4, ",": 1, "=": 1}
_MAX_SNIPPETS = 100
_MAX_LINES = 16_000

_SCRIPT_HEADER = re.compile(r"^# ?/// ?script", re.MULTILINE)
_TIME_MAGIC = re.compile(r"%time(?:it)? +(?:-\w ?\d+ +)*")
# A command that runs the script, such as "me@host:~$ A=1 python repro.py". What follows it is output.
_RUNS_SCRIPT = re.compile(r"(?:.{0,80}[$#] )?(?:\w++=\S*+ ++)*+(?:python[\d.]*+|pytest|torchrun) (?!-m pip)")
_PRINTED_TENSOR = re.compile(r"(?:tensor|array|torch\.Size)\([\[\d-]")
# A blank line, a Markdown heading, or a comment such as "# Output:".
_TRAILING_FILLER = re.compile(r"\s*|#{2,3} .*|#.{0,20}:")
_VERSION_QUERY = re.compile(r"__version__|torch\.version|is_available|get_device_name|collect_env")
# Dynamo's error messages end with this code.
_DYNAMO_ADVICE = "import torch._dynamo torch._dynamo.config.suppress_errors = True"


@dataclass(frozen=True, eq=False)
class TrimmedSnippet:
    source: Snippet
    text: str
    shell_commands: tuple[str, ...]
    """The shell and notebook commands that were taken out of `text`."""
    follows_log: bool
    """Output comes before it in its block, so it may be code that a compiler printed."""

    @property
    def start(self) -> int:
        return self.source.start

    @property
    def has_header(self) -> bool:
        return bool(_SCRIPT_HEADER.search(self.text))


@dataclass(frozen=True, eq=False)
class ParsedSnippet(TrimmedSnippet):
    tree: ast.Module
    names: GlobalNames
    imports: Mapping[str, frozenset[str]]
    """The top-level modules, with the names taken from each. A relative import is under the empty string."""
    runs_code: bool
    """It does more than import modules and define functions, classes and constants."""


@dataclass(frozen=True, eq=False)
class BrokenSnippet(TrimmedSnippet):
    """A snippet that is meant as Python but does not parse."""

    imports: frozenset[str]
    error: str
    error_line: str

    @property
    def lost_indentation(self) -> bool:
        return "indent" in self.error  # These are the words of Python's parser.


def parse_snippets(blocks: Sequence[Block]) -> list[ParsedSnippet | BrokenSnippet]:
    """Return the distinct Python snippets in `blocks`, in order. Raise `TooMuchCode` if that would take too long."""
    if len(blocks) >= MAX_BLOCKS:
        raise TooMuchCode
    line_limit, parse_limit, snippet_limit = WorkLimit(_MAX_LINES), WorkLimit(MAX_PARSE_COST), WorkLimit(_MAX_SNIPPETS)
    by_text: dict[str, ParsedSnippet | BrokenSnippet] = {}
    for snippet in find_snippets(blocks, line_limit):
        if _is_only_a_log(snippet.lines):
            continue
        trimmed, lines = _trim(snippet, line_limit)
        text = trimmed.text
        if text in by_text or " ".join(text.split()) == _DYNAMO_ADVICE:
            continue
        if not trimmed.has_header and not any(STATEMENT.match(line.code) for line in lines):
            continue
        parse_limit.spend(len(text) + sum(text.count(char) * cost for char, cost in _EXTRA_PARSE_COST.items()))
        if parsed := _parse(trimmed, lines):
            snippet_limit.spend()
            by_text[text] = parsed
    return list(by_text.values())


def _is_only_a_log(lines: Sequence[str]) -> bool:
    first = next((line for line in lines if line.strip()), "")
    if is_shell_command(first) or not is_prose_or_output(lex_start(first)):
        return False
    return not any(IMPORT.match(line) for line in lines if line.startswith(("import", "from")))


def _trim(snippet: Snippet, line_limit: WorkLimit) -> tuple[TrimmedSnippet, list[Line]]:
    """Remove the log before the code, the shell commands in it and the output after it."""
    start = _end_of_leading_log(snippet.lines, line_limit)
    leading = snippet.lines[:start]
    lines, commands = _separate_code(snippet.lines[start:], line_limit)
    while lines and not lines[-1].is_continuation and _TRAILING_FILLER.fullmatch(lines[-1].text):
        lines.pop()
    trimmed = TrimmedSnippet(
        source=snippet,
        text="\n".join(line.text for line in lines).strip("\n").rstrip() + "\n",
        shell_commands=(*filter(is_shell_command, leading), *commands),
        follows_log=any(line.strip() and not is_shell_command(line) for line in leading),
    )
    return trimmed, lines


def _end_of_leading_log(lines: Sequence[str], line_limit: WorkLimit) -> int:
    """Return the index at which the code starts if output or prose comes before its first import, and otherwise 0."""
    in_log, end = False, 0
    for index, text in enumerate(lines):
        if index and not in_log and lines[index - 1].endswith("\\"):
            continue
        if IMPORT.match(text) or _SCRIPT_HEADER.match(text):
            return end if in_log else 0
        if not text.strip() or text.startswith("#"):
            continue
        end = index + 1
        if not in_log:
            line_limit.spend()
        if not in_log and not is_shell_command(text):
            if not is_prose_or_output(lex_start(text)) and not text.lstrip().startswith("File "):
                return 0
            in_log = True
        elif DEFINITION.match(text):
            return 0
    return 0


def _separate_code(raw_lines: Sequence[str], line_limit: WorkLimit) -> tuple[list[Line], list[str]]:
    """Return the lines of Python, without any output below them, and the shell commands that were among them."""
    lines: list[Line] = []
    commands: list[str] = []
    code_started = in_command = code_follows_output = False
    output_start: int | None = None
    for line in lex(raw_lines):
        line_limit.spend()
        if line.is_continuation and in_command:
            continue
        in_command = False
        if line.is_continuation or not line.code:
            lines.append(line)
            continue
        stripped = line.text.strip()
        if magic := _TIME_MAGIC.match(stripped):
            line = Line(line.text.replace(magic[0], "", 1), line.code[magic.end() :], is_continuation=False)
        elif is_shell_command(stripped):
            commands.append(stripped)
            if code_started and _RUNS_SCRIPT.match(stripped[:300]):
                break
            in_command = True
            if code_started and line.indent:  # The command may be all that its block holds.
                lines.append(Line(line.text[: line.indent] + "pass", "pass", is_continuation=False))
            continue
        if line.indent == 0 or stripped.startswith('File "'):
            if is_error_output(stripped):
                break
            if output_start is None:
                if is_prose_or_output(line) or _is_printed_tensor(stripped, lines):
                    output_start = len(lines)
            elif STATEMENT.match(line.code) and not is_prose_or_output(line) and not _PRINTED_TENSOR.match(stripped):
                code_follows_output = True
        code_started = True
        lines.append(line)
    # If more code follows the output, a cut would lose it. Everything stays, and the syntax error names the line.
    return lines if code_follows_output else lines[:output_start], commands


def _is_printed_tensor(text: str, earlier_lines: list[Line]) -> bool:
    """Return whether a line such as `tensor([1.])` is output. After `from torch import tensor`, it is code."""
    if not _PRINTED_TENSOR.match(text):
        return False
    name = text.partition("(")[0]
    return not any(line.code.startswith("from ") and name in line.code for line in earlier_lines[:50])


def _parse(snippet: TrimmedSnippet, lines: list[Line]) -> ParsedSnippet | BrokenSnippet | None:
    """Return None for a snippet that is not Python after all, or that only prints versions."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(snippet.text)
    except SyntaxError as error:
        return _as_broken(snippet, lines, error.msg, error.lineno or 1)
    except (ValueError, RecursionError, MemoryError):
        return _as_broken(snippet, lines, "too deeply nested", None)
    for statement in tree.body:
        if isinstance(statement, ast.Return):  # Only the compiler rejects this, and the parser does not.
            return _as_broken(snippet, lines, "'return' outside function", statement.lineno)

    actions = [statement for statement in tree.body if not _only_defines(statement)]
    if actions and len(snippet.text) < 600 and all(_queries_version(action, snippet.text) for action in actions):
        return None
    return ParsedSnippet(
        **vars(snippet), tree=tree, names=analyse_names(tree), imports=_find_imports(tree), runs_code=bool(actions)
    )


def _as_broken(snippet: TrimmedSnippet, lines: list[Line], error: str, line_number: int | None) -> BrokenSnippet | None:
    first = next((line for line in lines if line.code), None)
    if first and is_prose_or_output(first) and not any(IMPORT.match(line.text) for line in lines):
        return None  # It is a command and its output.
    modules = (line.code.split()[1] for line in lines if IMPORT.match(line.code))
    imports = frozenset(re.split(r"[.,;]", module)[0] for module in modules)
    if not imports and any(line.code.endswith((";", ") {")) for line in lines):
        return None  # It is C++.
    error_line = "" if line_number is None else snippet.text.split("\n")[: max(line_number, 1)][-1]
    return BrokenSnippet(**vars(snippet), imports=imports, error=error, error_line=error_line)


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return statement.value is None or isinstance(statement.value, ast.Constant)
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)


def _queries_version(statement: ast.stmt, text: str) -> bool:
    if not isinstance(statement, ast.Expr):
        return False
    return bool(_VERSION_QUERY.search(ast.get_source_segment(text, statement) or ""))


def _find_imports(tree: ast.Module) -> dict[str, frozenset[str]]:
    imports: dict[str, set[str]] = {}
    stack: list[ast.AST] = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Import):
            for alias in node.names:
                imports.setdefault(alias.name.partition(".")[0], set())
        elif isinstance(node, ast.ImportFrom):
            module = "" if node.level else (node.module or "").partition(".")[0]
            imports.setdefault(module, set()).update(alias.name for alias in node.names)
        # Only statements can hold an import, so this is much faster than `ast.walk`.
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            stack += getattr(node, field, ())
    return {module: frozenset(names) for module, names in imports.items()}
