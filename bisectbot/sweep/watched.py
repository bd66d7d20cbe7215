"""Scripts that maintainers added to the sweep with `/bisect watch`, kept as they were approved."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from bisectbot.errors import InputError, as_machine_errors
from bisectbot.options import SPECS
from bisectbot.options.values import as_issue
from bisectbot.sweep.journal import WATCHED, Journal, Record, now, read_shelf

# What describes the bug. The points belong to one bisection, and the machine's settings to the sweep.
_KEPT = {name for name, spec in SPECS.items() if spec.in_header} - {"good", "bad", "scan"} | {"allow_network"}


@dataclass(frozen=True)
class Watch:
    issue: str
    script: str | None
    """None when the issue is no longer watched."""
    options: Mapping[str, object]
    by: str
    turn: int
    """Orders the requests for one issue, since two runners' clocks may disagree."""
    time: str


def watch(state: Path, issue: str, script: str, options: Mapping[str, object], by: str) -> None:
    """Sweep `script` from now on, in place of any that the issue had."""
    kept = {name: _storable(name, value) for name, value in options.items() if name in _KEPT and value is not None}
    _request(state, issue, script, kept, by)


def unwatch(state: Path, issue: str, by: str) -> bool:
    """False if the issue was not watched."""
    return _request(state, issue, None, {}, by)


def read_watched(state: Path) -> tuple[list[Watch], list[str]]:
    """The issues being watched, and the places of damaged records."""
    latest, damaged = _latest(state)
    return [one for _, one in sorted(latest.items()) if one.script is not None], damaged


def _request(state: Path, issue: str, script: str | None, options: Mapping[str, object], by: str) -> bool:
    try:
        issue = as_issue(issue)
    except ValueError as error:
        raise InputError(f"The issue {issue!r} {error}.") from None
    with as_machine_errors():
        last = _latest(state)[0].get(issue.lower())
        if (script, options) == ((last.script, last.options) if last else (None, {})):
            return False
        Journal(state, WATCHED).add(asdict(Watch(issue, script, options, by, last.turn + 1 if last else 1, now())))
    return True


def _latest(state: Path) -> tuple[dict[str, Watch], list[str]]:
    latest: dict[str, Watch] = {}

    def take(record: Record) -> None:
        if not isinstance(script := record["script"], str | None):
            raise TypeError(script)
        options = {name: value for name, value in record["options"].items() if name in _KEPT}
        one = Watch(
            as_issue(record["issue"]), script, options, str(record["by"]), int(record["turn"]), str(record["time"])
        )
        last = latest.get(one.issue.lower())
        if last is None or (one.turn, one.time) >= (last.turn, last.time):
            latest[one.issue.lower()] = one

    return latest, read_shelf(state, WATCHED, take)


def _storable(name: str, value: object) -> object:
    """An option as JSON holds it and `bisect()` takes it."""
    if name == "env" and isinstance(value, Mapping):
        value = [(key, int(one) if isinstance(one, bool) else one) for key, one in value.items()]
    if isinstance(value, list | tuple):
        return ["=".join(map(str, item)) if isinstance(item, tuple) else str(item) for item in value]
    if isinstance(value, re.Pattern):
        return value.pattern
    return value if isinstance(value, bool | int | float) else str(value)
