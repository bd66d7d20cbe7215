"""The search over commits, each laid over one of the two wheels beside the change."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bisectbot.culprit.commits import revert_of
from bisectbot.culprit.history import Commit, History
from bisectbot.culprit.sources import Sources
from bisectbot.job.bench import BuildBench
from bisectbot.search.evidence import DECIDED, UNTRIED, Outcome, OutOfBudget, Tally
from bisectbot.search.finding import Ending
from bisectbot.search.hunt import Hunt
from bisectbot.search.line import Candidate
from bisectbot.venvs.overlay import Overlay

_LOOK_BACK = 511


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
            trial = self.bench.workshop.prepare_lock(label, laid, self.bench.voice(label))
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
    _chosen: dict[int, tuple[int, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for place in (0, len(self.shas) - 1):
            for side in self.sides:
                candidate = self.overlays.candidate(self.shas[place], side, make=False)
                if candidate is not None and self._tally(candidate).verdict in DECIDED:
                    self._chosen.setdefault(place, (side, candidate))

    def run(self, place: int) -> None:
        inner = self.overlays.hunt.bench
        if place in self._chosen:
            inner.run(self._chosen[place][1])
            return
        for side in self.sides:
            candidate = self.overlays.candidate(self.shas[place], side)
            assert candidate is not None
            if not self._tally(candidate).runs:
                inner.run(candidate)
            self._chosen[place] = side, candidate
            if self._tally(candidate).verdict in DECIDED:
                return

    def tallies(self) -> dict[int, Tally]:
        known = self.overlays.hunt.bench.tallies()
        return {place: known.get(candidate, UNTRIED) for place, (_, candidate) in self._chosen.items()}

    def install_cost(self) -> float:
        return 2.0

    def expect(self, installs: int) -> None:
        self.overlays.bench.expect(installs)

    def _tally(self, candidate: int) -> Tally:
        return self.overlays.hunt.bench.tallies().get(candidate, UNTRIED)


@dataclass(frozen=True)
class Reached:
    suspects: Sequence[Commit]
    before: str
    """The last commit that behaves the old way."""
    side: int | None
    """The wheel over which `before` and the last suspect differ; None if no one wheel runs both."""


@dataclass
class Descent:
    overlays: Overlays
    was: Outcome
    """How the earlier wheel behaves."""
    sides: tuple[int, int] = (0, 1)
    notes: list[str] = field(default_factory=list)

    @property
    def now(self) -> Outcome:
        return Outcome.FAIL if self.was is Outcome.PASS else Outcome.PASS

    def check_ends(self) -> int:
        """Lay each wheel's Python over the other. Returns on how many of them the old result stayed."""
        earlier, later = (end.commit for end in self.overlays.sources.ends)
        forward, backward = self.overlays.verdict(later, 0), self.overlays.verdict(earlier, 1)
        if forward is not self.now and backward is self.was:
            self.sides = (1, 0)
        return (forward is self.was) + (backward is self.now)

    def search(self, start: str, commits: Sequence[Commit]) -> Reached | None:
        """`start` behaves the old way, and the last of `commits` the new way."""
        line = list(filter(self.overlays.sources.changes_python, commits))
        if (reached := self._narrow(start, line)) is None or reached.side is None or len(reached.suspects) > 1:
            return reached
        (culprit,) = reached.suspects
        later = line[line.index(culprit) + 1 :]
        if (revert := revert_of(culprit, later)) and self._verdict(revert.sha) is self.was:
            self.notes.append(f"The change first came with {culprit.sha[:10]}, which {revert.sha[:10]} reverted.")
            return self.search(revert.sha, later[later.index(revert) + 1 :])
        return self._inside_merge(culprit) or reached

    def before_the_fork(self, fork: str) -> Reached | None:
        """The earlier wheel's cherry-picks hid a change that main had at its branch point: look further back."""
        commits = self.overlays.history.log(f"-{_LOOK_BACK}", fork)
        line = list(filter(self.overlays.sources.changes_python, commits))
        stride = 1
        while stride < len(line):
            if self._verdict(line[-1 - stride].sha) is self.was:
                return self.search(line[-1 - stride].sha, line[-stride:])
            stride = len(line) if stride == len(line) - 1 else min(2 * stride + 1, len(line) - 1)
        return None

    def _verdict(self, sha: str) -> Outcome:
        verdicts = (self.overlays.verdict(sha, side) for side in self.sides)
        return next((verdict for verdict in verdicts if verdict in DECIDED), Outcome.SKIP)

    def _narrow(self, start: str, line: Sequence[Commit]) -> Reached | None:
        if not line:
            return None
        shas = [start, *(commit.sha for commit in line)]
        hunt = Hunt([Candidate()] * len(shas), CommitBench(self.overlays, shas, self.sides), self.overlays.hunt.steady)
        finding = hunt.search(*((0, len(line)) if self.was is Outcome.PASS else (len(line), 0)))
        if finding.cut_short:
            raise OutOfBudget
        if finding.ending is not Ending.LOCATED or finding.good is None or finding.bad is None:
            return None
        before, after = sorted((finding.good, finding.bad))
        flips = (
            side
            for side in self.sides
            if self.overlays.verdict(shas[after], side) is self.now
            and self.overlays.verdict(shas[before], side) is self.was
        )
        return Reached(line[before:after], shas[before], next(flips, None))

    def _inside_merge(self, merge: Commit) -> Reached | None:
        history = self.overlays.history
        if len(merge.parents) != 2 or not (fork := history.merge_base(*merge.parents)):
            return None
        inner = self.search(fork, history.log(f"{fork}..{merge.parents[1]}"))
        if inner is None or inner.side is None:
            self.notes.append("It is a merge, and the merged branch does not show the change by itself.")
            return None
        self.notes.append(f"It came in with the merge {merge.sha[:10]}.")
        return inner
