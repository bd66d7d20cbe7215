"""Holds the runs, changes and comments of all sweeps so far in memory, and stores new ones."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path

from msgspec import convert

from bisectbot.sweep.journal import RUNS_FOLDER, Journal, Record, file_sizes, load_records
from bisectbot.sweep.records import CONCLUSIVE, BuildId, MissingNightly, SweepChange, SweepRun

History = dict[BuildId, SweepRun]
"""The runs of one repro with one recipe. The conclusive ones are in the order in which they became conclusive."""


class SweepState:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._journal = Journal(folder, RUNS_FOLDER)
        self._load()

    def refresh(self) -> None:
        """Read the state again if another process, such as a shard, has added to it."""
        if self._sizes_of_other_files() != self._loaded_sizes:
            self._load()

    def history(self, repro: str, recipe: str) -> History:
        return self.histories[repro].get(recipe, {})

    def output_of(self, run: SweepRun) -> str:
        return run.output or self._outputs.get(run.output_key, "")

    def commented_subjects(self, issue: str, key: str) -> Collection[str]:
        """What the issue's comment with this key is about. It is empty if there is no such comment."""
        return self._comments[issue.lower(), key]

    def add_run(self, run: SweepRun) -> None:
        if run.outcome == "pass" or run.output_key in self._outputs:
            run = replace(run, output="")
        self._add("night", {name: value for name, value in asdict(run).items() if value or value == 0})

    def add_change(self, change: SweepChange) -> None:
        self._add("change", asdict(change))

    def add_missing_nightly(self, missing: MissingNightly) -> None:
        if missing not in self.missing_nightlies:
            self._add("missing", asdict(missing))

    def add_comment(self, issue: str, key: str, subjects: Collection[str], url: str) -> None:
        self._add("told", {"issue": issue, "key": key, "subjects": sorted(subjects), "url": url})

    def add_reported(self, change_ids: Collection[str]) -> None:
        if change_ids:
            self._add("reported", {"changes": sorted(change_ids)})

    def _add(self, kind: str, fields: Record) -> None:
        record = {"kind": kind, **fields}
        self._journal.add(record)
        self._load_record(record)

    def _sizes_of_other_files(self) -> dict[Path, int]:
        sizes = file_sizes(self.folder, RUNS_FOLDER)
        sizes.pop(self._journal.path, None)
        return sizes

    def _load(self) -> None:
        self._loaded_sizes = self._sizes_of_other_files()
        self.latest: dict[str, SweepRun] = {}
        """The last run that was recorded for each repro."""
        self.histories: dict[str, dict[str, History]] = defaultdict(lambda: defaultdict(dict))
        """Indexed by repro, then by recipe."""
        self.changes: dict[str, dict[str, SweepChange]] = defaultdict(dict)
        """Indexed by repro, then by id."""
        self.first_swept: dict[BuildId, str] = {}
        """The date on which each build was first swept."""
        self.missing_nightlies: list[MissingNightly] = []
        self.reported: set[str] = set()
        """The ids of the changes that a completed sweep has reported."""
        self._outputs: dict[tuple[str, str], str] = {}
        self._comments: dict[tuple[str, str], set[str]] = defaultdict(set)
        self.damaged = load_records(self.folder, RUNS_FOLDER, self._load_record)

    def _load_record(self, record: Record) -> None:
        match record["kind"]:
            case "night":
                # A run is stored without its empty fields.
                self._load_run(convert({"recipe": "", "build": None, **record}, SweepRun))
            case "change":
                self._load_change(convert(record, SweepChange))
            case "missing":
                self.missing_nightlies.append(convert(record, MissingNightly))
            case "told":
                issue, key = convert(record["issue"], str), convert(record["key"], str)
                self._comments[issue.lower(), key] |= convert(record["subjects"], set[str])
            case "reported":
                self.reported |= convert(record["changes"], set[str])
            case unknown:
                raise ValueError(f"unknown kind of record: {unknown}")

    def _load_run(self, run: SweepRun) -> None:
        self.latest[run.repro] = run
        if run.output:
            self._outputs[run.output_key] = run.output
        if run.build is None:
            return
        self.first_swept.setdefault(run.build, run.date)
        history = self.histories[run.repro][run.recipe]
        previous = history.get(run.build)
        if previous is None or previous.outcome not in CONCLUSIVE:
            history.pop(run.build, None)  # This moves the build to the end.
        elif run.outcome == "error":
            return  # A machine's failure does not replace a result.
        history[run.build] = run

    def _load_change(self, change: SweepChange) -> None:
        changes = self.changes[change.repro]
        previous = changes.get(change.id)
        # A finished bisection stays, because another shard's file may sort later and hold an earlier status.
        if not (previous and previous.located):
            changes[change.id] = change
