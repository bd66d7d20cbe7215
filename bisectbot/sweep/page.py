"""The status page: one HTML file. A row is a string with a sign for each night, which a script turns into cells."""

import base64
import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from itertools import groupby
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from bisectbot.sweep.detect import in_order, is_flaky
from bisectbot.sweep.journal import now
from bisectbot.sweep.records import BuildId, SweepChange, SweepRun
from bisectbot.sweep.report import WORDS, tally
from bisectbot.sweep.repros import SweepRepro
from bisectbot.sweep.state import SweepState
from bisectbot.sweep.summary import by_landing, current_events, describe, headline
from bisectbot.text import plain

SIGNS = {"pass": "+", "fail": "x", "flaky": "~", "other": "?", "skip": "s", "broken": "b", "error": "!", "invalid": "!"}
_NIGHTS = 366
_TESTS = 20
# What the page may spend, in bytes. The newest comes first, and all else stays in the state.
_FOR_FAILURES, _FOR_OUTPUTS, _FOR_CHANGES, _FOR_BISECTIONS = 1_000_000, 1_000_000, 700_000, 900_000
_SOURCES = Path(__file__).with_name("templates")
_URGENCY = ("invalid", "error", "fail", "flaky", "other", "broken", "skip", "pass")


@dataclass
class _Purse:
    left: int

    def buys(self, text: str, markup: int = 60) -> bool:
        """`markup` is about what the tags around it cost."""
        if self.left < markup:
            return False
        self.left -= markup + len(escape(text).encode(errors="replace"))
        return self.left >= 0


@dataclass(frozen=True)
class _Column:
    build: BuildId
    day: str
    missing: bool = False


@dataclass
class _Line:
    repro: SweepRepro
    latest: SweepRun
    flaky: bool
    nights: Mapping[BuildId, SweepRun]
    edits: Collection[BuildId]
    """The builds on which it was first run after an edit."""
    signs: str = ""
    failures: list[int] = field(default_factory=list)
    """For each column, the number of its failure; 0 for none."""
    changes: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By column."""

    @property
    def failure_runs(self) -> str:
        return " ".join(f"{number}*{len(list(same))}".removesuffix("*1") for number, same in groupby(self.failures))


@dataclass(frozen=True)
class _Grid:
    title: str
    columns: Sequence[_Column]
    lines: Sequence[_Line]

    @cached_property
    def dated(self) -> bool:
        return all(column.day and column.build.nightly for column in self.columns)

    @property
    def months(self) -> list[tuple[str, int]]:
        months = [list(days) for _, days in groupby(self.columns, lambda column: column.day[:7])]
        return [(date.fromisoformat(days[0].day).strftime("%b %Y" if days[2:] else "%b"), len(days)) for days in months]


def render_page(state: SweepState, repros: Sequence[SweepRepro], damaged: Sequence[str]) -> str:
    lines = [_line(state, repro) for repro in repros if repro.name in state.latest]
    lines.sort(key=lambda line: (not _changed_lately(state, line), _URGENCY.index(line.latest.outcome)))
    grids = list(_grids(state, lines))
    groups, bisected, left_out = _changes(state, lines, grids)
    style, script = ((_SOURCES / name).read_text("utf-8") for name in ("page.css", "page.js"))
    jinja = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined, finalize=_inert
    )
    jinja.filters |= {"coded": _coded, "issue_url": _issue_url}
    return jinja.from_string((_SOURCES / "page.html").read_text("utf-8")).render(
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        time=now()[:16].replace("T", " "),
        tally=tally([line.latest for line in lines]),
        events=current_events(state, {line.repro.name: line.latest for line in lines}),
        damaged=damaged,
        unrun=[line for line in lines if not line.latest.build],
        grids=grids,
        failures=_failures(state, grids),
        groups=groups,
        news=[group for group in groups if group[0].real][:3],
        bisected=bisected,
        left_out=left_out,
        legend=[(sign, outcome, WORDS[outcome]) for outcome, sign in SIGNS.items() if outcome != "invalid"],
        describe=describe,
        headline=headline,
    )


def _line(state: SweepState, repro: SweepRepro) -> _Line:
    latest = state.latest[repro.name]
    nights = {build: night for history in state.histories[repro.name].values() for build, night in history.items()}
    current = state.history(repro.name, latest.recipe)
    edits = {next(iter(history)) for history in list(state.histories[repro.name].values())[1:]}
    return _Line(repro, latest, is_flaky(current.values()), nights | current, edits)


def _changed_lately(state: SweepState, line: _Line) -> bool:
    week = list(line.nights)[-7:]
    return any(change.real and change.after in week for change in state.changes[line.repro.name].values())


def _grids(state: SweepState, lines: Sequence[_Line]) -> Iterator[_Grid]:
    """One for each package's nightlies, and one for its releases."""
    timelines: dict[tuple[str, bool], list[_Line]] = defaultdict(list)
    for line in lines:
        if build := line.latest.build or next(reversed(list(line.nights)), None):
            timelines[build.package, not build.nightly].append(line)
    for (package, releases), members in sorted(timelines.items()):
        builds = in_order({build for line in members for build in line.nights if build.package == package})
        gaps = defaultdict(list)
        for missing in state.missing:
            gaps[missing.newest].append(missing.day)
        days = {build.day for build in builds}
        columns = []
        for build in builds:
            columns.append(_Column(build, build.day))
            columns += [_Column(build, day, True) for day in sorted(set(gaps[build]) - days)]
        columns = columns[-_NIGHTS:]
        for line in members:
            shown = (None if column.missing else line.nights.get(column.build) for column in columns)
            line.signs = "".join(SIGNS[night.outcome] if night else "." for night in shown)
            line.failures = [0] * len(columns)
        yield _Grid(f"{package} releases" if releases else package, columns, members)


