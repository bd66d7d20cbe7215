"""What a wheel from PyTorch's index pins and PyPI lacks, such as a nightly's triton."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from bisectbot.builds.pairing import Pairer, Pairing
from bisectbot.builds.requirements import is_held
from bisectbot.errors import Untestable
from bisectbot.index.catalog import Channel
from bisectbot.index.wheel import Wheel, best_file, nightly_date
from bisectbot.system.pythons import Python


def with_private_pins(pairing: Pairing, pairer: Pairer) -> tuple[Wheel, ...]:
    """Naming these by URL lets uv use PyPI alone, so that no other index can shadow a package."""
    wheels, catalog, python = {wheel.name: wheel for wheel in pairing.wheels}, pairer.catalog, pairing.python
    for wheel in pairing.wheels:
        if wheel.source != "pytorch" or not wheel.variant:
            continue
        for needed in filter(_is_pin, pairer.metadata.requires(wheel, python)):
            name, pin = needed.name, str(needed.specifier).removeprefix("==")
            if name in (*wheels, *pairing.replaced) or pairer.needs.supplies(name):
                continue
            if _matching(needed, [*catalog.folders(name), *catalog.pypi(name)], python):
                continue
            channel: Channel = "test" if wheel.candidate else "nightly" if nightly_date(wheel.version) else "release"
            listed = catalog.pytorch(name, channel, wheel.variant)
            found = _matching(needed, listed, python)
            if not found and is_held(needed):
                found = pairer.delisted.pinned(name, pin, wheel.variant, python)
            if found:
                wheels[name] = catalog.as_served(found)
            elif "+" in pin:
                raise Untestable(f"{wheel.name} {wheel.version} needs {name} {pin}, which is gone")
    return tuple(wheels.values())


def _is_pin(needed: Requirement) -> bool:
    """From 2.14, torch asks for `triton~=3.x.0`, and no longer for one version."""
    return is_held(needed) or any(part.operator == "~=" for part in needed.specifier)


def _matching(needed: Requirement, files: Sequence[Wheel], python: Python) -> Wheel | None:
    usable = [
        file for file in files if file.tags and file.fits(python) and needed.specifier.contains(file.version, True)
    ]
    newest = max((file.version for file in usable), default=None)
    return best_file([file for file in usable if file.version == newest], python)
