"""A pytest plugin that records each test's outcome. It is copied into each venv."""

from typing import Any, Iterator

import _bisectbot_hook as hook  # type: ignore[import-not-found]
import pytest


def pytest_runtest_logstart(nodeid: str) -> None:
    hook.write_record({"test": nodeid, "outcome": "running"})


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Iterator[None]:
    outcome: Any = yield
    if outcome.get_result().failed and call.excinfo:
        hook.write_record({"test": item.nodeid, "chain": hook.exception_chain(call.excinfo.value, item.location[0])})


def pytest_runtest_logreport(report: Any) -> None:
    is_subtest = hasattr(report, "context")
    if is_subtest and not report.passed:
        name = f"{report.context.msg} {dict(report.context.kwargs)}"
        hook.write_record({"test": report.nodeid, "subtest": name, "outcome": "fail" if report.failed else "skip"})
    if report.failed:
        said = report.longreprtext[-hook.MAX_TEST_MESSAGE :]
        hook.write_record({"test": report.nodeid, "outcome": "fail", "said": said})
    elif report.skipped and not is_subtest:
        reason = "expected to fail" if hasattr(report, "wasxfail") else _skip_reason(report)
        hook.write_record({"test": report.nodeid, "outcome": "skip", "said": reason})
    elif report.passed and report.when == "call" and not is_subtest:
        hook.write_record({"test": report.nodeid, "outcome": "pass"})


def pytest_collectreport(report: Any) -> None:
    if report.skipped:
        hook.write_record({"uncollected": _skip_reason(report)})
    elif report.failed:
        lines = report.longreprtext.splitlines() or [""]
        errors = [line[1:].strip() for line in lines if line.startswith("E ")]
        hook.write_record({"uncollected": "not collected: " + (errors or lines)[-1][: hook.MAX_TEST_MESSAGE]})


def pytest_sessionfinish(exitstatus: int) -> None:
    hook.write_record({"session": int(exitstatus)})


def _skip_reason(report: Any) -> str:
    return str(report.longrepr[2] if isinstance(report.longrepr, tuple) else "skipped")[: hook.MAX_TEST_MESSAGE]
