"""What a lock's venv holds, and whether that is what was asked for."""

import contextlib
import functools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from bisectbot.builds.requirements import satisfies
from bisectbot.environments.environment import Environment
from bisectbot.environments.installed import Origin
from bisectbot.environments.store_entry import TREE, StoreEntry
from bisectbot.environments.venv_template import VenvTemplate, shebang, site_of
from bisectbot.environments.venv_tree import Layout
from bisectbot.environments.wheel_store import LockedWheel
from bisectbot.errors import Untestable
from bisectbot.system.pythons import Inherited, Python
from bisectbot.text import plain, quote

_LAYERING = "zz_inherited.pth"


@dataclass(frozen=True)
class Venv:
    root: Path
    site: Path
    requires: Mapping[str, list[str]]
    """The names that each installed package depends on."""
    origins: Mapping[str, Origin]
    interpreter: Path
    """What `bin/python` links to."""

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"


def added_files(lock: Environment, inherited: Inherited | None, extras: Mapping[str, str]) -> dict[str, bytes | None]:
    """What goes into site-packages over the wheels. None hides a wheel's file."""
    added: dict[str, bytes | None] = {}
    for overlay in lock.overlays:
        for name, blob in overlay.files.items():
            if {"", ".", "..", "__pycache__"} & set(name.split("/")):
                raise Untestable(f"{quote(name)} is no place for a source file")
            added[name] = overlay.read(blob) if blob else None
    added |= {name: text.encode() for name, text in extras.items()}
    return added | ({_LAYERING: f"{_layering(inherited)}\n".encode()} if inherited else {})


def layout_of(
    root: Path, skeleton: VenvTemplate, wheels: Sequence[LockedWheel], added: Mapping[str, bytes | None]
) -> Layout:
    scripts = {path: shebang(root) + body for wheel in wheels for path, body in wheel.entry.scripts.items()}
    own = {f"{skeleton.site}/{name}": data for name, data in added.items()}
    return Layout(
        linked=[(wheel.folder / TREE, wheel.entry.files) for wheel in wheels],
        written=scripts | skeleton.files_at(root) | {path: data for path, data in own.items() if data is not None},
        executable=scripts.keys(),
        hidden=[*skeleton.links, *(path for path, data in own.items() if data is None)],
        folders=[skeleton.site, *(folder for wheel in wheels for folder in wheel.entry.empty_folders)],
        symlinks=skeleton.links,
    )


def checked_requires(lock: Environment, found: Mapping[str, StoreEntry]) -> dict[str, list[str]]:
    """Compare the wheels with what was asked for, without starting an interpreter among them."""
    requires: dict[str, list[str]] = {}
    for name, pin in lock.pins.items():
        if not _same_version(found[name].version, pin.version):
            raise Untestable(f"asked for {name} {pin.version}, but {plain(found[name].version)} was installed")
        requires[name] = []
        for needed in _applying(found[name].requires, lock.python):
            requires[name].append(other := canonicalize_name(needed.name))
            if other in lock.held and not satisfies(lock.held[other], needed):
                raise Untestable(
                    f"{name} {pin.version} needs `{other}{needed.specifier}`, but --inherit holds "
                    f"{lock.held[other]}; --with can replace it"
                )
    return requires


def recipe_of(lock: Environment, folder: str, inherited: Inherited | None, index_flags: Sequence[str]) -> list[str]:
    """Shell commands that make the same venv in `folder`."""
    python = lock.python.request if inherited else str(lock.python)
    install = ["uv", "pip", "install", "--python", folder, "--no-deps", *index_flags]
    commands = [
        shlex.join(["uv", "venv", "--python", python, folder]),
        shlex.join([*install, *(pin.requirement for pin in lock.pins.values())]),
    ]
    if any(pin.sdist for pin in lock.pins.values()):
        commands[1] = f"NVIDIA_TENSORRT_DISABLE_INTERNAL_PIP=1 {commands[1]}"
    if inherited:
        target = Path(folder, site_of(lock.python), _LAYERING)
        commands.append(f"echo {shlex.quote(_layering(inherited))} > {shlex.quote(str(target))}")
    return list(map(plain, commands))


@functools.lru_cache(maxsize=512)
def _applying(lines: tuple[str, ...], python: Python) -> list[Requirement]:
    parsed = []
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            parsed.append(Requirement(line))
    return [needed for needed in parsed if not needed.marker or needed.marker.evaluate(python.markers)]


def _layering(inherited: Inherited) -> str:
    # --system-site-packages would reach the base interpreter, not a venv; addsitedir also runs its .pth files.
    return f"import site; list(map(site.addsitedir, {list(inherited.sites)!a}))"


def _same_version(installed: str, wanted: str) -> bool:
    try:
        got, asked = Version(installed), Version(wanted)
    except InvalidVersion:
        return False
    return got == asked or (not asked.local and Version(got.public) == asked)