def _failures(state: SweepState, grids: Sequence[_Grid]) -> list[tuple[str, str, int]]:
    """Each failure's line, and its output or the number of one that has it. The cells are pointed at them."""
    exact: dict[tuple[str, str], int] = {}
    alike: dict[tuple[str, str], int] = {}
    failures: list[tuple[str, str, int]] = []
    # A message that differs every night may take only half, and then stands for its like.
    for_new, for_variants, for_outputs = _Purse(_FOR_FAILURES // 2), _Purse(_FOR_FAILURES // 2), _Purse(_FOR_OUTPUTS)
    for back in range(1, _NIGHTS + 1):
        for grid in (one for one in grids if len(one.columns) >= back and not one.columns[-back].missing):
            for line in grid.lines:
                night = line.nights.get(grid.columns[-back].build)
                if not night or not (said := _said(night, night.build in line.edits)):
                    continue
                kind = (night.repro, night.manner)
                if (night.repro, said) not in exact and (for_variants if kind in alike else for_new).buys(said, 50):
                    output = "" if kind in alike else state.output_of(night)
                    failures.append((said, output if for_outputs.buys(output, 0) else "", alike.get(kind, 0)))
                    exact[night.repro, said] = len(failures)
                    alike.setdefault(kind, len(failures))
                line.failures[-back] = exact.get((night.repro, said)) or -alike.get(kind, 0)
    return failures


def _said(night: SweepRun, edited: bool) -> str:
    lines = ["The repro or its options were edited, so this is a new baseline."] if edited else []
    lines += [] if night.value is None else [f"metric {night.value:g}"]
    tests = [f"{outcome}: {test}" for test, outcome in night.tests.items() if outcome != "pass"]
    lines += [night.detail, *tests[:_TESTS], f"and {len(tests) - _TESTS} more" if tests[_TESTS:] else ""]
    return "\n".join(filter(None, lines))


def _changes(
    state: SweepState, lines: Sequence[_Line], grids: Sequence[_Grid]
) -> tuple[list[list[SweepChange]], set[str], int]:
    """The changes to list, those of them whose bisection is shown, and how many there was no room for."""
    every = [change for line in lines for change in state.changes[line.repro.name].values()]
    every.reverse()
    every.sort(key=lambda one: (one.date, one.after.day), reverse=True)
    for_changes, for_bisections = _Purse(_FOR_CHANGES), _Purse(_FOR_BISECTIONS)
    listed = [one for one in every if for_changes.buys(describe(one) * 2 + one.summary, 250)]
    bisected = {one.id for one in listed if for_bisections.buys(one.text, 0)}
    ids = {one.id for one in listed}
    for grid in grids:
        places = {column.build: place for place, column in enumerate(grid.columns) if not column.missing}
        for line in grid.lines:
            for change in state.changes[line.repro.name].values():
                if change.id in ids and change.after in places and change.status != "dismissed":
                    line.changes[places[change.after]].append(change.id)
    waiting, dismissed = (
        [[one] for one in listed if one.waiting],
        [[one] for one in listed if one.status == "dismissed"],
    )
    return [*waiting, *by_landing(one for one in listed if one.located), *dismissed], bisected, len(every) - len(listed)


def _inert(value: object) -> object:
    return plain(value) if type(value) is str else value


def _coded(sentence: str) -> Markup:
    """Backticks become `<code>`. All else stays text."""
    parts = plain(sentence).split("`")
    return Markup("").join(
        Markup("<code>{}</code>").format(part) if odd % 2 else part for odd, part in enumerate(parts)
    )


def _issue_url(issue: str) -> str:
    server = os.environ.get("GITHUB_SERVER_URL", "")
    server = server if server.startswith(("https://", "http://")) else "https://github.com"
    return f"{server.rstrip('/')}/{issue.replace('#', '/issues/')}"
