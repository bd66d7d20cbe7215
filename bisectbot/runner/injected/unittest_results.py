"""Records each test's outcome under unittest's own runner. It is copied into each venv."""

import os
import sys
from typing import Any, Callable

import _bisectbot_hook as hook  # type: ignore[import-not-found]


def patch_results(result_class: Any) -> None:
    """Wrap the methods of `unittest.TestResult`. Under pytest the wrappers record nothing, since the plugin does."""

    def after(method: str, callback: Callable[..., None]) -> None:
        original = getattr(result_class, method)

        def wrapper(self: Any, test: Any, *args: Any, **kwargs: Any) -> Any:
            returned = original(self, test, *args, **kwargs)
            if "PYTEST_CURRENT_TEST" not in os.environ and not kwargs:
                callback(self, test, *args)
            return returned

        setattr(result_class, method, wrapper)

    after("startTest", lambda _, test: _record(test, outcome="running"))
    after("addSuccess", lambda _, test: _record(test, outcome="pass"))
    after("addUnexpectedSuccess", lambda _, test: _record(test, outcome="pass"))
    after("addExpectedFailure", lambda _, test, error: _record(test, outcome="skip", said="expected to fail"))
    after("addSkip", _record_skip)
    after("addError", _record_failure)
    after("addFailure", _record_failure)
    after("addSubTest", _record_subtest)


def _record(test: Any, **fields: object) -> None:
    """Ignore unittest's placeholder objects, such as that for a subtest or a class that could not be set up."""
    if not type(test).__module__.startswith("unittest."):
        hook.write_record({"test": test.id(), **fields})


def _record_skip(result: Any, test: Any, reason: object) -> None:
    if type(test).__name__ in ("_ErrorHolder", "ModuleSkipped"):
        hook.write_record({"uncollected": f"Skipped: {reason}"})
    if type(test).__name__ == "_SubTest":
        _record(test.test_case, subtest=test._subDescription(), outcome="skip")
    _record(test, outcome="skip", said=f"Skipped: {reason}")


def _record_subtest(result: Any, test: Any, subtest: Any, error: Any) -> None:
    if error:
        _record(test, subtest=subtest._subDescription(), outcome="fail")
        _record_failure(result, test, error)


def _record_failure(result: Any, test: Any, error: Any) -> None:
    file = getattr(sys.modules.get(type(test).__module__), "__file__", None) or ""
    _record(test, chain=hook.exception_chain(error[1], file))
    _record(test, outcome="fail", said=result._exc_info_to_string(error, test)[-hook.MAX_TEST_MESSAGE :])
