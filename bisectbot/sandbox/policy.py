"""What one sandboxed run may access."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Policy:
    """Every path is the same inside the sandbox as outside. System files are readable without being listed."""

    readable: Sequence[Path]
    writable: Sequence[Path]
    network: bool
    memory: int
    max_tasks: int
    """The limit on processes and threads."""
    private_dir: Path
    """A folder that the run cannot access, for files that the sandbox itself creates."""
