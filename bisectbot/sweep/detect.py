"""Finds changes in a repro's history, and builds that make every repro fail. It does no I/O."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from bisectbot.sweep.records import PASS_OR_FAIL, WHOLE_REPRO, BuildId, SweepChange, SweepRun
from bisectbot.sweep.state import History

_FLAKY_FOR_BUILDS = 14
_FAILURES_OF_A_BROKEN_BUILD = 10


def next_change(history: History, known: Collection[SweepChange], tolerance: float) -> SweepChange | None:
    """The first suspected change after the `known` ones, in the repro itself or in one of its tests."""
    tests = dict.fromkeys(test for run in history.values() for test in run.tests)
    for test in (WHOLE_REPRO, *tests):
        results = _forward_results(history, test)
        first_value = next((run.value for _, run in results if run.value is not None), None)
        if last_change := max((change.after for change in known if change.test == test), default=None):
            results = [(build, run) for build, run in results if not build < last_change]
        if results and (change := _first_change(results, test, first_value, tolerance)):
            return change
    return None


def _forward_results(history: History, test: str) -> list[tuple[BuildId, SweepRun]]:
    """The runs in which `test` passed or failed, without replays of builds older than one that was already swept."""
    results: list[tuple[BuildId, SweepRun]] = []
    for build, run in history.items():
        if run.outcome_of(test) in PASS_OR_FAIL and (not results or results[-1][0] < build):
            results.append((build, run))
    return results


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
        if outcome != start.outcome_of(test):
            return replace(change, direction="fix" if outcome == "pass" else "regression")
        # A metric is compared with its level at the start, not with the previous run, so that a slow drift adds up.
        if level is not None and run.value is not None and abs(run.value - level) > tolerance * abs(level):
            recovered = first_value is not None and abs(run.value - first_value) <= tolerance * abs(first_value)
            values = (level if previous.value is None else previous.value, run.value)
            return replace(change, direction="fix" if recovered else "regression", values=values)
        # While another failure hides the original one, the original may be fixed at any time. So `origin` stays put.
        if outcome == "pass" or test != WHOLE_REPRO or run.fails_like(start):
            origin = build
        before, previous = build, run
    return None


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
    new_failures = [run for run in new_failures if "AssertionError" not in run.detail]

    def is_widespread(run: SweepRun) -> bool:
        alike = islice(filter(run.fails_like, new_failures), _FAILURES_OF_A_BROKEN_BUILD)
        return len(list(alike)) == _FAILURES_OF_A_BROKEN_BUILD

    return [run for run in runs if run.outcome == "fail" and is_widespread(run)]


def _starts_failing(history: History, build: BuildId) -> bool:
    earlier = [run.outcome for older, run in history.items() if run.outcome in PASS_OR_FAIL and older < build]
    return history[build].outcome == "fail" and earlier[-1:] == ["pass"]
