"""Bisects the releases of a blamed dependency that lie between the two builds."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from packaging.version import Version

from bisectbot.builds.build import Build, order_builds
from bisectbot.builds.repro_requirements import satisfies
from bisectbot.builds.tensorrt import family_of
from bisectbot.errors import Untestable
from bisectbot.evaluation.candidate import Candidate, Installed, PreparedBuild, SettingsFor, Uninstallable
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.index.wheel import best_file
from bisectbot.search.candidate_order import Position
from bisectbot.search.outcome import Ending, SearchResult
from bisectbot.search.search import Search
from bisectbot.stacks import stack_for
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.builds import IndexTester, Listed
from bisectbot.stages.findings import Confirmation, PackageFinding, VersionChange
from bisectbot.stages.packages import find_package


def find_package_and_version(
    axis: BuildAxis, evaluator: Evaluator, builds: Confirmation, is_fix: bool
) -> PackageFinding:
    """Find the package, and then its version. That version may move further packages, and so the two steps repeat."""
    lead, stacks = axis.pairer.stack.lead, axis.pairer.stacks
    until = builds.in_time_order(is_fix)[1].installed.pairing.moment
    released = _released_between(axis, *(side.installed for side in builds.in_time_order(is_fix))) if until else []
    searched = set() if until else {lead}
    finding = find_package(evaluator, builds, is_fix, lead, stacks)
    # TensorRT is several wheels that only a pairing can choose, so its versions are not searched.
    while (name := finding.only_carrier) and name not in searched and not family_of(name, stacks):
        searched.add(name)
        earlier, later = builds.in_time_order(is_fix)
        if not (skipped := _between(axis, name, (earlier, later), until)):
            break
        inside = (Candidate(partial(_prepare, axis, (earlier, later), name, each), is_build=False) for each in skipped)
        line = [earlier, *inside, finding.single_swaps.get(name, later)]
        result = _search(evaluator, line, is_fix)
        if result.ending is not Ending.LOCATED or result.cut_short:
            finding = replace(finding, cut_short=result.cut_short)
            break
        builds = Confirmation(line[result.ends[0]], line[result.ends[1]])
        if max(result.ends) < len(line) - 1:
            again = find_package(evaluator, builds, is_fix, lead, stacks)
            finding = replace(again, wider_swaps=[*finding.wider_swaps, *finding.swaps])
        finding = replace(finding, narrowed=builds)
    names = () if finding.either_way else (*finding.carriers, *finding.unseparated)
    sides = builds.in_time_order(is_fix)
    return replace(finding, versions=[_version_change(axis, name, sides, until) for name in names], released=released)


def _search(evaluator: Evaluator, line: Sequence[Candidate], is_fix: bool) -> SearchResult:
    tester = IndexTester(Listed(dict(enumerate(line))), evaluator)
    others = [tally for candidate, tally in evaluator.tester.tallies().items() if candidate not in line]
    is_metric, last = evaluator.metric is not None, len(line) - 1
    positions = [Position()] * len(line)
    search = Search(positions, tester, evaluator.steady, final_verdicts=is_metric, other_tallies=lambda: others)
    return search.search(last, 0) if is_fix else search.search(0, last)


def _released_between(axis: BuildAxis, earlier: Installed, later: Installed) -> list[VersionChange]:
    """Of the versions that are new at the later moment, those that were published since the earlier one."""
    released, since, before = [], earlier.pairing.moment, earlier.environment.versions
    for name, version in later.environment.versions.items():
        if version != before.get(name) and since and (built := _upload_time(axis, name, version)) and built >= since:
            released.append(VersionChange(name, before.get(name), version, built.date()))
    return released


def _upload_time(axis: BuildAxis, name: str, version: str | None) -> datetime | None:
    return next((build.built for build in _builds(axis, name) if version and build.version == _public(version)), None)


def _version_change(axis: BuildAxis, name: str, sides: Sequence[Candidate], until: datetime | None) -> VersionChange:
    before, after = (side.installed.environment.versions.get(name) for side in sides)
    if name == axis.pairer.stack.lead and not until:
        return VersionChange(name, before, after)
    built = _upload_time(axis, name, after)
    between = tuple(str(build.version) for build in _between(axis, name, sides, until))
    return VersionChange(name, before, after, built.date() if built else None, between)


def _between(axis: BuildAxis, name: str, sides: Sequence[Candidate], until: datetime | None) -> list[Build]:
    """From the earlier side's version to the later one's, which may be lower, as far as they existed `until` then."""
    builds = list(_builds(axis, name))
    versions = [build.version for build in builds]
    pinned = [_public(version) for side in sides if (version := side.installed.environment.versions.get(name))]
    if len(pinned) < 2 or not set(pinned) <= set(versions):
        return []
    first, last = map(versions.index, pinned)
    nightly = builds[first].nightly and builds[last].nightly
    between = builds[first + 1 : last] if first <= last else builds[last + 1 : first][::-1]
    needs = axis.pairer.needs
    asked = [wanted for wanted in (*needs.requirements, *needs.on_lead, *needs.constraints) if not wanted.marker]
    for wanted in (each for each in asked if each.name == name):
        between = [build for build in between if satisfies(str(build.version), wanted)]
    between = [build for build in between if build.nightly == nightly and not build.hidden]
    return [build for build in between if not until or not build.built or build.built < until]


def _builds(axis: BuildAxis, name: str) -> Sequence[Build]:
    stack = stack_for(axis.pairer.stacks, name)
    return order_builds(axis.pairer.catalog.files(stack, "release", "nightly"), stack)


def _prepare(
    axis: BuildAxis, sides: Sequence[Candidate], name: str, build: Build, settings_for: SettingsFor
) -> PreparedBuild:
    """No dependency gets a version beyond both sides', since that could bring a bug of its own."""
    base, later = (side.installed for side in sides)
    before = base.environment.versions
    at_most = {
        each: max(after, before.get(each, after), key=Version) for each, after in later.environment.versions.items()
    }
    label, python = f"{base.label} with {name} {build.version}", base.environment.python
    variant = Version(base.environment.pins[name].version).local
    try:
        if not (wheel := best_file([file for file in build.wheels if file.version.local == variant], python)):
            raise Untestable(f"no wheel for Python {python}" + (f" and {variant}" if variant else ""))
        environment = axis.preparer.resolver.replace_package(base.environment, base.pairing, wheel, at_most)
    except Untestable as error:
        return Uninstallable(label, str(error))
    return axis.preparer.install(environment, base.pairing, settings_for(label))


def _public(version: str) -> Version:
    return Version(Version(version).public)
