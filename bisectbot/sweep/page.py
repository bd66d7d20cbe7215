"""Renders the status page, a single HTML file with a grid of repros and builds.

To keep the file small, a row is a string with one sign for each build. `templates/page.js` turns it into cells.
"""

import base64
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import groupby, pairwise
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from bisectbot.sweep.changes import current_events, describe, group_changes, headline, is_flaky, open_regressions
from bisectbot.sweep.records import PASS_OR_FAIL, BuildId, SweepChange, SweepRun
from bisectbot.sweep.report import OUTCOME_LABELS, count_outcomes
from bisectbot.sweep.repros import SweepRepro
from bisectbot.sweep.state import History, SweepState
from bisectbot.text import plain

_SIGNS = {"pass": "+", "fail": "x", "flaky": "~", "other": "?", "skip": "s", "broken": "b", "error": "!"}
_NEW_ERROR_SIGN = "#"
_ROW_ORDER = ("invalid", "error", "fail", "flaky", "other", "broken", "skip", "pass")
_RECENT_BUILDS = 7
_MAX_COLUMNS = 366
_MAX_TESTS_IN_MESSAGE = 20
_MAX_DETAIL_BYTES = 2_000_000
_TEMPLATES = Path(__file__).with_name("templates")


class _Row:
    def __init__(self, state: SweepState, repro: SweepRepro) -> None:
        self.repro, self.latest = repro, state.latest[repro.name]
        histories, current = list(state.histories[repro.name].values()), state.history(repro.name, self.latest.recipe)
        self.runs = {build: run for history in (*histories, current) for build, run in history.items()}
        self.edited_at = {next(iter(history)) for history in histories[1:]}  # The first build of each later recipe.
        self.recently_flaky = is_flaky(current)
        self.changes = list(state.changes[repro.name].values())
        recent_builds = list(self.runs)[-_RECENT_BUILDS:]
        self.changed_recently = any(change.confirmed and change.after in recent_builds for change in self.changes)
        self.error_changed_at = set(_builds_with_a_new_error(current))
        self.open_regressions = open_regressions(self.changes, self.latest.recipe)
        # These three are indexed by column.
        self.cells: list[SweepRun | None] = []
        self.failure_numbers: dict[int, int] = {}
        self.change_ids: dict[int, list[str]] = defaultdict(list)

    def signs(self) -> str:
        return "".join(map(self._sign, self.cells))

    def _sign(self, run: SweepRun | None) -> str:
        if not run:
            return "."
        return _NEW_ERROR_SIGN if run.build in self.error_changed_at else _SIGNS.get(run.outcome, "!")

    def encoded_failures(self) -> str:
        """The failure numbers in run-length encoding: 7, 7, 7, none, 2 becomes "7*3 0 2"."""
        numbers = (self.failure_numbers.get(column, 0) for column in range(len(self.cells)))
        lengths = [(number, len(list(repeats))) for number, repeats in groupby(numbers)]
        return " ".join(f"{number}*{length}" if length > 1 else str(number) for number, length in lengths)


@dataclass(frozen=True)
class _Grid:
    title: str
    columns: Sequence[tuple[BuildId | None, str]]  # A build and its day, or None and a day with no swept nightly.
    rows: Sequence[_Row]
    days_without_nightly: Collection[str]

    def months(self) -> Iterator[tuple[str, int]]:
        """Each month's label and its number of columns. There are none unless every build is a dated nightly."""
        if all(day and (not build or build.nightly) for build, day in self.columns):
            for month, days in groupby(day[:7] for _, day in self.columns):
                width = len(list(days))
                yield date.fromisoformat(f"{month}-01").strftime("%b %Y" if width > 2 else "%b"), width


class _Details:
    """The failures and changes that the cells link to. They are taken from the newest build back, up to a size."""

    def __init__(self, state: SweepState, rows: Sequence[_Row]) -> None:
        self.changes: list[SweepChange] = []
        self.failure_numbers: dict[tuple[str, str], int] = {}  # By message and output.
        self.first_with_output: dict[str, int] = {}  # An output is printed once, with the failure of this number.
        self._size = 0
        for age in range(1, _MAX_COLUMNS + 1):
            for row in rows:
                column = len(row.cells) - age
                if column >= 0 and self._size < _MAX_DETAIL_BYTES and (run := row.cells[column]):
                    self._add_changes(row, column, run)
                    if message := _cell_message(run, row):
                        row.failure_numbers[column] = self._add_failure(message, state.output_of(run))
        self.changes.sort(key=lambda change: (change.date, change.after.day), reverse=True)

    def _add_changes(self, row: _Row, column: int, run: SweepRun) -> None:
        for change in row.changes:
            if change.after == run.build and self._size < _MAX_DETAIL_BYTES:
                self.changes.append(change)
                self._count_size(describe(change) + (change.text or change.summary))
                if change.status != "dismissed":
                    row.change_ids[column].append(change.id)

    def _add_failure(self, message: str, output: str) -> int:
        if (message, output) not in self.failure_numbers:
            self._count_size(message if output in self.first_with_output else message + output)
            self.failure_numbers[message, output] = len(self.failure_numbers) + 1
            self.first_with_output.setdefault(output, len(self.failure_numbers))
        return self.failure_numbers[message, output]

    def _count_size(self, text: str) -> None:
        self._size += len(escape(text).encode(errors="replace")) + 100  # The tags take about 100 bytes.


