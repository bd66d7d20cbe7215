"""The bench that the search drives: numbers in, real runs out."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from bisectbot.errors import InputError
from bisectbot.job.plan import Plan
from bisectbot.job.trials import Trial, Workshop
from bisectbot.probe.lab import Say
from bisectbot.probe.outcome import Bug, distinct_failures, untestable, value_of
from bisectbot.probe.run import Run
from bisectbot.progress import Listener, Progress
from bisectbot.search.evidence import Outcome, OutOfBudget, Tally
from bisectbot.timeline.pairing import Pairer
from bisectbot.words import quote, shorten

DEFAULT_MAX_RUNS = 400
_FIRST_PATIENCE = 20.0
_BLIND_PATIENCE = 600.0
_GOOD_END_PATIENCE = 3600.0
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
    def teacher(self) -> Trial | None:
        """The build whose failures define the bug: the bad end, or in a scan the first that fails."""
        bad = None if self.bad is None else self.trials.get(self.bad)
        if not self.plan.options.scan or (bad and distinct_failures(bad.runs)):
            return bad
        return next((one for one in self.trials.values() if one.loaded and distinct_failures(one.runs)), None)

    @property
    def bug(self) -> Bug:
        options, teacher = self.plan.options, self.teacher
        signatures = distinct_failures(teacher.runs) if teacher and not options.metric else ()
        return Bug(signatures, bool(options.fail_on), options.any_failure or self.bad is None)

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

    def summon(self, candidate: int) -> bool:
        self.check_budget()
        if candidate not in self.plan.timeline.gone:
            self.voice(str(self.plan.builds[candidate].day))("resolve", "an unlisted nightly, if it is still served")
        return self.plan.timeline.summon(candidate, self.pairer)

    def voice(self, version: str) -> Say:
        return lambda step, detail: self.listener(Progress(step, version, detail, self._steps_left))

    def run(self, candidate: int) -> None:
        self._run_once(candidate)
        if self.plan.options.steady or self.plan.options.scan or self.bad is None or self.bad not in self.trials:
            return
        # An unknown failure may be another face of the bug, if the bad end has shown that it varies.
        ends = self.trials[self.bad].runs
        while (
            self.tallies()[candidate].others
            and len(distinct_failures(ends)) + any(run.clean for run in ends) > 1
            and sum(not run.clean for run in ends) < _FAILURES_TO_LEARN
            and len(ends) < 3 * _FAILURES_TO_LEARN
        ):
            self._run_once(self.bad)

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

    def measure(self, candidate: int) -> None:
        self._run_once(candidate)
        run = self.order[-1][1]
        if candidate in (self.good, self.bad) and run and value_of(run) is None and (run.clean or run.matches):
            raise InputError(_metric_complaint(self.trials[candidate].version, run))

    def values(self, candidate: int) -> list[float]:
        runs = self.trials[candidate].runs if candidate in self.trials else []
        values = [value for value in map(value_of, runs) if value is not None]
        return values if self.plan.options.steady else values[1:]  # A venv's first run is slow.

    def obstacle(self, candidate: int) -> Outcome | None:
        if (trial := self.trials.get(candidate)) is None:
            return None
        lost = [run for run in trial.runs if value_of(run) is None]
        if (trial.obstacle and (candidate, None) in self.order) or any(map(untestable, lost)):
            return Outcome.SKIP
        if len(lost) > (0 if self.plan.options.steady else 1 + len(trial.runs) // 4):
            return Outcome.OTHER if trial.loaded else Outcome.SKIP
        return None

    def _runs(self) -> Iterator[Run]:
        return (run for _, run in self.order if run)

    def _run_once(self, candidate: int) -> None:
        self.check_budget()
        if candidate not in self.trials:
            self.trials[candidate] = self.workshop.prepare(self.plan.builds[candidate], self.pairer, self.voice)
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
        run = launch(_FIRST_PATIENCE)
        if run.stopped != "time":
            return run
        self.voice(trial.version)("note", "The bad end is slow or hangs. Timing the good end first.")
        self._run_once(self.good)
        return run if run.seconds >= self._patience(candidate) else launch(self._patience(candidate))

    def _patience(self, candidate: int) -> float:
        """How long a run may take before it counts as a hang. The factor covers a venv's slow first run."""
        if self.plan.options.timeout:
            return self.plan.options.timeout
        ended = [run for run in self._runs() if not run.stopped]
        slowest = max((run.seconds for run in ended), default=0)
        # A slowdown is to be measured, not cut off.
        if any(run.clean for run in ended) and self.bad is not None and not self.plan.options.metric:
            return 10 + 10 * slowest
        return max(_GOOD_END_PATIENCE if candidate == self.good else _BLIND_PATIENCE, 10 * slowest)


def _metric_complaint(version: str, run: Run) -> str:
    if len(run.matches) > 1:
        lines = "".join(f"\n  {shorten(line, 200)}" for line, _ in run.matches)
        return f"--metric must match one line, but on {version} it matches several:{lines}"
    if run.matches:
        return f"On {version}, --metric captured {quote(run.matches[0][1])}, which is not a finite number."
    return f"--metric matches nothing on {version}, whose output ends: {quote(run.tail[-200:])}"
