"""The files that indexes and folders list."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from bisectbot.errors import MachineError
from bisectbot.index import http
from bisectbot.index.known_urls import KnownUrls
from bisectbot.index.mirrors import configured_pypi
from bisectbot.index.pages import Page, Pages
from bisectbot.index.wheel import Wheel, parse_file
from bisectbot.options import Options
from bisectbot.stacks import Stack
from bisectbot.system.cuda import KNOWN_VARIANTS
from bisectbot.system.files import cache_root
from bisectbot.system.memo import Memo

Channel = Literal["release", "nightly", "test"]


class Catalog:
    def __init__(self, options: Options, pages: Pages | None = None) -> None:
        self._cache = cache_root(options.cache_dir)
        self._find_links, self._torch_url, self._nvidia_url = options.find_links, options.torch_url, options.nvidia_url
        self._new_variants = tuple({options.cuda} - {"auto", *KNOWN_VARIANTS})
        self.pypi_url = None if options.offline else options.pypi_url or configured_pypi()
        self.vendors = not (options.offline or options.pypi_only)
        """Whether PyTorch's and NVIDIA's indexes may be contacted."""
        self.seen = KnownUrls(self._cache, options.torch_url)
        self._pages = pages or Pages(self._cache)
        self._page = Memo(self._read)
        self._variants = Memo(self._list_variants)
        self._redated = Memo(_redated)
        self.folders = Memo(self._list_folders)

    @property
    def key(self) -> Hashable:
        """Two catalogs with one key list the same files."""
        vendors = (self._torch_url, self._nvidia_url, self._new_variants) if self.vendors else None
        return self._cache, self._find_links, self.pypi_url, vendors

    def pypi(self, name: str) -> list[Wheel]:
        return self._listed(self._on_pypi(name))

    def anywhere(self, names: Iterable[str]) -> list[list[Wheel]]:
        """For each name, its files in the folders, on PyPI and on NVIDIA's index."""
        pages = {name: [*self._on_pypi(name), *self._on_nvidia(name)] for name in names}
        self._page.each(page for its in pages.values() for page in its)
        return [[*self.folders(name), *self._listed(its)] for name, its in pages.items()]

    def pytorch(self, name: str, channel: Channel, variant: str) -> list[Wheel]:
        return self._listed(self._on_pytorch(name, channel, [variant]))

    def files(self, stack: Stack, *channels: Channel, variant: str | None = None) -> list[Wheel]:
        """Every place's wheels of one package. PyTorch's index is asked for these channels, in one variant or all."""
        name = stack.lead
        pages = self._on_pypi(name)
        if stack.index == "nvidia":
            pages += self._on_nvidia(name)
        elif stack.index == "pytorch" and self.vendors:
            variants = [variant] if variant else self._variants(None)
            pages += [page for channel in channels for page in self._on_pytorch(name, channel, variants)]
        return [file for file in (*self.folders(name), *self._listed(pages)) if file.tags]

    def has(self, name: str) -> bool:
        """Whether uv will find a project of this name."""
        return name in self.found([name])

    def found(self, names: Iterable[str]) -> set[str]:
        """Those of `names` that uv will find."""
        wanted = set(names)
        pages = [page for name in sorted(wanted) if not self.folders(name) for page in self._on_pypi(name)]
        exist = self._pages.exists.each(page.url for page in pages)
        online = {page.project for page, exists in zip(pages, exist, strict=True) if exists}
        return online | {name for name in wanted if self.folders(name)}

    def as_served(self, wheel: Wheel) -> Wheel:
        """A candidate is replaced under its name, and its upload time is what tells its runs from the last one's."""
        return self._redated(wheel) if wheel.candidate else wheel

    def _on_pypi(self, name: str) -> list[Page]:
        return [Page(f"{self.pypi_url}/{name}/", name, "pypi")] if self.pypi_url else []

    def _on_nvidia(self, name: str) -> list[Page]:
        return [Page(f"{self._nvidia_url}/{name}/", name, "nvidia")] if self.vendors else []

    def _on_pytorch(self, name: str, channel: Channel, variants: Iterable[str]) -> list[Page]:
        root = self._torch_url if channel == "release" else f"{self._torch_url}/{channel}"
        return [Page(f"{root}/{variant}/{name}/", name, "pytorch", variant) for variant in variants if self.vendors]

    def _listed(self, pages: Iterable[Page]) -> list[Wheel]:
        return [file for files in self._page.each(pages) for file in files]

    def _read(self, page: Page) -> list[Wheel]:
        try:
            files = self._pages.files(page)
        except MachineError as error:
            hint = "" if page.source == "pypi" else " With --pypi-only, releases can be searched without it."
            raise MachineError(f"{error}{hint}") from None
        if page.source == "pytorch" and page.url.startswith(f"{self._torch_url}/nightly/"):
            self.seen.remember(page.project, files)
        if page.source == "pytorch" and page.url.startswith(f"{self._torch_url}/test/"):
            return [replace(file, candidate=True) for file in files]
        return files

    def _list_variants(self, _: None) -> list[str]:
        try:
            root = http.fetch(f"{self._torch_url}/nightly/", lambda response: http.body(response, 1 << 22)) or b""
        except MachineError:
            root = b""  # It only adds variants newer than this program; the pages that matter are read next.
        listed = re.findall(r'href="[^"]*\b(cu1[3-9]\d)/?"', root.decode(errors="replace"))
        return sorted({*KNOWN_VARIANTS, *listed, *self._new_variants})

    def _list_folders(self, name: str) -> list[Wheel]:
        paths = [path for folder in self._find_links for path in sorted(folder.iterdir()) if path.is_file()]
        parsed = (parse_file(name, path.name, path.as_uri(), "folder", size=path.stat().st_size) for path in paths)
        return [file for file in parsed if file]


def _redated(wheel: Wheel) -> Wheel:
    """The listing may lag the file by an hour. With no time from either, no earlier run is trusted."""
    served = http.served(wheel.url)
    times = filter(None, [wheel.uploaded, served.modified if served else None])
    uploaded = max(times, default=datetime.now(UTC))
    # uv caches a wheel by its URL, and would install the earlier upload. No server sees a fragment.
    return replace(wheel, uploaded=uploaded, url=f"{wheel.url}#uploaded={uploaded.astimezone(UTC):%Y%m%dT%H%M%S.%f}")
