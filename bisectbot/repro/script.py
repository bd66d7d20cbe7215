"""A repro script, with the modules beside it."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bisectbot.errors import InputError
from bisectbot.repro import imports
from bisectbot.text import quote

_MOST_FILES = 2000
_MOST_BYTES = 1 << 30
_NAME = re.compile(r"""(?:["']|["']\./|}/)([\w.-]+)(?=["'/])|/([\w.-]+\.(?:py|sh))["']""")


@dataclass(frozen=True)
class Script:
    path: Path
    source: str
    imports: Mapping[str, bool]
    """Third-party modules that it or its siblings import, and whether each is needed."""
    siblings: Mapping[str, str]
    """The source of each local module that it imports, by path from its folder."""
    commands: Sequence[str] = ()
    """Shell commands that run beside it."""

    @property
    def digest(self) -> str:
        named = [
            (str(file.relative_to(self.path.parent)), file.stat().st_size, file.stat().st_mtime_ns)
            for entry in self._named_neighbours()
            for file in _few_files(entry) or ()
        ]
        return hashlib.sha256(json.dumps([self.source, sorted(self.siblings.items()), named]).encode()).hexdigest()

    def _named_neighbours(self) -> list[Path]:
        """Files and folders beside the script that it names: workers, data, a folder for output.

        What it reaches by an absolute path is left alone, unless that is code: it may be keeping notes there.
        """
        texts = (self.source, *self.siblings.values())
        words = {match[match.lastindex or 1] for text in texts for match in _NAME.finditer(text)}
        words |= {word for text in self.commands for word in re.findall(r"(?<![\w/.-])(?:\./)?([\w.-]+)", text)}
        entries = (self.path.parent / word for word in words - {".", "..", self.path.name})
        return sorted(filter(os.path.lexists, entries))

    def stage(self, folder: Path, installed: Collection[str], confined: bool) -> Path:
        """Lay a copy out in `folder`, among links to its neighbours, and return the copy.

        Neighbours named like an `installed` module are left out: a source checkout beside the script
        would otherwise shadow every build, and they would all behave alike.
        """
        copy = folder / (f"{self.path.stem}_repro.py" if self.path.stem in installed else self.path.name)
        copy.write_text(self.source, encoding="utf-8")
        imported = {self.path.parent / name.partition("/")[0] for name in self.siblings}
        written_to = {*self._named_neighbours(), *imported}
        for entry in written_to if confined else self.path.parent.iterdir():
            hidden = entry.name.removesuffix(".py") in (*installed, "__pycache__")
            if hidden or entry.name in (self.path.name, copy.name):
                continue
            if entry.name in self.siblings:
                (folder / entry.name).write_text(self.siblings[entry.name], "utf-8", "surrogateescape")
                shutil.copymode(entry, folder / entry.name)
            elif confined:
                if entry in imported or _may_be_shown(entry):
                    _copy(entry, folder / entry.name)
            elif entry.is_dir() and entry in written_to and _few_files(entry) is not None:
                # Real folders, so that what a run saves there is gone before the next.
                shutil.copytree(
                    entry,
                    folder / entry.name,
                    symlinks=False,
                    copy_function=os.symlink,
                    ignore_dangling_symlinks=True,
                    ignore=shutil.ignore_patterns("__pycache__"),
                )
            else:
                (folder / entry.name).symlink_to(entry)
        return copy


def _may_be_shown(entry: Path) -> bool:
    """Naming a file is enough to get it, but not a hidden one, nor what merely lies in a home or in /tmp."""
    crowded = entry.parent in (Path.home().resolve(), Path("/tmp"), Path("/"))
    return not entry.name.startswith(".") and (entry.suffix in (".py", ".sh") or not crowded)


def _copy(entry: Path, target: Path) -> None:
    files = _few_files(entry)
    if files is None or sum(file.stat().st_size for file in files) > _MOST_BYTES:
        return  # --data shows it without copying.
    if entry.is_dir():
        target.mkdir()
    for file in files:
        leads_out = not file.resolve().is_relative_to(entry.parent)
        if not leads_out and not any(part.startswith(".") for part in file.relative_to(entry).parts):
            (copy := target / file.relative_to(entry)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)


def _few_files(entry: Path) -> list[Path] | None:
    """The files at or under `entry`; None for a data set too large to walk before every run."""
    inside = list(islice(entry.rglob("*"), _MOST_FILES)) if entry.is_dir() else [entry]
    files = sorted(path for path in inside if path.is_file() and "__pycache__" not in path.parts)
    return files if len(inside) < _MOST_FILES else None


def load_script(
    path: Path,
    source: str,
    installed: Collection[str],
    python: Path | None,
    commands: Sequence[str],
    named: Mapping[str, str],
) -> Script:
    """Check `source` and follow its local imports.

    `python` is the interpreter that the user chose, and `named` the code that `commands` reach beside the script.
    """
    if path.suffix == ".ipynb":
        raise InputError(f"{path} is a notebook. Export it as a script first.")
    if not commands and not any(line.strip() and not line.lstrip().startswith("#") for line in source.split("\n")):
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
    return Script(path, source, found, {**named, **siblings}, commands)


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
