"""Preparing a `git:` or `pr:` point: its source, over the nearest wheel that installs and that it loads on."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from bisectbot.builds.build import Build, commit_label
from bisectbot.builds.pairing import Pairer
from bisectbot.commands.plan import Plan
from bisectbot.environments.environment import Environment, Overlay
from bisectbot.errors import InputError, MachineError, UnsupportedCuda, Untestable
from bisectbot.failures import machine_faults
from bisectbot.failures.bug import failure_of
from bisectbot.failures.run import Run
from bisectbot.git.sources import PackageSource
from bisectbot.job.trials import LaidCommit, Trial, Workshop
from bisectbot.runner.runner import RunSettings
from bisectbot.text import listing, quote

_WHEELS_EACH_WAY = 3


def lay_over(lock: Environment, package: str, sources: PackageSource, side: int, sha: str) -> Environment:
    overlay = Overlay(package, sources.difference(side, sha), sources.history.read)
    if overlay.files:
        sources.history.prefetch(sources.built_from[side].commit, sha, sources.paths)
    return lock.with_overlay(overlay)


def describe_commit(sources: PackageSource, side: int, sha: str, repository: str) -> LaidCommit:
    native = tuple(sources.native_differences(side, sha)) if sources.built_from[side].matches else None
    return LaidCommit(sha, str(sources.wheels[side].version), native, repository, sources.packages_at(sha))


@dataclass
class CommitPreparer:
    """For one commit."""

    plan: Plan
    workshop: Workshop
    pairer: Pairer
    order: Callable[[str], RunSettings]
    _tried: list[Trial] = field(default_factory=list)
    _obstacles: list[tuple[Build, Untestable]] = field(default_factory=list)

    def prepare(self, sha: str) -> Trial:
        if trial := self.find(sha, self.plan.commits.nearest_builds(sha)):
            return trial
        raise self._no_wheel(sha)

    def find(self, sha: str, builds: Iterable[tuple[Build, bool]]) -> Trial | None:
        """`builds` are nearest first, each with whether it is later than the commit."""
        installed: Counter[bool] = Counter()
        for build, later in builds:
            if installed[True] == installed[False] == _WHEELS_EACH_WAY:
                break
            if installed[later] == _WHEELS_EACH_WAY:
                continue
            try:
                trial = self._over(build, sha)
            except Untestable as error:
                self._obstacles.append((build, error))
                continue
            installed[later] += 1
            if self._will_do(completed := self._with_missing_modules(trial)):
                # With the wheel's own requirements, the missing module may be the bug. The first run decides that.
                return _with_note(trial if trial.commit and trial.commit.same_requirements else completed, self._tried)
            self._tried.append(completed)
        # An import of the script's that fails over every wheel is the script's own result.
        return next((trial for trial in self._tried if trial.loaded), None)

    def _over(self, build: Build, sha: str) -> Trial:
        commits, lead, order = self.plan.commits, self.plan.stack.lead, self.order(commit_label(sha))
        pairing = next(self.pairer.pairings(build))
        order.say("resolve", f"over {pairing.lead.version}")
        lock = self.workshop.resolver.lock(pairing)
        sources = PackageSource(
            commits.history, self.plan.stack, [self.workshop.shipped(lock, pairing, lead, order.say, sha)]
        )
        trial = self.workshop.prepare_lock(lay_over(lock, lead, sources, 0, sha), order, pairing)
        if trial.obstacle:
            raise Untestable(trial.obstacle)
        trial.notes += pairing.warnings
        trial.commit = describe_commit(sources, 0, sha, commits.where)
        return trial

    def _with_missing_modules(self, trial: Trial) -> Trial:
        order = self.order(trial.version)
        while (
            (run := self._failed_import(trial)) and not run.matches and (module := machine_faults.missing_module(run))
        ):
            if not (completed := self.workshop.with_module(trial, module, order)):
                break
            trial = completed
        return trial

    def _will_do(self, trial: Trial) -> bool:
        """Another wheel would mend neither a missing GPU nor an error that --fail-on names as the bug."""
        run = self._failed_import(trial)
        if run and self.plan.options.fail_on:
            assert trial.lock
            if self.workshop.lab.next_run(trial.lock, self.order(trial.version), Counter()).matches:
                return True
        return run is None or machine_faults.lacks_gpu(run)

    def _failed_import(self, trial: Trial) -> Run | None:
        """The stack's import, or the script's import of one of its modules, if that raised."""
        assert trial.lock and trial.load
        if not trial.loaded:
            return trial.load.run
        first_runs = self.workshop.lab.log.runs[trial.lock.key][:1]
        return next((run for run in first_runs if _raised_inside_an_import(run)), None)

    def _no_wheel(self, sha: str) -> Exception:
        lead, tried, obstacles = self.plan.stack.lead, self._tried, self._obstacles
        if tried:
            wheels = listing(trial.commit.wheel for trial in tried if trial.commit)
            return InputError(
                f"The commit {sha[:10]} loads on no wheel of {lead}. It was tried over {wheels}, and the nearest "
                f"gives {_import_error(tried[0])}. If it needs newer native code, build a wheel and offer it with "
                "--find-links, or choose a commit nearer to a wheel. If that error is the bug, name it with --fail-on."
            )
        build, reason = obstacles[0]
        message = (
            f"The commit {sha[:10]} needs a wheel of {lead}, and none installs. The nearest, {build.version}: {reason}."
        )
        if any(isinstance(error, UnsupportedCuda) for _, error in obstacles):
            return MachineError(f"{message} Use a runner that meets that. If the repro needs no GPU, pass --cuda cpu.")
        return InputError(f"{message} --find-links can offer another wheel, and --with other versions beside it.")


def _raised_inside_an_import(run: Run) -> bool:
    frames = run.chain[0].frames if run.chain else ()
    importing = [frame for frame in frames if frame.in_script and frame.code.startswith(("import ", "from "))]
    return bool(importing) and not frames[-1].in_script


def _import_error(trial: Trial) -> str:
    failure = trial.load and failure_of(trial.load.run)
    return quote(failure.summary) if failure else "an error in the script's imports"


def _with_note(trial: Trial, tried: list[Trial]) -> Trial:
    if tried and tried[0].commit:
        trial.notes.append(f"{trial.version} does not load over {tried[0].commit.wheel}: {_import_error(tried[0])}.")
    return trial
