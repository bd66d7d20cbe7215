"""Asking many things at a time, and each thing only once."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")


class Once(Generic[_K, _V]):
    """Remembers a function's answers; threads that ask the same thing share one call."""

    def __init__(self, compute: Callable[[_K], _V]) -> None:
        self._compute = compute
        self._answers: dict[_K, _V] = {}
        self._locks: dict[_K, threading.Lock] = {}

    def __call__(self, key: _K) -> _V:
        try:
            return self._answers[key]
        except KeyError:
            pass
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._answers:
                self._answers[key] = self._compute(key)
            return self._answers[key]

    def assume(self, key: _K, answer: _V) -> None:
        self._answers.setdefault(key, answer)

    def each(self, keys: Iterable[_K]) -> list[_V]:
        """The answers in order. Those not known yet are worked out side by side."""
        keys = list(keys)
        in_parallel(self, [key for key in keys if key not in self._answers])
        return list(map(self, keys))


def in_parallel(function: Callable[[_K], _V], items: Iterable[_K]) -> list[_V]:
    if len(items := list(items)) < 2:
        return list(map(function, items))
    pool = ThreadPoolExecutor(16)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
