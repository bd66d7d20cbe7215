"""A folder of small answers kept between commands. Any of its files may be deleted or damaged at any time."""

import contextlib
import hashlib
import json
import os
import threading
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

FORMAT = 1


class DiskCache:
    """Each file is two lines of JSON: the format with a checksum, then the value."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: Sequence[object]) -> Any:
        """None unless the whole value is there."""
        path = self._path(key)
        try:
            head, _, body = path.read_bytes().partition(b"\n")
        except OSError:
            return None
        if head != _head(body):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # The least recently used are evicted first.
        return json.loads(body)

    def put(self, key: Sequence[object], value: object) -> None:
        """A disk that is full or read-only costs the next command some time, and this one nothing."""
        path, body = self._path(key), json.dumps(value, separators=(",", ":")).encode() + b"\n"
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_native_id()}.tmp")
        try:
            if not self._folder.is_dir():
                self._folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_head(body) + b"\n" + body)
            draft.replace(path)
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()

    def _path(self, key: Sequence[object]) -> Path:
        return self._folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.jsonl"


def _head(body: bytes) -> bytes:
    return b'{"format":%d,"crc32":%d}' % (FORMAT, zlib.crc32(body))
