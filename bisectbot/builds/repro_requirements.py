"""Works out which projects a repro needs besides the lead package, from its imports and stated requirements."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidName, canonicalize_name

from bisectbot.builds.tensorrt import families, family_of
from bisectbot.errors import InputError, Untestable
from bisectbot.index.catalog import Catalog, Channel
from bisectbot.index.metadata import Metadata
from bisectbot.index.wheel import Wheel, matching
from bisectbot.stacks import TORCH, Stack, Stacks
from bisectbot.system.memo import in_parallel
from bisectbot.system.pythons import Inherited, Python
from bisectbot.text import listing

_MAX_IMPORTS_LOOKED_UP = 100
# Well-known modules whose project has a different name.
_PROJECT_OF_MODULE = {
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
    """What a repro needs installed besides the lead package."""

    requirements: tuple[Requirement, ...]
    on_lead: tuple[Requirement, ...]  # Only --by-date heeds their versions.
    inherited: Mapping[str, str]  # The versions that `--inherit` supplies, and that nothing may replace.
    unknown_modules: tuple[str, ...]  # Imports for which no project was found.
    constraints: tuple[Requirement, ...] = ()  # These limit versions, and install nothing.

    def of(self, name: str, python: Python | None = None) -> list[Requirement]:
        """Return the requirements on a project. With `python`, only those whose marker applies to it."""
        named = (needed for needed in self.requirements if needed.name == name)
        return [needed for needed in named if not python or not needed.marker or needed.marker.evaluate(python.markers)]

    def allowed(self, name: str, declared: SpecifierSet | None, python: Python) -> SpecifierSet:
        """Combine the range that the lead has `declared` with those of the repro's requirements."""
        requested = (str(requirement.specifier) for requirement in self.of(name, python))
        return SpecifierSet(",".join([str(declared or ""), *requested]))

    def supplies(self, name: str) -> bool:
        """Return whether the user provides this package, by URL or by --inherit, so that no version is chosen."""
        return name in self.inherited or any(requirement.url for requirement in self.of(name))


def is_held(requirement: Requirement) -> bool:
    """Return whether a requirement pins one version or one URL."""
    return bool(requirement.url) or any(part.operator in ("==", "===") for part in requirement.specifier)


def pins_one_version(requirement: Requirement) -> bool:
    """Unlike `is_held`, this is False for `==2.*`, which moves with the date."""
    return is_held(requirement) and "*" not in str(requirement.specifier)


def satisfies(installed: str, requirement: Requirement) -> bool:
    """Check an installed version against a requirement. A vendor's `2.5.0a0+nv24.9` also counts as 2.5.0."""
    spellings = (installed, installed.partition("a0")[0])
    with contextlib.suppress(ValueError):
        return any(requirement.specifier.contains(version, prereleases=True) for version in spellings)
    return True


def resolve_requirements(
    imports: Mapping[str, bool],
    stated: Sequence[Requirement],
    lead: Stack,
    stacks: Stacks,
    catalog: Catalog,
    metadata: Metadata,
    inherited: Inherited | None,
) -> Requirements:
    """Add a requirement for each import that those `stated` in the header and with --with do not provide.

    `imports` says for each top-level module whether it is required, which it is not under `except ImportError`.
    """
    on_lead = tuple(requirement for requirement in stated if requirement.name == lead.lead)
    requirements = [requirement for requirement in stated if requirement.name != lead.lead]
    versions = dict(inherited.packages) if inherited else {}
    versions.pop(lead.lead, None)
    for requirement in requirements:
        if requirement.name in versions and (requirement.url or not satisfies(versions[requirement.name], requirement)):
            del versions[requirement.name]
    provided = {requirement.name for requirement in requirements} | versions.keys() | {lead.lead}

    unresolved = set(imports).difference(lead.imports, *(stacks[name].imports for name in provided & stacks.keys()))
    if lead.tensorrt:  # torch-tensorrt-rtx makes `import tensorrt` load TensorRT-RTX.
        unresolved -= {family.name.replace("-", "_") for family in families(stacks) if family.name != lead.tensorrt}
    # torch and the lead's companions are installed even if their import is optional.
    for name in (TORCH, *lead.companions):
        if unresolved.intersection(stacks[name].imports):
            requirements.append(Requirement(name))
            unresolved -= set(stacks[name].imports)

    unresolved = {module for module in unresolved if imports[module] and _guess_project(module) not in provided}
    if inherited:
        unresolved -= inherited.modules
    for requirement in stated:
        if unresolved and requirement.name not in stacks:
            unresolved -= _modules_provided_by(requirement, catalog, metadata)
    if len(unresolved) > _MAX_IMPORTS_LOOKED_UP:
        raise InputError(f"The script imports {len(unresolved)} modules that no requirement provides. Use --with.")

    modules = sorted(unresolved)
    projects = in_parallel(lambda module: _installable_project(module, stacks, catalog), modules)
    requirements += map(Requirement, filter(None, projects))
    unknown = tuple(module for module, project in zip(modules, projects, strict=True) if not project)
    return Requirements(tuple(requirements), on_lead, versions, unknown)


