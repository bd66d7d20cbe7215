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
from bisectbot.options.values import as_issue, as_seconds
from bisectbot.repro.header import read_header
from bisectbot.repro.imports import imports_of
from bisectbot.repro.source import read_source
from bisectbot.sweep.records import digest
from bisectbot.sweep.watched import Watch
from bisectbot.text import plain, shorten

_HEADER_START = re.compile(r"^\s*#\s*///\s*script\s*$", re.MULTILINE)
_SCRIPT_IN_STRING = re.compile(r"""["'/]([\w.-]+\.py)["']""")
_SCRIPT_IN_COMMAND = re.compile(r"[\w.-]+\.py\b")
_MODULE_IN_COMMAND = re.compile(r"-m +([\w.]+)")
# The operator gave these options for their own scripts. They may lead to private files or hold secrets.
_WITHHELD_FROM_WATCHED = ("data", "env", "setup", "dir", "allow_network")
_MAX_WATCHED_TIMEOUT = 1800.0


@dataclass(frozen=True)
class SweepRepro:
    name: str
    """The script's path in the folder, the watched issue, or the command."""
    options: Mapping[str, object] = field(compare=False)
    path: Path | None = None
    issue: str | None = None
    error: str | None = None
    """Why the repro cannot be run."""
    watched: bool = False


@dataclass(frozen=True)
class _ScriptFile:
    path: Path
    has_header: bool
    header_options: Mapping[str, object]
    references: Collection[str]
    """The modules that the file imports, and the names of the scripts that it mentions."""
    error: str | None = None


def find_repros(
    folder: Path, options: Mapping[str, object], installed: Collection[str], excluded: Collection[Path]
) -> tuple[list[SweepRepro], list[str]]:
    """The repros under `folder`, and the names of the helpers: files without a header that another script uses.

    `installed` are the modules that come from the venv, so importing one says nothing about a file of that name.
    """
    files = [_read_script(path) for path in _script_paths(folder, {path.resolve() for path in excluded})]
    not_local = {*installed, *sys.stdlib_module_names}
    users: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        for reference in set(file.references) - not_local:
            users[reference].append(file.path)

    repros, helpers = [], []
    for file in files:
        name = _printable(file.path.relative_to(folder))
        if not file.has_header and _is_used(file.path, users):
            helpers.append(name)
        else:
            repros.append(_file_repro(name, file, options))
    return repros, helpers


def watched_repros(watches: Sequence[Watch], options: Mapping[str, object], scratch: Path) -> list[SweepRepro]:
    """Write each watched script to a folder of its own under `scratch`, because a script can read its neighbours."""
    repros = []
    for number, watch in enumerate(watches):
        path = scratch / str(number) / "repro.py"
        path.parent.mkdir()
        path.write_bytes((watch.script or "").encode(errors="replace"))
        watch_options = _watched_options(watch, _read_script(path).header_options, options)
        repros.append(SweepRepro(watch.issue.lower(), watch_options, path, watch.issue, watched=True))
    return repros


def command_repro(command: str, options: Mapping[str, object]) -> SweepRepro:
    name = shorten(command, 120)
    if name != command:
        name = f"{name} {digest(command)[:6]}"
    return SweepRepro(name, {**options, "cmd": command})


def repros_of_shard(repros: Sequence[SweepRepro], shard: int, shards: int) -> list[SweepRepro]:
    """`shard` is from 1 to `shards`. One issue's repros stay together, so that one runner writes its comment.

    Each shard gets consecutive files, because those tend to need the same wheels. Watched issues are assigned by a
    hash, because one may be added after one shard has started and before another does.
    """

    def group_of(repro: SweepRepro) -> str:
        return repro.issue.lower() if repro.issue else repro.name

    files_in_group = Counter(group_of(repro) for repro in repros if not repro.watched)
    total, assigned = files_in_group.total(), 0
    shard_of_group = {}
    for group, files in files_in_group.items():
        shard_of_group[group] = 1 + assigned * shards // total
        assigned += files
    for group in map(group_of, repros):
        shard_of_group.setdefault(group, 1 + int(digest(group), 16) % shards)
    return [repro for repro in repros if shard_of_group[group_of(repro)] == shard]


def _watched_options(
    watch: Watch, header_options: Mapping[str, object], sweep_options: Mapping[str, object]
) -> dict[str, object]:
    withheld = set(_WITHHELD_FROM_WATCHED)
    if any(watch.options.get(kind) for kind in BUG_KINDS):  # The watch has its own definition of the bug.
        withheld.update(BUG_KINDS)
    options = {name: value for name, value in sweep_options.items() if name not in withheld}
    if "timeout" in header_options and not sweep_options.get("timeout"):
        with contextlib.suppress(ValueError):  # A bad value is reported when the script is run.
            options["timeout"] = min(as_seconds(header_options["timeout"]), _MAX_WATCHED_TIMEOUT)
    if "cmd" in header_options or "cmd" in watch.options:
        options["dir"] = sweep_options.get("dir")
    return options | {"allow_network": False, **watch.options, "untrusted": True}


def _script_paths(folder: Path, excluded: Collection[Path]) -> Iterator[Path]:
    def is_searched(path: Path) -> bool:
        is_venv = os.path.lexists(path / "pyvenv.cfg")
        return not path.name.startswith((".", "_")) and path.resolve() not in excluded and not is_venv

    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if is_searched(Path(parent, name)))
        for name in sorted(names):
            if name.endswith(".py") and not name.startswith((".", "_")) and name != "conftest.py":
                yield Path(parent, name)


def _read_script(path: Path) -> _ScriptFile:
    source = ""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file.")
        source = read_source(path)
        options = read_header(source, str(path)).options
    except InputError as error:
        return _ScriptFile(path, bool(_HEADER_START.search(source)), {}, _references(source, ""), str(error))
    commands = " ".join(str(options.get(name, "")) for name in ("cmd", "setup"))
    return _ScriptFile(path, bool(_HEADER_START.search(source)), options, _references(source, commands))


def _references(source: str, commands: str) -> list[str]:
    references = [*_SCRIPT_IN_STRING.findall(source), *_SCRIPT_IN_COMMAND.findall(commands)]
    references += [module.partition(".")[0] for module in _MODULE_IN_COMMAND.findall(commands)]
    try:
        references += imports_of(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # This is reported when the script is run.
        references += re.findall(r"^\s*(?:import|from) +(\w+)", source, re.MULTILINE)
    return references


def _is_used(path: Path, users: Mapping[str, list[Path]]) -> bool:
    """`users` has, for each module and script name, the files that refer to it."""
    # A script in this folder or above it mentions the file's name.
    if any(user != path and path.is_relative_to(user.parent) for user in users.get(path.name, ())):
        return True
    # A script imports this module or a package that contains it, and lies next to what it imports.
    for module in (path.with_suffix(""), *path.parents):
        if any(user != path and user.parent == module.parent for user in users.get(module.name, ())):
            return True
    return False


def _printable(path: Path) -> str:
    return plain(os.fsencode(path).decode(errors="backslashreplace")).replace("\n", " ")


def _file_repro(name: str, file: _ScriptFile, options: Mapping[str, object]) -> SweepRepro:
    if "issue" not in file.header_options:
        return SweepRepro(name, options, file.path, error=file.error)
    issue = file.header_options["issue"]
    try:
        return SweepRepro(name, options, file.path, as_issue(issue))
    except ValueError as error:
        return SweepRepro(name, options, file.path, error=f"'issue' in the header: {str(issue)!r} {error}.")
