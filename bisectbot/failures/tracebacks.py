"""The exception that ended a run: from the hook's notes, or failing that from the output."""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bisectbot.failures.hook_report import HookReport, Link, read_file
from bisectbot.failures.run import SCRIPT, Frame, Raised
from bisectbot.text import plain

_START = "Traceback (most recent call last):"
_FRAME = re.compile(r'\s+File "(.{1,1000})", line (\d{1,9}), in (.+)')
_ERROR = re.compile(r"(?:[\w<>]+\.)*([A-Za-z_]\w*)(?::(?: |$)(.*))?")
_RANK = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)
_LINES_AFTER = 10
_FRAMES_READ = 6
_FILES_READ = 60
_MAX_BYTES = 2_000_000


@dataclass(frozen=True)
class SourceFolders:
    """Where a run's code lies. No file outside these folders is read, whatever a traceback names."""

    scripts: Sequence[Path]
    libraries: Sequence[Path]
    parsed: dict[Path, ast.AST | None] = field(default_factory=dict)


def ending_chain(notes: HookReport, pid: int | None, output: str, sources: SourceFolders) -> tuple[Raised, ...]:
    links = notes.endings.get(pid or 0) or _of_a_child(notes, output)
    return raised_chain(links, output, sources)


def _of_a_child(notes: HookReport, output: str) -> list[Link]:
    """Under a shell, Python is a child. Its exception counts if it is the last thing that was printed."""
    printed, last = _printed(output, _LINES_AFTER), next(reversed(notes.endings.values()), [])
    if last and last[0]["type"] != "SystemExit" and last[0]["message"].strip():
        said = plain(last[0]["message"]).strip()
        return last if plain(output).rstrip().endswith(said[-200:]) or _same_type(printed, last) else []
    return last if _same_type(printed, last) else []


def _same_type(one: list[Link], other: list[Link]) -> bool:
    return bool(one and other and one[0]["type"] == other[0]["type"])


def raised_chain(noted: list[Link], output: str, sources: SourceFolders) -> tuple[Raised, ...]:
    links = list(noted)
    bare_exit = len(links) == 1 and links[0]["type"] == "SystemExit" and not links[0]["message"]
    if not links or bare_exit:
        links += _printed(output, _LINES_AFTER)
    if links and _START in links[-1]["message"]:  # A worker's exception arrives as text inside another.
        links += _printed(links[-1]["message"], len(output))
    chain = [_raised(link, sources) for link in links]
    if chain and _about_a_child(chain[-1]):  # All that the parent knows is a status; the child printed the rest.
        chain += (_raised(link, sources) for link in _printed(output.rpartition(_START)[0], _LINES_AFTER))
    return tuple(chain)


def _about_a_child(raised: Raised) -> bool:
    checks = raised.frames and re.search(r"exitcode|returncode", raised.frames[-1].guard)
    return bool(checks) or raised.type in ("CalledProcessError", "ProcessExitedException", "ChildFailedError")


def _printed(text: str, lines_after: int) -> list[Link]:
    """The last traceback in `text` with its causes, unless so much follows that it was not the end."""
    blocks = _RANK.sub("", plain(text)).split(_START)
    links: list[Link] = []
    for place in range(len(blocks) - 1, 0, -1)[:8]:
        lines = blocks[place].strip("\n").split("\n")
        end = next((number for number, line in enumerate(lines) if not line.startswith(" ")), len(lines) - 1)
        if not (error := _ERROR.fullmatch(lines[end])) or (not links and len(lines) - end > lines_after):
            break
        frames = [[one[1], int(one[2]), one[3]] for one in map(_FRAME.fullmatch, lines[:end]) if one]
        implicit = bool(links) and "During handling of the above exception" in blocks[place]
        links.append({"type": error[1], "message": error[2] or "", "frames": frames, "implicit": implicit})
        if not re.search(r"(following exception|another exception occurred):\s*$", blocks[place - 1]):
            break
    return links


def _raised(link: Link, sources: SourceFolders) -> Raised:
    raw = [one for one in link["frames"] if not one[0].startswith("<frozen importlib")]
    frames = tuple(
        _frame(one[0], one[1], one[2], sources, read=len(raw) - place <= _FRAMES_READ) for place, one in enumerate(raw)
    )
    return Raised(link["type"], link["message"], frames, link.get("implicit", False))


def _frame(file: str, line: int, function: str, sources: SourceFolders, read: bool) -> Frame:
    path = Path(file)
    for root in (*sources.scripts, *sources.libraries):
        if path.is_relative_to(root) and ".." not in path.parts:
            name = str(path.relative_to(root))
            name = f"{SCRIPT}/{name}" if root in sources.scripts else name
            if read and path not in sources.parsed and len(sources.parsed) < _FILES_READ:
                sources.parsed[path] = _parse(path, root)
            with contextlib.suppress(RecursionError, ValueError):
                if read and (tree := sources.parsed.get(path)):
                    return Frame(name, line, function, *_statement(tree, line))
            return Frame(name, line, function)
    stdlib = re.search(r"/python3\.\d+t?/(.+)", file)
    return Frame(stdlib[1] if stdlib else "<generated>", line, function)


def _parse(path: Path, root: Path) -> ast.AST | None:
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if (real := Path(os.path.realpath(path))).is_relative_to(os.path.realpath(root)):
            return ast.parse(read_file(real, _MAX_BYTES))
    return None


def _statement(node: ast.AST, line: int) -> tuple[str, str, bool]:
    guard, parameters = "", set()
    while inner := next((child for child in _blocks(node) if _spans(child, line)), None):
        guard = _condition(node, inner)
        if isinstance(inner, ast.FunctionDef | ast.AsyncFunctionDef):
            parameters = {one.arg for one in ast.walk(inner.args) if isinstance(one, ast.arg)}
        node = inner
    if isinstance(node, ast.Assert):
        relays = isinstance(node.test, ast.Name) and node.test.id in parameters and not _has_words(node)
        return _text(node), _text(node.test), relays
    if isinstance(node, ast.Raise):
        return _text(node), guard, bool(parameters) and not _has_words(node) and _passes_on(node)
    return _text(node).partition("\n")[0], "", False


def _blocks(node: ast.AST) -> list[ast.AST]:
    kinds = (ast.stmt, ast.ExceptHandler, ast.match_case)
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, kinds)]


def _spans(node: ast.AST, line: int) -> bool:
    if isinstance(node, ast.match_case):
        return any(_spans(child, line) for child in node.body)
    return bool(getattr(node, "lineno", 0) <= line <= getattr(node, "end_lineno", 0))


def _condition(parent: ast.AST, child: ast.AST) -> str:
    if isinstance(parent, ast.If):
        return ("if " if child in parent.body else "unless ") + _text(parent.test)
    if isinstance(parent, ast.ExceptHandler) and parent.type:
        return f"except {_text(parent.type)}"
    return ""


def _has_words(node: ast.AST) -> bool:
    strings = (one.value for one in ast.walk(node) if isinstance(one, ast.Constant))
    return any(isinstance(text, str) and re.search(r"\w", text) for text in strings)


def _passes_on(node: ast.Raise) -> bool:
    """False for `raise Error` and `raise Error()`, which carry nothing of the caller's."""
    if isinstance(node.exc, ast.Call):
        return bool(node.exc.args or node.exc.keywords)
    return not (isinstance(node.exc, ast.Name) and node.exc.id[0].isupper())


def _text(node: ast.AST) -> str:
    return ast.unparse(node)[:400]
