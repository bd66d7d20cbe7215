"""Copied into each venv, where pytest loads it to note how each test ended."""

import os
from typing import Any, Iterator

import _bisectbot_hook as hook  # type: ignore[import-not-found]
import pytest

_SAID = 3000


def pytest_runtest_logstart(nodeid: str) -> None:
    hook.note({"test": nodeid, "outcome": "running"})


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Iterator[None]:
    outcome: Any = yield
    if outcome.get_result().failed and call.excinfo:
        chain = hook.chain(call.excinfo.value, os.path.basename(item.location[0]), _SAID)
        hook.note({"test": item.nodeid, "chain": chain})


def pytest_runtest_logreport(report: Any) -> None:
    subtest = hasattr(report, "context")
    if report.failed:
        hook.note({"test": report.nodeid, "outcome": "fail", "said": report.longreprtext[-_SAID:]})
    elif report.skipped and not subtest:
        why = "expected to fail" if hasattr(report, "wasxfail") else _reason(report)
        hook.note({"test": report.nodeid, "outcome": "skip", "said": why})
    elif report.passed and report.when == "call" and not subtest:
        hook.note({"test": report.nodeid, "outcome": "pass"})


def pytest_collectreport(report: Any) -> None:
    if report.skipped:
        hook.note({"uncollected": _reason(report)})
    elif report.failed:
        lines = report.longreprtext.splitlines() or [""]
        errors = [line[1:].strip() for line in lines if line.startswith("E ")]
        hook.note({"uncollected": "not collected: " + (errors or lines)[-1][:_SAID]})


def pytest_sessionfinish(exitstatus: int) -> None:
    hook.note({"session": int(exitstatus)})


def _reason(report: Any) -> str:
    return str(report.longrepr[2] if isinstance(report.longrepr, tuple) else "skipped")[:_SAID]
