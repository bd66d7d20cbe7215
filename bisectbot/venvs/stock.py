"""Venvs on loan."""

import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from pathlib import Path

from bisectbot.cache import inventory
from bisectbot.cache.budget import Budget, NoRoom
from bisectbot.cache.holds import make_public
from bisectbot.errors import MachineError, Untestable
from bisectbot.machine.pythons import Inherited, Python
from bisectbot.machine.workspace import cache_root, workspace
from bisectbot.options import Options
from bisectbot.timeline.once import Once
from bisectbot.venvs.bytecode import Bytecode
from bisectbot.venvs.crew import Crew
from bisectbot.venvs.downloads import Downloads
from bisectbot.venvs.entry import TREE
from bisectbot.venvs.exposure import exposing, quiet_since
from bisectbot.venvs.lock import Lock, Pin
from bisectbot.venvs.resolutions import Resolutions
from bisectbot.venvs.shelf import Shelf, Slot
from bisectbot.venvs.skeleton import make_skeleton, site_of
from bisectbot.venvs.store import Held, Store
from bisectbot.venvs.uv import Uv
from bisectbot.venvs.venv import Venv, added_files, checked_requires, layout_of, recipe_of
from bisectbot.words import count

Say = Callable[[str, str], None]
"""Takes a step and a detail."""
_ATTEMPTS = 4


