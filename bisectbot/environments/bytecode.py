"""Compiles the modules that runs import, in the background, and links the bytecode into every venv with that source.

Bytecode is stored by the hash of its source. Only the base interpreter writes it, after checking that hash, so neither
a wheel nor a repro can plant bytecode for another run.
"""

import contextlib
import marshal
import os
import re
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

from bisectbot.environments import bytecode_compiler
from bisectbot.environments.cache_contents import BYTECODE
from bisectbot.environments.cache_limit import CacheLimit
from bisectbot.environments.file_stamps import FileStamp, stamp_of
from bisectbot.environments.uv import Uv
from bisectbot.environments.venv_tree import VenvTree
from bisectbot.errors import MachineError
from bisectbot.system.background_threads import in_background
from bisectbot.system.files import make_public
from bisectbot.system.process import Cancelled, bare_environment, run_tree

FORMAT = 1
_BATCH_SIZE, _BATCH_SECONDS = 150, 120


class BytecodeCache:
    """The bytecode for one interpreter. Source paths are relative to a venv's root."""

    def __init__(self, cache: Path, uv: Uv, interpreter: Path, limit: CacheLimit) -> None:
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
        spare_cores = len(os.sched_getaffinity(0)) - 1  # One core is left for the repro.
        self._slots = threading.Semaphore(min(max(spare_cores, 1), 4))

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

    def wait(self) -> None:
        wait(list(self._batches))

    def _start(self, sources: Mapping[str, FileStamp]) -> None:
        """`sources` are absolute paths. The caller holds the mutex."""
        jobs = []
        for location, stamp in sources.items():
            if stamp.digest not in self._started_digests and stamp.digest not in self._stored_digests:
                self._started_digests.add(stamp.digest)
                jobs.append((stamp.digest, stamp.mtime, location))
        for first in range(0, len(jobs), _BATCH_SIZE):
            compile_batch = partial(self._compile, jobs[first : first + _BATCH_SIZE])
            self._batches.append(in_background(compile_batch, low_priority=True))

    def _compile(self, jobs: list[tuple[str, int, str]]) -> None:
        """Bytecode only saves time, so errors are ignored. The next install will meet them too, and report them."""
        with self._slots, contextlib.suppress(OSError, MachineError, Cancelled), self._tasks.heavy_work():
            make_public(self._folder)
            with tempfile.TemporaryDirectory(prefix="compile-", dir=self._work) as name:
                Path(name, "jobs").write_bytes(marshal.dumps(jobs, 4))  # Every Python 3.8 and later reads version 4.
                command, stop = [*self._command, "jobs"], self._tasks.closing
                run_tree(command, Path(name), bare_environment(), lambda _: None, _BATCH_SECONDS, stop=stop)
                self._limit.record_write(sum(map(self._store, list(Path(name).glob("*.pyc")))))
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
