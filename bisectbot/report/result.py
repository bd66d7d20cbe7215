"""The result of a bisection, and the sections that its report shows."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from bisectbot.report import charts, records
from bisectbot.report.location import location_sections
from bisectbot.report.render import Document, Section, describe_sandbox, render_markdown, render_text
from bisectbot.report.upstream import upstream_report
from bisectbot.text import count, listing, quote

SCHEMA = 1
Status = Literal["found", "range", "not-reproduced", "good-fails", "inconclusive"]
_MAX_SUSPECTS, _MAX_FILES, _MAX_SUSPECTED_PACKAGES = 12, 3, 5


@dataclass(frozen=True)
class Result:
    """What `bisectbot.bisect` returns. Its fields are the JSON's."""

    status: Status
    direction: Literal["regression", "fix"]
    package: str
    summary: str
    before: records.Side | None = None
    after: records.Side | None = None
    suspects: tuple[str, ...] = ()
    confidence: float = 0.0
    blame: tuple[str, ...] = ()
    commits: tuple[records.CommitRecord, ...] = ()
    commit_found: bool = False
    compare: Mapping[str, str] = field(default_factory=dict)
    overlays: tuple[records.OverlayRecord, ...] = field(default=(), repr=False)
    runs: tuple[records.RunRecord, ...] = field(default=(), repr=False)
    notes: tuple[str, ...] = ()
    failures: tuple[records.Failure, ...] = field(default=(), repr=False)
    failure_rate: float | None = None
    metric: records.MetricChange | None = None
    changes: tuple[records.Change, ...] = ()
    stretches: tuple[records.Stretch, ...] = field(default=(), repr=False)
    swaps: tuple[records.Swap, ...] = field(default=(), repr=False)
    timeline: tuple[records.TimelineEntry, ...] = field(default=(), repr=False)
    logs: str = ""
    sandbox: str = "none"
    newest: records.TimelineEntry | None = None
    test: str | None = None
    tests: tuple["Result", ...] = field(default=(), repr=False)
    output_change: records.OutputChange | None = None
    pin: str | None = None
    pin_command: str | None = None
    first_with_fix: tuple[records.FirstWithFix, ...] = ()
    reverts: tuple[records.Revert, ...] = ()
    venv_command: str | None = field(default=None, repr=False)
    minor_notes: tuple[str, ...] = field(default=(), repr=False)
    repositories: Mapping[str, str] = field(default_factory=dict, repr=False)
    repro: records.ReproText | None = field(default=None, repr=False)
    blamed_versions: tuple[records.BlamedVersion, ...] = ()
    by_date: bool = False
    location: records.Location | None = None

    def to_json(self) -> str:
        return json.dumps({"schema": SCHEMA, **asdict(self)}, indent=2) + "\n"

    def to_text(self, verbose: bool = False) -> str:
        return render_text(_document(self), verbose)

    def to_markdown(self, *, filed_in: str | None = None) -> str:
        """`filed_in` is the issue's `OWNER/REPO`. Without it, the issue is taken to be about `package`."""
        document = _document(self)
        return render_markdown(replace(document, sections=[*document.sections, *_to_file_upstream(self, filed_in)]))


def _document(result: Result) -> Document:
    builds = len({run.version for run in result.runs})
    footer = f"{count(len(result.runs), 'run')} of {count(builds, 'build')}, {describe_sandbox(result.sandbox)}."
    notes = [note for note in result.notes if note not in result.minor_notes]
    sections = [*_main_sections(result), *_folded_sections(result)]
    return Document(result.summary, notes, result.minor_notes, sections, footer, result.logs)


