"""The progress events that a command sends to its caller."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """One progress event, such as the start of an install."""

    step: str
    """`index`, `note`, `resolve`, `download`, `install`, `history`, `overlay`, `load`, `wait`, `run` or `outcome`."""
    build: str = ""
    detail: str = ""
    steps_left: int | None = None
    """About how many more builds the search needs."""


Listener = Callable[[Progress], None]
OnProgress = Callable[[str, str], None]
"""A progress callback for a single build. Its arguments are the `step` and the `detail`."""
