"""Starts background threads and tracks their work, so that a job can wait for it before removing its folder."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from bisectbot.errors import MachineError
from bisectbot.system.files import machine_lock

_T = TypeVar("_T")


class Stopped(MachineError):
    """The work was abandoned, because the job is ending or no longer needs it."""

    def __init__(self) -> None:
        super().__init__("The job ended while a build was being installed.")


def in_background(work: Callable[[], _T], low_priority: bool = False) -> Future[_T]:
    """Unlike an executor's, this thread does not keep the process from exiting, as Ctrl-C during a download must."""
    future: Future[_T] = Future()

    def run() -> None:
        if low_priority:  # On Linux, niceness applies only to this thread and the processes that it starts.
            with contextlib.suppress(OSError):
                os.nice(10)
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class BackgroundTasks:
    def __init__(self) -> None:
        self.closing = threading.Event()
        """Once this is set, no new work may start."""
        self._active = 0
        self._changed = threading.Condition()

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
        """Like `tracked`, for work that must not overlap a timed run. It must not wait for other such work."""
        with machine_lock(alone=False), self.tracked():
            yield

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._active)
