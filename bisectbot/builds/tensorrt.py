"""Chooses the TensorRT for a build.

TensorRT is three projects, which must have one version and one CUDA major: a small front end that is published only as
an sdist (`tensorrt-cu12`), its bindings (`tensorrt-cu12-bindings`) and its libraries (`tensorrt-cu12-libs`). The bare
project, `tensorrt`, only depends on one of the front ends.
"""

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

_DEFAULT_CUDA_MAJOR = 12
_FilesByVersion = Mapping[Version, list[Wheel]]


@dataclass(frozen=True)
class Family:
    """The projects of standard TensorRT, or those of TensorRT-RTX."""

    name: str
    """The bare project."""
    front_ends: frozenset[str]
    """The projects whose sdists may be built. A build is not sandboxed, and anyone could register tensorrt-cu99."""

    def match(self, project: str) -> re.Match[str] | None:
        return re.fullmatch(rf"{self.name}(?:-cu(?P<cuda_major>\d{{1,9}}))?(?:-bindings|-libs)?", project)


def families(stacks: Stacks) -> list[Family]:
    front_ends: dict[str, set[str]] = {}
    for stack in stacks.values():
        if stack.tensorrt:
            front_ends.setdefault(stack.tensorrt, set()).update(stack.tensorrt_front_ends)
    return [Family(name, frozenset(front_ends[name])) for name in sorted(front_ends)]


def family_of(project: str, stacks: Stacks) -> Family | None:
    """Return the TensorRT family that a project belongs to, if any."""
    return next((family for family in families(stacks) if family.match(project)), None)


def choose_tensorrt(
    family: Family,
    declared: Sequence[Requirement],
    cuda_major: int | None,
    built: datetime | None,
    python: Python,
    catalog: Catalog,
) -> tuple[list[Wheel], list[str]]:
    """Return the files to install, front end first, and the names of the parts that have no wheel."""
    declared_names = {requirement.name for requirement in declared}
    if not cuda_major:
        matches = filter(None, map(family.match, declared_names))
        majors = (int(match["cuda_major"]) for match in matches if match["cuda_major"])
        cuda_major = max(majors, default=_DEFAULT_CUDA_MAJOR)
    allowed = SpecifierSet(",".join(str(requirement.specifier) for requirement in declared))
    front_end = _choose_front_end(family, cuda_major, allowed, built, python, catalog)

    files, missing = [front_end], []
    parts = (f"{front_end.name}-bindings", f"{front_end.name}-libs")
    for part, part_files in zip(parts, catalog.nvidia_projects(parts), strict=True):
        same_release = _files_of_release(by_version(part_files), front_end.public)
        file = best_file(same_release, python)
        if file and file.is_wheel:  # The -libs sdist is a stub that downloads gigabytes while it builds.
            files.append(file)
        elif same_release or part in declared_names:
            missing.append(part)
    # Torch-TensorRT reads the bare project's version. It is installed without the front end that it depends on.
    if front_end.name != family.name and family.name in declared_names:
        bare_files = _files_of_release(_versions_of(family.name, catalog), front_end.public)
        if bare := _installable_file(family, bare_files, python):
            files.append(bare)
    return files, missing


def _choose_front_end(
    family: Family, cuda_major: int, allowed: SpecifierSet, built: datetime | None, python: Python, catalog: Catalog
) -> Wheel:
    def choose(project: str) -> Wheel | None:
        versions = _versions_of(project, catalog)
        version = _choose_version(versions, allowed, built)
        return _installable_file(family, versions[version], python) if version else None

    name = f"{family.name}-cu{cuda_major}"
    if front_end := choose(name):
        return front_end
    # Old versions have only the bare project. In later ones it must not be used, because it may pick another CUDA
    # major than torch's.
    if bare := choose(family.name):
        per_cuda_projects = catalog.nvidia_projects(sorted(family.front_ends - {family.name}))
        if not any(file.version.release == bare.version.release for files in per_cuda_projects for file in files):
            return bare
    raise Untestable(f"no {name} matches `{allowed}`")


def _choose_version(versions: _FilesByVersion, allowed: SpecifierSet, built: datetime | None) -> Version | None:
    """Return the last post-release of the newest allowed version that existed at `built`."""
    matching = sorted(allowed.filter(version for version, files in versions.items() if not files[0].yanked))
    if not matching:
        return None
    existed = [version for version in matching if not built or (first_upload(versions[version]) or built) <= built]
    chosen = existed[-1] if existed else matching[0]
    # Post-releases change only the packaging, and some of the original releases no longer install.
    return max(version for version in matching if version.release == chosen.release)


def _versions_of(project: str, catalog: Catalog) -> _FilesByVersion:
    return by_version(catalog.nvidia_projects([project])[0])


def _files_of_release(versions: _FilesByVersion, wanted: Version) -> list[Wheel]:
    """Return the files of `wanted` or of an earlier post-release. A front end's may be published without new parts."""
    matching = [version for version in versions if version.release == wanted.release and version <= wanted]
    return versions[max(matching)] if matching else []


def _installable_file(family: Family, files: Sequence[Wheel], python: Python) -> Wheel | None:
    return best_file([file for file in files if file.is_wheel or file.name in family.front_ends], python)
