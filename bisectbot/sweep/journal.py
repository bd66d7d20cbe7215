"""The state's files. Each process appends to files of its own, so two states are merged by uniting them."""

import json
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bisectbot.errors import InputError
from bisectbot.system.files import append_records

FORMAT = 1
NIGHTS, WHEELS, WATCHED = SHELVES = ("nights", "wheels", "watched")

Record = dict[str, Any]


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Journal:
    """One process's file on a shelf. It is made by the first record."""

    def __init__(self, state: Path, shelf: str) -> None:
        self.path = state / shelf / f"{datetime.now(UTC):%Y-%m/%dT%H%M%S.%f}-{uuid.uuid4().hex[:10]}.jsonl"

    def add(self, *records: Mapping[str, object]) -> None:
        if records:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            append_records(self.path, ({"format": FORMAT, **record} for record in records))


def read_shelf(state: Path, shelf: str, take: Callable[[Record], None]) -> list[str]:
    """Hand each record to `take`, oldest file first. Returns the places of those that are damaged."""
    damaged = []
    for path in _files(state, [shelf]):
        for number, line in enumerate(path.read_bytes().split(b"\n"), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                if record["format"] > FORMAT:
                    raise InputError(
                        f"{path} has format {record['format']}, from a newer bisectbot than this one, which reads "
                        f"format {FORMAT}. Upgrade bisectbot."
                    )
                take(record)
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                damaged.append(f"{path.relative_to(state)}, line {number}")
    return damaged


def unite(source: Path, target: Path, shelves: Collection[str] = SHELVES) -> None:
    """Add to `target` the records that only `source` has."""
    for path in _files(source, shelves):
        copy, theirs = target / path.relative_to(source), path.read_bytes()
        if copy.is_symlink():
            continue
        ours = copy.read_bytes() if copy.exists() else b""
        if theirs.startswith(ours):
            more = theirs[len(ours) :]
        elif ours.startswith(theirs):
            continue
        else:
            known = set(ours.split(b"\n"))
            lines = b"".join(line + b"\n" for line in theirs.split(b"\n") if line and line not in known)
            more = lines and b"\n" * (not ours.endswith(b"\n")) + lines
        if more:
            copy.parent.mkdir(parents=True, exist_ok=True)
            with copy.open("ab") as file:
                file.write(more)


def sizes(state: Path, shelf: str) -> dict[Path, int]:
    return {path: path.stat().st_size for path in _files(state, [shelf])}


def holds_records(state: Path) -> bool:
    return any(_files(state, SHELVES))


def _files(state: Path, shelves: Iterable[str]) -> Iterator[Path]:
    """Links are left alone: a shard's folder or a branch could point one at any file here."""
    for shelf in shelves:
        for path in sorted((state / shelf).glob("*/*.jsonl")):
            if path.is_file() and not any(step.is_symlink() for step in (path, *path.parents[:2])):
                yield path
