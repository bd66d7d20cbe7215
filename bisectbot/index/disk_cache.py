"""What is kept on disk about indexes: parsed pages, facts about wheels, and the URLs of nightlies."""

import contextlib
import hashlib
import json
import os
import threading
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bisectbot.index.wheel import Wheel, parse_file
from bisectbot.system.files import append_records, read_records, write_atomically
from bisectbot.system.memo import Memo
from bisectbot.text import plain

FORMAT = 1


class DiskCache:
    """Small JSON values, each in its own file after a line with a checksum. Any file may be deleted or damaged."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: Sequence[object]) -> Any:
        """Return the stored value, or None if it is missing or damaged."""
        path = self._path(key)
        try:
            header, _, body = path.read_bytes().partition(b"\n")
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # The least recently used files are evicted first.
        return json.loads(body) if header == _header_for(body) else None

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


class KnownUrls:
    """Every nightly wheel that was seen on one index, so that it can be found after the index stops listing it."""

    def __init__(self, cache: Path, index_url: str) -> None:
        self._index_root = f"{index_url}/"
        self._folder = cache / "seen" / hashlib.sha256(plain(index_url).encode()).hexdigest()[:16]
        self._wheels_by_url = Memo(self._load)
        self._lock = threading.Lock()

    def wheels(self, name: str) -> list[Wheel]:
        with self._lock:
            return list(self._wheels_by_url(name).values())

    def remember(self, name: str, wheels: Iterable[Wheel]) -> None:
        with self._lock:
            known = self._wheels_by_url(name)
            if new := {wheel.url: wheel for wheel in wheels if wheel.url not in known}:
                known |= new
                self._folder.mkdir(parents=True, exist_ok=True)
                append_records(self._folder / f"{name}.jsonl", map(self._to_record, new.values()))

    def _to_record(self, wheel: Wheel) -> dict[str, object]:
        # The URL is stored relative to the index where possible, and never with a password.
        url = plain(wheel.url.removeprefix(self._index_root))
        uploaded = wheel.uploaded.isoformat() if wheel.uploaded else None
        return {"format": FORMAT, "file": wheel.filename, "url": url, "variant": wheel.variant, "uploaded": uploaded}

    def _load(self, name: str) -> dict[str, Wheel]:
        wheels = {}
        for record in read_records(self._folder / f"{name}.jsonl"):
            with contextlib.suppress(KeyError, TypeError, AttributeError):  # A damaged record is ignored.
                url = record["url"] if "://" in record["url"] else self._index_root + record["url"]
                if wheel := parse_file(name, record["file"], url, "pytorch", record["variant"], record["uploaded"]):
                    wheels[url] = wheel
        return wheels
