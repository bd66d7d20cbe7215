"""An environment, resolved down to exact versions."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from bisectbot.system.pythons import Python


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    url: str | None = None
    sdist: bool = False
    stamp: str = ""
    """Changes when a file is replaced under the same name."""

    @property
    def requirement(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"


@dataclass(frozen=True)
class Overlay:
    """A commit's files, to lay over an installed wheel."""

    package: str
    files: Mapping[str, str | None]
    """By path from site-packages: the hash of the new content, or None to delete the file."""
    read: Callable[[str], bytes] = field(compare=False)
    """The content for a hash."""


@dataclass(frozen=True)
class Environment:
    python: Python
    pins: Mapping[str, Pin]
    modules: tuple[str, ...]
    """What must import, in this order, for the stack to count as loaded."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    overlays: tuple[Overlay, ...] = ()
    held: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The inherited versions that count."""

    @property
    def venv_key(self) -> str:
        pins = sorted([pin.requirement, pin.version, pin.stamp] for pin in self.pins.values())
        return _digest([[str(self.python), self.python.request], pins, self.modules])

    @property
    def key(self) -> str:
        """Overlays share a venv, but not their runs."""
        return _digest([self.venv_key, self.overlaid_files]) if self.overlays else self.venv_key

    @property
    def overlaid_files(self) -> dict[str, str | None]:
        return {name: blob for overlay in self.overlays for name, blob in overlay.files.items()}

    def with_overlay(self, overlay: Overlay) -> "Environment":
        """It takes the place of any other overlay of its package."""
        others = [other for other in self.overlays if other.package != overlay.package]
        return replace(self, overlays=(*others, overlay) if overlay.files else tuple(others))


def _digest(parts: list[object]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def wheels_only(except_for: list[str]) -> list[str]:
    """Building an sdist runs its code and can take hours, so only the ones named are built."""
    return ["--only-binary", ":all:", *(flag for name in except_for for flag in ("--no-binary", name))]
