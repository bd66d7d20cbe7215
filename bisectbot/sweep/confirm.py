"""Confirms a suspected change by running both builds again, and then bisects it."""

import math
import time
from dataclasses import replace

from bisectbot.commands.run import run_bisection
from bisectbot.errors import InputError, MissingResource
from bisectbot.progress import Progress
from bisectbot.report.redact import without_paths
from bisectbot.report.result import Result
from bisectbot.sweep.changes import changes_to_reopen, is_flaky, next_change
from bisectbot.sweep.records import CONCLUSIVE, WHOLE_REPRO, BuildId, SweepChange, SweepOutcome, SweepRun
from bisectbot.sweep.runner import ReproRunner, combine_runs
from bisectbot.text import quote

# A check ends after three passes but at its first failure, so a failing build needs several checks.
_CHECKS_OF_A_FAILING_BUILD = 3
_FACTOR_IF_RECENTLY_FLAKY = 3
_BISECTIONS_BEFORE_A_RANGE = 3
_MAX_REPORT_LENGTH = 20_000


class ChangeConfirmer:
    """Handles the changes of one repro. The tests of one file share their reruns and their bisections."""

    def __init__(self, runner: ReproRunner, deadline: float, tolerance: float) -> None:
        """After the `time.monotonic()` of `deadline`, bisections are left for the next sweep."""
        self.runner, self._deadline, self._tolerance = runner, deadline, tolerance
        self._state = runner.sweep.state
        self._changes = self._state.changes[runner.repro.name]
        self._reruns: dict[BuildId, list[SweepRun]] = {}
        self._bisected: set[str] = set()
        self._results: dict[tuple[str, str, bool], Result] = {}

    def confirm(self) -> None:
        history, today = self.runner.history, self.runner.sweep.today
        for change in list(changes_to_reopen(history, self._known_changes(), self._tolerance)):
            examined = None if change.id in self._bisected else self._examine(change)
            if examined and examined.status != "dismissed":
                self._state.add_change(replace(examined, date=today))
        # The loop ends because each round either records a change or takes a run out of the comparison.
        while suspected := next_change(history, self._known_changes(), self._tolerance):
            if examined := self._examine(suspected):
                self._state.add_change(replace(examined, date=today))

    def bisect(self) -> None:
        """Bisect the waiting changes, oldest first, while there is time. Each gets one attempt in a sweep."""
        for change in [change for change in self._changes.values() if change.awaits_bisection]:
            time_left = self._deadline - time.monotonic()
            if change.recipe != self.runner.recipe:
                self._state.add_change(_unbisected(change, "The repro was edited before that could be bisected."))
            elif time_left <= 0:
                return
            elif change.id not in self._bisected:
                self._bisected.add(change.id)
                # Only the first attempt has a time limit, or a runner without a cache might start over every night.
                is_limited = time_left < math.inf and not change.cut_short
                self._state.add_change(self._bisect_change(change, time_left if is_limited else None))

    def _known_changes(self) -> list[SweepChange]:
        return [change for change in self._changes.values() if change.recipe == self.runner.recipe]

    def _examine(self, change: SweepChange) -> SweepChange | None:
        """Returns None if the newer build does not repeat its result. A change left `suspected` is still bisected."""
        test, before, after = change.test, change.before, change.after
        if change.values or self._is_flaky_on(after, test):
            return change  # Only a bisection makes enough runs to tell two levels or two failure rates apart.
        old_outcome, new_outcome = ("fail", "pass") if change.direction == "fix" else ("pass", "fail")
        note = f"{old_outcome} on {before}, {new_outcome} on {after}. Confirming."
        self.runner.on_progress(Progress("note", detail=note))
        outcome, _ = self._rerun(after, test)
        if outcome != new_outcome:
            # The older run stays the one to compare with, so a real change is still caught on a later build.
            self._overrule(after, test, "flaky" if outcome in CONCLUSIVE else "skip")
            return None

        outcome, detail = self._rerun(before, test)
        if outcome == old_outcome:
            return replace(change, status="confirmed")
        if outcome == "flaky":
            self._overrule(before, test, "flaky")
        if self._is_flaky_on(before, test):
            return change
        if outcome == new_outcome:
            reason = f"{before} now does the same, so the cause is not in the builds."
            return replace(change, status="dismissed", summary=reason)
        return replace(change, summary=f"{before} cannot be run again to compare: {quote(detail or outcome)}.")

    def _is_flaky_on(self, build: BuildId, test: str) -> bool:
        return build in self.runner.history and self.runner.history[build].outcome_of(test) == "flaky"

    def _rerun(self, build: BuildId, test: str) -> tuple[str, str]:
        """The outcome and the error line that the build gives on this machine today."""
        history, steady = self.runner.history, self.runner.request.options.steady
        checks = 1 if steady or history[build].outcome == "pass" else _CHECKS_OF_A_FAILING_BUILD
        if is_flaky(history):
            checks *= _FACTOR_IF_RECENTLY_FLAKY
        reruns = self._reruns.setdefault(build, [])
        if len(reruns) < checks:
            try:
                reruns += self.runner.check(build, checks - len(reruns), fresh=True)
            except MissingResource:
                raise
            except InputError as error:  # The build is gone from the index.
                return "skip", str(error)
        run = combine_runs(reruns)
        return run.outcome if test == WHOLE_REPRO else run.outcome_of(test), run.detail

    def _overrule(self, build: BuildId, test: str, outcome: SweepOutcome) -> None:
        """Replace the recorded outcome of `test` on the build, which takes that run out of the comparison."""
        run = self.runner.history[build]
        latest = self._state.latest[run.repro]
        if test == WHOLE_REPRO:
            run = replace(combine_runs([run, *self._reruns[build]]), outcome=outcome)
        else:
            run = replace(run, tests={**run.tests, test: outcome})
            if outcome == "flaky" and "fail" not in run.tests.values():
                run = replace(run, outcome="flaky")
        self._state.add_run(run)
        if latest.build != build:
            self._state.add_run(latest)  # Reports show a repro's last record.

    def _bisect_change(self, change: SweepChange, max_time: float | None) -> SweepChange:
        # If the bisection from the origin gives no suspects, the last build before the change is tried instead.
        for start in dict.fromkeys([change.origin, change.before.version]):
            try:
                result = self._run_bisection(change, start, max_time)
            except MissingResource:
                raise
            except InputError as error:
                bisected = _left_open(change, f"It could not be bisected: {quote(str(error))}.")
                continue
            if result.status != "found" and max_time and time.monotonic() >= self._deadline:
                return replace(change, cut_short=True)
            bisected = _with_result(change, result)
            if result.suspects:
                break
        return bisected

    def _run_bisection(self, change: SweepChange, start: str, max_time: float | None) -> Result:
        sweep, repro, options = self.runner.sweep, self.runner.repro, self.runner.request.options
        older, newer = sweep.point(start), sweep.point(change.after.version)
        good, bad = (newer, older) if change.direction == "fix" else (older, newer)
        metric_moved = bool(change.values)
        if (good, bad, metric_moved) not in self._results:
            given = {
                **repro.options,
                "good": good,
                "bad": bad,
                "max_time": max_time,
                "scan": False,
                "newest": False,
                "by_date": False,
            }
            # A value from an earlier sweep says as much about that sweep's machine as about the build.
            given["fresh"] = (metric_moved or bool(change.failed_bisections)) and not change.cut_short
            if is_flaky(self.runner.history):
                given["steady"] = False
            if options.metric and not metric_moved:
                given |= {"metric": None, "any_failure": True}
            # The runner's log and its folders mean nothing to someone who reads the report elsewhere.
            result = run_bisection(repro.path, given, self.runner.on_progress, sweep.session, mention_log=False).result
            folders = [repro.path.parent] if repro.path else []
            self._results[good, bad, metric_moved] = without_paths(result, options, folders)
        result = self._results[good, bad, metric_moved]
        return next((test_result for test_result in result.tests if test_result.test == change.test), result)


