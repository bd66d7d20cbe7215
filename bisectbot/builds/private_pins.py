"""Finds the dependencies that a wheel from PyTorch's index pins and that PyPI lacks, such as a nightly's triton."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from bisectbot.builds.pairing import Pairer, Pairing
from bisectbot.builds.requirements import is_held
from bisectbot.errors import Untestable
from bisectbot.index.catalog import Channel
from bisectbot.index.wheel import Wheel, best_file, nightly_date
from bisectbot.system.pythons import Python


def with_private_pins(pairing: Pairing, pairer: Pairer) -> tuple[Wheel, ...]:
    """Return the pairing's wheels and those dependencies.

    uv is given their URLs, so it needs no index but PyPI, and no other index can shadow a package.
    """
    wheels = {wheel.name: wheel for wheel in pairing.wheels}
    catalog, python = pairer.catalog, pairing.python
    for wheel in pairing.wheels:
        if wheel.source != "pytorch" or not wheel.variant:
            continue
        for requirement in filter(_is_pin, pairer.metadata.requires(wheel, python)):
            name, version = requirement.name, str(requirement.specifier).removeprefix("==")
            if name in wheels or name in pairing.replaced or pairer.needs.supplies(name):
                continue
            if _newest_match(requirement, catalog.folders_and_pypi(name), python):
                continue
            dependency = _newest_match(requirement, catalog.pytorch(name, _channel_of(wheel), wheel.variant), python)
            if not dependency and is_held(requirement):
                dependency = pairer.unlisted.pinned_triton(name, version, wheel.variant, python)
            if dependency:
                wheels[name] = catalog.as_served(dependency)
            elif "+" in version:  # PyPI allows no local versions, so uv could not find it either.
                raise Untestable(f"{wheel.name} {wheel.version} needs {name} {version}, which is gone")
    return tuple(wheels.values())


def _is_pin(requirement: Requirement) -> bool:
    # From 2.14, torch requires `triton~=3.x.0` instead of one exact version.
    return is_held(requirement) or any(part.operator == "~=" for part in requirement.specifier)


def _channel_of(wheel: Wheel) -> Channel:
    if wheel.candidate:
        return "test"
    return "nightly" if nightly_date(wheel.version) else "release"


def _newest_match(requirement: Requirement, files: Sequence[Wheel], python: Python) -> Wheel | None:
    wheels = [file for file in files if file.is_wheel and file.fits(python)]
    matching = [wheel for wheel in wheels if requirement.specifier.contains(wheel.version, prereleases=True)]
    newest = max((wheel.version for wheel in matching), default=None)
    return best_file([wheel for wheel in matching if wheel.version == newest], python)
