"""A run's output, in bounded memory however much there is."""

import re

_HEAD = 256 * 1024
_TAIL = 768 * 1024
_LONGEST_LINE = 64 * 1024
_MATCHES_KEPT = 6
_QUOTES_SOURCE = re.compile(r'\s+File ".+", line \d+, in |\S+\.py:\d+: \w*Warning: ')
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Output:
    """Keeps the head and the tail, and searches all of it for `pattern` as it passes."""

    def __init__(self, pattern: re.Pattern[str] | None) -> None:
        self._pattern = pattern
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0
        self._unsearched = b""
        self._matches: list[tuple[str, str]] = []

    def write(self, chunk: bytes) -> None:
        self._total += len(chunk)
        room = _HEAD - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if len(self._tail) > 4 * _TAIL:
            del self._tail[:-_TAIL]
        if self._pattern and len(self._matches) < _MATCHES_KEPT:
            self._unsearched += chunk
            # Batches rather than lines: a pattern may span lines, and a search per line is slow.
            if len(self._unsearched) > _HEAD + _TAIL:
                end = self._unsearched.rfind(b"\n", -_LONGEST_LINE) + 1 or len(self._unsearched) - 1024
                self._search(self._unsearched[:end])
                self._unsearched = self._unsearched[end:]

    def matches(self) -> tuple[tuple[str, str], ...]:
        self._search(self._unsearched)
        self._unsearched = b""
        return tuple(self._matches)

    def kept(self) -> bytes:
        tail = self._tail[-_TAIL:]
        dropped = self._total - len(self._head) - len(tail)
        gap = f"\n[bisectbot left out {dropped:,} bytes here]\n".encode() if dropped else b""
        return bytes(self._head + gap + tail)

    def _search(self, data: bytes) -> None:
        text = _COLOUR.sub("", data.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")
        for match in self._pattern.finditer(text) if self._pattern else ():
            if len(self._matches) == _MATCHES_KEPT:
                return
            if _is_echo(text, match.start()):
                continue
            start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - 200)
            line = text[start : match.start() + 400].partition("\n")[0]
            self._matches.append((line, (match.re.groups and match[1]) or ""))


def _is_echo(text: str, position: int) -> bool:
    """Whether this is source code quoted by a traceback or a warning, which may well spell the pattern."""
    *above, line = text[max(position - 2000, 0) : position + 1].split("\n")
    if not line.startswith(" ") or not above:
        return False
    while above[1:] and above[-1].startswith("    ") and line.startswith("    "):
        above.pop()
    return bool(_QUOTES_SOURCE.match(above[-1])) and not line.lstrip().startswith("File")
