"""What a report says when a point is a commit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from bisectbot.builds.build import commit_label
from bisectbot.builds.points import NEWEST
from bisectbot.git.packaging import lists_requirements, native_files
from bisectbot.job.conclusion import Conclusion
from bisectbot.job.trials import LaidCommit
from bisectbot.report.result import Status
from bisectbot.text import listing, quote, some_of


def between_commits(found: Conclusion) -> tuple[Status, str]:
    """Many commits lie between a `git:` point and its neighbour, so only a single commit is an answer."""
    lead, trail, sides = found.bench.plan.stack.lead, found.trail, found.beside_the_change()
    what = "fix" if found.fix else "change"
    if trail and trail.shown and trail.narrowed:
        (_, parent), (_, culprit) = trail.narrowed
        opening = f"Fixed in {lead} by the commit" if found.fix else f"First failing commit: {lead}"
        summary = f"{opening} {culprit.sha[:10]}. The commit before it, {parent.sha[:10]}, "
        return "found", summary + ("fails." if found.fix else "passes.") + not_rebuilt(culprit)
    blamed = found.boundary.blame.carriers if found.boundary and found.boundary.blame else ()
    if trail and trail.in_the_wheels and lead in blamed:
        before, after = (commit.wheel if commit else found.name(side) for side, commit in sides)
        return "range", f"The {what} is between two wheels of {lead}, {before} and {after}, whichever source runs."
    before, after = (commit_label(commit.sha) if commit else found.name(side) for side, commit in sides)
    summary = f"The {what} lies after {lead} {before}, up to {after}."
    if blamed and lead not in blamed:
        return "range", f"{summary} It is in {listing(blamed)}, and not in a commit of {lead}."
    return "range", f"{summary} No single commit was shown to make it." if trail else summary


def not_rebuilt(commit: LaidCommit | None) -> str:
    if commit and commit.other_native_code:
        return f" The native code was that of {commit.wheel}."
    differing = commit.native_differences or () if commit else ()
    return (
        f" The requirements were those of {commit.wheel}." if commit and any(map(lists_requirements, differing)) else ""
    )


def of_native_code(commits: Iterable[LaidCommit]) -> Iterator[str]:
    """One note for the commits that share a wheel and differ from it, and one for those that do not."""
    alike: dict[tuple[str, bool | None], list[LaidCommit]] = defaultdict(list)
    for commit in commits:
        alike[commit.wheel, None if commit.native_differences is None else bool(commit.native_differences)] += [commit]
    for (wheel, differs), group in alike.items():
        laid = f"{listing(dict.fromkeys(commit_label(commit.sha) for commit in group))} ran over the {wheel} wheel"
        if differs:
            files = native_files({path for commit in group for path in commit.native_differences or ()})
            named = listing(some_of([quote(path, 80) for path in files]))
            yield f"{laid}. Native code or build files differ from that wheel's, and were not rebuilt: {named}."
        elif differs is None:
            yield f"{laid}. The repository has no commit that matches that wheel, so native code may differ."
        else:
            yield f"{laid}, which was built from the same native code."


def of_commits(found: Conclusion) -> Iterator[str]:
    """The ends, and the commit that was named."""
    bench = found.bench
    ends = [bench.trials[end].commit for end in (bench.good, bench.bad) if end is not None and end in bench.trials]
    named = [commit for _, commit in found.beside_the_change()[1:]]
    yield from of_native_code(filter(None, [*ends, *named]))


def of_an_older_newest(found: Conclusion) -> Iterator[str]:
    """A newest build that passes would otherwise read as a fix."""
    plan = found.bench.plan
    for _, commit in found.beside_the_change()[1:]:
        newest = plan.builds[plan.at(NEWEST, earlier=False)]
        if commit and not plan.commits.history.contains(plan.commits.commit_of(newest), commit.sha):
            yield f"That build does not have {commit_label(commit.sha)}."
