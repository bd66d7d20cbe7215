"""Runs a change's base and its head over one wheel, until it is known whether the change fixes the bug."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bisectbot.builds.build import commit_label
from bisectbot.errors import Untestable
from bisectbot.evaluation.candidate import Candidate, Installed, PreparedBuild, SettingsFor, Uninstallable
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.evaluation.experiment import Experiment
from bisectbot.evaluation.observation import Observation
from bisectbot.evaluation.prepare_commit import CommitPreparer
from bisectbot.failures.run import failing_tests
from bisectbot.git.sources import PackageSource
from bisectbot.options import Options
from bisectbot.progress import Listener
from bisectbot.search.fix import BASE, HEAD, compare_with_base
from bisectbot.search.outcome import Ending
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.builds import IndexTester, Listed


@dataclass(frozen=True)
class FixFinding:
    base: str
    head: str
    commits: int
    wheel: str
    shipped_files: Sequence[str]
    """The files of the wheel that the change touches."""
    native_files: Sequence[str]
    """The native sources and build files that it touches, which are not rebuilt."""
    ending: Ending | None = None
    """None until it has been run."""
    at_base: Observation | None = None
    at_head: Observation | None = None
    other_failing_tests: Sequence[str] = ()
    """At the head, besides the test that showed the bug."""


class FixCheck:
    def __init__(self, axis: BuildAxis, options: Options, listener: Listener, base: str, head: str) -> None:
        self._axis, self._base, self._head = axis, base, head
        self._ends = {HEAD: Candidate(self._prepare_head), BASE: Candidate(self._prepare_base)}
        self.experiment = Experiment(axis.preparer, options, listener, self._ends[HEAD], self._ends[BASE])

    def describe_change(self) -> FixFinding:
        """This installs the wheel, since only that shows which files are shipped. It runs nothing."""
        build, history, stack = self._installed_base(), self._axis.points.commits.history, self._axis.pairer.stack
        on_progress = self.experiment.progress_of(build.label)
        wheel = self._axis.preparer.wheel_files(build.environment, build.pairing, stack.lead, on_progress, self._head)
        source, changed = PackageSource(history, stack, [wheel]), history.changed_files(self._base, self._head)
        commits, version = history.commits_apart(self._base, self._head), str(wheel.version)
        return FixFinding(
            self._base, self._head, commits, version, source.shipped_paths(changed), source.native_paths(changed)
        )

    def run(self, change: FixFinding) -> FixFinding:
        evaluator, head = Evaluator(self.experiment), self._ends[HEAD]
        tester = IndexTester(Listed(self._ends), evaluator)
        ending = self.experiment.starting_over_if_misled(lambda: compare_with_base(tester, evaluator.steady))
        seen, evidence = evaluator.observations(), evaluator.evidence
        runs = (entry.logged_run for entry in evidence.entries_of(head) if entry.logged_run)
        others = dict.fromkeys(test for run in runs for test in failing_tests(run) if test != evidence.test)
        at_base, at_head = seen.get(self._ends[BASE]), seen.get(head)
        return replace(change, ending=ending, at_base=at_base, at_head=at_head, other_failing_tests=list(others))

    def _preparer(self, sha: str, settings_for: SettingsFor) -> CommitPreparer:
        axis = self._axis
        return CommitPreparer(sha, axis.points.commits, axis.pairer, axis.preparer, settings_for)

    def _prepare_base(self, settings_for: SettingsFor) -> PreparedBuild:
        return self._preparer(self._base, settings_for).prepare()

    def _installed_base(self) -> Installed:
        self.experiment.prepare(self._ends[BASE])
        return self._ends[BASE].installed

    def _prepare_head(self, settings_for: SettingsFor) -> PreparedBuild:
        """Over the base's wheel, so that nothing but the change differs."""
        wheel = self._installed_base().pairing.lead
        build = next(build for build in self._axis.timeline.builds if build.published and build.version == wheel.public)
        try:
            return self._preparer(self._head, settings_for).over(build)
        except Untestable as error:
            return Uninstallable(commit_label(self._head), str(error))
