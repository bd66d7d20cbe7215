"""The fourth stage: from the two builds beside the change to a compare link and, with --commits, the commit."""

import contextlib
import re
from dataclasses import dataclass, replace

from bisectbot.builds.locate_build import given_repository, published_repository
from bisectbot.environments.installed_package import Origin
from bisectbot.errors import NoCommit
from bisectbot.evaluation.candidate import Candidate
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.evaluation.prepare_commit import describe_commit
from bisectbot.git.history import Commit, History, by_traceback, open_history, original_of, web_address
from bisectbot.git.packaging import native_files
from bisectbot.git.sources import PackageSource, WheelFiles
from bisectbot.search.outcome import Outcome, OutOfBudget
from bisectbot.stacks import stack_for
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.commit_axis import CommitAxis
from bisectbot.stages.commit_search import CommitSearch, Step, doubt_about
from bisectbot.stages.findings import CommitFinding, CommitStep, Confirmation, CrossCheck, OverlayRun, PackageFinding
from bisectbot.system.files import cache_root
from bisectbot.text import plain


def find_commits(
    axis: BuildAxis, evaluator: Evaluator, builds: Confirmation, is_fix: bool, packages: PackageFinding
) -> list[CommitFinding]:
    """One finding for each package that may be at fault. The histories are searched until one names a commit."""
    lead = axis.pairer.stack.lead
    in_both = builds.good.installed.environment.pins.keys() & builds.bad.installed.environment.pins.keys()
    suspects = [name for name in packages.carriers or packages.unseparated or [lead] if name in in_both]
    findings: list[CommitFinding] = []
    for package in sorted(suspects, key=lambda name: name != lead):
        stage = _PackageCommits(package, axis, evaluator, builds, is_fix, packages)
        finished = any(finding.culprit or finding.cut_short for finding in findings)
        findings.append(stage.search() if evaluator.experiment.options.commits and not finished else stage.link())
    return findings


def _that_may_matter(commits: list[Commit], source: PackageSource) -> list[Commit]:
    return [commit for commit in commits if source.changes_shipped(commit) or source.changes_native(commit)]


