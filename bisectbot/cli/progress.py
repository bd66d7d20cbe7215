"""Progress on standard error: one live line on a terminal, plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Iterator

from bisectbot.progress import Listener, Progress
from bisectbot.text import count, plain

_DOING = {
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


def _line(event: Progress) -> str:
    if event.step == "note":
        return plain(event.detail)
    doing = " ".join(filter(None, [_DOING.get(event.step), event.detail]))
    left = f"  [about {count(event.steps_left, 'step')} left]" if event.steps_left and event.step != "outcome" else ""
    return plain(f"{event.build}: {doing}{left}")


@contextlib.contextmanager
def showing_progress() -> Iterator[Listener]:
    if not sys.stderr.isatty():
        started = time.monotonic()

        def log(event: Progress) -> None:
            minutes, seconds = divmod(int(time.monotonic() - started), 60)
            # A CI runner obeys `##[` anywhere in a line, and part of the line is the repro's.
            print(f"{minutes:2}:{seconds:02} {_line(event).replace('##[', '## [')}", file=sys.stderr, flush=True)

        yield log
        return

    from rich import progress as rich  # Only a terminal pays for the import.
    from rich.console import Console

    columns = (rich.SpinnerColumn(), rich.TimeElapsedColumn(), rich.TextColumn("{task.description}", markup=False))
    with rich.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as live:
        task = live.add_task("", total=None)

        def show(event: Progress) -> None:
            if event.step in ("outcome", "note"):
                live.console.print(_line(event), markup=False, highlight=False, emoji=False)
            else:
                live.update(task, description=_line(event))

        yield show
