"""Finds the build that stands for a point: a version, a date, `rc`, a source version or a bare commit hash."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

from bisectbot.builds.build import by_version
from bisectbot.builds.points import RC, Located, Point, index_of_version, locate, naming, on_day
from bisectbot.builds.source_versions import Estimate, SourceAge, by_history, by_name, made_from
from bisectbot.builds.timeline import Indexes, Timeline
from bisectbot.errors import InputError, MachineError, NoCommit, NoSuchCommit
from bisectbot.git.history import open_history
from bisectbot.git.wheel_commits import WheelCommits
from bisectbot.index.metadata import HOSTED_REPOSITORY
from bisectbot.index.wheel import nightly_date
from bisectbot.options import Options
from bisectbot.progress import OnProgress
from bisectbot.stacks import Stack, Stacks, same_import_name
from bisectbot.system.files import cache_root
from bisectbot.text import plain, quote


def given_repository(options: Options, package: str, stacks: Stacks) -> str | None:
    """Return the --repo for a package, under its own name or that of a project with the same source."""
    names = (package, package.removesuffix("-nightly"), *same_import_name(stacks, package))
    return next(filter(None, map(dict(options.repo).get, names)), None)


def published_repository(options: Options, stack: Stack, in_metadata: str | None) -> str | None:
    # With --untrusted, a stranger may have chosen the package, and with it the address in its metadata.
    distrusted = options.untrusted and not HOSTED_REPOSITORY.fullmatch(in_metadata or "")
    return stack.repository or (None if distrusted else in_metadata)


@dataclass
class BuildLocator:
    timeline: Timeline
    stack: Stack
    options: Options
    indexes: Indexes
    find_unlisted: Callable[[Point], None]  # Adds to the timeline the unlisted nightly that a point may name.
    on_progress: OnProgress
    _has_located: bool = False  # Once a build's index has been returned, no build may be inserted before it.

    def prepare_range(self, *ends: Point) -> None:
        """Call this before `locate` for the ends of a range, so that a release candidate is put in time order."""
        if RC in ends:
            self._release_candidate(in_order=not self._has_located)

    def locate(self, point: Point, earlier: bool | None) -> Located:
        """`earlier` says which way to move if the point has no build of its own. None takes the nearest build."""
        self._has_located = True
        if point == RC:
            return self._release_candidate(in_order=False)
        if not (estimate := self._estimate(point)):
            self.find_unlisted(point := self._as_exact(point))
            return locate(point, self.timeline.builds, self.stack.lead, earlier is not False)
        if earlier is None:
            index, choice = self._locate_bound(estimate.nearest, estimate, earlier=False), "nearest build"
        else:
            index, choice = self._no_newer_than(point, estimate) if earlier else self._no_older_than(estimate)
        build = f"{self.stack.lead} {self.timeline.builds[index].version}"
        note = f"{quote(point.text)} is approximate. It was mapped by {estimate.how}, to the {choice}: {build}."
        return index, f"{note} `git:{point.commit}` runs the commit itself." if point.commit else note

    def is_earlier(self, good: Point, bad: Point) -> bool:
        if not self._estimate(good) and not self._estimate(bad):
            return self._position(good) < self._position(bad)
        good_age, bad_age = self._age(good), self._age(bad)
        if good_age and bad_age and good_age != bad_age:
            return good_age < bad_age
        # If the two may lie either way round, a regression is the likelier.
        return self.locate(good, earlier=True)[0] < self.locate(bad, earlier=False)[0]

    def _position(self, point: Point) -> tuple[float, date]:
        builds = self.timeline.builds
        if not point.day or index_of_version(point, builds) is not None:
            return self.locate(point, earlier=True)[0], date.min
        # A date lies between two builds. Two dates between the same builds are compared directly.
        earlier = [index for index, build in enumerate(builds) if build.day and build.day < point.day]
        return max(earlier, default=-1) + 0.5, point.day

    def _age(self, point: Point) -> SourceAge | None:
        if estimate := self._estimate(point):
            return estimate.age
        day = self._as_exact(point).nightly_day
        return SourceAge(day) if day else None

    def _as_exact(self, point: Point) -> Point:
        """Turn a source version or a hash that a build was made from into that build's version."""
        build = made_from(point, self.timeline.builds) if point.approximate else None
        return naming(build) if build else point

    def _no_newer_than(self, point: Point, estimate: Estimate) -> tuple[int, str]:
        index = self._locate_bound(estimate.earliest, estimate, earlier=True)
        build, may_be_newer = self.timeline.builds[index], False
        if day := estimate.earliest.day:
            may_be_newer = (build.day or day) > day
        elif point.from_source and point.version and estimate.earliest is not estimate.latest:
            may_be_newer = build.version.release >= point.version.release
        return index, "oldest build, though it may be newer" if may_be_newer else "nearest build that is no newer"

    def _no_older_than(self, estimate: Estimate) -> tuple[int, str]:
        builds, index = self.timeline.builds, self._locate_bound(estimate.latest, estimate, earlier=False)
        if builds[index].version in estimate.lacking:
            later = [later for later in range(index, len(builds)) if not builds[later].hidden]
            index = next((index for index in later if builds[index].version not in estimate.lacking), later[-1])
        build, day = builds[index], estimate.latest.day
        may_be_older = build.version in estimate.lacking or (day and build.day and build.day < day)
        return index, "newest build, though it may be older" if may_be_older else "nearest build that is no older"

    def _locate_bound(self, bound: Point, estimate: Estimate, earlier: bool) -> int:
        """An estimate's margin may reach back past the oldest build, or into the future."""
        if day := bound.day:
            self.find_unlisted(bound)
            oldest = min((build.day for build in self.timeline.builds if build.day and not build.hidden), default=day)
            day = max(day, oldest) if (estimate.latest.day or oldest) >= oldest else day
            bound = on_day(min(day, datetime.now(UTC).date()))
        return self.locate(bound, earlier)[0]

    def _estimate(self, point: Point) -> Estimate | None:
        """Return None for a point that names a build or a date exactly."""
        if not point.approximate:
            return None
        published = self.stack.repository if self.options.commits else None  # Only --commits allows a clone.
        repository = given_repository(self.options, self.stack.lead, self.indexes.stacks) or published
        key = (point, self.stack.lead, repository, self.options.offline)
        return self.indexes.estimates.get(key, lambda: self._make_estimate(point, repository))

    def _make_estimate(self, point: Point, repository: str | None) -> Estimate | None:
        builds, lead, offline = self.indexes.listed(self.stack).builds, self.stack.lead, self.options.offline
        if made_from(point, builds):
            return None
        if point.commit and repository:
            self.on_progress("history", plain(repository))
            try:
                with open_history(repository, cache_root(self.options.cache_dir), offline) as history:
                    return by_history(point.commit, WheelCommits(history, self.stack), builds)
            except NoCommit as reason:
                if point.from_source:
                    estimate = by_name(point, builds, lead)
                    return estimate._replace(how=f"{estimate.how} ({reason})")
                is_users_mistake = isinstance(reason, NoSuchCommit) or Path(repository).is_absolute() or offline
                error = InputError if is_users_mistake else MachineError
                raise error(f"The point {point.text!r} cannot be placed among {lead}'s builds: {reason}.") from None
        if point.from_source:
            return by_name(point, builds, lead)
        raise InputError(
            f"The point {point.text!r} reads as a commit, and no version of {lead} names it. To look it up in the "
            f"history, add {'--commits or ' if self.stack.repository else ''}--repo {lead}=URL_OR_PATH. "
            f"`git:{point.commit}` runs the commit itself."
        )

    def _release_candidate(self, in_order: bool) -> Located:
        """`rc` is the newest version in PyTorch's test channel, or else the newest `rcN` version."""
        builds, lead, catalog = self.timeline.builds, self.stack.lead, self.indexes.catalog
        files = [file for file in catalog.files(self.stack, "test") if file.candidate and not file.yanked]
        in_channel = by_version(file for file in files if not nightly_date(file.version))
        released = max((build.version for build in builds if not build.nightly and not build.hidden), default=None)
        if (version := max(in_channel, default=None)) and version >= (released or version):
            state = "is not released yet"
            if version == released:
                state = f"has been released since, and `{released}` names the release"
            note = f"`rc` is the candidate for {lead} {version} in PyTorch's test channel. That version {state}."
            return self.timeline.add_release_candidate(in_channel[version], in_order), note
        prereleases = {
            build.version: index
            for index, build in enumerate(builds)
            if build.version.pre and build.version.pre[0] == "rc" and not all(file.yanked for file in build.wheels)
        }
        if (version := max(prereleases, default=None)) and version.release >= (released or version).release:
            return prereleases[version], f"`rc` is {lead} {version}."
        if self.stack.index == "pytorch" and not catalog.beyond_pypi:
            flag = "--offline" if self.options.offline else "--pypi-only"
            raise InputError(f"`rc` is in PyTorch's test channel, and {flag} forbids reading that.")
        where = " in PyTorch's test channel" if self.stack.index == "pytorch" else ""
        since = f" since its newest release, {released}" if released else ""
        raise InputError(f"{lead} has no release candidate{where} for this platform{since}.")
