"""Stores what uv has resolved. A resolution is reused only while its index pages and local files are unchanged."""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import time
from collections.abc import Callable, Collection, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.requirements import Requirement
from packaging.tags import platform_tags

from bisectbot.errors import MachineError, Untestable
from bisectbot.index import http
from bisectbot.system.files import write_atomically
from bisectbot.system.memo import Memo
from bisectbot.text import plain

FORMAT = 1
_HEADERS = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1", "Cache-Control": "max-age=0"}
_MAX_AGE_SECONDS = 24 * 3600
"""A resolution expires because it also depends on the packages that uv tried and rejected, which we cannot see."""


class LocalFile(NamedTuple):
    """A wheel or sdist in a `--find-links` folder."""

    folder: str
    name: str
    size: int
    mtime_ns: int


class _StoredResolution(msgspec.Struct):
    format: int
    made: int
    """When it was resolved, as a Unix time."""
    pins: list[str]
    pages: dict[str, str | None]
    """The digest of each pinned package's index page, or None if the index has no such page."""


class ResolutionCache:
    def __init__(self, folder: Path, pypi_url: str | None, find_links: Sequence[Path]) -> None:
        self._folder, self._pypi_url, self._find_links = folder, pypi_url, find_links
        self._uv_version = version("uv")
        self._results: Memo[str, list[Requirement] | Untestable] = Memo()
        self._page_digest = Memo(self._fetch_page_digest)

    def get(
        self, request: object, stamped: Collection[str], resolve: Callable[[], list[Requirement]]
    ) -> list[Requirement]:
        """The stored resolution for `request`, which is any JSON value, or else the result of `resolve`.

        `stamped` names the packages whose URL and stamp are part of the request. A resolution with any other URL is not
        written to disk, because the file at that URL could change. Nor is a failure, though this job remembers it.
        """
        sources = [plain(self._pypi_url or ""), local_files(self._find_links), self._uv_version, host_platform()]
        key = hashlib.sha256(json.dumps([FORMAT, request, sources]).encode()).hexdigest()[:32]

        def read_or_resolve() -> list[Requirement] | Untestable:
            file = self._folder / f"{key}.json"
            if (stored := self.read(file)) is not None:
                return stored
            try:
                resolved = resolve()
            except Untestable as failure:
                return failure
            if all(requirement.name in stamped for requirement in resolved if requirement.url):
                self._write(file, resolved)
            return resolved

        result = self._results.get(key, read_or_resolve)
        if isinstance(result, Untestable):
            raise result.with_traceback(None)
        return result

    def read(self, file: Path) -> list[Requirement] | None:
        """The resolution in this file, or None if it is missing, damaged or out of date."""
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError, MachineError):
            stored = msgspec.json.decode(file.read_bytes(), type=_StoredResolution)
            if stored.format == FORMAT and 0 <= time.time() - stored.made < _MAX_AGE_SECONDS:
                resolved = list(map(Requirement, stored.pins))
                if stored.pages == self._page_digests(resolved):
                    os.utime(file)  # The least recently used files are evicted first.
                    return resolved
        return None

    def _write(self, file: Path, resolved: list[Requirement]) -> None:
        with contextlib.suppress(OSError, MachineError):
            pins, pages = [plain(str(requirement)) for requirement in resolved], self._page_digests(resolved)
            self._folder.mkdir(exist_ok=True)
            write_atomically(file, msgspec.json.encode(_StoredResolution(FORMAT, int(time.time()), pins, pages)))

    def _page_digests(self, resolved: list[Requirement]) -> dict[str, str | None]:
        if not self._pypi_url:
            return {}
        names = [requirement.name for requirement in resolved if not requirement.url]
        return dict(zip(names, self._page_digest.each(names), strict=True))

    def _fetch_page_digest(self, name: str) -> str | None:
        url = f"{self._pypi_url}/{name}/"
        return http.fetch(url, lambda reply: hashlib.sha256(reply.content).hexdigest()[:32], _HEADERS)


def local_files(folders: Sequence[Path]) -> list[LocalFile]:
    files = []
    for folder in folders:
        for entry in list(os.scandir(folder)):
            if entry.name.endswith((".whl", ".tar.gz", ".zip")):
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat()
                    files.append(LocalFile(str(folder), entry.name, status.st_size, status.st_mtime_ns))
    return sorted(files)


@functools.cache
def host_platform() -> str:
    """The architecture and C library, which decide among a version's wheels. Different hosts may share a cache."""
    return " ".join(itertools.islice(platform_tags(), 2))
