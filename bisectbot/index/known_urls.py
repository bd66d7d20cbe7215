"""Remembers the URL of every nightly wheel that was seen, so that it can be found after the index stops listing it."""

import contextlib
import hashlib
import threading
from collections.abc import Iterable
from pathlib import Path

from bisectbot.index.wheel import Wheel, parse_file
from bisectbot.system.files import append_records, read_records
from bisectbot.text import plain

FORMAT = 1


class KnownUrls:
    """The nightlies of one index. Each project has an append-only file of JSON lines in the cache."""

    def __init__(self, cache: Path, index_url: str) -> None:
        self._index_root = f"{index_url}/"
        self._folder = cache / "seen" / hashlib.sha256(plain(index_url).encode()).hexdigest()[:16]
        self._projects: dict[str, dict[str, Wheel]] = {}
        self._lock = threading.Lock()

    def wheels(self, name: str) -> list[Wheel]:
        with self._lock:
            return list(self._wheels_by_url(name).values())

    def remember(self, name: str, wheels: Iterable[Wheel]) -> None:
        with self._lock:
            known = self._wheels_by_url(name)
            new = {wheel.url: wheel for wheel in wheels if wheel.url not in known}
            known |= new
            if new:
                self._folder.mkdir(parents=True, exist_ok=True)
                append_records(self._folder / f"{name}.jsonl", map(self._to_record, new.values()))

    def _to_record(self, wheel: Wheel) -> dict[str, object]:
        # The URL is stored relative to the index where possible, and never with a password.
        url = plain(wheel.url.removeprefix(self._index_root))
        uploaded = wheel.uploaded.isoformat() if wheel.uploaded else None
        return {"format": FORMAT, "file": wheel.filename, "url": url, "variant": wheel.variant, "uploaded": uploaded}

    def _wheels_by_url(self, name: str) -> dict[str, Wheel]:
        if name not in self._projects:
            wheels = self._projects[name] = {}
            for record in read_records(self._folder / f"{name}.jsonl"):
                with contextlib.suppress(KeyError, TypeError, AttributeError):  # A damaged record is ignored.
                    url = record["url"] if "://" in record["url"] else self._index_root + record["url"]
                    if wheel := parse_file(name, record["file"], url, "pytorch", record["variant"], record["uploaded"]):
                        wheels[url] = wheel
        return self._projects[name]
