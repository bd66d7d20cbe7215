"""Reads a shell command without running it, to find the files that it names and the modules that they import."""

import ast
import contextlib
import re
import shlex
import warnings
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path

from bisectbot.errors import InputError
from bisectbot.repro.follower import ImportFollower, LocalFile, imports_if_valid
from bisectbot.repro.source import MAX_BYTES
from bisectbot.text import quote

_MAX_FILES = 400
_PYTEST = {"pytest", "py.test"}
_MODULE_OF_PROGRAM = {"pytest": "pytest", "py.test": "pytest", "torchrun": "torch", "accelerate": "accelerate"}
_PYTEST_FLAGS_WITH_VALUE = ("-k", "-m", "-o", "-p", "-W", "-c", "--deselect", "--ignore", "--junitxml", "--rootdir")


def check_shell_syntax(command: str, flag: str) -> None:
    try:
        _split(command)
    except ValueError as error:
        raise InputError(f"{flag}: {quote(command)} is not a shell command: {error}.") from None


def _split(command: str) -> list[str]:
    lexer = shlex.shlex(command.replace("\\\n", " "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return list(lexer)


def check_test_files(command: str, folder: Path) -> None:
    """Report a missing test file in a simple pytest command, before anything is installed."""
    words = _split(command)
    if {"cd", "&&", ";", "--pyargs"} & set(words) or not _PYTEST & set(words[:3]):
        return
    for previous, word in pairwise(words):
        file = word.partition("::")[0]
        is_test_path = re.fullmatch(r"\w[\w./-]*\.py", file) and previous not in _PYTEST_FLAGS_WITH_VALUE
        if is_test_path and not (folder / file).exists():
            raise InputError(f"No test matches {quote(word)}: there is no {file} in {folder}.")


class CommandScanner:
    """Collects the shell and Python files under `folder` that commands reach, and their third-party imports."""

    def __init__(self, folder: Path, installed: Collection[str]) -> None:
        self.folder = folder
        self.sources: dict[Path, str] = {}
        # A checkout's modules have many functions that the command never calls, so their imports are optional.
        self._follower = ImportFollower(installed, _find_in_checkout, self._read, called_in_modules=())

    @property
    def imports(self) -> dict[str, bool]:
        """The third-party modules, and whether each is required. `test` is the checkout's or Python's own."""
        return {module: required for module, required in self._follower.third_party.items() if module != "test"}

    def scan(self, command: str, cwd: Path) -> None:
        try:
            words = _split(command)
        except ValueError:  # One line of a shell script need not be a whole command.
            return
        runs_pytest = bool(_PYTEST & set(words))
        for previous, word in pairwise(["", *words]):
            file, *test_id = word.split("::")
            if previous == "cd" and (subfolder := self._resolve_inside(cwd / word)):
                cwd = subfolder
            elif word in _MODULE_OF_PROGRAM:
                self._follower.follow_imports({_MODULE_OF_PROGRAM[word]: True}, [])
            elif previous == "-n" and runs_pytest:
                self._follower.third_party["xdist"] = True
            elif previous == "-m" and not runs_pytest and re.fullmatch(r"[\w.]+", word):
                self._follower.follow_imports({word.partition(".")[0]: True}, [cwd])
            elif previous == "-c":
                self._follower.follow_imports(imports_if_valid(word), [cwd])
            elif path := self._resolve_inside(cwd / file):
                if path.suffix in (".sh", ".bash"):
                    self._scan_shell_script(path, cwd)
                self._scan_python(path, runs_pytest, {part.partition("[")[0] for part in test_id})

    def _scan_shell_script(self, path: Path, cwd: Path) -> None:
        if path not in self.sources:
            for line in self._read(path).replace("\\\n", " ").split("\n"):
                self.scan(line, cwd)

    def _scan_python(self, path: Path, runs_pytest: bool, selected_tests: set[str]) -> None:
        """Follow a Python file, or the test files in a folder that is given to pytest."""
        files = sorted(path.rglob("test_*.py")) if runs_pytest and path.is_dir() else []
        if not files and path.suffix == ".py":
            files = [path]
        called = selected_tests if runs_pytest or selected_tests else None
        for file in files:
            parents = [folder for folder in file.parents if folder.is_relative_to(self.folder)]
            self._follower.follow_file(LocalFile(file, parents, called))
            if runs_pytest:
                for folder in parents:
                    self._follower.follow_file(LocalFile(folder / "conftest.py", parents, called=()))

    def _resolve_inside(self, path: Path) -> Path | None:
        """Return the real path, or None if it does not exist or is outside the folder."""
        try:
            real = path.resolve(strict=True)
        except (OSError, ValueError, RuntimeError):
            return None
        return real if real.is_relative_to(self.folder) else None

    def _read(self, file: Path) -> str:
        """A file that cannot be read, or that is over the limit on files, counts as empty."""
        is_new = file not in self.sources and len(self.sources) < _MAX_FILES
        if is_new and self._resolve_inside(file) and file.is_file():
            with contextlib.suppress(OSError), file.open("rb") as opened:
                self.sources[file] = opened.read(4 * MAX_BYTES).decode("utf-8-sig", "replace")
        return self.sources.get(file, "")


def _find_in_checkout(module: str, search_path: Sequence[Path]) -> list[Path]:
    """Look in each folder and in its `src`. Of a package, only the top-level files are returned."""
    files = []
    for parent in search_path:
        for folder in (parent, parent / "src"):
            package = folder / module
            if (folder / f"{module}.py").is_file():
                files.append(folder / f"{module}.py")
            elif package.is_dir():
                # Importing a helper from `tests` does not import every test.
                members = [] if module in ("test", "tests") else sorted(package.glob("*.py"))
                files += members or [package / "__init__.py"]
    return files


def is_test_file(name: str, source: str) -> bool:
    """Whether a file is named and written for pytest. If it calls one of its tests with arguments, it is a script."""
    if not re.fullmatch(r"test_.*\.py|.*_test\.py", name):
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(source).body
    except SyntaxError:
        return False
    functions: set[str] = set()
    called_with_arguments: set[str] = set()
    for statement in statements:
        if isinstance(statement, ast.FunctionDef):
            functions.add(statement.name)
        elif isinstance(statement, ast.ClassDef):
            functions.update(node.name for node in statement.body if isinstance(node, ast.FunctionDef))
        else:
            for node in ast.walk(statement):
                if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and (node.args or node.keywords):
                    called_with_arguments.add(node.func.id)
    tests = {function for function in functions if function.startswith("test")}
    return bool(tests) and not tests & called_with_arguments
