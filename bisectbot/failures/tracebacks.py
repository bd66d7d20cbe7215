"""Finds the exceptions that ended a run, in the injected hook's report or else in the output, with their source code.

The repro can write to the hook's report too, so every record is checked and cut to a bounded size.
"""

import ast
import contextlib
import json
import os
import re
import stat
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from bisectbot.failures.run import SCRIPT, Frame, Raised
from bisectbot.failures.signature import without_addresses
from bisectbot.text import plain

_TRACEBACK_HEADER = "Traceback (most recent call last):"
_FRAME_LINE = re.compile(r'\s+File "(.{1,1000})", line (\d{1,9}), in (.+)')
_DUMPED_FRAME = re.compile(r'File "(.{1,1000})", line (\d{1,9}) in (.{1,200})')
_ERROR_LINE = re.compile(r"(?:[\w<>]+\.)*([A-Za-z_]\w*)(?::(?: |$)(.*))?")
_CHAINED_TO_NEXT = re.compile(r"(following exception|another exception occurred):\s*$")
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)
_CHILD_PROCESS_ERRORS = ("CalledProcessError", "ProcessExitedException", "ChildFailedError")
_MAX_LINES_AFTER_TRACEBACK = 10
_MAX_PRINTED_ERRORS = 20
_MAX_CHAIN_LENGTH, _MAX_FRAMES, _FRAMES_WITH_SOURCE = 9, 40, 6
_MAX_REPORT_BYTES, _MAX_RECORD_BYTES = 16 << 20, 1 << 20
_MAX_SOURCE_FILES, _MAX_SOURCE_BYTES = 60, 2_000_000
# A test is reported once for each of its phases, and the highest outcome stands.
_OUTCOME_RANK = {"running": 0, "pass": 1, "skip": 2, "fail": 3}


@dataclass
class TestReport:
    outcome: str = "running"
    said: str = ""  # The test framework's failure report, or the reason for a skip.
    links: list[Raised] = field(default_factory=list)  # The chain of exceptions that failed the test.


@dataclass
class HookReport:
    """Its frames have absolute paths and no source code. `raised_chain` completes them."""

    chains_by_pid: dict[int, list[Raised]] = field(default_factory=dict)  # The process that failed last comes last.
    tests: dict[str, TestReport] = field(default_factory=dict)
    uncollected: str = ""  # Why a test file could not be collected.
    session: int | None = None  # pytest's own exit status.
    failed_subtests: dict[str, str] = field(default_factory=dict)  # The first one of each test.
    skipped_subtests: list[str] = field(default_factory=list)
    compiler: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class SourceFolders:
    """The folders that hold a run's code. No file outside them is read, whatever a traceback names."""

    scripts: Sequence[Path]
    libraries: Sequence[Path]
    parsed: dict[Path, ast.AST | None] = field(default_factory=dict)


def read_file(path: Path, limit: int) -> bytes:
    """The last `limit` bytes of a regular file. The repro may have put a link or a pipe in its place."""
    with contextlib.suppress(OSError), os.fdopen(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            file.seek(max(status.st_size - limit, 0))
            return file.read(limit)
    return b""


def read_hook_report(path: Path) -> HookReport:
    report, data = HookReport(), read_file(path, _MAX_REPORT_BYTES)
    start = 0
    while (end := data.find(b"}\n", start)) >= 0:  # Splitting at newlines would be slow if there were millions.
        if end - start < _MAX_RECORD_BYTES:
            with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError, AttributeError, RecursionError):
                _add_record(report, json.loads(data[start : end + 1]))
        start = end + 2
    return report


def _add_record(report: HookReport, record: Any) -> None:
    if "subtest" in record:
        name = _bounded_text(f"{record['test']} {without_addresses(record['subtest'])}", 1000)
        if record["outcome"] == "fail":
            report.failed_subtests.setdefault(record["test"], name)
        else:
            report.skipped_subtests.append(name)
    elif "test" in record:
        test = report.tests.setdefault(_bounded_text(record["test"], 1000), TestReport())
        if "chain" in record:
            test.links = test.links or _chain(record["chain"])
        elif _OUTCOME_RANK[record["outcome"]] > _OUTCOME_RANK[test.outcome]:
            test.outcome, test.said = record["outcome"], _bounded_text(record.get("said", ""), 4000)
    elif "compiler" in record:
        report.compiler += [(_bounded_text(kind, 50), _bounded_text(value, 300)) for kind, value in record["compiler"]]
    elif "session" in record:
        report.session = int(record["session"])
    elif "uncollected" in record:
        report.uncollected = _bounded_text(record["uncollected"], 400)
    else:
        pid = int(record["pid"])
        report.chains_by_pid.pop(pid, None)  # This moves the process to the end.
        report.chains_by_pid[pid] = _chain(record["chain"])


