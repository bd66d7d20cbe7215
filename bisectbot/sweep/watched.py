"""Stores the scripts that maintainers added to the sweep with `/bisect watch`, exactly as they were approved."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from bisectbot.errors import as_machine_errors
from bisectbot.options import SPECS
from bisectbot.options.values import as_issue, parse_value, to_json_value
from bisectbot.sweep.state import Journal, Record

# A watch stores the options that describe the bug. The points belong to one bisection, and the rest to the machine.
_STORED_OPTIONS = {name for name, spec in SPECS.items() if spec.in_header} - {"good", "bad", "scan", "by_date"} | {
    "allow_network"
}


@dataclass(frozen=True)
class Watch:
    """One `/bisect watch` or `/bisect unwatch`. The field names are the keys of the stored format."""

    issue: str
    script: str | None  # None for an unwatch.
    options: Mapping[str, Any]
    by: str
    turn: int  # A sequence number among the issue's records, because the clocks of two runners may disagree.
    time: str


def watch(state: Path, issue: str, script: str | None, options: Mapping[str, object], by: str) -> bool:
    """Sweep `script` from now on, in place of any that the issue had. Returns False if this changes nothing."""
    issue = parse_value(as_issue, issue, "The issue")
    stored = {name: to_json_value(value) for name, value in _storable(options).items()}
    with as_machine_errors():
        latest, _ = _latest_by_issue(state)
        previous = latest.get(issue.lower(), Watch(issue, None, {}, by, 0, ""))
        if (script, stored) == (previous.script, previous.options):
            return False
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        Journal(state, "watched").add(asdict(Watch(issue, script, stored, by, previous.turn + 1, now)))
    return True


def unwatch(state: Path, issue: str, by: str) -> bool:
    return watch(state, issue, None, {}, by)


def read_watched(state: Path) -> tuple[list[Watch], list[str]]:
    """The issues that are being watched, and the locations of damaged records."""
    latest, damaged = _latest_by_issue(state)
    return [latest[issue] for issue in sorted(latest) if latest[issue].script is not None], damaged


def _latest_by_issue(state: Path) -> tuple[dict[str, Watch], list[str]]:
    watches = []

    def load(record: Record) -> None:
        entry = msgspec.convert(record, Watch)
        watches.append(replace(entry, issue=as_issue(entry.issue), options=_storable(entry.options)))

    damaged = Journal(state, "watched").load(load)
    watches.sort(key=lambda entry: (entry.turn, entry.time))
    return {entry.issue.lower(): entry for entry in watches}, damaged


def _storable(options: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in options.items() if name in _STORED_OPTIONS and value is not None}