@dataclass(frozen=True)
class _PackageCommits:
    package: str
    axis: BuildAxis
    evaluator: Evaluator
    builds: Confirmation
    is_fix: bool
    packages: PackageFinding

    def link(self) -> CommitFinding:
        """A compare link from the hashes that the wheels record. It needs no repository."""
        earlier, later = (self._commit_point(side) or self._origin(side).commit for side in self._sides)
        web = next(filter(None, map(web_address, self._repositories())), None)
        return CommitFinding(self.package, web, (earlier, later) if earlier and later else None)

    def search(self) -> CommitFinding:
        try:
            with self._open_history() as history:
                return self._search_history(history)
        except NoCommit as reason:
            return replace(self.link(), error=str(reason))

    @property
    def _sides(self) -> tuple[Candidate, Candidate]:
        return self.builds.in_time_order(self.is_fix)

    @property
    def _has_commit_point(self) -> bool:
        return any(self._commit_point(side) for side in self._sides)

    def _search_history(self, history: History) -> CommitFinding:
        wheels = [self._wheel_files(side) for side in self._sides]
        source = PackageSource(history, stack_for(self.axis.pairer.stacks, self.package), wheels)
        if not (fork := history.merge_base(*source.ends)):
            raise NoCommit("the two builds' commits share no history; the clone may be shallow")
        # If a swap showed the change with this package alone, that swap holds everything else still.
        earlier, later = self._sides
        later = self.packages.single_swaps.get(self.package, later)
        axis = CommitAxis(self.evaluator, source, self.package, (earlier, later))
        only_this_package = self.packages.only_carrier == self.package
        search = CommitSearch(axis, Outcome.FAIL if self.is_fix else Outcome.PASS, only_this_package)
        finding = replace(self.link(), compared=(fork, source.ends[1]))
        commits = history.after(fork, source.ends[1])
        try:
            if step := search.find(commits):
                finding = replace(self._with_step(finding, axis, step, commits), other_changes=search.other_changes)
            else:
                finding = self._with_suspects(finding, search, fork)
        except OutOfBudget:
            left = search.commits_left or _that_may_matter(commits, source)
            finding = replace(finding, suspects=left, commits_considered=len(commits), cut_short=True)
        else:
            matched_by = None if self._has_commit_point else (source.built_from[0].how, source.built_from[1].how)
            finding = replace(finding, cross_check=search.cross_check, detours=search.detours, matched_by=matched_by)
        overlays = [run for run in axis.overlays.values() if self.evaluator.verdict(run.candidate)]
        shipped = {commit.sha: source.shipped_paths(commit.files) for commit in finding.suspects}
        finding = replace(finding, overlays=overlays, shipped_files=shipped)
        if finding.culprit and finding.culprit.parents and not self.is_fix and self.evaluator.experiment.options.revert:
            return replace(finding, patch=source.patch_of(finding.culprit))
        return finding

    def _with_step(self, finding: CommitFinding, axis: CommitAxis, step: Step, commits: list[Commit]) -> CommitFinding:
        source, last = axis.source, step.suspects[-1]
        ends = list(zip((step.before, last.sha), step.sides, strict=True))
        before, after = (OverlayRun(sha, axis.wheel(side), axis.candidate(sha, side)) for sha, side in ends)
        overlaid, doubt, suspects = None, None, list(step.suspects)
        if self._has_commit_point:
            repository = self.axis.points.commits.repository
            first, second = (describe_commit(source, side, sha, repository) for sha, side in ends)
            overlaid, doubt = (first, second), doubt_about(last, step.sides[1], self.is_fix, axis, self.axis)
        if doubt and last in commits:  # Then the real change may come later.
            later = commits[commits.index(last) + 1 :]
            suspects += _that_may_matter(later, source)
        original = original_of(last, source.history) if len(suspects) == 1 and not doubt else None
        return replace(
            finding,
            suspects=suspects,
            commits_considered=sum(map(source.changes_shipped, commits)),
            step=CommitStep(before, after, overlaid),
            doubt=doubt,
            cherry_picked_from=original.sha if original else None,
        )

    def _with_suspects(self, finding: CommitFinding, search: CommitSearch, fork: str) -> CommitFinding:
        source, source_is_cleared = search.axis.source, search.cross_check is CrossCheck.FOLLOWS_WHEEL
        ends = [wheel.commit for wheel in source.built_from] if source_is_cleared else source.ends
        base = source.history.merge_base(*ends) or fork
        commits = source.maybe_not_in_earlier()
        commits += [commit for end in ends for commit in source.history.log(f"{base}..{end}")]

        def is_suspect(commit: Commit) -> bool:
            # A shipped table, such as torch's native_functions.yaml, may be compiled in too.
            may_be_native = source.changes_native(commit) or bool(native_files(commit.files))
            return may_be_native or (not source_is_cleared and source.changes_shipped(commit))

        suspects = by_traceback(list(filter(is_suspect, commits)), self._files_in_traceback())
        return replace(finding, suspects=suspects, commits_considered=len(commits))

    def _open_history(self) -> contextlib.AbstractContextManager[History]:
        if self._has_commit_point:
            return contextlib.nullcontext(self.axis.points.commits.history)
        if not (repository := next(filter(None, self._repositories()), None)):
            raise NoCommit(f"its repository is unknown; --repo {self.package}=URL_OR_PATH names one")
        experiment = self.evaluator.experiment
        experiment.progress_of(self.package)("history", plain(repository))
        return open_history(repository, cache_root(experiment.options.cache_dir), experiment.options.offline)

    def _repositories(self) -> tuple[str | None, str | None]:
        """The one that the user gave, and the one that the package publishes."""
        options, stacks = self.evaluator.experiment.options, self.axis.pairer.stacks
        in_metadata = self._origin(self._sides[1]).repository
        published = published_repository(options, stack_for(stacks, self.package), in_metadata)
        return given_repository(options, self.package, stacks), published

    def _commit_point(self, side: Candidate) -> str | None:
        commit = side.installed.commit
        return commit.sha if commit and self.package == self.axis.pairer.stack.lead else None

    def _origin(self, side: Candidate) -> Origin:
        return side.installed.import_check.origins.get(self.package, Origin())

    def _wheel_files(self, side: Candidate) -> WheelFiles:
        build, commit = side.installed, self._commit_point(side)
        on_progress = self.evaluator.experiment.progress_of(build.label)
        return self.axis.preparer.wheel_files(build.environment, build.pairing, self.package, on_progress, commit)

    def _files_in_traceback(self) -> set[str]:
        runs = self.evaluator.evidence.runs_of(self.builds.bad)
        python = {frame.file for run in runs for error in run.chain for frame in error.frames if not frame.in_script}
        return python | {name for run in runs for name in re.findall(r"\b\w+\.(?:cpp|cc|cu|cuh|h|c)\b", run.tail)}
