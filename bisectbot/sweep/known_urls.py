"""Keeps the URLs of nightly wheels in the state.

PyTorch's index stops listing old nightlies, and a CI runner may start with an empty cache. With these URLs, such a
runner can still bisect over builds that an earlier sweep saw.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec

from bisectbot.index.disk_cache import KnownUrls
from bisectbot.index.wheel import Wheel, parse_file
from bisectbot.options import Options
from bisectbot.stacks import load_stacks
from bisectbot.sweep.state import Journal, Record
from bisectbot.system.files import cache_root
from bisectbot.text import plain


@dataclass(frozen=True)
class _StoredWheel:
    name: str
    file: str
    url: str
    source: str
    index: str | None  # The address of PyTorch's index at the time, if `url` starts with it.
    variant: str | None
    uploaded: str | None


class SweepUrls:
    def __init__(self, state: Path, options: Options) -> None:
        self._options, self._index_url = options, options.torch_url
        self._stored: set[tuple[str, str | None]] = set()  # The file name and variant of each wheel in the state.
        self._pytorch_wheels: dict[str, list[Wheel]] = defaultdict(list)
        self._journal = Journal(state, "wheels")
        self.damaged = self._journal.load(self._load_record)

    @contextlib.contextmanager
    def shared_with_cache(self) -> Iterator[None]:
        """Copy the state's URLs to the cache. Afterwards, store the ones that the cache has learned."""
        packages = (*load_stacks(self._options.envs), "triton", "pytorch-triton")
        cache = cache_root(self._options.cache_dir)
        for package in self._pytorch_wheels.keys() & packages:
            KnownUrls(cache, self._index_url).remember(package, self._pytorch_wheels.pop(package))
        try:
            yield
        finally:
            self.add(wheel for package in packages for wheel in KnownUrls(cache, self._index_url).wheels(package))

    def add(self, wheels: Iterable[Wheel]) -> None:
        added = []
        for wheel in wheels:
            if wheel.source != "folder" and (wheel.filename, wheel.variant) not in self._stored:
                self._stored.add((wheel.filename, wheel.variant))
                url = plain(wheel.url).partition("?")[0]  # This removes a password and a signature.
                index = plain(self._index_url) if wheel.url.startswith(f"{self._index_url}/") else None
                date = wheel.uploaded.isoformat() if wheel.uploaded else None
                added.append(_StoredWheel(wheel.name, wheel.filename, url, wheel.source, index, wheel.variant, date))
        self._journal.add(*map(asdict, added))

    def _load_record(self, record: Record) -> None:
        stored = msgspec.convert(record, _StoredWheel)
        if not stored.url.startswith(("https://", "http://")):
            raise ValueError(stored.url)
        if stored.source == "pytorch" and (stored.file, stored.variant) not in self._stored:
            # The index's current address has the password, if one is needed.
            url = self._index_url + stored.url.removeprefix(stored.index) if stored.index else stored.url
            if wheel := parse_file(stored.name, stored.file, url, "pytorch", stored.variant, stored.uploaded):
                self._pytorch_wheels[stored.name].append(wheel)
        self._stored.add((stored.file, stored.variant))
