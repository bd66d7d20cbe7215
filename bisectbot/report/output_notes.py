"""Words what the ends printed: the lines that differ, and advice for a script that exits with 0 on the bad end."""

from collections.abc import Iterator, Sequence
from itertools import takewhile, zip_longest

from bisectbot.failures.output_diff import differing_lines, expected_output
from bisectbot.failures.printed_lines import Line, has_line, read_lines
from bisectbot.options import Options
from bisectbot.report.records import OutputChange
from bisectbot.stages.findings import Findings, ReportContext
from bisectbot.text import quote, shorten

NO_ASSERT = "The script has no assert, so a wrong result goes unseen. Add one, or use --prints."

_MOST_LINES, _WIDTH = 8, 160


def output_change(found: Findings, options: Options) -> OutputChange | None:
    if not found.sides or not (options.prints or options.diff_output):
        return None
    passing, failing = found.outputs_at_ends
    if options.prints:  # The ends may differ in unrelated lines too.
        earlier, later = (found.observations[side].outputs for side, _ in found.closest_sides)
        passing, failing = (later, earlier) if found.builds.is_fix else (earlier, later)
    if not passing or not failing or not (difference := differing_lines(passing, failing)):
        return None
    missing, unexpected = difference.missing[:_MOST_LINES], difference.unexpected[:_MOST_LINES]
    return OutputChange(tuple(_excerpts(missing, unexpected)), tuple(_excerpts(unexpected, missing)))


def _excerpts(lines: Sequence[Line], others: Sequence[Line]) -> Iterator[str]:
    """A long line is shown from just before the place where it differs from its counterpart."""
    for line, other in zip_longest(lines, others[: len(lines)]):
        same = len(list(takewhile(bool, map(str.__eq__, line.text, other.text)))) if other else 0
        yield shorten(f"...{line.text[same - 40 :]}" if same > _WIDTH - 40 else line.text, _WIDTH)


def prints_something(found: Findings) -> bool:
    return any(map(read_lines, found.outputs_at_ends[1]))


def notes_on_what_passed(found: Findings, options: Options) -> Iterator[str]:
    """Under --prints other output passes, even a wrong value. Only the good end's is known to be right."""
    if not options.prints or not (change := output_change(found, options)):
        return
    at_good = [line for text in found.outputs_at_ends[0] for line in read_lines(text)]
    if unknown := [line for line in read_lines("\n".join(change.passing)) if not has_line(at_good, line)]:
        yield (
            f"The side that passes prints {quote(unknown[0].text, 120)}. That counted as a pass. If it "
            "is wrong too, use --diff-output or an assert."
        )


def hints_to_read_output(found: Findings, context: ReportContext) -> Iterator[str]:
    if context.options.reads_output:
        return
    if line := found.line_that_differs:
        yield f"The two ends print different things, such as {quote(line, 120)}. If that is the bug, add --diff-output."
    elif not context.repro.has_a_check:
        yield NO_ASSERT
    yield "A repro shows its bug by exiting with an error; --prints, --fail-on and --metric read its output instead."


def never_repeats(found: Findings) -> bool:
    at_good = found.outputs_at_ends[0]
    return bool(at_good and expected_output(at_good).noisy) and not expected_output(at_good).repeated


def notes_on_unchanged_output(found: Findings) -> Iterator[str]:
    if not (at_good := found.outputs_at_ends[0]):
        return
    if not never_repeats(found):
        yield "The ends differ in nothing but noise: warnings, logs, timings, values that vary, and rounding."
    if noisy := expected_output(at_good).noisy:
        yield (
            f"The line {quote(noisy[0].text, 120)} never repeats, so a change in it would go unseen. Seed the random "
            "numbers, as with `torch.manual_seed(0)`, or use an assert or --metric."
        )
