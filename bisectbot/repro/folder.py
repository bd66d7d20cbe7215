"""The folder that a command runs in. Each run gets a copy, so the user's folder is never changed."""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bisectbot.errors import InputError

_MAX_FILES = 200_000
_LARGE_FILE_BYTES = 8 << 20
_MAX_LINKED_FILES = 500
_SECRETS = re.compile(r"\.(env(\..*)?|envrc|netrc|ssh|aws|gnupg|kube|docker|pypirc|npmrc|git-credentials)")
# Metadata left by a source build would be mistaken for the wheel's, and .git may hold a token.
_IGNORED = re.compile(r"\.git|__pycache__|\.(pytest|mypy|ruff)_cache|\.tox|.*\.(egg|dist)-info")


@dataclass(frozen=True)
class Folder:
    """A listing of a folder. Its entries are named by their paths relative to `path`."""

    path: Path
    folders: tuple[str, ...]
    files: dict[str, os.stat_result]
    links: dict[str, str]

    @property
    def digest(self) -> str:
        # If bisectbot's own output is redirected into the folder, that file must not prevent resuming.
        outputs = {(status.st_dev, status.st_ino) for status in _stdout_and_stderr()}
        files = [
            (name, status.st_size, status.st_mtime_ns)
            for name, status in self.files.items()
            if (status.st_dev, status.st_ino) not in outputs
        ]
        return hashlib.sha256(json.dumps([files, self.links]).encode()).hexdigest()

    def stage(self, destination: Path, confined: bool) -> list[Path]:
        """Copy the folder into `destination`, and return the files that were linked instead.

        Large files are linked only in a sandbox, which keeps them read-only.
        """
        for name in self.folders:
            (destination / name).mkdir()
        for name, target in self.links.items():
            (destination / name).symlink_to(target)
        linked = [name for name, status in self.files.items() if confined and status.st_size > _LARGE_FILE_BYTES][
            :_MAX_LINKED_FILES
        ]
        for name in linked:
            (destination / name).symlink_to(self.path / name)
        for name in self.files.keys() - set(linked):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                shutil.copyfile(self.path / name, destination / name)
                (destination / name).chmod(self.files[name].st_mode & 0o777 | 0o600)
        return [self.path / name for name in linked]


def read_folder(path: Path, excluded: Collection[Path]) -> Folder:
    """List `path`, except for venvs, caches, the usual secret files and the paths in `excluded`."""
    path = path.resolve()
    folders: list[str] = []
    files: dict[str, os.stat_result] = {}
    links: dict[str, str] = {}
    pending = [path]
    while pending:
        with contextlib.suppress(PermissionError, FileNotFoundError):
            for entry in sorted(pending.pop().iterdir()):
                name = str(entry)[len(str(path)) :].lstrip("/")
                if _IGNORED.fullmatch(entry.name) or _SECRETS.fullmatch(entry.name) or entry in excluded:
                    continue
                if entry.is_symlink():
                    target = Path(os.path.realpath(entry))
                    links[name] = os.path.relpath(target, entry.parent) if target.is_relative_to(path) else str(target)
                elif entry.is_file():
                    files[name] = entry.stat()
                elif entry.is_dir() and not os.access(entry / "pyvenv.cfg", os.F_OK):
                    folders.append(name)
                    pending.append(entry)
        if len(files) > _MAX_FILES:
            raise InputError(f"--dir: {path} has over {_MAX_FILES:,} files to copy. Move its data to a --data folder.")
    return Folder(path, tuple(folders), files, links)


def _stdout_and_stderr() -> list[os.stat_result]:
    with contextlib.suppress(OSError):
        return [os.fstat(1), os.fstat(2)]
    return []
