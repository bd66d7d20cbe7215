"""Tracks a job's venvs: which threads are using each, and which idle one to convert for the next environment."""

import itertools
import threading
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from pathlib import Path

from bisectbot.environments.background import BackgroundTasks
from bisectbot.environments.venv import Venv
from bisectbot.environments.venv_tree import VenvTree
from bisectbot.environments.wheel_store import LockedWheel
from bisectbot.system.pythons import Python


@dataclass(eq=False)
class PooledVenv:
    python: Python
    tree: VenvTree
    key: Hashable = None
    """Identifies the environment that the venv holds. It is None during a conversion, and once the venv is damaged."""
    venv: Venv | None = None
    wheels: list[LockedWheel] = field(default_factory=list)
    """These stay locked for as long as the tree links to them, since evicting them would free no space."""
    users: list[int] = field(default_factory=list)
    """The id of the thread behind each current use."""
    _checked_at_token: int | None = None

    def is_intact(self, write_token: int | None, new_paths: Collection[str] = ()) -> bool:
        """Check every file if a run could have written to a venv since the last check, and otherwise only new ones."""
        may_have_been_written = write_token is None or write_token != self._checked_at_token
        self._checked_at_token = write_token
        return self.tree.is_intact() if may_have_been_written else self.tree.files_are_intact(new_paths)

    def take_wheels(self, wheels: list[LockedWheel]) -> None:
        """Release the previous wheels, and move these out of the caller's list so that they stay locked."""
        for wheel in self.wheels:
            wheel.release()
        self.wheels = wheels.copy()
        wheels.clear()

    def remove(self) -> None:
        self.tree.remove()
        self.take_wheels([])


class IdleVenvs:
    """An idle venv is always preferred to a new one, so a job has no more venvs than it has ever used at once."""

    def __init__(self, work: Path, tasks: BackgroundTasks) -> None:
        self._tasks = tasks
        self._new_roots = (work / f"venv{number}" for number in itertools.count())
        self._venvs: list[PooledVenv] = []
        """Both idle and busy venvs, with the most recently released last."""
        self._changed = threading.Condition()

    def acquire_existing(self, key: Hashable) -> PooledVenv | None:
        """The venv that has this key, even if other threads are using it."""
        with self._changed:
            for pooled in self._venvs:
                if pooled.key == key:
                    pooled.users.append(threading.get_ident())
                    return pooled
        return None

    def acquire_to_convert(self, python: Python, cache_tag: str, wheel_folders: Collection[Path]) -> PooledVenv:
        """The idle venv that already has the most files of these wheels, or else a new, empty one."""

        def reusable_files(pooled: PooledVenv) -> int:
            return sum(len(wheel.entry.files) for wheel in pooled.wheels if wheel.folder in wheel_folders)

        with self._changed:
            if idle := [pooled for pooled in self._venvs if not pooled.users and pooled.python == python]:
                chosen = max(idle, key=reusable_files)  # A tie goes to the venv that has been idle longest.
            else:
                chosen = PooledVenv(python, VenvTree(next(self._new_roots), cache_tag, self._tasks.remove_later))
                self._venvs.append(chosen)
            chosen.key = None
            chosen.users.append(threading.get_ident())
            return chosen

    def release(self, pooled: PooledVenv) -> None:
        """End one use. A venv without a key is removed when its last user releases it."""
        is_discarded = False
        with self._changed:
            thread = threading.get_ident()
            pooled.users.remove(thread if thread in pooled.users else pooled.users[0])
            if pooled in self._venvs:
                self._venvs.remove(pooled)
                is_discarded = pooled.key is None and not pooled.users
                if not is_discarded:
                    self._venvs.append(pooled)
            self._changed.notify_all()
        if is_discarded:
            pooled.remove()

    def find(self, venv: Venv) -> PooledVenv | None:
        with self._changed:
            return next((pooled for pooled in self._venvs if pooled.tree.root == venv.root), None)

    def remove_idle(self) -> bool:
        """Remove the idle venvs, and return whether there were any. If all are busy, first wait for one to be idle."""
        with self._changed:
            # A thread that is using a venv must not wait, or two such threads would wait for each other.
            if not any(threading.get_ident() in pooled.users for pooled in self._venvs):
                self._changed.wait_for(lambda: not self._venvs or any(not pooled.users for pooled in self._venvs))
            idle = [pooled for pooled in self._venvs if not pooled.users]
            self._venvs = [pooled for pooled in self._venvs if pooled.users]
        for pooled in idle:
            pooled.remove()
        return bool(idle)

    def close(self) -> None:
        with self._changed:
            venvs, self._venvs = self._venvs, []
            self._changed.notify_all()
        for pooled in venvs:
            pooled.remove()
