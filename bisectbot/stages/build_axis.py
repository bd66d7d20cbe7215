"""Turns the builds on the timeline into candidates."""

from dataclasses import dataclass, field

from bisectbot.builds.pairing import Pairer
from bisectbot.builds.point_resolver import PointResolver
from bisectbot.builds.timeline import Timeline
from bisectbot.stages.candidate import Candidate, PreparedBuild, SettingsFor
from bisectbot.stages.prepare import EnvironmentPreparer
from bisectbot.stages.prepare_commit import CommitPreparer


@dataclass(frozen=True)
class BuildAxis:
    points: PointResolver
    pairer: Pairer
    preparer: EnvironmentPreparer
    candidates: dict[int, Candidate] = field(default_factory=dict)
    """By index on the timeline."""

    @property
    def timeline(self) -> Timeline:
        return self.points.timeline

    def candidate(self, index: int) -> Candidate:
        """The same one each time, in the variant that its point names, if any."""
        if index not in self.candidates:
            self.candidates[index] = self.in_variant(index, self.timeline.named_variants.get(index))
        return self.candidates[index]

    def in_variant(self, index: int, variant: str | None) -> Candidate:
        return self.paired_by(index, self.pairer.preferring(variant) if variant else self.pairer)

    def paired_by(self, index: int, pairer: Pairer) -> Candidate:
        def prepare(settings_for: SettingsFor) -> PreparedBuild:
            build = self.timeline.builds[index]
            if build.commit:
                return CommitPreparer(build.commit, self.points.commits, pairer, self.preparer, settings_for).prepare()
            return self.preparer.prepare_build(build, pairer, settings_for)

        return Candidate(prepare)

    def commit(self, sha: str, settings_for: SettingsFor, only_later_wheels: bool = False) -> Candidate | None:
        """A commit that is not on the timeline. None if it loads on no wheel. A later wheel is one built with it."""
        commits = self.points.commits
        builds = commits.nearest_builds(sha)
        if only_later_wheels:
            builds = ((build, True) for build, is_later in builds if is_later and commits.was_built_with(build, sha))
        installed = CommitPreparer(sha, commits, self.pairer, self.preparer, settings_for).first_that_loads(builds)
        return Candidate.ready(installed, is_build=False) if installed else None
