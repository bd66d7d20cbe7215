"""One unpacked wheel in the store: its files as they lie in a venv, and a list of them."""

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from bisectbot.environments import file_stamps
from bisectbot.environments.cache_contents import LABEL, size_of
from bisectbot.environments.file_stamps import FileStamp
from bisectbot.environments.installed import Origin, installed_in, origin_of
from bisectbot.environments.venv_template import VenvTemplate
from bisectbot.errors import MachineError
from bisectbot.system.files import remove_tree

FORMAT = 1
TREE, _LIST = "tree", "files.json"
_HASHED_BYTES = 1 << 18
"""Larger files are libraries, which differ from build to build and take seconds to read."""


@dataclass(frozen=True)
class StoreEntry:
    version: str
    requires: tuple[str, ...]
    origin: Origin
    files: Mapping[str, FileStamp]
    scripts: Mapping[str, bytes]
    """Without their shebang, which each venv supplies."""
    empty_folders: tuple[str, ...]


def read_entry(folder: Path) -> StoreEntry | None:
    """None if it is damaged."""
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        label, listed = (json.loads((folder / name).read_bytes()) for name in (LABEL, _LIST))
        if label["format"] == FORMAT:
            return StoreEntry(
                label["version"],
                tuple(label["requires"]),
                Origin(**label["origin"]),
                {path: (digest, size, mtime, mode) for path, (digest, size, mtime, mode) in listed["files"].items()},
                {path: body.encode("latin-1") for path, body in listed["scripts"].items()},
                tuple(listed["empty_folders"]),
            )
    return None


def seal(folder: Path, name: str, skeleton: VenvTemplate) -> None:
    """Turn what uv installed in `folder / TREE` into an entry."""
    tree = folder / TREE
    site = tree / skeleton.site
    if (found := installed_in(site, name)) is None:
        raise MachineError(f"uv reported success, but {name} is not in the venv.")
    for path in (".lock", *skeleton.files, *skeleton.links):  # A wheel may bring a bin/python of its own.
        if (tree / path).is_dir() and not (tree / path).is_symlink():
            remove_tree(tree / path)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            (tree / path).unlink()
    scripts = _take_scripts(tree, skeleton)
    files, empty = _mark_files(tree, folder.name)
    _write(folder / _LIST, {"files": files, "scripts": scripts, "empty_folders": empty})
    label = {"format": FORMAT, "name": name, "version": found.version, "requires": found.requires or []}
    _write(folder / LABEL, label | {"origin": asdict(origin_of(found, site)), "size": size_of(folder) + 8192})
    folder.chmod(0o755)


def _take_scripts(tree: Path, skeleton: VenvTemplate) -> dict[str, str]:
    scripts = {}
    for path in filter(Path.is_file, (tree / "bin").glob("*")):
        with path.open("rb") as file:
            body = skeleton.script_body(b"#!" + file.read()) if file.read(2) == b"#!" else None
        if body is not None:
            scripts[f"bin/{path.name}"] = body.decode("latin-1")
            path.unlink()
    return scripts


def _mark_files(tree: Path, key: str) -> tuple[dict[str, FileStamp], list[str]]:
    files, empty = {}, []
    for parent, folders, names in os.walk(tree):
        Path(parent).chmod(0o755)
        prefix = f"{parent}/"[len(str(tree)) + 1 :]
        if not folders and not names and prefix:
            empty.append(prefix[:-1])
        if "__pycache__" in folders:  # Bytecode that a wheel ships could hide its source, or an overlay's.
            folders.remove("__pycache__")
            remove_tree(Path(parent, "__pycache__"))
        for name in names:
            with open(f"{parent}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (pathlib doubles the time)
                status = os.fstat(file.fileno())
                if status.st_size <= _HASHED_BYTES:
                    digest = file_stamps.digest_of(file.read())
                elif name.endswith(".py"):
                    digest = hashlib.file_digest(file, "sha256").hexdigest()[: file_stamps.DIGITS]
                else:
                    digest = file_stamps.digest_of(os.fsencode(f"{key}/{prefix}{name}"))
                files[prefix + name] = mark = file_stamps.stamp_of(digest, status.st_size, bool(status.st_mode & 0o100))
                file_stamps.apply(mark, file.fileno())
    return files, empty


def _write(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, separators=(",", ":")))
    path.chmod(0o644)
