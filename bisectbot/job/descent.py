"""The search over commits, and the checks that keep it from naming an innocent one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from bisectbot.culprit.commits import revert_of
from bisectbot.culprit.history import Commit
from bisectbot.job.overlays import CommitBench, Overlays
from bisectbot.search.evidence import DECIDED, Outcome, OutOfBudget
from bisectbot.search.finding import Ending
from bisectbot.search.hunt import Hunt
from bisectbot.search.line import Candidate

_LOOK_BACK = 511


class Ends(Enum):
    """What happened when each wheel's Python was laid over the other wheel."""

    CARRIED = auto()
    """The behaviour went with the Python, both ways."""
    STAYED = auto()
    """It stayed with the wheel, as far as could be seen."""
    MIXED = auto()
    """It went with the Python one way only."""
    UNCHECKED = auto()
    """An overlay did not run, and none that did spoke against the Python."""


@dataclass(frozen=True)
class Reached:
    suspects: Sequence[Commit]
    before: str
    """The last commit that behaves the old way."""
    side: int
    """The wheel over which `before` and the last suspect differ."""


@dataclass
class Descent:
    overlays: Overlays
    was: Outcome
    """How the earlier wheel behaves."""
    ends: Ends = Ends.STAYED
    sides: tuple[int, int] = (0, 1)
    notes: list[str] = field(default_factory=list)

    @property
    def now(self) -> Outcome:
        return Outcome.FAIL if self.was is Outcome.PASS else Outcome.PASS

    def find(self, commits: Sequence[Commit]) -> Reached | None:
        """None unless the Python of some of `commits` is shown to make the change."""
        sources = self.overlays.sources
        if not sources.difference(0, sources.ends[1].commit):
            return None
        self._check_ends()
        if self.ends not in (Ends.CARRIED, Ends.UNCHECKED):
            return None
        reached = self._search(sources.ends[0].commit, commits)
        return reached if reached and not self._may_be_an_artefact(reached) else None

    def _check_ends(self) -> None:
        earlier, later = (end.commit for end in self.overlays.sources.ends)
        forward, backward = self.overlays.verdict(later, 0), self.overlays.verdict(earlier, 1)
        moved, stayed = (forward is self.now, backward is self.was), (forward is self.was, backward is self.now)
        if any(stayed):
            self.ends = Ends.MIXED if any(moved) else Ends.STAYED
        else:
            self.ends = Ends.CARRIED if all(moved) else Ends.UNCHECKED
        self.sides = (1, 0) if moved == (False, True) else (0, 1)

    def _may_be_an_artefact(self, reached: Reached) -> bool:
        """Half of a commit that moves work between Python and native code breaks things that the whole does not."""
        native = any(map(self.overlays.sources.changes_native, reached.suspects))
        if self.ends is Ends.CARRIED and not native:
            return False
        if native and self.ends is not Ends.CARRIED:
            return True
        if reached.side == 0:
            return self.overlays.verdict(reached.suspects[-1].sha, 1) is self.was
        return self.overlays.verdict(reached.before, 0) is self.now

    def _search(self, start: str, commits: Sequence[Commit], inner: bool = False) -> Reached | None:
        """`start` behaves the old way, and the last of `commits` the new way."""
        line = list(filter(self.overlays.sources.changes_python, commits))
        if (reached := self._narrow(start, line)) is None or len(reached.suspects) > 1:
            return reached
        (culprit,) = reached.suspects
        # `start` may lie on a branch. Elsewhere this is an overlay that has been run.
        if (parent := self.overlays.verdict(culprit.parents[0], reached.side)) is not self.was:
            return self._further_back(culprit.parents[0]) if parent is self.now and not inner else None
        merged = self._inside_merge(culprit)
        later = line[line.index(culprit) + 1 :]
        revert = revert_of([culprit, *(merged.suspects if merged else ())], later, self.overlays.history)
        if revert and self._verdict(revert.sha) is self.was:
            self.notes = [f"The change first came with {culprit.sha[:10]}, which {revert.sha[:10]} reverted."]
            return self._search(revert.sha, later[later.index(revert) + 1 :], inner)
        return merged or reached

    def _further_back(self, fork: str) -> Reached | None:
        """The earlier wheel's cherry-picks hid a change that main already had."""
        earlier = self.overlays.sources.wheels[0].version
        self.notes.append(f"Main had the change at {fork[:10]}; {earlier} differs through its own cherry-picks.")
        commits = self.overlays.history.log(f"-{_LOOK_BACK}", fork)
        line = list(filter(self.overlays.sources.changes_python, commits))
        stride = 1
        while stride < len(line):
            if self._verdict(line[-1 - stride].sha) is self.was:
                return self._search(line[-1 - stride].sha, line[-stride:], inner=True)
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
        if finding.ending is not Ending.LOCATED:
            return None
        before, after = sorted(finding.ends)
        flips = (
            side
            for side in self.sides
            if self.overlays.verdict(shas[after], side) is self.now
            and self.overlays.verdict(shas[before], side) is self.was
        )
        side = next(flips, None)
        return None if side is None else Reached(line[before:after], shas[before], side)

    def _inside_merge(self, merge: Commit) -> Reached | None:
        history = self.overlays.history
        if len(merge.parents) != 2 or not (fork := history.merge_base(*merge.parents)):
            return None
        if inner := self._search(fork, history.after(fork, merge.parents[1]), inner=True):
            self.notes.append(f"It came in with the merge {merge.sha[:10]}.")
        else:
            self.notes.append(f"{merge.sha[:10]} is a merge whose branch does not show the change by itself.")
        return inner
