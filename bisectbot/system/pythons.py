"""The Python interpreters that this host has, or that uv may fetch."""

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
from typing import Any

from packaging import markers, tags
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from bisectbot.errors import InputError, MachineError
from bisectbot.system import python_survey

# Python 3.11 fills this table in on first use, and a second thread can see it half full.
sysconfig.get_config_vars()

PYTHON_VERSION = re.compile(r"3\.\d+(\.\d+)?")
# Best first: the middle of what torch has supported.
_MINORS = (12, 11, 13, 10, 14, 9, 15, 8)


@dataclass(frozen=True)
class Python:
    version: tuple[int, ...]
    path: Path | None
    """None when uv has yet to fetch it."""
    abi: str = ""

    def __str__(self) -> str:
        return f"{self.version[0]}.{self.version[1]}{self.abi}"

    @property
    def full_version(self) -> str:
        return ".".join(map(str, (*self.version, 99)[:3]))  # uv would fetch the newest patch

    @property
    def request(self) -> str:
        """What to tell uv."""
        return str(self.path or ".".join(map(str, self.version)))

    @cached_property
    def tag_ranks(self) -> Mapping[tags.Tag, int]:
        """The wheel tags that it accepts; the lowest rank is the closest fit."""
        short, name = self.version[:2], f"cp{self.version[0]}{self.version[1]}"
        accepted = [*tags.cpython_tags(short, [name + self.abi]), *tags.compatible_tags(short, name)]
        return {tag: rank for rank, tag in reversed(list(enumerate(accepted)))}

    @cached_property
    def markers(self) -> dict[str, str]:
        own = {key: str(value) for key, value in markers.default_environment().items()}
        short = f"{self.version[0]}.{self.version[1]}"
        return own | {"python_version": short, "python_full_version": self.full_version, "extra": ""}


@dataclass(frozen=True)
class Inherited:
    """The interpreter under `--inherit`."""

    python: Python
    sites: tuple[str, ...]
    packages: Mapping[str, str]
    modules: frozenset[str]
    paths: tuple[str, ...] = ()
    """All that it imports from, editable installs included."""


def available_pythons(offline: bool) -> list[Python]:
    """One per minor version, best first; installed ones come before those that need a download."""
    found = {python.version[1]: python for python in reversed(_installed())}
    if not offline and os.environ.get("UV_PYTHON_DOWNLOADS") not in ("never", "manual", "false", "0"):
        found = {minor: Python((3, minor), None) for minor in _MINORS} | found
    rank = {minor: place for place, minor in enumerate(_MINORS)}
    return sorted(found.values(), key=lambda one: (one.path is None, rank.get(one.version[1], 99)))


def find_python(request: str, offline: bool) -> Python:
    if not PYTHON_VERSION.fullmatch(request):
        path = _executable(request, "--python")
        return _python(path, _survey(path, ()))
    wanted = tuple(map(int, request.split(".")))
    if wanted < (3, 8):
        raise InputError(f"--python {request}: the oldest Python that a repro can run on is 3.8.")
    for python in _installed():
        if python.version[: len(wanted)] == wanted:
            return python
    others = available_pythons(offline)
    if any(python.path is None for python in others) and wanted[1] in _MINORS:
        return Python(wanted, None)
    names = ", ".join(str(python) for python in sorted(others, key=lambda one: one.version) if python.path)
    raise InputError(f"Python {request} is not installed, and uv cannot fetch it. Installed: {names}.")


def inherit_from(request: str, modules: Collection[str] = ()) -> Inherited:
    path = _executable(request, "--inherit")
    facts = _survey(path, modules)
    packages = {str(canonicalize_name(name)): version for name, version in facts["packages"].items()}
    return Inherited(
        _python(path, facts), tuple(facts["sites"]), packages, frozenset(facts["modules"]), tuple(facts["paths"])
    )


def _python(path: Path, facts: Mapping[str, Any]) -> Python:
    return Python(tuple(facts["version"]), path, facts["abi"])


def _executable(request: str, flag: str) -> Path:
    in_venv = Path(request) / "bin" / "python"
    found = shutil.which(in_venv if in_venv.exists() else request)
    if not found:
        raise InputError(f"{flag}: there is no Python interpreter at {request!r}.")
    return Path(found).absolute()  # Not resolved: a venv's python is a link out of the venv.


def _survey(path: Path, modules: Collection[str]) -> dict[str, Any]:
    try:
        # As -c, from the root: neither the bot's folder nor the user's may lend it modules.
        command = [str(path), "-E", "-c", Path(python_survey.__file__).read_text(), *modules]
        answer = subprocess.run(command, capture_output=True, timeout=120, check=True, cwd="/").stdout
        return dict(json.loads(answer.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError):
        raise InputError(f"{path} is not a working Python interpreter, version 3.8 or later.") from None


def _installed() -> list[Python]:
    found = [Python(tuple(sys.version_info[:3]), Path(sys.executable).resolve())] if not sys.abiflags else []
    command = [find_uv_bin(), "python", "list", "--only-installed", "--no-config", "--output-format=json"]
    # pyenv's shims are slow, and most refuse to run; its interpreters are listed directly below.
    path = os.pathsep.join(entry for entry in os.get_exec_path() if not entry.endswith("/shims"))
    listed = subprocess.run(
        [*command, "--no-cache"], capture_output=True, text=True, check=False, env={**os.environ, "PATH": path}
    )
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
