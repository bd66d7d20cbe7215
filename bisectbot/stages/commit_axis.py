"""Turns commits into candidates, each laid over one of the two wheels beside the change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bisectbot.environments.environment import Overlay
from bisectbot.evaluation.candidate import Candidate, PreparedBuild, SettingsFor
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.evaluation.prepare_commit import with_commit
from bisectbot.git.sources import PackageSource
from bisectbot.search.outcome import DECIDED, UNTRIED, Outcome, Tally
from bisectbot.stages.findings import OverlayRun

EARLIER, LATER = 0, 1
# An overlay needs no download, so it costs about as much as two runs.
_OVERLAY_COST = 2.0


@dataclass(frozen=True)
class CommitAxis:
    """A side is `EARLIER` or `LATER`, and says which build's wheel a commit is laid over."""

    evaluator: Evaluator
    source: PackageSource
    package: str
    builds: tuple[Candidate, Candidate]
    overlays: dict[str, OverlayRun] = field(default_factory=dict)
    """By the environment's key. Commits with the same shipped files share one, and so may both sides."""
    confirmed: dict[Candidate, Outcome] = field(default_factory=dict)
    """The two sides of each change that a search has located. They need no more repeats."""

    def candidate(self, sha: str, side: int) -> Candidate:
        build, files = self.builds[side].installed, self.source.difference(side, sha)
        key = self._key(sha, side)
        for end in (side, 1 - side):
            environment = self.builds[end].installed.environment
            # An end that is a commit got its overlay before the other wheel was known, so its key may differ.
            laid_here = self.source.wheels[end].laid_over and environment.venv_key == build.environment.venv_key
            if environment.key == key or (laid_here and files == self.source.difference(side, self.source.ends[end])):
                return self.builds[end]

        def prepare(settings_for: SettingsFor) -> PreparedBuild:
            environment = with_commit(build.environment, self.package, self.source, side, sha)
            settings = settings_for(self.label(sha, side))
            return self.evaluator.experiment.preparer.install(environment, build.pairing, settings)

        new = OverlayRun(sha, self.wheel(side), Candidate(prepare, is_build=False))
        return self.overlays.setdefault(key, new).candidate

    def has_logged_runs(self, sha: str, side: int) -> bool:
        """The label is looked up first, because that needs no diff."""
        log = self.evaluator.experiment.preparer.log
        return self.label(sha, side) in log.latest_runs and bool(log.runs.get(self._key(sha, side)))

    def _key(self, sha: str, side: int) -> str:
        overlay = Overlay(self.package, self.source.difference(side, sha), self.source.history.read)
        return self.builds[side].installed.environment.with_overlay(overlay).key

    def label(self, sha: str, side: int) -> str:
        return f"{self.package} at {sha[:10]} over {self.wheel(side)}"

    def wheel(self, side: int) -> str:
        return str(self.source.wheels[side].version)

    def verdict(self, sha: str, side: int) -> Outcome:
        candidate = self.candidate(sha, side)
        return self.confirmed.get(candidate) or self.evaluator.settle(candidate)


@dataclass
class CommitTester:
    """Lets the search test a line of commits. One that gives no verdict on its first wheel is tried on its second."""

    axis: CommitAxis
    shas: Sequence[str]
    sides_for: Callable[[str], Sequence[int]]
    expected_at_ends: tuple[Outcome, Outcome]
    chosen: dict[int, Candidate] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for index, expected in zip((0, len(self.shas) - 1), self.expected_at_ends, strict=True):
            for candidate in self._candidates(index):
                if self.axis.evaluator.verdict(candidate) is expected:
                    self.chosen.setdefault(index, candidate)

    def run(self, index: int) -> None:
        evaluator = self.axis.evaluator
        if index in self.chosen:
            evaluator.tester.run(self.chosen[index])
            return
        for candidate in self._candidates(index):
            if not evaluator.verdict(candidate):
                evaluator.tester.run(candidate)
            self.chosen[index] = candidate
            if evaluator.verdict(candidate) in DECIDED:
                return

    def tallies(self) -> dict[int, Tally]:
        tallies = self.axis.evaluator.tester.tallies()
        return {index: tallies.get(candidate, UNTRIED) for index, candidate in self.chosen.items()}

    def other_tallies(self) -> list[Tally]:
        on_line = set(self.chosen.values())
        return [tally for candidate, tally in self.axis.evaluator.tester.tallies().items() if candidate not in on_line]

    def candidate(self, index: int) -> Candidate:
        """The one that the next run of this commit will be on."""
        return self.chosen.get(index) or self.axis.candidate(self.shas[index], self.sides_for(self.shas[index])[0])

    def same_result(self, index: int, reference: int) -> bool:
        return self.axis.evaluator.tester.same_result(self.chosen[index], self.chosen[reference])

    def rule_out_slowness(self, index: int) -> None:
        self.axis.evaluator.tester.rule_out_slowness(self.chosen[index])

    def install_cost(self) -> float:
        return _OVERLAY_COST

    def expect(self, installs: int) -> None:
        self.axis.evaluator.tester.expect(installs)

    def _candidates(self, index: int) -> list[Candidate]:
        return [self.axis.candidate(self.shas[index], side) for side in self.sides_for(self.shas[index])]
