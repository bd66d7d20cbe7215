"""Groups changes, finds broken and missing nightlies, and words both for the reports. It does no I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from bisectbot.sweep.records import CONCLUSIVE, PASS_OR_FAIL, BuildId, SweepChange, SweepRun, digest
from bisectbot.sweep.state import SweepState
from bisectbot.text import count, listing, quote

_MAX_NAMES = 8
_BUILD_WORKED = (*CONCLUSIVE, "other")


@dataclass(frozen=True)
class NightlyEvent:
    """A problem of a nightly, as opposed to a change in a repro."""

    kind: Literal["broken", "missing"]
    package: str
    version: str
    text: str
    repros: tuple[str, ...]
    key: str  # It stays the same until the problem ends, so that the problem gets only one comment.


def group_changes(changes: Iterable[SweepChange]) -> list[list[SweepChange]]:
    """Group the located changes that go in the same direction and end at the same build."""
    groups = defaultdict(list)
    for change in changes:
        if change.located:
            groups[change.group_key].append(change)
    return list(groups.values())


def list_names(names: Collection[str]) -> str:
    items = [quote(name, 120) for name in sorted(names)[:_MAX_NAMES]]
    if len(names) > _MAX_NAMES:
        items.append(f"{len(names) - _MAX_NAMES} more")
    return listing(items)


def headline(group: Collection[SweepChange]) -> str:
    """Describe a group of changes, such as "`a.py` broke in torch 2.8.0". It gives the widest of their ranges."""
    widest = max(group, key=lambda change: (not change.suspects, len(change.suspects)))
    subjects = {change.subject for change in group}
    if widest.direction == "fix":
        verb = "was fixed" if len(subjects) == 1 else "were fixed"
    else:
        verb = "changed" if all(change.values for change in group) else "broke"
    package, suspects = widest.after.package, widest.suspects
    if len(suspects) == 1:
        builds = f"{package} {suspects[0]}"
    elif suspects:
        builds = f"one of {len(suspects)} builds of {package}, from {suspects[0]} to {suspects[-1]}"
    else:
        builds = f"a build of {package} after {widest.before.version}, up to {widest.after.version}"
    return f"{list_names(subjects)} {verb} in {builds}"


def describe(change: SweepChange) -> str:
    if change.located:
        return f"{headline([change])}."
    if change.values:
        old, new = f"measured {change.values[0]:g}", f"measures {change.values[-1]:g}"
    else:
        old, new = ("failed", "passes") if change.direction == "fix" else ("passed", "fails")
    difference = f"{quote(change.subject, 120)} {old} on {change.before} and {new} on {change.after.version}."
    conclusion = "Its bisection is left for the next sweep." if change.awaits_bisection else change.summary
    return f"{difference} {conclusion}"


def current_events(state: SweepState, latest_runs: Collection[SweepRun]) -> list[NightlyEvent]:
    """The problems of the builds on which the repros were last run."""
    events = []
    for build in dict.fromkeys(run.build for run in latest_runs if run.build):
        if event := _broken_event(state, build, [run for run in latest_runs if run.build == build]):
            events.append(event)
        if days := state.missing_days[build]:
            text = f"{build.package} has no nightly for {max(days)}. The newest is still {build.version}."
            key = f"missing-{digest(str(build))}"
            events.append(NightlyEvent("missing", build.package, build.version, text, (), key))
    return events


def _broken_event(state: SweepState, build: BuildId, runs: Sequence[SweepRun]) -> NightlyEvent | None:
    broken = [run for run in runs if run.outcome == "broken"]
    if not broken:
        return None
    past_runs = (item for run in broken for item in state.history(run.repro, run.recipe).items())
    working_builds = {older for older, run in past_runs if run.outcome in _BUILD_WORKED and older < build}
    if not working_builds and any(run.outcome in _BUILD_WORKED for run in runs):
        return None  # These repros have never loaded and others do load, so the build is not at fault.
    repros, error = tuple(run.repro for run in broken), quote(broken[0].detail)
    if any(run.outcome in PASS_OR_FAIL for run in runs):
        text = f"{build} works for other repros, but not with what {list_names(repros)} would need: {error}."
    else:
        text = f"{build} is broken, and {count(len(broken), 'repro')} could not be judged: {error}."
    last_working_version = max(working_builds).version if working_builds else None
    key = f"broken-{digest(build.package, last_working_version)}"
    return NightlyEvent("broken", build.package, build.version, text, repros, key)
