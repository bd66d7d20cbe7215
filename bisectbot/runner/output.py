"""Collects a run's output in bounded memory, however much there is."""

from bisectbot.system.regex import Search
from bisectbot.system.regex_worker import MAX_MATCHES

_HEAD_BYTES = 256 * 1024
_TAIL_BYTES = 768 * 1024
_LONGEST_LINE = 64 * 1024


class OutputBuffer:
    """Keeps the start and the end of the output, and searches all of it as it arrives."""

    def __init__(self, search: Search | None) -> None:
        self._search = search
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0
        self._unsearched = b""
        self._matches: list[tuple[str, str]] = []

    def write(self, chunk: bytes) -> None:
        self._total += len(chunk)
        head_space = _HEAD_BYTES - len(self._head)
        self._head += chunk[:head_space]
        self._tail += chunk[head_space:]
        if len(self._tail) > 4 * _TAIL_BYTES:
            del self._tail[:-_TAIL_BYTES]
        if self._search and len(self._matches) < MAX_MATCHES:
            self._unsearched += chunk
            # Search in batches, because a pattern may span lines and one search per line is slow.
            if len(self._unsearched) > _HEAD_BYTES + _TAIL_BYTES:
                end = self._unsearched.rfind(b"\n", -_LONGEST_LINE) + 1 or len(self._unsearched) - 1024
                self._matches += self._search(self._unsearched[:end])
                self._unsearched = self._unsearched[end:]

    def matches(self) -> tuple[tuple[str, str], ...]:
        self._matches += self._search(self._unsearched) if self._search else []
        self._unsearched = b""
        return tuple(self._matches[:MAX_MATCHES])

    def contents(self) -> bytes:
        tail = self._tail[-_TAIL_BYTES:]
        dropped = self._total - len(self._head) - len(tail)
        gap = f"\n[bisectbot left out {dropped:,} bytes here]\n".encode() if dropped else b""
        return bytes(self._head + gap + tail)
