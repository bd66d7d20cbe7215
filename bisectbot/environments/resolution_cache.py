"""What uv has resolved before. An answer stands only while the index and the folders say what they said then."""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import platform_tags

from bisectbot.errors import MachineError, Untestable
from bisectbot.index import http
from bisectbot.system.memo import Memo, in_parallel
from bisectbot.text import plain

FORMAT = 1
_HEADERS = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1", "Cache-Control": "max-age=0"}
_LIFE_SECONDS = 24 * 3600
"""The pages of packages that uv tried and turned down are not known, so they are not compared."""


class ResolutionCache:
    def __init__(self, folder: Path, pypi_url: str | None, find_links: Sequence[Path]) -> None:
        self._folder, self._pypi_url, self._find_links = folder, pypi_url, find_links
        self._answers: dict[str, list[Requirement] | Untestable] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._page = Memo(self._digest_page)

    def answer(
        self, question: object, stamped: Collection[str], resolve: Callable[[], list[Requirement]]
    ) -> list[Requirement]:
        """`stamped` names the packages whose URL and stamp are in the question. Any other URL could change."""
        sources = [plain(self._pypi_url or ""), local_files(self._find_links), _uv_version(), own_platform()]
        key = hashlib.sha256(json.dumps([FORMAT, question, sources]).encode()).hexdigest()[:32]
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._answers:
                file = self._folder / f"{key}.json"
                try:
                    if (resolved := self.read(file)) is None:
                        resolved = resolve()
                        if all(one.name in stamped for one in resolved if one.url):
                            self._write(file, resolved)
                    self._answers[key] = resolved
                except Untestable as refusal:
                    self._answers[key] = refusal
        if isinstance(answer := self._answers[key], Untestable):
            raise answer.with_traceback(None)
        return answer

    def read(self, file: Path) -> list[Requirement] | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, MachineError):
            stored = json.loads(file.read_bytes())
            if stored["format"] == FORMAT and 0 <= time.time() - stored["made"] < _LIFE_SECONDS:
                resolved = list(map(Requirement, stored["pins"]))
                if stored["pages"] == self._pages(resolved):
                    os.utime(file)
                    return resolved
        return None

    def _write(self, file: Path, resolved: list[Requirement]) -> None:
        aside = file.with_suffix(f".{uuid.uuid4().hex}")
        with contextlib.suppress(OSError, MachineError):
            pins, pages = [plain(str(one)) for one in resolved], self._pages(resolved)
            self._folder.mkdir(exist_ok=True)
            try:
                aside.write_text(json.dumps({"format": FORMAT, "made": int(time.time()), "pins": pins, "pages": pages}))
                aside.rename(file)
            finally:
                aside.unlink(missing_ok=True)

    def _pages(self, resolved: list[Requirement]) -> dict[str, str | None]:
        names = [one.name for one in resolved if not one.url] if self._pypi_url else []
        return dict(zip(names, in_parallel(self._page, names), strict=True))

    def _digest_page(self, name: str) -> str | None:
        url = f"{self._pypi_url}/{name}/"
        return http.fetch(url, lambda reply: hashlib.sha256(reply.content).hexdigest()[:32], _HEADERS)


def local_files(folders: Sequence[Path]) -> list[tuple[str, str, int, int]]:
    """The folder, name, size and mtime of each file under --find-links."""
    found = []
    for folder in folders:
        for file in list(os.scandir(folder)):
            with contextlib.suppress(FileNotFoundError):
                if file.name.endswith((".whl", ".tar.gz", ".zip")):
                    found.append((str(folder), file.name, file.stat().st_size, file.stat().st_mtime_ns))
    return sorted(found)


@functools.cache
def own_platform() -> str:
    """The machine and its C library, which decide among a version's wheels. Hosts may share a cache."""
    return " ".join(itertools.islice(platform_tags(), 2))


@functools.cache
def _uv_version() -> str:
    return version("uv")
