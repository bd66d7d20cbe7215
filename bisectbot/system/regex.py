"""Searching with a user's regular expression, in bounded time and memory."""

import contextlib
import functools
import marshal
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

from bisectbot.system import regex_worker

Search = Callable[[bytes], list[tuple[str, str]]]


class BadPattern(ValueError):
    """Its message ends a sentence about the pattern."""


@contextlib.contextmanager
def searching(pattern: str) -> Iterator[Search]:
    command = [sys.executable, "-I", "-S", regex_worker.__file__]
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=nowhere, start_new_session=True)

    def ask(request: bytes) -> Any:
        assert process.stdin and process.stdout
        try:
            process.stdin.write(marshal.dumps(request))
            process.stdin.flush()
            return marshal.load(process.stdout)
        except (EOFError, BrokenPipeError):
            raise BadPattern(f"takes over {regex_worker.SECONDS} s or too much memory to match; simplify it") from None

    try:
        if complaint := ask(pattern.encode(errors="surrogatepass")):
            raise BadPattern(complaint)
        yield ask
    finally:
        process.kill()
        with contextlib.suppress(BrokenPipeError):
            process.__exit__(None, None, None)


@functools.lru_cache(maxsize=1024)
def check_pattern(pattern: str) -> None:
    with searching(pattern):
        pass
