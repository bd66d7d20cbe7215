# SHIM
from bisectbot.failures.run import failing_tests, matched_nothing, run_of_test

__all__ = ["failing_tests", "matched_nothing", "run_of_test"]
