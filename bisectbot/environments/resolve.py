"""From a pairing to a lock. What is not in the stack resolves as of the build's day."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, time
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from bisectbot.builds.pairing import Pairer, Pairing
from bisectbot.builds.private_pins import with_private_pins
from bisectbot.builds.requirements import is_held, third_party_project
from bisectbot.builds.tensorrt import family_of
from bisectbot.environments.environment import Environment, Pin, wheels_only
from bisectbot.environments.uv import Uv, UvRefused
from bisectbot.errors import Untestable
from bisectbot.index.wheel import Wheel
from bisectbot.stacks import TORCH, same_import_name, stack_for
from bisectbot.system.pythons import Python
from bisectbot.text import listing

_HINTED = re.compile(r"^hint: [^`\n]*`([a-z0-9-]+)`|for `([a-z0-9-]+)`", re.MULTILINE)
_MAX_EXEMPTIONS = 6


@dataclass
class Resolver:
    uv: Uv
    pairer: Pairer
    _listed: dict[str, bool] = field(default_factory=dict)

    def lock(self, pairing: Pairing) -> Environment:
        if pairing.obstacle:
            raise Untestable(pairing.obstacle)
        wheels = with_private_pins(pairing, self.pairer)
        chosen = {wheel.name: _pin(wheel) for wheel in wheels}
        needs, stacks = self.pairer.needs, self.pairer.stacks
        present = [stack_for(stacks, name) for name in dict.fromkeys([*chosen, *needs.inherited]) if name in stacks]
        undeclared = sorted({name for stack in present for name in stack.undeclared if self._is_listed(name)})
        # Beside tensorrt-cu12, bare `tensorrt` is installed but not resolved: it may depend on tensorrt-cu13.
        bare = {family.name for name in chosen if (family := family_of(name, stacks)) and f"{family.name}-cu" in name}
        lines = [self._line(pin, pairing) for pin in chosen.values() if pin.name not in bare]
        lines += [str(one) for one in needs.requirements if one.name not in chosen]
        request = _Request(self.uv, pairing.python, [*lines, *undeclared], [*needs.inherited, *pairing.replaced])
        request.sdists = [name for name, pin in chosen.items() if pin.sdist]
        request.stamps = {name: pin.stamp for name, pin in chosen.items()}
        request.excluded += [*sorted(bare), *same_import_name(stacks, pairing.lead.name)]

        resolved, notes = self._as_of(request, pairing, {*chosen, *self._held_closure(pairing.python)})
        pins = {one.name: chosen.get(one.name) or self._loose_pin(one) for one in resolved}
        pins |= {name: chosen[name] for name in bare & chosen.keys()}
        torch = [TORCH] if TORCH in pins or (TORCH in needs.inherited and self.pairer.stack.index != "pypi") else []
        companions = [
            one for name in self.pairer.stack.companions if name in chosen for one in stacks[name].imports[:1]
        ]
        modules = dict.fromkeys([*torch, *self.pairer.stack.imports[:1], *companions])
        return Environment(pairing.python, pins, tuple(modules), tuple(notes), held=needs.inherited)

    def provider_of(self, module: str, lock: Environment) -> str | None:
        """The third-party project that has this module, unless the lock holds that already."""
        pairer = self.pairer
        project = third_party_project(module, pairer.stack, pairer.stacks, pairer.catalog, pairer.metadata)
        return None if project in lock.pins or project in lock.held else project

    def with_project(self, lock: Environment, pairing: Pairing, project: str) -> Environment:
        """One more project and what it needs, as of the build's day. Nothing that the lock has may move."""
        stacks = self.pairer.stacks
        chosen = {project: _pin(self.pairer.companion_for(pairing, project))} if project in stacks else {}
        lines = [self._line(pin, pairing) for pin in chosen.values()] or [project]
        paired = [name for name, pin in lock.pins.items() if pin.url or pin.sdist or name in stacks]
        excluded = [*paired, *lock.held, *same_import_name(stacks, pairing.lead.name)]
        request = _Request(self.uv, lock.python, lines, excluded)
        request.constraints = [pin.requirement for name, pin in lock.pins.items() if name not in paired]
        request.stamps = {name: pin.stamp for name, pin in chosen.items()}
        resolved, _ = self._as_of(request, pairing, {*chosen, *lock.pins})
        added = {wanted.name: chosen.get(wanted.name) or self._loose_pin(wanted) for wanted in resolved}
        return replace(lock, pins={**added, **lock.pins})

    def _is_listed(self, name: str) -> bool:
        if name not in self._listed:
            self._listed[name] = self.pairer.catalog.has(name)
        return self._listed[name]

    def _line(self, pin: Pin, pairing: Pairing) -> str:
        needs = self.pairer.needs
        extras = {extra for wanted in needs.of(pin.name) for extra in wanted.extras}
        extras |= set(stack_for(self.pairer.stacks, pin.name).extras)
        extras |= needs.lead_extras if pin.name == pairing.lead.name else set()
        return pin.requirement.replace(pin.name, f"{pin.name}[{','.join(sorted(extras))}]" if extras else pin.name, 1)

    def _loose_pin(self, resolved: Requirement) -> Pin:
        if not resolved.url:
            version = next(iter(resolved.specifier)).version
            local = [file for file in self.pairer.catalog.folders(resolved.name) if str(file.version) == version]
            return Pin(resolved.name, version, stamp=" ".join(_stamp(file.url) for file in local))
        filename = unquote(urlsplit(resolved.url).path.rpartition("/")[2])
        try:
            return Pin(resolved.name, str(parse_wheel_filename(filename)[1]), resolved.url, stamp=_stamp(resolved.url))
        except ValueError:
            raise Untestable(f"{resolved.name} is given as a URL that is not a wheel's") from None

    def _held_closure(self, python: Python) -> set[str]:
        """Held packages and all that they need: they may be newer than any build."""
        needs, stacks = self.pairer.needs, self.pairer.stacks
        held = [wanted for wanted in filter(is_held, needs.requirements) if not family_of(wanted.name, stacks)]
        try:
            needed = _Request(self.uv, python, list(map(str, held)), list(needs.inherited)).resolve() if held else []
        except UvRefused:
            needed = []  # A torch that PyPI lacks, say. What it needs is then exempted as uv asks for it.
        return {one.name for one in (*held, *needed)}

    def _as_of(self, request: "_Request", pairing: Pairing, exempt: set[str]) -> tuple[list[Requirement], list[str]]:
        if pairing.built is None:
            return request.resolve(), []
        cutoff = datetime.combine(pairing.built.date(), time(23, 59, 59), UTC)
        later: set[str] = set()
        undated = None
        for _ in range(_MAX_EXEMPTIONS):
            try:
                resolved = request.resolve(cutoff, exempt | later)
            except UvRefused as refusal:
                undated = undated or request.resolve()  # If this fails too, the date is not to blame.
                hinted = {name for pair in _HINTED.findall(refusal.output) for name in pair}
                if not (more := (hinted & {one.name for one in undated}) - exempt - later):
                    break
                later |= more
            else:
                note = f"Nothing as old as some builds would do for {listing(sorted(later))}" if later else ""
                return resolved, [f"{note}, so they got the newest version."] if note else []
        assert undated
        return undated, [
            "Some builds' other packages could not be resolved as of the build's date, and are today's. "
            "An index that gives no upload times has this effect."
        ]


