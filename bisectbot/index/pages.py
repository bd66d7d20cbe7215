"""Fetches and parses index pages. Parsed pages are cached on disk, and every command revalidates them."""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from urllib.parse import urljoin, urlsplit

import requests

from bisectbot.index import http
from bisectbot.index.disk_cache import DiskCache
from bisectbot.index.wheel import Source, Wheel, for_this_platform, parse_file, platform_key
from bisectbot.system.memo import Memo
from bisectbot.text import plain

_MAX_PAGE_SIZE = 64 << 20
_HEADERS = {
    "Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.1",
    "Cache-Control": "max-age=0",  # This makes a caching proxy revalidate the page too.
}
_QUERY_OR_CREDENTIALS = re.compile(r"\?|//[^/]*@")
_SIMPLE_PATH = re.compile(r"(?P<prefix>/|(?:\.\./)*)(?P<rest>\w[\w%+!-]*(?:[./][\w%+!-]+)*)")


class Page(NamedTuple):
    """One project's page on one index."""

    url: str
    project: str
    source: Source
    variant: str | None = None


class _Link(NamedTuple):
    """A link on a page. It is stored as a JSON array, and the fields after `href` are `parse_file`'s last arguments."""

    filename: str
    href: str
    """As the page gives it. Making it absolute would put the page's credentials in the cache."""
    uploaded: str | None
    yanked: bool
    requires_python: str | None
    has_metadata: bool
    size: int | None
    sha256: str | None


class _ParsedPage(TypedDict):
    """A page as it is stored in the cache."""

    ask: dict[str, str]
    """The request headers that ask the server whether the page has changed."""
    sha256: str
    links: list[Sequence[Any]]


class Pages:
    """Reads each page once, so that everything that shares this object sees the same builds."""

    def __init__(self, cache: Path) -> None:
        self._disk_cache = DiskCache(cache / "pages")
        self.files = Memo(self._read_page)
        self.exists: Memo[str, bool] = Memo(lambda url: bool(http.fetch(url, lambda _: True)))

    def _read_page(self, page: Page) -> list[Wheel]:
        key = [plain(page.url), platform_key()]
        cached: _ParsedPage | None = self._disk_cache.get(key)

        def read(response: requests.Response) -> list[Wheel]:
            parsed = cached if cached and response.status_code == 304 else _parse_page(response, cached)
            if parsed != cached and not _may_hold_secrets(parsed):
                self._disk_cache.put(key, parsed)
            return list(_files_on(page, parsed, plain(response.url)))

        return http.fetch(page.url, read, _HEADERS | (cached["ask"] if cached else {})) or []


def _may_hold_secrets(parsed: _ParsedPage) -> bool:
    return any(_QUERY_OR_CREDENTIALS.search(href) for _, href, *_ in parsed["links"])


def _files_on(page: Page, parsed: _ParsedPage, base_url: str) -> Iterator[Wheel]:
    add_credentials = _credentials_adder(page.url)
    for filename, href, *details in parsed["links"]:
        url = add_credentials(_absolute_url(base_url, href))
        if file := parse_file(page.project, filename, url, page.source, page.variant, *details):
            yield file


def _parse_page(response: requests.Response, cached: _ParsedPage | None) -> _ParsedPage:
    body = http.read_body(response, _MAX_PAGE_SIZE + 1)
    if len(body) > _MAX_PAGE_SIZE:
        raise http.BadResponse(f"the page is over {_MAX_PAGE_SIZE >> 20} MiB")
    digest = hashlib.sha256(body).hexdigest()
    if cached and cached["sha256"] == digest:
        links = cached["links"]
    else:
        parse = _links_from_json if "json" in response.headers.get("Content-Type", "") else _links_from_html
        try:
            links = list(parse(body))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise requests.RequestException("the reply is not an index page") from error
    return {"ask": _revalidation_headers(response), "sha256": digest, "links": links}


def _revalidation_headers(response: requests.Response) -> dict[str, str]:
    headers = response.headers
    if "ETag" in headers:
        return {"If-None-Match": headers["ETag"]}
    try:
        # Last-Modified has whole seconds, so a page that was written in this second may change without changing it.
        is_reliable = parsedate_to_datetime(headers["Last-Modified"]) < parsedate_to_datetime(headers["Date"])
    except (KeyError, ValueError, TypeError):
        return {}
    return {"If-Modified-Since": headers["Last-Modified"]} if is_reliable else {}


def _credentials_adder(page_url: str) -> Callable[[str], str]:
    """Return a function that adds the page's credentials to URLs with the same scheme, host and port, and no others."""
    parts = urlsplit(page_url)
    with_credentials = f"{parts.scheme}://{parts.netloc}/"
    anonymous = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/".lower()
    return lambda url: with_credentials + url[len(anonymous) :] if url.lower().startswith(anonymous) else url


def _absolute_url(base_url: str, href: str) -> str:
    if href.startswith(("https://", "http://")):
        url = href
    elif path := _SIMPLE_PATH.fullmatch(href):  # Calling urljoin for each link would be most of a long page's cost.
        url = _cached_urljoin(base_url, path["prefix"] or ".") + path["rest"]
    else:
        url = urljoin(base_url, href)
    return url.replace("+", "%2B")


@functools.lru_cache(256)
def _cached_urljoin(base_url: str, path: str) -> str:
    return urljoin(base_url, path)


def _links_from_json(body: bytes) -> Iterator[_Link]:
    """Parse a PEP 691 page. An optional field of the wrong type is ignored, so that it does not spoil the page."""
    for file in json.loads(body)["files"]:
        if for_this_platform(file["filename"]):
            yield _Link(
                filename=file["filename"],
                href=file["url"].partition("#")[0],
                uploaded=_string_or_none(file.get("upload-time")),
                yanked=bool(file.get("yanked")),
                requires_python=_string_or_none(file.get("requires-python")),
                has_metadata=bool(file.get("core-metadata") or file.get("dist-info-metadata")),
                size=file["size"] if type(file.get("size")) is int else None,
                sha256=_string_or_none((file.get("hashes") or {}).get("sha256")),
            )


def _string_or_none(value: object) -> str | None:
    return value if isinstance(value, str) else None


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
