"""Comments on each repro's issue, once for each change.

It needs only the state, so the comments can be posted by a job that runs no repro.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from http import HTTPStatus
from pathlib import Path

from bisectbot.errors import MachineError
from bisectbot.github.comments import CommentNotPosted, open_issue
from bisectbot.report.markdown import prose
from bisectbot.sweep.records import WHOLE_REPRO, SweepChange, digest
from bisectbot.sweep.repros import SweepRepro
from bisectbot.sweep.state import SweepState
from bisectbot.sweep.summary import NightlyEvent, describe, group_changes, headline, list_names
from bisectbot.text import quote

# Turning on --comment must not post a year of regressions that have since been fixed.
_MAX_AGE_IF_SUPERSEDED = timedelta(days=30)
_MAX_BISECTIONS_IN_COMMENT = 5


@dataclass(frozen=True)
class Comment:
    issue: str
    key: str
    """It is derived from the build, so a sweep that has lost its record of the comment edits it and adds no other."""
    body: str
    subjects: frozenset[str]
    """The repros and tests that the comment is about, or an event's version."""


@dataclass(frozen=True)
class PostedComment:
    issue: str
    url: str


def pending_comments(
    state: SweepState,
    repros: Sequence[SweepRepro],
    in_shard: Collection[str],
    events: Sequence[NightlyEvent],
    default_issue: str | None,
    today: str,
) -> list[Comment]:
    """The comments that have yet to be posted for the repros named in `in_shard`.

    `default_issue` gets the events, and the changes of repros that have no issue.
    """
    issues = {repro.name: repro.issue or default_issue for repro in repros}
    comments = list(_change_comments(state, issues, in_shard, today))
    for repro in repros:
        if repro.watched and repro.name in in_shard and (comment := _cannot_run_comment(state, repro)):
            comments.append(comment)
    if default_issue:
        comments += _event_comments(state, events, default_issue)
    return comments


def post_comments(
    state: SweepState, comments: Sequence[Comment], cache: Path | None
) -> tuple[list[PostedComment], list[str]]:
    """Returns the posted comments, and the errors that stopped the rest. The next sweep tries those again."""
    posted = []
    errors_by_issue: dict[str, str] = {}
    for comment in comments:
        if comment.issue in errors_by_issue:
            continue  # Otherwise a fix could be posted before the regression that it fixes.
        try:
            url = open_issue(comment.issue, cache).post(comment.key, comment.body)
        except MachineError as error:
            errors_by_issue[comment.issue] = str(error)
            if isinstance(error, CommentNotPosted) and error.cause.status == HTTPStatus.GONE:
                # The issue was deleted, so there is no point in trying again.
                state.add_comment(comment.issue, comment.key, comment.subjects, "")
        else:
            state.add_comment(comment.issue, comment.key, comment.subjects, url)
            posted.append(PostedComment(comment.issue, url))
    return posted, list(errors_by_issue.values())


def _change_comments(
    state: SweepState, issues: Mapping[str, str | None], in_shard: Collection[str], today: str
) -> Iterator[Comment]:
    """One comment for each group of changes and each issue. `issues` gives each repro's issue."""
    # GitHub ignores the case of a repository's name, so two repros may spell one issue differently.
    spelling = {issue.lower(): issue for issue in issues.values() if issue}
    located = [change for repro in issues for change in state.changes[repro].values() if change.located]
    newest_change = {change.subject: change for change in located}
    cutoff = (date.fromisoformat(today) - _MAX_AGE_IF_SUPERSEDED).isoformat()

    def needs_comment(change: SweepChange, issue: str, key: str) -> bool:
        if change.repro not in in_shard or change.subject in state.commented_subjects(issue, key):
            return False
        return change.date >= cutoff or newest_change[change.subject] is change

    for group in group_changes(sorted(located, key=lambda change: (change.date, change.after.day))):
        key = f"sweep-{group[0].direction}-{digest(*group[0].group_key)}"
        changes_by_issue: dict[str, dict[str, SweepChange]] = defaultdict(dict)
        for change in group:
            if issue := issues[change.repro]:
                changes_by_issue[spelling[issue.lower()]][change.subject] = change
        for issue, by_subject in changes_by_issue.items():
            changes = list(by_subject.values())
            if any(needs_comment(change, issue, key) for change in changes):
                other_subjects = {change.subject for change in group} - by_subject.keys()
                yield Comment(issue, key, _change_body(state, changes, other_subjects), frozenset(by_subject))


def _change_body(state: SweepState, changes: Sequence[SweepChange], other_subjects: Collection[str]) -> str:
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
    if change.direction != "regression" or change.test != WHOLE_REPRO:
        return None
    history = state.history(change.repro, change.recipe)
    original = next((run for build, run in history.items() if run.outcome == "fail" and build < change.after), None)
    current = history.get(change.after)
    if original and current and not current.fails_like(original):
        return f"This may be another bug: {quote(change.subject)} at first showed {quote(original.detail)}."
    return None


def _cannot_run_comment(state: SweepState, repro: SweepRepro) -> Comment | None:
    """Whoever asked for a watch is waiting for a comment, and must be told if the script can never give a result."""
    run = state.latest.get(repro.name)
    if not run or not repro.issue:
        return None
    history = state.history(repro.name, run.recipe).values()
    never_loads = len(history) > 1 and all(past.outcome == "broken" for past in history)
    key = f"sweep-stuck-{digest(run.recipe, run.outcome)}"
    if not (run.outcome == "invalid" or never_loads) or state.commented_subjects(repro.issue, key):
        return None
    advice = "`/bisect watch` takes a new script or other options, and `/bisect unwatch` stops this."
    body = f"### The sweep cannot run this issue's script\n\n{quote(run.detail, 500)}\n\n{advice}\n"
    return Comment(repro.issue, key, body, frozenset([repro.name]))


def _event_comments(state: SweepState, events: Sequence[NightlyEvent], issue: str) -> Iterator[Comment]:
    explanation = "No repro's issue got a comment. The next working build will be compared with the last one."
    for event in events:
        key = f"sweep-{event.key}"
        if not state.commented_subjects(issue, key):
            yield Comment(issue, key, f"{prose(event.text)}\n\n{explanation}\n", frozenset([event.version]))
