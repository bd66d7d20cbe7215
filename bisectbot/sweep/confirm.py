"""Confirms a difference between two sweeps by running both builds again, and then bisects it."""

import time
from dataclasses import dataclass, field, replace

from bisectbot.commands.run import run_bisection
from bisectbot.errors import InputError, MissingResource
from bisectbot.progress import Progress
from bisectbot.report.redact import without_paths
from bisectbot.report.result import Result
from bisectbot.sweep.detect import Transition, is_flaky, next_transition
from bisectbot.sweep.records import CONCLUSIVE, WHOLE_REPRO, BuildId, SweepChange, SweepOutcome, SweepRun
from bisectbot.sweep.runner import NO_TIME_LIMIT, LoadedRepro, SweepRunner, combine_runs
from bisectbot.sweep.state import SweepState
from bisectbot.text import quote

# A check ends after three passes but at its first failure, so a failing build needs several checks.
_CHECKS_OF_A_FAILING_BUILD = 3
_FACTOR_IF_RECENTLY_FLAKY = 3
_MAX_REPORT_LENGTH = 20_000


@dataclass
class ChangeConfirmer:
    runner: SweepRunner
    deadline: float | None
    """The `time.monotonic()` after which bisections are left for the next sweep."""
    tolerance: float
    # The tests of one file share their reruns and their bisection.
    _reruns: dict[tuple[str, BuildId], list[SweepRun]] = field(default_factory=dict)
    _results: dict[tuple[str, str, str, bool], Result] = field(default_factory=dict)
    _out_of_time: set[str] = field(default_factory=set)
    """The ids of the changes whose bisection this sweep has cut short."""

    @property
    def _state(self) -> SweepState:
        return self.runner.state

    def confirm(self, loaded: LoadedRepro) -> None:
        """Examine each new transition of the repro."""
        # The loop ends because each round either records a change or takes a run out of the comparison.
        while transition := self._next_transition(loaded):
            if change := self._examine(loaded, transition):
                self._state.add_change(change)

    def bisect(self, loaded: LoadedRepro) -> None:
        """Bisect the repro's waiting changes, oldest first, while there is time."""
        waiting = [change for change in self._state.changes[loaded.name].values() if change.awaits_bisection]
        for change in waiting:
            if change.recipe != loaded.recipe:
                reason = "The repro was edited before that could be bisected."
                self._state.add_change(_without_bisection(change, reason))
            elif change.id in self._out_of_time or self._time_left() <= 0:
                return
            else:
                self._state.add_change(self._bisect_change(loaded, change))

    def _next_transition(self, loaded: LoadedRepro) -> Transition | None:
        changes = [change for change in self._state.changes[loaded.name].values() if change.recipe == loaded.recipe]
        return next_transition(self.runner.history(loaded).values(), changes, self.tolerance)

    def _examine(self, loaded: LoadedRepro, transition: Transition) -> SweepChange | None:
        """Returns None if the newer build does not repeat its result."""
        test, before, after = transition.test, transition.before, transition.after
        change = SweepChange(
            repro=loaded.name,
            recipe=loaded.recipe,
            test=test,
            direction=transition.direction,
            before=before,
            after=after,
            origin=transition.origin.version,
            status="confirmed",
            date=self.runner.today,
        )
        if transition.values:  # Only a bisection takes enough samples to tell two levels of a metric apart.
            return replace(change, status="suspected", values=transition.values)
        old_outcome, new_outcome = ("fail", "pass") if transition.direction == "fix" else ("pass", "fail")
        note = f"{old_outcome} on {before}, {new_outcome} on {after}. Confirming."
        self.runner.listener_for(loaded)(Progress("note", detail=note))

        outcome, _ = self._rerun(loaded, after, test)
        if outcome != new_outcome:
            # The older run stays the one to compare with, so a real change is still caught on a later build.
            self._overrule(loaded, after, test, "flaky" if outcome in CONCLUSIVE else "skip")
            return None

        outcome, detail = self._rerun(loaded, before, test)
        if outcome == old_outcome:
            return change
        if outcome == "flaky":
            self._overrule(loaded, before, test, "flaky")
            reason = f"It is flaky on {before}."
        elif outcome == new_outcome:
            reason = f"{before} now does the same, so the cause is not in the builds."
        else:
            reason = f"{before} cannot be run again to compare: {quote(detail or outcome)}."
        return replace(change, status="dismissed", summary=reason)

    def _rerun(self, loaded: LoadedRepro, build: BuildId, test: str) -> tuple[str, str]:
        """The outcome and the error line that the build gives on this machine today."""
        history = self.runner.history(loaded)
        checks = 1 if loaded.request.options.steady or history[build].outcome == "pass" else _CHECKS_OF_A_FAILING_BUILD
        if is_flaky(history.values()):
            checks *= _FACTOR_IF_RECENTLY_FLAKY
        reruns = self._reruns.setdefault((loaded.name, build), [])
        if len(reruns) < checks:
            try:
                reruns += self.runner.check(loaded, build, checks - len(reruns), fresh=True)
            except MissingResource:
                raise
            except InputError as error:  # The build is gone from the index.
                return "skip", str(error)
        run = combine_runs(reruns)
        return run.outcome if test == WHOLE_REPRO else run.outcome_of(test), run.detail

    def _overrule(self, loaded: LoadedRepro, build: BuildId, test: str, outcome: SweepOutcome) -> None:
        """Replace the recorded outcome of `test` on the build, which takes that run out of the comparison."""
        run = self.runner.history(loaded)[build]
        latest = self._state.latest[loaded.name]
        if test == WHOLE_REPRO:
            run = replace(combine_runs([run, *self._reruns[loaded.name, build]]), outcome=outcome)
        else:
            run = replace(run, tests={**run.tests, test: outcome})
            if outcome == "flaky" and "fail" not in run.tests.values():
                run = replace(run, outcome="flaky")
        self._state.add_run(run)
        if latest.build != build:
            self._state.add_run(latest)  # Reports show a repro's last record.

    def _bisect_change(self, loaded: LoadedRepro, change: SweepChange) -> SweepChange:
        # Only the first attempt has a time limit. Otherwise a runner without a cache might start over every night.
        time_limit = NO_TIME_LIMIT if change.cut_short else self._time_left()
        started = time.monotonic()
        bisected = change
        # If the bisection from the origin gives no suspects, the last build before the change is tried instead.
        for start in dict.fromkeys([change.origin, change.before.version]):
            try:
                result = self._run_bisection(loaded, change, start, time_limit)
            except MissingResource:
                raise
            except InputError as error:
                bisected = _without_bisection(change, f"It could not be bisected: {quote(str(error))}.")
                continue
            if result.status != "found" and time.monotonic() - started >= time_limit:
                self._out_of_time.add(change.id)
                self._results.clear()
                return replace(change, cut_short=True)
            bisected = _with_result(change, result)
            if result.suspects:
                break
        return bisected

    def _run_bisection(self, loaded: LoadedRepro, change: SweepChange, start: str, time_limit: float) -> Result:
        older, newer = self.runner.point(start), self.runner.point(change.after.version)
        good, bad = (newer, older) if change.direction == "fix" else (older, newer)
        metric_moved = bool(change.values)
        key = (loaded.name, good, bad, metric_moved)
        if key not in self._results:
            options = {
                **loaded.repro.options,
                "good": good,
                "bad": bad,
                "max_time": time_limit,
                "scan": False,
                "newest": False,
                # A value from an earlier sweep says as much about that sweep's machine as about the build.
                "fresh": metric_moved and not change.cut_short,
            }
            if loaded.request.options.metric and not metric_moved:
                options |= {"metric": None, "any_failure": True}
            listener = self.runner.listener_for(loaded)
            # The runner's log and its folders mean nothing to someone who reads the report elsewhere.
            result = run_bisection(loaded.file, options, listener, self.runner.session, mention_log=False)
            folders = [loaded.repro.path.parent] if loaded.repro.path else []
            self._results[key] = without_paths(result, loaded.request.options, folders)
        result = self._results[key]
        return next((test_result for test_result in result.tests if test_result.test == change.test), result)

    def _time_left(self) -> float:
        return NO_TIME_LIMIT if self.deadline is None else self.deadline - time.monotonic()


def _with_result(change: SweepChange, result: Result) -> SweepChange:
    if change.test != WHOLE_REPRO and result.test not in (None, change.test):
        return replace(change, status="dismissed", summary="The test did not fail when it was bisected.")
    markdown = result.to_markdown()
    if len(markdown) > _MAX_REPORT_LENGTH:
        markdown = replace(result, failures=(), stretches=(), swaps=(), timeline=()).to_markdown()
    change = replace(change, summary=result.summary, text=result.to_text()[:_MAX_REPORT_LENGTH], markdown=markdown)
    if result.status in ("found", "range") and result.direction == change.direction:
        return replace(change, status="found" if result.status == "found" else "range", suspects=result.suspects)
    if result.status == "inconclusive":
        return _without_bisection(change, result.summary)
    return replace(change, status="dismissed")


def _without_bisection(change: SweepChange, reason: str) -> SweepChange:
    """A confirmed change is still known to lie between the two swept builds. A suspected one is dismissed."""
    return replace(change, status="range" if change.status == "confirmed" else "dismissed", summary=reason)
