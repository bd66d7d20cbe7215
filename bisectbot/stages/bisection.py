"""Runs the stages in order: builds, confirmation, packages, commits, and then the checks that go by the answer."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from bisectbot.builds.points import NEWEST
from bisectbot.errors import InputError, MachineError
from bisectbot.evaluation.candidate import Candidate
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.search.outcome import Ending, Outcome, OutOfBudget, SearchResult
from bisectbot.search.search import BAD_END_TRIES
from bisectbot.search.verdicts import run_until_failure
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.builds import describe_builds, search_builds
from bisectbot.stages.commits import find_commits
from bisectbot.stages.confirm import confirm
from bisectbot.stages.findings import CommitFinding, Confirmation, Findings, PackageFinding
from bisectbot.stages.first_with_fix import first_builds_with_fix
from bisectbot.stages.locate.locate import locate
from bisectbot.stages.location_finding import LocationFinding
from bisectbot.stages.revert import try_reverts
from bisectbot.stages.versions import find_package_and_version


def run_stages(
    axis: BuildAxis, evaluator: Evaluator, good: int | None, line: Sequence[int], add_note: Callable[[str], None]
) -> Findings:
    experiment = evaluator.experiment
    result = search_builds(axis, evaluator, good, line)
    confirmation: Confirmation | None = None
    packages = PackageFinding()
    commits: list[CommitFinding] = []
    if result.ending is Ending.LOCATED and not result.cut_short and not experiment.options.scan:
        experiment.expect(0)
        result, confirmation = confirm(axis, evaluator, result)
    if confirmation and result.ending is Ending.LOCATED:
        is_fix = result.ends[1] < result.ends[0]
        if not result.between or experiment.options.by_date:
            packages = find_package_and_version(axis, evaluator, confirmation, is_fix)
        if not packages.cut_short:
            commits = find_commits(axis, evaluator, packages.narrowed or confirmation, is_fix, packages)
        result = replace(result, cut_short=packages.cut_short or any(finding.cut_short for finding in commits))
    if not any(finding.step for finding in commits) and not _has_failed_alone(axis, evaluator, result):
        add_note("The build that failed has only run beside others, so load may be the cause.")
        result, confirmation, packages, commits = replace(result, cut_short=True), None, PackageFinding(), []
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
    if reverts or with_fix:
        seen, runs = evaluator.observations(), evaluator.observed_runs()
        findings = replace(findings, reverts=reverts, first_with_fix=with_fix, observations=seen, runs=runs)
    return replace(findings, location=_locate(evaluator, findings, add_note)) if experiment.options.locate else findings


def _locate(evaluator: Evaluator, found: Findings, add_note: Callable[[str], None]) -> LocationFinding | None:
    """On the failing side of the change, or else on the bad end. A problem with this must not cost the answer."""
    sides, is_fix = [side for side, _ in found.closest_sides], found.builds.is_fix
    failing = sides[not is_fix] if sides else evaluator.experiment.bad
    if not failing or found.verdict_of(failing) is not Outcome.FAIL:
        return None
    try:
        return locate(evaluator, failing, sides[0] if sides and not is_fix else None)
    except MachineError as error:
        add_note(f"The bug could not be located in the compiler. {error}")
        return None


def _has_failed_alone(axis: BuildAxis, evaluator: Evaluator, result: SearchResult) -> bool:
    """Run the build whose failure the result rests on alone, if that is needed. False if the budget forbids it."""
    try:
        if result.ending in (Ending.LOCATED, Ending.GOOD_FAILS):
            evaluator.experiment.rule_out_load(axis.candidate(result.ends[result.ending is Ending.LOCATED]))
    except OutOfBudget:
        return False
    return True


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
