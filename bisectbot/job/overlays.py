"""Commits as candidates of the search, each laid over one of the two wheels beside the change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bisectbot.environments.environment import Overlay
from bisectbot.git.sources import PackageSource
from bisectbot.job.bench import BuildBench
from bisectbot.job.commit_trials import lay_over
from bisectbot.search.outcome import DECIDED, UNTRIED, Outcome, Tally
from bisectbot.search.search import Search


@dataclass
class Overlays:
    """Commits as candidates of the bench. A side is 0 for the earlier wheel and 1 for the later."""

    bench: BuildBench
    hunt: Search
    sources: PackageSource
    package: str
    hosts: tuple[int, int]
    tried: dict[str, tuple[str, int, int]] = field(default_factory=dict)
    """The commit, the side and the candidate, by environment. Two sides may share a wheel."""

    def candidate(self, sha: str, side: int, make: bool = True) -> int | None:
        host = self.bench.trials[self.hosts[side]]
        assert host.lock
        files = self.sources.difference(side, sha)
        key = host.lock.with_overlay(Overlay(self.package, files, self.sources.history.read)).key
        for end in (side, 1 - side):
            lock = self.bench.trials[self.hosts[end]].lock
            assert lock
            # An end that is a commit was laid over its wheel before the other wheel was known, so its key may differ.
            is_commit = self.sources.wheels[end].laid_over and lock.venv_key == host.lock.venv_key
            if lock.key == key or (is_commit and files == self.sources.difference(side, self.sources.ends[end])):
                return self.hosts[end]
        if make and key not in self.tried:
            self.bench.check_budget()
            label = f"{self.package} at {sha[:10]} over {self.sources.wheels[side].version}"
            trial = self.bench.prepare_lock(
                label, lay_over(host.lock, self.package, self.sources, side, sha), host.pairing
            )
            self.tried[key] = sha, side, self.bench.add(trial, aside=True)
        return self.tried[key][2] if key in self.tried else None

    def verdict(self, sha: str, side: int) -> Outcome:
        candidate = self.candidate(sha, side)
        assert candidate is not None
        return self.hunt.settle(candidate)


@dataclass
class CommitBench:
    """A line of commits for the search. One that will not run on its first wheel is tried on its second."""

    overlays: Overlays
    shas: Sequence[str]
    sides: Callable[[str], Sequence[int]]
    """For a commit, the wheels in the order to try them."""
    at_the_ends: tuple[Outcome, Outcome]
    _chosen: dict[int, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for place, expected in zip((0, len(self.shas) - 1), self.at_the_ends, strict=True):
            for side in self.sides(self.shas[place]):
                candidate = self.overlays.candidate(self.shas[place], side, make=False)
                if candidate is not None and self._tally(candidate).verdict is expected:
                    self._chosen.setdefault(place, candidate)

    def run(self, place: int) -> None:
        inner = self.overlays.hunt.bench
        if place in self._chosen:
            inner.run(self._chosen[place])
            return
        for side in self.sides(self.shas[place]):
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
