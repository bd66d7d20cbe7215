"""Stores the scripts that maintainers added to the sweep with `/bisect watch`, exactly as they were approved."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from bisectbot.errors import InputError, as_machine_errors
from bisectbot.options import SPECS
from bisectbot.options.values import as_issue
from bisectbot.sweep.journal import WATCHED_FOLDER, Journal, Record, load_records, now

# A watch stores the options that describe the bug. The points belong to one bisection, and the machine's settings
# belong to the sweep.
_HEADER_OPTIONS = {name for name, spec in SPECS.items() if spec.in_header}
_STORED_OPTIONS = (_HEADER_OPTIONS - {"good", "bad", "scan"}) | {"allow_network"}


@dataclass(frozen=True)
class Watch:
    """One `/bisect watch` or `/bisect unwatch`. The field names are the keys of the stored format."""

    issue: str
    script: str | None
    """None for an unwatch."""
    options: Mapping[str, Any]
    by: str
    turn: int
    """A sequence number among the issue's records, because the clocks of two runners may disagree."""
    time: str


def watch(state: Path, issue: str, script: str, options: Mapping[str, object], by: str) -> None:
    """Sweep `script` from now on, in place of any script that the issue had."""
    stored = {
        name: _json_value(name, value)
        for name, value in options.items()
        if name in _STORED_OPTIONS and value is not None
    }
    _store(state, issue, script, stored, by)


def unwatch(state: Path, issue: str, by: str) -> bool:
    """Returns False if the issue was not watched."""
    return _store(state, issue, None, {}, by)


def read_watched(state: Path) -> tuple[list[Watch], list[str]]:
    """The issues that are being watched, and the locations of damaged records."""
    latest, damaged = _latest_by_issue(state)
    return [latest[issue] for issue in sorted(latest) if latest[issue].script is not None], damaged


def _store(state: Path, issue: str, script: str | None, options: Mapping[str, object], by: str) -> bool:
    """Returns False, and stores nothing, if the record would change nothing."""
    try:
        issue = as_issue(issue)
    except ValueError as error:
        raise InputError(f"The issue {issue!r} {error}.") from None
    with as_machine_errors():
        latest, _ = _latest_by_issue(state)
        previous = latest.get(issue.lower())
        current = (previous.script, previous.options) if previous else (None, {})
        if (script, options) == current:
            return False
        turn = previous.turn + 1 if previous else 1
        Journal(state, WATCHED_FOLDER).add(asdict(Watch(issue, script, options, by, turn, now())))
    return True


def _latest_by_issue(state: Path) -> tuple[dict[str, Watch], list[str]]:
    latest: dict[str, Watch] = {}

    def load(record: Record) -> None:
        entry = msgspec.convert(record, Watch)
        options = {name: value for name, value in entry.options.items() if name in _STORED_OPTIONS}
        entry = replace(entry, issue=as_issue(entry.issue), options=options)
        previous = latest.get(entry.issue.lower())
        if previous is None or (entry.turn, entry.time) >= (previous.turn, previous.time):
            latest[entry.issue.lower()] = entry

    damaged = load_records(state, WATCHED_FOLDER, load)
    return latest, damaged


def _json_value(name: str, value: object) -> object:
    """An option's value in a form that JSON can hold and `bisect()` accepts."""
    if name == "env" and isinstance(value, Mapping):
        value = [(key, int(setting) if isinstance(setting, bool) else setting) for key, setting in value.items()]
    if isinstance(value, list | tuple):
        return ["=".join(map(str, item)) if isinstance(item, tuple) else str(item) for item in value]
    if isinstance(value, re.Pattern):
        return value.pattern
    return value if isinstance(value, bool | int | float) else str(value)
