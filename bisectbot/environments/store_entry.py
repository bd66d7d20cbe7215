"""Writes and reads one entry of the wheel store.

An entry is a folder. `tree/` has the wheel's files as they lie in a venv, `files.json` lists them, and `entry.json`
describes the package.
"""

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bisectbot.environments.cache_contents import ENTRY_FILE, disk_size
from bisectbot.environments.file_stamps import DIGEST_LENGTH, FileStamp, digest_of, stamp_of
from bisectbot.environments.installed import Origin, find_distribution, origin_of
from bisectbot.environments.venv_template import VenvTemplate
from bisectbot.errors import MachineError
from bisectbot.system.files import remove_tree

FORMAT = 1
TREE = "tree"
_LISTING_FILE = "files.json"
_MAX_HASHED_BYTES = 1 << 18
"""Larger files are mostly libraries, which differ from build to build and take seconds to read."""
_OVERHEAD_BYTES = 8192
"""The entry's own folder and `entry.json`, which are not there to be measured."""


@dataclass(frozen=True)
class StoreEntry:
    """Paths are relative to a venv's root."""

    version: str
    requires: tuple[str, ...]
    origin: Origin
    files: Mapping[str, FileStamp]
    scripts: Mapping[str, bytes]
    """The scripts in `bin/` without their shebang line, which differs for each venv."""
    empty_folders: tuple[str, ...]


class _Description(msgspec.Struct):
    """The content of `entry.json`."""

    format: int
    name: str
    version: str
    requires: tuple[str, ...]
    origin: Origin
    size: int


class _Listing(msgspec.Struct):
    """The content of `files.json`."""

    files: dict[str, FileStamp]
    scripts: dict[str, str]
    """Decoded as Latin-1, so that any bytes fit in JSON."""
    empty_folders: tuple[str, ...]


def read_entry(folder: Path) -> StoreEntry | None:
    """Returns None if the entry is damaged."""
    try:
        # msgspec's own parser rejects the surrogates with which Python represents a file name that it cannot decode.
        description = msgspec.convert(json.loads((folder / ENTRY_FILE).read_bytes()), _Description)
        listing = msgspec.convert(json.loads((folder / _LISTING_FILE).read_bytes()), _Listing)
        scripts = {path: body.encode("latin-1") for path, body in listing.scripts.items()}
    except (FileNotFoundError, ValueError, msgspec.ValidationError):
        return None
    if description.format != FORMAT:
        return None
    return StoreEntry(
        description.version, description.requires, description.origin, listing.files, scripts, listing.empty_folders
    )


def write_entry(folder: Path, name: str, template: VenvTemplate) -> None:
    """Turn the package that uv installed in `folder / TREE` into an entry."""
    tree = folder / TREE
    site = tree / template.site
    if (distribution := find_distribution(site, name)) is None:
        raise MachineError(f"uv reported success, but did not install {name}.")
    _remove_venv_files(tree, template)
    scripts = _extract_scripts(tree, template)
    files, empty_folders = _stamp_files(tree, folder.name)
    _write_json(folder / _LISTING_FILE, _Listing(files, scripts, tuple(empty_folders)))
    description = _Description(
        format=FORMAT,
        name=name,
        version=distribution.version,
        requires=tuple(distribution.requires or ()),
        origin=origin_of(distribution, site),
        size=disk_size(folder) + _OVERHEAD_BYTES,
    )
    _write_json(folder / ENTRY_FILE, description)
    folder.chmod(0o755)


def _remove_venv_files(tree: Path, template: VenvTemplate) -> None:
    """Remove uv's lock file, and anything that would replace a file of the venv itself, such as `bin/python`."""
    for name in (".lock", *template.files, *template.links):
        path = tree / name
        if path.is_dir() and not path.is_symlink():
            remove_tree(path)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()


def _extract_scripts(tree: Path, template: VenvTemplate) -> dict[str, str]:
    """Remove the scripts whose shebang names the template's interpreter, and return their bodies."""
    scripts = {}
    for path in filter(Path.is_file, (tree / "bin").glob("*")):
        with path.open("rb") as file:
            if file.read(2) != b"#!":
                continue
            body = template.script_body(b"#!" + file.read())
        if body is not None:
            scripts[f"bin/{path.name}"] = body.decode("latin-1")
            path.unlink()
    return scripts


def _stamp_files(tree: Path, entry_name: str) -> tuple[dict[str, FileStamp], list[str]]:
    """Stamp every file in the tree. Returns the stamps and the empty folders."""
    stamps, empty_folders = {}, []
    for parent, folders, names in os.walk(tree):
        Path(parent).chmod(0o755)
        prefix = f"{parent}/".removeprefix(f"{tree}/")
        if prefix and not folders and not names:
            empty_folders.append(prefix.removesuffix("/"))
        if "__pycache__" in folders:  # Bytecode that a wheel ships could be run in place of its source or an overlay.
            folders.remove("__pycache__")
            remove_tree(Path(parent, "__pycache__"))
        for name in names:
            stamps[prefix + name] = _stamp_file(f"{parent}/{name}", f"{entry_name}/{prefix}{name}")
    return stamps, empty_folders


def _stamp_file(path: str, unique_name: str) -> FileStamp:
    """A large file is identified by `unique_name` instead of its content, unless it is a source that needs bytecode."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib doubles the time)
        status = os.fstat(file.fileno())
        if status.st_size <= _MAX_HASHED_BYTES:
            digest = digest_of(file.read())
        elif path.endswith(".py"):
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
        else:
            digest = digest_of(os.fsencode(unique_name))
        stamp = stamp_of(digest, status.st_size, executable=bool(status.st_mode & stat.S_IXUSR))
        stamp.apply(file.fileno())
    return stamp


def _write_json(path: Path, content: msgspec.Struct) -> None:
    path.write_text(json.dumps(msgspec.to_builtins(content), separators=(",", ":")))
    path.chmod(0o644)
