"""Resolves and installs a build, and checks that its stack imports."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from packaging.version import Version

from bisectbot.builds.build import Build
from bisectbot.builds.by_date import pairing_at
from bisectbot.builds.pairing import Pairer, Pairing
from bisectbot.environments.environment import Environment
from bisectbot.environments.installed_package import package_files
from bisectbot.environments.resolve import Resolver
from bisectbot.errors import Untestable
from bisectbot.evaluation.candidate import Installed, PreparedBuild, SettingsFor, Uninstallable
from bisectbot.failures import machine_faults
from bisectbot.failures.bug import failure_of
from bisectbot.failures.run import Run
from bisectbot.git.sources import WheelFiles
from bisectbot.progress import OnProgress
from bisectbot.repro.repro import Repro
from bisectbot.runner.run_log import RunLog
from bisectbot.runner.runner import Runner, RunSettings, Trial
from bisectbot.stacks import TORCH
from bisectbot.text import quote


@dataclass(frozen=True)
class EnvironmentPreparer:
    runner: Runner
    resolver: Resolver
    repro: Repro
    variables: Mapping[str, str]
    on_install: Callable[[Environment], Environment] = lambda environment: environment
    """Changes each environment before it is installed."""

    @property
    def log(self) -> RunLog:
        return self.runner.logs.open(self.repro, self.variables)

    def trial(self, environment: Environment) -> Trial:
        return Trial(environment, self.repro, self.variables)

    def prepare_build(self, build: Build, pairer: Pairer, settings_for: SettingsFor) -> PreparedBuild:
        """The first pairing that imports. If none does, the likeliest one, because its import error may be the bug."""
        tried: list[PreparedBuild] = []
        label = pairer.spelling(build) if build.moment else str(build.version)
        settings_for(label).on_progress("resolve", "")
        try:
            if build.moment:
                return self._prepare_pairing(pairing_at(build, pairer), settings_for(label))
            for pairing in pairer.pairings(build):
                prepared = self._prepare_pairing(pairing, settings_for(str(pairing.lead.version)))
                if isinstance(prepared, Installed) and prepared.imports:
                    notes = [_other_torch_note(_likeliest(tried), prepared)] if tried else []
                    return replace(prepared, notes=(*prepared.notes, *notes))
                tried.append(prepared)
                if isinstance(prepared, Installed) and _no_torch_would_help(prepared.import_check.run):
                    break
        except Untestable as error:
            tried.append(Uninstallable(pairer.spelling(build), str(error)))
        return _likeliest(tried)

    def install(self, environment: Environment, pairing: Pairing, settings: RunSettings) -> PreparedBuild:
        environment = self.on_install(environment)
        try:
            import_check = self.runner.install(self.trial(environment), settings)
        except Untestable as error:
            return Uninstallable(settings.label, str(error))
        return Installed(settings.label, pairing, environment, import_check, environment.notes)

    def add_module(self, build: Installed, module: str, settings: RunSettings) -> Installed | None:
        """The same environment with a third-party module that it lacks. None if no wheel of that can be installed."""
        if not (project := self.resolver.provider_of(module, build.environment)):
            return None
        try:
            environment = self.resolver.add_project(build.environment, build.pairing, project)
            import_check = self.runner.install(self.trial(environment), settings)
        except Untestable:
            return None
        added = {**build.added_modules, module: f"{project} {environment.pins[project].version}"}
        return replace(build, environment=environment, import_check=import_check, added_modules=added)

    def wheel_files(
        self, environment: Environment, pairing: Pairing, package: str, on_progress: OnProgress, commit: str | None
    ) -> WheelFiles:
        """What a package's wheel holds, without any overlay. `commit` is the one that will be laid over it."""
        with self.runner.venvs.acquire(replace(environment, overlays=()), on_progress) as venv:
            files, recorded_commit = package_files(venv.site, package), venv.origins[package].commit
        built = (pairing.wheel(package) or pairing).built
        return WheelFiles(Version(environment.pins[package].version), files, recorded_commit, built, commit)

    def _prepare_pairing(self, pairing: Pairing, settings: RunSettings) -> PreparedBuild:
        try:
            prepared = self.install(self.resolver.resolve(pairing), pairing, settings)
        except Untestable as error:
            prepared = Uninstallable(settings.label, str(error))
        return replace(prepared, pairing=pairing, notes=(*prepared.notes, *pairing.warnings))


def _likeliest(tried: list[PreparedBuild]) -> PreparedBuild:
    return next((prepared for prepared in tried if isinstance(prepared, Installed)), tried[0])


def _no_torch_would_help(import_run: Run) -> bool:
    """Another torch is gigabytes to download, and would provide neither a GPU nor a missing project."""
    errors = import_run.chain
    lacks_module = any(error.type == "ModuleNotFoundError" and "'torch" not in error.message for error in errors)
    return lacks_module or machine_faults.lacks_gpu(import_run)


def _other_torch_note(rejected: PreparedBuild, chosen: Installed) -> str:
    torches = [build.pairing and build.pairing.wheel(TORCH) for build in (rejected, chosen)]
    rejected_torch, chosen_torch = (torch.version if torch else "?" for torch in torches)
    reason = rejected.reason if isinstance(rejected, Uninstallable) else import_error(rejected)
    return f"{chosen.label} did not work with torch {rejected_torch} ({reason}), so it ran with {chosen_torch}."


def import_error(build: Installed) -> str:
    failure = failure_of(build.import_check.run)
    return quote(failure.summary) if failure else "an error in the script's imports"
