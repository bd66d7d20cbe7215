"""The runner: it runs a trial in a sandboxed venv, or replays it from the run log."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import tenacity

from bisectbot.environments.environment import Environment
from bisectbot.environments.pool import VenvPool
from bisectbot.environments.venv import Venv
from bisectbot.errors import MachineError
from bisectbot.failures import machine_faults
from bisectbot.failures.run import Run, failing_tests, run_of_test
from bisectbot.failures.signature import signature_of
from bisectbot.progress import OnProgress
from bisectbot.repro.repro import Repro
from bisectbot.runner.capacity import Capacity
from bisectbot.runner.launcher import Launch, Launched, Launcher
from bisectbot.runner.run_log import ImportCheck, RunLog, RunLogs
from bisectbot.system import gpu
from bisectbot.system.files import machine_lock
from bisectbot.system.process import Cancelled
from bisectbot.text import quote

# Running out of GPU memory is the machine's fault if other processes hold more than this share of it.
_GPU_MEMORY_OF_OTHERS = 0.25
_IMPORT_SECONDS = 600
_IMPORT_SUCCEEDED = Run(0, None, 0.0, (), "", (), "")

LogCursor = Counter[str]
"""How many of each environment's logged runs one reader has been given."""


class MustRunAlone(Exception):
    """A run met a limit or a port that it shared with concurrent runs, so it proves nothing."""


@dataclass(frozen=True)
class Trial:
    """Everything that decides what a run does. `variables` are set in the repro's environment."""

    environment: Environment
    repro: Repro
    variables: Mapping[str, str]


@dataclass(frozen=True)
class RunSettings:
    """How to make a run. None of this is part of its key in the log."""

    label: str
    timeout: float
    on_progress: OnProgress
    concurrent_runs: int = 1
    alone: bool = False
    """A logged run will not do if others were made at the same time."""
    check_run: Callable[[Run], None] | None = None
    """Raises if the run shows a mistake in the user's command, which keeps it out of the log."""
    on_first_run: "Callable[[Trial, RunSettings], None] | None" = None
    """Called when a new environment is ready, so that repeats can start beside its first run."""


