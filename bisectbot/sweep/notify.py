"""Telling each issue of each change, once. It needs only the state, so it can happen apart from the runs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from bisectbot.errors import MachineError
from bisectbot.report.markdown import prose
from bisectbot.sweep.records import SweepChange, digest
from bisectbot.sweep.repros import SweepRepro
from bisectbot.sweep.state import SweepState
from bisectbot.sweep.summary import Event, by_landing, describe, headline, names
from bisectbot.text import quote

# Turning --comment on must not replay a year of breaks that have since been fixed.
_STALE = timedelta(days=30)
_IN_FULL = 5


@dataclass(frozen=True)
class Comment:
    issue: str
    key: str
    """It follows from the build, so a sweep that has lost its record of a comment edits that comment."""
    body: str
    subjects: frozenset[str]


@dataclass(frozen=True)
class Posted:
    issue: str
    url: str


def pending_comments(
    state: SweepState,
    repros: Sequence[SweepRepro],
    ours: Collection[str],
    events: Sequence[Event],
    desk: str | None,
    today: str,
) -> Iterator[Comment]:
    """The comments that the repros named in `ours` still call for. `desk` takes what has no issue of its own."""
    issues = {repro.name: repro.issue or desk for repro in repros}
    spellings = {issue.lower(): issue for issue in issues.values() if issue}
    located = [change for name in issues for change in state.changes[name].values() if change.located]
    newest = {change.subject: change for change in located}
    cutoff = (date.fromisoformat(today) - _STALE).isoformat()
    for group in by_landing(sorted(located, key=lambda one: (one.date, one.after.day))):
        key = f"sweep-{group[0].direction}-{digest(*group[0].landing)}"
        by_issue: dict[str, dict[str, SweepChange]] = defaultdict(dict)
        for change in group:
            if issue := issues[change.repro]:
                by_issue[issue.lower()][change.subject] = change
        for issue, changes in by_issue.items():
            untold = [one for subject, one in changes.items() if subject not in state.told[issue, key]]
            if any(one.repro in ours and (one.date >= cutoff or newest[one.subject] is one) for one in untold):
                others = {one.subject for one in group} - changes.keys()
                body = _body(
                    list(changes.values()), others, [note for one in changes.values() for note in _unlike(state, one)]
                )
                yield Comment(spellings[issue], key, body, frozenset(changes))
    yield from (comment for repro in repros if repro.watched and repro.name in ours for comment in _stuck(state, repro))
    for event in events if desk else ():
        if desk and not state.told[desk.lower(), f"sweep-{event.key}"]:
            body = (
                f"{prose(event.text)}\n\nNo repro's issue was told. The next sound build is compared with the last.\n"
            )
            yield Comment(desk, f"sweep-{event.key}", body, frozenset([event.version]))


def _unlike(state: SweepState, change: SweepChange) -> Iterator[str]:
    """A fixed issue's script can break again for a reason that has nothing to do with the issue."""
    history = state.history(change.repro, change.recipe)
    earlier = [night for build, night in history.items() if night.outcome == "fail" and change.after.follows(build)]
    now = history.get(change.after)
    if change.direction == "regression" and not change.test and earlier and now and now.manner != earlier[0].manner:
        yield f"This may be another bug: {quote(change.subject)} at first showed {quote(earlier[0].detail)}."


def _stuck(state: SweepState, repro: SweepRepro) -> Iterator[Comment]:
    """Whoever asked for a watch is waiting for news, and must hear if there can be none."""
    if not (night := state.latest.get(repro.name)) or not repro.issue:
        return
    outcomes = [one.outcome for one in state.history(repro.name, night.recipe).values()]
    key = f"sweep-stuck-{digest(night.recipe, night.outcome)}"
    stuck = night.outcome == "invalid" or (len(outcomes) > 1 and set(outcomes) == {"broken"})
    if stuck and not state.told[repro.issue.lower(), key]:
        advice = "`/bisect watch` takes a new script or other options, and `/bisect unwatch` stops this."
        body = f"### The sweep cannot run this issue's script\n\n{quote(night.detail, 500)}\n\n{advice}\n"
        yield Comment(repro.issue, key, body, frozenset([repro.name]))


def post(state: SweepState, comments: Sequence[Comment], cache: Path | None) -> tuple[list[Posted], list[str]]:
    """Returns what was posted, and why the rest was not. The next sweep owes those again."""
    from bisectbot.github.comments import Unposted, open_issue

    posted, refused = [], {}
    for comment in comments:
        if comment.issue not in refused:  # Or a fix could be told before its break.
            try:
                url = open_issue(comment.issue, cache).post(comment.key, comment.body)
            except MachineError as error:
                refused[comment.issue] = str(error)
                if isinstance(error, Unposted) and error.cause.status == 410:  # Deleted, so it is never owed again.
                    state.add_told(comment.issue, comment.key, comment.subjects, "")
            else:
                state.add_told(comment.issue, comment.key, comment.subjects, url)
                posted.append(Posted(comment.issue, url))
    return posted, list(refused.values())


def _body(changes: Sequence[SweepChange], others: Collection[str], notes: Sequence[str]) -> str:
    blocks = [f"### {prose(headline(changes))}", *map(prose, notes)]
    if others:
        blocks.append(prose(f"The sweep found that the same builds also changed {names(others)}."))
    for change in changes[:_IN_FULL]:
        if len(changes) > 1:
            blocks.append(f"#### {prose(describe(change))}")
        blocks.append(change.markdown.removeprefix("### ").strip() or prose(change.summary))
    if rest := changes[_IN_FULL:]:
        blocks.append("\n".join(f"- {prose(describe(change))}" for change in rest))
    return "\n\n".join(blocks) + "\n"
