"""HTTP requests to indexes. A missing file gives None; any other failure is retried and then raises MachineError."""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping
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
from bisectbot.system.deadline import TooSlow, call_with_deadline
from bisectbot.text import plain

_T = TypeVar("_T")
_NETWORK_ERRORS = (requests.RequestException, HTTPError)
_ATTEMPTS = 4
_CHUNK_SIZE = 64 << 10
# A silent server meets the socket's timeout first, and is asked again. One that only drips is not.
_SECONDS_FOR_A_REPLY, _SLOWEST_BYTES_A_SECOND = 65, 10_000


def on_main_host(text: str) -> str:
    """Point URLs at PyTorch's main host. Its R2 host has the same files, but refuses some requests at random."""
    return text.replace("://download-r2.pytorch.org/", "://download.pytorch.org/")


def fetch(url: str, read: Callable[[requests.Response], _T], headers: dict[str, str] | None = None) -> _T | None:
    """Return `read(response)`, or None if there is nothing at `url`. A failure while reading is retried too."""
    if on_main_host(url) != url:
        with contextlib.suppress(TooSlow, *_NETWORK_ERRORS):
            if (result := _fetch(url, read, headers or {})) is not None:
                return result
        url = on_main_host(url)
    try:
        return _fetch(url, read, headers or {})
    except TooSlow as error:
        raise MachineError(f"Cannot read {plain(url)}: {error}.") from None
    except _NETWORK_ERRORS as error:
        raise MachineError(f"Cannot read {plain(url)} after {_ATTEMPTS} tries: {_root_cause(error)}.") from None


def read_body(response: requests.Response, limit: int) -> bytes:
    """Return at most `limit` bytes of the body, counted after decompression."""
    body = bytearray()
    for chunk in response.iter_content(_CHUNK_SIZE):
        body += chunk
        if len(body) > limit:
            break
    return bytes(body[:limit])


def read_page(response: requests.Response, limit: int) -> bytes:
    """Like `read_body`. Without a Content-Length, only its own markup shows that an HTML page is whole."""
    body = read_body(response, limit)
    if "Content-Length" not in response.headers and len(body) < limit:
        text = body.strip().lower()
        never_closed = re.search(rb"<(html|body)\b", text) and not re.search(rb"</(html|body)", text)
        if never_closed or not text or (text.startswith(b"<") and text.count(b"<a ") > text.count(b"</a")):
            raise requests.RequestException("the page is cut short")
    return body


def file_headers(url: str) -> Mapping[str, str] | None:
    """Ask for the first byte of a file and return the response's headers, or None if there is no such file."""

    def read(response: requests.Response) -> Mapping[str, str]:
        read_body(response, 1)  # The connection can be reused only if the body has been read.
        return response.headers

    return fetch(url, read, {"Range": "bytes=0-0"})


def header_time(headers: Mapping[str, str] | None, name: str = "Last-Modified") -> datetime | None:
    try:
        moment = parsedate_to_datetime((headers or {})[name])
    except (KeyError, ValueError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _seconds_before_retry(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    response = getattr(error, "response", None)
    retry_after = "" if response is None else response.headers.get("Retry-After", "")
    return min(int(retry_after), 60) if retry_after.isdecimal() else 0.3 * 2.0 ** (state.attempt_number - 1)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(_NETWORK_ERRORS),
    stop=tenacity.stop_after_attempt(_ATTEMPTS),
    wait=_seconds_before_retry,
    reraise=True,
)
def _fetch(url: str, read: Callable[[requests.Response], _T], headers: dict[str, str]) -> _T | None:
    parts = url.split("/", 3)
    session, template, settings = _client("/".join(parts[:3]))
    request = template.copy()
    request.url = f"{template.url}{requote_uri(''.join(parts[3:]))}"
    request.headers.update(headers)
    missing_statuses = [403, 404, 410]  # PyTorch's index answers 403 for a file that it does not have.
    if headers.get("Range", "").startswith("bytes=-"):
        # Some servers refuse a range that counts from the end. The caller then asks in another way.
        missing_statuses += [400, 416, 501]
    responses: list[requests.Response] = []

    def send_and_read() -> _T | None:
        with session.send(request, timeout=(10, 60), **settings) as response:
            responses.append(response)
            if response.status_code in (304, *missing_statuses):
                read_body(response, _CHUNK_SIZE)  # The connection can be reused only if the body has been read.
            if response.status_code in missing_statuses:
                return None
            response.raise_for_status()
            return read(response)

    def seconds_allowed() -> float:
        return _SECONDS_FOR_A_REPLY + sum(response.raw.tell() for response in responses) / _SLOWEST_BYTES_A_SECOND

    return call_with_deadline(send_and_read, seconds_allowed)


@functools.cache
def _client(origin: str) -> tuple[requests.Session, requests.PreparedRequest, dict[str, Any]]:
    """Return the session, a template request and the `send` arguments that all threads use for one server.

    `Session.get` works out the proxy, credentials and headers on every call, which doubles the cost of a request.
    """
    session = requests.Session()
    session.headers["User-Agent"] = f"bisectbot/{version('bisectbot')}"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=32))
    settings = dict(session.merge_environment_settings(origin, {}, True, trusted_certificates(), None))
    return session, session.prepare_request(requests.Request("GET", f"{origin}/")), settings


def _root_cause(error: BaseException) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    while cause := error.__cause__ or error.__context__:
        error = cause
    return plain(getattr(error, "strerror", None) or str(error))
