"""What one sweep has to say, as text, Markdown, JSON and JUnit XML."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from xml.etree import ElementTree

from bisectbot.report.markdown import prose, render_table
from bisectbot.report.result import SCHEMA
from bisectbot.report.text import bullet, columns
from bisectbot.sweep.notify import Posted
from bisectbot.sweep.records import SweepChange, SweepRun
from bisectbot.sweep.summary import Event, by_landing, describe, headline
from bisectbot.text import count, plain, shorten

WORDS = {
    "pass": "passing",
    "fail": "failing",
    "flaky": "flaky",
    "other": "failing in another way",
    "skip": "skipped",
    "broken": "on a broken build",
    "error": "stopped by the machine",
    "invalid": "malformed",
}
_FEW = 10
_SUMMARY_BYTES = 900_000  # Actions drops a step's summary at 1 MiB.


@dataclass(frozen=True)
class Row:
    night: SweepRun
    issue: str | None
    flaky: bool
    first: bool
    """Nothing earlier can be compared with it."""

    @property
    def remark(self) -> str:
        night = self.night
        marks = ["baseline"] * self.first + ["flaky lately"] * (self.flaky and night.outcome != "flaky")
        value = "" if night.value is None else f"metric {night.value:g}"
        return " ".join(filter(None, [f"({', '.join(marks)})" if marks else "", value, night.detail]))


@dataclass(frozen=True)
class SweepReport:
    rows: Sequence[Row]
    changes: Sequence[SweepChange]
    new: Collection[str]
    """The ids of the changes that no sweep of this state has reported before."""
    events: Sequence[Event]
    comments: Sequence[Posted]
    faults: Sequence[str]
    """The machine's and GitHub's, besides those in `rows`."""
    damaged: Sequence[str]
    helpers: Sequence[str]

    @property
    def regressions(self) -> list[SweepChange]:
        return [one for one in self.changes if one.id in self.new and one.real and one.direction == "regression"]

    @property
    def exit_status(self) -> int:
        """A regression comes first, because no later sweep will exit with 1 for it."""
        outcomes = {row.night.outcome for row in self.rows}
        return 1 if self.regressions else 3 if self.faults or "error" in outcomes else 2 if "invalid" in outcomes else 0

    @property
    def title(self) -> str:
        new = f"{count(len(self.regressions), 'new regression')}" if self.regressions else "No new regression"
        return f"{new}. {tally([row.night for row in self.rows])}."

    def to_text(self) -> str:
        rows = [(*self._cells(row), shorten(row.remark, 300)) for row in self.rows]
        notes = [*self._notes(), *(f"Told {one.issue}: {one.url}" for one in self.comments)]
        return "\n".join([*columns(rows), *([""] if rows else []), self.title, *map(bullet, notes)])

    def to_markdown(self) -> str:
        notes = [*self._notes(), *(f"Told {one.issue}." for one in self.comments)]
        blocks = [f"### {prose(self.title)}", "\n".join(f"- {prose(note)}" for note in notes[:500])]
        rows = [
            (*self._cells(row), row.remark) for row in sorted(self.rows, key=lambda row: row.night.outcome == "pass")
        ]
        folds = [("Every repro", render_table([("repro", "build", "outcome", ""), *rows[:1000]]))] if rows else []
        folds += [(f"Bisection {place}", f"{prose(describe(one))}\n\n{one.markdown}") for place, one in self._reports()]
        room = _SUMMARY_BYTES - len("".join(blocks).encode())
        for title, body in folds:
            if (room := room - len(body.encode(errors="replace"))) > 0:
                blocks.append(f"<details><summary>{title}</summary>\n\n{body}\n\n</details>")
        return plain("\n\n".join(filter(None, blocks))) + "\n"

    def to_json(self) -> str:
        repros = [
            {
                "repro": row.night.repro,
                "issue": row.issue,
                "package": row.night.build and row.night.build.package,
                "version": row.night.build and row.night.build.version,
                "outcome": row.night.outcome,
                "detail": row.night.detail,
                "value": row.night.value,
                "tests": row.night.tests,
                "flaky": row.flaky,
                "baseline": row.first,
            }
            for row in self.rows
        ]
        changes = [
            {
                "repro": one.repro,
                "test": one.test or None,
                "direction": one.direction,
                "status": one.status,
                "new": one.id in self.new,
                "package": one.after.package,
                "before": one.before.version,
                "after": one.after.version,
                "suspects": one.suspects,
                "summary": describe(one),
            }
            for one in self.changes
        ]
        events = [{name: value for name, value in asdict(one).items() if name != "key"} for one in self.events]
        rest = {"comments": list(map(asdict, self.comments)), "faults": self.faults, "damaged": self.damaged}
        whole = {"schema": SCHEMA, "repros": repros, "changes": changes, "events": events, **rest}
        return json.dumps(whole | {"helpers": self.helpers}, indent=2) + "\n"

    def to_junit(self) -> str:
        new = {(one.repro, one.test): one for one in self.regressions}
        suite = ElementTree.Element("testsuite", name="bisectbot sweep")
        for night in (row.night for row in self.rows):
            outcomes: Mapping[str, str] = night.tests or {"": night.outcome}
            for test, outcome in outcomes.items():
                name = _xml(test or night.repro)
                group = night.repro if test else night.build.package if night.build else "bisectbot"
                case = ElementTree.SubElement(suite, "testcase", classname=_xml(group), name=name)
                change = new.get((night.repro, test))
                if change or outcome != "pass":
                    tag = {"fail": "failure", "error": "error", "invalid": "error"}.get(outcome, "skipped")
                    said = describe(change) if change else f"{WORDS.get(outcome, outcome)}: {night.detail}"
                    kind = "regression" if change else outcome
                    result = ElementTree.SubElement(case, "failure" if change else tag, type=kind, message=_xml(said))
                    result.text = _xml(change.text or night.output if change else night.output)
        tags = Counter(result.tag for case in suite for result in case)
        counts = {"tests": len(suite), "failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
        suite.attrib |= {name: str(number) for name, number in counts.items()}
        root = ElementTree.Element("testsuites", suite.attrib)
        root.append(suite)
        ElementTree.indent(root)
        return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'

    def _cells(self, row: Row) -> tuple[str, str, str]:
        return row.night.repro, str(row.night.build or "-"), row.night.outcome

    def _reports(self) -> Iterator[tuple[int, SweepChange]]:
        return enumerate((one for one in self.changes if one.markdown), 1)

    def _notes(self) -> Iterator[str]:
        yield from (f"{headline(group)}." for group in by_landing(one for one in self.changes if one.located))
        yield from (describe(one) for one in self.changes if not one.located)
        yield from (event.text for event in self.events)
        yield from self.faults
        yield from (f"Set aside a damaged record: {place}." for place in self.damaged[:_FEW])
        if more := len(self.damaged[_FEW:]):
            yield f"Set aside {more} more; --json lists them."
        if self.helpers:
            yield f"Not run, because other scripts use them: {shorten(', '.join(self.helpers), 500)}."


def tally(nights: Collection[SweepRun]) -> str:
    counts: Counter[str] = Counter(night.outcome for night in nights)
    parts = [f"{counts[outcome]} {word}" for outcome, word in WORDS.items() if counts[outcome]]
    return count(len(nights), "repro") + (f": {', '.join(parts)}" if parts else "")


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "", plain(text))
