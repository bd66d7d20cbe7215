"""Requests to indexes. An absent file is an answer; any other failure is retried, then stops the job."""

import functools
import io
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any, TypeVar

import requests
import tenacity
from requests.adapters import HTTPAdapter
from requests.utils import requote_uri
from urllib3.exceptions import HTTPError

from bisectbot.errors import MachineError
from bisectbot.system.certificates import trusted_certificates
from bisectbot.text import plain

_T = TypeVar("_T")
_ABSENT = (403, 404, 410)  # PyTorch's index answers 403 for what it lacks.
_RANGE_REFUSED = (400, 416, 501)
_ATTEMPTS = 4
_BLOCK = 1 << 16
_R2_HOST, _MAIN_HOST = "://download-r2.pytorch.org/", "://download.pytorch.org/"
_CONNECTIONS = 32


class Unusable(Exception):
    """A reply that no retry would mend."""


@dataclass(frozen=True)
class Served:
    """How a server describes a file."""

    etag: str | None
    modified: datetime | None


def on_main_host(text: str) -> str:
    """PyTorch's second host refuses some requests at random; the main one has the same files."""
    return text.replace(_R2_HOST, _MAIN_HOST)


def fetch(url: str, read: Callable[[requests.Response], _T], headers: dict[str, str] | None = None) -> _T | None:
    """What `read` makes of the reply, or None if there is nothing at `url`."""
    try:
        answer = _RETRYING(_get, url, read, headers)
    except Unusable as error:
        raise MachineError(f"Cannot read {plain(url)}: {error}.") from None
    except (requests.RequestException, HTTPError) as error:
        if on_main_host(url) == url:
            raise MachineError(f"Cannot read {plain(url)} after {_ATTEMPTS} tries: {_reason(error)}.") from None
        answer = None
    return fetch(on_main_host(url), read, headers) if answer is None and on_main_host(url) != url else answer


def body(response: requests.Response, limit: int) -> bytes:
    """At most `limit` bytes, counted after any decompression."""
    chunks, size = [], 0
    for chunk in response.iter_content(_BLOCK):
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            break
    return b"".join(chunks)[:limit]


def served(url: str) -> Served | None:
    """None if there is no such file. It costs one byte of it."""

    def read(response: requests.Response) -> Served:
        body(response, 1)  # A reply that is read to its end leaves the connection open.
        try:
            modified = parsedate_to_datetime(response.headers["Last-Modified"])
        except (KeyError, ValueError):
            return Served(response.headers.get("ETag"), None)
        return Served(response.headers.get("ETag"), modified if modified.tzinfo else modified.replace(tzinfo=UTC))

    return fetch(url, read, {"Range": "bytes=0-0"})


@functools.cache
def _client(origin: str) -> tuple[requests.Session, requests.PreparedRequest, dict[str, Any]]:
    """One pool for all threads. Working out the proxy, credentials and headers anew would double a request's cost."""
    session = requests.Session()
    session.headers["User-Agent"] = f"bisectbot/{version('bisectbot')}"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=_CONNECTIONS))
    settings = dict(session.merge_environment_settings(origin, {}, True, trusted_certificates(), None))
    return session, session.prepare_request(requests.Request("GET", f"{origin}/")), settings


def _get(url: str, read: Callable[[requests.Response], _T], headers: dict[str, str] | None) -> _T | None:
    parts = url.split("/", 3)
    session, to_root, settings = _client("/".join(parts[:3]))
    request = to_root.copy()
    request.url = f"{to_root.url}{requote_uri(''.join(parts[3:]))}"
    request.headers.update(headers or {})
    with session.send(request, timeout=(10, 60), **settings) as response:
        absent = (*_ABSENT, *_RANGE_REFUSED) if request.headers.get("Range", "").startswith("bytes=-") else _ABSENT
        if response.status_code in (304, *absent):
            body(response, _BLOCK)  # Otherwise the connection is closed.
        if response.status_code in absent:
            return None
        response.raise_for_status()
        return read(response)


def _pause(state: tenacity.RetryCallState) -> float:
    response = getattr(state.outcome and state.outcome.exception(), "response", None)
    asked = "" if response is None else response.headers.get("Retry-After", "")
    return min(int(asked), 60) if asked.isdecimal() else 0.3 * 2.0 ** (state.attempt_number - 1)


# Its state is kept per thread.
_RETRYING = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type((requests.RequestException, HTTPError)),
    stop=tenacity.stop_after_attempt(_ATTEMPTS),
    wait=_pause,
    reraise=True,
)


def _reason(error: BaseException) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    while inner := error.__cause__ or error.__context__:
        error = inner
    return plain(getattr(error, "strerror", None) or str(error))


class NoRanges(Exception):
    """The server sends whole files only."""


class RemoteFile(io.RawIOBase):
    """A file read by HTTP ranges, so that a wheel's metadata costs a sliver of its size."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._position = 0
        try:
            self._start, self._block, self._size = self._range(f"-{_BLOCK}", _BLOCK)
        except FileNotFoundError:  # Some servers refuse a range that counts from the end. Nexus answers 404.
            size = self._range("0-0", 1)[2]
            self._start, self._block, self._size = self._range(f"{max(size - _BLOCK, 0)}-{size - 1}", _BLOCK)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._position + size, self._size)
        if end <= self._position:
            return b""
        if self._position < self._start or end > self._start + len(self._block):
            last = min(max(end, self._position + _BLOCK), self._size) - 1
            self._start, self._block, _ = self._range(f"{self._position}-{last}", last + 1 - self._position)
        data = self._block[self._position - self._start : end - self._start]
        self._position = end
        return data

    def _range(self, span: str, length: int) -> tuple[int, bytes, int]:
        def read(response: requests.Response) -> tuple[int, bytes, int]:
            sent, _, size = response.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
            if response.status_code != 206 or not size.isdecimal():
                raise NoRanges
            return int(sent.partition("-")[0]), body(response, length), int(size)

        answer = fetch(self._url, read, {"Range": f"bytes={span}", "Accept-Encoding": "identity"})
        if answer is None:
            raise FileNotFoundError(self._url)
        return answer
