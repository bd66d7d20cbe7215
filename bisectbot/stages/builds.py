"""The first stage: search the timeline for the two builds between which the behaviour changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from bisectbot.evaluation.candidate import Candidate
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.search.candidate_order import line_between
from bisectbot.search.outcome import Ending, OutOfBudget, SearchResult, Tally
from bisectbot.search.scan import changes, scan
from bisectbot.search.search import Search
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.commit_prefetch import first_probes_between_commit_points
from bisectbot.stages.findings import BuildFinding, TimelineBuild
from bisectbot.stages.prefetch import BuildPrefetcher


@dataclass(frozen=True)
class Listed:
    """An axis whose candidates are all known beforehand."""

    candidates: Mapping[int, Candidate]

    def candidate(self, index: int) -> Candidate:
        return self.candidates[index]


@dataclass(frozen=True)
class IndexTester:
    """Lets the search test candidates by their index, such as builds on the timeline."""

    axis: BuildAxis | Listed
    evaluator: Evaluator
    leaves_load_unchecked: bool = False

    def run(self, index: int) -> None:
        self.evaluator.tester.run(self.axis.candidate(index))

    def tallies(self) -> dict[int, Tally]:
        tallies = self.evaluator.tester.tallies()
        return {index: tallies[build] for index, build in self.axis.candidates.items() if build in tallies}

    def same_result(self, index: int, reference: int) -> bool:
        return self.evaluator.tester.same_result(self.axis.candidate(index), self.axis.candidate(reference))

    def rule_out_slowness(self, index: int) -> None:
        candidate = self.axis.candidate(index)
        if not (self.leaves_load_unchecked and self.evaluator.evidence.may_have_failed_from_load(candidate)):
            self.evaluator.tester.rule_out_slowness(candidate)

    def install_cost(self) -> float:
        return self.evaluator.tester.install_cost()

    def expect(self, installs: int) -> None:
        self.evaluator.tester.expect(installs)


def search_builds(axis: BuildAxis, evaluator: Evaluator, good: int | None, line: Sequence[int]) -> SearchResult:
    """`line` runs from the good end, or from some way back if there is none, to the bad end."""
    bad, options = line[-1], evaluator.experiment.options
    prefetcher = BuildPrefetcher(axis, evaluator.parallel) if evaluator.parallel else None
    find_unlisted = partial(_find_unlisted, axis, evaluator)
    # A commit that fails alone spares its build that run. If no commit is found, `run_stages` makes the run.
    commits_follow = options.commits and not (options.max_runs or options.max_time)
    tester, is_metric = IndexTester(axis, evaluator, commits_follow), evaluator.metric is not None
    search = Search(axis.timeline.positions, tester, evaluator.steady, find_unlisted, prefetcher, is_metric)
    commits = [commit for index in sorted(line) if (commit := axis.timeline.builds[index].commit)]
    if evaluator.parallel and len(commits) == len(line) == 2:
        evaluator.parallel.extra_candidates = partial(first_probes_between_commit_points, axis, evaluator, commits)
    try:
        if evaluator.metric and not evaluator.metric.learn(axis.candidate(line[0]), axis.candidate(bad)):
            return SearchResult(Ending.LEVELS_ALIKE, line[0], bad)
        if options.diff_output:
            evaluator.learn_output(axis.candidate(line[0]), axis.candidate(bad))
        return scan(search, line) if options.scan else search.search(good, bad)
    except OutOfBudget:
        return SearchResult(Ending.OUT_OF_BUDGET, good, bad, cut_short=True)
    finally:
        if prefetcher:
            prefetcher.prefetch([])


def _find_unlisted(axis: BuildAxis, evaluator: Evaluator, index: int) -> bool:
    evaluator.experiment.check_budget()
    if index not in axis.timeline.missing_days:
        on_progress = evaluator.experiment.progress_of(str(axis.timeline.builds[index].day))
        on_progress("resolve", "an unlisted nightly, if it is still served")
    return axis.timeline.find_unlisted(index, axis.pairer)


def describe_builds(
    axis: BuildAxis, evaluator: Evaluator, result: SearchResult, good: int | None, bad: int
) -> BuildFinding:
    """Freeze what is known of the timeline. This comes after the other stages, which may add runs."""
    timeline, tallies = axis.timeline, IndexTester(axis, evaluator).tallies()
    tested = set(evaluator.evidence.candidates)
    known = {index for index, build in axis.candidates.items() if build in tested or index in (good, bad)}
    indexes = sorted(known.union(line_between(timeline.positions, min(known), max(known))))
    located = result.ending is Ending.LOCATED
    inside = range(min(result.ends) + 1, max(result.ends)) if located else range(0)
    finding = BuildFinding(
        search=result,
        good_end=good,
        bad_end=bad,
        timeline={index: timeline_build(axis, index) for index in indexes},
        changes=changes(indexes, tallies) if evaluator.experiment.options.scan else (),
        unlisted_days_between=sum(timeline.positions[index].unlisted_day for index in inside),
        days_found_missing=len(timeline.missing_days.intersection(inside)),
        metric_at_ends=evaluator.metric.ends if evaluator.metric else None,
    )
    if not located or result.branch_only or evaluator.experiment.options.scan:
        return finding
    # A release may disagree with main through its cherry-picks. That has a note of its own.
    if result.overruled or all(timeline.builds[index].nightly for index in result.ends):
        indexes = [index for index in indexes if timeline.builds[index].nightly]
    seen = changes(indexes, tallies)
    return replace(finding, changes=seen) if len(seen) > 1 and not result.cut_short else finding


def timeline_build(axis: BuildAxis, index: int) -> TimelineBuild:
    build, candidate = axis.timeline.builds[index], axis.candidate(index)
    label = candidate.prepared.label if candidate.prepared else axis.pairer.spelling(build)
    return TimelineBuild(build, label, candidate, axis.timeline.named_variants.get(index))