def _chain(exceptions: Any) -> list[Raised]:
    chain = []
    for exception in exceptions[:_MAX_CHAIN_LENGTH]:
        frames = tuple(
            Frame(_bounded_text(file, 1000), int(line), _bounded_text(function, 200))
            for file, line, function in exception["frames"][:_MAX_FRAMES]
        )
        name, message = _bounded_text(exception["type"], 200), _bounded_text(exception["message"], 25_000)
        chain.append(Raised(name, message, frames, bool(exception.get("implicit"))))
    return chain


def _bounded_text(value: Any, limit: int) -> str:
    return str(value[:limit].replace("\0", ""))


def ending_chain(report: HookReport, pid: int | None, output: str, sources: SourceFolders) -> tuple[Raised, ...]:
    """The chain of exceptions that ended the process `pid`."""
    reported = report.chains_by_pid.get(pid or 0) or _chain_of_child(report, output)
    return raised_chain(reported, output, sources)


def raised_chain(reported: list[Raised], output: str, sources: SourceFolders) -> tuple[Raised, ...]:
    """Complete a chain from the hook with the causes that were only printed, and with source code."""
    chain = list(reported)
    bare_exit = len(chain) == 1 and chain[0].type == "SystemExit" and not chain[0].message
    if not chain or bare_exit:
        chain += _printed_chain(output)
    if chain and _TRACEBACK_HEADER in chain[-1].message:  # A worker's exception arrives as text inside another.
        chain += _printed_chain(chain[-1].message, max_lines_after=len(output))
    chain = [_with_source(raised, sources) for raised in chain]
    checks_status = chain and chain[-1].frames and re.search("exitcode|returncode", chain[-1].frames[-1].guard)
    if checks_status or (chain and chain[-1].type in _CHILD_PROCESS_ERRORS):  # Only the child printed the real error.
        child_output = output.rpartition(_TRACEBACK_HEADER)[0]
        chain += [_with_source(raised, sources) for raised in _printed_chain(child_output)]
    return tuple(chain)


def _chain_of_child(report: HookReport, output: str) -> list[Raised]:
    """Under a shell, Python is a child process. Its exception counts if it is the last thing that was printed."""
    chain = next(reversed(report.chains_by_pid.values()), [])
    if not chain:
        return []
    outermost, printed = chain[0], _printed_chain(output)
    if printed and printed[0].type == outermost.type:
        return chain
    message_end = plain(outermost.message).strip()[-200:]
    ends_output = message_end and plain(output).rstrip().endswith(message_end)
    return chain if ends_output and outermost.type != "SystemExit" else []


def _printed_chain(text: str, max_lines_after: int = _MAX_LINES_AFTER_TRACEBACK) -> list[Raised]:
    """The last traceback in `text` with its causes. It is ignored if so much follows that it did not end the run."""
    blocks = _RANK_PREFIX.sub("", plain(text)).split(_TRACEBACK_HEADER)
    chain: list[Raised] = []
    for index in range(len(blocks) - 1, 0, -1)[: _MAX_CHAIN_LENGTH - 1]:
        lines = blocks[index].strip("\n").split("\n")
        error_at = next((number for number, line in enumerate(lines) if not line.startswith(" ")), len(lines) - 1)
        error = _ERROR_LINE.fullmatch(lines[error_at])
        if not error or (not chain and len(lines) - error_at > max_lines_after):
            break
        matches = filter(None, map(_FRAME_LINE.fullmatch, lines[:error_at]))
        frames = tuple(Frame(match[1], int(match[2]), match[3]) for match in matches)
        implicit = bool(chain) and "During handling of the above exception" in blocks[index]
        chain.append(Raised(error[1], error[2] or "", frames, implicit))
        if not _CHAINED_TO_NEXT.search(blocks[index - 1]):
            break
    return chain


def printed_errors(text: str) -> tuple[str, ...]:
    """The error line of each traceback in `text`, except those of destructors, which stop nothing."""
    errors: dict[str, None] = {}
    for before, block in pairwise(plain(text).split(_TRACEBACK_HEADER)):
        *_, previous_line, prefix = f"\n{before}".rsplit("\n", 2)
        # A logger may put a rank or a time before each line.
        same_prefix = re.compile("^" + r"\d+".join(map(re.escape, re.split(r"\d+", prefix[:200]))))
        lines = (same_prefix.sub("", line) for line in block.split("\n")[1:])
        line = next((line for line in lines if not line.startswith(" ")), "")
        if _ERROR_LINE.fullmatch(line) and "Exception ignored" not in previous_line:
            errors[line[:300]] = None
    return tuple(errors)[:_MAX_PRINTED_ERRORS]


