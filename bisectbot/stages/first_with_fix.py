"""Once a fix is located, finds the first nightly and the first release that have it."""

import contextlib
from dataclasses import replace

from bisectbot.errors import MachineError
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.search.outcome import Outcome, OutOfBudget
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.builds import timeline_build
from bisectbot.stages.findings import Findings, TimelineBuild

_MOST_RELEASES_RUN = 3


def first_builds_with_fix(axis: BuildAxis, evaluator: Evaluator, found: Findings) -> list[TimelineBuild]:
    """Return the first nightly and release since the fix that are not known to fail. Not all are run."""
    search = found.builds.search
    if not found.sides or not found.builds.is_fix or search.between or search.cut_short or found.by_date:
        return []
    if any(axis.timeline.builds[end].commit for end in search.ends) and not (
        found.commit_step and found.commit_step.culprit
    ):
        return []
    return list(filter(None, [_first_nightly(axis, found), _first_release(axis, evaluator, found)]))


def _first_nightly(axis: BuildAxis, found: Findings) -> TimelineBuild | None:
    (first_passing, last_failing), fix = found.builds.search.ends, found.closest_sides[1][1]
    if found.builds.search.branch_only:
        return None
    for index in range(last_failing + 1 if fix else first_passing, len(axis.timeline.builds)):
        build = axis.timeline.builds[index]
        if build.nightly and build.wheels and not build.hidden:
            has_it = not fix or axis.points.commits.was_built_with(build, fix.sha)
            if has_it and found.verdict_of(axis.candidate(index)) is not Outcome.FAIL:
                return timeline_build(axis, index)
    return None


def _first_release(axis: BuildAxis, evaluator: Evaluator, found: Findings) -> TimelineBuild | None:
    """Releases are run, because one may have the fix as a cherry-pick, or have it reverted."""
    for tried, index in enumerate(_releases_that_may_have_it(axis, found)):
        release = timeline_build(axis, index)
        if not evaluator.verdict(release.candidate):
            release = replace(release, candidate=replace(axis.in_variant(index, None), is_build=False))
            with contextlib.suppress(OutOfBudget, MachineError):  # Neither may cost the answer.
                if tried < _MOST_RELEASES_RUN:
                    evaluator.settle(release.candidate)
        if evaluator.verdict(release.candidate) is not Outcome.FAIL:
            return release
    return None


def _releases_that_may_have_it(axis: BuildAxis, found: Findings) -> list[int]:
    """Those published since the fix, in that order. One that was cut before the bad end may never have had the bug."""
    builds, first_passing, fix = axis.timeline.builds, found.builds.search.ends[0], found.closest_sides[1][1]
    if not fix and not builds[first_passing].nightly:
        return [first_passing]
    fixed_on = axis.points.commits.day(fix.sha) if fix else builds[first_passing].day
    bad_commit, published = builds[found.builds.bad_end].commit, []
    for index, build in enumerate(builds):
        day = build.built.date() if build.built else build.day
        if not build.nightly and not build.hidden and day and fixed_on and day >= fixed_on:
            is_after = index > found.builds.bad_end
            if axis.points.commits.was_built_with(build, bad_commit) if bad_commit else is_after:
                published.append((day, index))
    return [index for _, index in sorted(published)]