def _main_sections(result: Result) -> Iterator[Section]:
    if result.tests:
        answers = [(test.test or "", test.status, _answer_in_a_line(test)) for test in result.tests]
        yield Section("Each test's answer", table=[("test", "status", "answer"), *answers])
    if change := result.output_change:
        lines = [*(f"- {line}" for line in change.passing), *(f"+ {line}" for line in change.failing)]
        yield Section("What it prints: - without the bug, + with it", lines)
    for failure in result.failures:
        lines = [] if quote(failure.summary, 300) in result.summary else [failure.summary]
        lines += [f"at {failure.where}"] if failure.where else []
        lines += [f"inside {failure.wrapper}"] if failure.wrapper else []
        if lines:
            yield Section(f"The failure, on {failure.version}", lines)
    if result.commit_found:
        commit = result.commits[0]
        lines = [f"{commit.sha[:10]} {commit.subject}", *filter(None, [commit.url])]
        yield Section(f"The commit, in {commit.package}", [*lines, *_first_few(commit.shipped_files, _MAX_FILES)])
    elif result.commits:
        subjects = [f"{commit.sha[:10]} {commit.subject}" for commit in result.commits]
        yield Section("Suspect commits", _first_few(subjects, _MAX_SUSPECTS))
    blamed = [(each.package, each.before or "-", each.after or "-") for each in result.blamed_versions]
    suspected = blamed if result.blame else _differences(result)
    if {name for name, _, _ in suspected} - {result.package, "commit"}:
        yield Section("What is suspected", table=[("package", "before", "after"), *suspected[:_MAX_SUSPECTED_PACKAGES]])
    if result.location:
        yield from location_sections(result.location)
    if result.pin_command:
        yield Section("To avoid the bug", [result.pin_command])
    if result.timeline:
        title = f"Timeline of {count(len(result.timeline), 'build')}"
        yield Section(title, charts.strip(result.timeline, result.suspects))
    if plot := charts.plot(result.timeline):
        yield Section("The metric by build", plot)
    if len(result.stretches) > 2 or result.status != "found":
        table = [("builds", "outcome", ""), *map(_stretch_row, result.stretches)]
        yield Section("What the builds showed", table=table, folded=result.status == "found" and not result.changes)
    if result.venv_command:
        yield Section("To debug it", [result.venv_command])


def _folded_sections(result: Result) -> Iterator[Section]:
    if result.commit_found and len(result.commits[0].files) > len(result.commits[0].shipped_files[:_MAX_FILES]):
        yield Section("The commit's files", result.commits[0].files, folded=True)
    if differences := _differences(result):
        yield Section("What differs", table=[("package", "before", "after"), *differences], folded=True)
    if result.swaps:
        rows = [
            (", ".join(filter(None, [" + ".join(swap.packages), swap.how])), swap.outcome, swap.detail)
            for swap in result.swaps
        ]
        yield Section("Swaps into the earlier build", table=[("swapped", "outcome", ""), *rows], folded=True)
    if result.failures and result.failures[0].output:
        yield Section("The end of its output", result.failures[0].output.split("\n"), folded=True)
    if result.before and result.after:
        yield Section("To recreate both venvs", [*result.before.recreate, "", *result.after.recreate], folded=True)


def _to_file_upstream(result: Result, filed_in: str | None) -> Iterator[Section]:
    def is_upstream(package: str) -> bool:
        if filed_in and (address := result.repositories.get(package)):
            return not address.lower().endswith(f"/{filed_in.lower()}")
        return package != result.package or result.by_date

    blamed = [each for each in result.blamed_versions if each.package in result.blame and is_upstream(each.package)]
    if blamed and result.direction == "regression" and result.before and result.after and result.repro:
        failure, commit = next(iter(result.failures), None), result.commits[0] if result.commit_found else None
        lines = upstream_report(blamed, result.after, failure, commit, result.repro, result.compare)
        yield Section("A report to file upstream", list(lines), folded=True)


def _answer_in_a_line(result: Result) -> str:
    blame = f" Carried by {listing(result.blame)}." if result.blame else ""
    commit = f" Commit {result.commits[0].sha[:10]}." if result.commit_found else ""
    return result.summary + blame + commit


def _first_few(lines: Sequence[str], most: int) -> list[str]:
    return [*lines[: most - 1], f"and {len(lines) - most + 1} more"] if len(lines) > most else list(lines)


def _stretch_row(stretch: records.Stretch) -> tuple[str, str, str]:
    builds = stretch.first if stretch.first == stretch.last else f"{stretch.first} to {stretch.last}"
    return builds, stretch.outcome, stretch.detail


def _differences(result: Result) -> list[tuple[str, str, str]]:
    if not (before := result.before) or not (after := result.after):
        return []

    def importance(name: str) -> tuple[bool, bool, bool, str]:
        return name not in result.blame, name != result.package, not name.startswith(("torch", "tensorrt")), name

    names = sorted({*before.packages, *after.packages}, key=importance)
    rows = [
        *((name, before.packages.get(name, "-"), after.packages.get(name, "-")) for name in names),
        ("Python", before.python, after.python),
        ("CUDA variant", before.cuda or "-", after.cuda or "-"),
        ("commit", (before.commit or "-")[:10], (after.commit or "-")[:10]),
    ]
    return [row for row in rows if row[1] != row[2]]
