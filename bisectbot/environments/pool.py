"""Venvs on loan."""

import contextlib
import functools
import threading
from collections.abc import Collection, Hashable, Iterator, Mapping
from pathlib import Path

from bisectbot.environments import cache_contents
from bisectbot.environments.background import BackgroundTasks
from bisectbot.environments.bytecode import Bytecode
from bisectbot.environments.cache_limit import CacheLimit, NoRoom
from bisectbot.environments.downloads import Downloads
from bisectbot.environments.environment import Environment, Pin
from bisectbot.environments.idle_venvs import IdleVenvs, PooledVenv
from bisectbot.environments.resolution_cache import ResolutionCache
from bisectbot.environments.store_entry import TREE
from bisectbot.environments.uv import Uv
from bisectbot.environments.venv import Venv, added_files, checked_requires, layout_of, recipe_of
from bisectbot.environments.venv_template import make_template, site_of
from bisectbot.environments.wheel_store import LockedWheel, WheelStore
from bisectbot.environments.writable_use import exposing, quiet_since
from bisectbot.errors import MachineError, Untestable
from bisectbot.options import Options
from bisectbot.progress import OnProgress
from bisectbot.system.files import cache_root, make_public, temporary_folder
from bisectbot.system.memo import Memo
from bisectbot.system.pythons import Inherited, Python
from bisectbot.text import count

_ATTEMPTS = 4


class VenvPool:
    """Any thread may call any method."""

    def __init__(
        self, cache: Path, uv: Uv, options: Options, inherited: Inherited | None, extras: Mapping[str, str]
    ) -> None:
        self.uv = uv
        self._cache, self._inherited, self._extras = cache, inherited, extras
        self._exposure = cache / cache_contents.VENVS / ".exposed"
        self._timed = bool(options.metric)
        self._budget = CacheLimit(cache, options.cache_limit)
        self._store = WheelStore(cache, uv, self._budget)
        self._downloads = Downloads(self._store, uv.crew)
        self._shelf = IdleVenvs(uv.work, uv.crew)
        self._skeleton = Memo(functools.partial(make_template, uv))
        self._bytecode = Memo(self._open_bytecode)
        self._making: dict[Hashable, threading.Lock] = {}
        self._reading = threading.Lock()
        self._cramped = threading.Lock()
        """Held by a loan that found no room. Fetches give way to it."""
        self._fetching = BackgroundTasks()
        self._settled = False

    @contextlib.contextmanager
    def acquire(self, lock: Environment, say: OnProgress, read_only: bool = False) -> Iterator[Venv]:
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

    def fetch(self, lock: Environment, unwanted: threading.Event) -> None:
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

    def has(self, lock: Environment) -> bool:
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

    def recipe(self, lock: Environment, folder: str) -> list[str]:
        return recipe_of(lock, folder, self._inherited, self.uv.index_flags)

    def close(self) -> None:
        self.uv.crew.closing.set()
        self._downloads.stop()
        self.uv.crew.wait()
        self._shelf.close()
        with contextlib.suppress(OSError):
            self._budget.trim()

    def _reuse(self, key: Hashable) -> PooledVenv | None:
        if (slot := self._shelf.borrow(key)) and not slot.is_intact(quiet_since(self._exposure)):
            slot.key = None
            self._shelf.give_back(slot)
            return None
        return slot

    def _make_somehow(self, key: Hashable, lock: Environment, say: OnProgress) -> PooledVenv:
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

    def _make(self, key: Hashable, lock: Environment, say: OnProgress) -> PooledVenv:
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

    def _assemble(
        self, lock: Environment, wheels: Mapping[Pin, LockedWheel], added: Mapping[str, bytes | None]
    ) -> PooledVenv | None:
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

    def _places(self, lock: Environment) -> dict[Path, Pin]:
        pins = [lock.pins[name] for name in sorted(lock.pins)]
        return dict(zip(self._store.places(pins, lock.python), pins, strict=True))

    def _open_bytecode(self, python: Python) -> Bytecode:
        return Bytecode(self._cache, self.uv.work, self._skeleton(python).interpreter, self.uv.crew, self._budget)


@contextlib.contextmanager
def open_venv_pool(
    options: Options, pypi_url: str | None, inherited: Inherited | None, extras: Mapping[str, str]
) -> Iterator[VenvPool]:
    """`extras` are files to add to each site-packages, by name."""
    cache = cache_root(options.cache_dir).resolve()
    cache_contents.mark_old_uv(cache)
    cache_contents.clear_leftovers(cache)
    for name in (cache_contents.RESOLUTIONS, cache_contents.VENVS):
        make_public(cache / name)
    with temporary_folder(cache / cache_contents.VENVS) as work:
        (work / "private").mkdir(0o700)  # uv's cache may hold a mirror's password.
        resolutions = ResolutionCache(cache / cache_contents.RESOLUTIONS, pypi_url, options.find_links)
        uv = Uv(work / "private" / "uv", work, pypi_url, options.find_links, BackgroundTasks(), resolutions)
        with contextlib.closing(VenvPool(cache, uv, options, inherited, extras)) as stock:
            yield stock
