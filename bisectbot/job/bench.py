"""The bench that the search drives: numbers in, real runs out."""

import statistics
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from bisectbot.builds.pairing import Pairer, Pairing
from bisectbot.commands.plan import Plan
from bisectbot.environments.environment import Environment
from bisectbot.failures.bug import Bug, value_of
from bisectbot.failures.run import Run
from bisectbot.failures.tests import failing_tests, run_of_test
from bisectbot.job.commit_trials import CommitPreparer
from bisectbot.job.missing_modules import Attempt, MissingModules
from bisectbot.job.trials import Trial, Workshop
from bisectbot.job.vetting import vet
from bisectbot.progress import Listener, OnProgress, Progress
from bisectbot.runner import timeouts
from bisectbot.runner.runner import RunSettings
from bisectbot.search.outcome import Outcome, OutOfBudget, Tally
from bisectbot.system.process import Cancelled
from bisectbot.text import shorten

DEFAULT_MAX_RUNS = 400
_FAILURES_TO_LEARN = 10
_FACES_TRIED = 5


@dataclass
class BuildBench:
    """Candidates are numbered as the plan's builds. Rechecks and swaps take the numbers after those."""

    plan: Plan
    pairer: Pairer
    workshop: Workshop
    listener: Listener
    good: int | None = None
    bad: int | None = None
    test: str | None = None
    """Under pytest, the test that runs are read for. It is the first to fail at the bad end, unless given."""
    trials: dict[int, Trial] = field(default_factory=dict)
    readied: dict[int, Trial] = field(default_factory=dict)
    """Trials that were made ahead of need."""
    order: list[tuple[int, Run | None]] = field(default_factory=list)
    """Every run in turn; None for a build that could not be installed."""
    whole: list[tuple[int, Run | None]] = field(default_factory=list)
    """The same, as they were logged."""
    aside: set[int] = field(default_factory=set)
    """The candidates that are mixes or overlays, and not builds."""
    seen: Counter[str] = field(default_factory=Counter)
    """How far each environment's logged runs have been read."""
    running: threading.Event = field(default_factory=threading.Event)
    started: float = field(default_factory=time.monotonic)
    missing: MissingModules = field(init=False)
    _steps_left: int | None = None
    _outcomes: dict[tuple[int, int, int], Outcome] = field(default_factory=dict)
    _speaking: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.missing = MissingModules(self.workshop, self.plan.options.steady, searching=self.bad is not None)

    @property
    def bug(self) -> Bug:
        """Learned from the bad end. With none that fails, as in `check` or some scans, every failure counts."""
        options, bad = self.plan.options, None if self.bad is None else self.trials.get(self.bad)
        runs = bad.runs if bad else []
        unguided = self.bad is None or (options.scan and all(run.clean for run in runs))
        return Bug.learned(runs, not bad or bad.loaded, bool(options.fail_on), options.any_failure or unguided)

    @property
    def reused(self) -> int:
        return sum(map(self.workshop.lab.log.is_earlier, self._runs()))

    def failing_tests(self) -> list[str]:
        """Those that deserve an answer of their own."""
        options = self.plan.options
        if options.fail_on or options.metric or self.bad is None:
            return []
        runs = (run for one, run in self.whole if run and (one == self.bad or options.scan))
        return list(dict.fromkeys(test for run in runs for test in failing_tests(run)))

    def for_test(self, test: str) -> "BuildBench":
        """A bench that starts with all this one's runs of builds, read for another test."""
        builds = {one: replace(trial, runs=[]) for one, trial in self.trials.items() if one < len(self.plan.builds)}
        locks = {trial.lock.key for trial in builds.values() if trial.lock}
        other = BuildBench(self.plan, self.pairer, self.workshop, self.listener, self.good, self.bad, test, builds)
        other.whole = [(one, run) for one, run in self.whole if one in builds]
        other.seen, other.started = Counter({key: self.seen[key] for key in locks}), self.started
        other.missing = self.missing
        other._read_again()
        return other

    def _read_again(self) -> None:
        self._outcomes.clear()
        self.order = [(one, run and run_of_test(run, self.test)) for one, run in self.whole]
        for candidate, trial in self.trials.items():
            trial.runs = [run for one, run in self.order if run and one == candidate]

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

    def trial_of(self, candidate: int) -> Trial | None:
        return self.trials.get(candidate) or self.readied.get(candidate)

    def prepare(self, build: int, variant: str | None, company: int = 1, pairer: Pairer | None = None) -> Trial:
        pairer = pairer or (self.pairer.preferring(variant) if variant else self.pairer)
        order = partial(self.order_for, build, company=company)
        if commit := self.plan.builds[build].commit:
            return CommitPreparer(self.plan, self.workshop, pairer, order).prepare(commit)
        return self.workshop.prepare(self.plan.builds[build], pairer, order)

    def try_commit(self, sha: str, only_later_wheels: bool = False) -> Trial | None:
        """A commit that is no end. None if it loads on no wheel. A later wheel is one that was built with it."""
        commits = self.plan.commits
        builds = commits.nearest_builds(sha)
        if only_later_wheels:
            later = (pair for pair in builds if pair[1])
            builds = (pair for pair in later if commits.history.contains(commits.commit_of(pair[0]), sha))
        return CommitPreparer(self.plan, self.workshop, self.pairer, partial(self.order_for, None)).find(sha, builds)

    def prepare_lock(self, label: str, lock: Environment, pairing: Pairing | None) -> Trial:
        """`pairing` is that of the build whose torch the lock has."""
        return self.workshop.prepare_lock(lock, self.order_for(None, label), pairing)

    def find_unlisted(self, candidate: int) -> bool:
        self.check_budget()
        if candidate not in self.plan.timeline.gone:
            self.voice(str(self.plan.builds[candidate].day))("resolve", "an unlisted nightly, if it is still served")
        return self.plan.timeline.find_unlisted(candidate, self.pairer)

    def voice(self, version: str) -> OnProgress:
        def say(step: str, detail: str) -> None:
            if self.workshop.lab.stop.is_set():
                raise Cancelled
            if step == "run":
                self.running.set()
            with self._speaking:
                self.listener(Progress(step, version, detail, self._steps_left))

        return say

    def order_for(self, candidate: int | None, version: str, company: int = 1) -> RunSettings:
        repro, limit = self.plan.script, self.limit(candidate)
        assert repro
        first = not self.order and self.bad in (candidate, None)
        fair = self._untimed(candidate)  # That limit is judged afterwards, against a run in the same company.
        return RunSettings(
            version,
            limit,
            self.voice(version),
            company,
            fair,
            partial(vet, repro, self.plan.options.untrusted, version) if first else None,
        )

    def run(self, candidate: int) -> None:
        self.run_once(candidate)
        if self.plan.options.steady or self.plan.options.scan or self.bad is None or self.bad not in self.trials:
            return
        # An unknown failure may be another face of the bug, if the bad end has shown that it varies.
        while (
            self.tallies()[candidate].others
            and self.bug.erratic
            and sum(not run.clean for run in self.trials[self.bad].runs) < _FAILURES_TO_LEARN
            and len(self.trials[self.bad].runs) < 3 * _FAILURES_TO_LEARN
        ):
            self.run_once(self.bad)
        # And a build that showed only an unknown face may yet show a known one.
        while self.bug.erratic and (tally := self.tallies()[candidate]).runs == tally.others < _FACES_TRIED:
            self.run_once(candidate)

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

    def runs_left(self) -> int:
        options = self.plan.options
        if options.max_time and time.monotonic() - self.started > options.max_time:
            return 0
        return max((options.max_runs or max(DEFAULT_MAX_RUNS, 3 * len(self.trials))) - len(self.order), 0)

    def check_budget(self) -> None:
        if not self.runs_left():
            raise OutOfBudget

    def _runs(self) -> Iterator[Run]:
        return (run for _, run in self.whole if run)

    def run_once(self, candidate: int) -> None:
        self.check_budget()
        if candidate not in self.trials:
            trial = self.readied.pop(candidate, None)
            self.trials[candidate] = trial or self.prepare(candidate, self.plan.named_variants.get(candidate))
        trial = self.trials[candidate]
        whole = None if trial.obstacle else self._launch(candidate, trial)
        if whole and not trial.runs:
            attempt = self._with_missing_modules(candidate, Attempt(trial, whole))
            trial, whole = attempt.trial, attempt.run
            self.trials[candidate] = trial
        run = whole and run_of_test(whole, self.test)
        self.whole.append((candidate, whole))
        self.order.append((candidate, run))
        trial.runs += [run] if run else []
        if self.test is None and whole and whole.session and (failing := self.failing_tests()):
            self.test = failing[0]
            self._read_again()
            run = self.order[-1][1]
        value = value_of(run) if run and self.plan.options.metric else None
        said = [str(self.outcome(candidate, run, self.bug)) if value is None else f"{value:g}"]
        said += [f"({'reused' if self.workshop.lab.log.is_earlier(run) else f'{run.seconds:.1f} s'})"] if run else []
        self.voice(trial.version)("outcome", shorten(" ".join([*said, self.describe(candidate, run)]), 160))

    def _with_missing_modules(self, candidate: int, first: Attempt) -> Attempt:
        options, launch = self.plan.options, partial(self._launch, candidate)
        attempts = self.missing.install(first, self.order_for(candidate, first.trial.version), launch)
        commit = first.trial.commit  # It gets its wheel's requirements, and may declare more.
        defines_the_bug = self.bad in (candidate, None) and (not commit or commit.same_requirements)
        if len(attempts) == 1 or not defines_the_bug or options.fail_on or options.metric:
            return attempts[-1]

        def lacking_at_good() -> Collection[str]:
            if self.good is None:
                return ()
            if self.good not in self.trials:
                self.run_once(self.good)
            good = self.trials[self.good]
            return () if good.commit and not good.commit.same_requirements else good.added

        return self.missing.choose(attempts, launch, lacking_at_good)

    def _launch(self, candidate: int, trial: Trial) -> Run:
        def launch() -> Run:
            assert trial.lock
            return self.workshop.lab.next_run(trial.lock, self.order_for(candidate, trial.version), self.seen)

        untimed, run = self._untimed(candidate), launch()
        if not untimed or run.stopped != "time" or self.good is None:
            return run
        self.voice(trial.version)("note", "The bad end is slow or hangs. Timing the good end first.")
        self.run_once(self.good)
        return run if run.seconds >= self.limit(candidate) else launch()

    def _untimed(self, candidate: int | None) -> bool:
        """Nothing says yet how long a run should take. If this one is slow, the good end is asked."""
        return not self.order and candidate == self.bad and self.good is not None and not self.plan.options.timeout

    def limit(self, candidate: int | None) -> float:
        options = self.plan.options
        if self._untimed(candidate):
            return timeouts.FIRST_RUN
        unjudged = timeouts.GOOD_END if candidate is not None and candidate == self.good else timeouts.UNJUDGED
        # A slowdown is to be measured, not cut off; and `check` has no ends to compare.
        judge = self.bad is not None and not options.metric
        return options.timeout or timeouts.time_limit([run for _, run in self.order if run], unjudged, judge)
