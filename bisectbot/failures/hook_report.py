"""Reads the file in which the injected hook reports a run's exceptions and tests.

The repro can write to that file too, so every record is checked and cut to a bounded size.
"""

import contextlib
import json
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bisectbot.failures.run import Frame, Raised

_MAX_FILE_BYTES = 16 << 20
_MAX_RECORD_BYTES = 1 << 20
_MAX_CHAIN_LENGTH = 9
_MAX_FRAMES = 40
# A test is reported once for each of its phases, and the highest outcome stands.
_OUTCOME_RANK = {"running": 0, "pass": 1, "skip": 2, "fail": 3}


@dataclass
class TestReport:
    outcome: str = "running"
    said: str = ""  # The test framework's failure report, or the reason for a skip.
    links: list[Raised] = field(default_factory=list)  # The chain of exceptions that failed the test.


@dataclass
class HookReport:
    """Its frames have absolute paths and no source code. `tracebacks.raised_chain` completes them."""

    chains_by_pid: dict[int, list[Raised]] = field(default_factory=dict)  # The process that failed last comes last.
    tests: dict[str, TestReport] = field(default_factory=dict)
    uncollected: str = ""  # Why a test file could not be collected.
    session: int | None = None  # pytest's own exit status.


def read_file(path: Path, limit: int) -> bytes:
    """The last `limit` bytes of a regular file. The repro may have put a link or a pipe in its place."""
    with contextlib.suppress(OSError), os.fdopen(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            file.seek(max(status.st_size - limit, 0))
            return file.read(limit)
    return b""


def read_hook_report(path: Path) -> HookReport:
    report, data = HookReport(), read_file(path, _MAX_FILE_BYTES)
    start = 0
    while (end := data.find(b"}\n", start)) >= 0:  # Splitting at newlines would be slow if there were millions.
        if end - start < _MAX_RECORD_BYTES:
            with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError, AttributeError, RecursionError):
                _add_record(report, json.loads(data[start : end + 1]))
        start = end + 2
    return report


def _add_record(report: HookReport, record: Any) -> None:
    if "test" in record:
        test = report.tests.setdefault(_bounded_text(record["test"], 1000), TestReport())
        if "chain" in record:
            test.links = test.links or _chain(record["chain"])
        elif _OUTCOME_RANK[record["outcome"]] > _OUTCOME_RANK[test.outcome]:
            test.outcome, test.said = record["outcome"], _bounded_text(record.get("said", ""), 4000)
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
