"""Resolves a pairing of wheels into a complete environment."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from bisectbot.builds.pairing import Pairer, Pairing, with_private_pins
from bisectbot.builds.repro_requirements import is_held, third_party_project
from bisectbot.builds.tensorrt import family_of
from bisectbot.environments.cutoffs import DatedResolver
from bisectbot.environments.environment import Environment, Pin
from bisectbot.environments.uv import Uv
from bisectbot.environments.uv_compile import ResolveRequest
from bisectbot.errors import Untestable
from bisectbot.index.metadata import Metadata
from bisectbot.index.wheel import Wheel, nightly_date
from bisectbot.stacks import TORCH, same_import_name, stack_for
from bisectbot.system.memo import Memo
from bisectbot.text import listing


class Resolver:
    def __init__(self, uv: Uv, pairer: Pairer) -> None:
        self._dated, self._pairer = DatedResolver(uv, pairer), pairer
        self._is_listed: Memo[str, bool] = Memo(pairer.catalog.has)
        self._dependency_pin = Memo(self._pin_for_dependency)

    def resolve(self, pairing: Pairing) -> Environment:
        """Resolve the pairing's wheels together with the repro's requirements. Raises `Untestable`."""
        if pairing.obstacle:
            raise Untestable(pairing.obstacle)
        requirements, stacks = self._pairer.needs, self._pairer.stacks
        chosen = {
            wheel.name: pin_for_wheel(wheel, self._pairer.metadata)
            for wheel in (with_private_pins(pairing, self._pairer) if pairing.lead_is_chosen else ())
        }
        bare_tensorrt = self._bare_tensorrt_names(chosen)
        lines = [self._requirement_line(pin, pairing) for pin in chosen.values() if pin.name not in bare_tensorrt]
        lines += [str(requirement) for requirement in requirements.requirements if requirement.name not in chosen]
        left_to_uv = self._stack_packages_left_to_uv(pairing, chosen)
        lines += map(str, left_to_uv)
        lines += self._undeclared_dependencies([*chosen, *requirements.inherited, *(each.name for each in left_to_uv)])
        excluded = [*requirements.inherited, *pairing.replaced, *sorted(bare_tensorrt)]
        excluded += same_import_name(stacks, pairing.lead.name)
        request = ResolveRequest(
            pairing.python,
            lines,
            excluded,
            sdists=[name for name, pin in chosen.items() if pin.sdist],
            stamps={name: pin.stamp for name, pin in chosen.items()},
            constraints=list(map(str, requirements.constraints)),
        )
        if pairing.moment:
            resolved, notes = self._dated.at_moment(request, pairing, pairing.moment, chosen), list[str]()
        else:
            exempt = {*chosen, *self._dated.held_with_dependencies(pairing.python)}
            resolved, notes = self._dated.as_of_build(request, pairing, exempt)
        pins = self._pins(resolved, chosen) | {name: chosen[name] for name in bare_tensorrt & chosen.keys()}
        modules = self._modules_to_import(pins, chosen)
        notes += self._prerelease_notes(pins, pairing)
        return Environment(pairing.python, pins, modules, tuple(notes), held=requirements.inherited)

    def provider_of(self, module: str, environment: Environment) -> str | None:
        """The third-party project that provides this module, or None if the environment already has that project."""
        pairer = self._pairer
        project = third_party_project(module, pairer.stack, pairer.stacks, pairer.catalog, pairer.metadata)
        return None if project in environment.pins or project in environment.held else project

    def add_project(self, environment: Environment, pairing: Pairing, project: str) -> Environment:
        """Add a project and its dependencies, as of the build's day, without changing any version already pinned."""
        stacks = self._pairer.stacks
        if project in stacks:
            companion = pin_for_wheel(self._pairer.companion_for(pairing, project), self._pairer.metadata)
            chosen, line = {project: companion}, self._requirement_line(companion, pairing)
        else:
            chosen, line = {}, project
        paired = self._paired(environment)
        request = ResolveRequest(
            environment.python,
            [line],
            excluded=[*paired, *environment.held, *same_import_name(stacks, pairing.lead.name)],
            stamps={name: pin.stamp for name, pin in chosen.items()},
            constraints=[pin.requirement for name, pin in environment.pins.items() if name not in paired],
        )
        resolved, _ = self._dated.as_of_build(request, pairing, exempt={*chosen, *environment.pins})
        return replace(environment, pins={**self._pins(resolved, chosen), **environment.pins})

    def replace_package(
        self, environment: Environment, pairing: Pairing, wheel: Wheel, at_most: Mapping[str, str]
    ) -> Environment:
        """Replace one package, whatever the others require of it. Only what it demands moves, and up to `at_most`."""
        built = max(filter(None, [wheel.built, pairing.built]), default=None)
        pairing = replace(pairing, wheels=(wheel,), built=built, moment=None)
        wheels = with_private_pins(pairing, self._pairer)
        chosen = {each.name: pin_for_wheel(each, self._pairer.metadata) for each in wheels}
        held = [wanted.name for wanted in self._pairer.needs.requirements if is_held(wanted)]
        fixed = [name for name in (*self._paired(environment), *held) if name not in chosen]
        request = ResolveRequest(
            environment.python,
            [pin.requirement for pin in chosen.values()],
            excluded=[*fixed, *environment.held],
            stamps={name: pin.stamp for name, pin in chosen.items()},
            constraints=[
                f"{name}<={Version(version).public}" for name, version in at_most.items() if name not in chosen
            ],
            preferred=[pin.requirement for name, pin in environment.pins.items() if not pin.url],
        )
        resolved, _ = self._dated.as_of_build(
            request, pairing, {*chosen, *self._dated.held_with_dependencies(pairing.python)}
        )
        moved = [
            pin for pin in self._pins(resolved, chosen).values() if pin.version != environment.versions.get(pin.name)
        ]
        return replace(environment, pins={**environment.pins, **{pin.name: pin for pin in moved}})

    def _paired(self, environment: Environment) -> list[str]:
        return [name for name, pin in environment.pins.items() if pin.url or pin.sdist or name in self._pairer.stacks]

    def _stack_packages_left_to_uv(self, pairing: Pairing, chosen: Collection[str]) -> list[Requirement]:
        """With --by-date, the lead and other stacks' packages may be unpaired. They still need their extras."""
        needs, stacks = self._pairer.needs, self._pairer.stacks
        names = [pairing.lead.name, *(wanted.name for wanted in needs.requirements if not wanted.marker)]
        extras = {
            name: ",".join(stack_for(stacks, name).extras) for name in names if name in stacks or name == names[0]
        }
        wanted = [*needs.on_lead, *(Requirement(f"{name}[{extra}]") for name, extra in extras.items())]
        return [each for each in wanted if pairing.moment and each.name not in chosen]

    def _prerelease_notes(self, pins: Mapping[str, Pin], pairing: Pairing) -> list[str]:
        needs = self._pairer.needs
        asked_for = {
            wanted.name
            for wanted in (*needs.requirements, *needs.on_lead)
            if wanted.url or wanted.specifier.prereleases
        }
        asked_for |= {pairing.lead.name} if pairing.lead_is_chosen else set()
        versions = {name: Version(pin.version) for name, pin in pins.items() if name not in asked_for}
        names = [
            f"{name} {version}"
            for name, version in versions.items()
            if version.is_prerelease and not nightly_date(version)
        ]
        return [f"A pre-release was installed that the repro does not ask for: {listing(names)}."] if names else []

    def _bare_tensorrt_names(self, chosen: Collection[str]) -> set[str]:
        """`tensorrt` is kept from uv when `tensorrt-cu12` is chosen, because it may depend on `tensorrt-cu13`."""
        families = {name: family_of(name, self._pairer.stacks) for name in chosen}
        return {family.name for name, family in families.items() if family and f"{family.name}-cu" in name}

    def _undeclared_dependencies(self, packages: Collection[str]) -> list[str]:
        """What the stack files say that these packages need but do not declare, as far as an index has it."""
        stacks = self._pairer.stacks
        names = {name for package in packages if package in stacks for name in stack_for(stacks, package).undeclared}
        return [name for name in sorted(names) if self._is_listed(name)]

    def _requirement_line(self, pin: Pin, pairing: Pairing) -> str:
        """The pin as a requirement, with every extra that the repro or the stack file asks for."""
        requirements = self._pairer.needs
        extras = {extra for requirement in requirements.of(pin.name) for extra in requirement.extras}
        extras.update(stack_for(self._pairer.stacks, pin.name).extras)
        if pin.name == pairing.lead.name:
            extras.update(extra for requirement in requirements.on_lead for extra in requirement.extras)
        if not extras:
            return pin.requirement
        return pin.requirement.replace(pin.name, f"{pin.name}[{','.join(sorted(extras))}]", 1)

    def _modules_to_import(self, pins: Collection[str], chosen: Collection[str]) -> tuple[str, ...]:
        """The modules that show that an environment works: torch, then the lead package, then its companions."""
        pairer = self._pairer
        modules = []
        if TORCH in pins or (TORCH in pairer.needs.inherited and pairer.stack.index != "pypi"):
            modules.append(TORCH)
        modules += pairer.stack.imports[:1]
        for companion in pairer.stack.companions:
            if companion in chosen:
                modules += pairer.stacks[companion].imports[:1]
        return tuple(dict.fromkeys(modules))

    def _pins(self, resolved: list[Requirement], chosen: Mapping[str, Pin]) -> dict[str, Pin]:
        dependencies = self._dependency_pin.each(package for package in resolved if package.name not in chosen)
        pins = {**chosen, **{pin.name: pin for pin in dependencies}}
        return {package.name: pins[package.name] for package in resolved}

    def _pin_for_dependency(self, resolved: Requirement) -> Pin:
        """The pin for a package whose version uv chose."""
        if not resolved.url:
            version = next(iter(resolved.specifier)).version
            files = [
                file for file in self._pairer.catalog.folders_and_pypi(resolved.name) if str(file.version) == version
            ]
            stamps = (_local_stamp(file.url) or self._pairer.metadata.new_hash(file) for file in files)
            return Pin(resolved.name, version, stamp=" ".join(filter(None, stamps)))
        filename = unquote(urlsplit(resolved.url).path.rpartition("/")[2])
        try:
            version = str(parse_wheel_filename(filename)[1])
        except ValueError:
            raise Untestable(f"the URL given for {resolved.name} is not that of a wheel") from None
        return Pin(resolved.name, version, resolved.url, stamp=_local_stamp(resolved.url))


def pin_for_wheel(wheel: Wheel, metadata: Metadata) -> Pin:
    url = None if wheel.source == "pypi" else wheel.url
    index_stamp = f"{wheel.filename} {wheel.uploaded}" if wheel.uploaded else wheel.filename
    if new_hash := metadata.new_hash(wheel):  # A hash in every stamp would change the keys of runs already stored.
        index_stamp += f" {new_hash}"
    return Pin(wheel.name, str(wheel.version), url, sdist=not wheel.tags, stamp=_local_stamp(wheel.url) or index_stamp)


def _local_stamp(url: str) -> str:
    """The size and mtime of a local file. It is empty for any other URL."""
    if not url.startswith("file:"):
        return ""
    status = Path(unquote(urlsplit(url).path)).stat()
    return f"{status.st_size} {status.st_mtime_ns}"
