"""Searches output for a user's pattern. A pattern may never finish, so it is matched in a process with limits.

That process runs this file, which therefore uses only the standard library. It reads the marshalled pattern and then
the output from stdin, and prints the marshalled matches or else what is wrong with the pattern.
"""

import contextlib
import functools
import itertools
import marshal
import re
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator

_CPU_SECONDS = 5
_MAX_MEMORY = 1 << 30
_MAX_MATCHES = 6
_BATCH_BYTES, _LONGEST_LINE = 1 << 20, 1 << 16
_SOURCE_LOCATION = r'\s+File ".+", line \d+, in |\S+\.py:\d+: \w*Warning: '


class BadPattern(ValueError):
    """The pattern cannot be used. The message completes a sentence that starts with the pattern."""


@contextlib.contextmanager
def searching(pattern: str, matches: list[tuple[str, str]]) -> Iterator[Callable[[bytes], object]]:
    """Yield a function that takes output. Afterwards, `matches` has the first few matching lines, each with group 1."""
    command, pipe = [sys.executable, "-I", "-S", __file__], subprocess.PIPE
    worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True)
    assert worker.stdin
    try:
        with contextlib.suppress(BrokenPipeError):  # The worker has given up.
            marshal.dump(pattern, worker.stdin)
            yield worker.stdin.write
    except BaseException:
        worker.kill()
        raise
    finally:
        reply = worker.communicate()[0]
    if worker.returncode:
        raise BadPattern(f"takes over {_CPU_SECONDS} s or too much memory to match; simplify it")
    if isinstance(found := marshal.loads(reply), str):
        raise BadPattern(found)
    matches += found


@functools.lru_cache(maxsize=1024)
def check_pattern(pattern: str) -> None:
    """Raise `BadPattern` if `pattern` is invalid, too slow to compile, or matches an empty output."""
    with searching(pattern, []):
        pass


def _matches_in(batch: bytes, pattern: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    text = re.sub(r"\x1b\[[0-9;]*m", "", batch.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")
    for match in pattern.finditer(text):
        if not _is_quoted_source(text, match.start()):
            start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - 200)
            line = text[start : match.start() + 400].partition("\n")[0]
            group = match[1] if pattern.groups else None
            yield line, (group or "")[:400]


def _is_quoted_source(text: str, position: int) -> bool:
    """A traceback or warning may quote code that has the pattern but not the bug, as in `print("WRONG", 1 / 0)`."""
    *above, line = text[max(position - 2000, 0) : position + 1].split("\n")
    if not line.startswith(" ") or not above:
        return False
    while above[1:] and above[-1].startswith("    ") and line.startswith("    "):
        above.pop()
    return bool(re.match(_SOURCE_LOCATION, above[-1])) and not line.lstrip().startswith("File")


def _search_stdin() -> list[tuple[str, str]] | str:
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    try:
        pattern = re.compile(marshal.load(sys.stdin.buffer), re.MULTILINE)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        return f"is not a regular expression ({error})"
    if pattern.search(""):
        return "matches even an empty output"
    matches: list[tuple[str, str]] = []
    # A pattern may span lines, and one search per line is slow.
    while batch := sys.stdin.buffer.read(_BATCH_BYTES) + sys.stdin.buffer.readline(_LONGEST_LINE):
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
        matches += itertools.islice(_matches_in(batch, pattern), _MAX_MATCHES - len(matches))
    return matches


if __name__ == "__main__":
    marshal.dump(_search_stdin(), sys.stdout.buffer)
