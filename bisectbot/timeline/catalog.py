"""The files that indexes and folders list. Each page is read once per job."""

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar
from urllib.parse import urldefrag, urljoin, urlsplit

import requests
from pypi_simple import ACCEPT_JSON_PREFERRED, parse_links_stream

from bisectbot.errors import MachineError
from bisectbot.machine.workspace import cache_root
from bisectbot.options import Options
from bisectbot.timeline import http
from bisectbot.timeline.cuda import KNOWN_VARIANTS
from bisectbot.timeline.mirrors import configured_pypi
from bisectbot.timeline.seen import Seen
from bisectbot.timeline.stacks import Stack
from bisectbot.timeline.wheels import Source, Wheel, parse_file

_K = TypeVar("_K")
_V = TypeVar("_V")


class Once(Generic[_K, _V]):
    """Remembers a function's answers; threads that ask the same thing share one call."""

    def __init__(self, compute: Callable[[_K], _V]) -> None:
        self._compute = compute
        self._answers: dict[_K, _V] = {}
        self._locks: dict[_K, threading.Lock] = {}

    def __call__(self, key: _K) -> _V:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._answers:
                self._answers[key] = self._compute(key)
            return self._answers[key]


def in_parallel(function: Callable[[_K], _V], items: Iterable[_K]) -> list[_V]:
    pool = ThreadPoolExecutor(8)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Catalog:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.pypi_url = None if options.offline else options.pypi_url or configured_pypi()
        self.vendors = not (options.offline or options.pypi_only)
        """Whether PyTorch's and NVIDIA's indexes may be contacted."""
        self.seen = Seen(cache_root(options.cache_dir), options.torch_url)
        self._page = Once(self._read)
        self._variants = Once(self._list_variants)
        self.folders = Once(self._list_folders)

    def pypi(self, name: str) -> list[Wheel]:
        return self._page((f"{self.pypi_url}/{name}/", name, "pypi", None)) if self.pypi_url else []

    def nvidia(self, name: str) -> list[Wheel]:
        return self._vendor(f"{self._options.nvidia_url}/{name}/", name, "nvidia", None)

    def pytorch(self, name: str, nightly: bool, variant: str) -> list[Wheel]:
        root = f"{self._options.torch_url}{'/nightly' if nightly else ''}"
        return self._vendor(f"{root}/{variant}/{name}/", name, "pytorch", variant)

    def files(self, stack: Stack, nightly: bool, variant: str | None = None) -> list[Wheel]:
        """Every place's wheels of one package. PyTorch's index is asked for one channel, and one variant or all."""
        name = stack.lead
        found = [*self.folders(name), *self.pypi(name)]
        if stack.index == "nvidia":
            found += self.nvidia(name)
        elif stack.index == "pytorch" and self.vendors:
            variants = [variant] if variant else self._variants(None)
            for page in in_parallel(lambda one: self.pytorch(name, nightly, one), variants):
                found += page
        return [file for file in found if file.tags]

    def has(self, name: str) -> bool:
        """Whether uv will find a project of this name."""
        if self.folders(name):
            return True
        return bool(self.pypi_url and http.fetch(f"{self.pypi_url}/{name}/", lambda _: True))

    def _vendor(self, url: str, name: str, source: Source, variant: str | None) -> list[Wheel]:
        try:
            return self._page((url, name, source, variant)) if self.vendors else []
        except MachineError as error:
            raise MachineError(f"{error} With --pypi-only, releases can be searched without it.") from None

    def _read(self, request: tuple[str, str, Source, str | None]) -> list[Wheel]:
        files = _read_page(request)
        if request[0].startswith(f"{self._options.torch_url}/nightly/"):
            self.seen.remember(request[1], files)
        return files

    def _list_variants(self, _: None) -> list[str]:
        try:
            root = http.fetch(f"{self._options.torch_url}/nightly/", lambda response: response.text) or ""
        except MachineError:
            root = ""  # It only adds variants newer than this program; the pages that matter are read next.
        listed = re.findall(r'href="[^"]*\b(cu1[3-9]\d)/?"', root)
        asked = [self._options.cuda] if self._options.cuda != "auto" else []
        return sorted({*KNOWN_VARIANTS, *listed, *asked})

    def _list_folders(self, name: str) -> list[Wheel]:
        paths = [path for folder in self._options.find_links for path in sorted(folder.iterdir())]
        parsed = (parse_file(name, path.name, path.as_uri(), "folder") for path in paths if path.is_file())
        return [file for file in parsed if file]


def _read_page(request: tuple[str, str, Source, str | None]) -> list[Wheel]:
    url, name, source, variant = request

    def read(response: requests.Response) -> list[Wheel]:
        # A reply's URL has lost its credentials, which relative links need.
        base = url if urlsplit(url).username and not response.history else response.url
        parse = _from_json if "json" in response.headers.get("Content-Type", "") else _from_html
        try:
            return [file for file in parse(response.content, base, name, source, variant) if file]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise requests.RequestException("the reply is not an index page") from error

    return http.fetch(url, read, {"Accept": ACCEPT_JSON_PREFERRED}) or []


def _link(base: str, href: str) -> str:
    url = href if href.startswith(("https://", "http://")) else urljoin(base, href)
    return (urldefrag(url).url if "#" in url else url).replace("+", "%2B")


def _from_json(body: bytes, base: str, name: str, source: Source, variant: str | None) -> Iterator[Wheel | None]:
    for file in json.loads(body)["files"]:
        yield parse_file(
            name,
            file["filename"],
            _link(base, file["url"]),
            source,
            variant,
            file.get("upload-time"),
            bool(file.get("yanked")),
            file.get("requires-python"),
            bool(file.get("core-metadata") or file.get("dist-info-metadata")),
        )


def _from_html(body: bytes, base: str, name: str, source: Source, variant: str | None) -> Iterator[Wheel | None]:
    for link in parse_links_stream([body.decode("utf-8", "replace")]):
        yield parse_file(
            name,
            link.text,
            _link(base, link.url),
            source,
            variant,
            link.get_str_attrib("data-upload-time"),
            "data-yanked" in link.attrs,
            link.get_str_attrib("data-requires-python"),
            "data-core-metadata" in link.attrs or "data-dist-info-metadata" in link.attrs,
        )
