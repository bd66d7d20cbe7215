"""The `Answer` says how a command ended, as plain data. `reply.py` turns it into a comment."""

import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from bisectbot.commands.check import Check
from bisectbot.commands.locate import LocateResult
from bisectbot.errors import BisectbotError, InputError
from bisectbot.github.actions import log
from bisectbot.issues.failure import is_reported
from bisectbot.issues.reader import ParsedIssue
from bisectbot.report.records import Failure, Location
from bisectbot.report.result import Result
from bisectbot.report.verification import Verification
from bisectbot.system.gpu import visible_gpus
from bisectbot.text import count, listing, quote

Ending = Literal["answered", "misconfigured", "failed", "cancelled"]
EXIT_STATUS = {"answered": 0, "misconfigured": 2, "failed": 3, "cancelled": 130}
_HOW_TO_RESUME = "Rerun the job or comment again. On the same runner, it resumes from the runs that were finished."
_JOB_HEADLINES = {
    "cancelled": "No answer: the job was cancelled, or ran out of time.",
    "failure": "No answer: the job failed before it had one.",
    "skipped": "No answer: the job did not start.",
}
_NOT_LINUX = re.compile(r"windows|\bwin ?\d|mac ?os|darwin|os ?x\b", re.IGNORECASE)
_GENERIC_GPU_WORDS = {"nvidia", "geforce", "tesla", "gpu", "rtx", "gtx", "generation", "ada", "laptop"}


@dataclass(frozen=True)
class Answer:
    """Every text in an answer is escaped when it is rendered. The field names are the keys of the stored answer."""

    key: str  # The key of the comment that shows this answer.
    ending: Ending = "answered"
    headline: str = ""
    notes: tuple[str, ...] = ()
    warning: str = ""  # A reason to doubt the headline.
    result: Result | None = None
    points: tuple[tuple[str, str, str, str], ...] = ()  # A check's rows: the point, its build, the outcome, the detail.
    output: str = ""
    script: str | None = None
    origin: str = ""  # Where the script came from, worded to follow "The script is".
    rerun: str = ""  # The shell command that repeats the job.
    location: Location | None = None


def error_answer(error: Exception | KeyboardInterrupt, partial: Answer) -> Answer:
    """Log the error that stopped a job, and explain it. `partial` holds what was known by then, such as the script."""
    if isinstance(error, KeyboardInterrupt):
        return replace(partial, ending="cancelled", headline=_JOB_HEADLINES["cancelled"], notes=(_HOW_TO_RESUME,))
    if not isinstance(error, BisectbotError):
        log("".join(traceback.format_exception(error)))
        notes = (f"It was {quote(type(error).__name__)}.", "The job's log has the traceback.")
        return replace(partial, ending="failed", headline="No answer: bisectbot had an internal error.", notes=notes)
    log(str(error))
    if isinstance(error, InputError):
        return replace(partial, headline="No answer: this cannot be run as it stands.", notes=(str(error),))
    notes = (str(error), "This says nothing about any build.")
    return replace(partial, ending="failed", headline="No answer: the runner or its network failed.", notes=notes)


def missing_answer(key: str, job_result: str | None) -> Answer:
    """The answer to show when a job left none. `job_result` is the job's `result` in Actions."""
    headline = _JOB_HEADLINES.get(job_result or "", "No answer: the job left none that can be read.")
    notes = ("This says nothing about any build. The job's log may show the cause.", _HOW_TO_RESUME)
    return Answer(key, "failed", headline, notes)


def with_result(answer: Answer, result: Result, issue: ParsedIssue) -> Answer:
    """Add the result of a bisection to `answer`, and say how it compares with what the issue reports."""
    failures = [failure for part in (result, *result.tests) for failure in part.failures]
    answer = replace(answer, headline=result.summary, result=result)
    return _compare_with_issue(answer, issue, failures, passed=result.status == "not-reproduced")


