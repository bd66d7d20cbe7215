"""Changes and events, grouped and put into words. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from bisectbot.sweep.detect import in_order
from bisectbot.sweep.records import DECIDED, BuildId, SweepChange, SweepRun, digest
from bisectbot.sweep.state import SweepState
from bisectbot.text import count, listing, quote

_NAMED = 8


@dataclass(frozen=True)
class Event:
    """Something that happened to a nightly, and not to a repro."""

    kind: str
    """`broken` or `missing`."""
    package: str
    version: str
    text: str
    repros: tuple[str, ...]
    key: str
    """The same on each night until the trouble ends."""


def by_landing(changes: Iterable[SweepChange]) -> list[list[SweepChange]]:
    groups: dict[tuple[str, str, str], list[SweepChange]] = defaultdict(list)
    for change in changes:
        groups[change.landing].append(change)
    return list(groups.values())


def names(subjects: Collection[str]) -> str:
    shown = [quote(one, 120) for one in sorted(subjects)[:_NAMED]]
    return listing([*shown, *([f"{len(subjects) - _NAMED} more"] if len(subjects) > _NAMED else [])])


def headline(changes: Collection[SweepChange]) -> str:
    """For changes with one landing. It is as exact as the least exact of them."""
    widest = max(changes, key=lambda one: (not one.suspects, len(one.suspects)))
    subjects = {one.subject for one in changes}
    if widest.direction == "fix":
        verb = "was fixed" if len(subjects) == 1 else "were fixed"
    else:
        verb = "changed" if all(one.values for one in changes) else "broke"
    return f"{names(subjects)} {verb} in {_where(widest)}"


def describe(change: SweepChange) -> str:
    """One sentence for any status."""
    if change.located:
        return f"{headline([change])}."
    was, now = ("failed", "passes") if change.direction == "fix" else ("passed", "fails")
    if change.values:
        was, now = f"measured {change.values[0]:g}", f"measures {change.values[-1]:g}"
    seen = f"{quote(change.subject, 120)} {was} on {change.before} and {now} on {change.after.version}"
    return f"{seen}. Its bisection is left for the next sweep." if change.waiting else f"{seen}. {change.summary}"


def _where(change: SweepChange) -> str:
    package = change.after.package
    if len(change.suspects) == 1:
        return f"{package} {change.suspects[0]}"
    if change.suspects:
        return f"one of {len(change.suspects)} builds of {package}, from {change.suspects[0]} to {change.suspects[-1]}"
    return f"a build of {package} after {change.before.version}, up to {change.after.version}"


def current_events(state: SweepState, nights: Mapping[str, SweepRun]) -> list[Event]:
    """What is wrong with the builds of `nights`, each repro's latest."""
    on_build: dict[BuildId, list[SweepRun]] = defaultdict(list)
    for night in nights.values():
        if night.build:
            on_build[night.build].append(night)
    events = [event for build, there in on_build.items() if (event := _broken(state, build, there))]
    gaps = {one.newest: one.day for one in sorted(state.missing, key=lambda one: one.day) if one.newest in on_build}
    for build, day in gaps.items():
        text = f"{build.package} has no nightly for {day}. The newest is still {build.version}."
        events.append(Event("missing", build.package, build.version, text, (), f"missing-{digest(str(build))}"))
    return events


def _broken(state: SweepState, build: BuildId, nights: Collection[SweepRun]) -> Event | None:
    """A repro that has never loaded, on a build where others do, has a trouble of its own."""
    broken = [night for night in nights if night.outcome == "broken"]
    sound = [
        earlier
        for night in broken
        for earlier, then in state.history(night.repro, night.recipe).items()
        if then.outcome in (*DECIDED, "flaky", "other") and build.follows(earlier)
    ]
    if not broken or (not sound and any(night.outcome in (*DECIDED, "flaky", "other") for night in nights)):
        return None
    last = in_order(set(sound))[-1] if sound else None
    text = f"{build} is broken, and {count(len(broken), 'repro')} could not be judged: {quote(broken[0].detail)}."
    if any(night.outcome in DECIDED for night in nights):
        which = names([night.repro for night in broken])
        text = f"{build} works for other repros, but not with what {which} would need: {quote(broken[0].detail)}."
    key = f"broken-{digest(build.package, last and last.version)}"
    return Event("broken", build.package, build.version, text, tuple(night.repro for night in broken), key)
