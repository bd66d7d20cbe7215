"""Words what a search saw beyond the change that it names, and how much it did not look at."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from bisectbot.evaluation.observation import Observation
from bisectbot.failures.signature import normalize_message
from bisectbot.report.render import Minor
from bisectbot.report.stage_notes import scan_changes
from bisectbot.search.outcome import Outcome
from bisectbot.stages.findings import Findings, OtherCommitChanges, ReportContext
from bisectbot.text import count, listing, quote

_MAX_OTHER_FAILURES = 3


def list_changes(found: Findings) -> str:
    return "; ".join(
        f"{'fixed' if change.direction == 'fix' else 'broke'} between {change.before} and {change.after}"
        for change in scan_changes(found)
    )


def other_change_notes(found: Findings, context: ReportContext) -> Iterator[str]:
    builds = found.builds
    if not found.sides or context.options.scan:
        return
    if builds.changes:
        yield f"The bug comes and goes: {list_changes(found)}. --scan finds every change."
    if builds.search.change_of_failure:
        like, exact = builds.search.change_of_failure
        yield (
            f"There is a second change, between {listing(map(found.label, sorted((like, exact))))}. "
            f"{found.label(like)} shows {_result(found.observed(like))}, and {found.label(exact)} shows "
            f"{_result(found.observed(exact))}, as the bad point does. If that is another bug, this is its place."
        )
    yield from _other_failure_notes(found)
    later_end = max(builds.bad_end, builds.good_end or 0)
    later = [index for index in builds.timeline if max(builds.search.ends) < index < later_end]
    if unrun := _not_run([bool(found.verdict(index)) for index in later], "build", builds.is_fix):
        yield _minor_if_revert_helped(f"{unrun} --scan runs them all.", found)


def other_commit_notes(seen: OtherCommitChanges, found: Findings) -> Iterator[str]:
    if seen.undone:
        places = listing(f"{old[:10]}..{new[:10]}" for old, new in seen.undone)
        yield f"The bug comes and goes among the commits. It also changes in {places}."
    if seen.change_of_failure:
        (_, before), (commit, after) = seen.change_of_failure
        assert commit
        yield (
            f"There is a second change, at {commit.sha[:10]}: {quote(commit.subject, 200)}. There "
            f"{_result(found.observations[before])} turns into {_result(found.observations[after])}. "
            "If those are two bugs, that is the commit for the bad point's."
        )
    if unrun := _not_run(seen.later_were_run, "commit", found.builds.is_fix):
        yield _minor_if_revert_helped(unrun, found)


def _minor_if_revert_helped(note: str, found: Findings) -> str:
    """If reverting the commit fixes the bad end, no later change is the cause."""
    return Minor(note) if found.reverts and found.verdict_of(found.reverts[0].reverted) is Outcome.PASS else note


def _not_run(were_run: Sequence[bool], noun: str, is_fix: bool) -> str:
    if not (gaps := [len(list(gap)) for was_run, gap in groupby(were_run) if not was_run]):
        return ""
    unseen = "came back and was fixed again" if is_fix else "was fixed and came back"
    in_a_row = f", at most {max(gaps)} in a row" if sum(gaps) > 1 else ""
    return (
        f"Of {count(len(were_run), noun)} between the change and the later end, {sum(gaps)} did not run{in_a_row}. "
        f"If the bug {unseen} there, that was not seen."
    )


def _result(observed: Observation) -> str:
    return f"{observed.level.centre:.4g}" if observed.level else quote(observed.detail)


def _other_failure_notes(found: Findings) -> Iterator[str]:
    """Failures that hide the change have a note of their own."""
    index_of = {build.candidate: index for index, build in found.builds.timeline.items()}
    seen_on: dict[str, dict[int, str]] = {}
    for run in found.runs:
        if run.outcome is Outcome.OTHER and run.detail and run.candidate in index_of:
            seen_on.setdefault(normalize_message(run.detail), {})[index_of[run.candidate]] = run.detail
    others = [details for details in seen_on.values() if not details.keys() & set(found.builds.search.between)]
    for details in sorted(others, key=min)[:_MAX_OTHER_FAILURES]:
        first = min(details)
        before = [index for index in found.tested_builds if index < first]
        since = f", and not on {found.label(before[-1])}" if before else ""
        yield f"Another failure was first seen on {found.label(first)}{since}: {quote(details[first])}."
