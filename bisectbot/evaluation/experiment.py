"""Runs candidates and collects the evidence, within the job's budget and with a suitable timeout for each run."""

import contextlib
import copy
import math
import statistics
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

from bisectbot.environments.venv import Venv
from bisectbot.evaluation.candidate import Candidate, Installed, PreparedBuild, SettingsFor
from bisectbot.evaluation.evidence import Entry, Evidence
from bisectbot.evaluation.missing_modules import Attempt, MissingModules
from bisectbot.evaluation.prepare import EnvironmentPreparer
from bisectbot.failures import machine_faults
from bisectbot.failures.bug import value_of
from bisectbot.failures.run import Run
from bisectbot.options import Options
from bisectbot.progress import Listener, OnProgress, Progress
from bisectbot.runner import timeouts
from bisectbot.runner.mistyped_command import check_command
from bisectbot.runner.runner import LogCursor, RunSettings
from bisectbot.search.outcome import Outcome, OutOfBudget, Tally
from bisectbot.search.rates import CONFIDENCE
from bisectbot.system.process import Cancelled
from bisectbot.text import shorten

_DEFAULT_MAX_RUNS = 400
_SECONDS_TO_FINISH_A_DOWNLOAD = 30  # After --max-time.
# For a bug that fails in several ways, such as memory corruption:
_FAILURES_TO_LEARN_FROM = 10
_RUNS_TO_SHOW_A_KNOWN_FAILURE = 5
# Under --diff-output:
_RUNS_TO_RULE_OUT_NOISE = 8
_T = TypeVar("_T")


class _MisledByLoad(Exception):
    pass


