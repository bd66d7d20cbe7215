"""What `bisectbot cache` shows and does."""

from dataclasses import dataclass
from pathlib import Path

from bisectbot.environments import cache_contents
from bisectbot.environments.cache_limit import CacheLimit, default_limit, free_disk, in_bytes
from bisectbot.errors import InputError
from bisectbot.text import count

_NAMES = {cache_contents.CLONES: "git clones", cache_contents.OLD_UV: "uv's old cache", "pages": "index pages"}


@dataclass(frozen=True)
class Part:
    items: int
    bytes: int


@dataclass(frozen=True)
class Usage:
    folder: str
    bytes: int
    """All that counts against the limit."""
    in_use: int
    limit: int
    limit_given: bool
    free: int
    parts: dict[str, Part]
    kept: int
    """Run logs and remembered URLs, which are never evicted."""
    jobs: int

    @property
    def lines(self) -> list[str]:
        limit = in_bytes(self.limit) + ("" if self.limit_given else " (the default limit)")
        rows = [
            f"  {_NAMES.get(kind, kind):<15}{in_bytes(part.bytes):>10}  {count(part.items, 'item')}"
            for kind, part in self.parts.items()
            if part.items
        ]
        busy = [f"{in_bytes(self.in_use)} is in use by {count(self.jobs, 'running job')}."] if self.jobs else []
        return [
            f"{self.folder} holds {in_bytes(self.bytes)} of {limit}. The disk has {in_bytes(self.free)} free.",
            *rows,
            f"Run logs and remembered URLs take another {in_bytes(self.kept)}, and are never evicted.",
            *busy,
        ]


def usage(root: Path, limit: int | None) -> Usage:
    if root.exists() and not root.is_dir():
        raise InputError(f"--cache-dir: {root} is not a folder.")
    items, free = cache_contents.evictable(root), free_disk(root)
    held = sum(item.size for item in items)
    sizes = {kind: [item.size for item in items if item.kind == kind] for kind in cache_contents.KINDS}
    return Usage(
        folder=str(root),
        bytes=held,
        in_use=sum(item.size for item in items if cache_contents.in_use(item)),
        limit=limit or default_limit(free, held),
        limit_given=limit is not None,
        free=free,
        parts={kind: Part(len(found), sum(found)) for kind, found in sizes.items()},
        kept=sum(cache_contents.size_of(root / name) for name in cache_contents.KEPT),
        jobs=len(cache_contents.live_jobs(root)),
    )


def prune(root: Path, limit: int | None, everything: bool) -> int:
    """Returns the bytes that were evicted."""
    before = usage(root, limit).bytes
    cache_contents.clear_leftovers(root)
    return max(before - CacheLimit(root, limit).trim(everything), 0)
