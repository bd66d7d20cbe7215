"""The result of one sweep, and its rendering as text, Markdown, JSON and JUnit XML."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from xml.etree import ElementTree

from bisectbot.report.render import bullet, columns, prose, render_table
from bisectbot.report.result import SCHEMA
from bisectbot.sweep.changes import NightlyEvent, describe, group_changes, headline
from bisectbot.sweep.records import WHOLE_REPRO, SweepChange, SweepRun
from bisectbot.text import count, plain, shorten

OUTCOME_LABELS = {
    "pass": "passing",
    "fail": "failing",
    "flaky": "flaky",
    "other": "failing in another way",
    "skip": "skipped",
    "broken": "on a broken build",
    "error": "stopped by the machine",
    "invalid": "malformed",
}
_JUNIT_TAGS = {"fail": "failure", "error": "error", "invalid": "error"}
_MAX_DAMAGED_LISTED = 10
_MAX_MARKDOWN_NOTES, _MAX_MARKDOWN_ROWS = 500, 1000
_MAX_MARKDOWN_BYTES = 900_000  # GitHub Actions drops a step's summary at 1 MiB.


@dataclass(frozen=True)
class ReproStatus:
    run: SweepRun
    issue: str | None
    recently_flaky: bool
    baseline: bool  # There is no earlier result to compare the run with.

    def row(self) -> tuple[str, str, str, str]:
        tags = ["baseline"] if self.baseline else []
        if self.recently_flaky and self.run.outcome != "flaky":
            tags.append("flaky lately")
        remarks = [f"({', '.join(tags)})"] if tags else []
        if self.run.value is not None:
            remarks.append(f"metric {self.run.value:g}")
        remark = shorten(" ".join([*remarks, self.run.detail]), 300)
        return self.run.repro, str(self.run.build or "-"), self.run.outcome, remark


@dataclass(frozen=True)
class SweepReport:
    repros: Sequence[ReproStatus]
    changes: Sequence[SweepChange]
    new_change_ids: Collection[str]  # No sweep of this state has reported these before.
    events: Sequence[NightlyEvent]
    comments: Sequence[Mapping[str, str]]
    faults: Sequence[str]  # Errors of the machine and of GitHub, other than those that are a repro's outcome.
    damaged: Sequence[str]
    helpers: Sequence[str]

    @property
    def new_regressions(self) -> list[SweepChange]:
        new_changes = (change for change in self.changes if change.id in self.new_change_ids)
        return [change for change in new_changes if change.confirmed and change.direction == "regression"]

    @property
    def exit_status(self) -> int:
        if self.new_regressions:  # This comes first, because no later sweep will exit with 1 for them.
            return 1
        outcomes = {status.run.outcome for status in self.repros}
        if self.faults or "error" in outcomes:
            return 3
        return 2 if "invalid" in outcomes else 0

    @property
    def title(self) -> str:
        verdict = count(len(self.new_regressions), "new regression") if self.new_regressions else "No new regression"
        return f"{verdict}. {count_outcomes([status.run for status in self.repros])}."

    def to_text(self) -> str:
        table = [*columns([status.row() for status in self.repros]), ""] if self.repros else []
        notes = [*self._notes(), *(f"Commented on {posted['issue']}: {posted['url']}" for posted in self.comments)]
        return "\n".join([*table, self.title, *map(bullet, notes)])

    def to_markdown(self) -> str:
        notes = [*self._notes(), *(f"Commented on {posted['issue']}." for posted in self.comments)]
        blocks = [f"### {prose(self.title)}", "\n".join(f"- {prose(note)}" for note in notes[:_MAX_MARKDOWN_NOTES])]
        passing_last = sorted(self.repros, key=lambda status: status.run.outcome == "pass")
        rows = [status.row() for status in passing_last[:_MAX_MARKDOWN_ROWS]]
        sections = {"Every repro": render_table([("repro", "build", "outcome", ""), *rows])} if rows else {}
        for number, change in enumerate((change for change in self.changes if change.markdown), 1):
            sections[f"Bisection {number}"] = f"{prose(describe(change))}\n\n{change.markdown}"
        size = len("".join(blocks).encode())
        for title, body in sections.items():
            size += len(body.encode(errors="replace"))
            if size < _MAX_MARKDOWN_BYTES:
                blocks.append(f"<details><summary>{title}</summary>\n\n{body}\n\n</details>")
        return plain("\n\n".join(filter(None, blocks))) + "\n"

    def to_json(self) -> str:
        events = [{name: value for name, value in asdict(event).items() if name != "key"} for event in self.events]
        document = {
            "schema": SCHEMA,
            "repros": [_repro_json(status) for status in self.repros],
            "changes": [_change_json(change, change.id in self.new_change_ids) for change in self.changes],
            "events": events,
            "comments": self.comments,
            "faults": self.faults,
            "damaged": self.damaged,
            "helpers": self.helpers,
        }
        return json.dumps(document, indent=2) + "\n"

    def to_junit(self) -> str:
        regressions = {(change.repro, change.test): change for change in self.new_regressions}
        root = ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(root, "testsuite", name="bisectbot sweep")
        for run in (status.run for status in self.repros):
            for test, outcome in (run.tests or {WHOLE_REPRO: run.outcome}).items():
                suite.append(_junit_case(run, test, outcome, regressions.get((run.repro, test))))
        tags = Counter(result.tag for case in suite for result in case)
        counts = {"tests": len(suite), "failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
        root.attrib = suite.attrib = suite.attrib | {name: str(number) for name, number in counts.items()}
        ElementTree.indent(root)
        return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'

    def _notes(self) -> Iterator[str]:
        yield from (f"{headline(group)}." for group in group_changes(self.changes))
        yield from (describe(change) for change in self.changes if not change.located)
        yield from (event.text for event in self.events)
        yield from self.faults
        yield from (f"Ignored a damaged record: {location}." for location in self.damaged[:_MAX_DAMAGED_LISTED])
        if len(self.damaged) > _MAX_DAMAGED_LISTED:
            yield f"Ignored {len(self.damaged) - _MAX_DAMAGED_LISTED} more; --json lists them."
        if self.helpers:
            yield f"Not run, because other scripts use them: {shorten(', '.join(self.helpers), 500)}."


def count_outcomes(runs: Collection[SweepRun]) -> str:
    """For example, "3 repros: 2 passing, 1 flaky"."""
    counts: Counter[str] = Counter(run.outcome for run in runs)
    parts = [f"{counts[outcome]} {label}" for outcome, label in OUTCOME_LABELS.items() if counts[outcome]]
    return count(len(runs), "repro") + (f": {', '.join(parts)}" if parts else "")


def _repro_json(status: ReproStatus) -> dict[str, object]:
    run, build = status.run, status.run.build
    return {
        "repro": run.repro,
        "issue": status.issue,
        "package": build and build.package,
        "version": build and build.version,
        "outcome": run.outcome,
        "detail": run.detail,
        "value": run.value,
        "tests": run.tests,
        "flaky": status.recently_flaky,
        "baseline": status.baseline,
    }


def _change_json(change: SweepChange, is_new: bool) -> dict[str, object]:
    return {
        "repro": change.repro,
        "test": change.test or None,
        "direction": change.direction,
        "status": change.status,
        "new": is_new,
        "package": change.after.package,
        "before": change.before.version,
        "after": change.after.version,
        "suspects": change.suspects,
        "summary": describe(change),
    }


def _junit_case(run: SweepRun, test: str, outcome: str, regression: SweepChange | None) -> ElementTree.Element:
    package = run.build.package if run.build else "bisectbot"
    classname, name = (package, run.repro) if test == WHOLE_REPRO else (run.repro, test)
    case = ElementTree.Element("testcase", classname=_xml_text(classname), name=_xml_text(name))
    if regression:
        result = ElementTree.SubElement(case, "failure", type="regression", message=_xml_text(describe(regression)))
        result.text = _xml_text(regression.text or run.output)
    elif outcome != "pass":
        message = _xml_text(f"{OUTCOME_LABELS.get(outcome, outcome)}: {run.detail}")
        result = ElementTree.SubElement(case, _JUNIT_TAGS.get(outcome, "skipped"), type=outcome, message=message)
        result.text = _xml_text(run.output)
    return case


def _xml_text(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "", plain(text))  # XML forbids these two as well as control characters.
