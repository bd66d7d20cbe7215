"""A pool of reusable venvs. It downloads an environment's wheels, and links them into a venv for the caller to use."""

import contextlib
import functools
import threading
from collections.abc import Collection, Hashable, Iterator, Mapping
from pathlib import Path

from bisectbot.environments import cache_contents
from bisectbot.environments.background import BackgroundTasks
from bisectbot.environments.bytecode import BytecodeCache
from bisectbot.environments.cache_limit import CacheLimit, NoRoom
from bisectbot.environments.downloads import Downloads
from bisectbot.environments.environment import Environment, Pin
from bisectbot.environments.idle_venvs import IdleVenvs, PooledVenv
from bisectbot.environments.resolution_cache import ResolutionCache
from bisectbot.environments.store_entry import TREE
from bisectbot.environments.uv import Uv
from bisectbot.environments.venv import Venv, checked_dependencies, layout_of, site_overrides
from bisectbot.environments.venv_template import make_template, site_of
from bisectbot.environments.wheel_store import LockedWheel, WheelStore
from bisectbot.environments.writable_use import writable_use, write_token
from bisectbot.errors import MachineError, Untestable
from bisectbot.options import Options
from bisectbot.progress import OnProgress
from bisectbot.system.files import cache_root, make_public, temporary_folder
from bisectbot.system.memo import Memo
from bisectbot.system.pythons import Inherited, Python
from bisectbot.text import count

_MAX_ASSEMBLY_ATTEMPTS = 4


