"""A build that stops on a third-party module which it does not declare gets that module, and is run again.

If another failure lies beneath, that one is the bug. If the bad point then passes, the missing module is the bug.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from bisectbot.failures import machine_faults
from bisectbot.failures.run import Run
from bisectbot.job.trials import Trial, Workshop
from bisectbot.runner.runner import RunSettings
from bisectbot.text import listing, quote, some_of

# A bug beneath may be flaky, so one pass does not show that there is none.
_PASSES = 10


@dataclass(frozen=True)
class Attempt:
    trial: Trial
    run: Run


@dataclass
class MissingModules:
    workshop: Workshop
    steady: bool
    searching: bool
    """There is one bug, learned at the bad point. `check` judges each point by itself."""
    undeclared: list[tuple[str, Trial]] = field(default_factory=list)
    """Each module whose absence is the bug, with the trial that passed once it had it."""

    def install(self, first: Attempt, order: RunSettings, launch: Callable[[Trial], Run]) -> list[Attempt]:
        """`first`, and then one attempt for each module that was installed."""
        attempts = [first]
        while (module := self._wanted(attempts[-1].run)) and attempts[-1].trial.pairing:
            if not (trial := self.workshop.with_module(attempts[-1].trial, module, order)):
                break
            order.say("note", f"{trial.version} lacks the module {quote(module)}. Installed {trial.added[module]}.")
            if _is_a_namesake(module, run := launch(trial)):
                break
            attempts.append(Attempt(trial, run))
        return attempts

    def choose(
        self, attempts: list[Attempt], launch: Callable[[Trial], Run], lacking_at_good: Callable[[], Collection[str]]
    ) -> Attempt:
        """At a point whose failure defines the bug: the attempt that shows the bug."""
        last = attempts[-1]
        for _ in range(0 if self.steady else _PASSES - 1):
            if last.run.clean:
                last = Attempt(last.trial, launch(last.trial))
        if not last.run.clean:
            return last
        # A module that the good point lacks too cannot be what changed, and the script's own are no fault of a build.
        common = lacking_at_good()
        for attempt in attempts[:-1]:
            module = machine_faults.missing_module(attempt.run)
            if module and module not in common and not _imported_by_the_script(attempt.run):
                self.undeclared.append((module, last.trial))
                return attempt
        return last

    def notes(self, trials: Iterable[Trial]) -> Iterator[str]:
        for module, trial in self.undeclared:
            yield (
                f"The bug is an undeclared dependency: {trial.version} imports {quote(module)}, and passes once "
                f"{trial.added[module]} is installed."
            )
        builds: dict[tuple[str, str], list[str]] = defaultdict(list)
        for trial in trials:
            for module, project in trial.added.items():
                builds[module, project].append(trial.version)
        for (module, project), versions in builds.items():
            yield (
                f"{listing(some_of(list(dict.fromkeys(versions))))} stopped on the missing module {quote(module)}, so "
                f"{project} was installed and the repro was run again."
            )

    def _wanted(self, run: Run) -> str | None:
        module = machine_faults.missing_module(run)
        is_the_bug = run.matches or (self.searching and module in dict(self.undeclared))
        return None if is_the_bug else module


def _is_a_namesake(module: str, run: Run) -> bool:
    """An unrelated project of that name lacks what is then asked of the module."""
    errors = [link for link in run.chain if link.type in ("ImportError", "ModuleNotFoundError", "AttributeError")]
    phrases = (f"from '{module}'", f"module '{module}'", f"named '{module}.", f"named '{module}'")
    return any(phrase in link.message for link in errors for phrase in phrases)


def _imported_by_the_script(run: Run) -> bool:
    frames = [frame for link in run.chain[-1:] for frame in link.frames if "importlib" not in frame.file]
    return bool(frames) and frames[-1].in_script
