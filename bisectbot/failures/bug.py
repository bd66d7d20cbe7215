"""Classifies a run: it passes, shows the bug, fails in another way, or cannot be tested."""

import functools
import math
import re
from dataclasses import dataclass

from bisectbot.failures import machine_faults
from bisectbot.failures.compare import same_failure
from bisectbot.failures.run import CANNOT_TEST, Run, required_tests, skipped_test
from bisectbot.failures.signature import Signature, signature_of
from bisectbot.search.outcome import Outcome
from bisectbot.text import shorten

_NUMBER_WITH_COMMAS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")

failure_of = functools.lru_cache(maxsize=2048)(signature_of)


@dataclass(frozen=True)
class Bug:
    signatures: tuple[Signature, ...] = ()  # The failures seen at the bad point.
    in_output: bool = False  # The bug is a line of output that matches `--fail-on`.
    any_failure: bool = False
    at_import: bool = False  # The stack cannot be imported at the bad point.
    erratic: bool = False
    """The runs at the bad point vary, as they do when memory is corrupted, so a crash may happen on any line."""
    tests: frozenset[str] = frozenset()
    """When a test session is judged as a whole, it does not pass if it skipped one of these tests."""

    @staticmethod
    def learned(runs: list[Run], loaded: bool, in_output: bool, any_failure: bool) -> "Bug":
        """The bug that the bad point's runs show. `loaded` says whether the stack can be imported there."""
        failures = distinct_failures(runs)
        erratic = len(failures) > 1 or (bool(failures) and any(run.clean for run in runs))
        return Bug(failures, in_output, any_failure, not loaded, erratic, required_tests(runs))

    def is_like(self, failure: Signature) -> bool:
        """Whether `failure` is one of the failures seen at the bad point."""
        known_signals = {known.code for known in self.signatures if known.kind == "signal"}
        if self.erratic and failure.kind == "signal" and failure.code in known_signals:
            return True
        return any(same_failure(failure, known) for known in self.signatures)

    def outcome(self, run: Run, loaded: bool) -> Outcome:
        """`loaded` says whether the stack can be imported in the run's environment."""
        if run.in_setup and not untestable(run):
            return Outcome.OTHER if loaded else Outcome.SKIP
        if self.in_output and run.matches:
            return Outcome.FAIL
        if not (failure := failure_of(run)):
            return Outcome.SKIP if skipped_test(run, self.tests) else Outcome.PASS
        if untestable(run):
            return Outcome.SKIP
        # A crash or a hang has too little detail to be recognised in a build that cannot even be imported.
        recognisable = loaded or self.at_import or failure.kind == "exception"
        if not self.in_output and recognisable and self.is_like(failure):
            return Outcome.FAIL
        if not loaded:
            return Outcome.SKIP
        return Outcome.FAIL if self.any_failure and not self.in_output else Outcome.OTHER

    def describe(self, run: Run) -> str:
        """One line that says how the run failed. It is empty if the run passed."""
        if self.in_output and run.matches:
            return shorten(run.matches[0][0], 300)
        if run.status == CANNOT_TEST:
            return shorten(run.untested, 300) or f"the repro exited with {CANNOT_TEST}"
        if run.clean and (test := skipped_test(run, self.tests)):
            return shorten(f"{test} did not run", 300)
        if not (failure := failure_of(run)):
            return ""
        return f"in --setup: {failure.summary}" if run.in_setup else failure.summary


def untestable(run: Run) -> bool:
    return run.status == CANNOT_TEST or machine_faults.wrong_driver(run)


def distinct_failures(runs: list[Run]) -> tuple[Signature, ...]:
    failures: list[Signature] = []
    for run in runs:
        failure = None if run.in_setup or untestable(run) else failure_of(run)
        if failure and not any(same_failure(failure, known) for known in failures):
            failures.append(failure)
    return tuple(failures)


def value_of(run: Run) -> float | None:
    """The number that `--metric` captured, if the run printed exactly one."""
    if len(run.matches) != 1 or untestable(run):
        return None
    text = run.matches[0][1].strip().rstrip(".")
    try:
        value = float(text.replace(",", "") if _NUMBER_WITH_COMMAS.fullmatch(text) else text)
    except ValueError:
        return None
    return value if math.isfinite(value) else None