def _with_result(change: SweepChange, result: Result) -> SweepChange:
    if change.test != WHOLE_REPRO and result.test not in (None, change.test):
        return replace(change, status="dismissed", summary="The test did not fail when it was bisected.")
    markdown = result.to_markdown()
    if len(markdown) > _MAX_REPORT_LENGTH:
        markdown = replace(result, failures=(), stretches=(), swaps=(), timeline=(), repro=None).to_markdown()
    if result.status in ("inconclusive", "good-fails") and _an_end_did_not_run(result):
        return _left_open(change, result.summary)
    change = replace(
        change, summary=result.summary, text=result.to_text(verbose=True)[:_MAX_REPORT_LENGTH], markdown=markdown
    )
    if result.status in ("found", "range") and result.direction == change.direction:
        return replace(change, status="found" if result.status == "found" else "range", suspects=result.suspects)
    if result.status == "inconclusive":
        return _unbisected(change, result.summary)
    return replace(change, status="dismissed")


def _an_end_did_not_run(result: Result) -> bool:
    return any(end.outcome in ("skip", "other") for end in (*result.timeline[:1], *result.timeline[-1:]))


def _left_open(change: SweepChange, reason: str) -> SweepChange:
    """A wheel that is missing today may be back tomorrow. A confirmed change does not wait for it for ever."""
    change = replace(change, summary=reason, failed_bisections=change.failed_bisections + 1)
    gives_up = change.status == "confirmed" and change.failed_bisections >= _BISECTIONS_BEFORE_A_RANGE
    return _unbisected(change, reason) if gives_up else change


def _unbisected(change: SweepChange, reason: str) -> SweepChange:
    """A confirmed change is still known to lie between the two swept builds. A suspected one is dismissed."""
    return replace(change, status="range" if change.status == "confirmed" else "dismissed", summary=reason)
