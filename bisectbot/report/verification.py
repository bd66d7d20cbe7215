"""The result of `verify`, and its wording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from bisectbot.builds.build import commit_label
from bisectbot.evaluation.candidate import Installed
from bisectbot.evaluation.observation import Observation
from bisectbot.failures.bug import failure_of
from bisectbot.failures.printed_lines import has_line, has_line_like, read_lines
from bisectbot.report.stage_notes import reason
from bisectbot.search.outcome import Ending, Outcome
from bisectbot.stages.verify import FixFinding
from bisectbot.text import count, listing, quote, some_of

FixStatus = Literal["fixed", "still-fails", "not-reproduced", "untestable"]


@dataclass(frozen=True)
class FixSide:
    version: str
    commit: str
    outcome: Outcome | None = None
    runs: int = 0
    failures: int = 0
    """The runs that showed the bug."""
    detail: str = ""
    where: str | None = None
    output: str = ""


@dataclass(frozen=True)
class Verification:
    """The field names are the JSON's."""

    status: FixStatus
    summary: str
    package: str
    base: FixSide
    head: FixSide
    wheel: str
    shipped_files: Sequence[str]
    untested_files: Sequence[str]
    notes: Sequence[str]
    sandbox: str
    logs: str

    @property
    def rows(self) -> tuple[tuple[str, str, str, str], ...]:
        sides = [(name, side) for name, side in (("base", self.base), ("head", self.head)) if side.outcome]
        return tuple(
            (name, f"{side.version} over {self.wheel}", f"{side.outcome}, {count(side.runs, 'run')}", side.detail)
            for name, side in sides
        )


def assemble_verification(
    found: FixFinding, name: str, reads_output: bool, package: str, notes: Sequence[str], sandbox: str, logs: str
) -> Verification:
    """`name` is what to call the change."""
    status, summary = _answer(found, f"{name} at {found.head[:10]}" if name else found.head[:10])
    if status == "fixed" and reads_output:
        summary += _what_it_prints_instead(found)
    return Verification(
        status=status,
        summary=summary,
        package=package,
        base=_side(found.base, found.at_base),
        head=_side(found.head, found.at_head),
        wheel=found.wheel,
        shipped_files=found.shipped_files,
        untested_files=found.native_files,
        notes=(*_notes(found), *notes),
        sandbox=sandbox,
        logs=logs,
    )


def _side(sha: str, seen: Observation | None) -> FixSide:
    if not seen:
        return FixSide(commit_label(sha), sha)
    failure = failure_of(seen.run) if seen.run else None
    where, output = failure.where if failure else None, seen.run.tail if seen.run else ""
    return FixSide(commit_label(sha), sha, seen.verdict, seen.tally.runs, seen.tally.fails, seen.detail, where, output)


def _answer(found: FixFinding, change: str) -> tuple[FixStatus, str]:
    base, head, its_base = found.at_base, found.at_head, f"the base of {change}, {found.base[:10]},"
    if found.ending is None:
        return "untestable", f"No answer: {change} changes only native code or build files, and nothing is rebuilt."
    if found.ending is Ending.OUT_OF_BUDGET or not base:
        return "untestable", f"No answer for {change}: the budget ran out."
    if found.ending is Ending.NOT_REPRODUCED:
        return "not-reproduced", f"Not reproduced: {its_base} passed {count(base.tally.passes, 'run')}."
    if found.ending is Ending.FAILED_ONLY_ONCE:
        return "not-reproduced", f"Not reproduced: {its_base} failed only once in {base.tally.runs} runs."
    if found.ending is Ending.BAD_UNTESTABLE or not head:
        return "untestable", f"No answer: {its_base} cannot be tested: {reason(base)}."
    if found.ending is Ending.LOCATED and head.tally.passes == head.tally.runs and not found.other_failing_tests:
        at_base = f"Its base, {found.base[:10]}, fails {base.tally.fails} of {base.tally.runs}: {reason(base)}."
        return "fixed", f"Fixed: {change} passes {count(head.tally.runs, 'run')}. {at_base}"
    problem = _problem_at_head(found, head)
    if found.native_files:
        return "untestable", f"No answer: without its changes to native code or build files, {change} {problem}."
    if head.verdict is Outcome.SKIP and not (isinstance(head.prepared, Installed) and not head.prepared.imports):
        return "untestable", f"No answer: {change} cannot be tested: {reason(head)}."
    return "still-fails", f"Not fixed: {change} {problem}."


def _what_it_prints_instead(found: FixFinding) -> str:
    """When the bug is a line of output, any other line passes, even a wrong one."""
    assert found.at_base and found.at_head
    at_base, at_head = (read_lines("\n".join(side.outputs[:1])) for side in (found.at_base, found.at_head))
    only_at_base = [line for line in at_base if not has_line(at_head, line)]
    new = [line for line in at_head if not has_line(at_base, line)]
    shown = [line for line in new if has_line_like(only_at_base, line)] or new
    instead = f" The head prints {quote(shown[-1].text, 120)} instead." if shown else ""
    return f"{instead} Only the bug's line was looked for, so another wrong result would pass."


def _problem_at_head(found: FixFinding, head: Observation) -> str:
    if not found.shipped_files:
        return "changes no file that is shipped in the wheel"
    if head.tally.fails:
        return f"still shows the bug, in {head.tally.fails} of {count(head.tally.runs, 'run')}"
    if head.verdict is not Outcome.PASS:
        return f"fails in another way: {reason(head)}"
    if found.other_failing_tests:
        return f"passes one test, but fails {listing(some_of(list(map(quote, found.other_failing_tests))))}"
    return f"passes only {head.tally.passes} of {head.tally.runs} runs, and the rest fail in another way"


def _notes(found: FixFinding) -> Iterator[str]:
    if found.commits > 1:
        yield f"The change is {found.commits} commits, which were tested together."
    if found.native_files:
        files = listing(some_of([quote(path, 80) for path in found.native_files]))
        tested = f"Only those to {count(len(found.shipped_files), 'shipped file')} were run. " if found.ending else ""
        yield (
            f"Its changes to {files} were not tested. {tested}To test it whole, build its wheel and run "
            "`bisectbot check --find-links DIR --at VERSION`."
        )
    if found.other_failing_tests:
        yield "If the other tests are not about this bug, name the one that is by its pytest id."
    if found.ending is Ending.NOT_REPRODUCED:
        yield "The bug may have been fixed before that commit, or have come in after it. --base names another start."
