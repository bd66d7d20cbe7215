"""Comments on each repro's issue, once for each change. It needs only the state, and runs no repro."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from pathlib import Path

from bisectbot.errors import MachineError
from bisectbot.github.comments import CommentNotPosted, open_issue
from bisectbot.report.render import prose
from bisectbot.sweep.changes import NightlyEvent, describe, group_changes, headline, list_names
from bisectbot.sweep.records import WHOLE_REPRO, SweepChange, digest
from bisectbot.sweep.repros import SweepRepro
from bisectbot.sweep.state import SweepState
from bisectbot.text import quote

# Turning on --comment must not post a year of regressions that have since been fixed.
_MAX_AGE_IF_SUPERSEDED = timedelta(days=30)
_MAX_BISECTIONS_IN_COMMENT = 5


@dataclass(frozen=True)
class Comment:
    issue: str
    key: str  # It is derived from the build, so a sweep that has lost its record of the comment edits that comment.
    body: str
    subjects: Collection[str]  # The repros and tests that the comment is about, or an event's version.


def post_comments(
    state: SweepState, comments: Iterable[Comment], cache: Path | None
) -> tuple[list[dict[str, str]], list[str]]:
    """Returns each posted comment's issue and URL, and the errors that stopped the rest until the next sweep."""
    posted = []
    errors_by_issue: dict[str, str] = {}
    for comment in comments:
        if comment.issue in errors_by_issue:
            continue  # Otherwise a fix could be posted before the regression that it fixes.
        try:
            url = open_issue(comment.issue, cache).post(comment.key, comment.body)
            posted.append({"issue": comment.issue, "url": url})
        except MachineError as error:
            errors_by_issue[comment.issue], url = str(error), ""
            issue_was_deleted = isinstance(error, CommentNotPosted) and error.cause.status == HTTPStatus.GONE
            if not issue_was_deleted:
                continue
        state.add("told", issue=comment.issue, key=comment.key, subjects=sorted(comment.subjects), url=url)
    return posted, list(errors_by_issue.values())


def change_comments(
    state: SweepState, issue_by_repro: Mapping[str, str | None], in_shard: Collection[str]
) -> Iterator[Comment]:
    """The comments that are due for the repros named in `in_shard`: one for each group of changes and each issue."""
    # GitHub ignores the case of a repository's name, so two repros may spell one issue differently.
    spelling = {issue.lower(): issue for issue in issue_by_repro.values() if issue}
    located = [change for repro in issue_by_repro for change in state.changes[repro].values() if change.located]
    newest_change = {change.subject: change for change in located}
    cutoff = f"{datetime.now(UTC) - _MAX_AGE_IF_SUPERSEDED:%Y-%m-%d}"

    def is_due(change: SweepChange) -> bool:
        return change.repro in in_shard and (change.date >= cutoff or newest_change[change.subject] is change)

    for group in group_changes(sorted(located, key=lambda change: (change.date, change.after.day))):
        key = f"sweep-{group[0].direction}-{digest(*group[0].group_key)}"
        changes_by_issue: dict[str, dict[str, SweepChange]] = defaultdict(dict)
        for change in group:
            if issue := issue_by_repro[change.repro]:
                changes_by_issue[issue.lower()][change.subject] = change
        for issue, changes in changes_by_issue.items():
            if any(is_due(changes[subject]) for subject in changes.keys() - state.commented[issue, key]):
                other_subjects = {change.subject for change in group} - changes.keys()
                yield Comment(spelling[issue], key, _body(state, list(changes.values()), other_subjects), list(changes))


def _body(state: SweepState, changes: Sequence[SweepChange], other_subjects: Collection[str]) -> str:
    blocks = [f"### {prose(headline(changes))}"]
    blocks += [prose(warning) for change in changes if (warning := _other_bug_warning(state, change))]
    if other_subjects:
        blocks.append(prose(f"The sweep found that the same builds also changed {list_names(other_subjects)}."))
    for change in changes[:_MAX_BISECTIONS_IN_COMMENT]:
        if len(changes) > 1:
            blocks.append(f"#### {prose(describe(change))}")
        blocks.append(change.markdown.removeprefix("### ").strip() or prose(change.summary))
    if remaining := changes[_MAX_BISECTIONS_IN_COMMENT:]:
        blocks.append("\n".join(f"- {prose(describe(change))}" for change in remaining))
    return "\n\n".join(blocks) + "\n"


def _other_bug_warning(state: SweepState, change: SweepChange) -> str | None:
    """The script of a fixed issue can break again for a reason that has nothing to do with the issue."""
    if change.direction == "regression" and change.test == WHOLE_REPRO:
        history = state.history(change.repro, change.recipe)
        original = next((run for build, run in history.items() if run.outcome == "fail" and build < change.after), None)
        if original and change.after in history and not history[change.after].fails_like(original):
            return f"This may be another bug: {quote(change.subject)} at first showed {quote(original.detail)}."
    return None


def cannot_run_comments(state: SweepState, repros: Iterable[SweepRepro]) -> Iterator[Comment]:
    """Whoever asked for a watch is waiting for a comment, and must be told if the script can never give a result."""
    advice = "`/bisect watch` takes a new script or other options, and `/bisect unwatch` stops this."
    for repro in repros:
        if repro.watched and repro.issue and (run := state.latest.get(repro.name)):
            history = state.history(repro.name, run.recipe).values()
            never_loads = len(history) > 1 and all(past.outcome == "broken" for past in history)
            key = f"sweep-stuck-{digest(run.recipe, run.outcome)}"
            if (run.outcome == "invalid" or never_loads) and not state.commented[repro.issue.lower(), key]:
                body = f"### The sweep cannot run this issue's script\n\n{quote(run.detail, 500)}\n\n{advice}\n"
                yield Comment(repro.issue, key, body, [repro.name])


def already_passing_comments(state: SweepState, repros: Iterable[SweepRepro]) -> Iterator[Comment]:
    """A script that passes from the start is never seen to be fixed, so its issue would wait for nothing."""
    advice = (
        "Either the bug is already fixed, or the script does not show it by failing. `/bisect` with a failing `--bad` "
        "and a newer `--good` finds the fix. The sweep goes on, and will comment if the script starts to fail."
    )
    for repro in repros:
        if repro.watched and repro.issue and (run := state.latest.get(repro.name)) and run.value is None:
            outcomes = {past.outcome for past in state.history(repro.name, run.recipe).values()}
            key = f"sweep-passes-{digest(run.recipe)}"
            only_passed = run.outcome == "pass" and outcomes.isdisjoint(("fail", "flaky"))
            if only_passed and not state.commented[repro.issue.lower(), key]:
                title = prose(f"This issue's script already passes on {run.build}")
                yield Comment(repro.issue, key, f"### {title}\n\n{advice}\n", [repro.name])


def event_comments(state: SweepState, events: Iterable[NightlyEvent], issue: str | None) -> Iterator[Comment]:
    explanation = "No repro's issue got a comment. The next working build will be compared with the last one."
    for event in events:
        if issue and not state.commented[issue.lower(), f"sweep-{event.key}"]:
            yield Comment(issue, f"sweep-{event.key}", f"{prose(event.text)}\n\n{explanation}\n", [event.version])
