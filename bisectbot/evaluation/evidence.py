"""The runs that a search has made so far, and what each means for the bug. Nothing here starts a run."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from bisectbot.evaluation.candidate import Candidate, Uninstallable
from bisectbot.failures.bug import Bug
from bisectbot.failures.machine_faults import may_depend_on_load
from bisectbot.failures.output_diff import OutputDiff
from bisectbot.failures.printed_lines import RequiredLines, with_printed_lines
from bisectbot.failures.run import Run, failing_tests, run_of_test
from bisectbot.options import Options
from bisectbot.search.outcome import Outcome, Tally


@dataclass(frozen=True, eq=False)
class Entry:
    """One run of a candidate. Both runs are None if it could not be installed."""

    candidate: Candidate
    logged_run: Run | None
    run: Run | None
    """Under pytest, the logged run as far as it concerns the test that is being searched for."""


class Evidence:
    def __init__(
        self,
        options: Options,
        good: Candidate | None,
        bad: Candidate | None,
        read_output: Callable[[Run], str],
        test: str | None = None,
    ) -> None:
        """With no `bad`, as in `check`, every failure counts. `test` defaults to the first that fails there."""
        self._options, self._good, self._bad, self._read_output = options, good, bad, read_output
        self.test = test
        self.entries: list[Entry] = []
        self.only_slow: set[Entry] = set()
        """Runs that timed out on a candidate which ended once it was given more time. They count for nothing."""
        self._outcomes: dict[tuple[Entry, Bug], Outcome] = {}

    def add(self, candidate: Candidate, run: Run | None) -> Entry:
        self.entries.append(self._entry(candidate, run))
        if self.test is None and run and run.session and (failing := self.failing_tests()):
            self.test = failing[0]
            self.entries = [self._entry(entry.candidate, entry.logged_run) for entry in self.entries]
        return self.entries[-1]

    def for_test(self, test: str, candidates: Collection[Candidate]) -> "Evidence":
        """The runs of these candidates, read for another test."""
        evidence = Evidence(self._options, self._good, self._bad, self._read_output, test)
        for entry in self.entries:
            if entry.candidate in candidates:
                evidence.add(entry.candidate, entry.logged_run)
        return evidence

    def entries_of(self, candidate: Candidate | None) -> list[Entry]:
        return [entry for entry in self.entries if entry.candidate is candidate]

    def runs_of(self, candidate: Candidate | None) -> list[Run]:
        return [entry.run for entry in self.entries_of(candidate) if entry.run and entry not in self.only_slow]

    @property
    def runs(self) -> list[Run]:
        return [entry.run for entry in self.entries if entry.run]

    @property
    def candidates(self) -> list[Candidate]:
        return list(dict.fromkeys(entry.candidate for entry in self.entries))

    @property
    def bug(self) -> Bug:
        """It is learned from the bad end's runs, so it may change as those are added."""
        options, runs = self._options, self.runs_of(self._bad)
        bad_end_imports = not (self._bad and runs) or self._bad.installed.imports
        nothing_to_learn = self._bad is None or (options.scan and all(run.clean for run in runs))
        in_output = bool(options.fail_on or options.prints)
        any_failure = options.any_failure or (nothing_to_learn and not options.diff_output)
        bug = Bug.learned(runs, bad_end_imports, in_output, any_failure)
        read, at_good = self._read_output, self.runs_of(self._good)
        if options.diff_output:
            return replace(bug, by_output=OutputDiff.learned(read, at_good, runs))
        if options.prints:
            return replace(bug, by_output=RequiredLines.learned(read, at_good, options.prints))
        return bug

    def failing_tests(self) -> list[str]:
        """The tests that each deserve a search of their own."""
        if self._options.reads_output or self._bad is None:
            return []
        entries = self.entries if self._options.scan else self.entries_of(self._bad)
        runs = (entry.logged_run for entry in entries if entry.logged_run)
        return list(dict.fromkeys(test for run in runs for test in failing_tests(run)))

    def outcome(self, entry: Entry, bug: Bug) -> Outcome:
        if entry.run is None:
            return Outcome.SKIP
        if (key := (entry, bug)) not in self._outcomes:
            self._outcomes[key] = bug.outcome(entry.run, entry.candidate.installed.imports)
        return self._outcomes[key]

    def is_pass(self, logged_run: Run) -> bool:
        return self.bug.outcome(self._as_evidence(logged_run), loaded=True) is Outcome.PASS

    def tallies(self) -> dict[Candidate, Tally]:
        bug, outcomes = self.bug, defaultdict(list)
        for entry in self.entries:
            if entry not in self.only_slow:
                outcomes[entry.candidate].append(self.outcome(entry, bug))
        return {candidate: Tally.of(seen) for candidate, seen in outcomes.items()}

    def failing_runs(self, candidate: Candidate) -> list[Run]:
        bug, entries = self.bug, self.entries_of(candidate)
        return [entry.run for entry in entries if entry.run and self.outcome(entry, bug) is Outcome.FAIL]

    def may_have_failed_from_load(self, candidate: Candidate) -> bool:
        if not (failures := self.failing_runs(candidate)):
            return False
        return all(
            run.concurrent and may_depend_on_load(run, candidate.installed.environment.modules) for run in failures
        )

    def outputs(self, candidate: Candidate, verdict: Outcome | None) -> tuple[str, ...]:
        """What it printed in the runs that had this outcome."""
        bug, entries = self.bug, self.entries_of(candidate)
        return tuple(
            self._read_output(entry.run) for entry in entries if entry.run and self.outcome(entry, bug) is verdict
        )

    def describe(self, entry: Entry) -> str:
        """The run's failure in one line, or why there was no run."""
        if isinstance(entry.candidate.prepared, Uninstallable):
            return entry.candidate.prepared.reason
        assert entry.run
        failure = self.bug.describe(entry.run)
        return failure if entry.candidate.installed.imports or entry.run.clean else f"does not load: {failure}"

    def _entry(self, candidate: Candidate, run: Run | None) -> Entry:
        return Entry(candidate, run, run and self._as_evidence(run))

    def _as_evidence(self, logged_run: Run) -> Run:
        run, lines = run_of_test(logged_run, self.test), self._options.prints
        return with_printed_lines(run, self._read_output(run), lines) if lines else run