def render_page(state: SweepState, repros: Sequence[SweepRepro], damaged: Sequence[str]) -> str:
    rows = [_Row(state, repro) for repro in repros if repro.name in state.latest]
    rows.sort(
        key=lambda row: (not row.open_regressions, not row.changed_recently, _ROW_ORDER.index(row.latest.outcome))
    )
    grids, latest_runs = list(_make_grids(state, rows)), [row.latest for row in rows]
    details = _Details(state, rows)
    groups = [[change] for change in details.changes if change.awaits_bisection]
    groups += group_changes(details.changes)
    groups += [[change] for change in details.changes if change.status == "dismissed"]
    still_open = [change for row in rows for change in row.open_regressions]
    still_open.sort(key=lambda change: (change.date, change.after.day), reverse=True)
    open_groups = [[change] for change in still_open if change.awaits_bisection] + group_changes(still_open)
    legend = [(sign, outcome, OUTCOME_LABELS[outcome]) for outcome, sign in _SIGNS.items()]
    script = (_TEMPLATES / "page.js").read_text("utf-8")
    jinja = jinja2.Environment(loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True, finalize=_sanitize)
    jinja.trim_blocks = jinja.lstrip_blocks = True
    jinja.filters |= {"code_spans": _code_spans, "issue_url": _issue_url, "describe": describe, "headline": headline}
    return jinja.get_template("page.html").render(
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        now=datetime.now(UTC),
        outcome_counts=count_outcomes(latest_runs),
        events=current_events(state, latest_runs),
        legend=[*legend, (_NEW_ERROR_SIGN, "new-error", "failing with a new error")],
        open_groups=open_groups,
        damaged=damaged,
        rows=rows,
        grids=grids,
        details=details,
        groups=groups,
    )


def _make_grids(state: SweepState, rows: Sequence[_Row]) -> Iterator[_Grid]:
    """Each package has a grid for its nightlies and a grid for its releases. This fills in the rows' cells."""
    rows_by_grid = defaultdict(list)
    for row in rows:
        if last_build := row.latest.build or next(reversed(row.runs), None):
            rows_by_grid[last_build.package, not last_build.nightly].append(row)
    for (package, of_releases), grid_rows in sorted(rows_by_grid.items()):
        builds = {build for row in grid_rows for build in row.runs if build.package == package}
        days_with_build = {build.day for build in builds}  # A nightly may have been published after it was missed.
        columns: list[tuple[BuildId | None, str]] = []
        for build, following in pairwise([*sorted(builds), None]):
            assert build
            columns.append((build, build.day))
            gap = state.missing_days[build].union(_days_between(build, following))
            columns += [(None, day) for day in sorted(gap - days_with_build)]
        columns = columns[-_MAX_COLUMNS:]
        missing = {day for build in builds for day in state.missing_days[build]}
        for row in grid_rows:
            row.cells = [row.runs.get(build) if build else None for build, _ in columns]
        yield _Grid(f"{package} releases" if of_releases else package, columns, grid_rows, missing)


def _days_between(build: BuildId, following: BuildId | None) -> list[str]:
    if not (following and build.nightly and following.nightly and build.day and following.day):
        return []
    last = date.fromisoformat(following.day)
    days = min((last - date.fromisoformat(build.day)).days, _MAX_COLUMNS)
    return [(last - timedelta(back)).isoformat() for back in range(1, days)]


def _builds_with_a_new_error(history: History) -> Iterator[BuildId]:
    results = [(build, run) for build, run in history.items() if run.outcome in PASS_OR_FAIL]
    for (_, previous), (build, run) in pairwise(results):
        both_fail = previous.outcome == run.outcome == "fail"
        if both_fail and previous.detail != run.detail and not run.fails_like(previous):
            yield build


def _cell_message(run: SweepRun, row: _Row) -> str:
    lines = ["The repro or its options were edited, so this is a new baseline."] if run.build in row.edited_at else []
    if run.value is not None:
        lines.append(f"metric {run.value:g}")
    tests = [f"{outcome}: {test}" for test, outcome in run.tests.items() if outcome != "pass"]
    lines += [run.detail, *tests[:_MAX_TESTS_IN_MESSAGE]]
    if len(tests) > _MAX_TESTS_IN_MESSAGE:
        lines.append(f"and {len(tests) - _MAX_TESTS_IN_MESSAGE} more")
    return "\n".join(filter(None, lines))


def _sanitize(value: object) -> object:
    """Remove control characters and passwords from every string that the template prints, but not from `Markup`."""
    return plain(value) if type(value) is str else value


def _code_spans(sentence: str) -> Markup:
    """Escape the sentence, and turn text between backticks into `<code>` elements."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(plain(sentence)))))


def _issue_url(issue: str) -> str:
    server = os.environ.get("GITHUB_SERVER_URL", "")
    if not server.startswith(("https://", "http://")):
        server = "https://github.com"
    return f"{server.rstrip('/')}/{issue.replace('#', '/issues/')}"
