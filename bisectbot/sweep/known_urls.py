"""Wheel URLs kept in the state, because a runner's cache may not outlive the index's listing."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from bisectbot.index.known_urls import KnownUrls
from bisectbot.index.wheel import Wheel, parse_file
from bisectbot.options import Options
from bisectbot.stacks import Stacks
from bisectbot.sweep.journal import WHEELS, Journal, Record, read_shelf
from bisectbot.system.files import cache_root
from bisectbot.text import plain

_TRITONS = ("triton", "pytorch-triton")


class SweepUrls:
    def __init__(self, state: Path, options: Options, stacks: Stacks) -> None:
        self._journal = Journal(state, WHEELS)
        self._cache, self._index = cache_root(options.cache_dir), options.torch_url
        self._names = (*stacks, *_TRITONS)
        self._known: set[tuple[str, str | None]] = set()
        self._from_pytorch: dict[str, list[Wheel]] = defaultdict(list)
        self.damaged = read_shelf(state, WHEELS, self._take)

    def fill_cache(self) -> None:
        seen = KnownUrls(self._cache, self._index)
        for name in self._names:
            if wheels := self._from_pytorch.pop(name, None):
                seen.remember(name, wheels)

    def learn_from_cache(self) -> None:
        seen = KnownUrls(self._cache, self._index)
        self.add(wheel for name in self._names for wheel in seen.wheels(name))

    def add(self, wheels: Iterable[Wheel]) -> None:
        records = []
        for wheel in wheels:
            if wheel.source != "folder" and (wheel.filename, wheel.variant) not in self._known:
                self._known.add((wheel.filename, wheel.variant))
                records.append(self._record(wheel))
        self._journal.add(*records)

    def _record(self, wheel: Wheel) -> Record:
        on_index = wheel.url.startswith(f"{self._index}/")
        return {
            "name": wheel.name,
            "file": wheel.filename,
            "url": plain(wheel.url).partition("?")[0],  # Without a password or a signature.
            "source": wheel.source,
            "index": plain(self._index) if on_index else None,
            "variant": wheel.variant,
            "uploaded": wheel.uploaded.isoformat() if wheel.uploaded else None,
        }

    def _take(self, record: Record) -> None:
        name, file, url, variant = record["name"], record["file"], record["url"], record["variant"]
        if not url.startswith(("https://", "http://")):
            raise ValueError(url)
        if (file, variant) in self._known:
            return
        if record["source"] == "pytorch":
            # Under today's address, which has the password if one is needed.
            url = self._index + url.removeprefix(record["index"]) if record["index"] else url
            if wheel := parse_file(name, file, url, "pytorch", variant, record["uploaded"]):
                self._from_pytorch[name].append(wheel)
        self._known.add((file, variant))
