"""Getting a lock's wheels into the store, side by side. Each is downloaded once, however many want it."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bisectbot.environments.background import BackgroundTasks, Stopped
from bisectbot.environments.environment import Pin
from bisectbot.environments.venv_template import VenvTemplate
from bisectbot.environments.wheel_store import LockedWheel, WheelStore
from bisectbot.errors import MachineError
from bisectbot.system.locks import FileLock

_AT_ONCE, _AHEAD_AT_ONCE = 8, 3
_POLL_SECONDS = 0.05


@dataclass
class _Download:
    pin: Pin
    folder: Path
    skeleton: VenvTemplate
    wanted_by: int = 0
    urgent: bool = False
    started: bool = False
    ended: bool = False
    stop: threading.Event = field(default_factory=threading.Event)
    news: str = ""
    hold: FileLock | None = None
    error: Exception | None = None


class Downloads:
    def __init__(self, store: WheelStore, crew: BackgroundTasks) -> None:
        self._store, self._crew = store, crew
        self._all: dict[Path, _Download] = {}
        self._running = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def holding(
        self,
        pins: dict[Path, Pin],
        skeleton: VenvTemplate,
        say: Callable[[str], None],
        unwanted: Callable[[], bool] | None = None,
    ) -> Iterator[tuple[list[LockedWheel], bool]]:
        """The entries, and whether any is new. They are released unless the block takes them out of the list.

        With `unwanted`, the downloads give way to others.
        """
        found: dict[Path, LockedWheel] = {}
        ordered: list[LockedWheel] = []
        try:
            found |= {folder: held for folder in pins if (held := self._store.hold(folder))}
            if missing := {folder: pin for folder, pin in pins.items() if folder not in found}:
                with self._wanting(missing, skeleton, urgent=unwanted is None) as downloads:
                    self._await(downloads, say, unwanted or (lambda: False))
                    for folder in missing:
                        if (held := self._store.hold(folder)) is None:
                            raise MachineError(f"Something deleted or damaged {folder} as soon as it was made.")
                        found[folder] = held
            ordered = [found.pop(folder) for folder in pins]
            yield ordered, bool(missing)
        finally:
            for held in (*found.values(), *ordered):
                held.release()

    def stop(self) -> None:
        with self._changed:
            for download in self._all.values():
                download.stop.set()

    def wait_for_stopped(self) -> None:
        """Until abandoned downloads have given up their room."""
        with self._changed:
            self._changed.wait_for(lambda: self._running <= sum(one.started for one in self._all.values()), 10)

    @contextlib.contextmanager
    def _wanting(self, pins: dict[Path, Pin], skeleton: VenvTemplate, urgent: bool) -> Iterator[list[_Download]]:
        with self._changed:
            if self._crew.closing.is_set():
                raise Stopped
            downloads = [self._all.setdefault(folder, _Download(pin, folder, skeleton)) for folder, pin in pins.items()]
            for download in downloads:
                download.wanted_by += 1
                download.urgent |= urgent
        try:
            yield downloads
        finally:
            with self._changed:
                for download in downloads:
                    download.wanted_by -= 1
                    if not download.wanted_by:
                        download.stop.set()
                        self._forget(download)
                        if download.hold:
                            download.hold.release()

    def _await(self, downloads: list[_Download], say: Callable[[str], None], unwanted: Callable[[], bool]) -> None:
        said = {""}
        while True:
            with self._changed:
                self._start_more()  # From here, as a thread inherits the priority of the one that starts it.
                if not all(one.ended for one in downloads):
                    self._changed.wait(_POLL_SECONDS)
                done = all(one.ended for one in downloads)
            for download in downloads:
                if (news := download.news) not in said:
                    said.add(news)
                    say(news)
                if download.error:
                    raise download.error
            if done:
                return
            if unwanted() or self._crew.closing.is_set():
                raise Stopped

    def _start_more(self) -> None:
        for download in sorted(self._all.values(), key=lambda one: not one.urgent):
            if not download.started and self._running < (_AT_ONCE if download.urgent else _AHEAD_AT_ONCE):
                download.started = True
                self._running += 1
                self._crew.start(functools.partial(self._run, download), humble=not download.urgent)

    def _run(self, download: _Download) -> None:
        def tell(news: str) -> None:
            download.news = news

        hold = error = None
        try:
            hold = self._store.download(download.pin, download.folder, download.skeleton, download.stop, tell)
        except Exception as caught:  # Those who wait for it raise it.
            error = caught
        with self._changed:
            download.hold, download.error, download.ended = hold, error, True
            self._forget(download)
            if hold and not download.wanted_by:
                hold.release()
            self._running -= 1
            self._changed.notify_all()

    def _forget(self, download: _Download) -> None:
        if self._all.get(download.folder) is download:
            del self._all[download.folder]
