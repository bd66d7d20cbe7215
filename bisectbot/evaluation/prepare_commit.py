"""Prepares a `git:` or `pr:` point: its source, laid over the nearest wheel that installs and that it loads on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from bisectbot.builds.build import Build, commit_label
from bisectbot.builds.pairing import Pairer
from bisectbot.builds.point_resolver import CommitPoints
from bisectbot.environments.environment import Environment, Overlay
from bisectbot.errors import InputError, MachineError, UnsupportedCuda, Untestable
from bisectbot.evaluation.candidate import Installed, OverlaidCommit, SettingsFor, Uninstallable
from bisectbot.evaluation.prepare import EnvironmentPreparer, import_error
from bisectbot.failures import machine_faults
from bisectbot.failures.run import Run
from bisectbot.git.sources import PackageSource
from bisectbot.runner.runner import LogCursor, RunSettings
from bisectbot.text import listing

_WHEELS_IN_EACH_DIRECTION = 3


def with_commit(environment: Environment, package: str, source: PackageSource, side: int, sha: str) -> Environment:
    overlay = Overlay(package, source.difference(side, sha), source.history.read)
    if overlay.files:
        source.history.prefetch(source.built_from[side].commit, sha, source.paths)
    return environment.with_overlay(overlay)


def describe_commit(source: PackageSource, side: int, sha: str, repository: str) -> OverlaidCommit:
    native = tuple(source.native_differences(side, sha)) if source.built_from[side].matches else None
    return OverlaidCommit(sha, str(source.wheels[side].version), native, repository, source.packages_at(sha))


@dataclass
class CommitPreparer:
    sha: str
    commits: CommitPoints
    pairer: Pairer
    preparer: EnvironmentPreparer
    settings_for: SettingsFor
    _not_loading: list[Installed] = field(default_factory=list)
    _uninstallable: list[tuple[Build, Untestable]] = field(default_factory=list)

    def prepare(self) -> Installed:
        """Raises an error for the user if the commit loads on no wheel."""
        if installed := self.first_that_loads(self.commits.nearest_builds(self.sha)):
            return installed
        raise self._no_wheel_error()

    def first_that_loads(self, builds: Iterable[tuple[Build, bool]]) -> Installed | None:
        """`builds` come nearest first, each with whether it is later than the commit."""
        installs: Counter[bool] = Counter()
        for build, is_later in builds:
            if installs[True] == installs[False] == _WHEELS_IN_EACH_DIRECTION:
                break
            if installs[is_later] == _WHEELS_IN_EACH_DIRECTION:
                continue
            try:
                installed = self._install_over(build)
            except Untestable as error:
                self._uninstallable.append((build, error))
                continue
            installs[is_later] += 1
            completed = self._add_missing_modules(installed)
            if self._is_usable(completed):
                # If the requirements are the wheel's, a missing module may be the bug. The first run decides that.
                keep_missing = installed.commit and installed.commit.same_requirements
                return self._with_note(installed if keep_missing else completed)
            self._not_loading.append(completed)
        # If the stack imports but one of the script's imports fails over every wheel, that is the script's result.
        return next((installed for installed in self._not_loading if installed.imports), None)

    def over(self, build: Build) -> Installed:
        """Lay the commit over this build, whether or not it then loads. Raises `Untestable`."""
        return self._add_missing_modules(self._install_over(build))

    @property
    def _settings(self) -> RunSettings:
        return self.settings_for(commit_label(self.sha))

    def _install_over(self, build: Build) -> Installed:
        stack, on_progress = self.pairer.stack, self._settings.on_progress
        pairing = next(self.pairer.pairings(build))
        on_progress("resolve", f"over {pairing.lead.version}")
        environment = self.preparer.resolver.resolve(pairing)
        wheel = self.preparer.wheel_files(environment, pairing, stack.lead, on_progress, self.sha)
        source = PackageSource(self.commits.history, stack, [wheel])
        environment = with_commit(environment, stack.lead, source, 0, self.sha)
        installed = self.preparer.install(environment, pairing, self._settings)
        if isinstance(installed, Uninstallable):
            raise Untestable(installed.reason)
        commit = describe_commit(source, 0, self.sha, self.commits.repository)
        return replace(installed, notes=(*installed.notes, *pairing.warnings), commit=commit)

    def _add_missing_modules(self, installed: Installed) -> Installed:
        run = self._failed_import(installed)
        module = run and not run.matches and machine_faults.missing_module(run)
        completed = module and self.preparer.add_module(installed, module, self._settings)
        return self._add_missing_modules(completed) if completed else installed

    def _is_usable(self, installed: Installed) -> bool:
        """Another wheel would not help if the machine lacks a GPU, or if --fail-on names the error as the bug."""
        if (failed := self._failed_import(installed)) is None or machine_faults.lacks_gpu(failed):
            return True
        runner, trial = self.preparer.runner, self.preparer.trial(installed.environment)
        return bool(runner.launcher.pattern and runner.run(trial, self._settings, LogCursor()).matches)

    def _failed_import(self, installed: Installed) -> Run | None:
        """The run in which the stack's import raised, or the script's import of one of the stack's modules."""
        if not installed.imports:
            return installed.import_check.run
        first_runs = self.preparer.runner.logged_runs(self.preparer.trial(installed.environment))[:1]
        return next(filter(_raised_inside_an_import, first_runs), None)

    def _with_note(self, installed: Installed) -> Installed:
        if not self._not_loading:
            return installed
        nearest = self._not_loading[0]
        note = f"{installed.label} does not load over {nearest.pairing.lead.version}: {import_error(nearest)}."
        return replace(installed, notes=(*installed.notes, note))

    def _no_wheel_error(self) -> Exception:
        commit, lead = f"The commit {self.sha[:10]}", self.pairer.stack.lead
        if self._not_loading:
            wheels = listing(str(installed.pairing.lead.version) for installed in self._not_loading)
            return InputError(
                f"{commit} loads on no wheel of {lead}. It was tried over {wheels}, and the nearest gives "
                f"{import_error(self._not_loading[0])}. If it needs newer native code, build a wheel and offer it with "
                "--find-links, or choose a commit nearer to a wheel. If that error is the bug, name it with --fail-on."
            )
        build, reason = self._uninstallable[0]
        message = f"{commit} needs a wheel of {lead}, and none installs. The nearest, {build.version}: {reason}."
        if any(isinstance(error, UnsupportedCuda) for _, error in self._uninstallable):
            return MachineError(f"{message} Use a runner that meets that. If the repro needs no GPU, pass --cuda cpu.")
        return InputError(f"{message} --find-links can offer another wheel, and --with other versions beside it.")


def _raised_inside_an_import(run: Run) -> bool:
    frames = run.chain[0].frames if run.chain else ()
    importing = any(frame.in_script and frame.code.startswith(("import ", "from ")) for frame in frames)
    return importing and not frames[-1].in_script
