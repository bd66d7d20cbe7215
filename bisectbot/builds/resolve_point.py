"""From points to places on the timeline, with whatever reading that takes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from bisectbot.builds.build import by_version
from bisectbot.builds.points import RC, Located, Point, in_order, locate
from bisectbot.builds.repositories import given_repository
from bisectbot.builds.source_versions import Estimate, Order, by_name, made_from, naming, on_day, order_of
from bisectbot.builds.timeline import Timeline
from bisectbot.errors import InputError, MachineError
from bisectbot.index.wheel import nightly_date
from bisectbot.job.grounds import Grounds
from bisectbot.options import Options
from bisectbot.stacks import Stack
from bisectbot.system.files import cache_root
from bisectbot.text import plain, quote


@dataclass
class Placer:
    timeline: Timeline
    stack: Stack
    options: Options
    grounds: Grounds
    look_for: Callable[[Point], None]
    """Admits the unlisted nightly that a point may name."""
    reading_history: Callable[[str], None]
    _numbered: bool = False
    """A build's number has been handed out, so that builds may no longer move."""

    def pair(self, good: Point, bad: Point) -> tuple[Located, Located]:
        """Both ends. One that has no build of its own moves away from the other, so that the range only grows."""
        if good.day and (good.day, good.version) == (bad.day, bad.version):
            raise InputError(f"--good and --bad are the same point, {good.day}.")
        if good.approximate and (good.commit, good.version) == (bad.commit, bad.version):
            raise InputError(f"--good and --bad are the same point, {good.text}.")
        self.prepare(good, bad)
        good_first = self._good_first(good, bad)
        ends = self.one(good, earlier=good_first), self.one(bad, earlier=not good_first)
        if ends[0].index == ends[1].index:
            build = self.timeline.builds[ends[0].index]
            why = "".join(f" {end.note}" for end in ends if end.note and (good.approximate or bad.approximate))
            raise InputError(f"--good and --bad are the same build, {self.stack.lead} {build.version}.{why}")
        return ends

    def prepare(self, *points: Point) -> None:
        """A range's ends are announced first, so that a candidate among them takes its place in time."""
        if RC in points:
            self._candidate(in_place=not self._numbered)

    def one(self, point: Point, earlier: bool | None) -> Located:
        """With `earlier` None the point is no end of a range, and takes the nearest build."""
        self._numbered = True
        if point == RC:
            return self._candidate(in_place=False)
        if not (estimate := self._estimate(point)):
            return self._plain(self._exactly(point), earlier is not False)
        side = estimate.nearest if earlier is None else estimate.earliest if earlier else estimate.latest
        index = self._plain(self._within_reach(side, estimate), earlier is True).index
        builds = self.timeline.builds
        if side is estimate.latest and not earlier and builds[index].version in estimate.lacking:
            later = [at for at in range(index, len(builds)) if not builds[at].unlisted]
            index = next((at for at in later if builds[at].version not in estimate.lacking), later[-1])
        way = "nearest build" if earlier is None else f"nearest build that is no {'newer' if earlier else 'older'}"
        if earlier is False and self._is_beyond(index, estimate):
            way = "newest build, though it may be older"
        elif earlier and self._is_short(index, point, estimate):
            way = "oldest build, though it may be newer"
        note = f"{quote(point.text)} is approximate. It was mapped by {estimate.how}, to the {way}: "
        exactly = f" `git:{point.commit}` runs the commit itself." if point.commit else ""
        return Located(index, f"{note}{self.stack.lead} {builds[index].version}.{exactly}")

    def _is_beyond(self, index: int, estimate: Estimate) -> bool:
        build, day = self.timeline.builds[index], estimate.latest.day
        return build.version in estimate.lacking or bool(day and build.day and build.day < day)

    def _is_short(self, index: int, point: Point, estimate: Estimate) -> bool:
        build, day = self.timeline.builds[index], estimate.earliest.day
        if day:
            return bool(build.day and build.day > day)
        heading_for = point.version.release if point.from_source and point.version else None
        return bool(heading_for and estimate.earliest is not estimate.latest and build.version.release >= heading_for)

    def _exactly(self, point: Point) -> Point:
        build = made_from(point, self.timeline.builds) if point.approximate else None
        return naming(build) if build else point

    def _plain(self, point: Point, earlier: bool) -> Located:
        self.look_for(point)
        return locate(point, self.timeline.builds, self.stack.lead, earlier)

    def _within_reach(self, side: Point, estimate: Estimate) -> Point:
        """An estimate's margin may reach past the oldest build, or into the future."""
        if not side.day:
            return side
        self.look_for(side)
        oldest = min((build.day for build in self.timeline.builds if build.day and not build.unlisted), default=None)
        overlaps = oldest and (estimate.latest.day or oldest) >= oldest
        return on_day(min(max(side.day, oldest) if oldest and overlaps else side.day, datetime.now(UTC).date()))

    def _good_first(self, good: Point, bad: Point) -> bool:
        if not self._estimate(good) and not self._estimate(bad):
            ends = [self._exactly(point) for point in (good, bad)]
            for point in ends:
                self.look_for(point)
            places = [self._candidate(False).index if point == RC else point for point in ends]
            return in_order(places[0], places[1], self.timeline.builds, self.stack.lead)
        first, second = self._order(good), self._order(bad)
        if first and second and first != second:
            return first < second
        # Where the two may lie either way round, a regression is the likelier.
        return self.one(good, earlier=True).index < self.one(bad, earlier=False).index

    def _order(self, point: Point) -> Order | None:
        if estimate := self._estimate(point):
            return estimate.order
        version = self._exactly(point).version
        day = point.day or (nightly_date(version) if version else None)
        return order_of(day) if day else None

    def _estimate(self, point: Point) -> Estimate | None:
        if not point.approximate:
            return None
        key = ("estimate", point, self._repository(), self.options.offline, self.grounds.key, repr(self.stack))
        return self.grounds.once(key, functools.partial(self._work_out, point))

    def _work_out(self, point: Point) -> Estimate | None:
        builds, lead = self.grounds.builds(self.stack), self.stack.lead
        if made_from(point, builds):
            return None
        unread = ""
        if point.commit and (where := self._repository()):
            from bisectbot.builds.locate_commit import (
                NoCommit,  # GitPython is slow to import.
                NoSuchCommit,
                trace,
            )

            self.reading_history(plain(where))
            try:
                cache = cache_root(self.options.cache_dir)
                return trace(point.commit, self.stack, builds, where, cache, self.options.offline)
            except NoCommit as reason:
                if not point.from_source:
                    at_hand = isinstance(reason, NoSuchCommit) or Path(where).is_absolute() or self.options.offline
                    kind = InputError if at_hand else MachineError
                    raise kind(f"The point {point.text!r} cannot be placed among {lead}'s builds: {reason}.") from None
                unread = f" ({reason})"
        if not point.from_source:
            cloning = "--commits or " if self.stack.repository else ""
            raise InputError(
                f"The point {point.text!r} reads as a commit, and no version of {lead} names it. "
                f"To look it up in the history, add {cloning}--repo {lead}=URL_OR_PATH. "
                f"`git:{point.commit}` runs the commit itself."
            )
        estimate = by_name(point, builds, lead)
        return replace(estimate, how=estimate.how + unread)

    def _repository(self) -> str | None:
        """None unless the user has allowed a repository to be read."""
        published = self.stack.repository if self.options.commits else None
        return given_repository(self.options, self.stack.lead, self.grounds.stacks) or published

    def _candidate(self, in_place: bool) -> Located:
        builds, lead, catalog = self.timeline.builds, self.stack.lead, self.grounds.catalog
        has_channel = self.stack.index == "pytorch"
        files = [file for file in catalog.files(self.stack, "test") if file.candidate and not file.yanked]
        tested = {version: its for version, its in by_version(files).items() if not nightly_date(version)}
        newest = max((build.version for build in builds if not build.nightly and not build.unlisted), default=None)
        if tested and not (newest and max(tested) < newest):
            index = self.timeline.add_candidate(tested[max(tested)], in_place)
            released = f"has been released since, and `{newest}` names the release"
            what = released if max(tested) == newest else "is not released yet"
            note = f"`rc` is the candidate for {lead} {max(tested)} in PyTorch's test channel. That version {what}."
            return Located(index, note)
        named = [
            (build.version, index)
            for index, build in enumerate(builds)
            if build.version.pre and build.version.pre[0] == "rc" and not all(file.yanked for file in build.wheels)
        ]
        if named and not (newest and max(named)[0].release < newest.release):
            return Located(max(named)[1], f"`rc` is {lead} {max(named)[0]}.")
        if has_channel and not catalog.vendors:
            flag = "--offline" if self.options.offline else "--pypi-only"
            raise InputError(f"`rc` is in PyTorch's test channel, and {flag} forbids reading that.")
        where = " in PyTorch's test channel" if has_channel else ""
        since = f" since its newest release, {newest}" if newest else ""
        raise InputError(f"{lead} has no release candidate{where} for this platform{since}.")
