"""A run's output, in bounded memory however much there is."""

from bisectbot.system.regex import Search
from bisectbot.system.regex_worker import MATCHES_KEPT

_HEAD = 256 * 1024
_TAIL = 768 * 1024
_LONGEST_LINE = 64 * 1024


class Output:
    """Keeps the head and the tail, and searches all of it as it passes."""

    def __init__(self, search: Search | None) -> None:
        self._search = search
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
        if self._search and len(self._matches) < MATCHES_KEPT:
            self._unsearched += chunk
            # Batches rather than lines: a pattern may span lines, and a search per line is slow.
            if len(self._unsearched) > _HEAD + _TAIL:
                end = self._unsearched.rfind(b"\n", -_LONGEST_LINE) + 1 or len(self._unsearched) - 1024
                self._matches += self._search(self._unsearched[:end])
                self._unsearched = self._unsearched[end:]

    def matches(self) -> tuple[tuple[str, str], ...]:
        self._matches += self._search(self._unsearched) if self._search else []
        self._unsearched = b""
        return tuple(self._matches[:MATCHES_KEPT])

    def kept(self) -> bytes:
        tail = self._tail[-_TAIL:]
        dropped = self._total - len(self._head) - len(tail)
        gap = f"\n[bisectbot left out {dropped:,} bytes here]\n".encode() if dropped else b""
        return bytes(self._head + gap + tail)
