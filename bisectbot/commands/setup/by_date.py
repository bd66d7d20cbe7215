"""Puts the moments of a search by date on a plan's timeline."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from packaging.requirements import Requirement

from bisectbot.builds import by_date
from bisectbot.builds.build import Build
from bisectbot.builds.pairing import Pairer
from bisectbot.builds.tensorrt import family_of
from bisectbot.commands.setup.plan import Plan
from bisectbot.commands.setup.runner_setup import open_preparer
from bisectbot.environments.resolve import Resolver
from bisectbot.environments.uv import Uv
from bisectbot.errors import InputError, Untestable
from bisectbot.evaluation.prepare import EnvironmentPreparer
from bisectbot.text import listing, some_of


def ends_by_date(plan: Plan) -> list[datetime]:
    """The good moment and the bad one."""
    if not plan.options.good:
        raise InputError("--by-date needs a day on which the repro passed: add --good DATE.")
    good, bad = by_date.moment_of(plan.options.good), by_date.moment_of(plan.options.bad or _today())
    if plan.options.bad_with:
        plan.add_note("--bad-with has no effect on a search by date.")
    if good == bad:
        raise InputError(f"--good and --bad are the same point, {plan.options.good}.")
    return [good, bad]


@contextlib.contextmanager
def open_by_date(
    plan: Plan, moments: Sequence[datetime], with_changes: bool
) -> Iterator[tuple[list[int], Pairer, EnvironmentPreparer]]:
    """Yield the indexes of `moments`. `with_changes` puts the resolution's changes between them, and today last."""
    releases, catalog = list(plan.builds), plan.indexes.catalog
    by_date.require_upload_times([plan.stack.lead], catalog)
    listed = [index for index, build in enumerate(releases) if build.wheels]
    pairer = plan.pairer(listed[-1:], listed[-1:], [])
    by_date.require_upload_times([wanted.name for wanted in pairer.needs.requirements], catalog)
    with open_preparer(plan, pairer) as preparer:
        given = [by_date.build_at(moment, releases, pairer) for moment in sorted(moments)]
        uv = preparer.runner.venvs.uv
        pairer, versions = _on_a_python_that_resolves(given, _without_indirect_imports(plan, given, pairer, uv), uv)
        every = set(moments)
        if with_changes:
            every |= {*_changes(plan, pairer, versions, min(moments), max(moments)), by_date.moment_of(_today())}
        in_order = sorted(every)
        plan.timeline.replace_all([by_date.build_at(moment, releases, pairer) for moment in in_order])
        yield list(map(in_order.index, moments)), pairer, replace(preparer, resolver=Resolver(uv, pairer))


def _without_indirect_imports(plan: Plan, builds: Sequence[Build], pairer: Pairer, uv: Uv) -> Pairer:
    """An import that the stated requirements bring along is not asked for, since losing it may be the bug."""
    needs, stated = pairer.needs, plan.request.requirements

    def needing(requirements: Iterable[Requirement]) -> Pairer:
        return replace(pairer, needs=replace(needs, requirements=tuple(requirements)))

    imported = [wanted for wanted in needs.requirements if wanted not in stated]
    if not imported or not stated:
        return pairer
    _, versions = _on_a_python_that_resolves(builds, needing(each for each in needs.requirements if each in stated), uv)
    brought = {name for resolved in versions for name in resolved if name not in plan.request.stacks}
    return needing(wanted for wanted in needs.requirements if wanted in stated or wanted.name not in brought)


def _on_a_python_that_resolves(builds: Sequence[Build], pairer: Pairer, uv: Uv) -> tuple[Pairer, list[dict[str, str]]]:
    """Also returns each build's versions. If no Python will do there are none, and running a build then says why."""
    for python in pairer.pythons:
        narrowed = replace(pairer, pythons=[python])
        with contextlib.suppress(Untestable):
            environments = [Resolver(uv, narrowed).resolve(by_date.pairing_at(build, narrowed)) for build in builds]
            return narrowed, [environment.versions for environment in environments]
    return pairer, []


def _changes(
    plan: Plan, pairer: Pairer, versions: Sequence[dict[str, str]], start: datetime, end: datetime
) -> list[datetime]:
    if not versions:
        return []
    (earlier, later), catalog = versions, plan.indexes.catalog
    from_pypi = {name: version for name, version in (earlier | later).items() if not family_of(name, pairer.stacks)}
    yanked, only_source = by_date.passed_over(start, end, from_pypi, catalog)
    if yanked:
        plan.add_note(f"Yanked since, and so never installed: {listing(some_of(yanked))}. --with installs one.")
    if only_source:
        plan.add_note(f"Without a wheel, and so never installed: {listing(some_of(only_source))}.")
    moments = by_date.moments_of_change(earlier, later, catalog, pairer.pythons[0])
    return [moment for moment in moments if start < moment <= end][:-1]  # The later end stands for the last one.


def _today() -> str:
    return datetime.now(UTC).date().isoformat()
