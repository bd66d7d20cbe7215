"""What one confined run may touch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Policy:
    """Every path keeps its name inside the sandbox. The system's own files need no mention."""

    readable: Sequence[Path]
    writable: Sequence[Path]
    network: bool
    memory: int
    tasks: int
    desk: Path
    """A folder out of the run's reach, for files that the sandbox makes."""
