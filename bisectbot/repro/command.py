"""What can be told of a shell command without running it: its programs, its files and its imports."""

import ast
import contextlib
import re
import shlex
import sys
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from bisectbot.errors import InputError
from bisectbot.repro.imports import imports_of
from bisectbot.repro.source import MAX_BYTES
from bisectbot.text import quote

_MOST_FILES = 400
_MODULE_OF_PROGRAM = {"pytest": "pytest", "py.test": "pytest", "torchrun": "torch", "accelerate": "accelerate"}
_VALUED = ("-k", "-m", "-o", "-p", "-W", "-c", "--deselect", "--ignore", "--junitxml", "--rootdir")


def words_of(command: str, flag: str) -> list[str]:
    try:
        return _split(command)
    except ValueError as error:
        raise InputError(f"{flag}: {quote(command)} is not a shell command: {error}.") from None


def _split(command: str) -> list[str]:
    lexer = shlex.shlex(command.replace("\\\n", " "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return list(lexer)


def program_of(command: str) -> str | None:
    """The first word, if it is plainly a program's name."""
    word = next((word for word in _split(command) if not re.match(r"\w+=", word)), "")
    return word if re.fullmatch(r"[\w./+-]+", word) else None


def check_test_files(command: str, folder: Path) -> None:
    """A test file that is not there is named before anything is installed."""
    words = _split(command)
    if {"cd", "&&", ";", "--pyargs"} & set(words) or not {"pytest", "py.test"} & set(words[:3]):
        return
    for before, word in pairwise(words):
        file = word.partition("::")[0]
        if re.fullmatch(r"\w[\w./-]*\.py", file) and before not in _VALUED and not (folder / file).exists():
            raise InputError(f"No test matches {quote(word)}: there is no {file} in {folder}.")


@dataclass
class Survey:
    """Follows commands to the files that they name, and those to the modules that they import."""

    folder: Path
    installed: Collection[str]
    imports: dict[str, bool] = field(default_factory=dict)
    texts: dict[Path, str] = field(default_factory=dict)

    def command(self, text: str, cwd: Path) -> None:
        words: list[str] = []
        with contextlib.suppress(ValueError):
            words = _split(text)
        pytest = any(_MODULE_OF_PROGRAM.get(word) == "pytest" for word in words)
        for before, word in pairwise(["", *words]):
            file, *selected = word.split("::")
            if before == "cd" and (inner := self._inside(cwd / word)):
                cwd = inner
            elif word in _MODULE_OF_PROGRAM:
                self._module(_MODULE_OF_PROGRAM[word], True, [])
            elif before == "-n" and pytest:
                self.imports["xdist"] = True
            elif before == "-m" and not pytest and re.fullmatch(r"[\w.]+", word):
                self._module(word.partition(".")[0], True, [cwd])
            elif before == "-c":
                self._python(word, [cwd], True, None)
            elif path := self._inside(cwd / file):
                self._path(path, cwd, pytest, {part.partition("[")[0] for part in selected})

    def _inside(self, path: Path) -> Path | None:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            return real if (real := path.resolve(strict=True)).is_relative_to(self.folder) else None
        return None

    def _path(self, path: Path, cwd: Path, pytest: bool, selected: set[str]) -> None:
        if path.suffix in (".sh", ".bash") and (text := self._read(path)):
            for line in text.replace("\\\n", " ").split("\n"):
                self.command(line, cwd)
        tests = sorted(path.rglob("test_*.py")) if pytest and path.is_dir() else []
        for file in tests or ([path] if path.suffix == ".py" else []):
            around = [folder for folder in file.parents if folder.is_relative_to(self.folder)]
            self._python(self._read(file), around, True, selected if pytest or selected else None)
            for folder in around if pytest else ():
                self._python(self._read(folder / "conftest.py"), around, True, set())

    def _read(self, file: Path) -> str:
        """Nothing, the second time."""
        if file in self.texts or len(self.texts) >= _MOST_FILES or not self._inside(file) or not file.is_file():
            return ""
        with contextlib.suppress(OSError), file.open("rb") as opened:
            self.texts[file] = opened.read(4 * MAX_BYTES).decode("utf-8-sig", "replace")
        return self.texts.get(file, "")

    def _python(self, source: str, around: list[Path], needed: bool, called: set[str] | None) -> None:
        """`called` names the functions that will run; None stands for all."""
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            for module, must in imports_of(source, called).items():
                self._module(module, needed and must, around)

    def _module(self, module: str, needed: bool, around: list[Path]) -> None:
        if module in sys.stdlib_module_names and module != "test":
            return
        local = [] if module in self.installed else list(_local_files(module, around))
        for file in local:
            self._python(self._read(file), [file.parent, *around], needed, set())
        if not local and module not in ("test", "__main__"):
            self.imports[module] = self.imports.get(module, False) or needed


def _local_files(module: str, around: list[Path]) -> Iterator[Path]:
    for folder in (inner for outer in around for inner in (outer, outer / "src")):
        if (folder / f"{module}.py").is_file():
            yield folder / f"{module}.py"
        elif (folder / module).is_dir():
            files = sorted((folder / module).glob("*.py")) if module not in ("test", "tests") else []
            yield from files or [folder / module / "__init__.py"]


def is_test_file(name: str, source: str) -> bool:
    """It is named and written for pytest. One that calls its own tests is a script all the same."""
    if not re.fullmatch(r"test_.*\.py|.*_test\.py", name):
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            body = ast.parse(source).body
    except SyntaxError:
        return False
    inside = (inner for node in body for inner in (node.body if isinstance(node, ast.ClassDef) else [node]))
    tests = {node.name for node in inside if isinstance(node, ast.FunctionDef) and node.name.startswith("test")}
    steps = [node for node in body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
    calls = (
        node for step in steps for node in ast.walk(step) if isinstance(node, ast.Call) and (node.args or node.keywords)
    )
    return bool(tests) and not any(getattr(call.func, "id", "") in tests for call in calls)
