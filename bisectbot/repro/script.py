"""A repro script, and the modules and files next to it that each run gets."""

import ast
import hashlib
import json
import os
import re
import shutil
import subprocess
import warnings
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from pathlib import Path

from bisectbot.errors import InputError
from bisectbot.repro import imports
from bisectbot.text import quote

_MAX_FILES = 2000
_MAX_COPIED_BYTES = 1 << 30
# A file's or folder's name in source code, as in "data.pt", "./data/x", f"{here}/data.pt" or "/any/worker.py".
_FILE_NAME = re.compile(r"""(?:["']|["']\./|}/)([\w.-]+)(?=["'/])|/([\w.-]+\.(?:py|sh))["']""")
_FILE_NAME_IN_COMMAND = re.compile(r"(?<![\w/.-])(?:\./)?([\w.-]+)")


class Script:
    def __init__(self, path: Path, source: str, commands: Sequence[str], used: Mapping[Path, str]) -> None:
        """`commands` are from `--setup` and `--cmd`, and `used` has the code next to the script that they reach."""
        self.path, self.source, self._commands = path.resolve(), source, commands
        self.siblings = {str(file.relative_to(self.path.parent)): text for file, text in used.items()}
        """The source of each local module that it imports, by path relative to the script's folder."""

    def read_sibling(self, file: Path) -> str:
        text = self.siblings[str(file.relative_to(self.path.parent))] = file.read_text("utf-8", "surrogateescape")
        return text

    @property
    def digest(self) -> str:
        stamps = [
            (str(file.relative_to(self.path.parent)), file.stat().st_size, file.stat().st_mtime_ns)
            for entry in self._mentioned_entries()
            for file in _list_files(entry) or ()
        ]
        return hashlib.sha256(json.dumps([self.source, sorted(self.siblings.items()), stamps]).encode()).hexdigest()

    def _mentioned_entries(self) -> list[Path]:
        """Return the files and folders next to the script that it names, such as workers, data or an output folder.

        A file named by an absolute path counts only if it is code, because the script may be writing a log there.
        """
        sources = (self.source, *self.siblings.values())
        names = {match[match.lastindex or 1] for source in sources for match in _FILE_NAME.finditer(source)}
        names |= {name for command in self._commands for name in _FILE_NAME_IN_COMMAND.findall(command)}
        entries = (self.path.parent / name for name in names - {".", "..", self.path.name})
        return sorted(filter(os.path.lexists, entries))

    def stage(self, folder: Path, installed: Collection[str], confined: bool) -> Path:
        """Copy the script into `folder`, copy or link the entries next to it, and return the script's copy.

        Entries named like an `installed` module are left out. A source checkout next to the script would otherwise
        shadow every build, and they would all behave alike.
        """
        copy = folder / (f"{self.path.stem}_repro.py" if self.path.stem in installed else self.path.name)
        copy.write_text(self.source, encoding="utf-8")
        imported = {self.path.parent / name.partition("/")[0] for name in self.siblings}
        used = {*self._mentioned_entries(), *imported}
        for entry in used if confined else self.path.parent.iterdir():
            left_out = entry.name.removesuffix(".py") in (*installed, "__pycache__")
            if left_out or entry.name in (self.path.name, copy.name):
                continue
            target = folder / entry.name
            if entry.name in self.siblings:
                target.write_text(self.siblings[entry.name], "utf-8", "surrogateescape")
                shutil.copymode(entry, target)
            elif confined:
                if entry in imported or _may_enter_sandbox(entry):
                    _copy_into_sandbox(entry, target)
            elif entry.is_dir() and entry in used and _list_files(entry) is not None:
                # Only the files are linked, so that new files which a run saves there are gone before the next run.
                bytecode = shutil.ignore_patterns("__pycache__")
                shutil.copytree(entry, target, ignore=bytecode, copy_function=os.symlink, ignore_dangling_symlinks=True)
            else:
                target.symlink_to(entry)
        return copy


def _may_enter_sandbox(entry: Path) -> bool:
    """A script gets a file that it names, unless the file is hidden. From a home folder or /tmp it gets only code."""
    in_shared_folder = entry.parent in (Path.home().resolve(), Path("/tmp"), Path("/"))
    return not entry.name.startswith(".") and (entry.suffix in (".py", ".sh") or not in_shared_folder)


def _copy_into_sandbox(entry: Path, target: Path) -> None:
    files = _list_files(entry)
    if files is None or sum(file.stat().st_size for file in files) > _MAX_COPIED_BYTES:
        return  # The user can pass it with --data, which copies nothing.
    if entry.is_dir():
        target.mkdir()
    for file in files:
        links_outside = not file.resolve().is_relative_to(entry.parent)
        hidden = any(part.startswith(".") for part in file.relative_to(entry).parts)
        if not links_outside and not hidden:
            copy = target / file.relative_to(entry)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)


def _list_files(entry: Path) -> list[Path] | None:
    """Return the files at or under `entry`, or None for a data set that is too large to walk before every run."""
    paths = list(islice(entry.rglob("*"), _MAX_FILES)) if entry.is_dir() else [entry]
    files = sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    return files if len(paths) < _MAX_FILES else None


def find_next_to_script(module: str, search_path: Sequence[Path]) -> list[Path]:
    """Look only in the script's own folder, as Python does. Every file of a package is returned, to be copied."""
    file, package = search_path[-1] / f"{module}.py", search_path[-1] / module
    if os.access(file, os.R_OK) and file.is_file():
        return [file]
    return sorted(path for path in package.rglob("*.py") if path.is_file()) if package.is_dir() else []


def checked_imports(source: str, path: Path, python: Path | None) -> dict[str, bool]:
    """Return the script's own imports. Raises `InputError` if neither this Python nor the user's can parse it."""
    if path.suffix == ".ipynb":
        raise InputError(f"{path} is a notebook. Export it as a script first.")
    try:
        return imports.imports_of(source)
    except (RecursionError, MemoryError):
        raise InputError(f"{path} is nested too deeply for Python to read.") from None
    except SyntaxError as error:
        if python:
            command = [str(python), "-I", imports.__file__]
            result = subprocess.run(command, input=source.encode(), capture_output=True, check=False)
            if result.returncode == 0:
                return dict(json.loads(result.stdout))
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


def is_test_file(name: str, source: str) -> bool:
    """Whether a file is named and written for pytest. If it calls one of its tests with arguments, it is a script."""
    if not re.fullmatch(r"test_.*\.py|.*_test\.py", name):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
    except SyntaxError:
        return False
    methods = [node for statement in statements if isinstance(statement, ast.ClassDef) for node in statement.body]
    functions = [node.name for node in statements + methods if isinstance(node, ast.FunctionDef)]
    tests = {function for function in functions if function.startswith("test")}
    top_level = [statement for statement in statements if not isinstance(statement, ast.FunctionDef | ast.ClassDef)]
    calls = [node for statement in top_level for node in ast.walk(statement) if isinstance(node, ast.Call)]
    called_with_arguments = {getattr(call.func, "id", None) for call in calls if call.args or call.keywords}
    return bool(tests) and not tests & called_with_arguments
