"""Runs the stages in order: builds, confirmation, packages, commits, the newest build, and the revert."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from bisectbot.builds.points import NEWEST
from bisectbot.errors import InputError, MachineError
from bisectbot.search.outcome import UNTRIED, Ending, Outcome, OutOfBudget, SearchResult
from bisectbot.search.rates import FAILURES_TO_CONFIRM
from bisectbot.search.search import BAD_END_TRIES
from bisectbot.search.verdicts import run_until_failure
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.builds import describe_builds, search_builds
from bisectbot.stages.candidate import Candidate
from bisectbot.stages.commits import find_commits
from bisectbot.stages.confirm import confirm
from bisectbot.stages.evaluator import Evaluator
from bisectbot.stages.findings import CommitFinding, Confirmation, Findings, PackageFinding
from bisectbot.stages.first_with_fix import first_builds_with_fix
from bisectbot.stages.packages import find_package
from bisectbot.stages.prefetch import BuildPrefetcher
from bisectbot.stages.revert import try_reverts


def run_stages(
    axis: BuildAxis, evaluator: Evaluator, good: int | None, line: Sequence[int], add_note: Callable[[str], None]
) -> Findings:
    experiment = evaluator.experiment
    # With no build between the ends, only the commit that is blamed needs to fail alone. If none is, the bad end does.
    only_commits = experiment.options.commits and good is not None and len(line) == 2
    result, confirmation, packages, commits = _find_change(axis, evaluator, good, line, checks_load=not only_commits)
    if only_commits and confirmation and _fails_only_under_load(evaluator, commits):
        result, confirmation, packages, commits = _find_change(axis, evaluator, good, line, checks_load=True)
    wants_newest = experiment.options.newest or any(finding.patch for finding in commits)
    newest = _test_newest(axis, evaluator, add_note) if wants_newest else None
    findings = Findings(
        builds=describe_builds(axis, evaluator, result, good, line[-1]),
        confirmation=confirmation,
        packages=packages,
        commits=commits,
        newest=newest,
        bug=evaluator.evidence.bug,
        test=evaluator.evidence.test,
        observations=evaluator.observations(),
        runs=evaluator.observed_runs(),
        undeclared_modules=tuple(experiment.missing_modules.undeclared),
    )
    if newest and findings.sides and (commit := findings.closest_sides[1][1]):
        build = axis.timeline.builds[axis.points.at(NEWEST, earlier=False)]
        if not axis.points.commits.was_built_with(build, commit.sha):
            findings = replace(findings, newest_lacks=commit.sha)
    # These two go by the answer, and may add runs.
    reverts, with_fix = try_reverts(evaluator, findings), first_builds_with_fix(axis, evaluator, findings)
    if not reverts and not with_fix:
        return findings
    seen, runs = evaluator.observations(), evaluator.observed_runs()
    return replace(findings, reverts=reverts, first_with_fix=with_fix, observations=seen, runs=runs)


def _find_change(
    axis: BuildAxis, evaluator: Evaluator, good: int | None, line: Sequence[int], checks_load: bool
) -> tuple[SearchResult, Confirmation | None, PackageFinding, list[CommitFinding]]:
    experiment, result = evaluator.experiment, search_builds(axis, evaluator, good, line, checks_load)
    confirmation, packages, commits = None, PackageFinding(), []
    if result.ending is Ending.LOCATED and not result.cut_short and not experiment.options.scan:
        experiment.expect(0)
        result, confirmation = confirm(axis, evaluator, result)
    if confirmation and result.ending is Ending.LOCATED:
        is_fix, pairer = result.ends[1] < result.ends[0], axis.pairer
        if not result.between:
            packages = find_package(evaluator, confirmation, is_fix, pairer.stack.lead, pairer.stacks)
        if not packages.cut_short:
            _run_newest_ahead(axis, evaluator, is_fix)
            commits = find_commits(axis, evaluator, confirmation, is_fix, packages)
        result = replace(result, cut_short=packages.cut_short or any(finding.cut_short for finding in commits))
    return result, confirmation, packages, commits


def _fails_only_under_load(evaluator: Evaluator, commits: Sequence[CommitFinding]) -> bool:
    """Whether the bad end has no failure left that counts."""
    experiment = evaluator.experiment
    assert experiment.bad
    if evaluator.parallel and not any(finding.step for finding in commits):
        with contextlib.suppress(OutOfBudget):
            experiment.failed_only_beside_others(experiment.bad)
    return not evaluator.tester.tallies().get(experiment.bad, UNTRIED).fails


def _run_newest_ahead(axis: BuildAxis, evaluator: Evaluator, is_fix: bool) -> None:
    """The newest build is run after the commits. If it is cheap, it can take spare places in their rounds."""
    options = evaluator.experiment.options
    if (parallel := evaluator.parallel) and options.commits and (options.newest or (options.revert and not is_fix)):

        def newest(room: int) -> list[Candidate]:
            with contextlib.suppress(InputError):
                index = axis.points.at(NEWEST, earlier=False)
                if not axis.candidate(index).prepared and BuildPrefetcher(axis, parallel).cheap([index]):
                    return [axis.in_variant(index, None)] * min(room, 1 if options.steady else FAILURES_TO_CONFIRM)
            return []

        parallel.extra_candidates = newest


def verdict_at_common_ancestor(axis: BuildAxis, evaluator: Evaluator, ancestor: str) -> Outcome | None:
    """With ends on two branches, a failure here means a fix on the good end's branch. None if it was not run."""
    experiment = evaluator.experiment
    assert experiment.bad
    with contextlib.suppress(OutOfBudget):
        at_bad = run_until_failure(
            evaluator.tester, experiment.bad, evaluator.steady, BAD_END_TRIES, evaluator.parallel
        )
        if at_bad is Outcome.FAIL:
            candidate = axis.commit(ancestor, partial(experiment.settings, None))
            return evaluator.settle(candidate) if candidate else None
    return None


def _test_newest(axis: BuildAxis, evaluator: Evaluator, add_note: Callable[[str], None]) -> Candidate | None:
    """Only a bug that has been seen can be looked for there. A problem with this must not cost the answer."""
    if not any(tally.fails for tally in evaluator.tester.tallies().values()):
        return None
    try:
        evaluator.experiment.check_budget()
        index = axis.points.at(NEWEST, earlier=False)
        candidate = axis.candidate(index)
        if not evaluator.evidence.entries_of(candidate):
            candidate = replace(axis.in_variant(index, None), is_build=False)
        evaluator.settle(candidate)
        return candidate
    except (OutOfBudget, InputError):
        pass
    except MachineError as error:
        add_note(f"The newest build could not be tried. {error}")
    return None
