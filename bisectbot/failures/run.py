"""The record of one run of a repro, and of each test in it. The field names are keys in the stored run log."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from bisectbot.system.process import Limit

CANNOT_TEST = 125  # With this exit status a repro says that it cannot test this build, as in `git bisect run`.
SCRIPT = "<repro>"  # This replaces the script's folder in `Frame.file`.
_PYTEST_USAGE_ERROR, _PYTEST_NO_TESTS = 4, 5

_LEFT_OUT_IF_EMPTY = (
    "in_setup",
    "session",
    "untested",
    "printed_errors",
    "failed_subtests",
    "skipped_subtests",
    "concurrent",
    "compiler",
)


@dataclass(frozen=True)
class Frame:
    file: str  # Relative to site-packages, or starting with `SCRIPT`, so that it is the same in every venv.
    line: int
    function: str
    code: str = ""  # The source of the statement.
    guard: str = ""  # The test of an `assert`, or the condition that leads to a `raise`.
    relays: bool = False
    """The statement only raises what its caller passed in, so the caller is the real site of the error."""

    @property
    def in_script(self) -> bool:
        return self.file.startswith(SCRIPT)


@dataclass(frozen=True)
class Raised:
    """One exception in a chain. A chain starts with the outermost exception and ends with the root cause."""

    type: str
    message: str
    frames: tuple[Frame, ...]  # The outermost frame comes first.
    implicit: bool = False
    """This is the `__context__` of the exception before it in the chain, and not its `__cause__`."""


@dataclass(frozen=True)
class TestRun:
    outcome: str  # `pass`, `fail`, `skip`, or `running` for a test that never ended.
    chain: tuple[Raised, ...]
    said: str  # The test framework's failure report, or the reason for a skip.


@dataclass(frozen=True)
class TestSession:
    status: int | None  # The exit status of pytest itself.
    uncollected: str  # Why a test file could not be collected.
    tests: Mapping[str, TestRun] = field(hash=False)


@dataclass(frozen=True)
class Run:
    status: int | None
    stopped: Limit | None
    seconds: float
    chain: tuple[Raised, ...]  # The exception that ended the run, then its causes. For a timeout, where it was stuck.
    tail: str  # The end of the output.
    matches: tuple[tuple[str, str], ...]
    """The first few lines that match `--fail-on` or `--metric`, each with its group 1."""
    log: str  # The name of the file that holds the output.
    in_setup: bool = False  # The run ended in the `--setup` command, before the repro started.
    session: TestSession | None = None
    untested: str = ""  # Why the test in question did not run.
    printed_errors: tuple[str, ...] = ()  # With `--fail-on`, the last line of each traceback in the output.
    # These name a test and then its subtest. Only the first failing subtest of each test is kept.
    failed_subtests: tuple[str, ...] = ()
    skipped_subtests: tuple[str, ...] = ()
    concurrent: bool = False  # Other runs were made at the same time.
    compiler: tuple[tuple[str, str], ...] = ()  # For `locate`, what the compiler did: each event's kind and value.

    @property
    def clean(self) -> bool:
        return self.status == 0

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value or key not in _LEFT_OUT_IF_EMPTY}


def run_of_test(run: Run, test: str | None) -> Run:
    """The run as it would have been with only `test`. With None, the whole run, which is untested if no test ran."""
    session = run.session
    if run.in_setup or not session:
        return _untested(run, "the test did not run") if test and run.clean else run
    if test is None:
        some_test_ran = any(result.outcome != "skip" for result in session.tests.values())
        raised = run.chain and run.chain[0].type != "SystemExit"
        if some_test_ran or raised or run.status is None or run.status < 0:
            return run
        skip_reasons = (result.said for result in session.tests.values())
        return _untested(run, session.uncollected or next(skip_reasons, "pytest found no such test"))
    result = session.tests.get(test)
    if result is None:
        return _untested(run, session.uncollected or "the test was not collected, or not reached")
    run = replace(run, failed_subtests=tuple(name for name in run.failed_subtests if name.startswith(f"{test} ")))
    if result.outcome == "running":  # The process ended during this test.
        stuck_at = run.chain if run.stopped else ()
        return _untested(run, "the test did not finish") if run.clean else replace(run, chain=stuck_at, session=None)
    if result.outcome == "skip":
        return _untested(run, result.said)
    status = 1 if result.outcome == "fail" else 0
    return replace(run, status=status, stopped=None, chain=result.chain, tail=result.said, session=None)


def _untested(run: Run, reason: str) -> Run:
    return replace(run, status=CANNOT_TEST, stopped=None, chain=(), session=None, untested=reason or "skipped")


def failing_tests(run: Run) -> list[str]:
    tests = run.session.tests if run.session and not run.clean else {}
    return [test for test, result in tests.items() if result.outcome in ("fail", "running")]


def required_tests(runs: Sequence[Run]) -> frozenset[str]:
    """The tests that a run must not skip to be compared with `runs`: those that failed, or else those that passed."""
    results = [item for run in runs if run.session for item in run.session.tests.items()]
    failed = frozenset(test for test, result in results if result.outcome == "fail")
    tests = failed or frozenset(test for test, result in results if result.outcome == "pass")
    return tests.union(*(run.failed_subtests for run in runs))


def skipped_test(run: Run, tests: frozenset[str]) -> str | None:
    """The first of `tests` that the run skipped or could not collect."""
    skipped = set(run.skipped_subtests)
    if run.session:
        skipped |= {test for test, result in run.session.tests.items() if result.outcome == "skip"}
        if run.session.uncollected:
            skipped |= {test for test in tests if not test.startswith(tuple(run.session.tests))}
    return min(tests & skipped, default=None)


def matched_nothing(run: Run) -> bool:
    """Whether pytest refused its arguments, or they select no test."""
    if not run.session or run.session.tests or run.session.uncollected:
        return False
    return run.session.status in (_PYTEST_USAGE_ERROR, _PYTEST_NO_TESTS)
