"""The bench that the search drives: numbers in, real runs out."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from bisectbot.job.plan import Plan
from bisectbot.job.trials import Trial, Workshop
from bisectbot.probe import patience
from bisectbot.probe.outcome import Bug, value_of
from bisectbot.probe.run import Run
from bisectbot.progress import Listener, Progress
from bisectbot.search.evidence import Outcome, OutOfBudget, Tally
from bisectbot.timeline.pairing import Pairer
from bisectbot.venvs.stock import Say
from bisectbot.words import shorten

DEFAULT_MAX_RUNS = 400
_FAILURES_TO_LEARN = 10


@dataclass
class BuildBench:
    """Candidates are numbered as the plan's builds. Rechecks and swaps take the numbers after those."""

    plan: Plan
    pairer: Pairer
    workshop: Workshop
    listener: Listener
    good: int | None = None
    bad: int | None = None
    trials: dict[int, Trial] = field(default_factory=dict)
    order: list[tuple[int, Run | None]] = field(default_factory=list)
    """Every run in turn; None for a build that could not be installed."""
    aside: set[int] = field(default_factory=set)
    """The candidates that are mixes or overlays, and not builds."""
    _steps_left: int | None = None
    _started: float = field(default_factory=time.monotonic)
    _outcomes: dict[tuple[int, int, int], Outcome] = field(default_factory=dict)

    @property
    def bug(self) -> Bug:
        """Learned from the bad end. With none that fails, as in `check` or some scans, every failure counts."""
        options, bad = self.plan.options, None if self.bad is None else self.trials.get(self.bad)
        runs = bad.runs if bad else []
        unguided = self.bad is None or (options.scan and all(run.clean for run in runs))
        return Bug.learned(runs, not bad or bad.loaded, bool(options.fail_on), options.any_failure or unguided)

    def outcome(self, candidate: int, run: Run | None, bug: Bug) -> Outcome:
        if run is None:
            return Outcome.SKIP
        if (key := (candidate, id(run), hash(bug))) not in self._outcomes:
            self._outcomes[key] = bug.outcome(run, self.trials[candidate].loaded)
        return self._outcomes[key]

    def describe(self, candidate: int, run: Run | None) -> str:
        trial = self.trials[candidate]
        if run is None:
            return trial.obstacle or ""
        said = self.bug.describe(run)
        return said if trial.loaded or run.clean else f"does not load: {said}"

    def add(self, trial: Trial, aside: bool = False) -> int:
        candidate = max([len(self.plan.builds) - 1, *self.trials]) + 1
        self.trials[candidate] = trial
        if aside:
            self.aside.add(candidate)
        return candidate

    def prepare(self, build: int, variant: str | None) -> Trial:
        pairer = self.pairer.preferring(variant) if variant else self.pairer
        return self.workshop.prepare(self.plan.builds[build], pairer, self.voice)

    def summon(self, candidate: int) -> bool:
        self.check_budget()
        if candidate not in self.plan.timeline.gone:
            self.voice(str(self.plan.builds[candidate].day))("resolve", "an unlisted nightly, if it is still served")
        return self.plan.timeline.summon(candidate, self.pairer)

    def voice(self, version: str) -> Say:
        return lambda step, detail: self.listener(Progress(step, version, detail, self._steps_left))

    def run(self, candidate: int) -> None:
        self.run_once(candidate)
        if self.plan.options.steady or self.plan.options.scan or self.bad is None or self.bad not in self.trials:
            return
        # An unknown failure may be another face of the bug, if the bad end has shown that it varies.
        ends = self.trials[self.bad].runs
        while (
            self.tallies()[candidate].others
            and self.bug.erratic
            and sum(not run.clean for run in ends) < _FAILURES_TO_LEARN
            and len(ends) < 3 * _FAILURES_TO_LEARN
        ):
            self.run_once(self.bad)

    def tallies(self) -> dict[int, Tally]:
        outcomes: dict[int, list[Outcome]] = {}
        bug = self.bug
        for candidate, run in self.order:
            outcomes.setdefault(candidate, []).append(self.outcome(candidate, run, bug))
        return {candidate: Tally.of(seen) for candidate, seen in outcomes.items()}

    def install_cost(self) -> float:
        """From the logged times, so that a resumed search makes the same choices."""
        installs = [trial.load.seconds for trial in self.trials.values() if trial.load]
        runs = [run.seconds for run in self._runs()]
        return min(max(statistics.median(installs) / max(statistics.fmean(runs), 0.001), 5), 50) if runs else 10

    def expect(self, installs: int) -> None:
        self._steps_left = installs

    def check_budget(self) -> None:
        options = self.plan.options
        late = options.max_time and time.monotonic() - self._started > options.max_time
        if late or len(self.order) >= (options.max_runs or max(DEFAULT_MAX_RUNS, 3 * len(self.trials))):
            raise OutOfBudget

    def _runs(self) -> Iterator[Run]:
        return (run for _, run in self.order if run)

    def run_once(self, candidate: int) -> None:
        self.check_budget()
        if candidate not in self.trials:
            self.trials[candidate] = self.prepare(candidate, self.plan.named_variants.get(candidate))
        trial = self.trials[candidate]
        reused = self.workshop.lab.reused
        run = None if trial.obstacle else self._launch(candidate, trial)
        self.order.append((candidate, run))
        trial.runs += [run] if run else []
        value = value_of(run) if run and self.plan.options.metric else None
        said = [str(self.outcome(candidate, run, self.bug)) if value is None else f"{value:g}"]
        said += [f"({'reused' if self.workshop.lab.reused > reused else f'{run.seconds:.1f} s'})"] if run else []
        self.voice(trial.version)("outcome", shorten(" ".join([*said, self.describe(candidate, run)]), 160))

    def _launch(self, candidate: int, trial: Trial) -> Run:
        def launch(limit: float) -> Run:
            assert trial.lock
            return self.workshop.lab.run(trial.lock, trial.version, limit, self.voice(trial.version))

        if self.order or candidate != self.bad or self.good is None or self.plan.options.timeout:
            return launch(self._patience(candidate))
        # Nothing says yet how long a run should take. If this one is slow, ask the good end.
        run = launch(patience.FIRST_RUN)
        if run.stopped != "time":
            return run
        self.voice(trial.version)("note", "The bad end is slow or hangs. Timing the good end first.")
        self.run_once(self.good)
        return run if run.seconds >= self._patience(candidate) else launch(self._patience(candidate))

    def _patience(self, candidate: int) -> float:
        options = self.plan.options
        unjudged = patience.GOOD_END if candidate == self.good else patience.UNJUDGED
        # A slowdown is to be measured, not cut off; and `check` has no ends to compare.
        return options.timeout or patience.patience(self._runs(), unjudged, self.bad is not None and not options.metric)
