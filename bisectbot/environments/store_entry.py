"""Writes and reads one entry of the wheel store.

An entry is a folder. `tree/` has the wheel's files as they lie in a venv, `files.json` lists them, and `entry.json`
describes the package.
"""

import contextlib
import functools
import json
import os
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from bisectbot.builds.repro_requirements import satisfies
from bisectbot.environments.cache_contents import ENTRY_FILE, disk_size
from bisectbot.environments.environment import Environment
from bisectbot.environments.file_stamps import FileStamp, digest_of, stamp_of
from bisectbot.environments.installed_package import Origin, find_distribution, origin_of
from bisectbot.environments.venv import VenvTemplate
from bisectbot.errors import MachineError, Untestable
from bisectbot.index.metadata import parse_requirements
from bisectbot.system.files import remove_tree
from bisectbot.text import plain

FORMAT = 1
TREE = "tree"
_LISTING_FILE = "files.json"
_MAX_HASHED_BYTES = 1 << 18
"""Larger files are mostly libraries, which differ from build to build and take seconds to read."""
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*\n")


@dataclass(frozen=True)
class StoreEntry:
    """Paths are relative to a venv's root."""

    version: str
    requires: tuple[str, ...]
    origin: Origin
    files: Mapping[str, FileStamp]
    scripts: Mapping[str, str]
    """The scripts in `bin/` without their shebang, which differs for each venv. Latin-1 lets any bytes fit in JSON."""
    empty_folders: tuple[str, ...]


def read_entry(folder: Path) -> StoreEntry | None:
    """Returns None if the entry is damaged."""
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError, KeyError, msgspec.MsgspecError):
        # msgspec's own parser rejects the surrogates with which Python represents a file name that it cannot decode.
        fields = json.loads((folder / ENTRY_FILE).read_bytes()) | json.loads((folder / _LISTING_FILE).read_bytes())
        return msgspec.convert(fields, StoreEntry) if fields["format"] == FORMAT else None
    return None


def write_entry(folder: Path, name: str, template: VenvTemplate) -> None:
    """Turn the package that uv installed in `folder / TREE` into an entry."""
    tree = folder / TREE
    site = tree / template.site
    if (distribution := find_distribution(site, name)) is None:
        raise MachineError(f"uv reported success, but did not install {name}.")
    # Nothing may replace a file of the venv itself, such as `bin/python`.
    for path in (tree / name for name in (".lock", *template.files, *template.links)):
        remove_tree(path)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
    scripts = _extract_scripts(tree, template)
    files, empty_folders = _stamp_files(tree, folder.name)
    _write_json(folder / _LISTING_FILE, files=files, scripts=scripts, empty_folders=empty_folders)
    _write_json(
        folder / ENTRY_FILE,
        format=FORMAT,
        name=name,
        version=distribution.version,
        requires=distribution.requires or (),
        origin=origin_of(distribution, site),
        size=disk_size(folder) + 8192,  # The folder itself and this file take a block each.
    )
    folder.chmod(0o755)


def checked_dependencies(environment: Environment, entries: Mapping[str, StoreEntry]) -> dict[str, list[str]]:
    """The names that each package needs. Raises `Untestable` for a wrong version or a conflict with --inherit."""
    dependencies: dict[str, list[str]] = {}
    for name, pin in environment.pins.items():
        if not _is_same_version(entries[name].version, pin.version):
            raise Untestable(f"asked for {name} {pin.version}, but {plain(entries[name].version)} was installed")
        dependencies[name] = []
        for requirement in parse_requirements("\n".join(entries[name].requires), environment.python):
            dependency = requirement.name
            dependencies[name].append(dependency)
            if dependency in environment.held and not satisfies(environment.held[dependency], requirement):
                raise Untestable(
                    f"{name} {pin.version} needs `{dependency}{requirement.specifier}`, but --inherit holds "
                    f"{environment.held[dependency]}; --with can replace it"
                )
    return dependencies


@functools.lru_cache(maxsize=512)
def _is_same_version(installed: str, pinned: str) -> bool:
    """A pin without a local part accepts any: 2.8.0+cpu satisfies 2.8.0, but not 2.8.0+cu128."""
    with contextlib.suppress(InvalidVersion):
        return Version(pinned) in (Version(installed), Version(Version(installed).public))
    return False


def _extract_scripts(tree: Path, template: VenvTemplate) -> dict[str, str]:
    """Remove the scripts whose shebang names the template's interpreter, and return their bodies."""
    scripts = {}
    for path in filter(Path.is_file, (tree / "bin").glob("*")):
        with path.open("rb") as file:
            match = _SHEBANG.match(file.read(8192))
        if match and os.fsencode(f"/{template.root.name}/bin/python") in match[0]:
            scripts[f"bin/{path.name}"] = path.read_bytes()[match.end() :].decode("latin-1")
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
        is_hashed = status.st_size <= _MAX_HASHED_BYTES or path.endswith(".py")
        digest = digest_of(file.read() if is_hashed else os.fsencode(unique_name))
    stamp = stamp_of(digest, status.st_size, executable=bool(status.st_mode & stat.S_IXUSR))
    stamp.apply(path)
    return stamp


def _write_json(path: Path, **fields: object) -> None:
    path.write_text(json.dumps(fields, separators=(",", ":"), default=vars))
    path.chmod(0o644)
