"""Opens a remote wheel as a zip file through HTTP range requests. Wheels are untrusted, so every read has a limit."""

import contextlib
import io
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote, urlsplit

import requests

from bisectbot.errors import Untestable
from bisectbot.index import http
from bisectbot.index.wheel import Wheel

_BLOCK_SIZE = 64 << 10
_MAX_READ_SIZE = 8 << 20  # The zip directory of torch's 13,000 files takes 1.2 MB.
_MAX_WHEEL_SIZE = 8 << 30
_BAD_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, OverflowError, RuntimeError)


class _RangesUnsupported(zipfile.BadZipFile):
    """The server sends only whole files."""


class _Block(NamedTuple):
    start: int
    data: bytes
    file_size: int


class _BlockReader(io.RawIOBase):
    """A seekable file that is read by `read_block(start, length)`, where a negative start counts from the end."""

    def __init__(self, read_block: Callable[[int, int], _Block]) -> None:
        self._read_block, self._position = read_block, 0
        try:
            self._block = read_block(-_BLOCK_SIZE, _BLOCK_SIZE)  # A zip file's directory is at its end.
        except FileNotFoundError:  # Some servers refuse a range that counts from the end. Nexus answers 404.
            size = read_block(0, 1).file_size
            self._block = read_block(max(size - _BLOCK_SIZE, 0), min(size, _BLOCK_SIZE))

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_SET and offset < 0:
            raise zipfile.BadZipFile
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._block.file_size}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        if size > _MAX_READ_SIZE:  # zipfile reads as many bytes as a wheel's directory claims to have.
            raise zipfile.BadZipFile
        start, file_size = self._position, self._block.file_size
        end = min(start + (_MAX_READ_SIZE if size < 0 else size), file_size)
        if end <= start:
            return b""
        if start < self._block.start or end > self._block.start + len(self._block.data):
            self._block = self._read_block(start, min(max(end - start, _BLOCK_SIZE), file_size - start))
        self._position = end
        return self._block.data[start - self._block.start : end - self._block.start]


@contextlib.contextmanager
def open_wheel(wheel: Wheel, may_download: bool = True) -> Iterator[zipfile.ZipFile]:
    """Open a wheel, or raise `Untestable`. It is downloaded only if its server does not support ranges."""
    try:
        with contextlib.ExitStack() as files:
            yield files.enter_context(zipfile.ZipFile(_reader_for(wheel, may_download, files)))
    except FileNotFoundError:
        raise Untestable(f"{wheel.filename} is listed but not served") from None
    except _BAD_ZIP_ERRORS:
        raise Untestable(f"{wheel.filename} is not a valid wheel") from None


def read_start(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    """Return at most `limit` bytes of a member, whatever size it claims to have."""
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile  # zipfile puts no limit on what the other compression methods expand to.
    with archive.open(name) as file:
        return file.read(limit)


def _reader_for(wheel: Wheel, may_download: bool, files: contextlib.ExitStack) -> _BlockReader:
    if wheel.source == "folder":
        path = Path(unquote(urlsplit(wheel.url).path))
        return _BlockReader(partial(_read_local, files.enter_context(path.open("rb"))))
    try:
        return _BlockReader(partial(_read_remote, wheel.url))
    except _RangesUnsupported:
        if not may_download:
            raise
    copy = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    if not http.fetch(wheel.url, partial(_save, wheel, copy)):
        raise FileNotFoundError(wheel.url)
    return _BlockReader(partial(_read_local, copy))


def _read_local(file: IO[bytes], start: int, length: int) -> _Block:
    size = file.seek(0, io.SEEK_END)
    start = file.seek(max(size + start, 0) if start < 0 else start)
    return _Block(start, file.read(length), size)


def _read_remote(url: str, start: int, length: int) -> _Block:
    def read(response: requests.Response) -> _Block:
        sent_range, _, size = response.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
        if response.status_code != 206 or not size.isdecimal():
            raise _RangesUnsupported
        return _Block(int(sent_range.partition("-")[0]), http.read_body(response, length), int(size))

    byte_range = str(start) if start < 0 else f"{start}-{start + length - 1}"
    if block := http.fetch(url, read, {"Range": f"bytes={byte_range}", "Accept-Encoding": "identity"}):
        return block
    raise FileNotFoundError(url)


def _save(wheel: Wheel, copy: IO[bytes], response: requests.Response) -> bool:
    copy.seek(0)  # A retry starts again from the beginning.
    copy.truncate()
    for chunk in response.iter_content(1 << 20):
        copy.write(chunk)
        if copy.tell() > _MAX_WHEEL_SIZE:
            raise Untestable(f"{wheel.filename} is over {_MAX_WHEEL_SIZE >> 30} GiB")
    return True
