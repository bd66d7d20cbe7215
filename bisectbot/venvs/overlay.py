"""A commit's files, to lay over an installed wheel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Overlay:
    package: str
    files: Mapping[str, str | None]
    """By path from site-packages: the hash of the new content, or None to delete the file."""
    read: Callable[[str], bytes] = field(compare=False)
    """The content for a hash."""
