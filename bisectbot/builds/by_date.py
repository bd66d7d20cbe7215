"""The timeline of --by-date, whose builds are moments: each stands for what `pip install` gave at that time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from packaging.version import Version

from bisectbot.builds.build import Build, by_version, end_of_day, first_upload
from bisectbot.builds.pairing import Pairer, Pairing
from bisectbot.builds.points import parse_point
from bisectbot.builds.repro_requirements import pins_one_version
from bisectbot.builds.tensorrt import family_of
from bisectbot.errors import InputError, Untestable
from bisectbot.index.catalog import Catalog
from bisectbot.index.wheel import Wheel, matching
from bisectbot.stacks import TORCH
from bisectbot.system.memo import in_parallel
from bisectbot.system.pythons import Python


def is_date(text: str | None) -> bool:
    return bool(text and (point := parse_point(text)).day and not point.version)


def moment_of(text: str) -> datetime:
    """A date means the end of that day, in UTC."""
    point = parse_point(text)
    if not point.day or point.version:
        raise InputError(f"--by-date takes dates such as 2025-08-20, and {text!r} is none.")
    if point.day > datetime.now(UTC).date() + timedelta(days=1):
        raise InputError(f"The point {text!r} is in the future.")
    return point.moment or end_of_day(point.day)


def build_at(moment: datetime, builds: Sequence[Build], pairer: Pairer) -> Build:
    """Its version and wheels are those of the lead's newest allowed release at that moment, or else of its first."""
    needs = pairer.needs
    allowed = [build for build in builds if all(matching(build.wheels, wanted.specifier) for wanted in needs.on_lead)]
    if not any(map(pins_one_version, needs.on_lead)):
        visible = [build for build in allowed if build.wheels and not build.hidden]
        allowed = [build for build in visible if not build.nightly] or visible or allowed
    if not allowed:
        raise InputError(f"Nothing matches the requirement {' and '.join(map(str, needs.on_lead))}.")
    published = [build for build in allowed if not build.built or build.built < moment]
    newest_first = published[::-1] or allowed[:1]
    usable = (build for build in newest_first if not pairer.stack.tensorrt or _can_be_paired(build, pairer))
    return replace(next(usable, newest_first[0]), moment=moment)


def _can_be_paired(build: Build, pairer: Pairer) -> bool:
    try:
        return bool(next(pairer.pairings(build)))
    except Untestable:
        return False


def pairing_at(build: Build, pairer: Pairer) -> Pairing:
    """uv chooses the versions. Only a held torch and Torch-TensorRT are paired, as they need more than PyPI."""
    stack, needs = pairer.stack, pairer.needs
    if not stack.tensorrt and not (stack.lead == TORCH and any(map(pins_one_version, needs.on_lead))):
        wheel = min(build.wheels, key=lambda wheel: wheel.source == "pytorch")
        return Pairing((wheel,), pairer.pythons[0], None, build.moment, moment=build.moment, lead_is_chosen=False)
    pairing = next(pairer.pairings(build))

    def is_tied_to_torch(wheel: Wheel) -> bool:
        if wheel.name in (stack.lead, TORCH) or family_of(wheel.name, pairer.stacks):
            return True
        on_torch = pairer.metadata.range_for(TORCH, wheel, pairing.python) or ()
        return any(map(pins_one_version, needs.of(wheel.name))) or any(part.operator == "==" for part in on_torch)

    wheels = tuple(filter(is_tied_to_torch, pairing.wheels))
    return replace(pairing, wheels=wheels, built=build.moment, moment=build.moment)


def moments_of_change(
    earlier: Mapping[str, str], later: Mapping[str, str], catalog: Catalog, python: Python
) -> list[datetime]:
    """The second after each release that leads from one resolution's versions to the other's. Nothing is resolved."""

    def moments(name: str) -> Iterator[datetime]:
        low, high = Version(earlier.get(name, "0.dev0")), Version(later[name])
        files = [file for file in catalog.pypi(name) if file.is_wheel and file.fits(python) and not file.yanked]
        for version in {file.version for file in files if low < file.version <= high}:
            if not version.is_prerelease or low.is_prerelease or high.is_prerelease:
                uploads = [file.uploaded for file in files if file.version == version and file.uploaded]
                yield from (upload.replace(microsecond=0) + timedelta(seconds=1) for upload in sorted(uploads)[:1])

    changed = [name for name in later if later[name] != earlier.get(name)]
    return sorted({moment for found in in_parallel(lambda name: list(moments(name)), changed) for moment in found})


def passed_over(
    start: datetime, end: datetime, versions: Mapping[str, str], catalog: Catalog
) -> tuple[list[str], list[str]]:
    """The releases from that time which pip may have taken: those yanked since, and newer ones that have no wheel."""
    yanked, only_source = [], []
    for name, files in zip(versions, in_parallel(catalog.pypi, list(versions)), strict=True):
        for version, found in by_version(files).items():
            if (uploaded := first_upload(found)) and start <= uploaded < end and not version.is_prerelease:
                if found[0].yanked:
                    yanked.append(f"{name}=={version}")
                elif version > Version(versions[name]) and not any(file.is_wheel for file in found):
                    only_source.append(f"{name}=={version}")
    return sorted(yanked), sorted(only_source)


def require_upload_times(names: Sequence[str], catalog: Catalog) -> None:
    for name, files in zip(names, in_parallel(catalog.pypi, names), strict=True):
        if files and not any(file.uploaded for file in files):
            raise InputError(
                f"A search by date needs upload times, and the index gives none for {name}. "
                "Name PyPI, or a mirror that keeps them, with --pypi-url."
            )
