"""Finds the build that stands for a point: a version, a date, `rc`, a source version or a bare commit hash."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from bisectbot.builds.build import by_version
from bisectbot.builds.indexes import Indexes
from bisectbot.builds.points import RC, Located, Point, in_order, locate
from bisectbot.builds.repositories import given_repository
from bisectbot.builds.source_versions import Estimate, Order, by_name, made_from, naming, on_day, order_of
from bisectbot.builds.timeline import Timeline
from bisectbot.errors import InputError, MachineError, NoCommit, NoSuchCommit
from bisectbot.index.wheel import nightly_date
from bisectbot.options import Options
from bisectbot.progress import OnProgress
from bisectbot.stacks import Stack
from bisectbot.system.files import cache_root
from bisectbot.text import plain, quote


@dataclass
class BuildLocator:
    timeline: Timeline
    stack: Stack
    options: Options
    indexes: Indexes
    find_unlisted: Callable[[Point], None]
    """Adds to the timeline the unlisted nightly that a point may name."""
    on_progress: OnProgress
    _indexes_are_in_use: bool = False
    """Once a build's index has been returned, no build may be inserted before it."""

    def locate_ends(self, good: Point, bad: Point) -> tuple[Located, Located]:
        """An end that has no build of its own moves away from the other, so that the range only grows."""
        if good.day and (good.day, good.version) == (bad.day, bad.version):
            raise InputError(f"--good and --bad are the same point, {good.day}.")
        if good.approximate and (good.commit, good.version) == (bad.commit, bad.version):
            raise InputError(f"--good and --bad are the same point, {good.text}.")
        self.expect_ends(good, bad)
        good_is_earlier = self._is_earlier(good, bad)
        ends = self.locate(good, earlier=good_is_earlier), self.locate(bad, earlier=not good_is_earlier)
        if ends[0].index == ends[1].index:
            build = self.timeline.builds[ends[0].index]
            why = "".join(f" {end.note}" for end in ends if end.note and (good.approximate or bad.approximate))
            raise InputError(f"--good and --bad are the same build, {self.stack.lead} {build.version}.{why}")
        return ends

    def expect_ends(self, *points: Point) -> None:
        """Call this before `locate` for the ends of a range, so that a release candidate is put in time order."""
        if RC in points:
            self._release_candidate(in_order=not self._indexes_are_in_use)

    def locate(self, point: Point, earlier: bool | None) -> Located:
        """`earlier` says which way to move if the point has no build of its own. None takes the nearest build."""
        self._indexes_are_in_use = True
        if point == RC:
            return self._release_candidate(in_order=False)
        if not (estimate := self._estimate(point)):
            return self._locate_plain(self._as_plain(point), earlier is not False)
        if earlier is None:
            index, choice = self._locate_bound(estimate.nearest, estimate, False), "nearest build"
        else:
            index, choice = self._no_newer_than(point, estimate) if earlier else self._no_older_than(estimate)
        build = f"{self.stack.lead} {self.timeline.builds[index].version}"
        note = f"{quote(point.text)} is approximate. It was mapped by {estimate.how}, to the {choice}: {build}."
        return Located(index, f"{note} `git:{point.commit}` runs the commit itself." if point.commit else note)

    def _no_newer_than(self, point: Point, estimate: Estimate) -> tuple[int, str]:
        index = self._locate_bound(estimate.earliest, estimate, True)
        build, day = self.timeline.builds[index], estimate.earliest.day
        if day:
            may_be_newer = bool(build.day and build.day > day)
        else:
            release = point.version.release if point.from_source and point.version else None
            may_be_newer = bool(
                release and estimate.earliest is not estimate.latest and build.version.release >= release
            )
        return index, "oldest build, though it may be newer" if may_be_newer else "nearest build that is no newer"

    def _no_older_than(self, estimate: Estimate) -> tuple[int, str]:
        builds, index = self.timeline.builds, self._locate_bound(estimate.latest, estimate, False)
        if builds[index].version in estimate.lacking:
            later = [later for later in range(index, len(builds)) if not builds[later].unlisted]
            index = next((index for index in later if builds[index].version not in estimate.lacking), later[-1])
        build, day = builds[index], estimate.latest.day
        may_be_older = build.version in estimate.lacking or (day and build.day and build.day < day)
        return index, "newest build, though it may be older" if may_be_older else "nearest build that is no older"

    def _locate_bound(self, bound: Point, estimate: Estimate, earlier: bool) -> int:
        """An estimate's margin may reach back past the oldest build, or into the future."""
        if day := bound.day:
            self.find_unlisted(bound)
            oldest = min((build.day for build in self.timeline.builds if build.day and not build.unlisted), default=day)
            day = max(day, oldest) if (estimate.latest.day or oldest) >= oldest else day
            bound = on_day(min(day, datetime.now(UTC).date()))
        return self._locate_plain(bound, earlier).index

    def _as_plain(self, point: Point) -> Point:
        """A source version or a hash that a build was made from becomes that build's version."""
        build = made_from(point, self.timeline.builds) if point.approximate else None
        return naming(build) if build else point

    def _locate_plain(self, point: Point, earlier: bool) -> Located:
        self.find_unlisted(point)
        return locate(point, self.timeline.builds, self.stack.lead, earlier)

    def _is_earlier(self, good: Point, bad: Point) -> bool:
        if not self._estimate(good) and not self._estimate(bad):
            points = [self._as_plain(point) for point in (good, bad)]
            for point in points:
                self.find_unlisted(point)
            ends = [self._release_candidate(in_order=False).index if point == RC else point for point in points]
            return in_order(ends[0], ends[1], self.timeline.builds, self.stack.lead)
        good_order, bad_order = self._order(good), self._order(bad)
        if good_order and bad_order and good_order != bad_order:
            return good_order < bad_order
        # If the two may lie either way round, a regression is the likelier.
        return self.locate(good, earlier=True).index < self.locate(bad, earlier=False).index

    def _order(self, point: Point) -> Order | None:
        if estimate := self._estimate(point):
            return estimate.order
        day = point.day or self._as_plain(point).nightly_day
        return order_of(day) if day else None

    def _estimate(self, point: Point) -> Estimate | None:
        """None for a point that names a build or a date exactly."""
        if not point.approximate:
            return None
        published = self.stack.repository if self.options.commits else None  # Only --commits allows a clone.
        repository = given_repository(self.options, self.stack.lead, self.indexes.stacks) or published
        key = (point, self.stack.lead, repository, self.options.offline)
        return self.indexes.estimates.get(key, partial(self._make_estimate, point, repository))

    def _make_estimate(self, point: Point, repository: str | None) -> Estimate | None:
        builds, lead, offline = self.indexes.listed(self.stack).builds, self.stack.lead, self.options.offline
        if made_from(point, builds):
            return None
        why_not_by_history = ""
        if point.commit and repository:
            from bisectbot.builds.locate_commit import by_history  # GitPython is slow to import.

            self.on_progress("history", plain(repository))
            try:
                return by_history(
                    point.commit, self.stack, builds, repository, cache_root(self.options.cache_dir), offline
                )
            except NoCommit as reason:
                if not point.from_source:
                    is_users_mistake = isinstance(reason, NoSuchCommit) or Path(repository).is_absolute() or offline
                    error = InputError if is_users_mistake else MachineError
                    raise error(f"The point {point.text!r} cannot be placed among {lead}'s builds: {reason}.") from None
                why_not_by_history = f" ({reason})"
        if not point.from_source:
            raise InputError(
                f"The point {point.text!r} reads as a commit, and no version of {lead} names it. To look it up in the "
                f"history, add {'--commits or ' if self.stack.repository else ''}--repo {lead}=URL_OR_PATH. "
                f"`git:{point.commit}` runs the commit itself."
            )
        estimate = by_name(point, builds, lead)
        return replace(estimate, how=estimate.how + why_not_by_history)

    def _release_candidate(self, in_order: bool) -> Located:
        """`rc` is the newest version in PyTorch's test channel, or else the newest `rcN` version."""
        builds, lead, catalog = self.timeline.builds, self.stack.lead, self.indexes.catalog
        files = [file for file in catalog.files(self.stack, "test") if file.candidate and not file.yanked]
        in_channel = {version: wheels for version, wheels in by_version(files).items() if not nightly_date(version)}
        released = max((build.version for build in builds if not build.nightly and not build.unlisted), default=None)
        if (version := max(in_channel, default=None)) and not (released and version < released):
            state = f"has been released since, and `{released}` names the release"
            state = state if version == released else "is not released yet"
            note = f"`rc` is the candidate for {lead} {version} in PyTorch's test channel. That version {state}."
            return Located(self.timeline.add_release_candidate(in_channel[version], in_order), note)
        prereleases = {
            build.version: index
            for index, build in enumerate(builds)
            if build.version.pre and build.version.pre[0] == "rc" and not all(file.yanked for file in build.wheels)
        }
        if (version := max(prereleases, default=None)) and not (released and version.release < released.release):
            return Located(prereleases[version], f"`rc` is {lead} {version}.")
        has_channel = self.stack.index == "pytorch"
        if has_channel and not catalog.vendors:
            flag = "--offline" if self.options.offline else "--pypi-only"
            raise InputError(f"`rc` is in PyTorch's test channel, and {flag} forbids reading that.")
        where = " in PyTorch's test channel" if has_channel else ""
        since = f" since its newest release, {released}" if released else ""
        raise InputError(f"{lead} has no release candidate{where} for this platform{since}.")
