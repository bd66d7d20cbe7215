"""What is in the cache. The folder may be shared with a user's files, so only bisectbot's own names are listed."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from bisectbot.system.files import TRASH, remove_atomically, remove_tree
from bisectbot.system.locks import lock_exclusive, locked

WHEELS, BYTECODE, RESOLUTIONS, VENVS, CLONES, OLD_UV = "wheels", "bytecode", "resolutions", "venvs", "git", "uv"
KINDS = (WHEELS, BYTECODE, RESOLUTIONS, "pages", "metadata", CLONES, OLD_UV)
KEPT = ("runs", "seen")
LABEL = "entry.json"
"""In each wheel's folder, with its size."""
_WHEEL = re.compile(r".+-[0-9a-f]{24}")
_DIGEST = re.compile(r"\.?[0-9a-f]{16,}([.-].*)?")
_CLAIM = re.compile(rf"\.{_WHEEL.pattern}\.claim")
_OURS = ".bisectbot"


@dataclass(frozen=True, slots=True)
class Item:
    kind: str
    path: str
    size: int
    used: float
    guard: str | None = None
    """What is locked while it is in use. None for a file that may go at any time."""


def evictable(root: Path) -> list[Item]:
    """In the order of eviction."""
    files = [item for kind in (BYTECODE, RESOLUTIONS, "pages", "metadata") for item in _files(kind, root / kind)]
    return sorted([*_old_uv(root), *_wheels(root), *_clones(root), *files], key=lambda item: item.used)


def evict(item: Item) -> bool:
    """False if it is in use, or is not this user's to delete."""
    with contextlib.suppress(OSError):
        if item.guard is None:
            Path(item.path).unlink(missing_ok=True)
            return True
        if hold := lock_exclusive(Path(item.guard)):
            with hold:
                if item.kind != CLONES or not _fetched_by_a_live_job(item):
                    remove_atomically(Path(item.path))
        return not Path(item.path).exists()
    return False


def in_use(item: Item) -> bool:
    return bool(item.guard and _is_locked(Path(item.guard))) or (item.kind == CLONES and _fetched_by_a_live_job(item))


def claim_file(entry: Path) -> Path:
    """Locked while the wheel is downloaded. It holds the least and the likely size."""
    return entry.with_name(f".{entry.name}.claim")


def promised(root: Path) -> tuple[int, int]:
    """The least and the likely bytes that running downloads will add."""
    least = likely = 0
    for found in _list(root / WHEELS):
        if _CLAIM.fullmatch(found.name) and _is_locked(path := Path(found)):
            with contextlib.suppress(OSError, ValueError):
                low, high = map(int, path.read_text().split())
                least, likely = least + low, likely + high
    return least, likely


def live_jobs(root: Path) -> list[Path]:
    return [owner for owner in (root / VENVS).glob("bisectbot*-*/.owner") if _is_locked(owner)]


def clear_leftovers(root: Path) -> None:
    """Remove what killed jobs left. It needs no free space."""
    prefix = f"bisectbot{os.getuid()}-"
    for parent in (root / VENVS, root / CLONES):
        if (gate := parent / f".{prefix}folders").exists():
            with locked(gate):
                for folder in parent.glob(f"{prefix}????????"):
                    if not _is_locked(folder / ".owner"):
                        remove_tree(folder)
    for found in (one for folder in (root, root / WHEELS, root / CLONES) for one in _list(folder)):
        if found.name.startswith(TRASH):
            remove_tree(Path(found))
        elif _CLAIM.fullmatch(found.name):
            with contextlib.suppress(OSError):
                if hold := lock_exclusive(Path(found)):
                    with hold:
                        Path(found).unlink()


def mark_old_uv(root: Path) -> None:
    """Tell version 0.1's uv cache from anyone else's, while its traces are still the only ones here."""
    if _is_from_version_0_1(root):
        with contextlib.suppress(OSError):
            (root / OLD_UV / _OURS).touch()


def size_of(folder: Path) -> int:
    total, pending = 0, [str(folder)]
    while pending:
        for found in _list(pending.pop()):
            with contextlib.suppress(OSError):
                total += found.stat(follow_symlinks=False).st_blocks * 512
                pending += [found.path] if found.is_dir(follow_symlinks=False) else []
    return total


def _is_from_version_0_1(root: Path) -> bool:
    users = {user_cache_path("uv").resolve(), Path(os.environ.get("UV_CACHE_DIR") or "/").resolve()}
    return (
        (root / OLD_UV / "CACHEDIR.TAG").exists()
        and any((root / VENVS).glob(".bisectbot*-folders"))
        and not (root / RESOLUTIONS).exists()
        and (root / OLD_UV).resolve() not in users
    )


def _old_uv(root: Path) -> Iterator[Item]:
    folder = root / OLD_UV
    if not folder.is_symlink() and ((folder / _OURS).exists() or _is_from_version_0_1(root)):
        guard = folder / ".lock"  # uv holds it while it runs.
        yield Item(OLD_UV, str(folder), size_of(folder), 0, str(guard if guard.exists() else folder))


def _wheels(root: Path) -> Iterator[Item]:
    for found in _list(root / WHEELS):
        if _WHEEL.fullmatch(found.name) and found.is_dir(follow_symlinks=False):
            with contextlib.suppress(OSError):
                try:
                    size = int(json.loads(Path(found, LABEL).read_bytes())["size"])
                except (ValueError, KeyError, TypeError):
                    size = size_of(Path(found))
                yield Item(WHEELS, found.path, size, found.stat().st_mtime, found.path)


def _clones(root: Path) -> Iterator[Item]:
    for found in _list(root / CLONES):
        if re.fullmatch(r"[0-9a-f]{16}", found.name) and (lock := Path(f"{found.path}.lock")).exists():
            with contextlib.suppress(OSError):  # Each use rewrites the clone's config, and so dates its folder.
                yield Item(CLONES, found.path, size_of(Path(found)), found.stat().st_mtime, str(lock))


def _fetched_by_a_live_job(clone: Item) -> bool:
    """A clone is locked only while it is updated, but is read until its job ends."""
    try:
        used = Path(clone.path).stat().st_mtime
        return any(owner.stat().st_mtime <= used for owner in live_jobs(Path(clone.path).parent.parent))
    except OSError:
        return True


def _files(kind: str, folder: Path | str) -> Iterator[Item]:
    for found in _list(folder):
        if found.is_dir(follow_symlinks=False):
            yield from _files(kind, found.path)
        elif _DIGEST.fullmatch(found.name):
            try:
                status = found.stat(follow_symlinks=False)
            except OSError:
                continue
            # Bytecode's mtime is its seal. Linking it into a venv sets its ctime.
            used = status.st_ctime if kind == BYTECODE else status.st_mtime
            yield Item(kind, found.path, status.st_blocks * 512, used)


def _is_locked(path: Path) -> bool:
    try:
        hold = lock_exclusive(path)
    except OSError:  # another user's
        return True
    if hold:
        hold.release()
    return hold is None and path.exists()


def _list(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
