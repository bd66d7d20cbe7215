"""The venvs of a job: who has each, and which may be turned into another."""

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
    """None while it changes, and once it is spoiled."""
    venv: Venv | None = None
    wheels: list[LockedWheel] = field(default_factory=list)
    """Held for as long as the tree links to them, since evicting them would free nothing."""
    borrowers: list[int] = field(default_factory=list)
    _checked: int | None = None

    def is_intact(self, quiet: int | None, new: Collection[str] = ()) -> bool:
        """Looking at each of torch's files takes a while, so it is done only if someone could have written."""
        unexposed, self._checked = quiet is not None and quiet == self._checked, quiet
        return self.tree.has_intact(new) if unexposed else self.tree.is_intact()

    def take_wheels(self, wheels: list[LockedWheel]) -> None:
        for wheel in self.wheels:
            wheel.release()
        self.wheels = wheels.copy()
        wheels.clear()

    def remove(self) -> None:
        self.tree.remove()
        self.take_wheels([])


class IdleVenvs:
    """An idle venv is always reused, so there are no more than were ever on loan at once."""

    def __init__(self, work: Path, crew: BackgroundTasks) -> None:
        self._crew = crew
        self._roots = (work / f"venv{number}" for number in itertools.count())
        self._slots: list[PooledVenv] = []
        self._changed = threading.Condition()

    def borrow(self, key: Hashable) -> PooledVenv | None:
        with self._changed:
            if slot := next((slot for slot in self._slots if slot.key == key), None):
                slot.borrowers.append(threading.get_ident())
            return slot

    def vacant(self, python: Python, cache_tag: str, wheels: Collection[Path]) -> PooledVenv:
        """The idle venv that has the most of these wheels' files, or else an empty one."""

        def shared(slot: PooledVenv) -> int:
            return sum(len(wheel.entry.files) for wheel in slot.wheels if wheel.folder in wheels)

        with self._changed:
            idle = [slot for slot in self._slots if not slot.borrowers and slot.python == python]
            if (slot := max(idle, key=shared, default=None)) is None:
                self._slots.append(
                    slot := PooledVenv(python, VenvTree(next(self._roots), cache_tag, self._crew.discard))
                )
            slot.key = None
            slot.borrowers.append(threading.get_ident())
            return slot

    def give_back(self, slot: PooledVenv) -> None:
        with self._changed:
            me = threading.get_ident()
            slot.borrowers.remove(me if me in slot.borrowers else slot.borrowers[0])
            if spoiled := slot.key is None and not slot.borrowers and slot in self._slots:
                self._slots.remove(slot)
            elif slot in self._slots:  # Among equals, `vacant` takes the one that has been idle longest.
                self._slots.sort(key=lambda one: one is slot)
            self._changed.notify_all()
        if spoiled:
            slot.remove()

    def holding(self, venv: Venv) -> PooledVenv | None:
        with self._changed:
            return next((slot for slot in self._slots if slot.tree.root == venv.root), None)

    def clear_idle(self) -> bool:
        """Remove the idle venvs. If there are none, wait for another thread's. False if there is none to wait for."""
        with self._changed:
            # Two threads that both hold a venv would wait for each other.
            if not any(threading.get_ident() in slot.borrowers for slot in self._slots):
                self._changed.wait_for(lambda: not self._slots or not all(slot.borrowers for slot in self._slots))
            idle = [slot for slot in self._slots if not slot.borrowers]
            self._slots = [slot for slot in self._slots if slot.borrowers]
        for slot in idle:
            slot.remove()
        return bool(idle)

    def close(self) -> None:
        with self._changed:
            slots, self._slots = self._slots, []
            self._changed.notify_all()
        for slot in slots:
            slot.remove()
