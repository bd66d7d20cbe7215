"""Sets up a job that runs the repro at given points, and makes no search."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bisectbot.builds.by_date import moment_of
from bisectbot.builds.pairing import Pairer
from bisectbot.builds.points import parse_point
from bisectbot.commands.setup.by_date import open_by_date
from bisectbot.commands.setup.open_plan import open_plan
from bisectbot.commands.setup.plan import Plan
from bisectbot.commands.setup.request import Request, check_runnable
from bisectbot.commands.setup.runner_setup import open_preparer
from bisectbot.commands.setup.session import Session, shared_or_new
from bisectbot.errors import InputError, as_machine_errors
from bisectbot.evaluation.candidate import Candidate
from bisectbot.evaluation.experiment import Experiment
from bisectbot.evaluation.parallel import ParallelRuns
from bisectbot.evaluation.prepare import EnvironmentPreparer
from bisectbot.progress import Listener
from bisectbot.stages.build_axis import BuildAxis


class AtPoints(NamedTuple):
    plan: Plan
    axis: BuildAxis
    parallel: ParallelRuns
    experiment: Experiment
    candidates: Sequence[Candidate]
    """One for each point."""
    indexes: Sequence[int]


@contextlib.contextmanager
def open_points(
    repro: str | None, at: Sequence[str], given: Mapping[str, object], listener: Listener, shared: Session | None = None
) -> Iterator[AtPoints]:
    with as_machine_errors(), shared_or_new(shared) as session:

        def check(request: Request) -> None:
            check_runnable(request, session)
            if request.options.diff_output:
                raise InputError("--diff-output compares two ends, so only a search can use it. Try --prints LINE.")

        points = list(map(parse_point, at))
        plan = open_plan(repro, {**given, "scan": False}, at, listener, session, check)
        opened = (
            open_by_date(plan, list(map(moment_of, at)), with_changes=False)
            if plan.options.by_date
            else _open_builds(plan, at)
        )
        with opened as (indexes, pairer, preparer):
            axis, experiment = BuildAxis(plan.points, pairer, preparer), Experiment(preparer, plan.options, listener)
            # Two points may be one build in two variants, so each point is a candidate of its own.
            candidates = [axis.in_variant(index, point.variant) for index, point in zip(indexes, points, strict=True)]
            yield AtPoints(plan, axis, ParallelRuns(experiment), experiment, candidates, indexes)


@contextlib.contextmanager
def _open_builds(plan: Plan, at: Sequence[str]) -> Iterator[tuple[list[int], Pairer, EnvironmentPreparer]]:
    indexes = [plan.points.at(parse_point(text), earlier=True) for text in at]
    pairer = plan.pairer(indexes, indexes, at)
    plan.require_supported_cuda(pairer, indexes)
    with open_preparer(plan, pairer) as preparer:
        yield indexes, pairer, preparer
