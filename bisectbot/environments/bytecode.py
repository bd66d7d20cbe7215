"""Bytecode shared by content. Only the base interpreter writes it, from sources whose hash it has checked."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path

from bisectbot.environments import bytecode_compiler, file_stamps
from bisectbot.environments.background import BackgroundTasks
from bisectbot.environments.cache_contents import BYTECODE
from bisectbot.environments.cache_limit import CacheLimit
from bisectbot.environments.file_stamps import FileStamp
from bisectbot.environments.venv_tree import VenvTree
from bisectbot.errors import MachineError
from bisectbot.system.files import make_public
from bisectbot.system.process import Cancelled, bare_environment, run_tree

FORMAT = 1
_BATCH, _BATCH_SECONDS = 200, 120
_Job = tuple[str, int, str]
"""A source's digest, its date, and where to read it."""


class Bytecode:
    def __init__(self, root: Path, work: Path, interpreter: Path, crew: BackgroundTasks, budget: CacheLimit) -> None:
        self._work, self._crew, self._budget = work, crew, budget
        self._command = [str(interpreter), "-I", "-S", bytecode_compiler.__file__]
        self._env = bare_environment()
        answer = subprocess.run(self._command, env=self._env, capture_output=True, text=True, check=False).stdout
        if not (match := re.fullmatch(r"([\w-]+) ([0-9a-f]+)\n", answer)):
            raise MachineError(f"{interpreter} does not start.")
        self.cache_tag = match[1]
        self._folder = root / BYTECODE / f"{FORMAT}-{match[1]}-{match[2]}"
        self._known = {name[:-4] for name in (os.listdir(self._folder) if self._folder.is_dir() else ())}  # noqa: PTH208
        self._imported: dict[str, None] = {}
        """Paths that some run has imported, in order."""
        self._trees: weakref.WeakValueDictionary[Path, VenvTree] = weakref.WeakValueDictionary()
        self._awaited: dict[str, set[str]] = {}
        """The paths of each digest that is queued or being compiled."""
        self._tried: set[str] = set()
        self._queue: list[_Job] = []
        self._workers = 0
        self._changed = threading.Condition()

    def furnish(self, tree: VenvTree, new: set[str]) -> None:
        """Give a tree's new files the bytecode that there is, and start on those that other builds imported."""
        with tree.mutex:
            sources = [path for path in new if path.endswith(".py") and tree.files[path][0] in self._known]
            placed = [path for path in sources if self._place(tree, path)]
        with self._changed:
            self._trees[tree.root] = tree
            self._imported |= dict.fromkeys(placed)
            likely = [path for path in self._imported if path in new]
        self.learn(tree, likely)

    def learn(self, tree: VenvTree, paths: Iterable[str]) -> None:
        with tree.mutex:
            sources = [path for path in paths if path.endswith(".py") and path in tree.files]
            lacking = [path for path in sources if not tree.has_bytecode(path) and not self._place(tree, path)]
            jobs = [(path, tree.files[path], tree.source_of(path)) for path in lacking]
        with self._changed:
            self._imported |= dict.fromkeys(sources)
            self._enqueue(jobs, first=True)

    def prepare(self, folder: Path, files: Mapping[str, FileStamp]) -> None:
        """Start on a wheel that is in no venv yet."""
        with self._changed:
            likely = [path for path in self._imported if path in files and files[path][0] not in self._known]
            self._enqueue([(path, files[path], f"{folder}/{path}") for path in likely], first=False)

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._workers)

    def _enqueue(self, sources: list[tuple[str, FileStamp, str]], first: bool) -> None:
        jobs: dict[str, _Job] = {}
        waiting = {job[0] for job in self._queue} if sources else set()
        for path, (digest, _, date, _), where in sources:
            if digest not in self._tried and (digest not in self._awaited or digest in waiting):
                jobs[digest] = digest, date, where
            if digest not in self._tried:
                self._awaited.setdefault(digest, set()).add(path)
        if jobs:
            others = [job for job in self._queue if job[0] not in jobs]
            self._queue = [*jobs.values(), *others] if first else [*others, *jobs.values()]
        # One core is left to the repro.
        wanted = min(max(len(os.sched_getaffinity(0)) - 1, 1), 4, -(-len(self._queue) // _BATCH))
        while self._workers < wanted:
            self._workers += 1
            self._crew.start(self._drain, humble=True)

    def _drain(self) -> None:
        while True:
            with self._changed:
                batch, self._queue = self._queue[:_BATCH], self._queue[_BATCH:]
                if not batch or self._crew.closing.is_set():
                    self._workers -= 1
                    self._changed.notify_all()
                    return
            left = {job[0]: job for job in batch}
            # Bytecode only saves time. Whatever went wrong will meet the next install, which reports it.
            with contextlib.suppress(OSError, MachineError, Cancelled), self._crew.working():
                self._budget.spend(self._compile(left))
            with self._changed:
                if left:  # The first of them may be what stopped the compiler.
                    self._tried |= left.keys() if len(left) == len(batch) else {next(iter(left))}
                    self._queue += [job for digest, job in left.items() if digest not in self._tried]

    def _compile(self, left: dict[str, _Job]) -> int:
        """Returns the bytes written. Each job is taken from `left` once it has been tried."""
        make_public(self._folder)
        written, unfinished = 0, b""

        def sink(chunk: bytes) -> None:
            nonlocal written, unfinished
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for digest in (line.decode(errors="replace") for line in lines):
                if job := left.pop(digest, None):
                    written += self._publish(job, Path(out, f"{digest}.pyc"))

        with tempfile.TemporaryDirectory(prefix="compile-", dir=self._work) as out:
            Path(out, "jobs").write_text(json.dumps(list(left.values())))
            command = [*self._command, "jobs", "."]
            run_tree(command, Path(out), self._env, sink, _BATCH_SECONDS, stop=self._crew.closing)
        return written

    def _publish(self, job: _Job, file: Path) -> int:
        digest, size = job[0], 0
        with contextlib.suppress(OSError), file.open("rb") as compiled:
            file_stamps.apply(
                file_stamps.stamp_of(digest, size := os.fstat(compiled.fileno()).st_size), compiled.fileno()
            )
            file.rename(self._folder / file.name)
            self._known.add(digest)
        with self._changed:
            paths, trees = self._awaited.pop(digest, ()), list(self._trees.values())
            if not size and Path(job[2]).exists():
                self._tried.add(digest)
        for tree in trees if size else ():
            with tree.mutex:
                for path in paths:
                    if path in tree.files and tree.files[path][0] == digest and not tree.has_bytecode(path):
                        self._place(tree, path)
        return size and size + 4096

    def _place(self, tree: VenvTree, path: str) -> bool:
        digest = tree.files[path][0]
        file = f"{self._folder}/{digest}.pyc"
        try:
            status = os.stat(file)  # noqa: PTH116 (pathlib doubles the time)
            mark = file_stamps.stamp_of(digest, status.st_size)
            if (status[8], status[0]) == mark[2:]:
                tree.add_bytecode(path, file, mark)
                return True
            Path(file).unlink()
        except OSError:
            pass
        self._known.discard(digest)
        return False
