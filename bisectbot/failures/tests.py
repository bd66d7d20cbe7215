"""A run of several tests, seen as the run of one test."""

from collections.abc import Iterable
from dataclasses import replace

from bisectbot.failures.run import CANNOT_TEST, Run, TestRun

_USAGE_ERROR, _NO_TESTS = 4, 5


def run_of_test(run: Run, test: str | None) -> Run:
    """With no `test`, the whole run, which says nothing unless some test did."""
    if run.in_setup or not (session := run.session):
        return _untested(run, "the test did not run") if test and run.clean else run
    if test is None:
        ran = any(one.outcome != "skip" for one in session.tests.values())
        raised = run.chain and run.chain[0].type != "SystemExit"
        if ran or raised or run.status is None or run.status < 0:
            return run
        reasons = (one.said for one in session.tests.values())
        return _untested(run, session.uncollected or next(reasons, "pytest found no such test"))
    if (one := session.tests.get(test)) is None:
        return _untested(run, session.uncollected or "the test was not collected, or not reached")
    if one.outcome == "running":  # It took the process down with it.
        return _untested(run, "the test did not finish") if run.clean else replace(run, chain=(), session=None)
    if one.outcome == "skip":
        return _untested(run, one.said)
    return replace(run, status=int(one.outcome == "fail"), stopped=None, chain=one.chain, tail=one.said, session=None)


def _untested(run: Run, why: str) -> Run:
    return replace(run, status=CANNOT_TEST, stopped=None, chain=(), session=None, untested=why or "skipped")


def failing_tests(run: Run) -> list[str]:
    tests = run.session.tests.items() if run.session and not run.clean else ()
    return [name for name, one in tests if one.outcome in ("fail", "running")]


def required_tests(runs: Iterable[Run]) -> frozenset[str]:
    """Those that a run must not skip to be compared with these: the ones that failed, or else all that ran."""
    tests = [pair for run in runs if run.session for pair in run.session.tests.items()]
    failed = frozenset(name for name, one in tests if one.outcome == "fail")
    return failed or frozenset(name for name, one in tests if one.outcome == "pass")


def skipped_test(run: Run, tests: frozenset[str]) -> str | None:
    """One of `tests` that the run skipped or could not collect."""
    if not (session := run.session):
        return None
    absent = TestRun("skip" if session.uncollected else "", (), "")
    return min((name for name in tests if session.tests.get(name, absent).outcome == "skip"), default=None)


def matched_nothing(run: Run) -> bool:
    """pytest refused its arguments, or they name no test."""
    session = run.session
    return bool(
        session and session.status in (_USAGE_ERROR, _NO_TESTS) and not session.tests and not session.uncollected
    )
