"""How what happened here compares with what the issue reports."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bisectbot.bot.answer import Answer
from bisectbot.issues.reader import ParsedIssue, is_reported
from bisectbot.report.result import Failure, Result
from bisectbot.system.gpu import visible_gpus
from bisectbot.text import listing, quote

_FILLER = {"nvidia", "geforce", "tesla", "gpu", "rtx", "gtx", "generation", "ada", "laptop"}


def compare_with_issue(answer: Answer, reading: ParsedIssue, failures: Sequence[Failure], passed: bool) -> Answer:
    """`answer`, saying whether the failure is the issue's, and how the machines differ if that one did not show."""
    warning, notes = "", []
    if reading.reported and failures and not passed:
        if any(is_reported(reading.reported, failure) for failure in failures):
            notes.append("The failure is the one in the issue's traceback.")
        else:
            shown = quote(failures[0].summary, 160)
            warning = f"This is not the failure in the issue's traceback, so it may be another bug. Here it is {shown}."
    if passed or warning:
        notes += differences(reading, [gpu.name for gpu in visible_gpus()])
    return replace(answer, warning=warning, notes=(*notes, *answer.notes))


def failures_of(result: Result) -> list[Failure]:
    return [failure for one in (result, *result.tests) for failure in one.failures]


def differences(reading: ParsedIssue, gpus: Sequence[str]) -> Iterator[str]:
    """Why a bug that did not show here may still be real. `gpus` are the names of the runner's."""
    if reading.os and re.search(r"windows|\bwin ?\d|mac ?os|darwin|os ?x\b", reading.os, re.IGNORECASE):
        yield f"The report is from {quote(reading.os, 80)}, and this runner is Linux. The bug may need that system."
    if reading.gpu and not any(_model(name) & _model(reading.gpu) for name in gpus):
        here = listing(quote(name) for name in dict.fromkeys(gpus)) if gpus else "no GPU"
        yield f"The report is from {quote(reading.gpu, 80)}, and this runner has {here}. The bug may need that GPU."


def _model(name: str) -> set[str]:
    """`A100` of `NVIDIA A100-SXM4-80GB`, and `4090` of `RTX4090`: what two spellings of one GPU share."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"([rg]tx)(?=\d)", r"\1 ", name.lower()))
    models = {word for word in words if re.fullmatch(r"[a-z]{1,2}\d{1,4}[a-z]?|\d{4}", word)}
    return models or set(words) - _FILLER
