"""How a file is known to be unchanged.

Each file in a venv is dated by its content, decades back. One `stat` then shows any write, and Python, which
trusts bytecode by its source's date and size, accepts the same bytecode for the same source in every build.
"""

import hashlib
import os
from collections.abc import Mapping
from stat import S_IFREG
from typing import TypeAlias

FileStamp: TypeAlias = tuple[str, int, int, int]
"""The digest, size, mtime and mode. A plain tuple, because torch has 13,000."""
DIGITS = 32
EPOCH = 315_705_600  # Zip files know no earlier year than 1980.


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:DIGITS]


def stamp_of(digest: str, size: int, executable: bool = False) -> FileStamp:
    # Even seconds, which every filesystem can keep.
    return digest, size, EPOCH + 2 * ((int(digest[:8], 16) + size) % 2**29), S_IFREG | (0o755 if executable else 0o644)


def apply(mark: FileStamp, file: int) -> None:
    os.chmod(file, mark[3] & 0o777)
    os.utime(file, (mark[2], mark[2]))


def all_match(files: Mapping[str, FileStamp], folder: int) -> bool:
    """`files` are by path from the open `folder`."""
    try:
        for path, (_, size, mtime, mode) in files.items():
            status = os.stat(path, dir_fd=folder, follow_symlinks=False)
            if status[8] != mtime or status[6] != size or status[0] != mode:
                return False
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False
    return True
