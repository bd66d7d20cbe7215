"""What the hook wrote during a run. The repro can write there too, so nothing in it is taken on trust."""

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Link = dict[str, Any]
_MAX_BYTES = 16 << 20
_MAX_LINE = 1 << 20
_MAX_TEXT = 25_000
_WEIGHT = {"running": 0, "pass": 1, "skip": 2, "fail": 3}


@dataclass
class TestReport:
    outcome: str = "running"
    said: str = ""
    links: list[Link] = field(default_factory=list)


@dataclass
class HookReport:
    endings: dict[int, list[Link]] = field(default_factory=dict)
    """By process, the one that failed last at the end."""
    tests: dict[str, TestReport] = field(default_factory=dict)
    uncollected: str = ""
    session: int | None = None
    """pytest's own exit status."""


def read_file(path: Path, limit: int) -> bytes:
    """The end of a regular file. The repro may have put a link or a pipe in its place."""
    with contextlib.suppress(OSError), os.fdopen(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if stat.S_ISREG((facts := os.fstat(file.fileno())).st_mode):
            file.seek(max(facts.st_size - limit, 0))
            return file.read(limit)
    return b""


def read_hook_report(report: Path) -> HookReport:
    notes = HookReport()
    for note in _records(report):
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError, AttributeError):
            _take(notes, note)
    return notes


def _records(report: Path) -> Iterator[Any]:
    data, start = read_file(report, _MAX_BYTES), 0
    while (end := data.find(b"}\n", start)) >= 0:
        with contextlib.suppress(ValueError, RecursionError):
            yield json.loads(data[start : end + 1]) if end - start < _MAX_LINE else {}
        start = end + 2


def _take(notes: HookReport, note: Any) -> None:
    if "test" in note:
        test = notes.tests.setdefault(_text(note["test"], 1000), TestReport())
        if "chain" in note:
            test.links = test.links or _links(note["chain"])
        elif _WEIGHT[note["outcome"]] > _WEIGHT[test.outcome]:
            test.outcome, test.said = note["outcome"], _text(note.get("said", ""), 4000)
    elif "session" in note:
        notes.session = int(note["session"])
    elif "uncollected" in note:
        notes.uncollected = _text(note["uncollected"], 400)
    else:
        notes.endings.pop(int(note["pid"]), None)
        notes.endings[int(note["pid"])] = _links(note["chain"])


def _links(chain: Any) -> list[Link]:
    return [
        {
            "type": _text(link["type"], 200),
            "message": _text(link["message"], _MAX_TEXT),
            "frames": [(_text(file, 1000), int(line), _text(name, 200)) for file, line, name in link["frames"][:40]],
            "implicit": bool(link.get("implicit")),
        }
        for link in chain[:9]
    ]


def _text(value: Any, limit: int) -> str:
    return str(value[:limit].replace("\0", ""))
