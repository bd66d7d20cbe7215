"""The TensorRT for a build: a front end, bindings and libraries, at one version and for one CUDA major."""

import re
from collections.abc import Sequence
from datetime import datetime

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from bisectbot.errors import Untestable
from bisectbot.machine.pythons import Python
from bisectbot.timeline.builds import by_version, first_upload
from bisectbot.timeline.catalog import Catalog
from bisectbot.timeline.wheels import Wheel, best_file

TENSORRT = re.compile(r"tensorrt(?:-cu(\d{1,9}))?(-bindings|-libs)?")
# An sdist's build runs unconfined, and anyone may register a name such as tensorrt-cu99. These are NVIDIA's.
_MAY_BE_BUILT = frozenset({"tensorrt", "tensorrt-cu11", "tensorrt-cu12", "tensorrt-cu13"})


def choose_tensorrt(
    declared: Sequence[Requirement], cuda_major: int | None, built: datetime | None, python: Python, catalog: Catalog
) -> tuple[list[Wheel], list[str]]:
    """The files to install, front end first, and the names of parts that cannot be had as wheels.

    Bare `tensorrt` picks a CUDA major of its own, whatever torch uses, so it is a last resort.
    """
    named = [int(match[1]) for wanted in declared if (match := TENSORRT.fullmatch(wanted.name)) and match[1]]
    allowed = SpecifierSet(",".join(str(wanted.specifier) for wanted in declared))
    fronts = [f"tensorrt-cu{cuda_major or max(named, default=12)}", "tensorrt"]
    for front in fronts:
        parts = (f"{front}-bindings", f"{front}-libs")
        offers, *of_parts = map(by_version, catalog.anywhere([front, *parts]))
        version = _version(offers, allowed, built)
        files = [file for file in offers[version] if file.tags or front in _MAY_BE_BUILT] if version else []
        chosen = best_file(files, python)
        if version and chosen and (front != "tensorrt" or chosen.tags or version.major < 10):
            break
    else:
        raise Untestable(f"no {fronts[0]} matches `{allowed}`")
    files, lacking = [chosen], []
    for part, offers in zip(parts, of_parts, strict=True):
        # A front end's post-release may have been published without new parts.
        kin = [one for one in offers if one.release == version.release and one <= version]
        found = best_file(offers[max(kin)], python) if kin else None
        if found and found.tags:  # The -libs sdist is a stub that downloads gigabytes as it builds.
            files.append(found)
        elif kin or any(wanted.name == part for wanted in declared):
            lacking.append(part)
    return files, lacking


def _version(offers: dict[Version, list[Wheel]], allowed: SpecifierSet, built: datetime | None) -> Version | None:
    versions = sorted(allowed.filter(one for one, files in offers.items() if not files[0].yanked))
    if not versions:
        return None
    existed = [one for one in versions if not built or (first_upload(offers[one]) or built) <= built]
    base = existed[-1] if existed else versions[0]
    # Post-releases mend packaging alone, and some of the originals no longer install.
    return max(one for one in versions if one.release == base.release)