class VenvPool:
    """Any thread may call any method."""

    def __init__(
        self, cache: Path, uv: Uv, options: Options, inherited: Inherited | None, extra_files: Mapping[str, str]
    ) -> None:
        self.uv = uv
        self._cache, self._inherited, self._extra_files = cache, inherited, extra_files
        self._write_marker = cache / cache_contents.VENVS / ".exposed"
        self._runs_are_timed = bool(options.metric)
        self._limit = CacheLimit(cache, options.cache_limit)
        self._limit_was_enforced = False
        self._store = WheelStore(cache, uv, self._limit)
        self._downloads = Downloads(self._store, uv.tasks)
        self._prefetches = BackgroundTasks()
        self._venvs = IdleVenvs(uv.work, uv.tasks)
        self._template = Memo(functools.partial(make_template, uv))
        self._bytecode = Memo(self._open_bytecode_cache)
        self._creation_locks: Memo[Hashable, threading.Lock] = Memo()
        """These make threads that need the same environment share one venv."""
        self._overlay_lock = threading.Lock()
        self._short_of_room = threading.Lock()
        """A thread holds this while it makes room for its venv. Prefetches are cancelled meanwhile."""

    @contextlib.contextmanager
    def acquire(self, environment: Environment, on_progress: OnProgress, read_only: bool = False) -> Iterator[Venv]:
        """A venv for the environment, which the pool leaves alone until the block ends. Raises `Untestable`.

        `read_only` promises that nothing in the block can write to the venv, so the next user need not check its files.
        """
        key = (environment.key, *sorted(environment.held.items()))
        with self._creation_locks.get(key, threading.Lock):
            pooled = self._reuse(key) or self._create_making_room(key, environment, on_progress)
        try:
            assert pooled.venv
            with contextlib.nullcontext() if read_only else writable_use(self._write_marker):
                yield pooled.venv
        finally:
            self._venvs.release(pooled)

    def fetch(self, environment: Environment, cancel: threading.Event) -> None:
        """Prefetch the environment's wheels, until `cancel` is set. Errors are left for `acquire` to report."""

        def is_cancelled() -> bool:
            return cancel.is_set() or self._short_of_room.locked()

        with contextlib.suppress(Untestable, MachineError, OSError), self._prefetches.tracked():
            if is_cancelled():
                return
            template, pins = self._template(environment.python), self._pins_by_folder(environment)
            with self._downloads.locked_wheels(pins, template, lambda _: None, is_cancelled) as (wheels, downloaded):
                for wheel in wheels:
                    self._bytecode(environment.python).precompile(wheel.folder / TREE, wheel.entry.files)
            if downloaded:
                self._limit.trim()

    def has(self, environment: Environment) -> bool:
        """Whether all the environment's wheels are already in the store."""
        try:
            return all(folder.is_dir() for folder in self._pins_by_folder(environment))
        except (MachineError, OSError):
            return False

    def compile(self, venv: Venv, files: Collection[str], wait: bool = False) -> None:
        """Start compiling the files that a run imported, given in the order of import and relative to site-packages.

        The list comes from the repro's process, so any path that is not a source in the venv is ignored. Pass `wait`
        before a run whose duration must not depend on how far the compiler has got.
        """
        if pooled := self._venvs.find(venv):
            bytecode, site = self._bytecode(pooled.python), site_of(pooled.python)
            bytecode.compile_imported(pooled.tree, (f"{site}/{file}" for file in files))
            if wait or self._runs_are_timed:
                bytecode.wait()

    def close(self) -> None:
        self.uv.tasks.closing.set()
        self._downloads.cancel_all()
        self.uv.tasks.wait()
        self._venvs.close()
        with contextlib.suppress(OSError):
            self._limit.trim()

    def _reuse(self, key: Hashable) -> PooledVenv | None:
        """An existing venv for this key, unless a run has changed its files."""
        pooled = self._venvs.acquire_existing(key)
        if pooled and not pooled.is_intact(write_token(self._write_marker)):
            pooled.key = None
            self._venvs.release(pooled)
            return None
        return pooled

    def _create_making_room(self, key: Hashable, environment: Environment, on_progress: OnProgress) -> PooledVenv:
        """If the cache is too full, cancel prefetches, then remove idle venvs, and then try an optimistic download."""
        with contextlib.suppress(NoRoom):
            return self._create(key, environment, on_progress)
        with self._short_of_room:
            self._prefetches.wait()
            while True:
                self._downloads.wait_for_cancelled()
                with contextlib.suppress(NoRoom):
                    return self._create(key, environment, on_progress)
                if not self._venvs.remove_idle():
                    break
            self._downloads.wait_for_cancelled()
            self._limit.optimistic = True
            try:
                return self._create(key, environment, on_progress)
            finally:
                self._limit.optimistic = False

    def _create(self, key: Hashable, environment: Environment, on_progress: OnProgress) -> PooledVenv:
        if environment.overlays:
            on_progress("overlay", count(len(environment.overlaid_files), "file"))
        else:
            on_progress("install", "")
        with self._overlay_lock:  # All overlays read their files from one git process.
            overrides = site_overrides(environment, self._inherited, self._extra_files)
        template, pins = self._template(environment.python), self._pins_by_folder(environment)
        on_status = functools.partial(on_progress, "download")
        for _ in range(_MAX_ASSEMBLY_ATTEMPTS):
            with self._downloads.locked_wheels(pins, template, on_status) as (wheels, downloaded):
                if downloaded or not self._limit_was_enforced:
                    self._limit.enforce(f"a venv of {count(len(wheels), 'package')}")
                    self._limit_was_enforced = True
                wheels_by_name = {pin.name: wheel for pin, wheel in zip(pins.values(), wheels, strict=True)}
                if pooled := self._assemble(environment, wheels_by_name, overrides):
                    pooled.take_wheels(wheels)
                    pooled.key = key
                    return pooled
        raise MachineError(f"Something keeps changing the files in {self._cache}. Try another --cache-dir.")

    def _assemble(
        self, environment: Environment, wheels: Mapping[str, LockedWheel], overrides: Mapping[str, bytes | None]
    ) -> PooledVenv | None:
        """Link the wheels into a venv. If that venv or a wheel turns out to be damaged, remove it and return None."""
        entries = {name: wheel.entry for name, wheel in wheels.items()}
        dependencies = checked_dependencies(environment, entries)
        origins = {name: entries[name].origin for name in environment.pins}
        template, bytecode = self._template(environment.python), self._bytecode(environment.python)
        wheel_folders = {wheel.folder for wheel in wheels.values()}
        with self.uv.tasks.heavy_work(), contextlib.ExitStack() as on_failure:
            pooled = self._venvs.acquire_to_convert(environment.python, bytecode.cache_tag, wheel_folders)
            on_failure.callback(self._venvs.release, pooled)
            root = pooled.tree.root
            # These errors mean that something added, removed or replaced a file in the venv or the store.
            with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError):
                new_paths = pooled.tree.arrange(layout_of(root, template, list(wheels.values()), overrides))
                if pooled.is_intact(write_token(self._write_marker), new_paths):
                    bytecode.populate(pooled.tree, new_paths)
                    pooled.venv = Venv(root, root / template.site, dependencies, origins, template.interpreter)
                    on_failure.pop_all()
                    return pooled
            for wheel in wheels.values():
                wheel.remove_if_damaged()
        return None

    def _pins_by_folder(self, environment: Environment) -> dict[Path, Pin]:
        """The pins are sorted by name, which decides the winner when two wheels have the same file."""
        pins = [environment.pins[name] for name in sorted(environment.pins)]
        return self._store.folders_for(pins, environment.python)

    def _open_bytecode_cache(self, python: Python) -> BytecodeCache:
        interpreter = self._template(python).interpreter
        return BytecodeCache(self._cache, self.uv.work, interpreter, self.uv.tasks, self._limit)


@contextlib.contextmanager
def open_venv_pool(
    options: Options, pypi_url: str | None, inherited: Inherited | None, extra_files: Mapping[str, str]
) -> Iterator[VenvPool]:
    """`extra_files` gives the name and text of files to add to every venv's site-packages."""
    cache = cache_root(options.cache_dir).resolve()
    cache_contents.clear_leftovers(cache)
    for name in (cache_contents.RESOLUTIONS, cache_contents.VENVS):
        make_public(cache / name)
    with temporary_folder(cache / cache_contents.VENVS) as work:
        (work / "private").mkdir(0o700)  # uv's cache may hold a mirror's password.
        resolutions = ResolutionCache(cache / cache_contents.RESOLUTIONS, pypi_url, options.find_links)
        uv = Uv(work / "private" / "uv", work, pypi_url, options.find_links, BackgroundTasks(), resolutions)
        with contextlib.closing(VenvPool(cache, uv, options, inherited, extra_files)) as pool:
            yield pool
