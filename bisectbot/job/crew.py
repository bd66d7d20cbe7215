"""Working ahead of the bench: runs side by side, and downloads while a repro runs."""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from bisectbot.builds.pairing import Pairing
from bisectbot.environments.environment import Environment
from bisectbot.environments.resolve import unresolved_environment
from bisectbot.errors import BisectbotError, Untestable
from bisectbot.job.bench import BuildBench
from bisectbot.runner.runner import MustRunAlone
from bisectbot.stacks import TORCH
from bisectbot.system.memo import in_parallel
from bisectbot.system.process import Cancelled

_MOST_COMPARED = 66
_MOST_LOOKED_UP = 9
_PARTING_SECONDS = 5
_SLOW_SECONDS = 1.5


@dataclass
class BuildCrew:
    bench: BuildBench
    _crowded: bool = False
    _fetches: dict[int, threading.Event] = field(default_factory=dict)
    """Each is set once its build is no longer wanted."""
    _likeness: dict[int, object] = field(default_factory=dict)

    @property
    def width(self) -> int:
        jobs, lanes = self.bench.plan.options.jobs or 1, self.bench.workshop.lab.leases.lanes
        return 1 if self._crowded else min(jobs, lanes or jobs)

    @property
    def max_runs_at_once(self) -> int:
        """Unasked, runs go side by side only where they cannot meet, and where a slower one is not a hang."""
        options, lab = self.bench.plan.options, self.bench.workshop.lab
        apart = lab.launcher.sandbox.isolates_runs(options.allow_network)
        if options.jobs or options.timeout or not apart or self._crowded:
            return self.width
        cores = len(os.sched_getaffinity(0))
        return min(cores, max(2, cores // 4), lab.leases.lanes or 4, 4)

    def start(self, candidates: Sequence[int]) -> None:
        bench, lab = self.bench, self.bench.workshop.lab
        if bench.plan.options.allow_network and not bench.order:
            return  # The first run downloads for all.
        tasks: list[Callable[[int], None]] = []
        for candidate, wanted in Counter(candidates).items():
            if (trial := bench.trial_of(candidate)) is None:
                tasks.append(partial(self._ready, candidate))
            elif trial.lock:
                have = len(lab.unseen(trial.lock, bench.limit(candidate), bench.seen))
                tasks += [partial(self._repeat, candidate)] * (wanted - have)
        if len(tasks := tasks[: min(self.max_runs_at_once, bench.runs_left())]) > 1:
            self.side_by_side(tasks)

    def side_by_side(self, tasks: Sequence[Callable[[int], None]]) -> None:
        """Each task is told how many there are."""
        errors: list[BaseException] = []
        stop = self.bench.workshop.lab.stop

        def work(task: Callable[[int], None]) -> None:
            try:
                task(len(tasks))
            except MustRunAlone:
                self._crowded = True
            except (Cancelled, Untestable):
                pass
            except BaseException as error:
                errors.append(error)
                stop.set()

        threads = [threading.Thread(target=work, args=[task], daemon=True) for task in tasks]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        except BaseException:
            stop.set()
            for thread in threads:
                thread.join(_PARTING_SECONDS if thread.is_alive() else 0)
            raise
        if errors:
            stop.clear()
            raise errors[0]

    def _ready(self, candidate: int, company: int) -> None:
        bench = self.bench
        trial = bench.readied[candidate] = bench.prepare(candidate, bench.plan.named_variants.get(candidate), company)
        if trial.lock and not bench.workshop.lab.unseen(trial.lock, bench.limit(candidate), bench.seen):
            self._repeat(candidate, company)

    def _repeat(self, candidate: int, company: int) -> None:
        trial = self.bench.trial_of(candidate)
        assert trial and trial.lock
        self.bench.workshop.lab.add_run(trial.lock, self.bench.order_for(candidate, trial.version, company))

    def prefetch(self, candidates: Sequence[int]) -> None:
        for candidate in self._fetches.keys() - set(candidates):
            self._fetches.pop(candidate).set()
        # The first is about to run. Its own download goes first, and the others' wait for it.
        self.bench.running.clear()
        for candidate in candidates[1:]:
            if candidate not in self._fetches and not self.bench.trial_of(candidate):
                self._fetches[candidate] = unwanted = threading.Event()
                threading.Thread(target=self._fetch, args=[candidate, unwanted], daemon=True).start()

    def _fetch(self, candidate: int, unwanted: threading.Event) -> None:
        while not self.bench.running.wait(0.1):
            if unwanted.is_set():
                return
        with contextlib.suppress(BisectbotError, Untestable, OSError, Cancelled):  # If it is needed, it is tried again.
            if (lock := self._lock(candidate)) and not unwanted.is_set():
                self.bench.workshop.lab.stock.fetch(lock, unwanted)

    def first_cached(self, candidates: Sequence[int]) -> int | None:
        bench, lab = self.bench, self.bench.workshop.lab
        # Following an earlier command's path is how a job resumes.
        names = {bench.pairer.spelling(bench.plan.builds[one]): one for one in candidates} if lab.log.versions else {}
        if earlier := [names[version] for version in lab.log.versions if version in names]:
            return earlier[0]
        return next((one for one in candidates[:_MOST_LOOKED_UP] if self._on_disk(one)), None)

    def worth_running_early(self, candidates: Sequence[int]) -> Sequence[int]:
        """It costs no download and an idle core or GPU. For a quick repro, it would not even repay its venv."""
        bench = self.bench
        times = [run.seconds for _, run in bench.order if run]
        if (
            self.max_runs_at_once < 2
            or not times
            or min(times) < _SLOW_SECONDS
            or bench.runs_left() <= self.max_runs_at_once
        ):
            return []
        return [one for one in candidates if self._on_disk(one)][: self.max_runs_at_once - 1]

    def _on_disk(self, candidate: int) -> bool:
        pairing = self._pairing(candidate)
        return bool(pairing and self.bench.workshop.lab.stock.has(unresolved_environment(pairing)))

    def identical_builds(self, candidates: Sequence[int]) -> Collection[int]:
        plan = self.bench.plan
        if len(candidates) > _MOST_COMPARED or plan.stack.lead == TORCH:
            return ()
        if not all(plan.builds[one].nightly for one in candidates[1:-1]):
            return ()
        pairings = dict(zip(candidates, in_parallel(self._pairing, candidates), strict=True))
        company = {one: (pairing.wheels[1:], pairing.python) for one, pairing in pairings.items() if pairing}
        alike = [(one, other) for one, other in pairwise(candidates) if company.get(one, 0) == company.get(other, 1)]
        unread = list({one for pair in alike for one in pair} - self._likeness.keys())
        leads = [pairing.lead for one in unread if (pairing := pairings[one])]
        self._likeness |= zip(unread, in_parallel(self.bench.pairer.metadata.fingerprint, leads), strict=True)
        return {other for one, other in alike if self._likeness[one] and self._likeness[one] == self._likeness[other]}

    def _pairing(self, candidate: int) -> Pairing | None:
        if self.bench.plan.builds[candidate].commit:  # Its wheel is not known until it has loaded on one.
            return None
        with contextlib.suppress(Untestable, BisectbotError):
            return next(self.bench.pairer.pairings(self.bench.plan.builds[candidate]))
        return None

    def _lock(self, candidate: int) -> Environment | None:
        pairing, workshop = self._pairing(candidate), self.bench.workshop
        lock = workshop.resolver.lock(pairing) if pairing else None
        return None if not lock or workshop.lab.log.runs.get(lock.key) else lock
