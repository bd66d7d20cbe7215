"""Computes each value once, however many threads ask for it, and computes several at a time."""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Generic, TypeVar, TypeVarTuple

_K = TypeVar("_K")
_V = TypeVar("_V")
_Arguments = TypeVarTuple("_Arguments")


class Memo(Generic[_K, _V]):
    """Threads that ask for the same key share one call. An exception is not remembered."""

    def __init__(self, compute: Callable[[_K], _V] | None = None) -> None:
        """With `compute`, the memo can be called like that function."""
        self._compute = compute
        self._values: dict[_K, _V] = {}
        self._locks: dict[_K, threading.Lock] = {}

    def get(self, key: _K, compute: Callable[[], _V]) -> _V:
        """`key` must hold all that `compute` depends on."""
        if key not in self._values:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._values:
                    self._values[key] = compute()
        return self._values[key]

    def __call__(self, key: _K) -> _V:
        assert self._compute
        return self.get(key, partial(self._compute, key))

    def assume(self, key: _K, value: _V) -> None:
        self._values.setdefault(key, value)

    def each(self, keys: Iterable[_K]) -> list[_V]:
        """Return the values in order. The unknown ones are computed in parallel."""
        keys = list(keys)
        in_parallel(self, [key for key in keys if key not in self._values])
        return list(map(self, keys))


def memoize(function: Callable[[*_Arguments], _V]) -> Callable[[*_Arguments], _V]:
    memo: Memo[Hashable, _V] = Memo()
    return lambda *arguments: memo.get(arguments, lambda: function(*arguments))


def in_parallel(function: Callable[[_K], _V], items: Iterable[_K]) -> list[_V]:
    if len(items := list(items)) < 2:
        return list(map(function, items))
    pool = ThreadPoolExecutor(16)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
