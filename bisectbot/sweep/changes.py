"""Finds changes and broken nightlies in the repros' histories, and describes them. It does no I/O."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from bisectbot.sweep.records import CONCLUSIVE, PASS_OR_FAIL, WHOLE_REPRO, BuildId, SweepChange, SweepRun, digest
from bisectbot.sweep.state import History, SweepState
from bisectbot.text import count, listing, quote

_MAX_NAMES = 8
_BUILD_WORKED = (*CONCLUSIVE, "other")
_FLAKY_FOR_BUILDS, _FLUKES_TO_BISECT = 14, 2
_BUILDS_TO_RETRY_ON = {*range(1, 7), *range(7, 57, 7)}  # Counted from the change. A nightly is kept for about 60 days.
_FAILURES_OF_A_BROKEN_BUILD = 10


@dataclass(frozen=True)
class NightlyEvent:
    """A problem of a nightly, as opposed to a change in a repro."""

    kind: Literal["broken", "missing"]
    package: str
    version: str
    text: str
    repros: tuple[str, ...]
    key: str  # It stays the same until the problem ends, so that the problem gets only one comment.


def next_change(history: History, known: Collection[SweepChange], tolerance: float) -> SweepChange | None:
    """The first suspected change after the `known` ones, in the repro itself or in one of its tests."""
    for test in _tests_of(history):
        changes = sorted((change for change in known if change.test == test), key=lambda change: change.after)
        results = _results(history, test, changes)
        first_value = next((run.value for _, run in results if run.value is not None), None)
        if last := next((change for change in reversed(changes) if not _was_a_fluke(change, history)), None):
            results = [(build, run) for build, run in results if not build < last.after]
        if results and (change := _first_change(results, test, first_value, tolerance)):
            return change
    return None


def changes_to_reopen(history: History, known: Collection[SweepChange], tolerance: float) -> Iterator[SweepChange]:
    """Dismissed changes that newer builds still show, each extended to the newest build.

    The machine may have been at fault. So each is tried daily and then weekly, and whenever its error changes.
    """
    for test in _tests_of(history):
        changes = sorted((change for change in known if change.test == test), key=lambda change: change.after)
        if not changes or (last := changes[-1]).status != "dismissed" or _was_a_fluke(last, history):
            continue
        if not (since := [(build, run) for build, run in _results(history, test, changes) if last.before < build]):
            continue
        (newest, run), (_, previous) = since[-1], since[-2:][0]
        if len(since) not in _BUILDS_TO_RETRY_ON and (last.values or run.fails_like(previous)):
            continue
        reopened = replace(last, after=newest, status="suspected", summary="", text="", markdown="")
        if not last.values:
            if {_passes(run, test) for _, run in since} == {last.direction == "fix"}:
                yield reopened
        elif run.value is not None and newest != last.after:
            # A value that only returns from a dismissed regression is no fix.
            matters = last.direction == "regression" or open_regressions(changes, last.recipe)
            if matters and _has_moved(last.values[0], run.value, tolerance):
                yield replace(reopened, values=(last.values[0], run.value))


def _has_moved(level: float, value: float, tolerance: float) -> bool:
    return abs(value - level) > tolerance * abs(level)


def _tests_of(history: History) -> list[str]:
    return [WHOLE_REPRO, *dict.fromkeys(test for run in history.values() for test in run.tests)]


def _passes(run: SweepRun, test: str) -> bool:
    return run.outcome_of(test) == "pass"


def _was_a_fluke(change: SweepChange, history: History) -> bool:
    flaky = change.after in history and history[change.after].outcome_of(change.test) == "flaky"
    return flaky and change.status == "dismissed"


def _results(history: History, test: str, changes: Sequence[SweepChange]) -> list[tuple[BuildId, SweepRun]]:
    """The runs to compare, oldest first.

    A flaky run counts as a failure if the repro has hardly been flaky in that way before, or if it is known to have
    regressed. A repro that is always flaky would otherwise be bisected every few nights.
    """
    flukes = {change.after for change in changes if _was_a_fluke(change, history)}
    results: list[tuple[BuildId, SweepRun]] = []
    recent: deque[SweepRun] = deque(maxlen=_FLAKY_FOR_BUILDS)
    for build, run in history.items():
        counts = run.outcome_of(test) in PASS_OR_FAIL
        if run.outcome_of(test) == "flaky" and build not in flukes:
            passed_before = bool(results) and _passes(results[-1][1], test)
            counts = (passed_before and _is_newly_flaky(run, recent, test)) or _had_regressed(changes, build)
        # A replay of a build that is older than one with a result is left out.
        if counts and (not results or results[-1][0] < build):
            results.append((build, run))
        recent.append(run)
    return results


def _is_newly_flaky(run: SweepRun, recent: Iterable[SweepRun], test: str) -> bool:
    return sum(older.outcome_of(test) == "flaky" and older.fails_like(run) for older in recent) < _FLUKES_TO_BISECT


def _had_regressed(changes: Sequence[SweepChange], build: BuildId) -> bool:
    so_far = [change.direction for change in changes if change.status != "dismissed" and not build < change.after]
    return so_far[-1:] == ["regression"]


def _first_change(
    results: Sequence[tuple[BuildId, SweepRun]], test: str, first_value: float | None, tolerance: float
) -> SweepChange | None:
    """`results` start at the last change. `first_value` is the first value that the metric ever had."""
    before, start = results[0]
    origin, previous = before, start
    level = start.value if test == WHOLE_REPRO and start.outcome == "pass" else None
    for build, run in results[1:]:
        outcome = run.outcome_of(test)
        change = SweepChange(run.repro, run.recipe, test, "fix", before, build, origin.version, "suspected", run.date)
        if _passes(run, test) != _passes(start, test):
            return replace(change, direction="fix" if outcome == "pass" else "regression")
        # A metric is compared with its level at the start, not with the previous run, so that a slow drift adds up.
        if level is not None and run.value is not None and _has_moved(level, run.value, tolerance):
            recovered = first_value is not None and not _has_moved(first_value, run.value, tolerance)
            values = (level if previous.value is None else previous.value, run.value)
            return replace(change, direction="fix" if recovered else "regression", values=values)
        # While another failure hides the original one, the original may be fixed at any time. So `origin` stays put.
        if outcome == "pass" or test != WHOLE_REPRO or run.fails_like(start):
            origin = build
        before, previous = build, run
    return None


def open_regressions(changes: Iterable[SweepChange], recipe: str) -> list[SweepChange]:
    """Those of one repro's regressions that no fix has followed, including any that still wait to be confirmed."""
    standing = (change for change in changes if change.recipe == recipe and change.status != "dismissed")
    latest = {change.test: change for change in sorted(standing, key=lambda change: change.after)}
    return [change for change in latest.values() if change.direction == "regression"]


