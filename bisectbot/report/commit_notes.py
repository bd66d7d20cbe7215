"""Words the findings of the commit stage, and says what was not rebuilt when a commit ran over a wheel."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from bisectbot.builds.build import commit_label
from bisectbot.evaluation.candidate import OverlaidCommit
from bisectbot.git.packaging import native_files
from bisectbot.report.other_changes import other_commit_notes
from bisectbot.report.render import Minor
from bisectbot.report.result import Status
from bisectbot.stages.findings import CommitFinding, CommitStep, CrossCheck, Findings
from bisectbot.text import count, listing, quote, shorten, some_of

_WHY_NO_COMMIT = {
    CrossCheck.FOLLOWS_WHEEL: "alone do not carry the change, so it is in native code or a dependency",
    CrossCheck.MIXED: "carry the change on only one wheel: native code or a dependency has a part",
    CrossCheck.UNKNOWN: "do not run over the other wheel, and no commit was shown to be the cause",
    CrossCheck.FOLLOWS_SOURCE: "carry the change, but no commit was shown to do so by itself",
}


def summary_between_commits(found: Findings, lead: str) -> tuple[Status, str]:
    """Many commits lie between a `git:` point and its neighbour, so only a single commit counts as found."""
    is_fix, sides = found.builds.is_fix, found.closest_sides
    change, blamed = "fix" if is_fix else "change", found.packages.carriers
    (_, parent), (_, culprit) = sides
    if found.commit_step and found.commit_step.culprit and parent and culprit:
        opening = f"Fixed in {lead} by the commit" if is_fix else f"First failing commit: {lead}"
        before = f"The commit before it, {parent.sha[:10]}, {'fails' if is_fix else 'passes'}."
        return "found", f"{opening} {culprit.sha[:10]}. {before}{not_rebuilt(culprit)}"
    in_wheels = [finding.package for finding in found.commits if finding.is_in_the_wheels]
    if lead in in_wheels and lead in blamed:
        before, after = (commit.wheel if commit else side.installed.label for side, commit in sides)
        return "range", f"The {change} is between two wheels of {lead}, {before} and {after}, whichever source runs."
    before, after = (commit_label(commit.sha) if commit else side.installed.label for side, commit in sides)
    summary = f"The {change} lies after {lead} {before}, up to {after}."
    if blamed and lead not in blamed:
        return "range", f"{summary} It is in {listing(blamed)}, and not in a commit of {lead}."
    return "range", f"{summary} No single commit was shown to make it." if found.commits else summary


def commit_notes(found: Findings) -> Iterator[str]:
    if (named := found.named_commit) and (commit := named.culprit):
        pull_request = f", pull request {commit.pull_request}" if commit.pull_request else ""
        subject = quote(shorten(commit.subject, 200))
        yield Minor(f"The commit is {commit.sha[:10]} in {named.package}{pull_request}: {subject}.")
    for finding in found.commits:
        yield from _search_notes(finding, found)
        if finding.matched_by:
            yield Minor("The earlier wheel was matched by {}, the later by {}.".format(*finding.matched_by))
    if not named:
        yield from (f"No commit of {finding.package}: {finding.error}." for finding in found.commits if finding.error)
    links = (f"Compare {finding.package}: {url}" for finding in found.commits if (url := finding.compare_url))
    yield from map(Minor, links) if named else links


def _search_notes(finding: CommitFinding, found: Findings) -> Iterator[str]:
    considered, step, is_fix = count(finding.commits_considered, "commit"), finding.step, found.builds.is_fix
    if step and finding.doubt:
        first = f"{step.after.sha[:10]} is the first to {'pass' if is_fix else 'fail'}"
        yield f"{first} over the {step.after.wheel} wheel, but {finding.doubt}"
    elif step:
        note = _step_note(finding, step, is_fix)
        yield from (Minor(note) if finding.culprit else note, *finding.detours)
        if finding.other_changes:
            yield from other_commit_notes(finding.other_changes, found)
        if finding.cherry_picked_from:
            yield f"The commit is a cherry-pick of {finding.cherry_picked_from[:10]} on main."
        yield Minor(f"Shipped files change in {considered}; {count(len(finding.overlays), 'overlay')} ran.")
        differing = step.commits[1].native_differences or () if step.commits else ()
        if (commit := finding.culprit) and (unbuilt := [quote(path) for path in differing if path in commit.files]):
            yield (
                f"{commit.sha[:10]} also changes {listing(some_of(unbuilt))}, which the wheel was not built with. "
                "Only its shipped files were run, and a full build of it may behave differently."
            )
    elif finding.cut_short:
        left = count(len(finding.suspects), "suspect")
        yield f"The budget ran out in the commits of {finding.package}. That leaves {left} among {considered}."
    elif finding.cross_check:
        why = f"The shipped files of {finding.package} {_WHY_NO_COMMIT[finding.cross_check]}."
        yield f"{why} That leaves {count(len(finding.suspects), 'suspect')} among {considered}."
        yield from finding.detours


def _step_note(finding: CommitFinding, step: CommitStep, is_fix: bool) -> str:
    old, new = ("fails", "passes") if is_fix else ("passes", "fails")
    before = f"Laid over {finding.package} {step.before.wheel}, {step.before.sha[:10]} {old}"
    after = f"{step.after.sha[:10]} {new}"
    if step.before.wheel != step.after.wheel:
        other_wheel = f"{finding.package} {step.after.wheel}"
        return f"{before}. Over {other_wheel}, {after}, and no other commit between those wheels changes native code."
    skipped = len(finding.suspects) - 1
    return f"{before} and {after}." + (f" The {skipped} between them gave no verdict." if skipped else "")


def not_rebuilt(commit: OverlaidCommit | None) -> str:
    """A sentence to append to a summary that names this commit, or nothing."""
    if commit and commit.other_native_code:
        return f" The native code was that of {commit.wheel}."
    return f" The requirements were those of {commit.wheel}." if commit and commit.other_requirements else ""


def native_code_notes(commits: Iterable[OverlaidCommit]) -> Iterator[str]:
    """For each wheel, one note on the commits whose native code differs from it, and one on the others."""
    groups: dict[tuple[str, bool | None], list[OverlaidCommit]] = defaultdict(list)
    for commit in commits:
        differs = None if commit.native_differences is None else bool(commit.native_differences)
        groups[commit.wheel, differs].append(commit)
    for (wheel, differs), group in groups.items():
        ran = f"{listing(dict.fromkeys(commit_label(commit.sha) for commit in group))} ran over the {wheel} wheel"
        if differs:
            paths = native_files({path for commit in group for path in commit.native_differences or ()})
            files = listing(some_of([quote(path, 80) for path in paths]))
            yield f"{ran}. Native code or build files differ from that wheel's, and were not rebuilt: {files}."
        elif differs is None:
            yield f"{ran}. The repository has no commit that matches that wheel, so native code may differ."
        else:
            yield Minor(f"{ran}, which was built from the same native code.")
