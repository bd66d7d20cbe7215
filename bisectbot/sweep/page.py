"""Renders the status page, a single HTML file with a grid of repros and builds.

To keep the file small, a row is a string with one sign for each build. `templates/page.js` turns it into cells.
"""

import base64
import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from itertools import groupby
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from bisectbot.sweep.detect import is_flaky
from bisectbot.sweep.journal import now
from bisectbot.sweep.records import BuildId, SweepChange, SweepRun
from bisectbot.sweep.report import OUTCOME_LABELS, count_outcomes
from bisectbot.sweep.repros import SweepRepro
from bisectbot.sweep.state import History, SweepState
from bisectbot.sweep.summary import current_events, describe, group_changes, headline
from bisectbot.text import plain

_SIGNS = {
    "pass": "+",
    "fail": "x",
    "flaky": "~",
    "other": "?",
    "skip": "s",
    "broken": "b",
    "error": "!",
    "invalid": "!",
}
_ROW_ORDER = ("invalid", "error", "fail", "flaky", "other", "broken", "skip", "pass")
_RECENT_BUILDS = 7
_MAX_COLUMNS = 366
_MAX_TESTS_IN_MESSAGE = 20
_MAX_LIST_BYTES = 1_500_000
"""The size of the list of failures, and of the list of changes. Their oldest entries stay only in the state."""
_TEMPLATES = Path(__file__).with_name("templates")


@dataclass
class _ByteBudget:
    remaining: int = _MAX_LIST_BYTES

    def spend(self, text: str, markup_bytes: int) -> bool:
        """Whether `text` and the tags around it fit. Once something has not fitted, nothing does."""
        if self.remaining >= 0:
            self.remaining -= markup_bytes + len(escape(text).encode(errors="replace"))
        return self.remaining >= 0


@dataclass(frozen=True)
class _Column:
    build: BuildId
    day: str
    missing: bool = False
    """No nightly was published on `day`. `build` is then the one before it."""


