"""The records of all sweeps so far, read into memory, and the way to add to them."""

import functools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path
from typing import Any, get_args

from packaging.version import Version

from bisectbot.sweep.journal import NIGHTS, Journal, Record, read_shelf, sizes
from bisectbot.sweep.records import DECIDED, BuildId, Missing, Status, SweepChange, SweepOutcome, SweepRun

_SHOWINGS, _STATUSES = get_args(SweepOutcome), get_args(Status)


class SweepState:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._journal = Journal(folder, NIGHTS)
        self._read()

    def refresh(self) -> None:
        """See what other shards have added."""
        if self._others() != self._sizes:
            self._read()

    def _others(self) -> dict[Path, int]:
        return {path: size for path, size in sizes(self.folder, NIGHTS).items() if path != self._journal.path}

    def _read(self) -> None:
        self._sizes = self._others()
        self.latest: dict[str, SweepRun] = {}
        self.histories: dict[str, dict[str, dict[BuildId, SweepRun]]] = defaultdict(lambda: defaultdict(dict))
        """By repro and recipe. Each holds its decided nights in the order in which they were decided."""
        self.outputs: dict[tuple[str, str], str] = {}
        """By repro and manner of failing."""
        self.first_swept: dict[BuildId, str] = {}
        self.changes: dict[str, dict[str, SweepChange]] = defaultdict(dict)
        """By repro and id."""
        self.missing: dict[Missing, None] = {}
        self.told: dict[tuple[str, str], set[str]] = defaultdict(set)
        """By issue and comment key: what that comment speaks of."""
        self.reported: set[str] = set()
        """The changes that a sweep which ran to its end has reported."""
        self.damaged = read_shelf(self.folder, NIGHTS, self._take)

    def history(self, repro: str, recipe: str) -> dict[BuildId, SweepRun]:
        return self.histories[repro].get(recipe, {})

    def output_of(self, night: SweepRun) -> str:
        return night.output or self.outputs.get((night.repro, night.manner), "")

    def add_night(self, night: SweepRun) -> None:
        if night.outcome == "pass" or (night.repro, night.manner) in self.outputs:
            night = replace(night, output="")
        self._add("night", {name: value for name, value in asdict(night).items() if value or value == 0})

    def add_change(self, change: SweepChange) -> None:
        self._add("change", asdict(change))

    def add_missing(self, missing: Missing) -> None:
        if missing not in self.missing:
            self._add("missing", asdict(missing))

    def add_told(self, issue: str, key: str, subjects: Collection[str], url: str) -> None:
        self._add("told", {"issue": issue, "key": key, "subjects": sorted(subjects), "url": url})

    def add_reported(self, ids: Collection[str]) -> None:
        if ids:
            self._add("reported", {"changes": sorted(ids)})

    def _add(self, kind: str, fields: Record) -> None:
        record = {"kind": kind, **fields}
        self._journal.add(record)
        self._take(record)

    def _take(self, record: Record) -> None:
        match record["kind"]:
            case "night":
                self._take_night(_night(record))
            case "change":
                change = _change(record)
                known = self.changes[change.repro].get(change.id)
                if not (known and known.located):  # Another shard's file may sort later and know less.
                    self.changes[change.repro][change.id] = change
            case "missing":
                self.missing[Missing(_day(record["day"]), _build(**record["newest"]))] = None
            case "told":
                self.told[record["issue"].lower(), _text(record["key"])].update(map(_text, record["subjects"]))
            case "reported":
                self.reported.update(map(_text, record["changes"]))
            case _:
                raise ValueError(record["kind"])

    def _take_night(self, night: SweepRun) -> None:
        self.latest[night.repro] = night
        if night.output:
            self.outputs[night.repro, night.manner] = night.output
        if night.build is None:
            return
        self.first_swept.setdefault(night.build, night.date)
        history = self.histories[night.repro][night.recipe]
        known = history.get(night.build)
        if known is None or known.outcome not in (*DECIDED, "flaky"):
            history.pop(night.build, None)
        elif night.outcome == "error":
            return
        history[night.build] = night


def _night(record: Record) -> SweepRun:
    get = record.get
    if record["outcome"] not in _SHOWINGS:
        raise ValueError(record["outcome"])
    return SweepRun(
        _text(record["repro"]),
        _text(get("recipe", "")),
        _build(**record["build"]) if "build" in record else None,
        record["outcome"],
        _day(record["date"]),
        _text(get("detail", "")),
        _text(get("output", "")),
        float(record["value"]) if "value" in record else None,
        {test: _text(outcome) for test, outcome in record["tests"].items()} if "tests" in record else {},
    )


def _change(record: Record) -> SweepChange:
    if record["status"] not in _STATUSES or record["direction"] not in ("regression", "fix"):
        raise ValueError(record["status"])
    for version in (record["origin"], *record["suspects"]):
        Version(version)
    texts: dict[str, Any] = {
        name: _text(record[name])
        for name in ("repro", "recipe", "test", "direction", "origin", "status", "summary", "text", "markdown")
    }
    return SweepChange(
        before=_build(**record["before"]),
        after=_build(**record["after"]),
        date=_day(record["date"]),
        values=tuple(map(float, record["values"])),
        cut_short=bool(record["cut_short"]),
        suspects=tuple(record["suspects"]),
        **texts,
    )


@functools.cache
def _build(package: str, version: str, day: str) -> BuildId:
    Version(version)
    return BuildId(_text(package), version, _text(day) and _day(day))


@functools.cache
def _day(text: str) -> str:
    return date.fromisoformat(text).isoformat()


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value