@dataclass
class _Request:
    uv: Uv
    python: Python
    lines: Sequence[str]
    excluded: list[str]
    sdists: list[str] = field(default_factory=list)
    stamps: dict[str, str] = field(default_factory=dict)
    constraints: list[str] = field(default_factory=list)

    def resolve(self, cutoff: datetime | None = None, exempt: Collection[str] = ()) -> list[Requirement]:
        arguments = ["pip", "compile", "requirements.in", "-o", "out.txt", "--python", self.python.request]
        arguments += ["--no-header", "--no-annotate", *self.uv.source_flags, *wheels_only(self.sdists)]
        arguments += ["--excludes", "excludes.txt"] if self.excluded else []
        arguments += ["--constraints", "constraints.txt"] if self.constraints else []
        if cutoff:
            arguments += ["--exclude-newer", cutoff.isoformat()]
            arguments += [f"--exclude-newer-package={name}=false" for name in sorted(exempt)]

        def ask_uv() -> list[Requirement]:
            output = self.uv.run(arguments, self.lines, excludes=self.excluded, constraints=self.constraints)
            return [Requirement(line) for line in output.splitlines() if line.strip()]

        question = [arguments, self.lines, sorted(self.excluded), sorted(self.stamps.items()), self.python.version]
        question += self.constraints
        return self.uv.resolutions.answer(question, self.stamps, ask_uv)


def unresolved_environment(pairing: Pairing) -> Environment:
    """The pairing's own wheels, which are most of a download, without asking uv for the rest."""
    return Environment(pairing.python, {wheel.name: _pin(wheel) for wheel in pairing.wheels}, ())


def _pin(wheel: Wheel) -> Pin:
    url = None if wheel.source == "pypi" else wheel.url
    stamp = _stamp(wheel.url) or (f"{wheel.filename} {wheel.uploaded}" if wheel.uploaded else wheel.filename)
    return Pin(wheel.name, str(wheel.version), url, not wheel.tags, stamp)


def _stamp(url: str) -> str:
    if not url.startswith("file:"):
        return ""
    status = Path(unquote(urlsplit(url).path)).stat()
    return f"{status.st_size} {status.st_mtime_ns}"
