"""Runs on demand: from the log when it has them, else from a venv that is borrowed for the purpose."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import tenacity

from bisectbot.environments.environment import Environment
from bisectbot.environments.pool import VenvPool
from bisectbot.environments.venv import Venv
from bisectbot.errors import MachineError
from bisectbot.failures import machine_faults
from bisectbot.failures.run import Run
from bisectbot.failures.signature import signature_of
from bisectbot.failures.tests import failing_tests, run_of_test
from bisectbot.progress import OnProgress
from bisectbot.runner.gpu_leases import GpuLeases
from bisectbot.runner.launcher import Launched, Launcher, RunLimits
from bisectbot.runner.run_log import Load, RunLog
from bisectbot.system import gpu
from bisectbot.system.locks import machine_lock
from bisectbot.system.process import Cancelled
from bisectbot.text import quote

_TAKEN_BY_OTHERS = 0.25
_TRIES_BEFORE_SAYING = 20
_IMPORTED = Run(0, None, 0.0, (), "", (), "")


class MustRunAlone(Exception):
    """A run outgrew its share of the machine or met another, and must be made alone."""


@dataclass(frozen=True)
class RunSettings:
    """What to run a venv for."""

    version: str
    timeout: float
    say: OnProgress
    company: int = 1
    """How many runs share the machine."""
    fair: bool = True
    """Its timeout holds even in company."""
    vet: Callable[[Run], None] | None = None
    """Raises if the run shows a mistake of the user's, so that it is not logged."""


@dataclass
class Runner:
    stock: VenvPool
    launcher: Launcher
    log: RunLog
    leases: GpuLeases
    memory: float
    memory_for_each: bool
    """The limit is one run's, and not to be divided among those that go side by side."""
    timed: bool
    warms_up: bool
    """A venv's slow first start must not fall on the repro, since its time counts."""
    stop: threading.Event = field(default_factory=threading.Event)
    _warm: set[str] = field(default_factory=set)

    def load(self, lock: Environment, order: RunSettings) -> Load:
        """Whether the stack imports. Where it can, this makes the first run, which usually shows that it does."""
        if lock.key not in self.log.loads:
            started = time.monotonic()
            with self.stock.acquire(lock, order.say, self.launcher.sandbox.seals) as venv:
                seconds = time.monotonic() - started
                first = None if self.warms_up else self._run(venv, order)
                shown = first and first.modules >= set(lock.modules)
                run = _IMPORTED if shown else self._import(venv, lock, order)
            load = Load(run, round(seconds + run.seconds, 3), venv.requires, venv.origins)
            self.log.add_load(lock.key, {name: pin.version for name, pin in lock.pins.items()}, load)
            if first:
                self.log.add_run(lock.key, order.version, first.run)
        return self.log.loads[lock.key]

    def unseen(self, lock: Environment, timeout: float, seen: Counter[str]) -> list[int]:
        """The places of the logged runs that a reader has yet to see, but for those cut off too soon."""
        stored = list(enumerate(self.log.runs[lock.key]))[seen[lock.key] :]
        return [place for place, run in stored if run.stopped != "time" or run.seconds >= timeout - 0.01]

    def next_run(self, lock: Environment, order: RunSettings, seen: Counter[str]) -> Run:
        while not (places := self.unseen(lock, order.timeout, seen)):
            self.add_run(lock, order)
        seen[lock.key] = places[0] + 1
        return self.log.runs[lock.key][places[0]]

    def add_run(self, lock: Environment, order: RunSettings) -> None:
        with self.stock.acquire(lock, order.say, self.launcher.sandbox.seals) as venv:
            if self.warms_up and lock.key not in self._warm:
                self._import(venv, lock, order)
            self.log.add_run(lock.key, order.version, self._run(venv, order).run)

    def _run(self, venv: Venv, order: RunSettings) -> Launched:
        order.say("run", "")
        launched = self._trusted(lambda share: self.launcher.run(venv, share), order, alone=self.timed)
        if order.vet:
            order.vet(launched.run)
        self.stock.compile(venv, launched.files)
        return launched

    def _import(self, venv: Venv, lock: Environment, order: RunSettings) -> Run:
        self._warm.add(lock.key)
        order.say("load", ", ".join(lock.modules))
        check = replace(order, version="the import check")
        launched = self._trusted(lambda share: self.launcher.load(venv, lock.modules, share), check, alone=False)
        self.stock.compile(venv, launched.files, wait=self.warms_up)
        return launched.run

    def _trusted(self, launch: Callable[[RunLimits], Launched], order: RunSettings, alone: bool) -> Launched:
        """A run that the machine's own trouble did not spoil."""

        def waiting(tries: int) -> None:
            if self.stop.is_set():
                raise Cancelled
            if tries == _TRIES_BEFORE_SAYING:
                order.say("wait", "a GPU that another run has")

        def attempt() -> Launched:
            with self.leases.lease(waiting) as gpus, machine_lock(alone):
                memory = self.memory if self.memory_for_each else self.memory / order.company
                launched = launch(RunLimits(order.timeout, memory, gpus, self.stop))
                unfair = {"memory": memory < self.memory, "time": order.company > 1 and not order.fair}
                collided = order.company > 1 and machine_faults.port_taken(launched.run)
                if collided or (launched.run.stopped and unfair[launched.run.stopped]):
                    raise MustRunAlone
                for run in (launched.run, *(run_of_test(launched.run, test) for test in failing_tests(launched.run))):
                    if trouble := _trouble(run, gpus):
                        said = signature.summary if (signature := signature_of(run)) else ""
                        raise MachineError(
                            f"{trouble} while running {order.version}: {quote(said)}. "
                            "Nothing was recorded about that build; run the command again to go on."
                        )
            return launched

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(MachineError),
            stop=tenacity.stop_after_attempt(3),
            wait=tenacity.wait_exponential(1),
            reraise=True,
        )(attempt)


def _trouble(run: Run, gpus: list[str] | None) -> str | None:
    if machine_faults.disk_full(run):
        return "The disk filled up"
    if machine_faults.gpu_busy(run) or (
        machine_faults.out_of_gpu_memory(run) and gpu.memory_taken(gpus) > _TAKEN_BY_OTHERS
    ):
        return "The GPU was busy"
    if gpus and machine_faults.lacks_gpu(run) and not machine_faults.wrong_driver(run):
        return "The GPU could not be used"
    return None
