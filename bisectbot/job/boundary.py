"""Once two neighbours differ: making sure that the build is the cause, and asking which package."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bisectbot.builds.pairing import Pairer, Pairing
from bisectbot.errors import Untestable
from bisectbot.failures.bug import Bug, distinct_failures
from bisectbot.job.bench import BuildBench
from bisectbot.report.result import Swap
from bisectbot.search.outcome import DECIDED, Outcome
from bisectbot.search.search import Search
from bisectbot.stacks import TORCH
from bisectbot.stages.swaps import Blame, Unit, assign_blame, mix, units
from bisectbot.system import cuda
from bisectbot.text import listing


@dataclass
class Boundary:
    bench: BuildBench
    hunt: Search
    good: int
    bad: int
    fix: bool
    notes: list[str] = field(default_factory=list)
    blame: Blame | None = None
    swaps: list[Swap] = field(default_factory=list)
    changed_mixes: dict[str, int] = field(default_factory=dict)
    """By package, the candidate in which it alone was swapped, if that showed the change."""

    def holds_on_shared_ground(self) -> bool:
        """If the CUDA variant or the Python differs across the change, run both sides on one that they share."""
        trials = [self.bench.trials[one] for one in (self.good, self.bad)]
        assert trials[0].pairing and trials[1].pairing
        if not (differs := _differences(trials[0].pairing, trials[1].pairing)):
            return True
        for pairer in self._shared_ground():
            again = [self.bench.prepare(build, None, pairer=pairer) for build in (self.good, self.bad)]
            first, second = (trial.pairing for trial in again)
            if not first or not second or _differences(first, second):
                continue
            good, bad = (
                known if trial.lock == self.bench.trials[known].lock else self.bench.add(trial)
                for known, trial in zip((self.good, self.bad), again, strict=True)
            )
            outcomes = self.hunt.settle(good), self.hunt.settle(bad)
            if not set(outcomes) <= set(DECIDED):
                break
            ground = listing(filter(None, [first.variant, f"Python {first.python}"]))
            if outcomes == (Outcome.PASS, Outcome.FAIL):
                self.good, self.bad = good, bad
                self.notes.append(f"{differs}, so both sides were run on {ground}. The change held.")
                return True
            flags = f"--cuda {first.variant} " if first.variant else ""
            seen = f"both {outcomes[0]}" if outcomes[0] is outcomes[1] else "they behave the other way round"
            self.notes.append(
                f"{differs}, and on {ground} {seen}. So that difference matters, and neither build can be "
                f"blamed. `{flags}--python {first.python}` searches on that ground alone."
            )
            return False
        self.notes.append(f"{differs}, and the two builds share none that works, so that is a suspect too.")
        return True

    def _shared_ground(self) -> Iterator[Pairer]:
        pairer, seen = self.bench.pairer, set()
        builds = [self.bench.plan.builds[one] for one in (self.good, self.bad)]
        known = {*cuda.KNOWN_VARIANTS, *builds[0].variants, *builds[1].variants}
        variants = pairer.preference.order(one for one in known if one != "cpu" or pairer.preference.variant == one)
        for python in pairer.pythons:
            for variant in variants:
                narrowed = replace(pairer.preferring(variant), pythons=[python])
                try:
                    first, second = (next(narrowed.pairings(build)) for build in builds)
                except Untestable:
                    continue
                if not _differences(first, second) and (first.variant, python) not in seen:
                    seen.add((first.variant, python))
                    yield narrowed

    @property
    def sides(self) -> tuple[int, int]:
        """In time order."""
        return (self.bad, self.good) if self.fix else (self.good, self.bad)

    def swap_packages(self) -> None:
        earlier, later = (self.bench.trials[one] for one in self.sides)
        assert earlier.lock and later.lock and earlier.load and later.load
        locks, requires = (earlier.lock, later.lock), (earlier.load.requires, later.load.requires)
        if earlier.lock.python != later.lock.python:
            return
        if not (differing := units(*locks, self.bench.plan.stack.lead, self.bench.pairer.stacks)):
            return

        def changed(taken: frozenset[Unit]) -> bool | None:
            self.bench.check_budget()
            names = tuple(unit.name for unit in differing if unit in taken)
            label = f"{earlier.version} with {listing(names)} from {later.version}"
            lock = mix(
                *locks, {member for unit in taken for member in unit.members}, requires, self.bench.pairer.stacks
            )
            trial = self.bench.prepare_lock(label, lock, (later if TORCH in names else earlier).pairing)
            verdict = self._verdict_of_mix(candidate := self.bench.add(trial, aside=True))
            self.swaps.append(
                Swap(names, verdict, self.bench.describe(candidate, trial.runs[-1] if trial.runs else None))
            )
            if verdict not in DECIDED:
                return None
            if (moved := (verdict is Outcome.PASS) == self.fix) and len(names) == 1:
                self.changed_mixes[names[0]] = candidate
            return moved

        self.blame = assign_blame(differing, changed)
        self.notes.insert(0, _blame_note(self.blame, self.fix, only=len(differing) == 1))

    def _verdict_of_mix(self, candidate: int) -> Outcome:
        """A mix has new ways to break, so even with `--any-failure` it must fail as the failing side does."""
        verdict, trial, bad = self.hunt.settle(candidate), self.bench.trials[candidate], self.bench.trials[self.bad]
        if bad.loaded and not trial.loaded:
            return Outcome.SKIP
        if verdict is Outcome.FAIL and self.bench.bug.any_failure:
            strict = Bug.learned(bad.runs, bad.loaded, in_output=False, any_failure=False)
            return verdict if any(map(strict.is_like, distinct_failures(trial.runs))) else Outcome.OTHER
        return verdict


def _differences(one: Pairing, other: Pairing) -> str:
    parts = []
    if one.variant and other.variant and one.variant != other.variant:
        parts.append(f"the CUDA variant ({one.variant}, {other.variant})")
    if one.python != other.python:
        parts.append(f"Python ({one.python}, {other.python})")
    return f"The two sides differ in {listing(parts)}" if parts else ""


def _blame_note(blame: Blame, fix: bool, only: bool) -> str:
    what = "the fix" if fix else "the change"
    if not blame.carriers:
        why = "their mixes do not load, or fail in another way"
        why = f"mixed either way, they show {what}" if blame.either_way else why
        return f"Could not separate {listing(blame.unseparated)}: {why}."
    carriers = listing(blame.carriers)
    if only:
        return f"{carriers} carries {what}: no other package differs."
    if blame.unseparated:
        return (
            f"Putting back the earlier {carriers} undoes {what}. "
            f"Could not separate {listing(blame.unseparated)} from that, since the other mixes do not work."
        )
    if len(blame.carriers) > 1:
        return f"{carriers} carry {what} together; none does alone."
    return (
        f"{carriers} carries {what}: swapping it alone into the earlier build makes that {'pass' if fix else 'fail'}."
    )
