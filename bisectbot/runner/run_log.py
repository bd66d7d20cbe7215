"""The append-only log of unclassified runs. A job resumes by reading it back."""

import contextlib
import hashlib
import json
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from bisectbot.environments.installed_package import Origin
from bisectbot.errors import InputError
from bisectbot.failures.run import Run
from bisectbot.repro.repro import Repro
from bisectbot.runner.variables import relevant_variables
from bisectbot.system.files import append_records, read_records
from bisectbot.system.memo import Memo

FORMAT = 1


@dataclass(frozen=True)
class ImportCheck:
    """An environment's first install, and whether its stack imported. The log calls this a `load`."""

    run: Run
    seconds: float
    requires: Mapping[str, list[str]]
    origins: Mapping[str, Origin]


class RunLog:
    """The runs of one repro under one set of conditions, by environment."""

    def __init__(self, root: Path, conditions: Mapping[str, object], fresh: bool) -> None:
        key = hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()[:16]
        self.folder = root / key
        self.folder.mkdir(parents=True, exist_ok=True)
        self._file = self.folder / "runs.jsonl"
        self.loads: dict[str, ImportCheck] = {}
        self.runs: dict[str, list[Run]] = defaultdict(list)
        self.latest_runs: dict[str, Run] = {}
        """By label, in the order of their first runs. It only guides which runs are made ahead."""
        self.failed_under_load: str | None = None
        """The label of a build that failed only beside other runs."""
        self._held: list[tuple[str, str, Run]] | None = None
        self._mutex = threading.Lock()
        if fresh:
            self._append({"kind": "fresh"})
        else:
            for record in read_records(self._file):
                with contextlib.suppress(KeyError, TypeError, UnicodeError, msgspec.ValidationError):  # It is damaged.
                    self._read(record)
        self._earlier_outputs = {run.log for runs in self.runs.values() for run in runs}

    def is_reused(self, run: Run) -> bool:
        """Whether an earlier command made this run."""
        return run.log in self._earlier_outputs

    def save_output(self, output: bytes) -> str:
        name = f"{uuid.uuid4().hex[:12]}.log"
        (self.folder / name).write_bytes(output)
        return name

    def read_output(self, run: Run) -> str:
        """If the file has been deleted, only the end of the output is left."""
        try:
            return (self.folder / run.log).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return run.tail

    def add_load(self, environment: str, packages: Mapping[str, str], check: ImportCheck) -> None:
        fields = {**asdict(check), "run": check.run.to_json()}
        self._append({"kind": "load", "environment": environment, "packages": packages, **fields})
        self.loads[environment] = check

    def add_run(self, environment: str, label: str, run: Run) -> None:
        self.runs[environment].append(run)
        if self._held is None:
            self._write_run(environment, label, run)
        else:
            self._held.append((environment, label, run))

    def add_failed_under_load(self, label: str) -> None:
        self._append({"kind": "failed-under-load", "version": label})
        self.failed_under_load = label

    def add_all_or_none(self, add_runs: Callable[[], bool]) -> bool:
        """The runs that `add_runs` adds are written only once it has returned True. Otherwise they are forgotten."""
        before = {environment: list(runs) for environment, runs in list(self.runs.items())}
        held = self._held = []
        keep = False
        try:
            keep = add_runs()
        finally:
            self._held = None
            if not keep:
                self.runs = defaultdict(list, before)
        for environment, label, run in held if keep else ():
            self._write_run(environment, label, run)
        return keep

    def _write_run(self, environment: str, label: str, run: Run) -> None:
        self._append({"kind": "run", "environment": environment, "version": label, "run": run.to_json()})
        self.latest_runs[label] = run

    def _append(self, record: Mapping[str, object]) -> None:
        with self._mutex:
            append_records(self._file, [{"format": FORMAT, **record}])

    def _read(self, record: dict[str, Any]) -> None:
        if record["format"] > FORMAT:
            raise InputError(f"{self._file} was written by a newer bisectbot. Upgrade, or pass --fresh.")
        if record["kind"] == "fresh":
            self.loads.clear()
            self.runs.clear()
            self.latest_runs.clear()
            self.failed_under_load = None
        elif record["kind"] == "failed-under-load":
            self.failed_under_load = str(record["version"])
        elif record["kind"] == "load":
            self.loads[record["environment"]] = msgspec.convert(record, ImportCheck)
        elif record["kind"] == "run":
            self.runs[record["environment"]].append(run := msgspec.convert(record["run"], Run))
            self.latest_runs[record["version"]] = run


@dataclass(frozen=True)
class RunLogs:
    """One job's logs. Each repro, with each set of variables, has its own."""

    root: Path
    conditions: Mapping[str, object]
    """The job's options and the facts about the machine that could change a verdict."""
    host_variables: Mapping[str, str]
    fresh: bool
    _logs: Memo[Hashable, RunLog] = field(default_factory=Memo)

    def open(self, repro: Repro, variables: Mapping[str, str]) -> RunLog:
        return self._logs.get((repro, frozenset(variables.items())), lambda: self._read(repro, variables))

    def _read(self, repro: Repro, variables: Mapping[str, str]) -> RunLog:
        inherited = relevant_variables(self.host_variables, repro.mentions)
        given = {"env": sorted(variables.items())} if variables else {}
        return RunLog(self.root, {**repro.identity, **self.conditions, "variables": inherited, **given}, self.fresh)
