"""Shows progress on standard error: one live line on a terminal, and plain timestamped lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Iterator

from bisectbot.github.actions import escape_runner_commands
from bisectbot.progress import Listener, Progress
from bisectbot.text import count, plain

_STEP_DESCRIPTIONS = {
    "index": "reading the indexes",
    "resolve": "pairing",
    "download": "downloading",
    "install": "installing",
    "history": "reading the history in",
    "overlay": "overlaying",
    "load": "importing",
    "run": "running",
    "wait": "waiting for",
}


def _describe(event: Progress) -> str:
    if event.step == "note":
        return plain(event.detail)
    activity = " ".join(filter(None, [_STEP_DESCRIPTIONS.get(event.step), event.detail]))
    estimate = ""
    if event.steps_left and event.step != "outcome":
        estimate = f"  [about {count(event.steps_left, 'step')} left]"
    return plain(f"{event.build}: {activity}{estimate}")


@contextlib.contextmanager
def showing_progress() -> Iterator[Listener]:
    started = time.monotonic()

    def print_line(event: Progress) -> None:
        minutes, seconds = divmod(int(time.monotonic() - started), 60)
        print(f"{minutes:2}:{seconds:02} {escape_runner_commands(_describe(event))}", file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield print_line
        return
    from rich import progress as rich  # rich is slow to import, and only a terminal needs it.
    from rich.console import Console

    columns = (rich.SpinnerColumn(), rich.TimeElapsedColumn(), rich.TextColumn("{task.description}", markup=False))
    with rich.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as live:
        task = live.add_task("", total=None)

        def show(event: Progress) -> None:
            if event.step in ("outcome", "note"):
                live.console.print(_describe(event), markup=False, highlight=False, emoji=False)
            else:
                live.update(task, description=_describe(event))

        yield show
