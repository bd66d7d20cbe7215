"""Compiles the modules that runs import, in the background, and links the bytecode into every venv with that source.

Bytecode is stored by the hash of its source. Only the base interpreter writes it, after checking that hash, so neither
a wheel nor a repro can plant bytecode for another run.
"""

import contextlib
import json
import math
import os
import re
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from bisectbot.environments import bytecode_compiler
from bisectbot.environments.background import BackgroundTasks
from bisectbot.environments.cache_contents import BYTECODE
from bisectbot.environments.cache_limit import CacheLimit
from bisectbot.environments.file_stamps import FileStamp, stamp_of
from bisectbot.environments.venv_tree import VenvTree
from bisectbot.errors import MachineError
from bisectbot.system.files import make_public
from bisectbot.system.process import Cancelled, bare_environment, run_tree

FORMAT = 1
_BATCH_SIZE = 200
_BATCH_SECONDS = 120
_MAX_WORKERS = 4
_BLOCK_BYTES = 4096


class _Source(NamedTuple):
    """A file to compile, as `bytecode_compiler` reads it."""

    digest: str
    mtime: int
    location: str


class BytecodeCache:
    """The bytecode for one interpreter. Source paths are relative to a venv's root."""

    def __init__(self, cache: Path, work: Path, interpreter: Path, tasks: BackgroundTasks, limit: CacheLimit) -> None:
        self._work, self._tasks, self._limit = work, tasks, limit
        self._command = [str(interpreter), "-I", "-S", bytecode_compiler.__file__]
        self._env = bare_environment()
        output = subprocess.run(self._command, env=self._env, capture_output=True, text=True, check=False).stdout
        if not (match := re.fullmatch(r"([\w-]+) ([0-9a-f]+)\n", output)):
            raise MachineError(f"{interpreter} does not start.")
        self.cache_tag, magic_number = match[1], match[2]
        self._folder = cache / BYTECODE / f"{FORMAT}-{self.cache_tag}-{magic_number}"
        names = os.listdir(self._folder) if self._folder.is_dir() else []  # noqa: PTH208
        self._stored_digests = {name.removesuffix(".pyc") for name in names}
        self._failed_digests: set[str] = set()
        self._imported_paths: dict[str, None] = {}
        """The paths that some run has imported, in the order of import."""
        self._pending_paths: dict[str, set[str]] = {}
        """For each digest that is queued or being compiled, the paths that have this source."""
        self._trees: weakref.WeakValueDictionary[Path, VenvTree] = weakref.WeakValueDictionary()
        self._queue: list[_Source] = []
        self._workers = 0
        self._changed = threading.Condition()

    def populate(self, tree: VenvTree, new_paths: set[str]) -> None:
        """Link the stored bytecode for a venv's new files, and start compiling those that other builds imported."""
        with tree.mutex:
            sources = [path for path in new_paths if path.endswith(".py")]
            stored = [path for path in sources if tree.files[path].digest in self._stored_digests]
            linked = [path for path in stored if self._link_into(tree, path)]
        with self._changed:
            self._trees[tree.root] = tree
            self._imported_paths |= dict.fromkeys(linked)
            likely_imports = [path for path in self._imported_paths if path in new_paths]
        self.compile_imported(tree, likely_imports)

    def compile_imported(self, tree: VenvTree, paths: Iterable[str]) -> None:
        """Record that a run imports these files, and queue those without bytecode ahead of all others."""
        with tree.mutex:
            imported = [path for path in paths if path.endswith(".py") and path in tree.files]
            uncompiled = {}
            for path in imported:
                if not tree.has_bytecode(path) and not self._link_into(tree, path):
                    stamp = tree.files[path]
                    uncompiled[path] = _Source(stamp.digest, stamp.mtime, tree.source_of(path))
        with self._changed:
            self._imported_paths |= dict.fromkeys(imported)
            self._enqueue(uncompiled, urgent=True)

    def precompile(self, folder: Path, files: Mapping[str, FileStamp]) -> None:
        """Start compiling a wheel that is in no venv yet. Only the files that other builds imported are compiled."""
        with self._changed:
            uncompiled = {}
            for path in self._imported_paths:
                if (stamp := files.get(path)) and stamp.digest not in self._stored_digests:
                    uncompiled[path] = _Source(stamp.digest, stamp.mtime, f"{folder}/{path}")
            self._enqueue(uncompiled, urgent=False)

    def wait(self) -> None:
        """Wait until the queue is empty and all its bytecode is linked."""
        with self._changed:
            self._changed.wait_for(lambda: not self._workers)

    def _enqueue(self, sources: Mapping[str, _Source], urgent: bool) -> None:
        """The caller holds `_changed`. A source that is already queued moves to its new place in the queue."""
        queued = {source.digest for source in self._queue} if sources else set()
        added: dict[str, _Source] = {}
        for path, source in sources.items():
            if source.digest in self._failed_digests:
                continue
            if source.digest not in self._pending_paths or source.digest in queued:
                added[source.digest] = source
            self._pending_paths.setdefault(source.digest, set()).add(path)
        if added:
            rest = [source for source in self._queue if source.digest not in added]
            self._queue = [*added.values(), *rest] if urgent else [*rest, *added.values()]
        spare_cores = max(len(os.sched_getaffinity(0)) - 1, 1)  # One core is left for the repro.
        batches = math.ceil(len(self._queue) / _BATCH_SIZE)
        while self._workers < min(spare_cores, batches, _MAX_WORKERS):
            self._workers += 1
            self._tasks.start(self._run_worker, low_priority=True)

    def _run_worker(self) -> None:
        while True:
            with self._changed:
                batch, self._queue = self._queue[:_BATCH_SIZE], self._queue[_BATCH_SIZE:]
                if not batch or self._tasks.closing.is_set():
                    self._workers -= 1
                    self._changed.notify_all()
                    return
            remaining = {source.digest: source for source in batch}
            # Bytecode only saves time. The next install will meet the same problem, and will report it.
            with contextlib.suppress(OSError, MachineError, Cancelled), self._tasks.heavy_work():
                self._limit.record_write(self._compile_batch(remaining))
            with self._changed:
                if len(remaining) == len(batch):  # The compiler did nothing, so a retry would not help.
                    self._failed_digests.update(remaining)
                elif remaining:  # The first of them may be what stopped the compiler. The others get another try.
                    self._failed_digests.add(next(iter(remaining)))
                self._queue += [source for digest, source in remaining.items() if digest not in self._failed_digests]

    def _compile_batch(self, remaining: dict[str, _Source]) -> int:
        """Returns the bytes written. Each source is removed from `remaining` once the compiler has tried it."""
        make_public(self._folder)
        written, partial_line = 0, b""

        def on_output(chunk: bytes) -> None:
            nonlocal written, partial_line
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            for line in lines:
                digest = line.decode(errors="replace")
                if source := remaining.pop(digest, None):
                    written += self._publish(source, Path(output_folder, f"{digest}.pyc"))

        with tempfile.TemporaryDirectory(prefix="compile-", dir=self._work) as output_folder:
            Path(output_folder, "jobs").write_text(json.dumps(list(remaining.values())))
            command = [*self._command, "jobs", "."]
            run_tree(command, Path(output_folder), self._env, on_output, _BATCH_SECONDS, stop=self._tasks.closing)
        return written

    def _publish(self, source: _Source, compiled: Path) -> int:
        """Move a compiled file into the cache, and link it into the venvs that need it. Returns its size on disk."""
        digest, size = source.digest, 0
        with contextlib.suppress(OSError), compiled.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            stamp_of(digest, size).apply(file.fileno())
            compiled.rename(self._folder / compiled.name)
            self._stored_digests.add(digest)
        with self._changed:
            paths, trees = self._pending_paths.pop(digest, ()), list(self._trees.values())
            if not size:
                if Path(source.location).exists():  # A source that was removed meanwhile may be tried again.
                    self._failed_digests.add(digest)
                return 0
        for tree in trees:
            with tree.mutex:
                for path in paths:
                    if path in tree.files and tree.files[path].digest == digest and not tree.has_bytecode(path):
                        self._link_into(tree, path)
        return size + _BLOCK_BYTES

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