@dataclass
class Runner:
    """Several threads may use one runner."""

    venvs: VenvPool
    launcher: Launcher
    logs: RunLogs
    capacity: Capacity
    memory_limit: int | None
    """For each run. Without one, concurrent runs divide the capacity's memory."""
    process_limit: int
    runs_alone: bool
    """A run's time is measured, so nothing else may use the machine meanwhile."""
    warms_up: bool
    """A run's time matters, so a venv's slow first start must fall on the import check and not on the repro."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    runs_started: int = 0
    _warm: set[str] = field(default_factory=set)

    def install(self, trial: Trial, settings: RunSettings) -> ImportCheck:
        """Install the environment, log its first run, and see whether its stack imports. Raises `Untestable`.

        The repro's first run usually shows that the stack imports, and then no separate process is needed.
        """
        environment, log = trial.environment, self._log(trial)
        if environment.key not in log.loads:
            started = time.monotonic()
            with self.venvs.acquire(environment, settings.on_progress) as venv:
                install_seconds = time.monotonic() - started
                if settings.on_first_run and not self.warms_up:
                    settings.on_first_run(trial, settings)
                first, imported = (None, []) if self.warms_up else self._run_repro(trial, venv, settings)
                has_imported = first and set(environment.modules) <= set(imported)
                run = _IMPORT_SUCCEEDED if has_imported else self._run_imports(trial, venv, settings)
            check = ImportCheck(run, round(install_seconds + run.seconds, 3), venv.requires, venv.origins)
            log.add_load(environment.key, environment.versions, check)
            if first:
                log.add_run(environment.key, settings.label, first)
        return log.loads[environment.key]

    def run(self, trial: Trial, settings: RunSettings, cursor: LogCursor) -> Run:
        """Return the next logged run that `cursor` has not passed, or else a new one. This is how a job resumes."""
        while not (unread := self.unread_runs(trial, settings, cursor)):
            self.add_run(trial, settings)
        cursor[trial.environment.key] = unread[0] + 1
        return self.logged_runs(trial)[unread[0]]

    def add_run(self, trial: Trial, settings: RunSettings) -> None:
        """Make a new run and log it."""
        environment = trial.environment
        with self.venvs.acquire(environment, settings.on_progress) as venv:
            if self.warms_up and environment.key not in self._warm:
                self._run_imports(trial, venv, settings)
            run, _ = self._run_repro(trial, venv, settings)
            self._log(trial).add_run(environment.key, settings.label, run)

    def logged_runs(self, trial: Trial) -> list[Run]:
        return self._log(trial).runs[trial.environment.key]

    def unread_runs(self, trial: Trial, settings: RunSettings, cursor: LogCursor) -> list[int]:
        """Return indexes into `logged_runs`. A run that was stopped by a shorter timeout does not count."""
        logged = list(enumerate(self.logged_runs(trial)))[cursor[trial.environment.key] :]
        if settings.alone or self.capacity.alone_because or self.capacity.jobs == 1:
            logged = [(index, run) for index, run in logged if not run.concurrent]
        return [index for index, run in logged if run.stopped != "time" or run.seconds >= settings.timeout - 0.01]

    def _log(self, trial: Trial) -> RunLog:
        return self.logs.open(trial.repro, trial.variables)

    def _run_repro(self, trial: Trial, venv: Venv, settings: RunSettings) -> tuple[Run, list[str]]:
        settings.on_progress("run", "")
        self.runs_started += 1
        run, imported, usage = self._launch(trial, venv, settings, imports_only=False)
        self.capacity.record(usage)
        run = replace(run, concurrent=settings.concurrent_runs > 1)
        if settings.check_run:
            settings.check_run(run)
        self.venvs.compile(venv, [name for name in imported if name.endswith(".py")])
        return run, imported

    def _run_imports(self, trial: Trial, venv: Venv, settings: RunSettings) -> Run:
        self._warm.add(trial.environment.key)
        settings.on_progress("load", ", ".join(trial.environment.modules))
        settings = replace(settings, label="the import check", timeout=_IMPORT_SECONDS)
        run, imported, _ = self._launch(trial, venv, settings, imports_only=True)
        self.venvs.compile(venv, [name for name in imported if name.endswith(".py")], wait=self.warms_up)
        return run

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(MachineError),
        stop=tenacity.stop_after_attempt(3),
        wait=tenacity.wait_exponential(1),
        reraise=True,
    )
    def _launch(self, trial: Trial, venv: Venv, settings: RunSettings, imports_only: bool) -> Launched:
        """Start a process with its GPUs and limits. A run that the machine spoiled is retried, and never returned."""
        pauses = itertools.count(1)

        def pause() -> None:
            if self.cancelled.wait(0.05):
                raise Cancelled
            if next(pauses) == 20:
                settings.on_progress("wait", "a GPU that another run has")

        program, capacity = trial.environment.modules if imports_only else trial.repro, self.capacity
        memory = self.memory_limit or capacity.memory / settings.concurrent_runs
        limits = (settings.timeout, memory, self.process_limit * settings.concurrent_runs)
        with (
            capacity.gpus.lease(capacity.runs_per_gpu, pause) as lease,
            machine_lock(alone=self.runs_alone and not imports_only),
        ):
            save_output = self._log(trial).save_output
            launched = self.launcher.run(
                Launch(program, venv, trial.variables, *limits, lease.gpus, self.cancelled, save_output)
            )
            run = launched.run
            if any(map(machine_faults.met_a_limit, _with_each_test(run))) or capacity.was_crowded(lease):
                capacity.alone_because = "a run met a limit, or found its port taken"
                if settings.concurrent_runs > 1:
                    raise MustRunAlone
            _raise_machine_fault(run, lease.gpus, settings.label)
        return launched


def _with_each_test(run: Run) -> list[Run]:
    return [run, *(run_of_test(run, test) for test in failing_tests(run))]


def _raise_machine_fault(whole_run: Run, gpus: list[str] | None, label: str) -> None:
    for run in _with_each_test(whole_run):
        crowded_out = machine_faults.out_of_gpu_memory(run) and (gpu.memory_taken(gpus) or 0) > _GPU_MEMORY_OF_OTHERS
        if machine_faults.disk_full(run):
            fault = "The disk filled up"
        elif crowded_out or machine_faults.gpu_busy(run):
            fault = "The GPU was busy"
        elif gpus and machine_faults.lacks_gpu(run) and not machine_faults.wrong_driver(run):
            fault = "The GPU could not be used"
        else:
            continue
        signature = signature_of(run)
        advice = "Nothing was recorded about that build; run the command again to go on."
        raise MachineError(f"{fault} while running {label}: {quote(signature.summary if signature else '')}. {advice}")
