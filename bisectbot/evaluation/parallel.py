"""Makes several runs at once. They go into the run log, where the experiment finds them when it next asks."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed, wait
from dataclasses import dataclass, replace
from functools import partial

from bisectbot.errors import Untestable
from bisectbot.evaluation.candidate import Candidate, Installed
from bisectbot.evaluation.experiment import Experiment
from bisectbot.runner.runner import MustRunAlone, RunSettings, Trial
from bisectbot.system.background_threads import in_background

_GOOD_END_FAILED = "the good end failed beside other runs"
_LEAST_ROUNDS_LEFT = 4  # So that guesses do not use up a small budget.
_SECONDS_TO_STOP = 5
_SECONDS_TO_REPAY_A_VENV = 0.5


@dataclass
class ParallelRuns:
    experiment: Experiment
    extra_candidates: Callable[[int], Sequence[Candidate]] | None = None
    """Gives that many candidates which a later stage is likely to want. They fill the next round."""
    _widest_checked: int = 1
    """The good end has still passed among this many runs."""

    @property
    def max_runs_at_once(self) -> int:
        """Room is left for the good end, if it has yet to pass among so many."""
        capacity = self._capacity
        return capacity - 1 if capacity > 2 and self._needs_control(capacity) else capacity

    @property
    def pays_to_guess(self) -> bool:
        """Whether to run cheap candidates that may not be needed. One that lacks a module is rerun by itself."""
        experiment = self.experiment
        builds = (candidate.prepared for candidate in experiment.evidence.candidates)
        if any(isinstance(build, Installed) and build.added_modules for build in builds):
            return False
        return max((run.seconds for run in experiment.timed_runs), default=0) >= _SECONDS_TO_REPAY_A_VENV

    def start(self, candidates: Sequence[Candidate]) -> None:
        """Log one unread run for each, as far as they fit. A candidate may be given more than once."""
        self._start_good_end()
        missing = list((Counter(candidates) - Counter(self.unread(list(dict.fromkeys(candidates))))).elements())
        if missing and self.extra_candidates and self.max_runs_at_once > len(missing) and self.pays_to_guess:
            missing += self.extra_candidates(self.max_runs_at_once - len(missing))
            self.extra_candidates = None
        if (width := min(len(missing), self._capacity)) < 2:
            return
        control = self.experiment.good if self._needs_control(width) else None
        if control and control not in missing[:width]:
            missing.insert(0, control)
        self._round_or_go_serial(Counter(missing[: self._capacity]), has_control=bool(control))

    def unread(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        return [candidate for candidate in candidates for _ in range(self.experiment.unread_runs(candidate))]

    def prepare(self, candidates: Sequence[Candidate]) -> None:
        """With --jobs, install these side by side. That also logs the first run of each."""
        options = self.experiment.options
        while options.jobs and not options.metric and candidates and (width := self._capacity) > 1:
            self._round_or_go_serial(Counter(candidates[:width]))
            candidates = candidates[width:]

    @property
    def _capacity(self) -> int:
        experiment, options = self.experiment, self.experiment.options
        capacity = experiment.preparer.runner.capacity
        if options.allow_network and not capacity.usage:
            return 1  # The first run downloads the models for all the others.
        has_own_limit = (options.timeout or options.memory_limit) and not options.jobs
        if has_own_limit and experiment.bad and not experiment.evidence.entries_of(experiment.bad):
            return 1  # Meeting that limit is likely to be the bug.
        return max(min(capacity.runs_at_once, experiment.runs_left() // _LEAST_ROUNDS_LEFT), 1)

    def _start_good_end(self) -> None:
        """If two runs fit before any was measured, both are of the good end. They count only if they pass."""
        experiment = self.experiment
        if (good := experiment.good) and not good.prepared and not experiment.options.jobs and self._capacity > 1:
            if self._try_round(Counter({good: 2}), has_control=True):
                return
            experiment.time_good_end()
            if self._good_end_passed:
                experiment.run_alone(_GOOD_END_FAILED)
        experiment.time_good_end()

    def _needs_control(self, width: int) -> bool:
        """Runs may disturb one another in ways that cannot be foreseen. The good end then fails among them too."""
        return width > self._widest_checked and not self.experiment.options.jobs and self._good_end_passed

    @property
    def _good_end_passed(self) -> bool:
        runs = self.experiment.runs_of_good_end
        return bool(runs) and all(map(self.experiment.evidence.is_pass, runs))

    def _round_or_go_serial(self, runs: Counter[Candidate], has_control: bool = False) -> None:
        if not self._try_round(runs, has_control):
            self.experiment.run_alone(self.experiment.preparer.runner.capacity.alone_because or _GOOD_END_FAILED)

    def _try_round(self, runs: Counter[Candidate], has_control: bool) -> bool:
        """If the runs may have disturbed one another, none is logged, and the result is False."""
        log = self.experiment.preparer.log
        kept = log.add_all_or_none(lambda: self._run_in_threads(runs) and (not has_control or self._good_end_passed))
        if kept and has_control:
            self._widest_checked = runs.total()
        return kept

    def _run_in_threads(self, runs: Counter[Candidate]) -> bool:
        """False if one of them met a limit."""
        runner = self.experiment.preparer.runner
        runner.venvs.wait_for_bytecode()  # Otherwise each run would compile the same modules.
        tasks = [in_background(partial(self._add_runs, *item, runs.total())) for item in runs.items()]
        try:
            for task in as_completed(tasks):
                with contextlib.suppress(MustRunAlone, Untestable):
                    task.result()
        except BaseException as error:
            runner.cancelled.set()
            wait(tasks, None if isinstance(error, Exception) else _SECONDS_TO_STOP)  # Ctrl-C waits for no download.
            if isinstance(error, Exception):
                runner.cancelled.clear()
            raise
        return not any(isinstance(task.exception(), MustRunAlone) for task in tasks)

    def _add_runs(self, candidate: Candidate, wanted: int, concurrent_runs: int) -> None:
        experiment, runner = self.experiment, self.experiment.preparer.runner
        repeats: list[Future[None]] = []

        def repeat(times: int, trial: Trial, settings: RunSettings) -> None:
            if not repeats:
                repeats.extend(in_background(partial(runner.add_run, trial, settings)) for _ in range(times))

        def settings_for(label: str) -> RunSettings:
            settings = experiment.settings(candidate, label)
            return replace(settings, concurrent_runs=concurrent_runs, on_first_run=partial(repeat, wanted - 1))

        unread_before = experiment.unread_runs(candidate)
        try:
            if isinstance(build := experiment.prepare(candidate, settings_for), Installed):
                missing = unread_before + wanted - experiment.unread_runs(candidate)
                repeat(missing, experiment.preparer.trial(build.environment), settings_for(build.label))
        finally:
            wait(repeats)
        for future in repeats:
            future.result()
