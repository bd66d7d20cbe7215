"""Lists a project's files in the --find-links folders, on PyPI, and on PyTorch's and NVIDIA's indexes."""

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
"""A part of PyTorch's index. The test channel holds release candidates."""


class Catalog:
    """The files in every place that the options allow. Each page and folder is read once."""

    def __init__(self, options: Options, pages: Pages | None = None) -> None:
        self._cache = cache_root(options.cache_dir)
        self._find_links = options.find_links
        self._torch_url = options.torch_url
        self._nvidia_url = options.nvidia_url
        self._extra_variants = tuple({options.cuda} - {"auto", *KNOWN_VARIANTS})
        self.pypi_url = None if options.offline else options.pypi_url or configured_pypi()
        self.vendors = not (options.offline or options.pypi_only)
        """Whether PyTorch's and NVIDIA's indexes may be contacted."""
        self.seen = KnownUrls(self._cache, options.torch_url)
        self.folders = Memo(self._list_folders)
        """`folders(name)` returns a project's files in the --find-links folders."""
        self._pages = pages or Pages(self._cache)
        self._page_files = Memo(self._read_page)
        self._variants = Memo(self._list_variants)
        self._latest_upload = Memo(_latest_upload)

    @property
    def key(self) -> Hashable:
        """Two catalogs with the same key list the same files."""
        vendors = (self._torch_url, self._nvidia_url, self._extra_variants) if self.vendors else None
        return self._cache, self._find_links, self.pypi_url, vendors

    def pypi(self, name: str) -> list[Wheel]:
        return self._files_on(self._pypi_pages(name))

    def pytorch(self, name: str, channel: Channel, variant: str) -> list[Wheel]:
        return self._files_on(self._pytorch_pages(name, channel, [variant]))

    def folders_and_pypi(self, name: str) -> list[Wheel]:
        """Return a project's files in the places that uv searches."""
        return [*self.folders(name), *self.pypi(name)]

    def nvidia_projects(self, names: Iterable[str]) -> list[list[Wheel]]:
        """For each name, return its files in the folders, on PyPI and on NVIDIA's index."""
        pages_of = {name: [*self._pypi_pages(name), *self._nvidia_pages(name)] for name in names}
        self._page_files.each(page for pages in pages_of.values() for page in pages)  # Fetch them in parallel.
        return [[*self.folders(name), *self._files_on(pages)] for name, pages in pages_of.items()]

    def files(self, stack: Stack, *channels: Channel, variant: str | None = None) -> list[Wheel]:
        """Return the wheels of a stack's lead package from every place that has them.

        `channels` and `variant` select the pages of PyTorch's index. Without `variant`, all variants are read.
        """
        name = stack.lead
        pages = self._pypi_pages(name)
        if stack.index == "nvidia":
            pages += self._nvidia_pages(name)
        elif stack.index == "pytorch" and self.vendors:
            variants = [variant] if variant else self._variants(None)
            pages += [page for channel in channels for page in self._pytorch_pages(name, channel, variants)]
        return [file for file in (*self.folders(name), *self._files_on(pages)) if file.is_wheel]

    def has(self, name: str) -> bool:
        """Return whether uv will find a project of this name."""
        return name in self.existing([name])

    def existing(self, names: Iterable[str]) -> set[str]:
        """Return those of `names` that uv will find."""
        wanted = set(names)
        in_folders = {name for name in wanted if self.folders(name)}
        pages = [page for name in sorted(wanted - in_folders) for page in self._pypi_pages(name)]
        answers = self._pages.exists.each(page.url for page in pages)
        return in_folders | {page.project for page, exists in zip(pages, answers, strict=True) if exists}

    def as_served(self, wheel: Wheel) -> Wheel:
        """Give a release candidate the upload time of the file that is served now. Other wheels are unchanged.

        PyTorch replaces a candidate under the same name, so only that time tells its runs from the previous upload's.
        """
        return self._latest_upload(wheel) if wheel.candidate else wheel

    def _pypi_pages(self, name: str) -> list[Page]:
        return [Page(f"{self.pypi_url}/{name}/", name, "pypi")] if self.pypi_url else []

    def _nvidia_pages(self, name: str) -> list[Page]:
        return [Page(f"{self._nvidia_url}/{name}/", name, "nvidia")] if self.vendors else []

    def _pytorch_pages(self, name: str, channel: Channel, variants: Iterable[str]) -> list[Page]:
        if not self.vendors:
            return []
        root = self._torch_url if channel == "release" else f"{self._torch_url}/{channel}"
        return [Page(f"{root}/{variant}/{name}/", name, "pytorch", variant) for variant in variants]

    def _files_on(self, pages: Iterable[Page]) -> list[Wheel]:
        return [file for files in self._page_files.each(pages) for file in files]

    def _read_page(self, page: Page) -> list[Wheel]:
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
        """Return the CUDA variants that bisectbot knows, and any newer ones that PyTorch's index links to."""
        try:
            root_page = http.fetch_bytes(f"{self._torch_url}/nightly/", 4 << 20) or b""
        except MachineError:
            root_page = b""  # If the index is down, the project pages that are read next report it.
        linked = re.findall(r'href="[^"]*\b(cu1[3-9]\d)/?"', root_page.decode(errors="replace"))
        return sorted({*KNOWN_VARIANTS, *linked, *self._extra_variants})

    def _list_folders(self, name: str) -> list[Wheel]:
        paths = [path for folder in self._find_links for path in sorted(folder.iterdir()) if path.is_file()]
        files = (parse_file(name, path.name, path.as_uri(), "folder", size=path.stat().st_size) for path in paths)
        return [file for file in files if file]


def _latest_upload(wheel: Wheel) -> Wheel:
    # The index page may lag the file by an hour, so the file's own time is asked for too.
    headers = http.file_headers(wheel.url)
    times = filter(None, [wheel.uploaded, headers.modified if headers else None])
    # If neither gives a time, the current one makes sure that no earlier run is reused.
    uploaded = max(times, default=datetime.now(UTC))
    # uv caches a wheel by its URL, and would install the earlier upload. A fragment is never sent to the server.
    return replace(wheel, uploaded=uploaded, url=f"{wheel.url}#uploaded={uploaded.astimezone(UTC):%Y%m%dT%H%M%S.%f}")
