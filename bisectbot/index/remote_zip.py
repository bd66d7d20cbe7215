"""Looking into a wheel without downloading it. Anyone may have made it, so every read has a limit."""

import contextlib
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

_LONGEST_READ = 8 << 20  # The list of torch's 13,000 files takes 1.2 MB.
_LARGEST_WHEEL = 8 << 30
_MALFORMED = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, OverflowError, RuntimeError)


@contextlib.contextmanager
def open_wheel(wheel: Wheel, may_download: bool = True) -> Iterator[zipfile.ZipFile]:
    """Only a server without ranges makes a download necessary."""
    try:
        with contextlib.ExitStack() as opened:
            file: IO[bytes] | http.RemoteFile
            if wheel.source == "folder":
                file = opened.enter_context(Path(unquote(urlsplit(wheel.url).path)).open("rb"))
            else:
                try:
                    file = http.RemoteFile(wheel.url)
                except http.NoRanges:
                    if not may_download:
                        raise Untestable(f"{wheel.filename} is served only whole") from None
                    file = opened.enter_context(tempfile.TemporaryFile())
                    _download(wheel, file)
            yield opened.enter_context(zipfile.ZipFile(cast(IO[bytes], _Limited(file))))
    except FileNotFoundError:
        raise Untestable(f"{wheel.filename} is listed but not served") from None
    except (*_MALFORMED, http.NoRanges):
        raise Untestable(f"{wheel.filename} is not a valid wheel") from None


def read_start(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    """At most `limit` bytes of a member, whatever size it claims."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile  # zipfile puts no limit on what the other methods expand to.
    with archive.open(member) as file:
        return file.read(limit)


class _Limited:
    """zipfile reads as much as a wheel's directory claims to hold."""

    def __init__(self, file: IO[bytes] | http.RemoteFile) -> None:
        self._file = file
        self.tell, self.seekable = file.tell, file.seekable

    def seek(self, offset: int, whence: int = 0) -> int:
        if whence == 0 and offset < 0:
            raise zipfile.BadZipFile
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        if size > _LONGEST_READ:
            raise zipfile.BadZipFile
        return self._file.read(_LONGEST_READ if size < 0 else size)


def _download(wheel: Wheel, copy: IO[bytes]) -> None:
    def save(response: requests.Response) -> bool:
        copy.seek(0)
        copy.truncate()
        for chunk in response.iter_content(1 << 20):
            if copy.write(chunk) and copy.tell() > _LARGEST_WHEEL:
                raise Untestable(f"{wheel.filename} is over {_LARGEST_WHEEL >> 30} GiB")
        return True

    if not http.fetch(wheel.url, save):
        raise FileNotFoundError