def _installable_project(module: str, stacks: Stacks, catalog: Catalog) -> str | None:
    project = project_for(module, stacks)
    if not project or catalog.folders(project):
        return project
    # Any other project without a wheel is probably unrelated, and requiring it would make every build untestable.
    is_known = project in stacks or family_of(project, stacks)
    return project if any(is_known or file.is_wheel for file in catalog.pypi(project)) else None


def check_held(requirements: Requirements, stacks: Stacks, catalog: Catalog, with_candidates: bool) -> None:
    """Raise `InputError` for a pin that no file satisfies, because it would make every build untestable."""
    channels: list[Channel] = ["release", "test"] if with_candidates else ["release"]
    for pin in filter(is_held, requirements.requirements):
        # A pinned nightly is not checked, because it may be unlisted and still be found.
        if requirements.supplies(pin.name) or pin.marker or pin.specifier.prereleases:
            continue
        stack = stacks.get(pin.name)
        files = catalog.files(stack, *channels) if stack else catalog.folders_and_pypi(pin.name)
        if family_of(pin.name, stacks) or matching(files, pin.specifier):
            continue
        newest = [str(version) for version in sorted({file.public for file in files})[-3:]]
        hint = f" The newest versions are {listing(newest)}." if newest else ""
        raise InputError(f"Nothing matches the requirement {pin}.{hint}")


def third_party_project(module: str, lead: Stack, stacks: Stacks, catalog: Catalog, metadata: Metadata) -> str | None:
    """Return the project to install for a module that a run could not import.

    Its newest wheel must contain the module. Of the projects with a stack file, only the lead's companions qualify.
    """
    if module in sys.stdlib_module_names and module not in _PROJECT_OF_MODULE:
        return None
    project = project_for(module, stacks)
    if project in stacks:
        return project if project in lead.companions and module == stacks[project].imports[0] else None
    if not project or project == lead.lead or family_of(project, stacks):
        return None
    if module in _PROJECT_OF_MODULE:
        return project
    has_wheels = any(file.is_wheel for file in catalog.folders_and_pypi(project))
    return project if has_wheels and module in _modules_provided_by(Requirement(project), catalog, metadata) else None


def modules_of(wheel: Wheel, metadata: Metadata) -> tuple[list[str], list[str]]:
    """Return a wheel's main top-level modules, and any others that it ships, such as `tests` or `utils`."""
    try:
        modules = sorted(metadata.modules(wheel))
    except Untestable:
        modules = [_guess_module(wheel.name)]
    main = [module for module in modules if len(modules) == 1 or wheel.name.startswith(_guess_project(module) or ())]
    return main, [module for module in modules if module not in main]


def _modules_provided_by(requirement: Requirement, catalog: Catalog, metadata: Metadata) -> set[str]:
    files = matching(catalog.folders_and_pypi(requirement.name), requirement.specifier)
    if wheels := [file for file in files if file.is_wheel]:
        with contextlib.suppress(Untestable):
            return metadata.modules(max(wheels, key=lambda wheel: wheel.version))
    return {_guess_module(requirement.name)}


def project_for(module: str, stacks: Stacks) -> str | None:
    """Return the project that most likely provides a top-level module."""
    providers = [stack for stack in stacks.values() if module in stack.imports]
    return min(providers, key=lambda stack: stack.priority is None).lead if providers else _guess_project(module)


def _guess_project(module: str) -> str | None:
    try:
        return _PROJECT_OF_MODULE.get(module) or canonicalize_name(module, validate=True)
    except InvalidName:
        return None


def _guess_module(project: str) -> str:
    return project.removesuffix("-nightly").replace("-", "_")
