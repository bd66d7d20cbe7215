"""Index pages. Each command asks the server whether a page has changed, and parses only one that has."""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import requests

from bisectbot.index import http
from bisectbot.index.disk_cache import DiskCache
from bisectbot.index.wheel import Source, Wheel, for_this_platform, parse_file, platform_key
from bisectbot.system.memo import Memo
from bisectbot.text import plain

_LARGEST = 64 << 20
_HEADERS = {
    "Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.1",
    "Cache-Control": "max-age=0",  # A proxy on the way must ask too.
}
_MAY_HOLD_A_SECRET = re.compile(r"\?|//[^/]*@")
_PLAIN_PATH = re.compile(r"(/|(?:\.\./)*)(\w[\w%+!-]*(?:[./][\w%+!-]+)*)")


class Page(NamedTuple):
    url: str
    project: str
    source: Source
    variant: str | None = None


class _Link(NamedTuple):
    """As it is stored. `href` stays relative, so the page's credentials are not part of it."""

    filename: str
    href: str
    uploaded: str | None
    yanked: bool
    requires_python: str | None
    has_metadata: bool
    size: int | None
    sha256: str | None


class Pages:
    """What each page listed when it was first asked for."""

    def __init__(self, cache: Path) -> None:
        self._shelf = DiskCache(cache / "pages")
        self.files = Memo(self._read)
        self.exists: Memo[str, bool] = Memo(lambda url: bool(http.fetch(url, lambda _: True)))

    def _read(self, page: Page) -> list[Wheel]:
        key = [plain(page.url), platform_key()]
        kept = self._shelf.get(key)

        def read(response: requests.Response) -> list[Wheel]:
            entry = kept if kept and response.status_code == 304 else _entry(response, kept)
            if entry != kept and not any(_MAY_HOLD_A_SECRET.search(link[1]) for link in entry["links"]):
                self._shelf.put(key, entry)
            base, with_credentials = plain(response.url), _credentials_of(page.url)
            files = (
                parse_file(
                    page.project, name, with_credentials(_absolute(base, href)), page.source, page.variant, *facts
                )
                for name, href, *facts in entry["links"]
            )
            return [file for file in files if file]

        return http.fetch(page.url, read, _HEADERS | (kept["ask"] if kept else {})) or []


def _entry(response: requests.Response, kept: dict[str, Any] | None) -> dict[str, Any]:
    body = http.body(response, _LARGEST + 1)
    if len(body) > _LARGEST:
        raise http.Unusable(f"the page is over {_LARGEST >> 20} MiB")
    digest = hashlib.sha256(body).hexdigest()
    if kept and kept["sha256"] == digest:
        return {**kept, "ask": _conditions(response)}
    parse = _from_json if "json" in response.headers.get("Content-Type", "") else _from_html
    try:
        return {"ask": _conditions(response), "sha256": digest, "links": list(parse(body))}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise requests.RequestException("the reply is not an index page") from error


def _conditions(response: requests.Response) -> dict[str, str]:
    """The headers that ask whether this reply still holds."""
    headers = response.headers
    if "ETag" in headers:
        return {"If-None-Match": headers["ETag"]}
    try:
        # A page written in this very second may change again under the same date.
        settled = parsedate_to_datetime(headers["Last-Modified"]) < parsedate_to_datetime(headers["Date"])
    except (KeyError, ValueError, TypeError):
        return {}
    return {"If-Modified-Since": headers["Last-Modified"]} if settled else {}


def _credentials_of(page_url: str) -> Callable[[str], str]:
    """A function that adds the page's credentials to links on the same scheme, host and port, and to no others."""
    page = urlsplit(page_url)
    signed_in, anonymous = (f"{page.scheme}://{host}/" for host in (page.netloc, page.netloc.rpartition("@")[2]))
    return lambda url: signed_in + url[len(anonymous) :] if url.lower().startswith(anonymous.lower()) else url


def _absolute(base: str, href: str) -> str:
    if href.startswith(("https://", "http://")):
        url = href
    elif simple := _PLAIN_PATH.fullmatch(href):  # urljoin would be most of the cost of a long page.
        url = _folder(base, simple[1] or ".") + simple[2]
    else:
        url = urljoin(base, href)
    return url.replace("+", "%2B")


@functools.lru_cache(256)
def _folder(base: str, steps: str) -> str:
    return urljoin(base, steps)


def _from_json(body: bytes) -> Iterator[_Link]:
    for file in json.loads(body)["files"]:
        if for_this_platform(file["filename"]):
            yield _Link(
                file["filename"],
                file["url"].partition("#")[0],
                _text(file.get("upload-time")),
                bool(file.get("yanked")),
                _text(file.get("requires-python")),
                bool(file.get("core-metadata") or file.get("dist-info-metadata")),
                file["size"] if type(file.get("size")) is int else None,
                _text((file.get("hashes") or {}).get("sha256")),
            )


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _from_html(body: bytes) -> Iterator[_Link]:
    from pypi_simple import parse_links_stream  # A quarter of a second, which JSON and unchanged pages are spared.

    for link in parse_links_stream([body.decode("utf-8", "replace")]):
        if for_this_platform(link.text):
            href, _, fragment = link.url.partition("#")
            size = link.get_str_attrib("data-size") or ""
            yield _Link(
                link.text,
                href,
                link.get_str_attrib("data-upload-time"),
                "data-yanked" in link.attrs,
                link.get_str_attrib("data-requires-python"),
                "data-core-metadata" in link.attrs or "data-dist-info-metadata" in link.attrs,
                int(size) if size.isdecimal() else None,
                fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None,
            )
