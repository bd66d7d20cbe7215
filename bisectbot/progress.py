"""What a job says while it works."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """One moment in a job."""

    step: str
    """`index`, `note`, `resolve`, `download`, `install`, `history`, `overlay`, `load`, `wait`, `run` or `outcome`."""
    build: str = ""
    detail: str = ""
    steps_left: int | None = None
    """About how many more builds the search needs."""


Listener = Callable[[Progress], None]
OnProgress = Callable[[str, str], None]
"""A listener for one build. It takes a step and a detail."""
