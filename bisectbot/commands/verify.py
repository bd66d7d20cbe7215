"""`bisectbot verify`: whether a pull request or a commit fixes the bug."""

from collections.abc import Mapping
from typing import NamedTuple

from bisectbot.builds.point_resolver import CommitPoints
from bisectbot.builds.points import Point, parse_point
from bisectbot.commands.check import job_notes
from bisectbot.commands.setup.plan import Plan
from bisectbot.commands.setup.request import check_runnable, read_request
from bisectbot.commands.setup.runner_setup import open_preparer
from bisectbot.commands.setup.session import Session
from bisectbot.errors import InputError, NoGpu, as_machine_errors
from bisectbot.failures import machine_faults
from bisectbot.git.history import History
from bisectbot.options import dashed
from bisectbot.progress import Listener
from bisectbot.report.output_notes import NO_ASSERT
from bisectbot.report.verification import Verification, assemble_verification
from bisectbot.search.outcome import Ending
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.verify import FixCheck, FixFinding
from bisectbot.text import listing, quote, some_of


class Fix(NamedTuple):
    head: str
    """A `git:` or `pr:` point, like `target`."""
    target: str | None = None
    """What it is to be merged into. By default that is main."""
    pull_request: int | None = None
    """For a pull request whose head is given as a commit."""


def run_verify(repro: str | None, fix: Fix, given: Mapping[str, object], listener: Listener) -> Verification:
    head_point = _git_point("--fix", fix.head)
    target_point = _git_point("--base", fix.target) if fix.target else None
    number = fix.pull_request or head_point.pull_request
    with as_machine_errors(), Session() as session:
        request = read_request(repro, {**given, "scan": False, "by_date": False}, session)
        check_runnable(request, session)
        for option in ("metric", "diff_output"):
            if getattr(request.options, option):
                raise InputError(f"--{dashed(option)} cannot say what is right. Give `verify` an assert or --prints.")
        plan = Plan(request, listener, session)
        commits = plan.points.commits
        head, bases = commits.resolve(head_point), _bases(commits, head_point, target_point, number)
        index = plan.points.at(parse_point(f"git:{bases[0]}"), earlier=True)
        pairer = plan.pairer([index], [index], [])
        with open_preparer(plan, pairer) as preparer:
            for base in bases:
                check = FixCheck(BuildAxis(plan.points, pairer, preparer), plan.options, listener, base, head)
                if (found := _run(check, number)).ending is not Ending.NOT_REPRODUCED:
                    break
            notes = job_notes(plan, check.experiment, any_failed=False)
            if found.ending is Ending.NOT_REPRODUCED and not (plan.options.reads_output or preparer.repro.has_a_check):
                notes = (NO_ASSERT, *notes)
            name, sandbox = f"pull request {number}" if number else "", preparer.runner.launcher.sandbox.name
            return assemble_verification(
                found, name, plan.options.reads_output, plan.stack.lead, notes, sandbox, str(preparer.log.folder)
            )


def _git_point(flag: str, text: str) -> Point:
    if not text.lower().startswith(("git:", "pr:")) or not (point := parse_point(text)).is_git_ref:
        raise InputError(f"{flag} takes pr:N or git:REF, not {quote(text)}. A branch is written as in git:main.")
    return point


def _bases(commits: CommitPoints, head: Point, target: Point | None, pull_request: int | None) -> list[str]:
    """The commits to look for the bug on, in turn. docs/next-steps.md has the rules."""
    history, sha = commits.history, commits.resolve(head)
    into, parent = commits.resolve(target) if target else history.main, history.resolve(f"{sha}^")
    if not parent or not (fork := history.base_of(sha, into)):
        raise InputError(f"The repository has no commit that {sha[:10]} started from. Is the clone shallow?")
    is_a_hash = head.ref is not None and sha.startswith(head.ref.lower())
    if is_a_hash and not target:
        return [parent]
    base = fork if target else history.base_on_release_branch(sha, fork)
    if pull_request and base == fork:
        _refuse_conflicts(history, pull_request, base, sha, into)
    # A branch's last commit may fix what the branch itself broke.
    return [base] if pull_request or target else list(dict.fromkeys([base, parent]))


def _refuse_conflicts(history: History, number: int, base: str, head: str, into: str) -> None:
    is_merged = any(commit.pull_request == number for commit in history.log(f"{base}..{into}", files=False))
    if not is_merged and (conflicts := history.conflicts(into, head)):
        files = listing(some_of([quote(path, 80) for path in conflicts]))
        raise InputError(f"Pull request {number} has conflicts in {files}. Resolve them first.")


def _run(check: FixCheck, pull_request: int | None) -> FixFinding:
    change = check.describe_change()
    if not change.shipped_files and change.native_files:
        return change
    if not change.shipped_files and pull_request:
        raise InputError(f"Pull request {pull_request} changes no file that is shipped in the wheel.")
    found = check.run(change)
    if found.at_base and found.at_base.run and machine_faults.lacks_gpu(found.at_base.run):
        raise NoGpu(quote(found.at_base.detail))
    return found
