"""Saves time in the search over commits. An overlay needs no download, so many commits are tried at once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bisectbot.evaluation.candidate import Candidate, Installed
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.evaluation.parallel import ParallelRuns
from bisectbot.git.history import Commit
from bisectbot.git.sources import PackageSource
from bisectbot.search.outcome import Outcome
from bisectbot.search.rounds import evenly_spaced
from bisectbot.search.verdicts import verdict_of
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.commit_axis import EARLIER, LATER, CommitAxis, CommitTester


@dataclass(frozen=True)
class CommitPrefetcher:
    """The search's `Prefetcher`, whose methods are described there."""

    tester: CommitTester
    parallel: ParallelRuns

    @property
    def max_runs_at_once(self) -> int:
        return self.parallel.max_runs_at_once

    def start(self, indexes: Sequence[int]) -> None:
        """A commit that is being confirmed may also need a run over the later wheel. That fills spare room."""
        tester, tallies, axis = self.tester, self.tester.tallies(), self.tester.axis
        candidates = list(map(tester.candidate, indexes))
        changed = [index for index in indexes if verdict_of(tallies, index) is tester.expected_at_ends[1]]
        if self.cheap(changed) and axis.source.native_differences(EARLIER, sha := tester.shas[min(changed)]):
            candidates += [] if (on_later_wheel := axis.candidate(sha, LATER)).prepared else [on_later_wheel]
        self.parallel.start(candidates)

    def prefetch(self, indexes: Sequence[int]) -> None:
        """There is nothing to download."""

    def first_cached(self, indexes: Sequence[int]) -> int | None:
        return None

    def cheap(self, indexes: Sequence[int]) -> Sequence[int]:
        return indexes if self.parallel.experiment.options.jobs or self.parallel.pays_to_guess else ()

    def unread(self, indexes: Sequence[int]) -> Sequence[int]:
        tester = self.tester

        def is_logged(index: int) -> bool:
            sha = tester.shas[index]
            sides = [side for side in (EARLIER, LATER) if tester.axis.has_logged_runs(sha, side)]
            return bool(sides) and tester.sides_for(sha)[0] in sides  # Choosing a side takes a diff.

        untried = [index for index in indexes if index not in tester.chosen and is_logged(index)]
        # Commits with the same files share their runs.
        tried = {tester.chosen[index]: index for index in indexes if index in tester.chosen}
        return untried or [tried[candidate] for candidate in self.parallel.unread(list(tried))]

    def identical_builds(self, indexes: Sequence[int]) -> Collection[int]:
        return ()


def likely_probes(axis: CommitAxis, commits: Sequence[Commit], old: Outcome, most: int) -> list[str]:
    """Hashes spread over the stretch where the runs made so far place the change. The last of `commits` has it."""
    shas = [commit.sha for commit in commits if axis.source.changes_shipped(commit)]
    experiment = axis.evaluator.experiment
    first, last = 0, len(shas) - 1
    for place, sha in enumerate(shas):
        if run := experiment.preparer.log.latest_runs.get(axis.label(sha, EARLIER)):
            if experiment.evidence.is_pass(run) != (old is Outcome.PASS):
                last = place
                break
            first = place + 1
    return [shas[place] for place in evenly_spaced(range(first, last), max(most, 0))]


def first_probes_between_commit_points(
    axis: BuildAxis, evaluator: Evaluator, ends: Sequence[str], most: int
) -> list[Candidate]:
    """With no build between two commits, their search is sure to come. It will most likely use the good end's wheel."""
    good, stack, history = evaluator.experiment.good, axis.pairer.stack, axis.points.commits.history
    if not good or not isinstance(build := good.prepared, Installed):
        return []
    on_progress = evaluator.experiment.progress_of(build.label)
    wheel = axis.preparer.wheel_files(build.environment, build.pairing, stack.lead, on_progress, None)
    source = PackageSource(history, stack, [wheel._replace(laid_over=sha) for sha in ends])
    commits = CommitAxis(evaluator, source, stack.lead, (good, good))
    return [commits.candidate(sha, EARLIER) for sha in likely_probes(commits, history.after(*ends), Outcome.PASS, most)]
