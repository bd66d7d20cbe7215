"""Downloads an environment's wheels into the store in parallel.

The store lets only one thread or job download each wheel. Here a download goes on for as long as any of this job's
threads wants that wheel, so a prefetch that is cancelled loses nothing that the next venv needs.
"""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from functools import partial
from pathlib import Path

from bisectbot.environments.environment import Pin
from bisectbot.environments.venv import VenvTemplate
from bisectbot.environments.wheel_store import LockedWheel, WheelStore
from bisectbot.system.background_threads import BackgroundTasks, Stopped, in_background
from bisectbot.text import listing, some_of

_MAX_RUNNING, _MAX_RUNNING_FOR_PREFETCH = 8, 3
_SECONDS_BETWEEN_REMINDERS = 30  # Each also lets the caller give up, by raising from `on_status`.


class Downloads:
    def __init__(self, store: WheelStore, tasks: BackgroundTasks) -> None:
        self._store, self._tasks = store, tasks
        self._waiters: Counter[Path] = Counter()
        self._stops: dict[Path, threading.Event] = {}
        self._started: list[tuple[Future[LockedWheel], threading.Event]] = []
        self._mutex = threading.Lock()

    def download(
        self,
        pins: Mapping[Path, Pin],
        template: VenvTemplate,
        locks: contextlib.ExitStack,
        on_status: Callable[[str], None],
        is_cancelled: Callable[[], bool] | None,
    ) -> dict[Path, LockedWheel]:
        """The wheels stay locked until `locks` is closed. A prefetch passes `is_cancelled`, and has low priority."""
        slots = threading.Semaphore(_MAX_RUNNING_FOR_PREFETCH if is_cancelled else _MAX_RUNNING)
        statuses: list[str] = []

        def download_wheel(folder: Path, stop: threading.Event) -> LockedWheel:
            with slots:
                if stop.is_set():
                    raise Stopped
                return self._store.download(pins[folder], folder, template, stop, statuses.append)

        with self._wanting(pins):
            futures = {}
            for folder in pins:
                stop = self._stops[folder]
                futures[folder] = future = in_background(partial(download_wheel, folder, stop), bool(is_cancelled))
                locks.callback(future.add_done_callback, _release)
                self._started.append((future, stop))
            last_reminder = time.monotonic()
            while True:
                done, running = wait(futures.values(), 0.05, FIRST_EXCEPTION)
                if running and time.monotonic() - last_reminder > _SECONDS_BETWEEN_REMINDERS:
                    last_reminder = time.monotonic()
                    names = [pins[folder].name for folder, future in futures.items() if future in running]
                    statuses.append(f"{listing(some_of(names))} (still downloading)")
                while statuses:
                    on_status(statuses.pop(0))
                for future in done:
                    future.result()  # This raises the download's error.
                if not running:
                    return {folder: future.result() for folder, future in futures.items()}
                if self._tasks.closing.is_set() or (is_cancelled and is_cancelled()):
                    raise Stopped

    def wait_for_cancelled(self) -> None:
        """Wait until cancelled downloads have stopped, which frees the room that they reserved."""
        wait([future for future, stop in self._started if stop.is_set()], timeout=10)

    @contextlib.contextmanager
    def _wanting(self, folders: Collection[Path]) -> Iterator[None]:
        with self._mutex:
            self._started = [(future, stop) for future, stop in self._started if not future.done()]
            for folder in folders:
                self._waiters[folder] += 1
                self._stops.setdefault(folder, threading.Event())
        try:
            yield
        finally:
            with self._mutex:
                for folder in folders:
                    self._waiters[folder] -= 1
                    if not self._waiters[folder]:
                        self._stops.pop(folder).set()


def _release(download: Future[LockedWheel]) -> None:
    if not download.exception():
        download.result().release()
