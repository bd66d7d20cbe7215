"""Interprets runs of pytest or unittest, so that each test can be bisected as if it were a repro of its own."""

from collections.abc import Iterable
from dataclasses import replace

from bisectbot.failures.run import CANNOT_TEST, Run, TestSession

_PYTEST_USAGE_ERROR, _PYTEST_NO_TESTS = 4, 5


def run_of_test(run: Run, test: str | None) -> Run:
    """The run as it would have been with only `test`. With None, the whole run, which is untested if no test ran."""
    session = run.session
    if run.in_setup or not session:
        return _untested(run, "the test did not run") if test and run.clean else run
    if test is None:
        return _whole_run(run, session)
    result = session.tests.get(test)
    if result is None:
        return _untested(run, session.uncollected or "the test was not collected, or not reached")
    if result.outcome == "running":  # The process ended during this test.
        return _untested(run, "the test did not finish") if run.clean else replace(run, chain=(), session=None)
    if result.outcome == "skip":
        return _untested(run, result.said)
    status = 1 if result.outcome == "fail" else 0
    return replace(run, status=status, stopped=None, chain=result.chain, tail=result.said, session=None)


def _whole_run(run: Run, session: TestSession) -> Run:
    some_test_ran = any(result.outcome != "skip" for result in session.tests.values())
    raised = run.chain and run.chain[0].type != "SystemExit"
    killed = run.status is None or run.status < 0
    if some_test_ran or raised or killed:
        return run
    skip_reasons = (result.said for result in session.tests.values())
    return _untested(run, session.uncollected or next(skip_reasons, "pytest found no such test"))


def _untested(run: Run, reason: str) -> Run:
    return replace(run, status=CANNOT_TEST, stopped=None, chain=(), session=None, untested=reason or "skipped")


def failing_tests(run: Run) -> list[str]:
    if run.clean or not run.session:
        return []
    return [test for test, result in run.session.tests.items() if result.outcome in ("fail", "running")]


def required_tests(runs: Iterable[Run]) -> frozenset[str]:
    """The tests that a run must not skip to be compared with `runs`: those that failed, or else those that passed."""
    results = [item for run in runs if run.session for item in run.session.tests.items()]
    failed = frozenset(test for test, result in results if result.outcome == "fail")
    return failed or frozenset(test for test, result in results if result.outcome == "pass")


def skipped_test(run: Run, tests: frozenset[str]) -> str | None:
    """The first of `tests` that the run skipped or could not collect."""
    session = run.session
    if not session:
        return None
    skipped = {test for test, result in session.tests.items() if result.outcome == "skip"}
    if session.uncollected:
        skipped |= tests - session.tests.keys()
    return min(tests & skipped, default=None)


def matched_nothing(run: Run) -> bool:
    """Whether pytest refused its arguments, or they select no test."""
    session = run.session
    if not session or session.tests or session.uncollected:
        return False
    return session.status in (_PYTEST_USAGE_ERROR, _PYTEST_NO_TESTS)
