"""Chooses the TensorRT for a build.

TensorRT is three projects, which must have one version and one CUDA major: a small front end that is published only as
an sdist (`tensorrt-cu12`), its bindings (`tensorrt-cu12-bindings`) and its libraries (`tensorrt-cu12-libs`). The bare
project, `tensorrt`, only depends on one of the front ends.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from bisectbot.builds.build import by_version, first_upload
from bisectbot.errors import Untestable
from bisectbot.index.catalog import Catalog
from bisectbot.index.wheel import Wheel, best_file
from bisectbot.stacks import Stacks
from bisectbot.system import cuda
from bisectbot.system.pythons import Python

_DEFAULT_CUDA_MAJOR = 12


class Family(NamedTuple):
    """The projects of standard TensorRT, or those of TensorRT-RTX."""

    name: str  # The bare project.
    front_ends: frozenset[str]  # Only their sdists are built. That is not sandboxed, and anyone could register a name.

    def match(self, project: str) -> re.Match[str] | None:
        return re.fullmatch(rf"{self.name}(?:-cu(?P<cuda_major>\d{{1,9}}))?(?:-bindings|-libs)?", project)

    def installable(self, files: Sequence[Wheel], python: Python) -> Wheel | None:
        return best_file([file for file in files if file.is_wheel or file.name in self.front_ends], python)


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
    required: Sequence[Requirement],
    variant: str | None,
    built: datetime | None,
    python: Python,
    catalog: Catalog,
) -> tuple[list[Wheel], list[str]]:
    """Return the files to install, front end first, and the names of the parts that have no wheel."""
    names = {requirement.name for requirement in required}
    majors = [int(match["cuda_major"]) for match in map(family.match, names) if match and match["cuda_major"]]
    project = f"{family.name}-cu{cuda.major(variant or 'cpu') or max(majors, default=_DEFAULT_CUDA_MAJOR)}"
    allowed = SpecifierSet(",".join(str(requirement.specifier) for requirement in required))
    front_end = family.installable(_newest_release(catalog.nvidia(project), allowed, built), python)
    # Old versions have only the bare project. In later ones it may pick another CUDA major than torch's.
    if not front_end:
        front_end = family.installable(_newest_release(catalog.nvidia(family.name), allowed, built), python)
        per_cuda = catalog.nvidia(*sorted(family.front_ends - {family.name})) if front_end else []
        if not front_end or any(file.version.release == front_end.version.release for file in per_cuda):
            raise Untestable(f"no {project} matches `{allowed}`")

    files, missing = [front_end], []
    parts = (f"{front_end.name}-bindings", f"{front_end.name}-libs")
    for part in parts:
        same_release = _same_release([file for file in catalog.nvidia(*parts) if file.name == part], front_end.public)
        file = best_file(same_release, python)
        if file and file.is_wheel:  # The -libs sdist is a stub that downloads gigabytes while it builds.
            files.append(file)
        elif same_release or part in names:
            missing.append(part)
    # Torch-TensorRT reads the bare project's version. It is installed without the front end that it depends on.
    if front_end.name != family.name and family.name in names:
        bare = family.installable(_same_release(catalog.nvidia(family.name), front_end.public), python)
        files += [bare] if bare else []
    return files, missing


def _newest_release(files: Sequence[Wheel], allowed: SpecifierSet, built: datetime | None) -> list[Wheel]:
    """Return the files of the newest allowed version that existed at `built`, in its last post-release."""
    versions = by_version(files)
    usable = sorted(allowed.filter(version for version in versions if not versions[version][0].yanked))
    if not usable:
        return []
    existed = [version for version in usable if not built or (first_upload(versions[version]) or built) <= built]
    chosen = existed[-1] if existed else usable[0]
    # Post-releases change only the packaging, and some of the original releases no longer install.
    return versions[max(version for version in usable if version.release == chosen.release)]


def _same_release(files: Sequence[Wheel], wanted: Version) -> list[Wheel]:
    """Return the files of `wanted` or of an earlier post-release. A front end's may be published without new parts."""
    versions = by_version(file for file in files if file.version.release == wanted.release and file.public <= wanted)
    return versions[max(versions)] if versions else []
