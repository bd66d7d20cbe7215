"""Writes and removes files so that a killed job or a full disk leaves nothing half done."""

import contextlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from bisectbot.system.locks import IF_FREE, locked

TRASH = ".bisectbot-trash-"


def cache_root(chosen: Path | None) -> Path:
    return chosen or user_cache_path("bisectbot")


@contextlib.contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Yield a new folder in `parent`, and remove it afterwards. What killed jobs left there is removed first."""
    parent.mkdir(parents=True, exist_ok=True)
    prefix = f"bisectbot{os.getuid()}-"
    with locked(parent / f".{prefix}folders"):
        for old in (folder for folder in parent.glob(f"{prefix}*") if not folder.is_symlink()):
            with contextlib.suppress(OSError), locked(old / ".owner", IF_FREE):
                remove_tree(old)
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        folder.chmod(0o711)  # A sandboxed run may belong to another user.
        owner = locked(folder / ".owner")
    with owner:
        try:
            yield folder
        finally:
            remove_tree(folder)


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, and never a part. A failed write leaves the old."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():  # A repro may leave read-only folders.
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    if not inner.is_symlink():
                        inner.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def remove_atomically(folder: Path) -> None:
    """Remove a folder so that no other process ever sees half of it."""
    trash = folder.with_name(f"{TRASH}{uuid.uuid4().hex}")
    with contextlib.suppress(FileNotFoundError):
        folder.rename(trash)
    remove_tree(trash)


def make_public(folder: Path) -> None:
    """Make a folder that a repro running as another user can enter, whatever the umask."""
    if not folder.is_dir():
        make_public(folder.parent)
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o755)


def append_records(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    """Add JSON lines to an append-only file."""
    text = "".join(json.dumps(record) + "\n" for record in records)
    with path.open("a+b") as file:
        # The last line may have been cut short, and must not swallow the next.
        size = file.tell()
        torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" * torn + text.encode())
        file.flush()
        os.fsync(file.fileno())


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the records that are whole. A missing file has none."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                if isinstance(record := json.loads(line), dict):
                    yield record
