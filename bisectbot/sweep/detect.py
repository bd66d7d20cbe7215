"""Finds where a repro's history changes from passing to failing or back. It does no I/O."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from bisectbot.sweep.records import PASS_OR_FAIL, WHOLE_REPRO, BuildId, Direction, SweepChange, SweepRun
from bisectbot.sweep.state import History

_FLAKY_FOR_BUILDS = 14
_FAILURES_OF_A_BROKEN_BUILD = 10


@dataclass(frozen=True)
class Transition:
    """Two runs that differ. It becomes a `SweepChange` once both builds have been run again."""

    test: str
    direction: Direction
    before: BuildId
    after: BuildId
    origin: BuildId
    """The build to bisect from."""
    values: tuple[float, ...] = ()
    """For a metric, its value before and after."""


def next_transition(
    runs: Collection[SweepRun], changes: Collection[SweepChange], tolerance: float
) -> Transition | None:
    """The first transition after the known `changes`, in the repro itself or in one of its tests.

    The runs and the changes all have the same repro and recipe.
    """
    tests = dict.fromkeys(test for run in runs for test in run.tests)
    for test in (WHOLE_REPRO, *tests):
        results = _forward_results(runs, test)
        first_value = next((run.value for _, run in results if run.value is not None), None)
        if last_change := max((change.after for change in changes if change.test == test), default=None):
            results = [(build, run) for build, run in results if not build < last_change]
        if transition := _first_transition(results, test, first_value, tolerance):
            return transition
    return None


def is_flaky(runs: Iterable[SweepRun]) -> bool:
    """Whether the repro both passed and failed on one of its recent builds."""
    recent = list(runs)[-_FLAKY_FOR_BUILDS:]
    return any(run.outcome == "flaky" or "flaky" in run.tests.values() for run in recent)


def fails_everywhere(histories: Collection[History], build: BuildId) -> list[SweepRun]:
    """The runs that failed because `build` is unusable although it imports.

    A build is unusable if nothing passes on it, and many repros that passed before now fail with the same error.
    """
    runs = [history[build] for history in histories if build in history]
    if any(run.outcome == "pass" or "pass" in run.tests.values() for run in runs):
        return []
    new_failures = [history[build] for history in histories if _starts_failing(history, build)]
    # The asserts of two scripts look alike without being the same failure.
    new_failures = [run for run in new_failures if "AssertionError" not in run.detail]
    if len(new_failures) < _FAILURES_OF_A_BROKEN_BUILD:
        return []
    return [run for run in runs if run.outcome == "fail" and _is_widespread(run, new_failures)]


def _starts_failing(history: History, build: BuildId) -> bool:
    if build not in history or history[build].outcome != "fail":
        return False
    earlier = [run for older, run in history.items() if run.outcome in PASS_OR_FAIL and older < build]
    return bool(earlier) and earlier[-1].outcome == "pass"


def _is_widespread(run: SweepRun, failures: Iterable[SweepRun]) -> bool:
    alike = 0
    for failure in failures:
        alike += run.fails_like(failure)
        if alike >= _FAILURES_OF_A_BROKEN_BUILD:
            return True
    return False


def _forward_results(runs: Iterable[SweepRun], test: str) -> list[tuple[BuildId, SweepRun]]:
    """The runs in which `test` passed or failed, without replays of builds older than one that was already swept."""
    results: list[tuple[BuildId, SweepRun]] = []
    newest = None
    for run in runs:
        if run.build and run.outcome_of(test) in PASS_OR_FAIL and (newest is None or newest < run.build):
            results.append((run.build, run))
            newest = run.build
    return results


def _first_transition(
    results: Sequence[tuple[BuildId, SweepRun]], test: str, first_value: float | None, tolerance: float
) -> Transition | None:
    """`results` start at the last change. `first_value` is the first value that the metric ever had."""
    if not results:
        return None
    before, start = results[0]
    origin, previous = before, start
    level = start.value if test == WHOLE_REPRO and start.outcome == "pass" else None
    for build, run in results[1:]:
        outcome = run.outcome_of(test)
        if outcome != start.outcome_of(test):
            return Transition(test, "fix" if outcome == "pass" else "regression", before, build, origin)
        # A metric is compared with its level at the start, not with the previous run, so that a slow drift adds up.
        if level is not None and run.value is not None and not _is_close(run.value, level, tolerance):
            recovered = first_value is not None and _is_close(run.value, first_value, tolerance)
            values = (level if previous.value is None else previous.value, run.value)
            return Transition(test, "fix" if recovered else "regression", before, build, before, values)
        # While another failure hides the original one, the original may be fixed at any time. So `origin` stays put.
        if outcome == "pass" or test != WHOLE_REPRO or run.fails_like(start):
            origin = build
        before, previous = build, run
    return None


def _is_close(value: float, reference: float, tolerance: float) -> bool:
    return abs(value - reference) <= tolerance * abs(reference)
