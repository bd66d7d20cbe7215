"""Builds a `Run` from a process's exit status, its output and the hook's report."""

import re
from pathlib import Path

from bisectbot.failures.hook_report import HookReport, read_hook_report
from bisectbot.failures.run import Raised, Run, TestRun, TestSession
from bisectbot.failures.tracebacks import SourceFolders, ending_chain, raised_chain
from bisectbot.system.process import ProcessExit
from bisectbot.text import plain

_MAX_FAILED_TESTS = 200
# When a signal kills a command, bash exits with 128 plus the signal's number, and prints a line such as
# `bash: line 1: 4242 Segmentation fault python repro.py`.
_SHELL_SIGNAL_STATUSES = range(129, 160)
_SHELL_SIGNAL_MESSAGE = re.compile(r"(?m)^\S+: line \d+: +\d+ \w.*\n?\Z")


def read_run(
    process_exit: ProcessExit,
    output: bytes,
    report_file: Path,
    sources: SourceFolders,
    by_shell: bool,
    matches: tuple[tuple[str, str], ...],
    log: str,
) -> Run:
    report = read_hook_report(report_file)
    text = output[-200_000:].decode(errors="replace")
    tail = _clean(text[-6000:], sources)
    failed_tests = [name for name, test in report.tests.items() if test.outcome == "fail"][:_MAX_FAILED_TESTS]
    test_chains = {name: raised_chain(report.tests[name].links, "", sources) for name in failed_tests}

    status = process_exit.status
    if by_shell and status and status in _SHELL_SIGNAL_STATUSES and _SHELL_SIGNAL_MESSAGE.search(tail):
        status, tail = 128 - status, _SHELL_SIGNAL_MESSAGE.sub("", tail)
    if by_shell and failed_tests and status == 0:  # The shell hid the failure, as in `pytest | tee log`.
        status = 1

    session = None
    if _ran_tests(report) and not process_exit.in_setup:
        tests = {
            name: TestRun(test.outcome, test_chains.get(name, ()), _clean(test.said, sources))
            for name, test in report.tests.items()
        }
        session = TestSession(report.session, report.uncollected, tests)
    chain: tuple[Raised, ...] = ()
    if status is not None and status > 0:
        chain = next(iter(test_chains.values()), ()) or ending_chain(report, process_exit.pid, text, sources)
    seconds = round(process_exit.seconds, 3)
    return Run(status, process_exit.stopped, seconds, chain, tail, matches, log, process_exit.in_setup, session)


def _clean(text: str, sources: SourceFolders) -> str:
    """Return the end of `text`, without control characters or the folders that differ from run to run."""
    text = plain(text)
    for folder in (*sources.scripts, sources.libraries[0]):
        text = text.replace(f"{folder}/", "")
    return text[-4000:]


def _ran_tests(report: HookReport) -> bool:
    return bool(report.tests or report.uncollected or report.session is not None)
