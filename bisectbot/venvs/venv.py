"""Installing a lock into a new venv, and checking the result."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from bisectbot.errors import MachineError, Untestable
from bisectbot.machine.pythons import Inherited
from bisectbot.timeline.needs import satisfies
from bisectbot.venvs.contents import Origin, origin_of
from bisectbot.venvs.lock import Lock
from bisectbot.venvs.overlay import Canvas
from bisectbot.venvs.uv import Uv
from bisectbot.words import plain


@dataclass(frozen=True)
class Venv:
    root: Path
    site: Path
    requires: Mapping[str, list[str]]
    """The names that each installed package depends on."""
    origins: Mapping[str, Origin]
    canvas: Canvas
    interpreter: Path
    """What `bin/python` linked to before any wheel was installed."""

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"


@dataclass(frozen=True)
class Installer:
    uv: Uv
    inherited: Inherited | None
    held: Mapping[str, str]
    """The inherited versions that count."""

    def install(self, lock: Lock, on_download: Callable[[str], None]) -> Venv:
        root = self.uv.work / lock.venv_key
        self.uv.run(["venv", "--clear", "--no-project", "--python", lock.python.request, str(root)])

        interpreter = (root / "bin" / "python").readlink()

        def on_line(line: str) -> None:
            if line.startswith("Downloading "):
                on_download(line.removeprefix("Downloading "))

        arguments = ["pip", "install", "--python", str(root), "--no-deps", "-r", "requirements.in"]
        requirements = [pin.requirement for pin in lock.pins.values()]
        self.uv.run([*arguments, *self.uv.index_flags, *lock.build_flags], requirements, on_line)
        site = _site(root, lock)
        found = {str(canonicalize_name(one.name)): one for one in distributions(path=[str(site)])}
        requires = self._check(found, lock)
        origins = {name: origin_of(found[name], site) for name in lock.pins}
        if self.inherited:
            (site / "zz_inherited.pth").write_text(_layering(self.inherited) + "\n")
        return Venv(root, site, requires, origins, Canvas(site, root / "lifted"), interpreter)

    def recipe(self, lock: Lock, folder: str) -> list[str]:
        """Shell commands that make the same venv in `folder`."""
        python = lock.python.request if self.inherited else str(lock.python)
        install = ["uv", "pip", "install", "--python", folder, "--no-deps", *self.uv.index_flags]
        commands = [
            shlex.join(["uv", "venv", "--python", python, folder]),
            shlex.join([*install, *(pin.requirement for pin in lock.pins.values())]),
        ]
        if any(pin.sdist for pin in lock.pins.values()):
            commands[1] = f"NVIDIA_TENSORRT_DISABLE_INTERNAL_PIP=1 {commands[1]}"
        if self.inherited:
            target = _site(Path(folder), lock) / "zz_inherited.pth"
            commands.append(f"echo {shlex.quote(_layering(self.inherited))} > {shlex.quote(str(target))}")
        return list(map(plain, commands))

    def _check(self, found: Mapping[str, Distribution], lock: Lock) -> dict[str, list[str]]:
        """Compare what is there with what was asked for, without starting the venv's interpreter."""
        requires: dict[str, list[str]] = {}
        for name, pin in lock.pins.items():
            if name not in found:
                raise MachineError(f"uv reported success, but {name} is not in the venv.")
            if not _same_version(found[name].version, pin.version):
                raise Untestable(f"asked for {name} {pin.version}, but {plain(found[name].version)} was installed")
            requires[name] = []
            for line in found[name].requires or ():
                try:
                    needed = Requirement(line)
                except InvalidRequirement:
                    continue
                if needed.marker and not needed.marker.evaluate(lock.python.markers):
                    continue
                requires[name].append(other := canonicalize_name(needed.name))
                if other in self.held and not satisfies(self.held[other], needed):
                    raise Untestable(
                        f"{name} {pin.version} needs `{other}{needed.specifier}`, but --inherit holds "
                        f"{self.held[other]}; --with can replace it"
                    )
        return requires


def _site(root: Path, lock: Lock) -> Path:
    return root / "lib" / f"python{lock.python}" / "site-packages"


def _layering(inherited: Inherited) -> str:
    # --system-site-packages would reach the base interpreter, not a venv; addsitedir also runs its .pth files.
    return f"import site; list(map(site.addsitedir, {list(inherited.sites)!a}))"


def _same_version(installed: str, wanted: str) -> bool:
    try:
        got, asked = Version(installed), Version(wanted)
    except InvalidVersion:
        return False
    return got == asked or (not asked.local and Version(got.public) == asked)
