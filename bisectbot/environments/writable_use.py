"""Whether any process has lent a venv that could be written to. A write there reaches the store, and so every venv."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def exposing(file: Path) -> Iterator[None]:
    with file.open("ab") as flag:
        fcntl.flock(flag, fcntl.LOCK_SH)
        # The date serves as a random token, since it can be set on a full disk.
        os.utime(flag.fileno(), (0, 2 * secrets.randbelow(2**29)))
        yield


def quiet_since(file: Path) -> int | None:
    """A number that stays the same until the next such loan. None during one."""
    with contextlib.suppress(OSError), file.open("ab") as flag:
        fcntl.flock(flag, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.fstat(flag.fileno()).st_mtime_ns
    return None
