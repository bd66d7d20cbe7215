"""Detects changes to the files of a venv without reading them.

Each file gets an mtime between 1980 and 2014 that is derived from its content. A write resets the mtime to the present,
so one `stat` reveals it. Python validates bytecode by the source's mtime and size, so it also accepts the same bytecode
for the same source in every build.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from stat import S_IFREG, ST_MTIME
from typing import NamedTuple

EPOCH = 315_705_600  # This is early in 1980, the first year that a zip file can record.


class FileStamp(NamedTuple):
    digest: str
    size: int
    mtime: int
    mode: int

    def apply(self, file: Path | str) -> None:
        os.chmod(file, self.mode & 0o777)  # noqa: PTH101 (pathlib doubles the time)
        os.utime(file, (self.mtime, self.mtime))

    def matches(self, status: os.stat_result) -> bool:
        return status[ST_MTIME] == self.mtime and status.st_size == self.size and status.st_mode == self.mode


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def stamp_of(digest: str, size: int, executable: bool = False) -> FileStamp:
    # The mtime is an even number of seconds, which every filesystem can store.
    mtime = EPOCH + 2 * ((int(digest[:8], 16) + size) % 2**29)
    return FileStamp(digest, size, mtime, S_IFREG | (0o755 if executable else 0o644))


def all_match(files: Mapping[str, FileStamp], folder: int) -> bool:
    """Whether every file is unchanged. The paths are relative to the open `folder`."""
    try:
        return all(stamp.matches(os.lstat(path, dir_fd=folder)) for path, stamp in files.items())
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False


@contextlib.contextmanager
def open_folder(folder: Path) -> Iterator[int]:
    """A descriptor to use as `dir_fd`, which saves looking up the folder's path for each of its files."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
