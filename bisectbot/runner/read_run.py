"""From what a process left behind to a `Run`."""

import re
from pathlib import Path

from bisectbot.failures.hook_report import HookReport, read_hook_report
from bisectbot.failures.run import Raised, Run, TestRun, TestSession
from bisectbot.failures.tracebacks import SourceFolders, ending_chain, raised_chain
from bisectbot.system.process import ProcessExit
from bisectbot.text import plain

_FAILURES_READ = 200
_SHELL_SIGNALS = range(129, 160)
_SHELL_REPORT = re.compile(r"(?m)^\S+: line \d+: +\d+ \w.*\n?\Z")


def read_run(
    ending: ProcessExit,
    output: bytes,
    report: Path,
    sources: SourceFolders,
    by_shell: bool,
    matches: tuple[tuple[str, str], ...],
    log: str,
) -> Run:
    def tidy(text: str) -> str:
        text = plain(text)
        for folder in (*sources.scripts, sources.libraries[0]):
            text = text.replace(f"{folder}/", "")
        return text[-4000:]

    text, notes, status = output[-200_000:].decode(errors="replace"), read_hook_report(report), ending.status
    tail = tidy(text[-6000:])
    if by_shell and status in _SHELL_SIGNALS and status and _SHELL_REPORT.search(tail):
        status, tail = 128 - status, _SHELL_REPORT.sub("", tail)
    failed = [name for name, test in notes.tests.items() if test.outcome == "fail"][:_FAILURES_READ]
    if by_shell and failed and status == 0:  # As in `pytest | tee log`.
        status = 1
    chains = {name: raised_chain(notes.tests[name].links, "", sources) for name in failed}
    tests = {name: TestRun(one.outcome, chains.get(name, ()), tidy(one.said)) for name, one in notes.tests.items()}
    session = (
        TestSession(notes.session, notes.uncollected, tests) if _ran_tests(notes) and not ending.in_setup else None
    )
    chain: tuple[Raised, ...] = ()
    if status is not None and status > 0:
        chain = next(iter(chains.values()), ()) or ending_chain(notes, ending.pid, text, sources)
    return Run(status, ending.stopped, round(ending.seconds, 3), chain, tail, matches, log, ending.in_setup, session)


def _ran_tests(notes: HookReport) -> bool:
    return bool(notes.tests or notes.uncollected or notes.session is not None)
