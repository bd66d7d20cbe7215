"""The folder that a command runs in. Each run gets a copy, so the user's is only ever read."""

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

_MOST_FILES = 200_000
_LARGE = 8 << 20
_SECRETS = re.compile(r"\.(env(\..*)?|envrc|netrc|ssh|aws|gnupg|kube|docker|pypirc|npmrc|git-credentials)")
# Metadata left by a build from source would speak for the wheel, and .git may hold a token.
_LEFT_OUT = re.compile(r"\.git|__pycache__|\.(pytest|mypy|ruff)_cache|\.tox|.*\.(egg|dist)-info")


@dataclass(frozen=True)
class Folder:
    path: Path
    folders: tuple[str, ...]
    files: dict[str, os.stat_result]
    links: dict[str, str]

    @property
    def digest(self) -> str:
        # Redirecting the bot's own output into the folder must not keep it from resuming.
        own = {(facts.st_dev, facts.st_ino) for facts in _outputs()}
        files = [
            (name, one.st_size, one.st_mtime_ns)
            for name, one in self.files.items()
            if (one.st_dev, one.st_ino) not in own
        ]
        return hashlib.sha256(json.dumps([files, self.links]).encode()).hexdigest()

    def stage(self, view: Path, confined: bool) -> list[Path]:
        """Fill `view`. Returns the large files that it links to, where the sandbox can keep them read-only."""
        for name in self.folders:
            (view / name).mkdir()
        for name, target in self.links.items():
            (view / name).symlink_to(target)
        linked = [name for name, facts in self.files.items() if confined and facts.st_size > _LARGE][:500]
        for name in linked:
            (view / name).symlink_to(self.path / name)
        for name in self.files.keys() - set(linked):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                shutil.copyfile(self.path / name, view / name)
                (view / name).chmod(self.files[name].st_mode & 0o777 | 0o600)
        return [self.path / name for name in linked]


def read_folder(path: Path, without: Collection[Path]) -> Folder:
    path = path.resolve()
    folders: list[str] = []
    files: dict[str, os.stat_result] = {}
    links: dict[str, str] = {}
    pending = [path]
    while pending:
        with contextlib.suppress(PermissionError, FileNotFoundError):
            for entry in sorted(pending.pop().iterdir()):
                name = str(entry)[len(str(path)) :].lstrip("/")
                if _LEFT_OUT.fullmatch(entry.name) or _SECRETS.fullmatch(entry.name) or entry in without:
                    continue
                if entry.is_symlink():
                    target = Path(os.path.realpath(entry))
                    links[name] = os.path.relpath(target, entry.parent) if target.is_relative_to(path) else str(target)
                elif entry.is_file():
                    files[name] = entry.stat()
                elif entry.is_dir() and not os.access(entry / "pyvenv.cfg", os.F_OK):
                    folders.append(name)
                    pending.append(entry)
        if len(files) > _MOST_FILES:
            raise InputError(f"--dir: {path} has over {_MOST_FILES:,} files to copy. Move its data to a --data folder.")
    return Folder(path, tuple(folders), files, links)


def _outputs() -> list[os.stat_result]:
    with contextlib.suppress(OSError):
        return [os.fstat(1), os.fstat(2)]
    return []
