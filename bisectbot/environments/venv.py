"""Works out which files an environment's venv should hold, and checks that its wheels are the ones requested."""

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

_INHERIT_PTH = "zz_inherited.pth"
_FORBIDDEN_PATH_PARTS = {"", ".", "..", "__pycache__"}


@dataclass(frozen=True)
class Venv:
    """A venv that is ready to run in."""

    root: Path
    site: Path
    requires: Mapping[str, list[str]]
    """For each installed package, the names of the packages that it depends on."""
    origins: Mapping[str, Origin]
    interpreter: Path
    """The base interpreter, which `bin/python` links to."""

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"


def site_overrides(
    environment: Environment, inherited: Inherited | None, extra_files: Mapping[str, str]
) -> dict[str, bytes | None]:
    """The files to write into site-packages on top of the wheels. None means that a wheel's file is left out."""
    overrides: dict[str, bytes | None] = {}
    for overlay in environment.overlays:
        for path, blob in overlay.files.items():
            if _FORBIDDEN_PATH_PARTS.intersection(path.split("/")):
                raise Untestable(f"{quote(path)} is not a valid path for a source file")
            overrides[path] = overlay.read(blob) if blob else None
    overrides |= {path: text.encode() for path, text in extra_files.items()}
    if inherited:
        overrides[_INHERIT_PTH] = f"{_inherit_pth_line(inherited)}\n".encode()
    return overrides


def layout_of(
    root: Path, template: VenvTemplate, wheels: Sequence[LockedWheel], overrides: Mapping[str, bytes | None]
) -> Layout:
    scripts = {path: shebang(root) + body for wheel in wheels for path, body in wheel.entry.scripts.items()}
    replaced = {f"{template.site}/{path}": data for path, data in overrides.items() if data is not None}
    deleted = [f"{template.site}/{path}" for path, data in overrides.items() if data is None]
    return Layout(
        linked=[(wheel.folder / TREE, wheel.entry.files) for wheel in wheels],
        written=scripts | template.files_at(root) | replaced,
        executable=scripts.keys(),
        hidden=[*template.links, *deleted],
        folders=[template.site, *(folder for wheel in wheels for folder in wheel.entry.empty_folders)],
        symlinks=template.links,
    )


def checked_dependencies(environment: Environment, entries: Mapping[str, StoreEntry]) -> dict[str, list[str]]:
    """The names that each package depends on, read from its metadata so that none of its code runs.

    Raises `Untestable` if a wheel is not the pinned version, or if it conflicts with an inherited package.
    """
    dependencies: dict[str, list[str]] = {}
    for name, pin in environment.pins.items():
        entry = entries[name]
        if not _is_same_version(entry.version, pin.version):
            raise Untestable(f"asked for {name} {pin.version}, but {plain(entry.version)} was installed")
        dependencies[name] = []
        for requirement in _applicable_requirements(entry.requires, environment.python):
            dependency = canonicalize_name(requirement.name)
            dependencies[name].append(dependency)
            if dependency in environment.held and not satisfies(environment.held[dependency], requirement):
                raise Untestable(
                    f"{name} {pin.version} needs `{dependency}{requirement.specifier}`, but --inherit holds "
                    f"{environment.held[dependency]}; --with can replace it"
                )
    return dependencies


def commands_to_recreate(
    environment: Environment, folder: str, inherited: Inherited | None, source_flags: Sequence[str]
) -> list[str]:
    """Shell commands with which the user can make the same venv in `folder`."""
    python = environment.python.request if inherited else str(environment.python)
    requirements = [pin.requirement for pin in environment.pins.values()]
    install = shlex.join(["uv", "pip", "install", "--python", folder, "--no-deps", *source_flags, *requirements])
    if any(pin.sdist for pin in environment.pins.values()):
        install = f"NVIDIA_TENSORRT_DISABLE_INTERNAL_PIP=1 {install}"
    commands = [shlex.join(["uv", "venv", "--python", python, folder]), install]
    if inherited:
        pth_file = Path(folder, site_of(environment.python), _INHERIT_PTH)
        commands.append(f"echo {shlex.quote(_inherit_pth_line(inherited))} > {shlex.quote(str(pth_file))}")
    return list(map(plain, commands))


@functools.lru_cache(maxsize=512)
def _applicable_requirements(lines: tuple[str, ...], python: Python) -> list[Requirement]:
    """The valid requirements whose markers hold for this Python."""
    applicable = []
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(line)
            if not requirement.marker or requirement.marker.evaluate(python.markers):
                applicable.append(requirement)
    return applicable


def _inherit_pth_line(inherited: Inherited) -> str:
    """The line of a .pth file that makes the inherited interpreter's packages importable.

    `--system-site-packages` would not do: it reaches the base interpreter's packages, and never those of another venv.
    Unlike a plain path, `addsitedir` also runs the inherited .pth files.
    """
    return f"import site; list(map(site.addsitedir, {list(inherited.sites)!a}))"


def _is_same_version(installed: str, pinned: str) -> bool:
    """A pin without a local part accepts any: 2.8.0+cpu satisfies 2.8.0, but not 2.8.0+cu128."""
    try:
        actual, expected = Version(installed), Version(pinned)
    except InvalidVersion:
        return False
    return actual == expected or (not expected.local and Version(actual.public) == expected)
