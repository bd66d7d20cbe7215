"""Reads, extends and merges a state folder, which holds the records of all sweeps so far as JSON lines.

Each process appends only to files that it created, so two states are merged by taking the union of their files.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import ValidationError, convert

from bisectbot.errors import InputError
from bisectbot.sweep.records import CONCLUSIVE, BuildId, MissingNightly, SweepChange, SweepRun
from bisectbot.system.files import append_records

FORMAT = 1
RECORD_FOLDERS = ("nights", "wheels", "watched")

Record = dict[str, Any]
History = dict[BuildId, SweepRun]
"""The runs of one repro with one recipe. The conclusive ones are in the order in which they became conclusive."""


class Journal:
    """The records in one of the `RECORD_FOLDERS`. New ones go to a file of this process's own."""

    def __init__(self, state: Path, folder: str) -> None:
        self._state, self._folder = state, folder
        self.path = state / folder / f"{datetime.now(UTC):%Y-%m/%dT%H%M%S.%f}-{uuid.uuid4().hex[:10]}.jsonl"

    def add(self, *records: Mapping[str, object]) -> None:
        if records:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            append_records(self.path, ({"format": FORMAT, **record} for record in records))

    def load(self, load_record: Callable[[Record], None]) -> list[str]:
        """Pass on each record, oldest file first. Returns the file and line of each damaged record."""
        damaged = []
        for path in record_files(self._state, [self._folder]):
            for number, line in enumerate(path.read_bytes().split(b"\n"), 1):
                if not line.strip():
                    continue
                try:
                    record = json.loads(line)  # msgspec's parser refuses lone surrogates, which a script may hold.
                    if record["format"] > FORMAT:
                        raise InputError(f"{path} has format {record['format']}, from a newer bisectbot. Upgrade.")
                    load_record(record)
                except (ValidationError, ValueError, LookupError, TypeError, RecursionError):
                    damaged.append(f"{path.relative_to(self._state)}, line {number}")
        return damaged


class SweepState:
    """The runs, changes and comments in a state folder."""

    def __init__(self, folder: Path) -> None:
        self._journal = Journal(folder, "nights")
        self.reload()

    def reload(self) -> None:
        self.latest: dict[str, SweepRun] = {}  # The last run that was recorded for each repro.
        self.histories: dict[str, dict[str, History]] = defaultdict(dict)  # By repro, then by recipe.
        self.changes: dict[str, dict[str, SweepChange]] = defaultdict(dict)  # By repro, then by id.
        self.first_swept: dict[BuildId, str] = {}  # The date on which each build was first swept.
        self.missing_days: dict[BuildId, set[str]] = defaultdict(set)  # The days without a nightly after each build.
        self.reported: set[str] = set()  # The ids of the changes that a completed sweep has reported.
        self.commented: dict[tuple[str, str], set[str]] = defaultdict(set)  # Subjects, by lower-case issue and key.
        self._outputs: dict[tuple[str, str], str] = {}
        self._loose_outputs: dict[tuple[str, str], str] = {}
        self.damaged = self._journal.load(self._load_record)

    def history(self, repro: str, recipe: str) -> History:
        return self.histories[repro].get(recipe, {})

    def output_of(self, run: SweepRun) -> str:
        return run.output or self._outputs.get(run.output_key) or self._loose_outputs.get(run.loose_output_key, "")

    def add(self, kind: str, **fields: object) -> None:
        self._journal.add({"kind": kind, **fields})
        self._load_record({"kind": kind, **fields})

    def add_run(self, run: SweepRun) -> None:
        if run.outcome == "pass" or run.output_key in self._outputs:
            run = replace(run, output="")
        self.add("night", **{name: value for name, value in asdict(run).items() if value or value == 0})

    def add_change(self, change: SweepChange) -> None:
        self.add("change", **asdict(change))

    def _load_record(self, record: Record) -> None:
        match record["kind"]:
            case "night":  # A run is stored without its empty fields.
                self._load_run(convert({"recipe": "", "build": None, **record}, SweepRun))
            case "change":
                change = convert(record, SweepChange)
                previous = self.changes[change.repro].get(change.id)
                # A finished bisection stays, because another shard's file may sort later and hold an earlier status.
                if not (previous and previous.located):
                    self.changes[change.repro][change.id] = change
            case "missing":
                missing = convert(record, MissingNightly)
                self.missing_days[missing.newest].add(missing.day)
            case "told":
                issue, key = convert((record["issue"], record["key"]), tuple[str, str])
                self.commented[issue.lower(), key] |= convert(record["subjects"], set[str])
            case "reported":
                self.reported |= convert(record["changes"], set[str])
            case unknown:
                raise ValueError(f"unknown kind of record: {unknown}")

    def _load_run(self, run: SweepRun) -> None:
        self.latest[run.repro] = run
        if run.output:
            self._outputs[run.output_key] = self._loose_outputs[run.loose_output_key] = run.output
        if run.build is None:
            return
        self.first_swept.setdefault(run.build, run.date)
        history = self.histories[run.repro].setdefault(run.recipe, {})
        previous = history.get(run.build)
        if previous is None or previous.outcome not in CONCLUSIVE:
            history.pop(run.build, None)  # This moves the build to the end.
        elif run.outcome == "error":
            return  # A machine's failure does not replace a result.
        history[run.build] = run


def record_files(state: Path, folders: Collection[str] = RECORD_FOLDERS) -> Iterator[Path]:
    """Symlinks are skipped, because one in a shard's folder or a branch could point at any file on this machine."""
    for folder in folders:
        for path in sorted((state / folder).glob("*/*.jsonl")):
            if path.is_file() and not any(part.is_symlink() for part in (path, *path.parents[:2])):
                yield path


def merge_records(source: Path, target: Path, folders: Collection[str] = RECORD_FOLDERS) -> None:
    """Add to the state `target` the records that only the state `source` has."""
    for source_file in record_files(source, folders):
        target_file = target / source_file.relative_to(source)
        if not target_file.is_symlink():
            target_file.parent.mkdir(parents=True, exist_ok=True)
            existing = target_file.read_bytes() if target_file.exists() else b""
            if addition := _bytes_to_append(existing, source_file.read_bytes()):
                with target_file.open("ab") as file:
                    file.write(addition)


def _bytes_to_append(existing: bytes, incoming: bytes) -> bytes:
    # Usually one copy of a file is a prefix of the other, which may end in the middle of a line.
    if incoming.startswith(existing) or existing.startswith(incoming):
        return incoming[len(existing) :]
    existing_lines = set(existing.split(b"\n"))
    new_lines = b"".join(line + b"\n" for line in incoming.split(b"\n") if line and line not in existing_lines)
    return b"\n" + new_lines if new_lines and not existing.endswith(b"\n") else new_lines
