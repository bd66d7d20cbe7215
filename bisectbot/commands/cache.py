"""Measures and prunes the cache, for `bisectbot cache`."""

from dataclasses import dataclass
from pathlib import Path

from bisectbot.environments import cache_contents
from bisectbot.environments.cache_limit import CacheLimit, default_limit, format_size, free_disk
from bisectbot.errors import InputError
from bisectbot.text import count

_LABELS = {cache_contents.CLONES: "git clones", cache_contents.PAGES: "index pages"}


@dataclass(frozen=True)
class FolderUsage:
    items: int
    bytes: int


@dataclass(frozen=True)
class CacheUsage:
    """These are the fields of `cache info --json`. Sizes are in bytes."""

    folder: str
    bytes: int  # All that counts against the limit.
    in_use: int
    limit: int
    limit_given: bool
    free: int
    parts: dict[str, FolderUsage]
    kept: int  # The run logs and remembered URLs, which are never evicted.
    jobs: int

    @property
    def lines(self) -> list[str]:
        limit = format_size(self.limit) + ("" if self.limit_given else " (the default limit)")
        free = format_size(self.free)
        lines = [f"{self.folder} holds {format_size(self.bytes)} of {limit}. The disk has {free} free."]
        for name, part in self.parts.items():
            if part.items:
                lines.append(
                    f"  {_LABELS.get(name, name):<15}{format_size(part.bytes):>10}  {count(part.items, 'item')}"
                )
        lines.append(f"Run logs and remembered URLs take another {format_size(self.kept)}, and are never evicted.")
        if self.jobs:
            lines.append(f"{format_size(self.in_use)} is in use by {count(self.jobs, 'running job')}.")
        return lines


def measure_cache(root: Path, limit: int | None) -> CacheUsage:
    if root.exists() and not root.is_dir():
        raise InputError(f"--cache-dir: {root} is not a folder.")
    items, free = cache_contents.evictable(root), free_disk(root)
    cache_size = sum(item.size for item in items)
    parts = {}
    for name in (*cache_contents.EVICTABLE_FOLDERS, "uv"):  # `uv` is always empty, but scripts may read that field.
        sizes = [item.size for item in items if item.kind == name]
        parts[name] = FolderUsage(len(sizes), sum(sizes))
    return CacheUsage(
        folder=str(root),
        bytes=cache_size,
        in_use=sum(item.size for item in items if cache_contents.in_use(item)),
        limit=limit or default_limit(free, cache_size),
        limit_given=limit is not None,
        free=free,
        parts=parts,
        kept=sum(cache_contents.disk_size(root / name) for name in cache_contents.PERMANENT_FOLDERS),
        jobs=len(cache_contents.running_jobs(root)),
    )


def prune_cache(root: Path, limit: int | None, everything: bool) -> int:
    """Evict down to the limit, or evict everything that is not in use. Returns how many bytes were evicted."""
    before = measure_cache(root, limit).bytes
    cache_contents.clear_leftovers(root)
    return max(before - CacheLimit(root, limit).trim(everything), 0)
