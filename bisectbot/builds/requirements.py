"""What a repro needs installed besides the lead package."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import InvalidName, canonicalize_name

from bisectbot.builds.tensorrt import families, family_of
from bisectbot.errors import InputError, Untestable
from bisectbot.index.catalog import Catalog, Channel
from bisectbot.index.metadata import Metadata
from bisectbot.index.wheel import Wheel
from bisectbot.stacks import TORCH, Stack, Stacks
from bisectbot.system.pythons import Inherited
from bisectbot.text import listing

_MOST_LOOKED_UP = 100
# Modules whose project has another name.
_PROJECTS = {
    "PIL": "pillow",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cuda": "cuda-python",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "distutils": "setuptools",
    "dotenv": "python-dotenv",
    "fbgemm_gpu": "fbgemm-gpu",
    "git": "gitpython",
    "google": "protobuf",
    "hydra": "hydra-core",
    "mpl_toolkits": "matplotlib",
    "open_clip": "open-clip-torch",
    "pkg_resources": "setuptools",
    "pynvml": "nvidia-ml-py",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "xdist": "pytest-xdist",
    "yaml": "pyyaml",
}


@dataclass(frozen=True)
class Requirements:
    requirements: tuple[Requirement, ...]
    lead_extras: frozenset[str]
    inherited: Mapping[str, str]
    """The versions that `--inherit` supplies, and that nothing may replace."""
    unknown_modules: tuple[str, ...]
    """Imports for which no project was found."""

    def of(self, name: str) -> list[Requirement]:
        return [wanted for wanted in self.requirements if wanted.name == name]

    def supplies(self, name: str) -> bool:
        """Whether the user has provided this package's files, so that there is nothing to choose."""
        return name in self.inherited or any(wanted.url for wanted in self.of(name))


def is_held(wanted: Requirement) -> bool:
    return bool(wanted.url) or any(part.operator in ("==", "===") for part in wanted.specifier)


def resolve_requirements(
    imports: Mapping[str, bool],
    stated: Sequence[Requirement],
    lead: Stack,
    stacks: Stacks,
    catalog: Catalog,
    metadata: Metadata,
    inherited: Inherited | None,
) -> Requirements:
    """`stated` is from the header and `--with`."""
    extras = frozenset(extra for wanted in stated if wanted.name == lead.lead for extra in wanted.extras)
    requirements = [wanted for wanted in stated if wanted.name != lead.lead]
    held = _inherited_versions(inherited, lead, requirements)

    names = {wanted.name for wanted in requirements} | held.keys() | {lead.lead}
    unexplained = set(imports) - {module for name in names if name in stacks for module in stacks[name].imports}
    unexplained -= set(lead.imports)
    if lead.tensorrt:  # torch-tensorrt-rtx makes `import tensorrt` load TensorRT-RTX.
        unexplained -= {family.name.replace("-", "_") for family in families(stacks) if family.name != lead.tensorrt}
    for stack in (stacks[name] for name in (TORCH, *lead.companions)):
        if unexplained & set(stack.imports) and stack.lead not in names:
            requirements.append(Requirement(stack.lead))
        unexplained -= set(stack.imports)
    unexplained = {module for module in unexplained if imports[module] and _project(module) not in names}
    unexplained -= inherited.modules if inherited else set()
    for wanted in stated:
        if unexplained and wanted.name not in stacks:
            unexplained -= _provided_by(wanted, catalog, metadata)

    if len(unexplained) > _MOST_LOOKED_UP:
        raise InputError(f"The script imports {len(unexplained)} modules that no requirement explains. Use --with.")
    projects = {module: project_for(module, stacks) for module in sorted(unexplained)}
    found = catalog.found(filter(None, projects.values()))
    # A guess with no wheel at all would make every build untestable, and is most likely a namesake.
    guesses = [name for name in found - stacks.keys() if not family_of(name, stacks) and not catalog.folders(name)]
    found -= {name for name in guesses if not any(file.tags for file in catalog.pypi(name))}
    requirements += [Requirement(project) for project in projects.values() if project and project in found]
    unknown = [module for module, project in projects.items() if project not in found]
    return Requirements(tuple(requirements), extras, held, tuple(unknown))


