"""A repro script, with the modules beside it."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from bisectbot.errors import InputError
from bisectbot.repro import imports
from bisectbot.words import quote


@dataclass(frozen=True)
class Script:
    path: Path
    source: str
    imports: Mapping[str, bool]
    """Third-party modules that it or its siblings import, and whether each is needed."""
    siblings: Mapping[str, str]
    """The source of each local module that it imports, by path from its folder."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.source, sorted(self.siblings.items())]).encode()).hexdigest()

    def mentions(self, word: str) -> bool:
        texts = (self.source, *self.siblings.values())
        return any(f'"{word}"' in text or f"'{word}'" in text for text in texts)

    def stage(self, folder: Path, installed: Collection[str]) -> Path:
        """Lay a copy out in `folder`, among links to its neighbours, and return the copy.

        Neighbours named like an `installed` module are left out: a source checkout beside the script
        would otherwise shadow every build, and they would all behave alike.
        """
        folder.mkdir()
        copy = folder / (f"{self.path.stem}_repro.py" if self.path.stem in installed else self.path.name)
        copy.write_text(self.source, encoding="utf-8")
        for entry in self.path.parent.iterdir():
            hidden = entry.name.removesuffix(".py") in (*installed, "__pycache__")
            if hidden or entry.name in (self.path.name, copy.name):
                continue
            if entry.name in self.siblings:
                (folder / entry.name).write_text(self.siblings[entry.name], "utf-8", "surrogateescape")
            else:
                (folder / entry.name).symlink_to(entry)
        return copy


def load_script(path: Path, source: str, installed: Collection[str], python: Path | None) -> Script:
    """Check `source` and follow its local imports. `python` is the interpreter that the user chose."""
    if path.suffix == ".ipynb":
        raise InputError(f"{path} is a notebook. Export it as a script first.")
    if not any(line.strip() and not line.lstrip().startswith("#") for line in source.split("\n")):
        raise InputError(f"{path} is empty: it holds no code.")
    pending = list(_checked_imports(source, path, python).items())
    found: dict[str, bool] = {}
    siblings: dict[str, str] = {}
    path = path.resolve()
    while pending:
        module, needed = pending.pop()
        if module in sys.stdlib_module_names or module == "__main__":
            continue
        files = [] if module in installed else list(_local_files(path.parent, module))
        if not files:
            found[module] = found.get(module, False) or needed
        for file in files:
            if (name := str(file.relative_to(path.parent))) not in siblings:
                siblings[name] = file.read_text("utf-8", "surrogateescape")
                pending += [(inner, needed and must) for inner, must in _imports_if_valid(siblings[name])]
    return Script(path, source, found, siblings)


def _local_files(folder: Path, module: str) -> Iterator[Path]:
    if os.access(single := folder / f"{module}.py", os.R_OK) and single.is_file():
        yield single
    elif (folder / module).is_dir():
        yield from sorted(file for file in (folder / module).rglob("*.py") if file.is_file())


def _imports_if_valid(source: str) -> list[tuple[str, bool]]:
    try:
        return list(imports.imports_of(source.removeprefix("\ufeff")).items())
    except (SyntaxError, ValueError, RecursionError):
        return []  # If the script does load this file, the run shows the error.


def _checked_imports(source: str, path: Path, python: Path | None) -> dict[str, bool]:
    try:
        return imports.imports_of(source)
    except (RecursionError, MemoryError):
        raise InputError(f"{path} is nested too deeply for Python to read.") from None
    except SyntaxError as error:
        if python:
            command = [str(python), "-I", imports.__file__]
            other = subprocess.run(command, input=source.encode(), capture_output=True, check=False)
            if other.returncode == 0:
                return dict(json.loads(other.stdout))
        raise InputError(_syntax_message(error, source, path)) from None


def _syntax_message(error: SyntaxError, source: str, path: Path) -> str:
    lines = source.split("\n")
    line = lines[min(error.lineno or 1, len(lines)) - 1]
    message = f"Syntax error in {path}, line {error.lineno}: {error.msg}: {quote(line, 100)}."
    if "expected an indented block" in error.msg:
        return f"{message} The script seems to have lost its indentation, as when pasted without a code fence."
    if line.lstrip().startswith(("!", "%", "$ ", ">>>", "```", "pip ")):
        return f"{message} That line belongs to a shell, a notebook or Markdown: remove it."
    return message
