"""Saves time in the search over builds: it downloads ahead, and tells the search which builds are cheap to run."""

import contextlib
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import compress, pairwise

from bisectbot.builds.pairing import Pairing
from bisectbot.environments.resolve import pin_for_wheel
from bisectbot.errors import BisectbotError, Untestable
from bisectbot.evaluation.parallel import ParallelRuns
from bisectbot.index.wheel import Wheel
from bisectbot.stacks import TORCH
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.system.memo import in_parallel
from bisectbot.system.process import Cancelled

_MOST_BUILDS_COMPARED = 66
_MOST_CACHE_LOOKUPS = 9
_CHEAP_BYTES = 10_000_000


@dataclass
class BuildPrefetcher:
    """The search's `Prefetcher`, whose methods are described there."""

    axis: BuildAxis
    parallel: ParallelRuns
    _downloads: dict[int, threading.Event] = field(default_factory=dict)
    """Setting a build's event cancels its download."""
    _fingerprints: dict[int, str | None] = field(default_factory=dict)

    @property
    def max_runs_at_once(self) -> int:
        return self.parallel.max_runs_at_once

    def start(self, indexes: Sequence[int]) -> None:
        self.parallel.start([self.axis.candidate(index) for index in indexes])

    def prefetch(self, indexes: Sequence[int]) -> None:
        for index in self._downloads.keys() - set(indexes):
            self._downloads.pop(index).set()
        self.parallel.experiment.repro_started.clear()
        for index in indexes[1:]:
            if index not in self._downloads and not self.axis.candidate(index).prepared:
                self._downloads[index] = cancelled = threading.Event()
                threading.Thread(target=self._download, args=[index, cancelled], daemon=True).start()

    def first_cached(self, indexes: Sequence[int]) -> int | None:
        return next(filter(self._is_on_disk, indexes[:_MOST_CACHE_LOOKUPS]), None)

    def cheap(self, indexes: Sequence[int]) -> Sequence[int]:
        if self.parallel.experiment.options.jobs:
            return indexes
        if not self.parallel.pays_to_guess:
            return ()
        return list(compress(indexes, in_parallel(self._is_small_download, indexes)))

    def unread(self, indexes: Sequence[int]) -> Sequence[int]:
        axis, labels = self.axis, self.axis.preparer.log.latest_runs
        prepared = {axis.candidate(index): index for index in indexes if axis.candidate(index).prepared}
        others = {
            axis.pairer.spelling(axis.timeline.builds[index]): index
            for index in indexes
            if not axis.candidate(index).prepared
        }
        from_earlier_commands = [others[label] for label in list(labels) if label in others]
        return from_earlier_commands or [prepared[build] for build in self.parallel.unread(list(prepared))]

    def identical_builds(self, indexes: Sequence[int]) -> Collection[int]:
        builds, pairer = self.axis.timeline.builds, self.axis.pairer
        all_nightlies = all(builds[index].nightly for index in indexes[1:-1])
        if not all_nightlies or len(indexes) > _MOST_BUILDS_COMPARED or pairer.stack.lead == TORCH:
            return ()
        found = zip(indexes, in_parallel(self._pairing, indexes), strict=True)
        pairings = {index: pairing for index, pairing in found if pairing}
        neighbours = [
            (previous, index)
            for previous, index in pairwise(indexes)
            if previous in pairings and index in pairings and _same_companions(pairings[previous], pairings[index])
        ]
        unread = list({index for pair in neighbours for index in pair} - self._fingerprints.keys())
        read = in_parallel(pairer.metadata.fingerprint, [pairings[index].lead for index in unread])
        self._fingerprints |= zip(unread, read, strict=True)
        prints = self._fingerprints
        return {index for previous, index in neighbours if prints[index] and prints[index] == prints[previous]}

    def _download(self, index: int, cancelled: threading.Event) -> None:
        while not self.parallel.experiment.repro_started.wait(0.1):
            if cancelled.is_set():
                return
        preparer = self.axis.preparer
        # If the build is needed after all, its install meets the same error and reports it.
        with contextlib.suppress(BisectbotError, Untestable, OSError, Cancelled):
            if pairing := self._pairing(index):
                environment = preparer.resolver.resolve(pairing)
                if not cancelled.is_set() and not preparer.runner.logged_runs(preparer.trial(environment)):
                    preparer.runner.venvs.fetch(environment, cancelled)

    def _is_on_disk(self, index: int) -> bool:
        return self._wheels_to_download(index) == []

    def _is_small_download(self, index: int) -> bool:
        wheels = self._wheels_to_download(index)
        return wheels is not None and sum(map(self.axis.pairer.catalog.size, wheels)) <= _CHEAP_BYTES

    def _wheels_to_download(self, index: int) -> list[Wheel] | None:
        """The pairing's wheels are most of the download, and are known without running uv."""
        if not (pairing := self._pairing(index)):
            return None
        venvs, metadata = self.axis.preparer.runner.venvs, self.axis.pairer.metadata
        return [wheel for wheel in pairing.wheels if not venvs.has(pin_for_wheel(wheel, metadata), pairing.python)]

    def _pairing(self, index: int) -> Pairing | None:
        build = self.axis.timeline.builds[index]
        with contextlib.suppress(Untestable, BisectbotError):
            # A commit's wheel is not known until the commit has loaded on one.
            return None if build.commit or build.moment else next(self.axis.pairer.pairings(build))
        return None


def _same_companions(first: Pairing, second: Pairing) -> bool:
    return first.wheels[1:] == second.wheels[1:] and first.python == second.python
