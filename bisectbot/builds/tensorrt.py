"""The TensorRT for a build: a front end, bindings and libraries, at one version and for one CUDA major."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from bisectbot.builds.build import by_version, first_upload
from bisectbot.errors import Untestable
from bisectbot.index.catalog import Catalog
from bisectbot.index.wheel import Wheel, best_file
from bisectbot.stacks import Stacks
from bisectbot.system.pythons import Python


@dataclass(frozen=True)
class Family:
    """Standard TensorRT or TensorRT-RTX. Both publish NAME, NAME-cuNN, and the latter's -bindings and -libs."""

    name: str
    front_ends: frozenset[str]
    """The projects whose sdist may be built. A build runs unconfined, and anyone may register tensorrt-cu99."""

    def match(self, project: str) -> re.Match[str] | None:
        """Group 1 is the CUDA major."""
        return re.fullmatch(rf"{self.name}(?:-cu(\d{{1,9}}))?(?:-bindings|-libs)?", project)


def families(stacks: Stacks) -> list[Family]:
    front_ends: dict[str, set[str]] = {}
    for stack in stacks.values():
        if stack.tensorrt:
            front_ends.setdefault(stack.tensorrt, set()).update(stack.tensorrt_front_ends)
    return [Family(name, frozenset(front_ends[name])) for name in sorted(front_ends)]


def family_of(project: str, stacks: Stacks) -> Family | None:
    return next((family for family in families(stacks) if family.match(project)), None)


def choose_tensorrt(
    family: Family,
    declared: Sequence[Requirement],
    cuda_major: int | None,
    built: datetime | None,
    python: Python,
    catalog: Catalog,
) -> tuple[list[Wheel], list[str]]:
    """The files to install, front end first, and the names of parts that cannot be had as wheels."""
    named = [int(match[1]) for wanted in declared if (match := family.match(wanted.name)) and match[1]]
    allowed = SpecifierSet(",".join(str(wanted.specifier) for wanted in declared))
    front = _front_end(family, cuda_major or max(named, default=12), allowed, built, python, catalog)
    files, lacking = [front], []
    parts = (f"{front.name}-bindings", f"{front.name}-libs")
    for part, offers in zip(parts, map(by_version, catalog.anywhere(parts)), strict=True):
        same_release = _same_release(offers, front.public)
        found = best_file(same_release, python)
        if found and found.tags:  # The -libs sdist is a stub that downloads gigabytes as it builds.
            files.append(found)
        elif same_release or any(wanted.name == part for wanted in declared):
            lacking.append(part)
    # Torch-TensorRT reads this distribution's version. It is installed without the CUDA major that it depends on.
    if front.name != family.name and any(wanted.name == family.name for wanted in declared):
        (bare,) = map(by_version, catalog.anywhere([family.name]))
        files += filter(None, [_installable(family, _same_release(bare, front.public), python)])
    return files, lacking


def _front_end(
    family: Family, cuda_major: int, allowed: SpecifierSet, built: datetime | None, python: Python, catalog: Catalog
) -> Wheel:
    def choose(project: str) -> Wheel | None:
        (offers,) = map(by_version, catalog.anywhere([project]))
        version = _version(offers, allowed, built)
        return _installable(family, offers[version], python) if version else None

    wanted = f"{family.name}-cu{cuda_major}"
    if front := choose(wanted):
        return front
    # Old versions have only the bare project. In later ones it picks a CUDA major of its own, whatever torch uses.
    if bare := choose(family.name):
        by_cuda = catalog.anywhere(sorted(family.front_ends - {family.name}))
        if not any(file.version.release == bare.version.release for files in by_cuda for file in files):
            return bare
    raise Untestable(f"no {wanted} matches `{allowed}`")


def _installable(family: Family, files: Sequence[Wheel], python: Python) -> Wheel | None:
    return best_file([file for file in files if file.tags or file.name in family.front_ends], python)


def _same_release(offers: Mapping[Version, list[Wheel]], version: Version) -> list[Wheel]:
    """A front end's post-release may have been published without new parts."""
    versions = [other for other in offers if other.release == version.release and other <= version]
    return offers[max(versions)] if versions else []


def _version(offers: Mapping[Version, list[Wheel]], allowed: SpecifierSet, built: datetime | None) -> Version | None:
    versions = sorted(allowed.filter(version for version, files in offers.items() if not files[0].yanked))
    if not versions:
        return None
    existed = [version for version in versions if not built or (first_upload(offers[version]) or built) <= built]
    base = existed[-1] if existed else versions[0]
    # Post-releases mend packaging alone, and some of the originals no longer install.
    return max(version for version in versions if version.release == base.release)