def is_flaky(history: History) -> bool:
    """Whether the repro both passed and failed on one of its recent builds."""
    recent = islice(reversed(history.values()), _FLAKY_FOR_BUILDS)
    return any(run.outcome == "flaky" or "flaky" in run.tests.values() for run in recent)


def fails_everywhere(histories: Iterable[History], build: BuildId) -> list[SweepRun]:
    """If nothing passes on the build, the runs that fail like many repros that passed before."""
    histories = [history for history in histories if build in history]
    runs = [history[build] for history in histories]
    if any(run.outcome == "pass" or "pass" in run.tests.values() for run in runs):
        return []
    new_failures = [history[build] for history in histories if _starts_failing(history, build)]
    # The asserts of two scripts look alike without being the same failure.
    new_failures = [run for run in new_failures if run.error.type != "AssertionError"]

    def is_widespread(run: SweepRun) -> bool:
        alike = islice(filter(run.fails_like, new_failures), _FAILURES_OF_A_BROKEN_BUILD)
        return len(list(alike)) == _FAILURES_OF_A_BROKEN_BUILD

    return [run for run in runs if run.outcome == "fail" and is_widespread(run)]


def _starts_failing(history: History, build: BuildId) -> bool:
    earlier = [run.outcome for older, run in history.items() if run.outcome in PASS_OR_FAIL and older < build]
    return history[build].outcome == "fail" and earlier[-1:] == ["pass"]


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
    still_open = "Its bisection is left for the next sweep." if change.awaits_bisection else ""
    return " ".join(filter(None, [difference, change.summary, still_open]))
