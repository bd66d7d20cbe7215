"""What an Actions runner gives and takes: the log, step outputs, the summary and signals."""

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


def log(text: str) -> None:
    """A runner obeys `::` at the start of a line and `##[` anywhere, so every line gets a prefix."""
    lines = (f"bisectbot: {line}".replace("##[", "## [") for line in plain(text).splitlines())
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


def run_url() -> str | None:
    server, repository, run = (os.environ.get(f"GITHUB_{name}", "") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID"))
    url = f"{server}/{repository}/actions/runs/{run}"
    return url if re.fullmatch(r"https?://[\w.:/-]+/actions/runs/\d+", url) else None


@contextlib.contextmanager
def as_a_step() -> Iterator[None]:
    """The first signal interrupts. Actions sends a second soon after, which must not stop the last edit."""
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for stop in stops:
            signal.signal(stop, lambda *_: None)
        raise KeyboardInterrupt

    for stop in stops:
        signal.signal(stop, interrupt)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # One from parsing a stranger's script would bypass log().
        yield