def with_check(answer: Answer, check: Check, issue: ParsedIssue) -> Answer:
    """Add the table, the output and the headline of a check to `answer`."""
    rows = tuple(
        (point.point, point.what_ran(check.package), f"{point.outcome}, {count(point.runs, 'run')}", point.detail)
        for point in check.points
    )
    failing = [point for point in check.points if point.outcome == "fail"]
    output = _last_lines(failing[-1].output) if failing else ""
    answer = replace(answer, points=rows, output=output)
    failures = [Failure(point.detail, point.version, point.where, None, point.output) for point in failing]
    passes = [point.outcome == "pass" for point in check.points]
    answer = _compare_with_issue(answer, issue, failures, passed=not failing and any(passes))

    phrases = []
    for verb, outcomes in (("fails", ["fail"]), ("passes", ["pass"]), ("gives no verdict", ["skip", "other"])):
        if versions := dict.fromkeys(point.version for point in check.points if point.outcome in outcomes):
            phrases.append(f"{verb} on {check.package} {listing(versions)}")
    matches_issue = issue.reported and not answer.warning
    if failing and all(point.missing for point in failing) and not matches_issue:
        # The script stopped at a missing file or module, so it may never have reached the bug.
        notes = (*dict.fromkeys(f"Missing: {point.missing}." for point in failing), *answer.notes)
        return replace(answer, headline=f"No answer: it {listing(phrases)}, because something is missing.", notes=notes)
    if failing:
        verdict = "Not as reported" if answer.warning else "Reproduced"
    else:
        verdict = "Not reproduced" if all(passes) else "No answer"
    return replace(answer, headline=f"{verdict}: it {listing(phrases)}.")


def with_location(answer: Answer, result: LocateResult, issue: ParsedIssue) -> Answer:
    point = result.point
    failures = (
        [Failure(point.detail, point.version, point.where, None, point.output)] if point.outcome == "fail" else []
    )
    output = _last_lines(point.output) if failures else ""
    answer = replace(answer, headline=result.summary, location=result.location, output=output)
    return _compare_with_issue(answer, issue, failures, passed=point.outcome == "pass")


def with_verification(answer: Answer, result: Verification, issue: ParsedIssue) -> Answer:
    base, head = result.base, result.head
    output = _last_lines(head.output) if head.outcome not in (None, "pass") else ""
    answer = replace(answer, headline=result.summary, points=result.rows, output=output)
    failures = [Failure(base.detail, base.version, base.where, None, base.output)] if base.failures else []
    return _compare_with_issue(answer, issue, failures, passed=result.status == "not-reproduced")


def _last_lines(output: str) -> str:
    return "\n".join(output.rstrip().split("\n")[-12:])


def _compare_with_issue(answer: Answer, issue: ParsedIssue, failures: Sequence[Failure], passed: bool) -> Answer:
    """Say whether a failure matches the issue's traceback. If the bug did not show, say how the machines differ."""
    warning, notes = "", []
    if issue.reported and failures and not passed:
        if any(is_reported(issue.reported, failure) for failure in failures):
            notes.append("The failure is the one in the issue's traceback.")
        else:
            shown = quote(failures[0].summary, 160)
            warning = f"This is not the failure in the issue's traceback, so it may be another bug. Here it is {shown}."
    if passed or warning:
        notes += _machine_differences(issue)
    return replace(answer, warning=warning, notes=(*notes, *answer.notes))


def _machine_differences(issue: ParsedIssue) -> Iterator[str]:
    """Reasons why a bug that did not show on this runner may still be real."""
    if issue.os and _NOT_LINUX.search(issue.os):
        yield f"The report is from {quote(issue.os, 80)}, and this runner is Linux. The bug may need that system."
    gpus = list(dict.fromkeys(gpu.name for gpu in visible_gpus()))
    if issue.gpu and not any(_gpu_model(name) & _gpu_model(issue.gpu) for name in gpus):
        present = listing(map(quote, gpus)) if gpus else "no GPU"
        yield f"The report is from {quote(issue.gpu, 80)}, and this runner has {present}. The bug may need that GPU."


def _gpu_model(name: str) -> set[str]:
    """The words that identify a GPU however it is spelled: `a100` in `NVIDIA A100-SXM4-80GB`, `4090` in `RTX4090`."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"([rg]tx)(?=\d)", r"\1 ", name.lower()))
    model_numbers = {word for word in words if re.fullmatch(r"[a-z]{1,2}\d{1,4}[a-z]?|\d{4}", word)}
    return model_numbers or set(words) - _GENERIC_GPU_WORDS
