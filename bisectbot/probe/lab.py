"""Runs on demand: from the log when it has them, else from a venv that is made when first needed."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import tenacity

from bisectbot.errors import MachineError
from bisectbot.machine import gpu
from bisectbot.machine.workspace import turn
from bisectbot.probe import wants
from bisectbot.probe.launcher import Launcher
from bisectbot.probe.run import Run
from bisectbot.probe.runlog import Load, RunLog
from bisectbot.probe.signature import signature_of
from bisectbot.venvs.lock import Lock
from bisectbot.venvs.stock import Say, Stock
from bisectbot.venvs.venv import Venv
from bisectbot.words import quote

_TAKEN_BY_OTHERS = 0.25


@dataclass
class Lab:
    stock: Stock
    launcher: Launcher
    log: RunLog
    gpus: Sequence[gpu.Gpu]
    timed: bool
    reused: int = 0
    _imported: dict[str, str] = field(default_factory=dict)
    _handed_out: Counter[str] = field(default_factory=Counter)

    def load(self, lock: Lock, say: Say) -> Load:
        if lock.key not in self.log.loads:
            started = time.monotonic()
            with self.stock.lend(lock, say) as venv:
                run = self._import(venv, lock, say)
            load = Load(run, round(time.monotonic() - started, 3), venv.requires, venv.origins)
            self.log.add_load(lock.key, {name: pin.version for name, pin in lock.pins.items()}, load)
        return self.log.loads[lock.key]

    def run(self, lock: Lock, version: str, timeout: float, say: Say) -> Run:
        """The next run in this environment that this job has not seen."""
        stored = self.log.runs[lock.key]
        while self._handed_out[lock.key] < len(stored):
            run = stored[self._handed_out[lock.key]]
            self._handed_out[lock.key] += 1
            if run.stopped != "time" or run.seconds >= timeout - 0.01:
                self.reused += 1
                return run
        with self.stock.lend(lock, say) as venv:
            if self._imported.get(lock.venv_key) != lock.key:
                self._import(venv, lock, say)
            say("run", "")
            run = self._trusted(lambda: self.launcher.run(venv, timeout), version, alone=self.timed)
        self.log.add_run(lock.key, version, run)
        self._handed_out[lock.key] += 1
        return run

    def _import(self, venv: Venv, lock: Lock, say: Say) -> Run:
        """Import the stack, which also spares the repro the cost of compiling it."""
        self._imported[lock.venv_key] = lock.key
        say("load", ", ".join(lock.modules))
        return self._trusted(lambda: self.launcher.load(venv, lock.modules), "the import check", alone=False)

    def _trusted(self, launch: Callable[[], Run], what: str, alone: bool) -> Run:
        """A run that the machine's own trouble did not spoil."""

        def attempt() -> Run:
            with turn(alone):
                run = launch()
            if trouble := self._trouble(run):
                signature = signature_of(run)
                raise MachineError(
                    f"{trouble} while running {what}: {quote(signature.summary if signature else '')}. "
                    "Nothing was recorded about that build; run the command again to go on."
                )
            return run

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(MachineError),
            stop=tenacity.stop_after_attempt(3),
            wait=tenacity.wait_exponential(1),
            reraise=True,
        )(attempt)

    def _trouble(self, run: Run) -> str | None:
        if wants.disk_full(run):
            return "The disk filled up"
        if wants.gpu_busy(run) or (wants.out_of_gpu_memory(run) and gpu.memory_taken() > _TAKEN_BY_OTHERS):
            return "The GPU was busy"
        if self.gpus and wants.lacks_gpu(run) and not wants.wrong_driver(run):
            return "The GPU could not be used"
        return None
