"""Finds the Python interpreters that are installed, or that uv can download."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from packaging import markers, tags
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from bisectbot.errors import InputError, MachineError

# Python 3.11 fills this table in on first use, and a second thread can see it half full.
sysconfig.get_config_vars()

PYTHON_VERSION = re.compile(r"3\.\d+(\.\d+)?")
# Minor versions in order of preference. Those in the middle have wheels for the most torch versions.
_PREFERRED_MINORS = (12, 11, 13, 10, 14, 9, 15, 8)
_T = TypeVar("_T")
_PRINT_VERSION = """import sys
assert sys.version_info >= (3, 8)
print('[%s, "%s"]' % (list(sys.version_info[:3]), "t" if "t" in sys.abiflags else ""))"""


@dataclass(frozen=True)
class Python:
    version: tuple[int, ...]
    path: Path | None
    """None if uv has yet to download it."""
    abi: str = ""

    def __str__(self) -> str:
        return f"{self.version[0]}.{self.version[1]}{self.abi}"

    @property
    def full_version(self) -> str:
        return ".".join(map(str, (*self.version, 99)[:3]))  # uv would fetch the newest patch

    @property
    def request(self) -> str:
        """The value for uv's `--python`."""
        return str(self.path or ".".join(map(str, self.version)))

    @cached_property
    def tag_ranks(self) -> Mapping[tags.Tag, int]:
        """The wheel tags that this interpreter accepts. The lowest rank is the closest fit."""
        version, name = self.version[:2], f"cp{self.version[0]}{self.version[1]}"
        accepted = [*tags.cpython_tags(version, [name + self.abi]), *tags.compatible_tags(version, name)]
        return {tag: rank for rank, tag in reversed(list(enumerate(accepted)))}

    @cached_property
    def markers(self) -> dict[str, str]:
        """The values against which the markers of requirements are evaluated."""
        host = {key: str(value) for key, value in markers.default_environment().items()}
        short = f"{self.version[0]}.{self.version[1]}"
        return host | {"python_version": short, "python_full_version": self.full_version, "extra": ""}


@dataclass(frozen=True)
class Inherited:
    """The interpreter that `--inherit` names, and what is installed in it."""

    python: Python
    sites: tuple[str, ...]
    packages: Mapping[str, str]
    modules: frozenset[str]
    paths: tuple[str, ...] = ()
    """Every folder that it imports from, including editable installs."""


class _Survey(NamedTuple):
    """What python_survey.py prints."""

    sites: tuple[str, ...]
    packages: dict[str, str]
    importable: frozenset[str]
    paths: tuple[str, ...]


def available_pythons(offline: bool) -> list[Python]:
    """Return one interpreter per minor version, best first. Installed ones come before downloads."""
    found = {python.version[1]: python for python in reversed(_installed_pythons())}
    if not offline and os.environ.get("UV_PYTHON_DOWNLOADS") not in ("never", "manual", "false", "0"):
        found = {minor: Python((3, minor), None) for minor in _PREFERRED_MINORS} | found
    rank = {minor: position for position, minor in enumerate(_PREFERRED_MINORS)}
    return sorted(found.values(), key=lambda python: (python.path is None, rank.get(python.version[1], 99)))


def find_python(request: str, offline: bool) -> Python:
    """Resolve `--python`, which is a version or a path."""
    if not PYTHON_VERSION.fullmatch(request):
        return _interpreter_at(request, "--python")
    wanted = tuple(map(int, request.split(".")))
    if wanted < (3, 8):
        raise InputError(f"--python {request}: the oldest Python that a repro can run on is 3.8.")
    for python in _installed_pythons():
        if python.version[: len(wanted)] == wanted:
            return python
    available = available_pythons(offline)
    if any(python.path is None for python in available) and wanted[1] in _PREFERRED_MINORS:
        return Python(wanted, None)
    names = ", ".join(str(python) for python in sorted(available, key=lambda python: python.version) if python.path)
    raise InputError(f"Python {request} is not installed, and uv cannot fetch it. Installed: {names}.")


def inherit_from(request: str, modules: Collection[str] = ()) -> Inherited:
    """Ask the interpreter or venv at `request` what it has installed, and which of `modules` it can import."""
    python, survey = _interpreter_at(request, "--inherit"), Path(__file__).with_name("python_survey.py").read_text()
    found = _ask(_Survey, python.request, "-E", "-c", survey, *modules)
    packages = {str(canonicalize_name(name)): installed for name, installed in found.packages.items()}
    return Inherited(python, found.sites, packages, found.importable, found.paths)


def _interpreter_at(request: str, flag: str) -> Python:
    in_venv = Path(request) / "bin" / "python"
    if not (found := shutil.which(in_venv if in_venv.exists() else request)):
        raise InputError(f"{flag}: there is no Python interpreter at {request!r}.")
    path = Path(found).absolute()  # Resolving a venv's python would lead out of the venv.
    version, abi = _ask(tuple[tuple[int, int, int], str], str(path), "-I", "-S", "-c", _PRINT_VERSION)
    return Python(version, path, abi)


def _ask(answer_type: type[_T], python: str, *arguments: str) -> _T:
    """Run `python` and decode its last line as JSON. It runs in /, so it imports nothing from the current folder."""
    try:
        output = subprocess.run([python, *arguments], capture_output=True, timeout=120, check=True, cwd="/").stdout
        return msgspec.json.decode(output.splitlines()[-1], type=answer_type)
    except (OSError, subprocess.SubprocessError, msgspec.DecodeError, IndexError):
        raise InputError(f"{python} is not a working Python interpreter, version 3.8 or later.") from None


def _installed_pythons() -> list[Python]:
    found = [Python(tuple(sys.version_info[:3]), Path(sys.executable).resolve())] if not sys.abiflags else []
    command = [find_uv_bin(), "python", "list", "--only-installed", "--no-config", "--output-format=json"]
    # pyenv's shims are slow, and most refuse to run. Its interpreters are listed directly below.
    path = os.pathsep.join(entry for entry in os.get_exec_path() if not entry.endswith("/shims"))
    listed = subprocess.run([*command, "--no-cache"], capture_output=True, text=True, env=os.environ | {"PATH": path})
    if listed.returncode:
        raise MachineError(f"uv cannot list this machine's Pythons: {listed.stderr.strip()}")
    for entry in json.loads(listed.stdout):
        if entry["implementation"] == "cpython" and entry["variant"] == "default":
            found.append(Python(tuple(entry["version_parts"].values()), Path(entry["path"]).absolute()))
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for executable in sorted(pyenv.glob("versions/*/bin/python"), reverse=True):
        if re.fullmatch(r"3\.\d+\.\d+", name := executable.parent.parent.name):
            found.append(Python(tuple(map(int, name.split("."))), executable))
    return [python for python in found if python.version >= (3, 8)]
