"""From two nights that differ to a change that can be told: confirm it, then bisect it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bisectbot.commands.run import run_bisection
from bisectbot.errors import InputError, MissingResource
from bisectbot.progress import Progress
from bisectbot.report.redact import without_paths
from bisectbot.report.result import Result
from bisectbot.sweep.detect import Transition, is_flaky, next_transition
from bisectbot.sweep.records import DECIDED, WHOLE, BuildId, SweepChange, SweepRun
from bisectbot.sweep.runner import NO_LIMIT, Ready, SweepRunner, together
from bisectbot.text import quote

_FAILURES = 3  # A check ends at its first failure or after three passes, so a failing side needs several.
_DOUBT = 3  # The factor for a repro that was flaky lately.
_MOST_TEXT = 20_000


@dataclass
class ChangeConfirmer:
    nightly: SweepRunner
    deadline: float | None
    tolerance: float
    _looks: dict[tuple[str, BuildId], list[SweepRun]] = field(default_factory=dict)
    _results: dict[tuple[str, str, str, bool], Result] = field(default_factory=dict)
    """A file's tests share their checks and their bisection."""
    _cut_short: set[str] = field(default_factory=set)

    def confirm(self, ready: Ready) -> None:
        """Look into every open turn. Each round either records a change or takes a night out of the comparison."""
        state = self.nightly.state
        while turn := next_transition(
            state.history(ready.repro.name, ready.recipe).values(), list(self._changes(ready)), self.tolerance
        ):
            if change := self._confirmed(ready, turn):
                state.add_change(change)

    def bisect(self, ready: Ready) -> None:
        """The waiting changes, oldest first, while there is time."""
        state = self.nightly.state
        for change in [one for one in state.changes[ready.repro.name].values() if one.waiting]:
            if change.recipe != ready.recipe:
                state.add_change(_unbisected(change, "The repro was edited before that could be bisected."))
            elif change.id in self._cut_short or self._time_left() <= 0:
                return
            else:
                state.add_change(self._bisected(ready, change))

    def _changes(self, ready: Ready) -> Iterator[SweepChange]:
        return (one for one in self.nightly.state.changes[ready.repro.name].values() if one.recipe == ready.recipe)

    def _confirmed(self, ready: Ready, turn: Transition) -> SweepChange | None:
        name, today = ready.repro.name, self.nightly.today
        change = SweepChange(
            name,
            ready.recipe,
            turn.test,
            turn.direction,
            turn.before,
            turn.after,
            turn.origin.version,
            "confirmed",
            today,
        )
        if turn.values:  # Only a bisection measures often enough to tell two levels apart.
            return replace(change, status="suspected", values=turn.values)
        was, now = ("fail", "pass") if turn.direction == "fix" else ("pass", "fail")
        self.nightly.voice(ready)(
            Progress("note", detail=f"{was} on {turn.before}, {now} on {turn.after}. Confirming.")
        )
        seen, _ = self._again(ready, turn.after, turn.test)
        if seen != now:
            # The older night stays the one to compare with, so a real change is still caught on a later build.
            self._mark(ready, turn.after, turn.test, "flaky" if seen in (*DECIDED, "flaky") else "skip")
            return None
        seen, detail = self._again(ready, turn.before, turn.test)
        if seen == was:
            return change
        if seen == "flaky":
            self._mark(ready, turn.before, turn.test, "flaky")
            reason = f"It is flaky on {turn.before}."
        elif seen == now:
            reason = f"{turn.before} now does the same, so the cause is not in the builds."
        else:
            reason = f"{turn.before} cannot be run again to compare: {quote(detail or seen)}."
        return replace(change, status="dismissed", summary=reason)

    def _again(self, ready: Ready, build: BuildId, test: str) -> tuple[str, str]:
        """How the build behaves on this machine today, and its failure."""
        name = ready.repro.name
        history = self.nightly.state.history(name, ready.recipe)
        wanted = 1 if ready.request.options.steady or history[build].outcome == "pass" else _FAILURES
        wanted *= _DOUBT if is_flaky(history.values()) else 1
        looks = self._looks.setdefault((name, build), [])
        try:
            if len(looks) < wanted:
                looks += self.nightly.look(ready, build, wanted - len(looks), fresh=True)
        except MissingResource:
            raise
        except InputError as error:  # The build is gone from the index.
            return "skip", str(error)
        night = together(looks)
        return night.outcome if test == WHOLE else night.outcome_of(test), night.detail

    def _mark(self, ready: Ready, build: BuildId, test: str, outcome: str) -> None:
        state = self.nightly.state
        night = state.history(ready.repro.name, ready.recipe)[build]
        tonight = state.latest[ready.repro.name]
        if test != WHOLE:
            tests = {**night.tests, test: outcome}
            whole = "flaky" if outcome == "flaky" and "fail" not in tests.values() else night.outcome
            state.add_night(replace(night, outcome=whole, tests=tests))
        else:
            shown = together([night, *self._looks[ready.repro.name, build]])
            state.add_night(replace(shown, outcome="flaky" if outcome == "flaky" else "skip"))
        if tonight.build != build:
            state.add_night(tonight)  # The last record is the one that reports show.

    def _bisected(self, ready: Ready, change: SweepChange) -> SweepChange:
        # A runner that keeps no cache would start a long one afresh every night, so only the first try is cut short.
        limit = NO_LIMIT if change.cut_short else self._time_left()
        started, outcome = time.monotonic(), change
        for origin in dict.fromkeys([change.origin, change.before.version]):
            try:
                result = self._search(ready, change, origin, limit)
            except MissingResource:
                raise
            except InputError as error:
                outcome = _unbisected(change, f"It could not be bisected: {quote(str(error))}.")
                continue
            if result.status != "found" and time.monotonic() - started >= limit:
                self._cut_short.add(change.id)
                self._results.clear()
                return replace(change, cut_short=True)
            outcome = _concluded(change, result)
            if result.suspects:
                break
        return outcome

    def _search(self, ready: Ready, change: SweepChange, origin: str, limit: float) -> Result:
        ends = [self.nightly.point(version) for version in (origin, change.after.version)]
        good, bad = reversed(ends) if change.direction == "fix" else ends
        if (key := (ready.repro.name, good, bad, bool(change.values))) not in self._results:
            given = {**ready.repro.given, "good": good, "bad": bad, "max_time": limit, "scan": False, "newest": False}
            # A number measured on another night says as much about that night's machine as about the build.
            given["fresh"] = bool(change.values) and not change.cut_short
            if ready.request.options.metric and not change.values:
                given |= {"metric": None, "any_failure": True}
            found = run_bisection(ready.file, given, self.nightly.voice(ready), self.nightly.commons)
            folders = [ready.repro.path.parent] if ready.repro.path else []
            self._results[key] = without_paths(found, ready.request.options, folders)
        result = self._results[key]
        return next((one for one in result.tests if one.test == change.test), result)

    def _time_left(self) -> float:
        return NO_LIMIT if self.deadline is None else self.deadline - time.monotonic()


def _concluded(change: SweepChange, result: Result) -> SweepChange:
    if change.test != WHOLE and result.test not in (None, change.test):
        return replace(change, status="dismissed", summary="The test did not fail when it was bisected.")
    # The runner's log and its folders mean nothing to a reader.
    result = replace(result, notes=tuple(note for note in result.notes if "--fresh" not in note))
    text = result.to_text().replace(f" Logs: {result.logs}", "")
    markdown = result.to_markdown().replace(f" Logs: {quote(result.logs)}", "")
    if len(markdown) > _MOST_TEXT:
        markdown = replace(result, failures=(), stretches=(), swaps=(), timeline=(), logs="").to_markdown()
    change = replace(change, summary=result.summary, text=text[:_MOST_TEXT], markdown=markdown)
    if result.status in ("found", "range") and result.direction == change.direction:
        return replace(change, status="found" if result.status == "found" else "range", suspects=result.suspects)
    return (
        _unbisected(change, result.summary) if result.status == "inconclusive" else replace(change, status="dismissed")
    )


def _unbisected(change: SweepChange, reason: str) -> SweepChange:
    """What was confirmed is still true of the two builds that were swept."""
    return replace(change, status="range" if change.status == "confirmed" else "dismissed", summary=reason)
