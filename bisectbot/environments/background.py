"""Work that must end before its folder is removed."""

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
    def __init__(self) -> None:
        super().__init__("The job ended while a build was being installed.")


class BackgroundTasks:
    def __init__(self) -> None:
        self.closing = threading.Event()
        self._busy = 0
        self._changed = threading.Condition()

    def start(self, work: Callable[[], None], humble: bool) -> None:
        def run() -> None:
            if humble:  # On Linux this reaches one thread, and the processes that it starts.
                with contextlib.suppress(OSError):
                    os.nice(_NICENESS)
            work()

        # A thread may be waiting for its turn behind another job's timed run, and is then left there.
        threading.Thread(target=run, daemon=True).start()

    def discard(self, folder: Path) -> None:
        """Remove a folder of hard links later. On a disk that is trimmed as it is freed, each rmdir waits."""

        def remove() -> None:
            with contextlib.suppress(Stopped, OSError), self.working():
                remove_tree(folder)

        self.start(remove, humble=True)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        with self._changed:
            if self.closing.is_set():
                raise Stopped
            self._busy += 1
        try:
            yield
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Heavy work, which no timed run overlaps. It must not wait for other heavy work."""
        with machine_lock(alone=False), self.busy():
            yield

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._busy)
