"""Searches with a user's regular expression in a worker process, which limits its time and memory."""

import contextlib
import functools
import marshal
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

from bisectbot.system import regex_worker

Search = Callable[[bytes], list[tuple[str, str]]]
"""Takes output, and returns the first few matching lines, each with its group 1."""


class BadPattern(ValueError):
    """The pattern cannot be used. The message completes a sentence that starts with the pattern."""


@contextlib.contextmanager
def pattern_searcher(pattern: str) -> Iterator[Search]:
    """Start a worker for `pattern`, and yield a function that searches with it."""
    command = [sys.executable, "-I", "-S", regex_worker.__file__]
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    )

    def call_worker(request: bytes) -> Any:
        assert process.stdin and process.stdout
        try:
            process.stdin.write(marshal.dumps(request))
            process.stdin.flush()
            return marshal.load(process.stdout)
        except (EOFError, BrokenPipeError):
            raise BadPattern(
                f"takes over {regex_worker.CPU_SECONDS} s or too much memory to match; simplify it"
            ) from None

    try:
        if problem := call_worker(pattern.encode(errors="surrogatepass")):
            raise BadPattern(problem)
        yield call_worker
    finally:
        process.kill()
        with contextlib.suppress(BrokenPipeError):
            process.__exit__(None, None, None)


@functools.lru_cache(maxsize=1024)
def check_pattern(pattern: str) -> None:
    """Raise `BadPattern` if `pattern` is invalid, too slow to compile, or matches an empty output."""
    with pattern_searcher(pattern):
        pass
