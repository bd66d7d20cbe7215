"""Requests to indexes. An absent file is an answer; any other failure is retried, then stops the job."""

import io
import threading
from collections.abc import Callable
from importlib.metadata import version
from typing import TypeVar

import requests
import tenacity
from urllib3.exceptions import HTTPError

from bisectbot.errors import MachineError
from bisectbot.words import plain

_T = TypeVar("_T")
_ABSENT = (403, 404, 410)  # PyTorch's index answers 403 for what it lacks.
_ATTEMPTS = 4
_BLOCK = 1 << 16
_R2_HOST, _MAIN_HOST = "://download-r2.pytorch.org/", "://download.pytorch.org/"
_local = threading.local()


def on_main_host(text: str) -> str:
    """PyTorch's second host refuses some requests at random; the main one has the same files."""
    return text.replace(_R2_HOST, _MAIN_HOST)


def fetch(url: str, read: Callable[[requests.Response], _T], headers: dict[str, str] | None = None) -> _T | None:
    """What `read` makes of the reply, or None if there is nothing at `url`."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((requests.RequestException, HTTPError)),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=_pause,
        reraise=True,
    )
    try:
        answer = retrying(_get, url, read, headers)
    except (requests.RequestException, HTTPError) as error:
        if on_main_host(url) == url:
            raise MachineError(f"Cannot read {plain(url)} after {_ATTEMPTS} tries: {_reason(error)}.") from None
        answer = None
    return fetch(on_main_host(url), read, headers) if answer is None and on_main_host(url) != url else answer


def _get(url: str, read: Callable[[requests.Response], _T], headers: dict[str, str] | None) -> _T | None:
    if not hasattr(_local, "session"):
        _local.session = requests.Session()
        _local.session.headers["User-Agent"] = f"bisectbot/{version('bisectbot')}"
    with _local.session.get(url, headers=headers, timeout=(10, 60), stream=True) as response:
        if response.status_code in _ABSENT:
            return None
        response.raise_for_status()
        return read(response)


def _pause(state: tenacity.RetryCallState) -> float:
    response = getattr(state.outcome and state.outcome.exception(), "response", None)
    asked = "" if response is None else response.headers.get("Retry-After", "")
    return min(int(asked), 60) if asked.isdecimal() else 0.3 * 2.0 ** (state.attempt_number - 1)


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
        self._start, self._block, self._size = self._range(f"-{_BLOCK}")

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
            self._start, self._block, _ = self._range(f"{self._position}-{last}")
        data = self._block[self._position - self._start : end - self._start]
        self._position = end
        return data

    def _range(self, span: str) -> tuple[int, bytes, int]:
        def read(response: requests.Response) -> tuple[int, bytes, int]:
            served, _, size = response.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
            if response.status_code != 206 or not size.isdecimal():
                raise NoRanges
            return int(served.partition("-")[0]), response.content, int(size)

        answer = fetch(self._url, read, {"Range": f"bytes={span}", "Accept-Encoding": "identity"})
        if answer is None:
            raise FileNotFoundError(self._url)
        return answer