@dataclass
class _Row:
    repro: SweepRepro
    latest: SweepRun
    recently_flaky: bool
    runs: History
    """The runs of all the repro's recipes."""
    edited_at: Collection[BuildId]
    """The builds on which the repro was first run after an edit."""
    signs: str = ""
    failure_numbers: list[int] = field(default_factory=list)
    """For each column, its number in the list of failures, or 0. A negative number stands for a similar failure."""
    change_ids: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Indexed by column."""

    def run_in(self, column: _Column) -> SweepRun | None:
        return None if column.missing else self.runs.get(column.build)

    @property
    def encoded_failures(self) -> str:
        """`failure_numbers` in run-length encoding: 7, 7, 7, 0, -2 becomes "7*3 0 -2"."""
        lengths = [(number, len(list(repeats))) for number, repeats in groupby(self.failure_numbers)]
        return " ".join(f"{number}*{length}" if length > 1 else str(number) for number, length in lengths)


@dataclass(frozen=True)
class _Grid:
    title: str
    columns: Sequence[_Column]
    rows: Sequence[_Row]

    @cached_property
    def dated(self) -> bool:
        """Whether the columns are labelled with dates instead of versions."""
        return all(column.day and column.build.nightly for column in self.columns)

    @property
    def months(self) -> Iterator[tuple[str, int]]:
        """The label of each month and its number of columns."""
        for month, columns in groupby(self.columns, lambda column: column.day[:7]):
            width = len(list(columns))
            yield date.fromisoformat(f"{month}-01").strftime("%b %Y" if width > 2 else "%b"), width


@dataclass(frozen=True)
class _ListedFailure:
    message: str
    output: str
    similar: int
    """The number of a similar failure whose output is shown for this one too, or 0."""


def render_page(state: SweepState, repros: Sequence[SweepRepro], damaged: Sequence[str]) -> str:
    rows = [_make_row(state, repro) for repro in repros if repro.name in state.latest]
    rows.sort(key=lambda row: (not _changed_recently(state, row), _ROW_ORDER.index(row.latest.outcome)))
    latest_runs = [row.latest for row in rows]
    grids = list(_make_grids(state, rows))
    changes, omitted_changes = _list_changes(state, rows)
    _link_changes(grids, changes)
    groups = [
        *([change] for change in changes if change.awaits_bisection),
        *group_changes(change for change in changes if change.located),
        *([change] for change in changes if change.status == "dismissed"),
    ]
    script = _read_template("page.js")
    jinja = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined, finalize=_sanitize
    )
    jinja.filters |= {"code_spans": _code_spans, "issue_url": _issue_url}
    return jinja.from_string(_read_template("page.html")).render(
        style=Markup(_read_template("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        time=now()[:16].replace("T", " "),
        outcome_counts=count_outcomes(latest_runs),
        events=current_events(state, latest_runs),
        damaged=damaged,
        not_run=[row for row in rows if not row.latest.build],
        grids=grids,
        failures=_list_failures(state, grids),
        groups=groups,
        latest_groups=[group for group in groups if group[0].confirmed][:3],
        omitted_changes=omitted_changes,
        legend=[(sign, outcome, OUTCOME_LABELS[outcome]) for outcome, sign in _SIGNS.items() if outcome != "invalid"],
        describe=describe,
        headline=headline,
    )


def _make_row(state: SweepState, repro: SweepRepro) -> _Row:
    latest = state.latest[repro.name]
    histories = list(state.histories[repro.name].values())
    current = state.history(repro.name, latest.recipe)
    runs = {build: run for history in (*histories, current) for build, run in history.items()}
    edited_at = {next(iter(history)) for history in histories[1:]}
    return _Row(repro, latest, is_flaky(current.values()), runs, edited_at)


def _changed_recently(state: SweepState, row: _Row) -> bool:
    recent = list(row.runs)[-_RECENT_BUILDS:]
    return any(change.confirmed and change.after in recent for change in state.changes[row.repro.name].values())


def _make_grids(state: SweepState, rows: Sequence[_Row]) -> Iterator[_Grid]:
    """Each package has a grid for its nightlies and a grid for its releases."""
    rows_by_grid: dict[tuple[str, bool], list[_Row]] = defaultdict(list)
    for row in rows:
        if build := row.latest.build or next(reversed(row.runs), None):
            rows_by_grid[build.package, not build.nightly].append(row)
    for (package, of_releases), grid_rows in sorted(rows_by_grid.items()):
        builds = {build for row in grid_rows for build in row.runs if build.package == package}
        columns = _make_columns(state, builds)
        for row in grid_rows:
            row.signs = "".join(_SIGNS[run.outcome] if run else "." for run in map(row.run_in, columns))
            row.failure_numbers = [0] * len(columns)
        yield _Grid(f"{package} releases" if of_releases else package, columns, grid_rows)


def _make_columns(state: SweepState, builds: Collection[BuildId]) -> list[_Column]:
    missing_days_after = defaultdict(set)
    for missing in state.missing_nightlies:
        missing_days_after[missing.newest].add(missing.day)
    days_with_build = {build.day for build in builds}  # A nightly may have been published after it was missed.
    columns = []
    for build in sorted(builds):
        columns.append(_Column(build, build.day))
        columns += [_Column(build, day, missing=True) for day in sorted(missing_days_after[build] - days_with_build)]
    return columns[-_MAX_COLUMNS:]


def _list_failures(state: SweepState, grids: Sequence[_Grid]) -> list[_ListedFailure]:
    """List each repro's distinct failures, newest first, and fill in the rows' `failure_numbers`."""
    failures: list[_ListedFailure] = []
    number_by_message: dict[tuple[str, str], int] = {}
    number_by_output: dict[tuple[str, str], int] = {}
    budget = _ByteBudget()
    for row, index, run in _cells_newest_first(grids):
        message = _cell_message(run, edited=run.build in row.edited_at)
        if not message:
            continue
        if number := number_by_message.get((run.repro, message)):
            row.failure_numbers[index] = number
            continue
        similar = number_by_output.get(run.output_key, 0)
        output = "" if similar else state.output_of(run)
        if budget.spend(message + output, markup_bytes=50):
            failures.append(_ListedFailure(message, output, similar))
            row.failure_numbers[index] = number_by_message[run.repro, message] = len(failures)
            number_by_output.setdefault(run.output_key, len(failures))
        else:
            row.failure_numbers[index] = -similar
    return failures


def _cells_newest_first(grids: Sequence[_Grid]) -> Iterator[tuple[_Row, int, SweepRun]]:
    """Each cell that has a run, with its row and the index of its column."""
    for age in range(_MAX_COLUMNS):
        for grid in grids:
            index = len(grid.columns) - 1 - age
            if index < 0:
                continue
            for row in grid.rows:
                if run := row.run_in(grid.columns[index]):
                    yield row, index, run


def _cell_message(run: SweepRun, edited: bool) -> str:
    lines = []
    if edited:
        lines.append("The repro or its options were edited, so this is a new baseline.")
    if run.value is not None:
        lines.append(f"metric {run.value:g}")
    if run.detail:
        lines.append(run.detail)
    tests = [f"{outcome}: {test}" for test, outcome in run.tests.items() if outcome != "pass"]
    lines += tests[:_MAX_TESTS_IN_MESSAGE]
    if len(tests) > _MAX_TESTS_IN_MESSAGE:
        lines.append(f"and {len(tests) - _MAX_TESTS_IN_MESSAGE} more")
    return "\n".join(lines)


def _list_changes(state: SweepState, rows: Sequence[_Row]) -> tuple[list[SweepChange], int]:
    """The changes that fit on the page, newest first, and the number of those that do not."""
    changes = [change for row in rows for change in state.changes[row.repro.name].values()]
    changes.sort(key=lambda change: (change.date, change.after.day))
    budget = _ByteBudget()
    listed = []
    for change in reversed(changes):
        # The description may appear a second time, as a group's heading.
        if not budget.spend(describe(change) * 2 + (change.text or change.summary), markup_bytes=250):
            break
        listed.append(change)
    return listed, len(changes) - len(listed)


def _link_changes(grids: Sequence[_Grid], changes: Sequence[SweepChange]) -> None:
    """Fill in the rows' `change_ids`, so that a cell links to the changes that were found on its build."""
    for grid in grids:
        rows = {row.repro.name: row for row in grid.rows}
        indexes = {column.build: index for index, column in enumerate(grid.columns) if not column.missing}
        for change in reversed(changes):
            if change.repro in rows and change.after in indexes and change.status != "dismissed":
                rows[change.repro].change_ids[indexes[change.after]].append(change.id)


def _read_template(name: str) -> str:
    return (_TEMPLATES / name).read_text("utf-8")


def _sanitize(value: object) -> object:
    """Remove control characters and passwords from every string that the template prints, but not from `Markup`."""
    return plain(value) if type(value) is str else value


def _code_spans(sentence: str) -> Markup:
    """Turn text between backticks into `<code>` elements, and escape everything."""
    parts = plain(sentence).split("`")
    return Markup("").join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in enumerate(parts)
    )


def _issue_url(issue: str) -> str:
    server = os.environ.get("GITHUB_SERVER_URL", "")
    if not server.startswith(("https://", "http://")):
        server = "https://github.com"
    return f"{server.rstrip('/')}/{issue.replace('#', '/issues/')}"
