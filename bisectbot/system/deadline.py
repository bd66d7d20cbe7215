"""Bounds the time of a network call. A socket's timeout does not, since every byte that arrives starts it again."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from bisectbot.system.background_threads import in_background

_T = TypeVar("_T")


class TooSlow(Exception):
    """The call did not finish in time."""


def call_with_deadline(call: Callable[[], _T], seconds_allowed: Callable[[], float]) -> _T:
    """`seconds_allowed` may grow as the call makes progress. A late call is left behind in a daemon thread."""
    started, future = time.monotonic(), in_background(call)
    while not wait([future], started + seconds_allowed() - time.monotonic()).done:
        if (seconds := time.monotonic() - started) >= seconds_allowed():
            raise TooSlow(f"the reply was still not complete after {seconds:.0f} s")
    return future.result()
