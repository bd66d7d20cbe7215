"""The repros of a sweep: the scripts in a folder, the watched issues, and one shard's share of them."""

import contextlib
import os
import re
import sys
from collections import defaultdict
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

_HEADER = re.compile(r"^\s*#\s*///\s*script\s*$", re.MULTILINE)
_QUOTED_FILE = re.compile(r"""["'/]([\w.-]+\.py)["']""")
_FILE = re.compile(r"[\w.-]+\.py\b")
_MODULE_RUN = re.compile(r"-m +([\w.]+)")
# The operator gave these for scripts of their own. They may lead to private files or hold secrets.
_NOT_FOR_STRANGERS = ("data", "env", "setup", "dir", "allow_network")
_LONGEST_WATCHED_RUN = 1800.0


@dataclass(frozen=True)
class SweepRepro:
    name: str
    """Its path in the folder, its issue, or its command."""
    given: Mapping[str, object] = field(compare=False)
    path: Path | None = None
    issue: str | None = None
    fault: str | None = None
    """Why it cannot be run."""
    watched: bool = False


@dataclass(frozen=True)
class _File:
    path: Path
    has_header: bool
    options: Mapping[str, object]
    uses: Collection[str]
    """The modules that it imports, and the scripts that it names."""
    fault: str | None = None


def find_repros(
    folder: Path, given: Mapping[str, object], packages: Collection[str], leave: Collection[Path]
) -> tuple[list[SweepRepro], list[str]]:
    """The repros under `folder`, and the names of their helpers. `packages` are modules that come from a venv."""
    files = [_read(path) for path in _scripts(folder, {path.resolve() for path in leave})]
    users: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        for used in set(file.uses) - {*packages, *sys.stdlib_module_names}:
            users[used].append(file.path)

    def helps(path: Path) -> bool:
        if any(user != path and path.is_relative_to(user.parent) for user in users[path.name]):
            return True
        steps = [path.with_suffix(""), *path.parents]
        return any(user.parent == step.parent and user != path for step in steps for user in users[step.name])

    repros, helpers = [], []
    for file in files:
        name = plain(os.fsencode(file.path.relative_to(folder)).decode(errors="backslashreplace")).replace("\n", " ")
        if not file.has_header and helps(file.path):
            helpers.append(name)
        else:
            repros.append(_repro(name, file, given))
    return repros, helpers


def watched_repros(watches: Sequence[Watch], given: Mapping[str, object], scratch: Path) -> list[SweepRepro]:
    """Each in a folder of its own, since a script can read its neighbours."""
    repros = []
    for number, watch in enumerate(watches):
        path = scratch / str(number) / "repro.py"
        path.parent.mkdir()
        path.write_bytes((watch.script or "").encode(errors="replace"))
        dropped = (*_NOT_FOR_STRANGERS, *(BUG_KINDS if any(map(watch.options.get, BUG_KINDS)) else ()))
        options = {name: value for name, value in given.items() if name not in dropped}
        header = _read(path).options
        if "timeout" in header and not given.get("timeout"):
            with contextlib.suppress(ValueError):  # Running it will say so.
                options["timeout"] = min(as_seconds(header["timeout"]), _LONGEST_WATCHED_RUN)
        if "cmd" in header or "cmd" in watch.options:
            options["dir"] = given.get("dir")
        options |= {"allow_network": False, **watch.options, "untrusted": True}
        repros.append(SweepRepro(watch.issue.lower(), options, path, watch.issue, watched=True))
    return repros


def command_repro(command: str, given: Mapping[str, object]) -> SweepRepro:
    name = shorten(command, 120)
    return SweepRepro(name if name == command else f"{name} {digest(command)[:6]}", {**given, "cmd": command})


def share(repros: Sequence[SweepRepro], shard: int, shards: int) -> list[SweepRepro]:
    """Shard 1 to `shards`. One issue's repros stay together, so that one runner writes its comment.

    Files are cut into runs of neighbours, which tend to need the same wheels. Watched issues go by a hash: one may
    be added between the starts of two shards.
    """

    def group(repro: SweepRepro) -> str:
        return repro.issue.lower() if repro.issue else repro.name

    files = [repro for repro in repros if not repro.watched]
    sizes: dict[str, int] = defaultdict(int)
    for repro in files:
        sizes[group(repro)] += 1
    places, dealt = {}, 0
    for name, size in sizes.items():
        places[name], dealt = dealt * shards // len(files), dealt + size
    return [one for one in repros if places.get(group(one), int(digest(group(one)), 16) % shards) == shard - 1]


def _scripts(folder: Path, leave: Collection[Path]) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        here = Path(parent)
        folders[:] = sorted(
            name
            for name in folders
            if name[0] not in "._"
            and (here / name).resolve() not in leave
            and not os.path.lexists(here / name / "pyvenv.cfg")
        )
        for name in sorted(names):
            if name.endswith(".py") and name[0] not in "._" and name != "conftest.py":
                yield here / name


def _read(path: Path) -> _File:
    source = ""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file.")
        source = read_source(path)
        options = read_header(source, str(path)).options
    except InputError as error:
        return _File(path, bool(_HEADER.search(source)), {}, _uses(source, ""), str(error))
    commands = " ".join(str(options.get(key, "")) for key in ("cmd", "setup"))
    return _File(path, bool(_HEADER.search(source)), options, _uses(source, commands))


def _uses(source: str, commands: str) -> list[str]:
    uses = [*_QUOTED_FILE.findall(source), *_FILE.findall(commands)]
    uses += [module.partition(".")[0] for module in _MODULE_RUN.findall(commands)]
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):  # Running it will say so.
        return [*uses, *imports_of(source)]
    return [*uses, *re.findall(r"^\s*(?:import|from) +(\w+)", source, re.MULTILINE)]


def _repro(name: str, file: _File, given: Mapping[str, object]) -> SweepRepro:
    if "issue" not in file.options:
        return SweepRepro(name, given, file.path, fault=file.fault)
    try:
        return SweepRepro(name, given, file.path, as_issue(file.options["issue"]))
    except ValueError as error:
        return SweepRepro(
            name, given, file.path, fault=f"'issue' in the header: {str(file.options['issue'])!r} {error}."
        )
