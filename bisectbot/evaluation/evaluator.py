"""Gives verdicts on candidates, whether the bug is a failure or a change in a metric. Every stage uses it."""

from collections.abc import Mapping
from dataclasses import dataclass

from bisectbot.errors import InputError
from bisectbot.evaluation.candidate import Candidate, Uninstallable
from bisectbot.evaluation.experiment import Experiment
from bisectbot.evaluation.observation import Observation, ObservedRun
from bisectbot.evaluation.parallel import ParallelRuns
from bisectbot.failures.bug import untestable, value_of
from bisectbot.failures.run import Run
from bisectbot.search.metric import Level, MetricTester
from bisectbot.search.outcome import DECIDED, UNTRIED, Outcome, Tally, Tester
from bisectbot.search.verdicts import settle, verdict_of
from bisectbot.text import quote, shorten

_RUNS_TO_LEARN_OUTPUT = 3


class Evaluator:
    def __init__(self, experiment: Experiment) -> None:
        options = experiment.options
        self.experiment, self.evidence = experiment, experiment.evidence
        self.metric = MetricTester(_MetricSampler(experiment), options.steady) if options.metric else None
        self.tester: Tester[Candidate] = self.metric or experiment
        self.steady = options.steady or self.metric is not None
        """One verdict on a candidate is final. A metric's tester makes its own repeats."""
        self.parallel = None if self.metric else ParallelRuns(experiment)  # Nothing may compete with a timed run.

    def learn_output(self, good: Candidate, bad: Candidate) -> None:
        """For --diff-output. Repeats at both ends show what is noise, so even --steady makes them."""
        for end in (good, bad):
            self.experiment.run_once(end)
        ends = [end for end in (good, bad) if any(run.clean for run in self.evidence.runs_of(end))]
        repeats = [end for end in ends for _ in range(_RUNS_TO_LEARN_OUTPUT - len(self.evidence.entries_of(end)))]
        if self.parallel:
            self.parallel.start(repeats)
        for end in repeats:
            self.experiment.run_once(end)

    def settle(self, candidate: Candidate) -> Outcome:
        verdict = settle(self.tester, candidate, self.steady, self.parallel)
        if verdict is Outcome.FAIL:
            self.experiment.rule_out_load(candidate)
        return verdict

    def settle_if_surprising(self, candidate: Candidate, expected: Outcome) -> Outcome:
        """One run that goes as expected is believed, if no candidate has been flaky."""
        if not self.verdict(candidate):
            self.tester.run(candidate)
        is_flaky = any(tally.passes and tally.fails for tally in self.tester.tallies().values())
        return expected if self.verdict(candidate) is expected and not is_flaky else self.settle(candidate)

    def verdict(self, candidate: Candidate) -> Outcome | None:
        """From the runs so far."""
        return self._verdict(self.tester.tallies(), candidate)

    def _verdict(self, tallies: Mapping[Candidate, Tally], candidate: Candidate) -> Outcome | None:
        """The bad end has the bug by definition, however seldom it fails."""
        defines_the_bug = candidate is self.experiment.bad and not self.experiment.options.scan
        return tallies.get(candidate, UNTRIED).worst if defines_the_bug else verdict_of(tallies, candidate)

    def observations(self) -> Mapping[Candidate, Observation]:
        """What is known of every candidate that has been run."""
        evidence, verdicts = self.evidence, self.tester.tallies()
        bug, options, observations = evidence.bug, self.experiment.options, {}
        for candidate, tally in evidence.tallies().items():
            assert candidate.prepared
            values = self.metric.sampler.values(candidate) if self.metric else []
            unmeasurable = self.metric.sampler.obstacle(candidate) if self.metric else None
            verdict = self._verdict(verdicts, candidate) or unmeasurable
            entries = evidence.entries_of(candidate)
            typical = next((entry for entry in entries if evidence.outcome(entry, bug) is verdict), entries[-1])
            is_an_end = candidate in (self.experiment.good, self.experiment.bad)
            session = typical.logged_run and typical.logged_run.session
            observations[candidate] = Observation(
                prepared=candidate.prepared,
                verdict=verdict,
                tally=tally,
                run=typical.run,
                detail=evidence.describe(typical),
                tests_uncollected=bool(session and session.uncollected),
                level=Level.of(values) if values else None,
                unmeasurable=unmeasurable,
                outputs=evidence.outputs(candidate, verdict) if is_an_end or options.prints else (),
            )
        return observations

    def observed_runs(self) -> tuple[ObservedRun, ...]:
        evidence, bug, log = self.evidence, self.evidence.bug, self.experiment.preparer.log
        return tuple(
            ObservedRun(
                candidate=entry.candidate,
                run=entry.run,
                outcome=evidence.outcome(entry, bug),
                detail=evidence.describe(entry),
                reused=bool(entry.run and log.is_reused(entry.run)),
            )
            for entry in evidence.entries
        )


@dataclass(frozen=True)
class _MetricSampler:
    """Reads `--metric` values from an experiment's runs."""

    experiment: Experiment

    def measure(self, candidate: Candidate) -> None:
        run = self.experiment.run_once(candidate).run
        is_an_end = candidate in (self.experiment.good, self.experiment.bad)
        if is_an_end and run and value_of(run) is None and (run.clean or run.matches):
            raise InputError(_why_no_value(candidate.installed.label, run))

    def values(self, candidate: Candidate) -> list[float]:
        """A venv's first run is slow, so its value counts only if the second run gives exactly the same."""
        values = [value for value in self._readings(candidate) if value is not None]
        return values if self.experiment.options.steady or values[:1] == values[1:2] else values[1:]

    def obstacle(self, candidate: Candidate) -> Outcome | None:
        runs = self.experiment.evidence.runs_of(candidate)
        if isinstance(candidate.prepared, Uninstallable) or any(map(untestable, runs)):
            return Outcome.SKIP
        misses_allowed = 0 if self.experiment.options.steady else 1 + len(runs) // 4
        if self._readings(candidate).count(None) > misses_allowed:
            return Outcome.OTHER if candidate.installed.imports else Outcome.SKIP
        return None

    def expect(self, installs: int) -> None:
        self.experiment.expect(installs)

    def _readings(self, candidate: Candidate) -> list[float | None]:
        """A value counts if the run then passed, or failed as the bad end does: a script may assert on the value."""
        evidence = self.experiment.evidence
        bug, entries = evidence.bug, evidence.entries_of(candidate)
        return [
            value_of(entry.run) if evidence.outcome(entry, bug) in DECIDED else None for entry in entries if entry.run
        ]


def _why_no_value(version: str, run: Run) -> str:
    if len(run.matches) > 1:
        lines = "".join(f"\n  {shorten(line, 200)}" for line, _ in run.matches)
        return f"--metric must match one line, but on {version} it matches several:{lines}"
    if run.matches:
        return f"On {version}, --metric captured {quote(run.matches[0][1])}, which is not a finite number."
    return f"--metric matches nothing on {version}, whose output ends: {quote(run.tail[-200:])}"
