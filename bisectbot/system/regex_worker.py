"""A program that searches output for a pattern. An untrusted pattern may never finish, so it runs under a timer.

Requests and replies are marshalled over stdin and stdout. The first request is the pattern, and its reply says what is
wrong with it, if anything. Each later request is some output, and its reply is the matches.
"""

import marshal
import re
import resource
import signal
import sys
import warnings

CPU_SECONDS = 5
MAX_MATCHES = 6
_MAX_MEMORY = 1 << 30
_SOURCE_LOCATION = r'\s+File ".+", line \d+, in |\S+\.py:\d+: \w*Warning: '


def _search(pattern: re.Pattern[str], data: bytes) -> list[tuple[str, str]]:
    """Return the first few matching lines, each with its group 1."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", data.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")
    matches: list[tuple[str, str]] = []
    for match in pattern.finditer(text):
        if not _is_quoted_source(text, match.start()):
            start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - 200)
            line = text[start : match.start() + 400].partition("\n")[0]
            group = match[1] if pattern.groups else None
            matches.append((line, (group or "")[:400]))
        if len(matches) == MAX_MATCHES:
            break
    return matches


def _is_quoted_source(text: str, position: int) -> bool:
    """Whether `position` is in source code that a traceback or a warning quotes.

    Such a line may contain the pattern without showing the bug, as `print("MISMATCH", 1 / 0)` does.
    """
    *above, line = text[max(position - 2000, 0) : position + 1].split("\n")
    if not line.startswith(" ") or not above:
        return False
    while above[1:] and above[-1].startswith("    ") and line.startswith("    "):
        above.pop()
    return bool(re.match(_SOURCE_LOCATION, above[-1])) and not line.lstrip().startswith("File")


def _read_request() -> bytes:
    request: bytes = marshal.load(sys.stdin.buffer)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    return request


def _reply(value: str | list[tuple[str, str]]) -> None:
    sys.stdout.buffer.write(marshal.dumps(value))
    sys.stdout.buffer.flush()


def _serve() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    warnings.simplefilter("ignore")
    try:
        pattern = re.compile(_read_request().decode(errors="surrogatepass"), re.MULTILINE)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        _reply(f"is not a regular expression ({error})")
        return
    _reply("matches even an empty output" if pattern.search("") else "")
    while True:
        _reply(_search(pattern, _read_request()))


if __name__ == "__main__":
    _serve()