class Experiment:
    """The search's `Tester` for a bug that is a failure."""

    def __init__(
        self,
        preparer: EnvironmentPreparer,
        options: Options,
        listener: Listener,
        good: Candidate | None = None,
        bad: Candidate | None = None,
    ) -> None:
        self.preparer, self.options, self.good, self.bad = preparer, options, good, bad
        self.evidence = Evidence(options, good, bad, cache(preparer.log.read_output))
        self.missing_modules = MissingModules(preparer, options.steady, bad is not None, bool(options.by_date))
        self.cursor = LogCursor()
        self.repro_started = threading.Event()
        """Set whenever a run starts. Prefetching waits for that, so as not to delay the run's own download."""
        self._listener, self._listener_lock = listener, threading.Lock()
        self._started = time.monotonic()
        self._steps_left: int | None = None

    def for_test(self, test: str, builds: Collection[Candidate]) -> "Experiment":
        """An experiment on another test, which starts with all the runs of `builds` so far."""
        experiment = copy.copy(self)
        experiment.evidence = self.evidence.for_test(test, builds)
        keys = (entry.candidate.installed.environment.key for entry in experiment.evidence.entries if entry.run)
        experiment.cursor = LogCursor({key: self.cursor[key] for key in keys})
        return experiment

    def run(self, candidate: Candidate) -> None:
        """Add at least one run. If the bug fails in several ways, an unknown failure is looked into further."""
        run, evidence = self.run_once(candidate).run, self.evidence
        if candidate is self.bad and list(map(machine_faults.may_be_temporary, evidence.runs_of(candidate))) == [True]:
            self.run_once(candidate)  # Even with --steady, such a failure is the bug only if it recurs.
        while run and self.bad and evidence.bug.differs_only_in_wording(run) and self._wording_may_be_random():
            self.run_once(self.bad)
        if self.options.diff_output and run and run.clean:
            self._rule_out_noise(candidate)
        if self.options.steady or self.options.scan or not self.bad or not evidence.entries_of(self.bad):
            return
        while evidence.bug.erratic and self.tallies()[candidate].others and self._may_learn_more():
            self.run_once(self.bad)
        while evidence.bug.erratic:
            tally = self.tallies()[candidate]
            if tally.others < tally.runs or tally.runs >= _RUNS_TO_SHOW_A_KNOWN_FAILURE:
                break
            self.run_once(candidate)

    def run_once(self, candidate: Candidate) -> Entry:
        if not self.unread_runs(candidate) or len(self.evidence.entries) == self.options.max_runs:
            self.check_budget()  # A run that was made ahead has been paid for.
        self.time_good_end()
        prepared, run = self.prepare(candidate), None
        if isinstance(prepared, Installed):
            run = self._run_repro(candidate, prepared)
            if not self.evidence.entries_of(candidate):
                attempt = self._with_missing_modules(candidate, Attempt(prepared, run))
                candidate.prepared, run = attempt.build, attempt.run
        entry = self.evidence.add(candidate, run)
        self.progress_of(prepared.label)("outcome", self._outcome_line(entry))
        self._check_steady(candidate)
        return entry

    def prepare(self, candidate: Candidate, settings_for: SettingsFor | None = None) -> PreparedBuild:
        if candidate.prepared is None:
            candidate.prepared = candidate.prepare(settings_for or partial(self.settings, candidate))
        return candidate.prepared

    def venv_of(self, build: Installed) -> contextlib.AbstractContextManager[Venv]:
        return self.preparer.runner.venvs.acquire(build.environment, self.progress_of(build.label))

    def unread_runs(self, candidate: Candidate) -> int:
        """How many of its runs are in the log, and are not evidence yet."""
        if not isinstance(build := candidate.prepared, Installed):
            return 0
        trial, settings = self.preparer.trial(build.environment), self.settings(candidate, build.label)
        return len(self.preparer.runner.unread_runs(trial, settings, self.cursor))

    def time_good_end(self) -> None:
        """Before any other run, log one of the good end. It shows how long a run takes, and how much of the machine."""
        if not self.good or self.evidence.entries or self.options.timeout or self.runs_left() < 2:
            return
        if isinstance(build := self.prepare(self.good), Installed):
            trial, settings = self.preparer.trial(build.environment), self.settings(self.good, build.label)
            self.preparer.runner.run(trial, settings, LogCursor())

    @property
    def runs_of_good_end(self) -> list[Run]:
        """All that are logged, whether or not they are evidence yet."""
        if not self.good or not isinstance(build := self.good.prepared, Installed):
            return []
        return self.preparer.runner.logged_runs(self.preparer.trial(build.environment))

    @property
    def timed_runs(self) -> list[Run]:
        return [*self.runs_of_good_end[:1], *self.evidence.runs]

    def tallies(self) -> dict[Candidate, Tally]:
        return self.evidence.tallies()

    def same_result(self, candidate: Candidate, reference: Candidate) -> bool:
        return self.evidence.bug.shows_exactly(*map(self.evidence.failing_runs, (candidate, reference)))

    def rule_out_slowness(self, candidate: Candidate) -> None:
        """A limit that the user gave defines a hang, and is not extended."""
        self.rule_out_load(candidate)
        evidence, limit = self.evidence, timeouts.limit_to_prove_a_hang(self.timed_runs)
        failures = evidence.failing_runs(candidate)
        if self.options.timeout or not all(run.stopped == "time" and run.seconds < limit for run in failures):
            return
        label, earlier = candidate.installed.label, evidence.entries_of(candidate)
        self.progress_of(label)("note", f"Giving {label} up to {limit:.0f} s, in case it is only slow.")
        run = self._rerun(candidate, replace(self.settings(candidate, label), timeout=limit)).run
        if run and run.stopped != "time":
            evidence.only_slow.update(entry for entry in earlier if entry.run and entry.run.stopped == "time")

    def rule_out_load(self, candidate: Candidate) -> None:
        """A failure that load may have caused must recur alone. Call this inside `starting_over_if_misled`."""
        if not (evidence := self.evidence).may_have_failed_from_load(candidate):
            return
        chance_to_pass = 1 - len(evidence.failing_runs(candidate)) / (self.tallies()[candidate].runs + 1)
        for _ in range(1 if self.options.steady else math.ceil(math.log(1 - CONFIDENCE, chance_to_pass))):
            entry = self._rerun(candidate, replace(self.settings(candidate, candidate.installed.label), alone=True))
            if evidence.outcome(entry, evidence.bug) is Outcome.FAIL:
                return
        self._misled_by(candidate)

    def starting_over_if_misled(self, work: Callable[[], _T]) -> _T:
        """If a candidate fails only beside other runs, `work` is done again without any concurrent run."""
        while True:
            if (label := self.preparer.log.failed_under_load) and not self.preparer.runner.capacity.alone_because:
                self.run_alone(f"{label} failed only beside other runs")
            try:
                for candidate in self.evidence.candidates:  # These were run for another test.
                    self._check_steady(candidate)
                return work()
            except _MisledByLoad:
                self.evidence.entries.clear()
                self.cursor.clear()

    def run_alone(self, reason: str) -> None:
        self.preparer.runner.capacity.alone_because = reason
        self.progress_of("")("note", f"Runs now go one at a time, because {reason}.")

    def install_cost(self) -> float:
        """It comes from logged times, so that a resumed search makes the same choices."""
        if not (runs := self.evidence.runs):
            return 10
        prepared = (candidate.prepared for candidate in self.evidence.candidates)
        install = statistics.median(build.import_check.seconds for build in prepared if isinstance(build, Installed))
        run = max(statistics.fmean(run.seconds for run in runs), 0.001)
        return min(max(install / run, 5), 50)

    def expect(self, installs: int) -> None:
        self._steps_left = installs

    def runs_left(self) -> int:
        if self._seconds_left() < 0:
            return 0
        if self.options.max_runs:  # Runs that were made ahead count too.
            return max(self.options.max_runs - max(len(self.evidence.entries), self.preparer.runner.runs_started), 0)
        return max(max(_DEFAULT_MAX_RUNS, 3 * len(self.evidence.candidates)) - len(self.evidence.entries), 0)

    def _seconds_left(self) -> float:
        return (self.options.max_time or math.inf) - (time.monotonic() - self._started)

    def check_budget(self) -> None:
        if not self.runs_left():
            raise OutOfBudget

    def progress_of(self, label: str) -> OnProgress:
        def on_progress(step: str, detail: str) -> None:
            if self.preparer.runner.cancelled.is_set():
                raise Cancelled
            if step == "download" and self._seconds_left() < -_SECONDS_TO_FINISH_A_DOWNLOAD:
                raise OutOfBudget
            if step == "run":
                self.repro_started.set()
            with self._listener_lock:
                self._listener(Progress(step, label, detail, self._steps_left))

        return on_progress

    def settings(self, candidate: Candidate | None, label: str) -> RunSettings:
        is_first_run = not self.evidence.entries and self.bad in (candidate, None)
        check = partial(check_command, self.preparer.repro, self.options.untrusted, label) if is_first_run else None
        return RunSettings(label, self.timeout(candidate), self.progress_of(label), check_run=check)

    def timeout(self, candidate: Candidate | None) -> float:
        default = timeouts.GOOD_END if candidate and candidate is self.good else timeouts.UNJUDGED
        # A slowdown must be measured and not cut off, and `check` has no passing end to compare with.
        from_passing_runs = self.bad is not None and not self.options.metric
        return self.options.timeout or timeouts.time_limit(self.timed_runs, default, from_passing_runs)

    def _check_steady(self, candidate: Candidate) -> None:
        """With --steady, only load can explain a pass alone and a failure beside other runs."""
        if self.options.steady and self.evidence.may_have_failed_from_load(candidate):
            runs = (entry.logged_run for entry in self.evidence.entries_of(candidate))
            if any(run and not run.concurrent and self.evidence.is_pass(run) for run in runs):
                self._misled_by(candidate)

    def _misled_by(self, candidate: Candidate) -> None:
        self.preparer.log.add_failed_under_load(candidate.installed.label)
        raise _MisledByLoad

    def _run_repro(self, candidate: Candidate, build: Installed) -> Run:
        trial = self.preparer.trial(build.environment)
        return self.preparer.runner.run(trial, self.settings(candidate, build.label), self.cursor)

    def _rerun(self, candidate: Candidate, settings: RunSettings) -> Entry:
        self.check_budget()
        run = self.preparer.runner.run(self.preparer.trial(candidate.installed.environment), settings, self.cursor)
        entry = self.evidence.add(candidate, run)
        settings.on_progress("outcome", self._outcome_line(entry))
        return entry

    def _rule_out_noise(self, candidate: Candidate) -> None:
        """A value that varies may have repeated itself at an end by luck. Then other runs seem to differ at random."""
        tally = self.tallies()[candidate]
        if tally.others or (tally.passes and tally.fails):
            for end in filter(None, (self.good, self.bad)):
                for _ in range(_RUNS_TO_RULE_OUT_NOISE - len(self.evidence.entries_of(end))):
                    self.run_once(end)

    def _wording_may_be_random(self) -> bool:
        """It is not, once the bad end has repeated itself."""
        bug, runs = self.evidence.bug, self.evidence.runs_of(self.bad)
        return (len(runs) == 1 or bug.erratic or bug.fixed_words is not None) and self._may_learn_more()

    def _may_learn_more(self) -> bool:
        runs = self.evidence.runs_of(self.bad)
        failures = sum(not run.clean for run in runs)
        return failures < _FAILURES_TO_LEARN_FROM and len(runs) < 3 * _FAILURES_TO_LEARN_FROM

    def _with_missing_modules(self, candidate: Candidate, first: Attempt) -> Attempt:
        run_repro = partial(self._run_repro, candidate)
        attempts = self.missing_modules.install(first, self.settings(candidate, first.build.label), run_repro)
        defines_the_bug = self.bad in (candidate, None) and not self.options.reads_output
        if len(attempts) > 1 and defines_the_bug and _has_its_own_requirements(first.build):
            return self.missing_modules.attempt_with_the_bug(attempts, run_repro, self._missing_at_good_end)
        return attempts[-1]

    def _missing_at_good_end(self) -> Collection[str]:
        if self.good and not self.evidence.entries_of(self.good):
            self.run_once(self.good)
        good = self.good and self.good.prepared
        return good.added_modules if isinstance(good, Installed) and _has_its_own_requirements(good) else ()

    def _outcome_line(self, entry: Entry) -> str:
        run = entry.run
        value = value_of(run) if run and self.options.metric else None
        words = [str(self.evidence.outcome(entry, self.evidence.bug)) if value is None else f"{value:g}"]
        if run:
            words.append("(reused)" if self.preparer.log.is_reused(run) else f"({run.seconds:.1f} s)")
        return shorten(" ".join([*words, self.evidence.describe(entry)]), 160)


def _has_its_own_requirements(build: Installed) -> bool:
    """A commit is given its wheel's requirements, and may itself declare more."""
    return build.commit is None or build.commit.same_requirements
