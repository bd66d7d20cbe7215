"""Keeps the URLs of nightly wheels in the state.

PyTorch's index stops listing old nightlies, and a CI runner may start with an empty cache. With these URLs, such a
runner can still bisect over builds that an earlier sweep saw.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec

from bisectbot.index.known_urls import KnownUrls
from bisectbot.index.wheel import Wheel, parse_file
from bisectbot.options import Options
from bisectbot.stacks import Stacks
from bisectbot.sweep.journal import WHEELS_FOLDER, Journal, Record, load_records
from bisectbot.system.files import cache_root
from bisectbot.text import plain

_TRITON_PACKAGES = ("triton", "pytorch-triton")


@dataclass(frozen=True)
class _StoredWheel:
    name: str
    file: str
    url: str
    source: str
    index: str | None
    """The address of PyTorch's index at the time, if `url` starts with it."""
    variant: str | None
    uploaded: str | None


class SweepUrls:
    def __init__(self, state: Path, options: Options, stacks: Stacks) -> None:
        self._journal = Journal(state, WHEELS_FOLDER)
        self._cache = cache_root(options.cache_dir)
        self._index_url = options.torch_url
        self._packages = (*stacks, *_TRITON_PACKAGES)
        self._stored: set[tuple[str, str | None]] = set()
        """The file name and variant of each wheel in the state."""
        self._pytorch_wheels: dict[str, list[Wheel]] = defaultdict(list)
        self.damaged = load_records(state, WHEELS_FOLDER, self._load_record)

    def copy_to_cache(self) -> None:
        cached = KnownUrls(self._cache, self._index_url)
        for package in self._packages:
            if wheels := self._pytorch_wheels.pop(package, None):
                cached.remember(package, wheels)

    def copy_from_cache(self) -> None:
        cached = KnownUrls(self._cache, self._index_url)
        self.add(wheel for package in self._packages for wheel in cached.wheels(package))

    def add(self, wheels: Iterable[Wheel]) -> None:
        records = []
        for wheel in wheels:
            if wheel.source != "folder" and (wheel.filename, wheel.variant) not in self._stored:
                self._stored.add((wheel.filename, wheel.variant))
                records.append(asdict(self._stored_form(wheel)))
        self._journal.add(*records)

    def _stored_form(self, wheel: Wheel) -> _StoredWheel:
        on_index = wheel.url.startswith(f"{self._index_url}/")
        return _StoredWheel(
            name=wheel.name,
            file=wheel.filename,
            url=plain(wheel.url).partition("?")[0],  # This removes a password and a signature.
            source=wheel.source,
            index=plain(self._index_url) if on_index else None,
            variant=wheel.variant,
            uploaded=wheel.uploaded.isoformat() if wheel.uploaded else None,
        )

    def _load_record(self, record: Record) -> None:
        stored = msgspec.convert(record, _StoredWheel)
        if not stored.url.startswith(("https://", "http://")):
            raise ValueError(stored.url)
        if (stored.file, stored.variant) in self._stored:
            return
        if stored.source == "pytorch":
            # The index's current address has the password, if one is needed.
            url = self._index_url + stored.url.removeprefix(stored.index) if stored.index else stored.url
            if wheel := parse_file(stored.name, stored.file, url, "pytorch", stored.variant, stored.uploaded):
                self._pytorch_wheels[stored.name].append(wheel)
        self._stored.add((stored.file, stored.variant))
