"""Lists a project's files in the --find-links folders, on PyPI, and on PyTorch's and NVIDIA's indexes."""

import contextlib
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit
from urllib.request import url2pathname

from bisectbot.errors import MachineError
from bisectbot.index import http
from bisectbot.index.disk_cache import KnownUrls
from bisectbot.index.pages import Page, Pages
from bisectbot.index.pypi_url import configured_pypi
from bisectbot.index.wheel import Wheel, parse_file
from bisectbot.options import Options
from bisectbot.stacks import Stack
from bisectbot.system.cuda import KNOWN_VARIANTS
from bisectbot.system.files import cache_root
from bisectbot.system.memo import Memo, memoize

Channel = Literal["release", "nightly", "test"]  # The parts of PyTorch's index. `test` holds release candidates.


class Catalog:
    """The files in every place that the options allow. Each page and folder is read once."""

    def __init__(self, options: Options, pages: Pages | None = None) -> None:
        cache = cache_root(options.cache_dir)
        self._options = options
        self._extra_variants = tuple({options.cuda} - {"auto", *KNOWN_VARIANTS})
        self.pypi_url = None if options.offline else options.pypi_url or configured_pypi()
        self.beyond_pypi = not (options.offline or options.pypi_only)  # PyTorch's and NVIDIA's indexes are read.
        other_indexes = (options.torch_url, options.nvidia_url, self._extra_variants) if self.beyond_pypi else None
        self.key = (cache, options.find_links, self.pypi_url, other_indexes)  # Equal keys mean the same files.
        self.known_urls = KnownUrls(cache, options.torch_url)
        self.folders = Memo(self._list_folders)
        self._pages = pages or Pages(cache)
        self._page_files = Memo(self._read_page)
        self._exists = memoize(lambda url: http.fetch(url, lambda _: True))
        self._variants = memoize(self._list_variants)
        self._served_size = Memo(_served_size)
        self._latest_upload = Memo(_latest_upload)

    def pypi(self, name: str) -> list[Wheel]:
        return self._files_on(self._pypi_pages(name))

    def pytorch(self, name: str, channel: Channel, variant: str) -> list[Wheel]:
        return self._files_on(self._pytorch_pages(name, channel, variant))

    def folders_and_pypi(self, name: str) -> list[Wheel]:
        """Return a project's files in the places that uv searches."""
        return [*self.folders(name), *self.pypi(name)]

    def nvidia(self, *names: str) -> list[Wheel]:
        """Return these projects' files in the folders, on PyPI and on NVIDIA's index."""
        pages = [page for name in names for page in (*self._pypi_pages(name), *self._nvidia_pages(name))]
        return [file for name in names for file in self.folders(name)] + self._files_on(pages)

    def files(self, stack: Stack, *channels: Channel, variant: str | None = None) -> list[Wheel]:
        """Return a stack's wheels from every place. `channels` and `variant` select pages of PyTorch's index."""
        pages = self._pypi_pages(stack.lead)
        if stack.index == "nvidia":
            pages += self._nvidia_pages(stack.lead)
        elif stack.index == "pytorch":
            pages += [page for channel in channels for page in self._pytorch_pages(stack.lead, channel, variant)]
        return [file for file in (*self.folders(stack.lead), *self._files_on(pages)) if file.is_wheel]

    def has(self, name: str) -> bool:
        """Return whether uv will find a project of this name. Its page is not downloaded."""
        return bool(self.folders(name)) or any(self._exists(page.url) for page in self._pypi_pages(name))

    def size(self, wheel: Wheel) -> float:
        """Infinite if it is unknown, or if the file is an sdist, which may download anything."""
        if not wheel.is_wheel:
            return math.inf
        if wheel.url.startswith("file:"):
            return Path(url2pathname(urlsplit(wheel.url).path)).stat().st_size
        return wheel.size or self._served_size(wheel.url)

    def as_served(self, wheel: Wheel) -> Wheel:
        """Give a release candidate its current upload time, which alone tells its runs from the previous upload's."""
        return self._latest_upload(wheel) if wheel.candidate else wheel

    def _pypi_pages(self, name: str) -> list[Page]:
        return [Page(f"{self.pypi_url}/{name}/", name, "pypi")] if self.pypi_url else []

    def _nvidia_pages(self, name: str) -> list[Page]:
        return [Page(f"{self._options.nvidia_url}/{name}/", name, "nvidia")] if self.beyond_pypi else []

    def _pytorch_pages(self, name: str, channel: Channel, only_variant: str | None) -> list[Page]:
        if not self.beyond_pypi:
            return []
        root = self._options.torch_url + ("" if channel == "release" else f"/{channel}")
        variants = [only_variant] if only_variant else self._variants()
        return [Page(f"{root}/{variant}/{name}/", name, "pytorch", variant) for variant in variants]

    def _files_on(self, pages: Iterable[Page]) -> list[Wheel]:
        return [file for files in self._page_files.each(pages) for file in files]

    def _read_page(self, page: Page) -> list[Wheel]:
        try:
            files = self._pages.files(page)
        except MachineError as error:
            hint = "" if page.source == "pypi" else " With --pypi-only, releases can be searched without it."
            raise MachineError(f"{error}{hint}") from None
        if page.source == "pytorch" and page.url.startswith(f"{self._options.torch_url}/nightly/"):
            self.known_urls.remember(page.project, files)
        if page.source == "pytorch" and page.url.startswith(f"{self._options.torch_url}/test/"):
            return [replace(file, candidate=True) for file in files]
        return files

    def _list_variants(self) -> list[str]:
        """Return the CUDA variants that bisectbot knows, and any newer ones that PyTorch's index links to."""
        variants = {*KNOWN_VARIANTS, *self._extra_variants}
        with contextlib.suppress(MachineError):  # If the index is down, the project pages that are read next say so.
            page = http.fetch(f"{self._options.torch_url}/nightly/", lambda reply: http.read_page(reply, 4 << 20))
            variants.update(re.findall(r'href="[^"]*\b(cu1[3-9]\d)/?"', (page or b"").decode(errors="replace")))
        return sorted(variants)

    def _list_folders(self, name: str) -> list[Wheel]:
        paths = [path for folder in self._options.find_links for path in sorted(folder.iterdir()) if path.is_file()]
        files = {path: parse_file(name, path.name, path.as_uri(), "folder") for path in paths}
        return [replace(file, size=path.stat().st_size) for path, file in files.items() if file]


def _served_size(url: str) -> float:
    with contextlib.suppress(MachineError, KeyError, ValueError):
        headers = http.file_headers(url) or {}
        return int(headers.get("Content-Range", "").rpartition("/")[2] or headers["Content-Length"])
    return math.inf


def _latest_upload(wheel: Wheel) -> Wheel:
    # The index page may lag the file by an hour. If neither gives a time, the current one prevents any reuse of runs.
    times = [wheel.uploaded, http.header_time(http.file_headers(wheel.url))]
    uploaded = max(filter(None, times), default=datetime.now(UTC))
    # uv caches a wheel by its URL, and would install the earlier upload. A fragment is never sent to the server.
    return replace(wheel, uploaded=uploaded, url=f"{wheel.url}#uploaded={uploaded.astimezone(UTC):%Y%m%dT%H%M%S.%f}")
