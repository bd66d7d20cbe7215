"""Compiles the modules that runs import, in the background, and links the bytecode into every venv with that source.

Bytecode is stored by the hash of its source. Only the base interpreter writes it, after checking that hash, so neither
a wheel nor a repro can plant bytecode for another run.
"""

import contextlib
import marshal
import math
import os
import re
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

from bisectbot.environments import bytecode_compiler, bytecode_loader
from bisectbot.environments.cache_contents import BYTECODE
from bisectbot.environments.cache_limit import CacheLimit
from bisectbot.environments.file_stamps import FileStamp, digest_of, stamp_of
from bisectbot.environments.uv import Uv
from bisectbot.environments.venv_tree import VenvTree
from bisectbot.errors import MachineError
from bisectbot.system.background_threads import in_background
from bisectbot.system.files import make_public
from bisectbot.system.process import Cancelled, bare_environment, run_tree, usable_cores
from bisectbot.system.pythons import Inherited

FORMAT = 1
_BATCH_SIZE, _BATCH_SECONDS = 150, 120
_Jobs = list[tuple[str, int, str]]  # As `bytecode_compiler.py` reads them.


class BytecodeCache:
    """The bytecode for one interpreter. Source paths are relative to a venv's root."""

    def __init__(self, cache: Path, uv: Uv, interpreter: Path, limit: CacheLimit, inherited: Inherited | None) -> None:
        self._work, self._tasks, self._limit = uv.work, uv.tasks, limit
        self._command = [str(interpreter), "-I", "-S", bytecode_compiler.__file__]
        output = subprocess.run(self._command, env=bare_environment(), capture_output=True, text=True, check=False)
        if not (match := re.fullmatch(r"([\w-]+) ([0-9a-f]+)\n", output.stdout)):
            raise MachineError(f"{interpreter} does not start.")
        self.cache_tag, magic_number = match[1], match[2]
        self._folder = cache / BYTECODE / f"{FORMAT}-{self.cache_tag}-{magic_number}"
        self._stored_digests = {file.stem for file in self._folder.glob("*.pyc")}
        self._started_digests: set[str] = set()
        """These are being compiled, or cannot be."""
        self._imported_paths: dict[str, None] = {}
        self._trees: weakref.WeakSet[VenvTree] = weakref.WeakSet()
        self._batches: list[Future[None]] = []
        self._mutex = threading.Lock()
        self._slots = threading.Semaphore(min(math.ceil(usable_cores()), 16))
        self._inherited_sites = tuple(f"{site}/" for site in inherited.sites) if inherited else ()
        self._inherited_sources: set[str] = set()
        self.inherited_folder: Path | None = None
        """Holds bytecode by the path of its source. A sandboxed repro may read it."""
        self.site_files: dict[str, bytes] = {}
        """These make a venv use that folder."""
        if inherited:
            # Images give their files fixed mtimes, so those cannot tell two versions at one path apart.
            identity = digest_of(repr([inherited.sites, inherited.packages]).encode())
            self.inherited_folder = Path(f"{self._folder}-{identity[:12]}")
            make_public(self.inherited_folder)
            arguments = f"{str(self.inherited_folder)!a}, {self._inherited_sites!a}"
            self.site_files = {
                "_bisectbot_bytecode.py": Path(bytecode_loader.__file__).read_bytes(),
                "_bisectbot_bytecode.pth": f"import _bisectbot_bytecode as b; b.install({arguments})\n".encode(),
            }

    def populate(self, tree: VenvTree, new_paths: set[str]) -> None:
        """Link the stored bytecode for a venv's new files, and start compiling those that other builds imported."""
        with tree.mutex:
            sources = [path for path in new_paths if path.endswith(".py")]
            stored = [path for path in sources if tree.files[path].digest in self._stored_digests]
            linked = [path for path in stored if self._link_into(tree, path)]
        with self._mutex:
            self._trees.add(tree)
            self._imported_paths |= dict.fromkeys(linked)
            likely_imports = [path for path in self._imported_paths if path in new_paths]
        self.compile_imported(tree, likely_imports)

    def compile_imported(self, tree: VenvTree, paths: Iterable[str]) -> None:
        with tree.mutex:
            imported = [path for path in paths if path.endswith(".py") and path in tree.files]
            uncompiled = [path for path in imported if not tree.has_bytecode(path) and not self._link_into(tree, path)]
            sources = {tree.source_of(path): tree.files[path] for path in uncompiled}
        with self._mutex:
            self._imported_paths |= dict.fromkeys(imported)
            self._start(sources)

    def precompile(self, folder: Path, files: Mapping[str, FileStamp]) -> None:
        """Start compiling a wheel that is in no venv yet. Only the files that other builds imported are compiled."""
        with self._mutex:
            self._start({f"{folder}/{path}": files[path] for path in self._imported_paths if path in files})

    def compile_inherited(self, paths: Iterable[str]) -> None:
        """`paths` are absolute. Any that lies outside the inherited packages is ignored."""
        sources = {path for path in paths if path.startswith(self._inherited_sites) and "/../" not in path}
        with self._mutex:
            jobs = [("", 0, path) for path in sorted(sources - self._inherited_sources)]
            self._inherited_sources |= sources
            self._start_batches(partial(self._run_compiler, store=self._store_inherited), jobs)

    def wait(self) -> None:
        wait(list(self._batches))

    def _start(self, sources: Mapping[str, FileStamp]) -> None:
        """`sources` are absolute paths. The caller holds the mutex."""
        jobs = []
        for location, stamp in sources.items():
            if stamp.digest not in self._started_digests and stamp.digest not in self._stored_digests:
                self._started_digests.add(stamp.digest)
                jobs.append((stamp.digest, stamp.mtime, location))
        self._start_batches(self._compile, jobs)

    def _start_batches(self, compile_batch: Callable[[_Jobs], None], jobs: _Jobs) -> None:
        for first in range(0, len(jobs), _BATCH_SIZE):
            batch = jobs[first : first + _BATCH_SIZE]
            self._batches.append(in_background(partial(compile_batch, batch), low_priority=True))

    def _run_compiler(self, jobs: _Jobs, store: Callable[[Path], int]) -> None:
        """Bytecode only saves time, so errors are ignored. The next install will meet them too, and report them."""
        with self._slots, contextlib.suppress(OSError, MachineError, Cancelled), self._tasks.heavy_work():
            make_public(self._folder)
            with tempfile.TemporaryDirectory(prefix="compile-", dir=self._work) as name:
                Path(name, "jobs").write_bytes(marshal.dumps(jobs, 4))  # Every Python 3.8 and later reads version 4.
                command, stop = [*self._command, "jobs"], self._tasks.closing
                run_tree(command, Path(name), bare_environment(), lambda _: None, _BATCH_SECONDS, stop=stop)
                self._limit.record_write(sum(map(store, list(Path(name).glob("*.pyc")))))

    def _compile(self, jobs: _Jobs) -> None:
        self._run_compiler(jobs, self._store)
        with self._mutex:
            # A source that was removed meanwhile may be tried again.
            done = {digest for digest, _, path in jobs if digest in self._stored_digests or not Path(path).exists()}
            self._started_digests -= done
            trees, paths = list(self._trees), list(self._imported_paths)
        for tree in trees:
            with tree.mutex:
                for path in paths:
                    if path in tree.files and tree.files[path].digest in done and not tree.has_bytecode(path):
                        self._link_into(tree, path)

    def _store(self, compiled: Path) -> int:
        """Move a compiled file into the cache, and return the bytes that it takes on disk."""
        status = compiled.stat()
        stamp_of(compiled.stem, status.st_size).apply(compiled)
        compiled.rename(self._folder / compiled.name)
        self._stored_digests.add(compiled.stem)
        return status.st_size + status.st_blksize

    def _store_inherited(self, compiled: Path) -> int:
        assert self.inherited_folder
        compiled.chmod(0o644)
        return compiled.rename(self.inherited_folder / compiled.name).stat().st_blocks * 512

    def _link_into(self, tree: VenvTree, path: str) -> bool:
        """Link the stored bytecode for a source. Returns False if there is none. Damaged bytecode is deleted."""
        digest = tree.files[path].digest
        file = f"{self._folder}/{digest}.pyc"
        with contextlib.suppress(OSError):
            status = os.stat(file)  # noqa: PTH116 (pathlib doubles the time)
            stamp = stamp_of(digest, status.st_size)
            if stamp.matches(status):
                tree.add_bytecode(path, file, stamp)
                return True
            Path(file).unlink()
        self._stored_digests.discard(digest)
        return False
