"""Downloads an environment's wheels into the store in parallel. Threads that need the same wheel share one download."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bisectbot.environments.background import BackgroundTasks, Stopped
from bisectbot.environments.environment import Pin
from bisectbot.environments.venv_template import VenvTemplate
from bisectbot.environments.wheel_store import LockedWheel, WheelStore
from bisectbot.errors import MachineError
from bisectbot.system.locks import FileLock

_MAX_RUNNING = 8
_MAX_RUNNING_FOR_PREFETCH = 3
_POLL_SECONDS = 0.05
_CANCEL_SECONDS = 10


@dataclass
class _Download:
    pin: Pin
    folder: Path
    template: VenvTemplate
    waiters: int = 0
    urgent: bool = False
    """Whether a venv is waiting for it, and not only a prefetch."""
    started: bool = False
    finished: bool = False
    stop: threading.Event = field(default_factory=threading.Event)
    status: str = ""
    """The latest text to show as progress."""
    lock: FileLock | None = None
    """This keeps the wheel from being evicted before the waiters have locked it themselves."""
    error: Exception | None = None


class Downloads:
    def __init__(self, store: WheelStore, tasks: BackgroundTasks) -> None:
        self._store, self._tasks = store, tasks
        self._wanted: dict[Path, _Download] = {}
        """The unfinished downloads that some thread is waiting for, by their folder in the store."""
        self._running = 0
        """This also counts cancelled downloads, until they have stopped."""
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def locked_wheels(
        self,
        pins: Mapping[Path, Pin],
        template: VenvTemplate,
        on_status: Callable[[str], None],
        is_cancelled: Callable[[], bool] | None = None,
    ) -> Iterator[tuple[list[LockedWheel], bool]]:
        """Yield the wheels in the order of `pins`, and whether any of them had to be downloaded.

        `pins` are keyed by their folder in the store. The wheels that are still in the list are released when the block
        ends, so a caller keeps them by removing them from it. Passing `is_cancelled` marks the call as a prefetch,
        whose downloads have a lower priority.
        """
        by_folder: dict[Path, LockedWheel] = {}
        wheels: list[LockedWheel] = []
        try:
            for folder in pins:
                if wheel := self._store.lock_wheel(folder):
                    by_folder[folder] = wheel
            missing = {folder: pin for folder, pin in pins.items() if folder not in by_folder}
            if missing:
                with self._request(missing, template, urgent=is_cancelled is None) as downloads:
                    self._wait_for(downloads, on_status, is_cancelled or (lambda: False))
                    for folder in missing:
                        if (wheel := self._store.lock_wheel(folder)) is None:
                            raise MachineError(f"Something deleted or damaged {folder} as soon as it was downloaded.")
                        by_folder[folder] = wheel
            wheels = [by_folder.pop(folder) for folder in pins]
            yield wheels, bool(missing)
        finally:
            for wheel in (*by_folder.values(), *wheels):
                wheel.release()

    def cancel_all(self) -> None:
        with self._changed:
            for download in self._wanted.values():
                download.stop.set()

    def wait_for_cancelled(self) -> None:
        """Wait until cancelled downloads have stopped, which frees the room that they reserved."""

        def only_wanted_are_running() -> bool:
            return self._running <= sum(download.started for download in self._wanted.values())

        with self._changed:
            self._changed.wait_for(only_wanted_are_running, _CANCEL_SECONDS)

    @contextlib.contextmanager
    def _request(self, pins: Mapping[Path, Pin], template: VenvTemplate, urgent: bool) -> Iterator[list[_Download]]:
        """Join or queue a download for each pin. A download is cancelled when its last waiter leaves."""
        with self._changed:
            if self._tasks.closing.is_set():
                raise Stopped
            downloads = []
            for folder, pin in pins.items():
                download = self._wanted.setdefault(folder, _Download(pin, folder, template))
                download.waiters += 1
                download.urgent |= urgent
                downloads.append(download)
        try:
            yield downloads
        finally:
            with self._changed:
                for download in downloads:
                    download.waiters -= 1
                    if not download.waiters:
                        download.stop.set()
                        self._forget(download)
                        if download.lock:
                            download.lock.release()

    def _wait_for(
        self, downloads: list[_Download], on_status: Callable[[str], None], is_cancelled: Callable[[], bool]
    ) -> None:
        reported: set[str] = set()
        while True:
            with self._changed:
                # Waiters start the downloads, because a thread inherits the priority of the thread that starts it.
                self._start_queued()
                if not all(download.finished for download in downloads):
                    self._changed.wait(_POLL_SECONDS)
                all_finished = all(download.finished for download in downloads)
            for download in downloads:
                if (status := download.status) and status not in reported:
                    reported.add(status)
                    on_status(status)
                if download.error:
                    raise download.error
            if all_finished:
                return
            if is_cancelled() or self._tasks.closing.is_set():
                raise Stopped

    def _start_queued(self) -> None:
        urgent_first = sorted(self._wanted.values(), key=lambda download: not download.urgent)
        for download in urgent_first:
            max_running = _MAX_RUNNING if download.urgent else _MAX_RUNNING_FOR_PREFETCH
            if not download.started and self._running < max_running:
                download.started = True
                self._running += 1
                self._tasks.start(functools.partial(self._run, download), low_priority=not download.urgent)

    def _run(self, download: _Download) -> None:
        def set_status(status: str) -> None:
            download.status = status

        lock = error = None
        try:
            lock = self._store.download(download.pin, download.folder, download.template, download.stop, set_status)
        except Exception as caught:  # The threads that wait for the download raise it.
            error = caught
        with self._changed:
            download.lock, download.error, download.finished = lock, error, True
            self._forget(download)
            if lock and not download.waiters:
                lock.release()
            self._running -= 1
            self._changed.notify_all()

    def _forget(self, download: _Download) -> None:
        if self._wanted.get(download.folder) is download:  # A new download may have replaced a cancelled one.
            del self._wanted[download.folder]
