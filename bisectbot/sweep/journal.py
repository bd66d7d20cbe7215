"""Reads, writes and merges the JSON-lines files of a state folder.

Each process appends only to files that it created, so two states are merged by taking the union of their files.
"""

import json
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from bisectbot.errors import InputError
from bisectbot.system.files import append_records

FORMAT = 1
RUNS_FOLDER = "nights"
WHEELS_FOLDER = "wheels"
WATCHED_FOLDER = "watched"
RECORD_FOLDERS = (RUNS_FOLDER, WHEELS_FOLDER, WATCHED_FOLDER)

Record = dict[str, Any]


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Journal:
    """This process's file in one of the `RECORD_FOLDERS`. The file is created when the first record is added."""

    def __init__(self, state: Path, folder: str) -> None:
        self.path = state / folder / f"{datetime.now(UTC):%Y-%m/%dT%H%M%S.%f}-{uuid.uuid4().hex[:10]}.jsonl"

    def add(self, *records: Mapping[str, object]) -> None:
        if records:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            append_records(self.path, ({"format": FORMAT, **record} for record in records))


def load_records(state: Path, folder: str, load: Callable[[Record], None]) -> list[str]:
    """Call `load` on each record, oldest file first. Returns the file and line of each record that is damaged."""
    damaged = []
    for path in _record_files(state, [folder]):
        for number, line in enumerate(path.read_bytes().split(b"\n"), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)  # msgspec's parser refuses lone surrogates, which a script may hold.
                if record["format"] > FORMAT:
                    raise InputError(
                        f"{path} has format {record['format']}, from a newer bisectbot than this one, which reads "
                        f"format {FORMAT}. Upgrade bisectbot."
                    )
                load(record)
            except (msgspec.ValidationError, ValueError, LookupError, TypeError, RecursionError):
                damaged.append(f"{path.relative_to(state)}, line {number}")
    return damaged


def merge_records(source: Path, target: Path, folders: Collection[str] = RECORD_FOLDERS) -> None:
    """Add to the state `target` the records that only the state `source` has."""
    for source_file in _record_files(source, folders):
        target_file = target / source_file.relative_to(source)
        if target_file.is_symlink():
            continue
        existing = target_file.read_bytes() if target_file.exists() else b""
        if addition := _bytes_to_append(existing, source_file.read_bytes()):
            target_file.parent.mkdir(parents=True, exist_ok=True)
            with target_file.open("ab") as file:
                file.write(addition)


def _bytes_to_append(existing: bytes, incoming: bytes) -> bytes:
    # Usually one copy of a file is a prefix of the other, which may end in the middle of a line.
    if incoming.startswith(existing):
        return incoming[len(existing) :]
    if existing.startswith(incoming):
        return b""
    existing_lines = set(existing.split(b"\n"))
    new_lines = b"".join(line + b"\n" for line in incoming.split(b"\n") if line and line not in existing_lines)
    if new_lines and not existing.endswith(b"\n"):
        return b"\n" + new_lines
    return new_lines


def file_sizes(state: Path, folder: str) -> dict[Path, int]:
    return {path: path.stat().st_size for path in _record_files(state, [folder])}


def has_records(state: Path) -> bool:
    return any(_record_files(state, RECORD_FOLDERS))


def _record_files(state: Path, folders: Iterable[str]) -> Iterator[Path]:
    """Symlinks are skipped, because one in a shard's folder or a branch could point at any file on this machine."""
    for folder in folders:
        for path in sorted((state / folder).glob("*/*.jsonl")):
            if path.is_file() and not any(part.is_symlink() for part in (path, *path.parents[:2])):
                yield path