class Stock:
    """Any thread may call any method."""

    def __init__(
        self, cache: Path, uv: Uv, options: Options, inherited: Inherited | None, extras: Mapping[str, str]
    ) -> None:
        self.uv = uv
        self._cache, self._inherited, self._extras = cache, inherited, extras
        self._exposure = cache / inventory.VENVS / ".exposed"
        self._timed = bool(options.metric)
        self._budget = Budget(cache, options.cache_limit)
        self._store = Store(cache, uv, self._budget)
        self._downloads = Downloads(self._store, uv.crew)
        self._shelf = Shelf(uv.work, uv.crew)
        self._skeleton = Once(functools.partial(make_skeleton, uv))
        self._bytecode = Once(self._open_bytecode)
        self._making: dict[Hashable, threading.Lock] = {}
        self._reading = threading.Lock()
        self._cramped = threading.Lock()
        """Held by a loan that found no room. Fetches give way to it."""
        self._fetching = Crew()
        self._settled = False

    @contextlib.contextmanager
    def lend(self, lock: Lock, say: Say, read_only: bool = False) -> Iterator[Venv]:
        """The lock's venv with its overlay, unchanged until the block ends. Raises `Untestable`.

        `read_only` promises that nothing in the block can change its files, which spares the next loan a check.
        """
        key = (lock.key, *sorted(lock.held.items()))
        with self._making.setdefault(key, threading.Lock()):
            slot = self._reuse(key) or self._make_somehow(key, lock, say)
        try:
            assert slot.venv
            with contextlib.nullcontext() if read_only else exposing(self._exposure):
                yield slot.venv
        finally:
            self._shelf.give_back(slot)

    def fetch(self, lock: Lock, unwanted: threading.Event) -> None:
        """Download ahead of need. It gives up once `unwanted` is set, and leaves any error to `lend`."""

        def giving_up() -> bool:
            return unwanted.is_set() or self._cramped.locked()

        with contextlib.suppress(Untestable, MachineError, OSError), self._fetching.busy():
            if giving_up():
                return
            skeleton = self._skeleton(lock.python)
            with self._downloads.holding(self._places(lock), skeleton, lambda _: None, giving_up) as (wheels, new):
                for wheel in wheels:
                    self._bytecode(lock.python).prepare(wheel.folder / TREE, wheel.entry.files)
            if new:
                self._budget.trim()

    def has(self, lock: Lock) -> bool:
        """Whether lending it would download nothing."""
        try:
            return all(folder.is_dir() for folder in self._places(lock))
        except (MachineError, OSError):
            return False

    def compile(self, venv: Venv, files: Collection[str], wait: bool = False) -> None:
        """Hear which files, from site-packages, a run imported, best in that order. The list is the repro's word.

        `wait` is for before a run whose time must not depend on how far the compiler has got.
        """
        if slot := self._shelf.holding(venv):
            site = site_of(slot.python)
            self._bytecode(slot.python).learn(slot.tree, (f"{site}/{file}" for file in files))
            if wait or self._timed:
                self._bytecode(slot.python).wait()

    def recipe(self, lock: Lock, folder: str) -> list[str]:
        return recipe_of(lock, folder, self._inherited, self.uv.index_flags)

    def close(self) -> None:
        self.uv.crew.closing.set()
        self._downloads.stop()
        self.uv.crew.wait()
        self._shelf.close()
        with contextlib.suppress(OSError):
            self._budget.trim()

    def _reuse(self, key: Hashable) -> Slot | None:
        if (slot := self._shelf.borrow(key)) and not slot.is_intact(quiet_since(self._exposure)):
            slot.key = None
            self._shelf.give_back(slot)
            return None
        return slot

    def _make_somehow(self, key: Hashable, lock: Lock, say: Say) -> Slot:
        with contextlib.suppress(NoRoom):
            return self._make(key, lock, say)
        with self._cramped:
            self._fetching.wait()
            while True:
                self._downloads.wait_for_stopped()
                with contextlib.suppress(NoRoom):
                    return self._make(key, lock, say)
                if not self._shelf.clear_idle():
                    break
            self._downloads.wait_for_stopped()
            self._budget.hopeful = True
            try:
                return self._make(key, lock, say)
            finally:
                self._budget.hopeful = False

    def _make(self, key: Hashable, lock: Lock, say: Say) -> Slot:
        if lock.overlays:
            say("overlay", count(len(lock.overlaid_files), "file"))
        else:
            say("install", "")
        with self._reading:  # One git process serves all overlays.
            added = added_files(lock, self._inherited, self._extras)
        skeleton, places = self._skeleton(lock.python), self._places(lock)
        for _ in range(_ATTEMPTS):
            with self._downloads.holding(places, skeleton, lambda what: say("download", what)) as (wheels, new):
                if new or not self._settled:
                    self._budget.settle(f"a venv of {count(len(wheels), 'package')}")
                    self._settled = True
                if slot := self._assemble(lock, dict(zip(places.values(), wheels, strict=True)), added):
                    slot.take_wheels(wheels)
                    slot.key = key
                    return slot
        raise MachineError(f"Something keeps changing the files in {self._cache}. Try another --cache-dir.")

    def _assemble(self, lock: Lock, wheels: Mapping[Pin, Held], added: Mapping[str, bytes | None]) -> Slot | None:
        """None if the venv or a wheel had been tampered with. What was is gone by then."""
        entries = {pin.name: wheel.entry for pin, wheel in wheels.items()}
        requires = checked_requires(lock, entries)
        skeleton, bytecode = self._skeleton(lock.python), self._bytecode(lock.python)
        with self.uv.crew.working(), contextlib.ExitStack() as failed:
            slot = self._shelf.vacant(lock.python, bytecode.cache_tag, {wheel.folder for wheel in wheels.values()})
            failed.callback(self._shelf.give_back, slot)
            root = slot.tree.root
            with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError):
                new = slot.tree.arrange(layout_of(root, skeleton, list(wheels.values()), added))
                if slot.is_intact(quiet_since(self._exposure), new):
                    bytecode.furnish(slot.tree, new)
                    origins = {name: entries[name].origin for name in lock.pins}
                    slot.venv = Venv(root, root / skeleton.site, requires, origins, skeleton.interpreter)
                    failed.pop_all()
                    return slot
            for wheel in wheels.values():
                wheel.discard_if_damaged()
        return None

    def _places(self, lock: Lock) -> dict[Path, Pin]:
        pins = [lock.pins[name] for name in sorted(lock.pins)]
        return dict(zip(self._store.places(pins, lock.python), pins, strict=True))

    def _open_bytecode(self, python: Python) -> Bytecode:
        return Bytecode(self._cache, self.uv.work, self._skeleton(python).interpreter, self.uv.crew, self._budget)


@contextlib.contextmanager
def open_stock(
    options: Options, pypi_url: str | None, inherited: Inherited | None, extras: Mapping[str, str]
) -> Iterator[Stock]:
    """`extras` are files to add to each site-packages, by name."""
    cache = cache_root(options.cache_dir).resolve()
    inventory.mark_old_uv(cache)
    inventory.clear_leftovers(cache)
    for name in (inventory.RESOLUTIONS, inventory.VENVS):
        make_public(cache / name)
    with workspace(cache / inventory.VENVS) as work:
        (work / "private").mkdir(0o700)  # uv's cache may hold a mirror's password.
        resolutions = Resolutions(cache / inventory.RESOLUTIONS, pypi_url, options.find_links)
        uv = Uv(work / "private" / "uv", work, pypi_url, options.find_links, Crew(), resolutions)
        with contextlib.closing(Stock(cache, uv, options, inherited, extras)) as stock:
            yield stock
