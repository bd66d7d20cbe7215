"""Commits as candidates of the search, each laid over one of the two wheels beside the change."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bisectbot.culprit.history import History
from bisectbot.culprit.sources import Sources
from bisectbot.job.bench import BuildBench
from bisectbot.search.evidence import DECIDED, UNTRIED, Outcome, Tally
from bisectbot.search.hunt import Hunt
from bisectbot.venvs.overlay import Overlay


@dataclass
class Overlays:
    """Commits as candidates of the bench. A side is 0 for the earlier wheel and 1 for the later."""

    bench: BuildBench
    hunt: Hunt
    history: History
    sources: Sources
    package: str
    hosts: tuple[int, int]
    tried: dict[tuple[int, frozenset[tuple[str, str | None]]], tuple[str, int]] = field(default_factory=dict)
    """The commit and the candidate, by side and content."""

    def candidate(self, sha: str, side: int, make: bool = True) -> int | None:
        files = self.sources.difference(side, sha)
        if not files:
            return self.hosts[side]
        key = (side, frozenset(files.items()))
        if make and key not in self.tried:
            self.bench.check_budget()
            lock = self.bench.trials[self.hosts[side]].lock
            assert lock
            self.history.prefetch(self.sources.ends[side].commit, sha, self.sources.paths)
            label = f"{self.package} at {sha[:10]} over {self.sources.wheels[side].version}"
            laid = replace(lock, overlay=Overlay(files, self.history.read))
            trial = self.bench.prepare_lock(label, laid)
            self.tried[key] = sha, self.bench.add(trial, aside=True)
        return self.tried[key][1] if key in self.tried else None

    def verdict(self, sha: str, side: int) -> Outcome:
        candidate = self.candidate(sha, side)
        assert candidate is not None
        return self.hunt.settle(candidate)


@dataclass
class CommitBench:
    """A line of commits for the search. One that will not run on the first wheel is tried on the second."""

    overlays: Overlays
    shas: Sequence[str]
    sides: tuple[int, int]
    _chosen: dict[int, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for place in (0, len(self.shas) - 1):
            for side in self.sides:
                candidate = self.overlays.candidate(self.shas[place], side, make=False)
                if candidate is not None and self._tally(candidate).verdict in DECIDED:
                    self._chosen.setdefault(place, candidate)

    def run(self, place: int) -> None:
        inner = self.overlays.hunt.bench
        if place in self._chosen:
            inner.run(self._chosen[place])
            return
        for side in self.sides:
            candidate = self.overlays.candidate(self.shas[place], side)
            assert candidate is not None
            if not self._tally(candidate).runs:
                inner.run(candidate)
            self._chosen[place] = candidate
            if self._tally(candidate).verdict in DECIDED:
                return

    def tallies(self) -> dict[int, Tally]:
        known = self.overlays.hunt.bench.tallies()
        return {place: known.get(candidate, UNTRIED) for place, candidate in self._chosen.items()}

    def install_cost(self) -> float:
        return 2.0

    def expect(self, installs: int) -> None:
        self.overlays.bench.expect(installs)

    def _tally(self, candidate: int) -> Tally:
        return self.overlays.hunt.bench.tallies().get(candidate, UNTRIED)
