"""Opens a remote wheel as a zip file through HTTP range requests. Wheels are untrusted, so every read has a limit."""

import contextlib
import io
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast
from urllib.parse import unquote, urlsplit

import requests

from bisectbot.errors import Untestable
from bisectbot.index import http
from bisectbot.index.wheel import Wheel

_BLOCK_SIZE = 64 << 10
_MAX_READ_SIZE = 8 << 20  # The zip directory of torch's 13,000 files takes 1.2 MB.
_MAX_WHEEL_SIZE = 8 << 30
_BAD_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, OverflowError, RuntimeError)


@contextlib.contextmanager
def open_wheel(wheel: Wheel, may_download: bool = True) -> Iterator[zipfile.ZipFile]:
    """Open a wheel, or raise `Untestable`. It is downloaded only if its server does not support ranges."""
    try:
        with _open_file(wheel, may_download) as file, zipfile.ZipFile(cast(IO[bytes], _LimitedReader(file))) as archive:
            yield archive
    except FileNotFoundError:
        raise Untestable(f"{wheel.filename} is listed but not served") from None
    except (*_BAD_ZIP_ERRORS, _RangesUnsupported):
        raise Untestable(f"{wheel.filename} is not a valid wheel") from None


def read_start(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    """Return at most `limit` bytes of a member, whatever size it claims to have."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile  # zipfile puts no limit on what the other compression methods expand to.
    with archive.open(member) as file:
        return file.read(limit)


class _RangesUnsupported(Exception):
    """The server sends only whole files."""


class _RemoteFile(io.RawIOBase):
    """A seekable file that is read by HTTP ranges. It buffers the last range that it fetched."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._position = self._size = self._buffer_start = 0
        self._buffer = b""
        try:
            self._fetch_range(f"-{_BLOCK_SIZE}", _BLOCK_SIZE)  # A zip file's directory is at its end.
        except FileNotFoundError:  # Some servers refuse a range that counts from the end. Nexus answers 404.
            self._fetch_range("0-0", 1)
            self._fetch_range(f"{max(self._size - _BLOCK_SIZE, 0)}-{self._size - 1}", _BLOCK_SIZE)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        if start < self._buffer_start or end > self._buffer_start + len(self._buffer):
            fetch_end = min(max(end, start + _BLOCK_SIZE), self._size)
            self._fetch_range(f"{start}-{fetch_end - 1}", fetch_end - start)
        self._position = end
        return self._buffer[start - self._buffer_start : end - self._buffer_start]

    def _fetch_range(self, byte_range: str, length: int) -> None:
        """Fill the buffer, and learn the size of the whole file."""

        def read(response: requests.Response) -> tuple[int, bytes, int]:
            sent_range, _, size = response.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
            if response.status_code != 206 or not size.isdecimal():
                raise _RangesUnsupported
            return int(sent_range.partition("-")[0]), http.read_body(response, length), int(size)

        result = http.fetch(self._url, read, {"Range": f"bytes={byte_range}", "Accept-Encoding": "identity"})
        if result is None:
            raise FileNotFoundError(self._url)
        self._buffer_start, self._buffer, self._size = result


class _LimitedReader:
    """Refuses very large reads. Without it, zipfile reads as many bytes as a wheel's directory claims to have."""

    def __init__(self, file: IO[bytes] | _RemoteFile) -> None:
        self._file = file
        self.tell, self.seekable = file.tell, file.seekable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_SET and offset < 0:
            raise zipfile.BadZipFile
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        if size > _MAX_READ_SIZE:
            raise zipfile.BadZipFile
        return self._file.read(_MAX_READ_SIZE if size < 0 else size)


@contextlib.contextmanager
def _open_file(wheel: Wheel, may_download: bool) -> Iterator[IO[bytes] | _RemoteFile]:
    if wheel.source == "folder":
        with Path(unquote(urlsplit(wheel.url).path)).open("rb") as file:
            yield file
        return
    try:
        remote_file = _RemoteFile(wheel.url)
    except _RangesUnsupported:
        if not may_download:
            raise Untestable(f"the server of {wheel.filename} does not support range requests") from None
    else:
        yield remote_file
        return
    with tempfile.TemporaryFile() as copy:
        _download(wheel, copy)
        yield copy


def _download(wheel: Wheel, copy: IO[bytes]) -> None:
    def save(response: requests.Response) -> bool:
        copy.seek(0)  # A retry starts again from the beginning.
        copy.truncate()
        for chunk in response.iter_content(1 << 20):
            copy.write(chunk)
            if copy.tell() > _MAX_WHEEL_SIZE:
                raise Untestable(f"{wheel.filename} is over {_MAX_WHEEL_SIZE >> 30} GiB")
        return True

    if not http.fetch(wheel.url, save):
        raise FileNotFoundError(wheel.url)
