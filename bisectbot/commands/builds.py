"""`bisectbot builds`: lists the builds in a range, and what each would be paired with."""

from collections.abc import Mapping
from dataclasses import dataclass

from bisectbot.builds.build import Build, commit_label
from bisectbot.builds.pairing import Pairer
from bisectbot.commands.setup.open_plan import open_plan
from bisectbot.commands.setup.request import Request
from bisectbot.commands.setup.session import Session
from bisectbot.errors import InputError, Untestable, as_machine_errors
from bisectbot.progress import Listener
from bisectbot.search.candidate_order import line_between
from bisectbot.system.memo import in_parallel
from bisectbot.text import count

_READ_IN_FULL, _STRIDE = 400, 10


@dataclass(frozen=True)
class ListedBuild:
    version: str
    date: str | None
    python: str | None
    cuda: str | None
    packages: Mapping[str, str]
    warnings: tuple[str, ...]
    skip: str | None


@dataclass(frozen=True)
class Listing:
    package: str
    builds: tuple[ListedBuild, ...]
    notes: tuple[str, ...]


def list_builds(repro: str | None, given: Mapping[str, object], listener: Listener) -> Listing:
    with as_machine_errors(), Session() as session:
        plan = open_plan(repro, {**given, "by_date": False}, None, listener, session, _require_good)
        good, bad = plan.points.ends()
        assert good is not None
        line = sorted(line_between(plan.timeline.positions, good, bad))
        pairer = plan.pairer([good, bad], line, [plan.options.bad, plan.options.good])
        if unlisted := sum(plan.timeline.positions[index].unlisted_day for index in range(line[0], line[-1])):
            plan.add_note(
                f"No nightly is listed for {count(unlisted, 'day')} of this range. `run` looks for those it needs."
            )
        nightlies = [build for index in line if (build := plan.builds[index]).nightly and build.published]
        if len(nightlies) > _READ_IN_FULL:
            pairer.metadata.skim(list(map(pairer.likeliest_file, nightlies)), _STRIDE)
            plan.add_note(
                f"In so long a list, requirements are read from every {_STRIDE}th nightly and wherever those differ. "
                "`run` reads each build's own."
            )
        builds = in_parallel(lambda index: _describe(plan.builds[index], pairer), line)
        return Listing(plan.stack.lead, tuple(builds), tuple(plan.notes))


def _require_good(request: Request) -> None:
    if not request.options.good:
        raise InputError("Listing builds needs the start of a range: add --good.")


def _describe(build: Build, pairer: Pairer) -> ListedBuild:
    day = build.day.isoformat() if build.day else None
    try:
        pairing = next(pairer.pairings(build))
    except Untestable as error:
        return ListedBuild(pairer.spelling(build), day, None, None, {}, (), str(error))
    packages = {wheel.name: str(wheel.version) for wheel in pairing.wheels}
    version = commit_label(build.commit) if build.commit else str(pairing.lead.version)
    return ListedBuild(version, day, str(pairing.python), pairing.variant, packages, pairing.warnings, pairing.obstacle)
