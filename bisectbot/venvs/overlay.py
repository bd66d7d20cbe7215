"""Laying a commit's Python files over an installed wheel, and lifting them again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bisectbot.machine.workspace import remove_tree


@dataclass(frozen=True)
class Overlay:
    files: Mapping[str, str | None]
    """By path from site-packages: the hash of the new content, or None to delete the file."""
    read: Callable[[str], bytes] = field(compare=False)
    """The content for a hash."""


@dataclass
class Canvas:
    """A venv's site-packages. Its files are hard links into the wheel cache, so they are moved, never written."""

    site: Path
    attic: Path
    overlay: Overlay | None = None

    def lay(self, overlay: Overlay | None) -> None:
        self._lift()
        self.overlay = overlay
        for name, blob in overlay.files.items() if overlay else ():
            assert overlay
            if (self.site / name).exists():
                _move(self.site / name, self.attic / name)
            if blob:
                (self.site / name).parent.mkdir(parents=True, exist_ok=True)
                (self.site / name).write_bytes(overlay.read(blob))
        self._tidy()

    def _lift(self) -> None:
        for name in self.overlay.files if self.overlay else ():
            (self.site / name).unlink(missing_ok=True)
            if (self.attic / name).exists():
                _move(self.attic / name, self.site / name)
        self._tidy()

    def _tidy(self) -> None:
        for path in (self.site / name for name in (self.overlay.files if self.overlay else ())):
            # Bytecode is trusted by size and whole seconds, in which two commits' files may agree.
            for stale in (path.parent / "__pycache__").glob(f"{path.stem}.*.pyc"):
                stale.unlink()
            # An emptied folder would still import, as a namespace package.
            for folder in path.parents:
                if folder == self.site or (
                    folder.exists() and any(one.name != "__pycache__" for one in folder.iterdir())
                ):
                    break
                remove_tree(folder)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)
