"""The things that a repro is run on: builds, swaps of packages between two builds, and commits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from bisectbot.builds.pairing import Pairing
from bisectbot.environments.environment import Environment
from bisectbot.git.packaging import is_compiled_source, lists_requirements
from bisectbot.runner.run_log import ImportCheck
from bisectbot.runner.runner import RunSettings

SettingsFor = Callable[[str], RunSettings]
"""Gives the settings for a run, from the label that progress shows for it."""


@dataclass(frozen=True)
class OverlaidCommit:
    """A commit of the lead package, and the wheel that it was laid over."""

    sha: str
    wheel: str
    native_differences: tuple[str, ...] | None
    """The native sources and build files that differ from the wheel's commit. None if that commit is unknown."""
    repository: str
    packages: Mapping[str, Sequence[str]]
    """Its top-level packages, by the folder of the repository that holds them."""

    @property
    def same_requirements(self) -> bool:
        return self.native_differences is not None and not self.other_requirements

    @property
    def other_requirements(self) -> bool:
        return any(map(lists_requirements, self.native_differences or ()))

    @property
    def other_native_code(self) -> bool:
        return any(map(is_compiled_source, self.native_differences or ()))


@dataclass(frozen=True)
class Installed:
    """An environment that has been resolved and installed."""

    label: str
    pairing: Pairing
    """For a swap or an overlay, that of the build whose torch it has."""
    environment: Environment
    import_check: ImportCheck
    notes: tuple[str, ...] = ()
    commit: OverlaidCommit | None = None
    added_modules: Mapping[str, str] = field(default_factory=dict)
    """Each module that a run could not find, with the project and version that were then installed for it."""

    @property
    def imports(self) -> bool:
        return self.import_check.run.clean


@dataclass(frozen=True)
class Uninstallable:
    label: str
    reason: str
    pairing: Pairing | None = None
    notes: tuple[str, ...] = ()


PreparedBuild = Installed | Uninstallable


@dataclass(eq=False)
class Candidate:
    """Something to test. It is installed only when it is first needed."""

    prepare: Callable[[SettingsFor], PreparedBuild]
    is_build: bool = True
    """False for a swap, an overlay or another side check. The result's `runs` leave those out."""
    prepared: PreparedBuild | None = None

    @staticmethod
    def ready(prepared: PreparedBuild, is_build: bool = True) -> "Candidate":
        return Candidate(lambda _: prepared, is_build, prepared)

    @property
    def installed(self) -> Installed:
        """For a candidate that has passed or failed, and so is known to have been installed."""
        assert isinstance(self.prepared, Installed)
        return self.prepared
