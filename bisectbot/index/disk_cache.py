"""A cache of small JSON values on disk. Any of its files may be deleted or damaged at any time."""

import contextlib
import hashlib
import json
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bisectbot.system.files import write_atomically

FORMAT = 1


class DiskCache:
    """Each value has its own file of two JSON lines: a header with the format and a checksum, then the value."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: Sequence[object]) -> Any:
        """Return the stored value, or None if it is missing or damaged."""
        path = self._path(key)
        try:
            header, _, body = path.read_bytes().partition(b"\n")
        except OSError:
            return None
        if header != _header_for(body):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # The least recently used files are evicted first.
        return json.loads(body)

    def put(self, key: Sequence[object], value: object) -> None:
        """Store a value. A full or read-only disk is ignored, because it only makes the next command slower."""
        body = json.dumps(value, separators=(",", ":")).encode() + b"\n"
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path(key), _header_for(body) + b"\n" + body)

    def _path(self, key: Sequence[object]) -> Path:
        return self._folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.jsonl"


def _header_for(body: bytes) -> bytes:
    return b'{"format":%d,"crc32":%d}' % (FORMAT, zlib.crc32(body))
