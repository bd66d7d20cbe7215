"""What a wheel from PyTorch's index pins and PyPI lacks, such as a nightly's triton."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from bisectbot.errors import Untestable
from bisectbot.machine.pythons import Python
from bisectbot.timeline.catalog import Channel
from bisectbot.timeline.needs import is_held
from bisectbot.timeline.pairing import Pairer, Pairing
from bisectbot.timeline.wheels import Wheel, best_file, nightly_date


def with_private_pins(pairing: Pairing, pairer: Pairer) -> tuple[Wheel, ...]:
    """Naming these by URL lets uv use PyPI alone, so that no other index can shadow a package."""
    wheels, catalog, python = {wheel.name: wheel for wheel in pairing.wheels}, pairer.catalog, pairing.python
    for wheel in pairing.wheels:
        if wheel.source != "pytorch" or not wheel.variant:
            continue
        for needed in filter(is_held, pairer.metadata.requires(wheel, python)):
            name, pin = needed.name, str(needed.specifier).removeprefix("==")
            if name in (*wheels, *pairing.replaced) or pairer.needs.supplies(name):
                continue
            if _matching(needed, [*catalog.folders(name), *catalog.pypi(name)], python):
                continue
            channel: Channel = "test" if wheel.candidate else "nightly" if nightly_date(wheel.version) else "release"
            listed = catalog.pytorch(name, channel, wheel.variant)
            if found := _matching(needed, listed, python) or pairer.delisted.pinned(name, pin, wheel.variant, python):
                wheels[name] = catalog.as_served(found)
            elif "+" in pin:
                raise Untestable(f"{wheel.name} {wheel.version} needs {name} {pin}, which is gone")
    return tuple(wheels.values())


def _matching(needed: Requirement, files: Sequence[Wheel], python: Python) -> Wheel | None:
    return best_file([one for one in files if one.tags and needed.specifier.contains(one.version, True)], python)
