"""`bisectbot run`: from a repro and two points to a result."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bisectbot.builds.build import commit_label
from bisectbot.builds.by_date import is_date
from bisectbot.builds.pairing import Pairer
from bisectbot.commands.setup.by_date import ends_by_date, open_by_date
from bisectbot.commands.setup.open_plan import open_plan
from bisectbot.commands.setup.plan import Plan
from bisectbot.commands.setup.request import Request, check_runnable
from bisectbot.commands.setup.runner_setup import note_if_fewer_jobs_fitted, open_preparer
from bisectbot.commands.setup.session import Session, shared_or_new
from bisectbot.errors import InputError, NoGpu, SameBuild, as_machine_errors
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.evaluation.experiment import Experiment
from bisectbot.evaluation.prepare import EnvironmentPreparer
from bisectbot.failures import machine_faults
from bisectbot.options import Options, dashed
from bisectbot.options.flag_words import flag_words
from bisectbot.progress import Listener, Progress
from bisectbot.report.assemble import assemble_result, assemble_result_of_tests
from bisectbot.report.result import Result
from bisectbot.search.candidate_order import line_between, visible
from bisectbot.search.outcome import Outcome
from bisectbot.stages.bisection import run_stages, verdict_at_common_ancestor
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.findings import Findings, ReportContext
from bisectbot.text import quote

# With no good end, the Python and the CUDA variant are chosen to suit this many builds before the bad one.
_LOOK_BACK = 16
_MAX_TESTS = 100
_VENV_OPTIONS = ("cmd", "package", "with_", "cuda", "pypi_only")
_LOCAL_VENV_OPTIONS = (
    *("dir", "setup", "env", "data", "repo", "envs", "inherit", "cache_dir"),
    *("offline", "find_links", "pypi_url", "torch_url", "nvidia_url"),
)


class Bisection(NamedTuple):
    result: Result
    findings: Findings
    """Of the first test, if there are several."""
    context: ReportContext


def run_bisection(
    repro: str | os.PathLike[str] | None,
    given: Mapping[str, object],
    listener: Listener,
    shared: Session | None = None,
    mention_log: bool = True,
) -> Bisection:
    """`given` has options by their keyword. Turn `mention_log` off for readers who cannot get at this machine."""
    with as_machine_errors(), shared_or_new(shared) as session:

        def check(request: Request) -> None:
            check_runnable(request, session)
            _check_options(request.options)

        def bisect(plan: Plan) -> Bisection:
            return _bisect(plan, mention_log, _venv_arguments(repro, given, mention_log, plan.request))

        def bisect_by_date() -> Bisection:
            return bisect(open_plan(repro, {**given, "by_date": True}, None, listener, session, check))

        plan = open_plan(repro, given, None, listener, session, check)
        options = plan.options
        has_two_dates = is_date(options.good) and (not options.bad or is_date(options.bad))
        if has_two_dates and options.by_date is None and not options.offline:
            return _by_lead_or_else_by_date(plan, bisect, bisect_by_date)
        return bisect(plan)


def _by_lead_or_else_by_date(
    plan: Plan, bisect: Callable[[Plan], Bisection], bisect_by_date: Callable[[], Bisection]
) -> Bisection:
    def retry(reason: str) -> Bisection:
        plan.listener(Progress("note", detail=f"{reason}. Now every package moves with the date."))
        return _with_note(bisect_by_date(), f"{reason}, so every package was moved by date, as with --by-date.")

    try:
        by_lead = bisect(plan)
    except SameBuild:
        return retry(f"{plan.stack.lead} has the same build on both dates")
    if by_lead.result.status != "not-reproduced" or by_lead.findings.builds.search.cut_short:
        return by_lead
    try:
        by_date = retry(f"The bug did not show when only {plan.stack.lead} moved")
    except InputError as error:
        return _with_note(by_lead, f"Other packages could not be searched by date. {error}")
    if by_date.result.status in ("found", "range"):
        return by_date
    return _with_note(
        by_lead, f"With every package moving by date there was no answer either. {by_date.result.summary}"
    )


def _check_options(options: Options) -> None:
    for name in ("scan", "metric", "diff_output"):
        if getattr(options, name) and not options.good:
            raise InputError(f"--{dashed(name)} needs both ends: add --good.")
    if options.scan and options.commits:
        raise InputError("--commits follows one change. Scan first, then give the two builds beside it.")


def _with_note(bisection: Bisection, note: str) -> Bisection:
    return bisection._replace(result=replace(bisection.result, notes=(*bisection.result.notes, note)))


def _bisect(plan: Plan, mention_log: bool, venv_arguments: Sequence[str]) -> Bisection:
    with _open_range(plan) as (good, bad, pairer, preparer):
        if _common_ancestor_has_the_bug(plan, *_start(plan, pairer, preparer, good, bad)):
            good, bad = plan.points.ends_of_a_fix()
        axis, experiment = _start(plan, pairer, preparer, good, bad)
        findings, unsearched = _search_each_test(plan, axis, experiment, good, _line(plan, good, bad))
        note_if_fewer_jobs_fitted(plan, preparer.runner.capacity)
        context = _report_context(plan, pairer, preparer, mention_log, venv_arguments)
    if len(findings) == 1 and not unsearched:
        return Bisection(assemble_result(findings[0], context), findings[0], context)
    return Bisection(assemble_result_of_tests(findings, unsearched, context), findings[0], context)


@contextlib.contextmanager
def _open_range(plan: Plan) -> Iterator[tuple[int | None, int, Pairer, EnvironmentPreparer]]:
    if plan.options.by_date:
        with open_by_date(plan, ends_by_date(plan), with_changes=True) as (ends, pairer, preparer):
            yield ends[0], ends[1], pairer, preparer
        return
    good, bad = plan.points.ends()
    line = _line(plan, good, bad)
    pairer = plan.pairer([bad] if good is None else [good, bad], line, [plan.options.bad, plan.options.good])
    plan.require_supported_cuda(pairer, line)
    with open_preparer(plan, pairer) as preparer:
        yield good, bad, pairer, preparer


def _line(plan: Plan, good: int | None, bad: int) -> list[int]:
    if good is None:
        return [*visible(plan.timeline.positions, range(bad))[-_LOOK_BACK:], bad]
    return line_between(plan.timeline.positions, good, bad)


def _start(
    plan: Plan, pairer: Pairer, preparer: EnvironmentPreparer, good: int | None, bad: int
) -> tuple[BuildAxis, Experiment]:
    axis = BuildAxis(plan.points, pairer, preparer)
    if plan.options.bad_with and not plan.options.by_date:
        axis.pair_with(bad, plan.options.bad_with)
    good_end = None if good is None else axis.candidate(good)
    return axis, Experiment(preparer, plan.options, plan.listener, good_end, axis.candidate(bad))


def _common_ancestor_has_the_bug(plan: Plan, axis: BuildAxis, experiment: Experiment) -> bool:
    """With ends on two branches, this tells a fix on the good end's branch from a regression on the bad end's."""
    if (
        not (ancestor := plan.points.common_ancestor)
        or plan.options.metric
        or plan.options.scan
        or plan.options.diff_output
    ):
        return False
    run = partial(verdict_at_common_ancestor, axis, Evaluator(experiment), ancestor)
    if verdict := experiment.starting_over_if_misled(run):
        behaves = {Outcome.FAIL: "has the bug", Outcome.PASS: "passes"}.get(verdict, "gave no verdict")
        plan.add_note(
            f"The two points are on different branches. Their common ancestor, {commit_label(ancestor)}, {behaves}."
        )
    return verdict is Outcome.FAIL


def _search_each_test(
    plan: Plan, axis: BuildAxis, experiment: Experiment, good: int | None, line: Sequence[int]
) -> tuple[list[Findings], list[str]]:
    """Each test that fails gets a search, which starts from all the runs so far. Also returns the tests left over."""

    def search() -> Findings:
        return run_stages(axis, Evaluator(experiment), good, line, plan.add_note)

    findings = [experiment.starting_over_if_misled(search)]
    _raise_if_a_gpu_is_lacking(experiment)
    max_tests = 1 if plan.points.common_ancestor else _MAX_TESTS  # There, each test may need the ends in another order.
    while True:
        searched = {found.test for found in findings}
        left = [test for test in experiment.evidence.failing_tests() if test not in searched]
        if not left or len(findings) == max_tests:
            return findings, left
        plan.listener(Progress("note", detail=f"Now for {quote(left[0])}."))
        experiment = experiment.for_test(left[0], list(axis.candidates.values()))
        findings.append(experiment.starting_over_if_misled(search))


def _raise_if_a_gpu_is_lacking(experiment: Experiment) -> None:
    """If nothing passed and both ends asked for a GPU, the machine has failed and not the builds."""
    evidence = experiment.evidence
    last_runs = [entries[-1].run for end in (experiment.good, experiment.bad) if (entries := evidence.entries_of(end))]
    lacking = [run for run in last_runs if run and machine_faults.lacks_gpu(run)]
    if lacking and len(lacking) == len(last_runs) and not any(run.clean for run in evidence.runs):
        raise NoGpu(quote(evidence.bug.describe(lacking[0])))


def _venv_arguments(
    repro: str | os.PathLike[str] | None, given: Mapping[str, object], is_local: bool, request: Request
) -> list[str]:
    """A reader elsewhere has no use for this machine's folders and mirrors."""
    if request.options.package and not request.options.by_date:  # It may have been inferred from the points.
        given = {**given, "package": request.options.package}
    names = [name for name in (*_VENV_OPTIONS, *(_LOCAL_VENV_OPTIONS if is_local else ())) if given.get(name)]
    return [*([str(repro)] if repro else []), *(word for name in names for word in flag_words(name, given[name]))]


def _report_context(
    plan: Plan, pairer: Pairer, preparer: EnvironmentPreparer, mention_log: bool, venv_arguments: Sequence[str]
) -> ReportContext:
    return ReportContext(
        options=plan.options,
        repro=preparer.repro,
        stack=plan.stack,
        preferred_variant=pairer.preference.variant,
        preferred_python=pairer.pythons[0],
        inherited=plan.request.inherited,
        inherited_versions=dict(pairer.needs.inherited),
        uv_flags=preparer.runner.venvs.uv.source_flags_for_user,
        notes=tuple(plan.notes),
        sandbox=preparer.runner.launcher.sandbox.name,
        venv_arguments=venv_arguments,
        logs=str(preparer.log.folder) if mention_log else "",
    )
