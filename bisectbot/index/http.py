"""HTTP requests to indexes. A missing file gives None; any other failure is retried and then raises MachineError."""

import functools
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
_MISSING_STATUSES = (403, 404, 410)  # PyTorch's index answers 403 for a file that it does not have.
_RANGE_REFUSED_STATUSES = (400, 416, 501)
_RETRIED_ERRORS = (requests.RequestException, HTTPError)
_ATTEMPTS = 4
_CHUNK_SIZE = 64 << 10
_MAX_CONNECTIONS = 32
_R2_HOST, _MAIN_HOST = "://download-r2.pytorch.org/", "://download.pytorch.org/"


class BadResponse(Exception):
    """A `read` callback raises this for a response that a retry would not fix."""


@dataclass(frozen=True)
class FileHeaders:
    """A file's ETag and Last-Modified headers."""

    etag: str | None
    modified: datetime | None


def on_main_host(text: str) -> str:
    """Point URLs at PyTorch's main host. Its R2 host has the same files, but refuses some requests at random."""
    return text.replace(_R2_HOST, _MAIN_HOST)


def fetch(url: str, read: Callable[[requests.Response], _T], headers: dict[str, str] | None = None) -> _T | None:
    """Return `read(response)`, or None if there is nothing at `url`. A failure while reading is retried too."""
    has_fallback = on_main_host(url) != url
    try:
        result = _RETRYING(_fetch_once, url, read, headers)
    except BadResponse as error:
        raise MachineError(f"Cannot read {plain(url)}: {error}.") from None
    except _RETRIED_ERRORS as error:
        if not has_fallback:
            raise MachineError(f"Cannot read {plain(url)} after {_ATTEMPTS} tries: {_root_cause(error)}.") from None
        result = None
    if result is None and has_fallback:
        return fetch(on_main_host(url), read, headers)
    return result


def fetch_bytes(url: str, limit: int) -> bytes | None:
    """Return at most `limit` bytes from the start of a file, or None if there is no such file."""
    return fetch(url, lambda response: read_body(response, limit))


def read_body(response: requests.Response, limit: int) -> bytes:
    """Return at most `limit` bytes of the body, counted after decompression."""
    chunks, size = [], 0
    for chunk in response.iter_content(_CHUNK_SIZE):
        chunks.append(chunk)
        size += len(chunk)
        if size > limit:
            break
    return b"".join(chunks)[:limit]


def file_headers(url: str) -> FileHeaders | None:
    """Ask for the first byte of a file and return its headers, or None if there is no such file."""

    def read(response: requests.Response) -> FileHeaders:
        read_body(response, 1)  # The connection can be reused only if the body has been read.
        etag = response.headers.get("ETag")
        try:
            modified = parsedate_to_datetime(response.headers["Last-Modified"])
        except (KeyError, ValueError):
            return FileHeaders(etag, None)
        return FileHeaders(etag, modified if modified.tzinfo else modified.replace(tzinfo=UTC))

    return fetch(url, read, {"Range": "bytes=0-0"})


@functools.cache
def _client(origin: str) -> tuple[requests.Session, requests.PreparedRequest, dict[str, Any]]:
    """Return the session, a template request and the `send` arguments that all threads use for one server.

    `Session.get` works out the proxy, credentials and headers on every call, which doubles the cost of a request.
    """
    session = requests.Session()
    session.headers["User-Agent"] = f"bisectbot/{version('bisectbot')}"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=_MAX_CONNECTIONS))
    settings = dict(session.merge_environment_settings(origin, {}, True, trusted_certificates(), None))
    return session, session.prepare_request(requests.Request("GET", f"{origin}/")), settings


def _fetch_once(url: str, read: Callable[[requests.Response], _T], headers: dict[str, str] | None) -> _T | None:
    parts = url.split("/", 3)
    origin, path = "/".join(parts[:3]), "".join(parts[3:])
    session, template, settings = _client(origin)
    request = template.copy()
    request.url = f"{template.url}{requote_uri(path)}"
    request.headers.update(headers or {})
    missing_statuses: tuple[int, ...] = _MISSING_STATUSES
    if request.headers.get("Range", "").startswith("bytes=-"):
        # Some servers refuse a range that counts from the end. The caller then asks in another way.
        missing_statuses += _RANGE_REFUSED_STATUSES
    with session.send(request, timeout=(10, 60), **settings) as response:
        if response.status_code in (304, *missing_statuses):
            read_body(response, _CHUNK_SIZE)  # The connection can be reused only if the body has been read.
        if response.status_code in missing_statuses:
            return None
        response.raise_for_status()
        return read(response)


def _seconds_before_retry(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    response = getattr(error, "response", None)
    retry_after = "" if response is None else response.headers.get("Retry-After", "")
    return min(int(retry_after), 60) if retry_after.isdecimal() else 0.3 * 2.0 ** (state.attempt_number - 1)


# Threads can share this object, because tenacity keeps its state per thread.
_RETRYING = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(_RETRIED_ERRORS),
    stop=tenacity.stop_after_attempt(_ATTEMPTS),
    wait=_seconds_before_retry,
    reraise=True,
)


def _root_cause(error: BaseException) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    while cause := error.__cause__ or error.__context__:
        error = cause
    return plain(getattr(error, "strerror", None) or str(error))
