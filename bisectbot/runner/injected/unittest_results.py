"""Copied into each venv, where it notes how each test ends under unittest's own runner."""

import os
import sys
from typing import Any, Callable

import _bisectbot_hook as hook  # type: ignore[import-not-found]

_SAID = 3000


def watch(results: Any) -> None:
    def after(method: str, then: Callable[..., None]) -> None:
        original = getattr(results, method)

        def noting(self: Any, test: Any, *rest: Any, **named: Any) -> Any:
            answer = original(self, test, *rest, **named)
            if "PYTEST_CURRENT_TEST" not in os.environ and not named:
                then(self, test, *rest)
            return answer

        setattr(results, method, noting)

    after("startTest", lambda _, test: _note(test, outcome="running"))
    after("addSuccess", lambda _, test: _note(test, outcome="pass"))
    after("addUnexpectedSuccess", lambda _, test: _note(test, outcome="pass"))
    after("addExpectedFailure", lambda _, test, error: _note(test, outcome="skip", said="expected to fail"))
    after("addSkip", _skipped)
    after("addError", _failed)
    after("addFailure", _failed)
    after("addSubTest", lambda result, test, subtest, error: _failed(result, test, error) if error else None)


def _note(test: Any, **facts: object) -> None:
    """unittest's own stand-ins, for a subtest or a class that could not be set up, are no tests."""
    if not type(test).__module__.startswith("unittest."):
        hook.note({"test": test.id(), **facts})


def _skipped(result: Any, test: Any, reason: object) -> None:
    if type(test).__name__ in ("_ErrorHolder", "ModuleSkipped"):
        hook.note({"uncollected": f"Skipped: {reason}"})
    _note(test, outcome="skip", said=f"Skipped: {reason}")


def _failed(result: Any, test: Any, error: Any) -> None:
    file = getattr(sys.modules.get(type(test).__module__), "__file__", None) or ""
    _note(test, chain=hook.chain(error[1], os.path.basename(file), _SAID))
    _note(test, outcome="fail", said=result._exc_info_to_string(error, test)[-_SAID:])
