"""The interface to a GitHub Actions runner: its log, step outputs, the step summary and cancellation."""

import contextlib
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from bisectbot.errors import as_machine_errors
from bisectbot.progress import Progress
from bisectbot.text import plain

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def escape_runner_commands(text: str) -> str:
    """A runner treats `##[` anywhere in a line as a command, and a repro can print that."""
    return text.replace("##[", "## [")


def log(text: str) -> None:
    """Write to the job's log. Each line gets a prefix, since a runner treats a leading `::` as a command."""
    lines = [escape_runner_commands(f"bisectbot: {line}") for line in plain(text).splitlines()]
    with contextlib.suppress(OSError):  # A cancelled job's log may be closed before its comment is edited.
        print(*lines, sep="\n", file=sys.stderr, flush=True)


def log_progress(event: Progress) -> None:
    log(" ".join(filter(None, [event.step, event.build, event.detail])))


def set_output(name: str, value: str) -> None:
    if file := os.environ.get("GITHUB_OUTPUT"):
        with as_machine_errors(), Path(file).open("a", encoding="utf-8") as outputs:
            outputs.write(f"{name}={value}\n")


def add_summary(markdown: str) -> None:
    if file := os.environ.get("GITHUB_STEP_SUMMARY"):
        with contextlib.suppress(OSError), Path(file).open("a", encoding="utf-8", errors="replace") as summary:
            summary.write(markdown)


def workflow_run_url() -> str | None:
    """The page of the current workflow run, or None outside Actions."""
    server, repository, run = (os.environ.get(f"GITHUB_{name}", "") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID"))
    url = f"{server}/{repository}/actions/runs/{run}"
    return url if re.fullmatch(r"https?://[\w.:/-]+/actions/runs/\d+", url) else None


@contextlib.contextmanager
def running_as_step() -> Iterator[None]:
    """Turn the first stop signal into `KeyboardInterrupt`, and silence warnings.

    Actions sends a second signal soon after the first. It is ignored, so that the comment can still be edited.
    """

    def interrupt(*_: object) -> None:
        for stop_signal in _STOP_SIGNALS:
            signal.signal(stop_signal, lambda *_: None)
        raise KeyboardInterrupt

    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, interrupt)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A warning from parsing an untrusted script would bypass log().
        yield
