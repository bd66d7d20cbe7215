"""Builds made ready to run, and the workshop that readies them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from bisectbot.builds.build import Build
from bisectbot.builds.pairing import Pairer, Pairing
from bisectbot.environments.environment import Environment
from bisectbot.environments.installed import package_files
from bisectbot.environments.resolve import Resolver
from bisectbot.errors import Untestable
from bisectbot.failures import machine_faults
from bisectbot.failures.bug import failure_of
from bisectbot.failures.run import Run
from bisectbot.git.packaging import is_compiled_source, lists_requirements
from bisectbot.git.sources import WheelFiles
from bisectbot.progress import OnProgress
from bisectbot.runner.run_log import Load
from bisectbot.runner.runner import Runner, RunSettings
from bisectbot.stacks import TORCH
from bisectbot.text import quote


@dataclass(frozen=True)
class LaidCommit:
    """A commit of the lead, as it was laid over a wheel."""

    sha: str
    wheel: str
    native_differences: tuple[str, ...] | None
    """The files in which it differs from the wheel's commit, and that no overlay carries. None if that is unknown."""
    repository: str
    packages: Mapping[str, Sequence[str]]
    """By source root."""

    @property
    def same_requirements(self) -> bool:
        return self.native_differences is not None and not any(map(lists_requirements, self.native_differences))

    @property
    def other_native_code(self) -> bool:
        return any(map(is_compiled_source, self.native_differences or ()))


@dataclass
class Trial:
    """One environment and its runs; or, with `obstacle`, the reason why there is none."""

    version: str
    pairing: Pairing | None = None
    lock: Environment | None = None
    load: Load | None = None
    obstacle: str | None = None
    notes: list[str] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    commit: LaidCommit | None = None
    added: Mapping[str, str] = field(default_factory=dict)
    """The modules that a run could not find, each with the project that was then installed for it."""

    @property
    def loaded(self) -> bool:
        return self.load is not None and self.load.run.clean


@dataclass
class Workshop:
    lab: Runner
    resolver: Resolver
    inherited_versions: dict[str, str]

    def prepare(self, build: Build, pairer: Pairer, order: Callable[[str], RunSettings]) -> Trial:
        """The first pairing that loads. If none does, the likeliest: its import error may be the bug."""
        first: Trial | None = None
        try:
            order(str(build.version)).say("resolve", "")
            for pairing in pairer.pairings(build):
                trial = self._try(pairing, order(str(pairing.lead.version)))
                if trial.loaded:
                    if first:
                        trial.notes.append(_neighbour_note(first, trial))
                    return trial
                if first is None or (trial.load and not first.load):
                    first = trial
                if trial.load and _no_torch_would_help(trial.load.run):
                    break
        except Untestable as error:
            first = first or Trial(pairer.spelling(build), obstacle=str(error))
        assert first
        return first

    def prepare_lock(self, lock: Environment, order: RunSettings, pairing: Pairing | None = None) -> Trial:
        try:
            return Trial(order.version, pairing, lock, self.lab.load(lock, order), notes=list(lock.notes))
        except Untestable as error:
            return Trial(order.version, obstacle=str(error))

    def with_module(self, trial: Trial, module: str, order: RunSettings) -> Trial | None:
        """The same environment, plus a third-party module that it lacks. None if no wheel of that can be had."""
        assert trial.lock and trial.pairing
        if not (project := self.resolver.provider_of(module, trial.lock)):
            return None
        try:
            lock = self.resolver.with_project(trial.lock, trial.pairing, project)
            load = self.lab.load(lock, order)
        except Untestable:
            return None
        added = {**trial.added, module: f"{project} {lock.pins[project].version}"}
        return replace(trial, lock=lock, load=load, runs=[], added=added)

    def shipped(
        self, lock: Environment, pairing: Pairing, package: str, say: OnProgress, laid_over: str | None
    ) -> WheelFiles:
        """A package's wheel in this environment, without any overlay."""
        with self.lab.stock.acquire(replace(lock, overlays=()), say, True) as venv:
            files, recorded = package_files(venv.site, package), venv.origins[package].commit
        wheel = pairing.wheel(package)
        built = wheel.built if wheel else pairing.built
        return WheelFiles(Version(lock.pins[package].version), files, recorded, built, laid_over)

    def _try(self, pairing: Pairing, order: RunSettings) -> Trial:
        try:
            trial = self.prepare_lock(self.resolver.lock(pairing), order)
        except Untestable as error:
            trial = Trial(order.version, obstacle=str(error))
        trial.pairing = pairing
        trial.notes += pairing.warnings
        return trial


def _no_torch_would_help(run: Run) -> bool:
    """Another torch is gigabytes, and mends neither a missing GPU nor a missing project."""
    absent = any(link.type == "ModuleNotFoundError" and "'torch" not in link.message for link in run.chain)
    return absent or machine_faults.lacks_gpu(run)


def _neighbour_note(first: Trial, chosen: Trial) -> str:
    torches = [one.pairing and one.pairing.wheel(TORCH) for one in (first, chosen)]
    tried, taken = (torch.version if torch else "?" for torch in torches)
    failure = first.load and failure_of(first.load.run)
    reason = quote(failure.summary, 120) if failure else first.obstacle
    return f"{chosen.version} did not work with torch {tried} ({reason}), so it ran with {taken}."
