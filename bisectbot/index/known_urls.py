"""The URL of every nightly wheel that an index has ever shown, for the day when it no longer does."""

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
    def __init__(self, cache: Path, index_url: str) -> None:
        self._root = f"{index_url}/"
        self._folder = cache / "seen" / hashlib.sha256(plain(index_url).encode()).hexdigest()[:16]
        self._known: dict[str, dict[str, Wheel]] = {}
        self._lock = threading.Lock()

    def wheels(self, name: str) -> list[Wheel]:
        with self._lock:
            return list(self._of(name).values())

    def remember(self, name: str, wheels: Iterable[Wheel]) -> None:
        with self._lock:
            known = self._of(name)
            new = {wheel.url: wheel for wheel in wheels if wheel.url not in known}
            known |= new
            if new:
                self._folder.mkdir(parents=True, exist_ok=True)
                append_records(self._folder / f"{name}.jsonl", map(self._record, new.values()))

    def _record(self, wheel: Wheel) -> dict[str, object]:
        # From the index's root where possible, so that no password is stored.
        url = plain(wheel.url.removeprefix(self._root))
        uploaded = wheel.uploaded.isoformat() if wheel.uploaded else None
        return {"format": FORMAT, "file": wheel.filename, "url": url, "variant": wheel.variant, "uploaded": uploaded}

    def _of(self, name: str) -> dict[str, Wheel]:
        if name not in self._known:
            self._known[name] = {}
            for record in read_records(self._folder / f"{name}.jsonl"):
                with contextlib.suppress(KeyError, TypeError, AttributeError):
                    url = record["url"] if "://" in record["url"] else self._root + record["url"]
                    if wheel := parse_file(name, record["file"], url, "pytorch", record["variant"], record["uploaded"]):
                        self._known[name][url] = wheel
        return self._known[name]
