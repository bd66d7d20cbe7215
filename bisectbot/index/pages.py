"""Fetches and parses index pages. Parsed pages are cached on disk, and every command revalidates them."""

import functools
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from urllib.parse import urljoin, urlsplit

import requests

from bisectbot.errors import MachineError
from bisectbot.index import http
from bisectbot.index.disk_cache import DiskCache
from bisectbot.index.wheel import PLATFORMS, Source, Wheel, for_this_platform, parse_file
from bisectbot.system.memo import Memo
from bisectbot.text import plain

_MAX_PAGE_SIZE = 64 << 20
_HEADERS = {
    "Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.1",
    "Cache-Control": "max-age=0",  # This makes a caching proxy revalidate the page too.
}
_PLATFORM_KEY = hashlib.sha256(" ".join(sorted(PLATFORMS)).encode()).hexdigest()
_MAY_HOLD_A_SECRET = re.compile(r"\?|//[^/]*@")
_cached_urljoin = functools.lru_cache(256)(urljoin)  # Joining each link would be most of a long page's cost.


class Page(NamedTuple):
    """One project's page on one index."""

    url: str
    project: str
    source: Source
    variant: str | None = None


class _Link(NamedTuple):
    """A link on a page. It is stored as a JSON array, and the fields after `href` are `parse_file`'s last arguments."""

    filename: str
    href: str  # As the page gives it. Making it absolute would put the page's credentials in the cache.
    uploaded: str | None
    yanked: bool
    requires_python: str | None
    has_metadata: bool
    size: int | None
    sha256: str | None


class _StoredPage(TypedDict):
    ask: dict[str, str]  # The request headers that ask the server whether the page has changed.
    sha256: str
    links: Sequence[Sequence[Any]]


class Pages:
    """Reads each page once, so that everything that shares this object sees the same builds."""

    def __init__(self, cache: Path) -> None:
        self._disk_cache = DiskCache(cache / "pages")
        self.files = Memo(self._read_page)

    def _read_page(self, page: Page) -> list[Wheel]:
        key = [plain(page.url), _PLATFORM_KEY]
        cached: _StoredPage | None = self._disk_cache.get(key)

        def read(response: requests.Response) -> list[Wheel]:
            parsed = cached if cached and response.status_code == 304 else _parse_page(response, cached)
            if parsed != cached and not any(_MAY_HOLD_A_SECRET.search(href) for _, href, *_ in parsed["links"]):
                self._disk_cache.put(key, parsed)
            return list(_files_on(page, parsed["links"], plain(response.url)))

        return http.fetch(page.url, read, _HEADERS | (cached["ask"] if cached else {})) or []


def _files_on(page: Page, links: Sequence[Sequence[Any]], base_url: str) -> Iterator[Wheel]:
    # The page's credentials go to links with the same scheme, host and port, and to no others.
    scheme, netloc = urlsplit(page.url)[:2]
    origin = f"{scheme}://{netloc.rpartition('@')[2]}/".lower()
    for filename, url, *details in links:
        if not url.startswith(("https://", "http://")):
            folder, slash, name = url.rpartition("/")
            url = _cached_urljoin(base_url, folder + slash or ".") + name
        url = url.replace("+", "%2B")
        if url.lower().startswith(origin):
            url = f"{scheme}://{netloc}/{url[len(origin) :]}"
        if file := parse_file(page.project, filename, url, page.source, page.variant, *details):
            yield file


def _parse_page(response: requests.Response, cached: _StoredPage | None) -> _StoredPage:
    body = http.read_page(response, _MAX_PAGE_SIZE + 1)
    if len(body) > _MAX_PAGE_SIZE:
        raise MachineError(f"Cannot read {plain(response.url)}: the page is over {_MAX_PAGE_SIZE >> 20} MiB.")
    digest = hashlib.sha256(body).hexdigest()
    parse = _links_from_json if "json" in response.headers.get("Content-Type", "") else _links_from_html
    try:
        links = cached["links"] if cached and cached["sha256"] == digest else list(parse(body))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise requests.RequestException("the reply is not an index page") from error
    return {"ask": _revalidation_headers(response.headers), "sha256": digest, "links": links}


def _revalidation_headers(headers: Mapping[str, str]) -> dict[str, str]:
    if "ETag" in headers:
        return {"If-None-Match": headers["ETag"]}
    # Last-Modified has whole seconds, so a page that was written in this second may change without changing it.
    modified, now = http.header_time(headers), http.header_time(headers, "Date")
    return {"If-Modified-Since": headers["Last-Modified"]} if modified and now and modified < now else {}


def _links_from_json(body: bytes) -> Iterator[_Link]:
    """Parse a PEP 691 page. An optional field of the wrong type is ignored, so that it does not spoil the page."""

    def optional(table: dict[str, Any], key: str, expected: type) -> Any:
        return table[key] if type(table.get(key)) is expected else None

    for file in json.loads(body)["files"]:
        if for_this_platform(file["filename"]):
            yield _Link(
                filename=file["filename"],
                href=file["url"].partition("#")[0],
                uploaded=optional(file, "upload-time", str),
                yanked=bool(file.get("yanked")),
                requires_python=optional(file, "requires-python", str),
                has_metadata=bool(file.get("core-metadata") or file.get("dist-info-metadata")),
                size=optional(file, "size", int),
                sha256=optional(file.get("hashes") or {}, "sha256", str),
            )


def _links_from_html(body: bytes) -> Iterator[_Link]:
    from pypi_simple import parse_links_stream  # This import takes 0.25 s, and only a changed HTML page needs it.

    for link in parse_links_stream([body.decode("utf-8", "replace")]):
        if for_this_platform(link.text):
            href, _, fragment = link.url.partition("#")
            size = link.get_str_attrib("data-size") or ""
            yield _Link(
                filename=link.text,
                href=href,
                uploaded=link.get_str_attrib("data-upload-time"),
                yanked="data-yanked" in link.attrs,
                requires_python=link.get_str_attrib("data-requires-python"),
                has_metadata="data-core-metadata" in link.attrs or "data-dist-info-metadata" in link.attrs,
                size=int(size) if size.isdecimal() else None,
                sha256=fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None,
            )
