"""Collects a process's output in bounded memory, and builds a `Run` from that, its exit and the hook's report."""

import re
from dataclasses import replace

from bisectbot.failures.run import Raised, Run, TestRun, TestSession
from bisectbot.failures.tracebacks import HookReport, SourceFolders, ending_chain, raised_chain
from bisectbot.system.process import ProcessExit
from bisectbot.text import plain

_HEAD_BYTES, _TAIL_BYTES = 256 * 1024, 768 * 1024
_MAX_FAILED_TESTS, _MAX_SKIPPED_SUBTESTS = 200, 5000
_MAX_COMPILER_EVENTS = 20_000
# When a signal kills a command, bash exits with 128 plus the signal's number, and prints a line such as
# `bash: line 1: 4242 Segmentation fault python repro.py`.
_SHELL_SIGNAL_STATUSES = range(129, 160)
_SHELL_SIGNAL_MESSAGE = re.compile(r"(?m)^\S+: line \d+: +\d+ \w.*\n?\Z")


class OutputBuffer:
    """Keeps the start and the end of the output."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    def write(self, chunk: bytes) -> None:
        self._kept += chunk
        if len(self._kept) > 4 * _TAIL_BYTES:
            self._drop_middle()

    def contents(self) -> bytes:
        self._drop_middle()
        gap = f"\n[bisectbot left out {self._dropped:,} bytes here]\n".encode() if self._dropped else b""
        return bytes(self._kept[:_HEAD_BYTES] + gap + self._kept[_HEAD_BYTES:])

    def _drop_middle(self) -> None:
        self._dropped += max(len(self._kept) - _HEAD_BYTES - _TAIL_BYTES, 0)
        del self._kept[_HEAD_BYTES:-_TAIL_BYTES]


def read_run(ended: ProcessExit, output: bytes, report: HookReport, sources: SourceFolders, by_shell: bool) -> Run:
    """The caller fills in `matches` and `log`."""
    text = output[-200_000:].decode(errors="replace")
    tail = _clean(text[-6000:], sources)
    failed_tests = [name for name, test in report.tests.items() if test.outcome == "fail"][:_MAX_FAILED_TESTS]
    test_chains = {name: raised_chain(report.tests[name].links, "", sources) for name in failed_tests}

    status = ended.status
    if by_shell and status and status in _SHELL_SIGNAL_STATUSES and _SHELL_SIGNAL_MESSAGE.search(tail):
        status, tail = 128 - status, _SHELL_SIGNAL_MESSAGE.sub("", tail)
    if by_shell and failed_tests and status == 0:  # The shell hid the failure, as in `pytest | tee log`.
        status = 1

    session = None
    if (report.tests or report.uncollected or report.session is not None) and not ended.in_setup:
        tests = {
            name: TestRun(test.outcome, test_chains.get(name, ()), _clean(test.said, sources))
            for name, test in report.tests.items()
        }
        session = TestSession(report.session, report.uncollected, tests)
    chain: tuple[Raised, ...] = ()
    if status is not None and status > 0:
        chain = next(iter(test_chains.values()), ()) or ending_chain(report, ended.pid, text, sources)
    run = Run(status, ended.stopped, round(ended.seconds, 3), chain, tail, (), "", ended.in_setup, session)
    run = replace(run, compiler=tuple(report.compiler[:_MAX_COMPILER_EVENTS]))
    failed, skipped = tuple(report.failed_subtests.values()), tuple(report.skipped_subtests)
    return replace(run, failed_subtests=failed[:_MAX_FAILED_TESTS], skipped_subtests=skipped[:_MAX_SKIPPED_SUBTESTS])


def _clean(text: str, sources: SourceFolders) -> str:
    """Return the end of `text`, without control characters or the folders that differ from run to run."""
    text = plain(text)
    for folder in (*sources.scripts, sources.libraries[0]):
        text = text.replace(f"{folder}/", "")
    return text[-4000:]
