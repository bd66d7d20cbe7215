"""Turns the builds on the timeline into candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from bisectbot.builds.pairing import Pairer
from bisectbot.builds.point_resolver import PointResolver
from bisectbot.builds.repro_requirements import is_held
from bisectbot.builds.timeline import Timeline
from bisectbot.evaluation.candidate import Candidate, Installed, PreparedBuild, SettingsFor
from bisectbot.evaluation.prepare import EnvironmentPreparer
from bisectbot.evaluation.prepare_commit import CommitPreparer
from bisectbot.stacks import TORCH
from bisectbot.text import listing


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

    def pair_with(self, index: int, pins: Sequence[Requirement]) -> None:
        """Give one build these versions of torch and its companions, and the usual ones if that does not load."""
        variant, needs, usual = self.timeline.named_variants.get(index), self.pairer.needs, self.candidate(index)
        pairer = self.pairer.preferring(variant) if variant else self.pairer
        # What the user holds stays held, and a companion that the repro does not need stays out.
        free = [pin for pin in pins if not needs.supplies(pin.name) and not any(map(is_held, needs.of(pin.name)))]
        pins = [pin for pin in free if pin.name != pairer.stack.lead and (pin.name == TORCH or needs.of(pin.name))]
        pinned = replace(pairer, needs=replace(needs, requirements=(*needs.requirements, *pins)))
        names = listing(map(str, pins)) if pins else ""

        def prepare(settings_for: SettingsFor) -> PreparedBuild:
            prepared = self.paired_by(index, pinned).prepare(settings_for)
            if isinstance(prepared, Installed) and prepared.imports:
                return replace(prepared, notes=(*prepared.notes, f"The bad point was paired with {names}."))
            why = "it does not load" if isinstance(prepared, Installed) else prepared.reason.rstrip(".")
            prepared = usual.prepare(settings_for)
            return replace(prepared, notes=(*prepared.notes, f"The bad point could not be paired with {names}: {why}."))

        if pins:
            self.candidates[index] = Candidate(prepare)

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
