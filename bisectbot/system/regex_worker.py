"""A program that searches output for a pattern. A stranger's pattern may never finish, so it runs apart, on a timer.

Requests and answers are marshalled: first the pattern, answered by its complaint; then text, answered by matches.
"""

import marshal
import re
import resource
import signal
import sys
import warnings

SECONDS = 5
MATCHES_KEPT = 6
_MEMORY = 1 << 30
_QUOTES_SOURCE = r'\s+File ".+", line \d+, in |\S+\.py:\d+: \w*Warning: '


def _search(pattern: re.Pattern[str], data: bytes) -> list[tuple[str, str]]:
    """The first few matching lines, each with its group 1."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", data.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")
    found: list[tuple[str, str]] = []
    for match in pattern.finditer(text):
        if not _is_echo(text, match.start()):
            start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - 200)
            line = text[start : match.start() + 400].partition("\n")[0]
            found.append((line, ((pattern.groups and match[1]) or "")[:400]))
        if len(found) == MATCHES_KEPT:
            break
    return found


def _is_echo(text: str, position: int) -> bool:
    """Whether this is source code quoted by a traceback or a warning, which may well spell the pattern."""
    *above, line = text[max(position - 2000, 0) : position + 1].split("\n")
    if not line.startswith(" ") or not above:
        return False
    while above[1:] and above[-1].startswith("    ") and line.startswith("    "):
        above.pop()
    return bool(re.match(_QUOTES_SOURCE, above[-1])) and not line.lstrip().startswith("File")


def _request() -> bytes:
    request: bytes = marshal.load(sys.stdin.buffer)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    return request


def _answer(value: str | list[tuple[str, str]]) -> None:
    sys.stdout.buffer.write(marshal.dumps(value))
    sys.stdout.buffer.flush()


def _serve() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    warnings.simplefilter("ignore")
    try:
        pattern = re.compile(_request().decode(errors="surrogatepass"), re.MULTILINE)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        _answer(f"is not a regular expression ({error})")
        return
    _answer("matches even an empty output" if pattern.search("") else "")
    while True:
        _answer(_search(pattern, _request()))


if __name__ == "__main__":
    _serve()
