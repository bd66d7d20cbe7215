"""Follows imports through a repro's own modules, to find the third-party modules that it needs."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bisectbot.repro.imports import imports_of


@dataclass(frozen=True)
class LocalFile:
    """A Python file whose imports are to be followed."""

    path: Path
    search_path: Sequence[Path]
    """The folders in which its imports are looked for."""
    called: Collection[str] | None
    """The functions in it that will run, as `imports_of` takes them."""
    required: bool = True
    """False if it was reached through an optional import, which makes all of its own imports optional."""


@dataclass
class ImportFollower:
    """Scripts and commands differ only in where a module's files are, and in how much of them is assumed to run."""

    installed: Collection[str]
    """Modules that come from the venv even if a local file has their name."""
    find_files: Callable[[str, Sequence[Path]], list[Path]]
    """Takes a top-level module and a search path, and returns the module's local files, if it has any."""
    read: Callable[[Path], str]
    called_in_modules: Collection[str] | None
    """The `LocalFile.called` of each imported file."""
    third_party: dict[str, bool] = field(default_factory=dict)
    """The result: each third-party module, and whether it is required."""
    _visited: dict[Path, bool] = field(default_factory=dict)

    def follow_imports(self, imports: Mapping[str, bool], search_path: Sequence[Path]) -> None:
        for file in self._resolve(imports, search_path, required=True):
            self.follow_file(file)

    def follow_file(self, start: LocalFile) -> None:
        pending = [start]
        while pending:
            file = pending.pop()
            # A file is visited again only if it was optional the first time, and now turns out to be required.
            if file.path in self._visited and (self._visited[file.path] or not file.required):
                continue
            self._visited[file.path] = file.required
            imports = imports_if_valid(self.read(file.path), file.called)
            pending += reversed(self._resolve(imports, file.search_path, file.required))

    def _resolve(self, imports: Mapping[str, bool], search_path: Sequence[Path], required: bool) -> list[LocalFile]:
        """Record the third-party modules among `imports`, and return the files of the local ones."""
        local_files = []
        for module, importer_requires in imports.items():
            if module in sys.stdlib_module_names:
                continue
            is_required = required and importer_requires
            paths = [] if module in self.installed else self.find_files(module, search_path)
            for path in paths:
                local_files.append(LocalFile(path, [path.parent, *search_path], self.called_in_modules, is_required))
            if not paths and module != "__main__":
                self.third_party[module] = self.third_party.get(module, False) or is_required
        return local_files


def imports_if_valid(source: str, called: Collection[str] | None = None) -> dict[str, bool]:
    try:
        return imports_of(source.removeprefix("\ufeff"), called)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}  # If the repro does load this code, the run shows the error.