def check_held(needs: Requirements, stacks: Stacks, catalog: Catalog, with_candidates: bool) -> None:
    """A pin that nothing satisfies would make every build untestable. A nightly may yet be found unlisted."""
    channels: list[Channel] = ["release", "test"] if with_candidates else ["release"]
    for wanted in filter(is_held, needs.requirements):
        if needs.supplies(wanted.name) or wanted.marker or wanted.specifier.prereleases:
            continue
        name = wanted.name
        stack = stacks.get(name)
        files = catalog.files(stack, *channels) if stack else [*catalog.folders(name), *catalog.pypi(name)]
        if family_of(name, stacks) or any(wanted.specifier.contains(file.version, True) for file in files):
            continue
        versions = [str(version) for version in sorted({file.public for file in files})[-3:]]
        have = f" The newest versions are {listing(versions)}." if versions else ""
        raise InputError(f"Nothing matches the requirement {wanted}.{have}")


def project_for(module: str, stacks: Stacks) -> str | None:
    """The project that most likely provides a top-level module."""
    providers = [stack for stack in stacks.values() if module in stack.imports]
    return min(providers, key=lambda stack: stack.priority is None).lead if providers else _project(module)


def third_party_project(module: str, lead: Stack, stacks: Stacks, catalog: Catalog, metadata: Metadata) -> str | None:
    """The project whose newest wheel has this module. Of the stacks, only a companion may be added to a build."""
    if module in sys.stdlib_module_names and module not in _PROJECTS:
        return None
    project = project_for(module, stacks)
    if project in stacks:
        return project if project in lead.companions and module == stacks[project].imports[0] else None
    if not project or project == lead.lead or family_of(project, stacks):
        return None
    wheels = [file for file in (*catalog.folders(project), *catalog.pypi(project)) if file.tags]
    provides = module in _PROJECTS or (wheels and module in _provided_by(Requirement(project), catalog, metadata))
    return project if provides else None


def _project(module: str) -> str | None:
    try:
        return _PROJECTS.get(module) or canonicalize_name(module, validate=True)
    except InvalidName:
        return None


def modules_of(sample: Wheel, metadata: Metadata) -> tuple[list[str], list[str]]:
    """A project's own top-level modules, and the strays (`tests`, `utils`) that its wheel also ships."""
    try:
        modules = sorted(metadata.modules(sample))
    except Untestable:
        modules = [sample.name.removesuffix("-nightly").replace("-", "_")]
    own = [one for one in modules if len(modules) == 1 or sample.name.startswith(_project(one) or " ")]
    return own, [one for one in modules if one not in own]


def _provided_by(wanted: Requirement, catalog: Catalog, metadata: Metadata) -> set[str]:
    files = [file for file in (*catalog.folders(wanted.name), *catalog.pypi(wanted.name)) if file.tags]
    with contextlib.suppress(Untestable):
        if matching := [file for file in files if wanted.specifier.contains(file.version, prereleases=True)]:
            return metadata.modules(max(matching, key=lambda file: file.version))
    return {wanted.name.removesuffix("-nightly").replace("-", "_")}


def _inherited_versions(
    inherited: Inherited | None, lead: Stack, requirements: Sequence[Requirement]
) -> dict[str, str]:
    """All but the lead, and what the user asks for in another version."""
    versions = dict(inherited.packages) if inherited else {}
    versions.pop(lead.lead, None)
    for wanted in requirements:
        if wanted.name in versions and (wanted.url or not satisfies(versions[wanted.name], wanted)):
            del versions[wanted.name]
    return versions


def satisfies(installed: str, wanted: Requirement) -> bool:
    """A vendor's `2.5.0a0+nv24.9` counts as the 2.5.0 that it was built towards."""
    spellings = (installed, installed.partition("a0")[0])
    with contextlib.suppress(ValueError):
        return any(wanted.specifier.contains(one, prereleases=True) for one in spellings)
    return True
