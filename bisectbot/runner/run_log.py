"""The append-only log of raw runs. Reading it back is how a job resumes."""

import contextlib
import hashlib
import json
import threading
import uuid
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bisectbot.environments.installed import Origin
from bisectbot.errors import InputError
from bisectbot.failures.run import Run
from bisectbot.system.files import append_records, read_records

FORMAT = 1


@dataclass(frozen=True)
class Load:
    """An environment's first install, and its import check."""

    run: Run
    seconds: float
    requires: Mapping[str, list[str]]
    origins: Mapping[str, Origin]


class RunLog:
    """The runs of one experiment: a script with its options, on one kind of machine."""

    def __init__(self, root: Path, experiment: Mapping[str, object], fresh: bool) -> None:
        key = hashlib.sha256(json.dumps(experiment, sort_keys=True).encode()).hexdigest()[:16]
        self.folder = root / key
        self.folder.mkdir(parents=True, exist_ok=True)
        self._file = self.folder / "runs.jsonl"
        self.loads: dict[str, Load] = {}
        self.runs: dict[str, list[Run]] = defaultdict(list)
        self.versions: dict[str, None] = {}
        """Those that earlier commands ran, in the order of their first runs."""
        self._mutex = threading.Lock()
        if fresh:
            self._append({"kind": "fresh"})
        else:
            self._read()
        self._earlier = {run.log for runs in self.runs.values() for run in runs}

    def is_earlier(self, run: Run) -> bool:
        """Whether another command made it."""
        return run.log in self._earlier

    def keep_output(self, output: bytes) -> str:
        name = f"{uuid.uuid4().hex[:12]}.log"
        (self.folder / name).write_bytes(output)
        return name

    def add_load(self, environment: str, packages: Mapping[str, str], load: Load) -> None:
        self._append(
            {
                "kind": "load",
                "environment": environment,
                "packages": packages,
                **asdict(load),
                "run": load.run.to_json(),
            }
        )
        self.loads[environment] = load

    def add_run(self, environment: str, version: str, run: Run) -> None:
        self._append({"kind": "run", "environment": environment, "version": version, "run": run.to_json()})
        self.runs[environment].append(run)

    def _append(self, record: Mapping[str, object]) -> None:
        with self._mutex:
            append_records(self._file, [{"format": FORMAT, **record}])

    def _read(self) -> None:
        for record in read_records(self._file):
            with contextlib.suppress(KeyError, TypeError, AttributeError):  # That run is simply made again.
                self._take(record)

    def _take(self, record: dict[str, Any]) -> None:
        if record["format"] > FORMAT:
            raise InputError(f"{self._file} was written by a newer bisectbot. Upgrade, or pass --fresh.")
        if record["kind"] == "fresh":
            self.loads.clear()
            self.runs.clear()
            self.versions.clear()
        elif record["kind"] == "load":
            origins = {name: Origin(**origin) for name, origin in record["origins"].items()}
            self.loads[record["environment"]] = Load(
                Run.from_json(record["run"]), record["seconds"], record["requires"], origins
            )
        elif record["kind"] == "run":
            self.runs[record["environment"]].append(Run.from_json(record["run"]))
            self.versions[record["version"]] = None
