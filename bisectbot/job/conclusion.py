"""A finished search, and what can be asked of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from bisectbot.failures.run import Run
from bisectbot.job.bench import BuildBench
from bisectbot.job.boundary import Boundary
from bisectbot.job.trail import Trail
from bisectbot.job.trials import LaidCommit
from bisectbot.search.finding import Ending, SearchResult
from bisectbot.search.line import line_between
from bisectbot.search.metric import MetricTester
from bisectbot.search.outcome import Outcome
from bisectbot.search.search import Search


@dataclass
class Conclusion:
    bench: BuildBench
    hunt: Search
    meter: MetricTester | None
    finding: SearchResult
    boundary: Boundary | None = None
    trail: Trail | None = None
    newest: int | None = None

    @property
    def fix(self) -> bool:
        good, bad = self.finding.good, self.finding.bad
        return good is not None and bad is not None and bad < good

    def verdict(self, candidate: int) -> Outcome | None:
        tally = self.hunt.bench.tallies().get(candidate)
        return tally.verdict if tally else self.meter.gauge.obstacle(candidate) if self.meter else None

    def name(self, candidate: int) -> str:
        """A build's version, with the variant that it was run in or would be."""
        if trial := self.bench.trials.get(candidate):
            return trial.version
        return self.bench.pairer.spelling(self.bench.plan.builds[candidate])

    def telling_run(self, candidate: int) -> Run | None:
        """A run that shows why the candidate has its verdict."""
        runs, verdict = self.bench.trials[candidate].runs, self.verdict(candidate)
        telling = (run for run in runs if self.bench.outcome(candidate, run, self.bench.bug) is verdict)
        return next(telling, runs[-1] if runs else None)

    def detail(self, candidate: int) -> str:
        said = self.bench.describe(candidate, self.telling_run(candidate))
        if not said and self.meter and self.verdict(candidate) is Outcome.OTHER:
            return "measures like neither end" if self.meter.gauge.values(candidate) else "gave no single number"
        return said

    def timeline(self) -> list[int]:
        """In time order, from the first build that was run or named to the last."""
        bench = self.bench
        known = {
            one for one in (*bench.trials, bench.good, bench.bad) if one is not None and one < len(bench.plan.builds)
        }
        return sorted(known.union(line_between(bench.plan.candidates, min(known), max(known))))

    def beside_the_change(self) -> Sequence[tuple[int, LaidCommit | None]]:
        """The sides, each with its commit if it is one. A search between commits moves them closer."""
        if self.trail and self.trail.narrowed:
            return self.trail.narrowed
        return [(side, self.bench.trials[side].commit) for side in self.sides() or ()]

    def sides(self) -> tuple[int, int] | None:
        """The two sides of the change in time order, as they were last compared."""
        if self.finding.ending is not Ending.LOCATED:
            return None
        return self.boundary.sides if self.boundary else (min(self.finding.ends), max(self.finding.ends))
