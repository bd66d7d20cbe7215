"""Makes several runs at once. They go into the run log, where the experiment finds them when it next asks."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from bisectbot.errors import Untestable
from bisectbot.runner.runner import MustRunAlone
from bisectbot.stages.candidate import Candidate, Installed
from bisectbot.stages.experiment import Experiment
from bisectbot.system.process import Cancelled

_SECONDS_TO_STOP = 5
Task = Callable[[int], object]
"""It is told how many tasks run at once."""


@dataclass
class ParallelRuns:
    experiment: Experiment
    _must_run_alone: bool = False

    @property
    def builds_per_round(self) -> int:
        jobs = self.experiment.options.jobs or 1
        return 1 if self._must_run_alone else min(jobs, self.experiment.preparer.runner.gpus.runs_at_once or jobs)

    @property
    def max_runs_at_once(self) -> int:
        """Without --jobs, runs are parallel only if the sandbox isolates them and there is no --timeout."""
        options, runner = self.experiment.options, self.experiment.preparer.runner
        isolated = runner.launcher.sandbox.isolates_runs(options.allow_network)
        if options.jobs or options.timeout or not isolated or self._must_run_alone:
            return self.builds_per_round
        cores = len(os.sched_getaffinity(0))
        return min(cores, max(2, cores // 4), runner.gpus.runs_at_once or 4, 4)

    def start(self, candidates: Sequence[Candidate]) -> None:
        """Log one unread run for each. A candidate may be given more than once."""
        experiment = self.experiment
        if experiment.options.allow_network and not experiment.evidence.entries:
            return  # The first run downloads the models for all the others.
        tasks: list[Task] = []
        for candidate, wanted in Counter(candidates).items():
            if candidate.prepared is None:
                tasks.append(partial(self._prepare_and_run, candidate))
            elif isinstance(candidate.prepared, Installed):
                tasks += [partial(self._add_run, candidate)] * (wanted - self._unread_runs(candidate))
        tasks = tasks[: min(self.max_runs_at_once, experiment.runs_left())]
        if len(tasks) > 1:
            self._run_tasks(tasks)

    def prepare(self, candidates: Sequence[Candidate]) -> None:
        """With --jobs, install these side by side. That also logs the first run of each."""
        options, per_round = self.experiment.options, self.builds_per_round
        if per_round > 1 and not options.metric and not options.allow_network:
            for first in range(0, len(candidates), per_round):
                self._run_tasks(
                    [partial(self.experiment.prepare, build) for build in candidates[first : first + per_round]]
                )

    def _run_tasks(self, tasks: Sequence[Task]) -> None:
        errors: list[BaseException] = []
        cancelled = self.experiment.preparer.runner.cancelled

        def run_task(task: Task) -> None:
            try:
                task(len(tasks))
            except MustRunAlone:
                self._must_run_alone = True
            except (Cancelled, Untestable):
                pass
            except BaseException as error:
                errors.append(error)
                cancelled.set()

        # These are daemon threads, and not a pool, so that Ctrl-C need not wait for a download.
        threads = [threading.Thread(target=run_task, args=[task], daemon=True) for task in tasks]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        except BaseException:
            cancelled.set()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(_SECONDS_TO_STOP)
            raise
        if errors:
            cancelled.clear()
            raise errors[0]

    def _prepare_and_run(self, candidate: Candidate, concurrent_runs: int) -> None:
        prepared = self.experiment.prepare(candidate, concurrent_runs)
        if isinstance(prepared, Installed) and not self._unread_runs(candidate):
            self._add_run(candidate, concurrent_runs)

    def _add_run(self, candidate: Candidate, concurrent_runs: int) -> None:
        preparer, build = self.experiment.preparer, candidate.installed
        settings = self.experiment.settings(candidate, build.label, concurrent_runs)
        preparer.runner.add_run(preparer.trial(build.environment), settings)

    def _unread_runs(self, candidate: Candidate) -> int:
        experiment = self.experiment
        trial = experiment.preparer.trial(candidate.installed.environment)
        return len(experiment.preparer.runner.unread_runs(trial, experiment.timeout(candidate), experiment.cursor))
