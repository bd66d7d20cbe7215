"""Starts background threads and tracks their work, so that a job can wait for it before removing its folder."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from bisectbot.errors import MachineError
from bisectbot.system.files import remove_tree
from bisectbot.system.locks import machine_lock

_NICENESS = 10


class Stopped(MachineError):
    """The work was abandoned, because the job is ending or no longer needs it."""

    def __init__(self) -> None:
        super().__init__("The job ended while a build was being installed.")


class BackgroundTasks:
    def __init__(self) -> None:
        self.closing = threading.Event()
        """Once this is set, no new work may start."""
        self._active = 0
        self._changed = threading.Condition()

    def start(self, work: Callable[[], None], low_priority: bool) -> None:
        def run() -> None:
            if low_priority:  # On Linux, niceness applies only to this thread and the processes that it starts.
                with contextlib.suppress(OSError):
                    os.nice(_NICENESS)
            work()

        # The thread may be blocked behind another job's timed run, which must not keep this process from exiting.
        threading.Thread(target=run, daemon=True).start()

    def remove_later(self, folder: Path) -> None:
        """Remove a folder in the background. Each rmdir is slow on a disk that trims blocks as they are freed."""

        def remove() -> None:
            with contextlib.suppress(Stopped, OSError), self.heavy_work():
                remove_tree(folder)

        self.start(remove, low_priority=True)

    @contextlib.contextmanager
    def tracked(self) -> Iterator[None]:
        """Make `wait` wait for this block. Raises `Stopped` if the job is ending."""
        with self._changed:
            if self.closing.is_set():
                raise Stopped
            self._active += 1
        try:
            yield
        finally:
            with self._changed:
                self._active -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def heavy_work(self) -> Iterator[None]:
        """Like `tracked`, for work that must not overlap a timed run.

        The block must not wait for other heavy work: a timed run that queued between the two would deadlock them.
        """
        with machine_lock(alone=False), self.tracked():
            yield

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._active)
