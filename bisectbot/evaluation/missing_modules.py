"""Installs a third-party module that a build imports but does not declare, and runs the repro again.

If the run then fails in another way, that failure is the bug. If the bad point then passes, the missing module is.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from bisectbot.evaluation.candidate import Installed
from bisectbot.evaluation.prepare import EnvironmentPreparer
from bisectbot.failures.machine_faults import missing_module
from bisectbot.failures.run import Run
from bisectbot.runner.runner import RunSettings
from bisectbot.text import quote

# The failure beneath may be flaky, so one pass does not show that there is none.
_PASSES_NEEDED = 10


@dataclass(frozen=True)
class Attempt:
    build: Installed
    run: Run


@dataclass
class MissingModules:
    preparer: EnvironmentPreparer
    steady: bool
    one_bug: bool
    """True in a search, where the bad point defines the bug for all builds. `check` judges each point by itself."""
    blames_own_imports: bool = False
    """Whether it can be the bug that the repro's own import is missing, as when a requirement stops bringing it."""
    undeclared: list[tuple[str, Installed]] = field(default_factory=list)
    """Each module whose absence is the bug, with the build that passed once it had that module."""

    def install(self, first: Attempt, settings: RunSettings, run_repro: Callable[[Installed], Run]) -> list[Attempt]:
        """Returns `first`, followed by one attempt for each module that was installed."""
        attempts = [first]
        while module := self._module_to_install(attempts[-1].run):
            if not (build := self.preparer.add_module(attempts[-1].build, module, settings)):
                break
            project = build.added_modules[module]
            settings.on_progress("note", f"{build.label} lacks the module {quote(module)}. Installed {project}.")
            run = run_repro(build)
            if _is_unrelated_project(module, run):
                break
            attempts.append(Attempt(build, run))
        return attempts

    def attempt_with_the_bug(
        self,
        attempts: list[Attempt],
        run_repro: Callable[[Installed], Run],
        missing_at_good_end: Callable[[], Collection[str]],
    ) -> Attempt:
        """For a point whose failure defines the bug."""
        last = attempts[-1]
        for _ in range(0 if self.steady else _PASSES_NEEDED - 1):
            if last.run.clean:
                last = Attempt(last.build, run_repro(last.build))
        if not last.run.clean:
            return last
        # A module that the good end lacks too is not what changed, and the script's own imports are not the build's.
        missing_at_both_ends = missing_at_good_end()
        for attempt in attempts[:-1]:
            module = missing_module(attempt.run)
            may_be_the_bug = self.blames_own_imports or not _imported_by_the_script(attempt.run)
            if module and module not in missing_at_both_ends and may_be_the_bug:
                self.undeclared.append((module, last.build))
                return attempt
        return last

    def _module_to_install(self, run: Run) -> str | None:
        module = missing_module(run)
        is_the_bug = run.matches or (self.one_bug and module in dict(self.undeclared))
        return None if is_the_bug else module


def _is_unrelated_project(module: str, run: Run) -> bool:
    """A project that merely has the same name lacks what the build then asks of the module."""
    errors = [error for error in run.chain if error.type in ("ImportError", "ModuleNotFoundError", "AttributeError")]
    phrases = (f"from '{module}'", f"module '{module}'", f"named '{module}.", f"named '{module}'")
    return any(phrase in error.message for error in errors for phrase in phrases)


def _imported_by_the_script(run: Run) -> bool:
    frames = [frame for error in run.chain[-1:] for frame in error.frames if "importlib" not in frame.file]
    return bool(frames) and frames[-1].in_script