def stuck_at(dumps: str, sources: SourceFolders) -> tuple[Raised, ...]:
    """The frames that are the same in each of faulthandler's dumps of a process that timed out."""
    stacks = [_DUMPED_FRAME.findall(dump)[::-1] for dump in dumps.split("Stack (most recent call first):")[1:]]
    unmoved = takewhile(lambda frames: len(set(frames)) == 1, zip(*stacks, strict=False))
    frames = tuple(Frame(file, int(line), function) for (file, line, function), *_ in unmoved)
    return (_with_source(Raised("hang", "", frames), sources),) if frames else ()


def _with_source(raised: Raised, sources: SourceFolders) -> Raised:
    """Make each frame's path relative, and add the source code of the innermost frames."""
    frames = [frame for frame in raised.frames if not frame.file.startswith("<frozen importlib")]
    first_with_source = len(frames) - _FRAMES_WITH_SOURCE
    resolved = (_resolve_frame(frame, sources, index >= first_with_source) for index, frame in enumerate(frames))
    return replace(raised, frames=tuple(resolved))


def _resolve_frame(frame: Frame, sources: SourceFolders, read_source: bool) -> Frame:
    path = Path(frame.file)
    root = next((root for root in (*sources.scripts, *sources.libraries) if path.is_relative_to(root)), None)
    if root is None or ".." in path.parts:
        in_stdlib = re.search(r"/python3\.\d+t?/(.+)", frame.file)
        return replace(frame, file=in_stdlib[1] if in_stdlib else "<generated>")
    relative = path.relative_to(root)
    frame = replace(frame, file=f"{SCRIPT}/{relative}" if root in sources.scripts else str(relative))
    if read_source and path not in sources.parsed and len(sources.parsed) < _MAX_SOURCE_FILES:
        sources.parsed[path] = _parse(path, root)
    if read_source and (tree := sources.parsed.get(path)):
        with contextlib.suppress(RecursionError, ValueError):
            return _with_statement(frame, tree)
    return frame


def _parse(path: Path, root: Path) -> ast.AST | None:
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        real_path = Path(os.path.realpath(path))
        if real_path.is_relative_to(os.path.realpath(root)):
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(read_file(real_path, _MAX_SOURCE_BYTES))
    return None


def _with_statement(frame: Frame, tree: ast.AST) -> Frame:
    """Fill in `code`, `guard` and `relays` from the innermost statement on the frame's line."""
    node, guard, parameters = tree, "", set()
    while inner := _child_on_line(node, frame.line):
        guard = ""
        if isinstance(node, ast.If):
            guard = ("if " if inner in node.body else "unless ") + _unparse(node.test)
        elif isinstance(node, ast.ExceptHandler) and node.type:
            guard = f"except {_unparse(node.type)}"
        if isinstance(inner, ast.FunctionDef | ast.AsyncFunctionDef):
            parameters = {argument.arg for argument in ast.walk(inner.args) if isinstance(argument, ast.arg)}
        node = inner
    code = _unparse(node)
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    has_own_message = any(isinstance(constant, str) and re.search(r"\w", constant) for constant in constants)
    if isinstance(node, ast.Assert):
        tests_a_parameter = isinstance(node.test, ast.Name) and node.test.id in parameters
        return replace(frame, code=code, guard=_unparse(node.test), relays=tests_a_parameter and not has_own_message)
    if isinstance(node, ast.Raise):
        relays = bool(parameters) and not has_own_message and _raises_a_value(node)
        return replace(frame, code=code, guard=guard, relays=relays)
    return replace(frame, code=code.partition("\n")[0])


def _child_on_line(node: ast.AST, line: int) -> ast.AST | None:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler) and child.lineno <= line <= (child.end_lineno or 0):
            return child
        if isinstance(child, ast.match_case) and _child_on_line(child, line):  # It has no line numbers of its own.
            return child
    return None


def _raises_a_value(node: ast.Raise) -> bool:
    """False for `raise Error` and `raise Error()`, which carry nothing that the caller passed in."""
    if isinstance(node.exc, ast.Call):
        return bool(node.exc.args or node.exc.keywords)
    return not (isinstance(node.exc, ast.Name) and node.exc.id[0].isupper())


def _unparse(node: ast.AST) -> str:
    return ast.unparse(node)[:400]
