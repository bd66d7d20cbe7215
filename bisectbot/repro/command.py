"""A repro that is a shell command: the folder that it runs in, the files that it names, and what they import."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path

from bisectbot.errors import InputError
from bisectbot.repro.imports import ImportFollower, imports_if_valid
from bisectbot.text import quote

_MAX_SCANNED_FILES, _MAX_SCANNED_BYTES = 400, 4_000_000
_MAX_COPIED_FILES, _MAX_LINKED_FILES, _LARGE_FILE_BYTES = 200_000, 500, 8 << 20
_SECRETS = re.compile(r"\.(env(\..*)?|envrc|netrc|ssh|aws|gnupg|kube|docker|pypirc|npmrc|git-credentials)")
# Metadata left by a source build would be mistaken for the wheel's, and .git may hold a token.
_IGNORED = re.compile(r"\.git|__pycache__|\.(pytest|mypy|ruff)_cache|\.tox|.*\.(egg|dist)-info")
_PYTEST = {"pytest", "py.test"}
_MODULE_OF_PROGRAM = {"pytest": "pytest", "py.test": "pytest", "torchrun": "torch", "accelerate": "accelerate"}
_PYTEST_FLAGS_WITH_VALUE = ("-k", "-m", "-o", "-p", "-W", "-c", "--deselect", "--ignore", "--junitxml", "--rootdir")


class Folder:
    """A listing of `--dir`, without venvs, caches, the usual secret files or `excluded`. Each run gets a copy."""

    def __init__(self, path: Path, excluded: Collection[Path]) -> None:
        self.path = path.resolve()
        self._folders: list[str] = []
        self._files: dict[str, os.stat_result] = {}
        self._links: dict[str, str] = {}
        pending = [self.path]
        while pending:
            with contextlib.suppress(PermissionError, FileNotFoundError):
                for entry in sorted(pending.pop().iterdir()):
                    name = str(entry).removeprefix(str(self.path)).lstrip("/")
                    if _IGNORED.fullmatch(entry.name) or _SECRETS.fullmatch(entry.name) or entry in excluded:
                        continue
                    if entry.is_symlink():
                        target = Path(os.path.realpath(entry))
                        is_inside = target.is_relative_to(self.path)
                        self._links[name] = os.path.relpath(target, entry.parent) if is_inside else str(target)
                    elif entry.is_file():
                        self._files[name] = entry.stat()
                    elif entry.is_dir() and not os.access(entry / "pyvenv.cfg", os.F_OK):
                        self._folders.append(name)
                        pending.append(entry)
            if len(self._files) > _MAX_COPIED_FILES:
                advice = "Move its data to a --data folder."
                raise InputError(f"--dir: {self.path} has over {_MAX_COPIED_FILES:,} files to copy. {advice}")

    @property
    def digest(self) -> str:
        outputs = []  # If bisectbot's own output is redirected into the folder, that file must not prevent resuming.
        with contextlib.suppress(OSError):
            outputs = [os.fstat(1), os.fstat(2)]
        files = [
            (name, status.st_size, status.st_mtime_ns)
            for name, status in self._files.items()
            if not any(os.path.samestat(status, output) for output in outputs)
        ]
        return hashlib.sha256(json.dumps([files, self._links]).encode()).hexdigest()

    def stage(self, destination: Path, confined: bool) -> list[Path]:
        """Copy the folder. A sandbox keeps a linked file read-only, so there large files are linked, and returned."""
        for name in self._folders:
            (destination / name).mkdir()
        for name, target in self._links.items():
            (destination / name).symlink_to(target)
        linked: list[Path] = []
        for name, status in self._files.items():
            if confined and status.st_size > _LARGE_FILE_BYTES and len(linked) < _MAX_LINKED_FILES:
                (destination / name).symlink_to(self.path / name)
                linked.append(self.path / name)
            else:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    shutil.copyfile(self.path / name, destination / name)
                    (destination / name).chmod(status.st_mode & 0o777 | 0o600)
        return linked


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
        self.imports = self._follower.third_party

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
                self._follower.follow({_MODULE_OF_PROGRAM[word]: True}, [])
            elif previous == "-n" and runs_pytest:
                self.imports["xdist"] = True
            elif previous == "-m" and not runs_pytest and re.fullmatch(r"[\w.]+", word):
                self._follower.follow({word.partition(".")[0]: True}, [cwd])
            elif previous == "-c":
                self._follower.follow(imports_if_valid(word), [cwd])
            elif path := self._resolve_inside(cwd / file):
                if path.suffix in (".sh", ".bash") and path not in self.sources:
                    for line in self._read(path).replace("\\\n", " ").split("\n"):
                        self.scan(line, cwd)
                self._scan_python(path, runs_pytest, {part.partition("[")[0] for part in test_id})
        self.imports.pop("test", None)  # That is the checkout's package or Python's own.

    def _scan_python(self, path: Path, runs_pytest: bool, selected_tests: set[str]) -> None:
        """Follow a Python file, or the test files in a folder that is given to pytest."""
        files = sorted(path.rglob("test_*.py")) if runs_pytest and path.is_dir() else []
        if not files and path.suffix == ".py":
            files = [path]
        called = selected_tests if runs_pytest or selected_tests else None
        for file in files:
            parents = [folder for folder in file.parents if folder.is_relative_to(self.folder)]
            self._follower.follow_file(file, parents, called)
            if runs_pytest:
                for folder in parents:
                    self._follower.follow_file(folder / "conftest.py", parents, called=())

    def _resolve_inside(self, path: Path) -> Path | None:
        """Return the real path, or None if it does not exist or is outside the folder."""
        try:
            real = path.resolve(strict=True)
        except (OSError, ValueError, RuntimeError):
            return None
        return real if real.is_relative_to(self.folder) else None

    def _read(self, file: Path) -> str:
        """A file that cannot be read, or that is over the limit on files, counts as empty."""
        is_new = file not in self.sources and len(self.sources) < _MAX_SCANNED_FILES
        if is_new and self._resolve_inside(file) and file.is_file():
            with contextlib.suppress(OSError), file.open("rb") as opened:
                self.sources[file] = opened.read(_MAX_SCANNED_BYTES).decode("utf-8-sig", "replace")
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
