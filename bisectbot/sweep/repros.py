"""Collects a sweep's repros from a folder and from the watched issues, and divides them among shards."""

import contextlib
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bisectbot.errors import InputError
from bisectbot.options.table import BUG_KINDS
from bisectbot.options.values import as_issue, as_seconds, parse_value
from bisectbot.repro.imports import imports_of
from bisectbot.repro.source import read_header, read_source
from bisectbot.sweep.records import digest
from bisectbot.sweep.watched import Watch
from bisectbot.text import plain, shorten

# The operator gave these options for their own scripts. They may lead to private files or hold secrets.
_WITHHELD_FROM_WATCHED = ("data", "env", "setup", "dir")
_MAX_WATCHED_TIMEOUT = 1800.0
_HEADER_START = re.compile(r"^\s*#\s*///\s*script\s*$", re.MULTILINE)


@dataclass(frozen=True)
class SweepRepro:
    name: str  # The script's path in the folder, the watched issue, or the command.
    options: Mapping[str, object] = field(compare=False)
    path: Path | None = None
    issue: str | None = None
    error: str | None = None  # Why the repro cannot be run.
    watched: bool = False


def find_repros(
    folder: Path, options: Mapping[str, object], installed: Collection[str], excluded: Collection[Path]
) -> tuple[list[SweepRepro], list[str]]:
    """The repros under `folder`, and the names of the helpers: files without a header that another script uses.

    `installed` are the modules that come from the venv, so importing one says nothing about a file of that name.
    """
    scripts, without_header = {}, []
    users: dict[str, set[Path]] = defaultdict(set)
    for path in _script_paths(folder, {path.resolve() for path in excluded}):
        name = plain(os.fsencode(path.relative_to(folder)).decode(errors="backslashreplace")).replace("\n", " ")
        source, header = "", {}
        try:
            if path.exists() and not path.is_file():
                raise InputError(f"{path} is not a plain file.")
            source = read_source(path)
            header = dict(read_header(source, str(path)).options)
            issue = parse_value(as_issue, header["issue"], "'issue' in the header") if "issue" in header else None
            scripts[path] = SweepRepro(name, options, path, issue)
        except InputError as error:
            scripts[path] = SweepRepro(name, options, path, error=str(error))
        if not _HEADER_START.search(source):
            without_header.append(path)
        for reference in _references(source, header).difference(installed, sys.stdlib_module_names):
            users[reference].add(path)
    helpers = [scripts.pop(path).name for path in without_header if _is_used(path, users)]
    return list(scripts.values()), helpers


def watched_repro(watch: Watch, sweep_options: Mapping[str, object], scratch: Path) -> SweepRepro:
    """Write the script to a folder of its own under `scratch`, because a script can read its neighbours."""
    path = scratch / digest(watch.issue) / "repro.py"
    path.parent.mkdir()
    path.write_bytes((watch.script or "").encode(errors="replace"))
    withheld = set(_WITHHELD_FROM_WATCHED)
    if any(watch.options.get(kind) for kind in BUG_KINDS):  # The watch has its own definition of the bug.
        withheld.update(BUG_KINDS)
    options = {name: value for name, value in sweep_options.items() if name not in withheld}
    with contextlib.suppress(InputError, ValueError):  # A bad header is reported when the script is run.
        header = read_header(read_source(path), str(path)).options
        if "cmd" in header or "cmd" in watch.options:
            options["dir"] = sweep_options.get("dir")
        if "timeout" in header and not sweep_options.get("timeout"):
            options["timeout"] = min(as_seconds(header["timeout"]), _MAX_WATCHED_TIMEOUT)
    options |= {"allow_network": False, **watch.options, "untrusted": True}
    return SweepRepro(watch.issue.lower(), options, path, watch.issue, watched=True)


def command_repro(command: str, options: Mapping[str, object]) -> SweepRepro:
    name = shorten(command, 120)
    return SweepRepro(name if name == command else f"{name} {digest(command)[:6]}", {**options, "cmd": command})


def repros_of_shard(repros: Sequence[SweepRepro], shard: int, shards: int) -> list[SweepRepro]:
    """`shard` is from 1 to `shards`. One issue's repros stay together, so that one runner writes its comment.

    Each shard gets consecutive files, because those tend to need the same wheels. Watched issues are assigned by a
    hash, because one may be added after one shard has started and before another does.
    """
    groups = {repro: repro.issue.lower() if repro.issue else repro.name for repro in repros}
    shard_of_group = {group: 1 + int(digest(group), 16) % shards for group in groups.values()}
    files_in_group = Counter(group for repro, group in groups.items() if not repro.watched)
    total, assigned = files_in_group.total(), 0
    for group, files in files_in_group.items():
        shard_of_group[group] = 1 + assigned * shards // total
        assigned += files
    return [repro for repro in repros if shard_of_group[groups[repro]] == shard]


def _script_paths(folder: Path, excluded: Collection[Path]) -> Iterator[Path]:
    def is_searched(path: Path) -> bool:
        is_venv = os.path.lexists(path / "pyvenv.cfg")
        return not path.name.startswith((".", "_")) and path.resolve() not in excluded and not is_venv

    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if is_searched(Path(parent, name)))
        for name in sorted(names):
            if name.endswith(".py") and not name.startswith((".", "_")) and name != "conftest.py":
                yield Path(parent, name)


def _references(source: str, header: Mapping[str, object]) -> set[str]:
    """The modules and the scripts that a file imports, names in a string, or runs in its header's commands."""
    commands = f"{header.get('cmd', '')} {header.get('setup', '')}"
    names = re.findall(r"""["'/]([\w.-]+\.py)["']""", source)
    names += re.findall(r"[\w.-]+\.py\b", commands) + re.findall(r"-m +(\w+)", commands)
    try:
        return {*names, *imports_of(source)}
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # This is reported when the script is run.
        return {*names, *re.findall(r"^\s*(?:import|from) +(\w+)", source, re.MULTILINE)}


def _is_used(path: Path, users: Mapping[str, set[Path]]) -> bool:
    """`users` has, for each module and script name, the files that refer to it."""
    # A script in this folder or above it mentions the file's name.
    if any(path.is_relative_to(user.parent) for user in users[path.name] - {path}):
        return True
    # A script imports this module or a package that contains it, and lies next to what it imports.
    modules = (path.with_suffix(""), *path.parents)
    return any(user.parent == module.parent for module in modules for user in users[module.name] - {path})
