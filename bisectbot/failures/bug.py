"""What a run means, given what the bug is."""

import functools
import math
import re
from dataclasses import dataclass

from bisectbot.failures import machine_faults
from bisectbot.failures.compare import same_failure
from bisectbot.failures.run import CANNOT_TEST, Run
from bisectbot.failures.signature import Signature, signature_of
from bisectbot.failures.tests import required_tests, skipped_test
from bisectbot.search.outcome import Outcome
from bisectbot.text import shorten

failure_of = functools.lru_cache(maxsize=2048)(signature_of)


@dataclass(frozen=True)
class Bug:
    signatures: tuple[Signature, ...] = ()
    """The failures seen at the bad point."""
    in_output: bool = False
    any_failure: bool = False
    at_import: bool = False
    """The stack does not load at the bad point."""
    erratic: bool = False
    """The bad point's runs vary, as they do when memory is corrupted, so a crash may fall anywhere."""
    tests: frozenset[str] = frozenset()
    """When a run of tests is read as a whole, those that it cannot pass by skipping."""

    @staticmethod
    def learned(runs: list[Run], loaded: bool, in_output: bool, any_failure: bool) -> "Bug":
        failures = distinct_failures(runs)
        erratic = len(failures) + any(run.clean for run in runs) > 1
        return Bug(failures, in_output, any_failure, not loaded, erratic, required_tests(runs))

    def is_like(self, failure: Signature) -> bool:
        crashes = {known.code for known in self.signatures if known.kind == "signal" and self.erratic}
        crashed = failure.kind == "signal" and failure.code in crashes
        return crashed or any(same_failure(failure, known) for known in self.signatures)

    def outcome(self, run: Run, loaded: bool) -> Outcome:
        if run.in_setup and not untestable(run):
            return Outcome.OTHER if loaded else Outcome.SKIP
        if self.in_output and run.matches:
            return Outcome.FAIL
        if (failure := failure_of(run)) is None:
            return Outcome.SKIP if skipped_test(run, self.tests) else Outcome.PASS
        if untestable(run):
            return Outcome.SKIP
        # A crash or a hang says too little to be recognised in a build that does not even load.
        if not self.in_output and (loaded or self.at_import or failure.kind == "exception") and self.is_like(failure):
            return Outcome.FAIL
        if not loaded:
            return Outcome.SKIP
        return Outcome.FAIL if self.any_failure and not self.in_output else Outcome.OTHER

    def describe(self, run: Run) -> str:
        if self.in_output and run.matches:
            return shorten(run.matches[0][0], 300)
        if run.status == CANNOT_TEST:
            return shorten(run.untested, 300) or f"the repro exited with {CANNOT_TEST}"
        if run.clean and (test := skipped_test(run, self.tests)):
            return shorten(f"{test} did not run", 300)
        failure = failure_of(run)
        return ("in --setup: " * run.in_setup + failure.summary) if failure else ""


def untestable(run: Run) -> bool:
    return run.status == CANNOT_TEST or machine_faults.wrong_driver(run)


def distinct_failures(runs: list[Run]) -> tuple[Signature, ...]:
    found: list[Signature] = []
    for run in runs:
        failure = None if run.in_setup else failure_of(run)
        if failure and not untestable(run) and not any(same_failure(failure, known) for known in found):
            found.append(failure)
    return tuple(found)


def value_of(run: Run) -> float | None:
    """The `--metric` number, if the run gave exactly one."""
    if len(run.matches) != 1 or untestable(run):
        return None
    text = run.matches[0][1].strip().rstrip(".")
    try:
        value = float(text.replace(",", "") if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text) else text)
    except ValueError:
        return None
    return value if math.isfinite(value) else None
