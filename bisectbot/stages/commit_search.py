"""The search over commits, with the checks that keep it from naming an innocent one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from bisectbot.builds.build import commit_label
from bisectbot.git.history import Commit, revert_of
from bisectbot.git.packaging import is_compiled_source, lists_requirements, native_distance
from bisectbot.search.candidate_order import Position
from bisectbot.search.outcome import DECIDED, Ending, Outcome, OutOfBudget
from bisectbot.search.scan import changes
from bisectbot.search.search import Search
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.commit_axis import EARLIER, LATER, CommitAxis, CommitTester
from bisectbot.stages.commit_prefetch import CommitPrefetcher, likely_probes
from bisectbot.stages.findings import CrossCheck, OtherCommitChanges
from bisectbot.text import listing, quote, some_of

_MOST_COMMITS_BACK = 511
# A name that a module, torch.ops or an extension's class lacks. An error about None or a list is plain Python's.
_MISSING_SYMBOL = re.compile(
    r"(?:(?:module '[\w.]+'|'_OpNamespace' .*|'\w+\.[\w.]+' object) has no attribute|cannot import name) '(\w+)'"
)


@dataclass(frozen=True)
class Step:
    """The behaviour changes after the commit `before`, and at the last of `suspects` at the latest."""

    before: str
    suspects: Sequence[Commit]
    sides: tuple[int, int]
    """The wheels over which those two commits were seen to differ. Mostly it is the same wheel."""


@dataclass
class CommitSearch:
    axis: CommitAxis
    old: Outcome
    """How the earlier build behaves."""
    only_this_package: bool
    """The swaps blamed this package alone."""
    cross_check: CrossCheck = CrossCheck.FOLLOWS_WHEEL
    detours: list[str] = field(default_factory=list)
    commits_left: Sequence[Commit] | None = None
    """The suspects so far, in case the budget runs out. None until a bisection has begun."""
    other_changes: OtherCommitChanges | None = None
    _side_order: tuple[int, int] = (EARLIER, LATER)
    _prefer_nearer_wheel: bool = True

    @property
    def new(self) -> Outcome:
        return Outcome.FAIL if self.old is Outcome.PASS else Outcome.PASS

    def find(self, commits: Sequence[Commit]) -> Step | None:
        """None unless some of `commits` are shown to make the change."""
        source = self.axis.source
        earlier, later = source.ends
        if source.difference(EARLIER, earlier) == source.difference(EARLIER, later):
            return None
        self._run_cross_check(commits)
        may_be_in_source = self.cross_check in (CrossCheck.FOLLOWS_SOURCE, CrossCheck.UNKNOWN)
        # Across a commit that changes Python and native code together, the cross-check says little.
        if may_be_in_source or any(map(source.changes_both, commits)):
            return self._search_and_check(earlier, commits)
        return None

    def _run_cross_check(self, commits: Sequence[Commit]) -> None:
        axis, evaluator = self.axis, self.axis.evaluator
        earlier, later = axis.source.ends
        crossed = [axis.candidate(later, EARLIER), axis.candidate(earlier, LATER)]
        if (parallel := evaluator.parallel) and (untried := [each for each in crossed if not evaluator.verdict(each)]):
            room = parallel.max_runs_at_once - len(untried) if parallel.pays_to_guess else 0
            probes = likely_probes(axis, commits, self.old, room)
            parallel.start([*untried, *(axis.candidate(sha, self._sides_for(sha)[0]) for sha in probes)])
        # No commit is named on these runs, so one is enough if it goes as expected.
        later_source, earlier_source = map(evaluator.settle_if_surprising, crossed, (self.new, self.old))
        follows_source = later_source is self.new, earlier_source is self.old
        if later_source is self.old or earlier_source is self.new:
            self.cross_check = CrossCheck.MIXED if any(follows_source) else CrossCheck.FOLLOWS_WHEEL
        else:
            self.cross_check = CrossCheck.FOLLOWS_SOURCE if all(follows_source) else CrossCheck.UNKNOWN
        if follows_source == (False, True):
            self._side_order = (LATER, EARLIER)

    def _sides_for(self, sha: str) -> Sequence[int]:
        """The wheels to try a commit on. The one whose native code is nearer to the commit's comes first."""
        if not self._prefer_nearer_wheel:
            return self._side_order
        return sorted(self._side_order, key=lambda side: self._distance(side, sha))

    def _distance(self, side: int, sha: str) -> tuple[int, int]:
        return native_distance(self.axis.source.native_differences(side, sha))

    def _search_and_check(self, start: str, commits: Sequence[Commit]) -> Step | None:
        if (step := self._search(start, commits)) is None:
            return None
        if self._holds_on_exact_wheels(step):
            return replace(step, sides=(EARLIER, LATER))
        side, last = step.sides[0], step.suspects[-1]
        if side != step.sides[1]:
            return None
        if not self._may_be_a_mismatch(step):
            return step
        # If the other wheel contradicts the step, the change lies beyond it, where that wheel fits better.
        if last not in commits or not self._other_wheel_contradicts(step):
            return None
        self._side_order, self._prefer_nearer_wheel = (1 - side, side), False
        index = commits.index(last)
        if side == EARLIER:
            return self._search_and_check(last.sha, commits[index + 1 :])
        return self._search_and_check(start, commits[:index])

    def _holds_on_exact_wheels(self, step: Step) -> bool:
        """If just one commit in range changes native code, the two wheels stand for builds of it and of its parent."""
        source, last = self.axis.source, step.suspects[-1]
        if self.cross_check is CrossCheck.FOLLOWS_WHEEL:
            return False  # The wheels may differ for a reason that is in no commit, such as the compiler.
        if len(step.suspects) > 1 or not self.only_this_package or not source.changes_both(last):
            return False
        if not source.is_exact(EARLIER, step.before) or not source.is_exact(LATER, last.sha):
            return False
        return self.axis.verdict(step.before, EARLIER) is self.old and self.axis.verdict(last.sha, LATER) is self.new

    def _may_be_a_mismatch(self, step: Step) -> bool:
        """A commit's Python over the wrong native code can fail where a build of that commit would not."""
        side, last = step.sides[0], step.suspects[-1]
        changes_native = any(map(self.axis.source.changes_native, step.suspects))
        if self.cross_check is CrossCheck.FOLLOWS_SOURCE:
            return changes_native and self._other_wheel_contradicts(step)
        if changes_native:
            return True
        distance, other_distance = self._distance(side, last.sha), self._distance(1 - side, last.sha)
        if distance[0] == 0 and distance < other_distance:
            return False  # This wheel has the commit's native code, and the other wheel has not.
        return self.cross_check is not CrossCheck.UNKNOWN or self._other_wheel_contradicts(step)

    def _other_wheel_contradicts(self, step: Step) -> bool:
        if step.sides[0] == EARLIER:
            return self.axis.verdict(step.suspects[-1].sha, LATER) is self.old
        return self.axis.verdict(step.before, EARLIER) is self.new

    def _search(self, start: str, commits: Sequence[Commit], may_go_back: bool = True) -> Step | None:
        """`start` behaves the old way, and the last of `commits` the new way."""
        line = list(filter(self.axis.source.changes_shipped, commits))
        step = self._bisect(start, line)
        if step is None or len(step.suspects) > 1:
            return step
        (culprit,) = step.suspects
        # The parent usually has the files of `step.before`, and needs no run. But `start` may lie on another branch.
        parent = culprit.parents[0]
        if (parent_verdict := self.axis.verdict(parent, step.sides[0])) is not self.old:
            return self._search_back_from(parent) if parent_verdict is self.new and may_go_back else None
        in_merge = self._search_inside_merge(culprit)
        later = line[line.index(culprit) + 1 :]
        revert = revert_of([culprit, *(in_merge.suspects if in_merge else ())], later, self.axis.source.history)
        if revert and self._verdict(revert.sha) is self.old:
            self.detours = [f"The change first came with {culprit.sha[:10]}, which {revert.sha[:10]} reverted."]
            return self._search(revert.sha, later[later.index(revert) + 1 :], may_go_back)
        return in_merge or replace(step, before=parent)

    def _search_back_from(self, fork: str) -> Step | None:
        """The earlier side's own commits, such as a release's cherry-picks, hid a change that main already had."""
        source, wheel = self.axis.source, self.axis.source.wheels[EARLIER]
        earlier = commit_label(wheel.laid_over) if wheel.laid_over else str(wheel.version)
        self.detours.append(f"{fork[:10]} already has the change, though {earlier} does not, so the search went back.")
        line = list(filter(source.changes_shipped, source.history.log(f"-{_MOST_COMMITS_BACK}", fork)))
        stride = 1
        while stride < len(line):
            start = line[-1 - stride].sha
            if self._verdict(start) is self.old:
                return self._search(start, line[-stride:], may_go_back=False)
            stride = len(line) if stride == len(line) - 1 else min(2 * stride + 1, len(line) - 1)
        return None

    def _search_inside_merge(self, merge: Commit) -> Step | None:
        history = self.axis.source.history
        if len(merge.parents) != 2 or not (fork := history.merge_base(*merge.parents)):
            return None
        step = self._search(fork, history.after(fork, merge.parents[1]), may_go_back=False)
        note = "It came in with the merge {}." if step else "{} is a merge whose branch does not show the change alone."
        self.detours.append(note.format(merge.sha[:10]))
        return step

    def _verdict(self, sha: str) -> Outcome:
        verdicts = (self.axis.verdict(sha, side) for side in self._sides_for(sha))
        return next((verdict for verdict in verdicts if verdict in DECIDED), Outcome.SKIP)

    def _bisect(self, start: str, line: Sequence[Commit]) -> Step | None:
        if not line:
            return None
        shas = [start, *(commit.sha for commit in line)]
        tester = CommitTester(self.axis, shas, self._sides_for, (self.old, self.new))
        good, bad = (0, len(line)) if self.old is Outcome.PASS else (len(line), 0)
        evaluator = self.axis.evaluator
        search = Search(
            [Position()] * len(shas),
            tester,
            evaluator.steady,
            prefetcher=CommitPrefetcher(tester, evaluator.parallel) if evaluator.parallel else None,
            final_verdicts=evaluator.metric is not None,
            other_tallies=tester.other_tallies,
        )
        result = search.search(good, bad)
        before, after = sorted(result.ends) if result.ending is Ending.LOCATED else (0, len(line))
        if result.cut_short or result.ending is Ending.LOCATED:
            self.commits_left = line[before:after]
        if result.cut_short:
            raise OutOfBudget
        if result.ending is not Ending.LOCATED:
            return None
        self.axis.confirmed.update({tester.chosen[before]: self.old, tester.chosen[after]: self.new})
        tallies, pair = tester.tallies(), sorted(result.change_of_failure or ())
        self.other_changes = OtherCommitChanges(
            undone=[(shas[old], shas[new]) for old, new in changes(range(len(shas)), tallies) if old != before],
            change_of_failure=[(line[index - 1] if index else None, tester.chosen[index]) for index in pair],
            later_were_run=[index in tallies for index in range(after + 1, len(line))],
        )
        for sides in [*((side, side) for side in self._sides_for(shas[after])), (EARLIER, LATER)]:
            is_new_after = self.axis.verdict(shas[after], sides[1]) is self.new
            if is_new_after and self.axis.verdict(shas[before], sides[0]) is self.old:
                return Step(shas[before], line[before:after], sides)
        return None


