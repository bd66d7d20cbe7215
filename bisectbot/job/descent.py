"""The search over commits, and the checks that keep it from naming an innocent one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from bisectbot.builds.build import commit_label
from bisectbot.git.history import Commit
from bisectbot.git.packaging import native_distance
from bisectbot.git.reverts import revert_of
from bisectbot.job.overlays import CommitBench, Overlays
from bisectbot.search.finding import Ending
from bisectbot.search.line import Candidate
from bisectbot.search.outcome import DECIDED, Outcome, OutOfBudget
from bisectbot.search.search import Search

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
    sides: tuple[int, int]
    """The wheels over which `before` and the last suspect were seen to differ. They are mostly the same one."""


@dataclass
class Descent:
    overlays: Overlays
    was: Outcome
    """How the earlier wheel behaves."""
    only_difference: bool
    """No other package differs between the two sides, or none that matters."""
    ends: Ends = Ends.STAYED
    sides: tuple[int, int] = (0, 1)
    """The order of the wheels for a commit that is as near to both."""
    notes: list[str] = field(default_factory=list)
    _keep_order: bool = False

    @property
    def now(self) -> Outcome:
        return Outcome.FAIL if self.was is Outcome.PASS else Outcome.PASS

    def find(self, commits: Sequence[Commit]) -> Reached | None:
        """None unless some of `commits` are shown to make the change."""
        sources = self.overlays.sources
        if sources.difference(0, sources.ends[0]) == sources.difference(0, sources.ends[1]):
            return None
        self._check_ends()
        # Across a commit that changes Python and native code together, one wheel's Python says little on the other.
        if self.ends in (Ends.CARRIED, Ends.UNCHECKED) or any(map(sources.changes_both, commits)):
            return self._search_and_check(sources.ends[0], commits)
        return None

    def _check_ends(self) -> None:
        earlier, later = self.overlays.sources.ends
        forward, backward = self.overlays.verdict(later, 0), self.overlays.verdict(earlier, 1)
        moved, stayed = (forward is self.now, backward is self.was), (forward is self.was, backward is self.now)
        if any(stayed):
            self.ends = Ends.MIXED if any(moved) else Ends.STAYED
        else:
            self.ends = Ends.CARRIED if all(moved) else Ends.UNCHECKED
        self.sides = (1, 0) if moved == (False, True) else (0, 1)

    def _sides_for(self, sha: str) -> Sequence[int]:
        """The wheel whose native code is nearer to the commit's comes first."""
        return self.sides if self._keep_order else sorted(self.sides, key=lambda side: self._distance(side, sha))

    def _distance(self, side: int, sha: str) -> tuple[int, int]:
        return native_distance(self.overlays.sources.native_differences(side, sha))

    def _search_and_check(self, start: str, commits: Sequence[Commit]) -> Reached | None:
        reached = self._search(start, commits)
        if reached is None:
            return None
        if exact := self._on_exact_wheels(reached):
            return exact
        side, last = reached.sides[0], reached.suspects[-1]
        if side != reached.sides[1]:
            return None
        if not self._may_be_an_artefact(reached):
            return reached
        # Where the other wheel contradicts the step, the change lies beyond it, and that wheel fits better there.
        if last not in commits or not self._contradicted(reached):
            return None
        self.sides, self._keep_order, place = (1 - side, side), True, commits.index(last)
        if side == 0:
            return self._search_and_check(last.sha, commits[place + 1 :])
        return self._search_and_check(start, commits[:place])

    def _on_exact_wheels(self, reached: Reached) -> Reached | None:
        """For the only commit in range that changes native code, the two wheels are its parent's build and its own."""
        sources, last = self.overlays.sources, reached.suspects[-1]
        alone = len(reached.suspects) == 1 and self.only_difference and sources.changes_both(last)
        if self.ends is Ends.STAYED:  # The wheels may differ for a reason that is in no commit, such as the compiler.
            return None
        if alone and sources.is_exact(0, reached.before) and sources.is_exact(1, last.sha):
            verdicts = self.overlays.verdict(reached.before, 0), self.overlays.verdict(last.sha, 1)
            return replace(reached, sides=(0, 1)) if verdicts == (self.was, self.now) else None
        return None

    def _may_be_an_artefact(self, reached: Reached) -> bool:
        """Half of a commit that moves work between Python and native code breaks things that the whole does not."""
        side, last = reached.sides[0], reached.suspects[-1]
        native = any(map(self.overlays.sources.changes_native, reached.suspects))
        if self.ends is Ends.CARRIED:
            return native and self._contradicted(reached)
        if native:
            return True
        own, other = self._distance(side, last.sha), self._distance(1 - side, last.sha)
        if own[0] == 0 and own < other:  # This wheel has the commit's native code, and the other has not.
            return False
        return self.ends is not Ends.UNCHECKED or self._contradicted(reached)

    def _contradicted(self, reached: Reached) -> bool:
        if reached.sides[0] == 0:
            return self.overlays.verdict(reached.suspects[-1].sha, 1) is self.was
        return self.overlays.verdict(reached.before, 0) is self.now

    def _search(self, start: str, commits: Sequence[Commit], inner: bool = False) -> Reached | None:
        """`start` behaves the old way, and the last of `commits` the new way."""
        line = list(filter(self.overlays.sources.changes_shipped, commits))
        if (reached := self._narrow(start, line)) is None or len(reached.suspects) > 1:
            return reached
        (culprit,) = reached.suspects
        # `start` may lie on a branch. Elsewhere this is an overlay that has been run.
        if (parent := self.overlays.verdict(culprit.parents[0], reached.sides[0])) is not self.was:
            return self._further_back(culprit.parents[0]) if parent is self.now and not inner else None
        reached = replace(reached, before=culprit.parents[0])
        merged = self._inside_merge(culprit)
        later = line[line.index(culprit) + 1 :]
        revert = revert_of([culprit, *(merged.suspects if merged else ())], later, self.overlays.sources.history)
        if revert and self._verdict(revert.sha) is self.was:
            self.notes = [f"The change first came with {culprit.sha[:10]}, which {revert.sha[:10]} reverted."]
            return self._search(revert.sha, later[later.index(revert) + 1 :], inner)
        return merged or reached

    def _further_back(self, fork: str) -> Reached | None:
        """The earlier side's own commits, such as a release's cherry-picks, hid a change that main already had."""
        wheel = self.overlays.sources.wheels[0]
        earlier = commit_label(wheel.laid_over) if wheel.laid_over else wheel.version
        self.notes.append(f"{fork[:10]} already has the change, though {earlier} does not, so the search went back.")
        commits = self.overlays.sources.history.log(f"-{_LOOK_BACK}", fork)
        line = list(filter(self.overlays.sources.changes_shipped, commits))
        stride = 1
        while stride < len(line):
            if self._verdict(line[-1 - stride].sha) is self.was:
                return self._search(line[-1 - stride].sha, line[-stride:], inner=True)
            stride = len(line) if stride == len(line) - 1 else min(2 * stride + 1, len(line) - 1)
        return None

    def _verdict(self, sha: str) -> Outcome:
        verdicts = (self.overlays.verdict(sha, side) for side in self._sides_for(sha))
        return next((verdict for verdict in verdicts if verdict in DECIDED), Outcome.SKIP)

    def _narrow(self, start: str, line: Sequence[Commit]) -> Reached | None:
        if not line:
            return None
        shas = [start, *(commit.sha for commit in line)]
        bench = CommitBench(self.overlays, shas, self._sides_for, (self.was, self.now))
        hunt = Search([Candidate()] * len(shas), bench, self.overlays.hunt.steady)
        finding = hunt.search(*((0, len(line)) if self.was is Outcome.PASS else (len(line), 0)))
        if finding.cut_short:
            raise OutOfBudget
        if finding.ending is not Ending.LOCATED:
            return None
        before, after = sorted(finding.ends)
        pairs = [(side, side) for side in self._sides_for(shas[after])] + [(0, 1)]
        flips = (
            sides
            for sides in pairs
            if self.overlays.verdict(shas[after], sides[1]) is self.now
            and self.overlays.verdict(shas[before], sides[0]) is self.was
        )
        sides = next(flips, None)
        return None if sides is None else Reached(line[before:after], shas[before], sides)

    def _inside_merge(self, merge: Commit) -> Reached | None:
        history = self.overlays.sources.history
        if len(merge.parents) != 2 or not (fork := history.merge_base(*merge.parents)):
            return None
        if inner := self._search(fork, history.after(fork, merge.parents[1]), inner=True):
            self.notes.append(f"It came in with the merge {merge.sha[:10]}.")
        else:
            self.notes.append(f"{merge.sha[:10]} is a merge whose branch does not show the change by itself.")
        return inner
