"""The bench as a source of `--metric` values."""

from dataclasses import dataclass

from bisectbot.errors import InputError
from bisectbot.failures.bug import untestable, value_of
from bisectbot.failures.run import Run
from bisectbot.job.bench import BuildBench
from bisectbot.search.outcome import DECIDED, Outcome
from bisectbot.text import quote, shorten


@dataclass(frozen=True)
class BuildGauge:
    bench: BuildBench

    def measure(self, candidate: int) -> None:
        bench = self.bench
        bench.run_once(candidate)
        run = bench.order[-1][1]
        if candidate in (bench.good, bench.bad) and run and value_of(run) is None and (run.clean or run.matches):
            raise InputError(_metric_complaint(bench.trials[candidate].version, run))

    def values(self, candidate: int) -> list[float]:
        values = [value for value in self._readings(candidate) if value is not None]
        return values if self.bench.plan.options.steady else values[1:]  # A venv's first run is slow.

    def obstacle(self, candidate: int) -> Outcome | None:
        if (trial := self.bench.trials.get(candidate)) is None:
            return None
        if (candidate, None) in self.bench.order or any(map(untestable, trial.runs)):
            return Outcome.SKIP
        if self._readings(candidate).count(None) > (0 if self.bench.plan.options.steady else 1 + len(trial.runs) // 4):
            return Outcome.OTHER if trial.loaded else Outcome.SKIP
        return None

    def expect(self, installs: int) -> None:
        self.bench.expect(installs)

    def _readings(self, candidate: int) -> list[float | None]:
        """A number counts if the run went on to end well, or as the bad end does: it may assert on that number."""
        runs, bug = self.bench.trials[candidate].runs if candidate in self.bench.trials else [], self.bench.bug
        return [value_of(run) if self.bench.outcome(candidate, run, bug) in DECIDED else None for run in runs]


def _metric_complaint(version: str, run: Run) -> str:
    if len(run.matches) > 1:
        lines = "".join(f"\n  {shorten(line, 200)}" for line, _ in run.matches)
        return f"--metric must match one line, but on {version} it matches several:{lines}"
    if run.matches:
        return f"On {version}, --metric captured {quote(run.matches[0][1])}, which is not a finite number."
    return f"--metric matches nothing on {version}, whose output ends: {quote(run.tail[-200:])}"
