"""What several jobs in one process may share: index pages, facts about the machine, and venvs."""

import contextlib
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_T = TypeVar("_T")


class Session(contextlib.ExitStack):
    """A sweep runs all its jobs in one, so they see the same newest build. A lone job has its own."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: dict[Hashable, Any] = {}
        self._makers: dict[Hashable, threading.Lock] = {}

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """`key` must hold all that `make` depends on."""
        with self._makers.setdefault(key, threading.Lock()):
            if key not in self._kept:
                self._kept[key] = make()
        kept: _T = self._kept[key]
        return kept


def borrowed(commons: Session | None) -> contextlib.AbstractContextManager[Session]:
    return contextlib.nullcontext(commons) if commons else Session()
