"""Describes an environment: a Python, exact versions of its packages, and any commits' files laid over them."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from bisectbot.environments.installed_package import blob_hash
from bisectbot.system.pythons import Python


@dataclass(frozen=True)
class Pin:
    """One exact version of a package. Without a URL, it comes from PyPI or a `--find-links` folder."""

    name: str
    version: str
    url: str | None = None
    sdist: bool = False
    stamp: str = ""
    """Text that changes when the file is replaced under the same name, such as its size and mtime."""

    @property
    def requirement(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"


@dataclass(frozen=True)
class Overlay:
    """A commit's files, which replace those of an installed wheel."""

    package: str
    files: Mapping[str, str | None]
    """For each path relative to site-packages, the hash of the new content, or None to delete the file."""
    read: Callable[[str], bytes] = field(compare=False)
    """Returns the content that has a given hash."""


@dataclass(frozen=True)
class Environment:
    python: Python
    pins: Mapping[str, Pin]
    modules: tuple[str, ...]
    """The modules that must import, in this order, for the environment to count as working."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    overlays: tuple[Overlay, ...] = ()
    held: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The versions of the packages that come from the `--inherit` interpreter."""

    @property
    def versions(self) -> dict[str, str]:
        return {name: pin.version for name, pin in self.pins.items()}

    @property
    def venv_key(self) -> str:
        """Identifies the installed packages, ignoring overlays."""
        pins = sorted([pin.requirement, pin.version, pin.stamp] for pin in self.pins.values())
        return _digest([[str(self.python), self.python.request], pins, self.modules])

    @property
    def key(self) -> str:
        """Identifies the environment in the run log. Unlike `venv_key`, it covers the overlays."""
        return _digest([self.venv_key, self.overlaid_files]) if self.overlays else self.venv_key

    @property
    def overlaid_files(self) -> dict[str, str | None]:
        return {path: blob for overlay in self.overlays for path, blob in overlay.files.items()}

    def with_overlay(self, overlay: Overlay) -> "Environment":
        """A copy in which this overlay replaces any earlier one for the same package."""
        overlays = [existing for existing in self.overlays if existing.package != overlay.package]
        if overlay.files:
            overlays.append(overlay)
        return replace(self, overlays=tuple(overlays))

    def with_files(self, package: str, contents: Mapping[str, bytes | None]) -> "Environment":
        """A copy in which these files are laid over the package, on top of any overlay that it has."""
        by_hash = {blob_hash(content): content for content in contents.values() if content is not None}
        files = {path: None if content is None else blob_hash(content) for path, content in contents.items()}
        empty = Overlay(package, {}, by_hash.__getitem__)
        below = next((overlay for overlay in self.overlays if overlay.package == package), empty)

        def read(blob: str) -> bytes:
            return by_hash[blob] if blob in by_hash else below.read(blob)

        return self.with_overlay(Overlay(package, {**below.files, **files}, read))


def _digest(parts: list[object]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]