def doubt_about(commit: Commit, side: int, is_fix: bool, commits: CommitAxis, builds: BuildAxis) -> str | None:
    """The commit behaves unlike its parent over one wheel. This gives a reason why a full build of it might not."""
    source, evaluator, sha = commits.source, commits.evaluator, commit.sha
    wheel = source.built_from[side]
    differing = source.native_differences(side, sha) if wheel.matches else []
    unbuilt = [path for path in differing if is_compiled_source(path) or lists_requirements(path)]
    if not unbuilt or source.history.contains(wheel.commit, sha):
        return None

    if on_later_wheel := builds.commit(sha, partial(evaluator.experiment.settings, None), only_later_wheels=True):
        verdict = evaluator.settle_if_surprising(on_later_wheel, Outcome.PASS if is_fix else Outcome.FAIL)
        evaluator.experiment.rule_out_load(on_later_wheel)
        later_wheel = on_later_wheel.installed.pairing.lead.version
        if verdict is (Outcome.FAIL if is_fix else Outcome.PASS):
            return (
                f"it {'fails' if is_fix else 'passes'} over {later_wheel}, which has its native code and requirements."
            )
        if verdict in DECIDED:
            return None
    if is_fix:
        return None  # Missing code seldom makes a repro pass.
    if changed := [quote(path, 80) for path in commit.files if path in unbuilt]:
        return (
            f"it also changes {listing(some_of(changed))}, which that wheel was not built with. To test it whole, "
            "build a wheel for --find-links, or give its new requirements with --with."
        )

    runs = evaluator.evidence.runs_of(commits.candidate(sha, side))
    missing = {name for run in runs for error in run.chain for name in _MISSING_SYMBOL.findall(error.message)}
    sources = list(filter(is_compiled_source, unbuilt))
    if missing and sources and (symbols := missing & source.history.new_words(wheel.commit, sha, sources)):
        return f"it asks for {quote(min(symbols))}, which is in native code that is newer than that wheel."
    return None
