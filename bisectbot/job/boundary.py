"""Once two neighbours differ: making sure that the build is the cause, and asking which package."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bisectbot.culprit.swaps import Blame, Unit, assign_blame, mix, units
from bisectbot.errors import Untestable
from bisectbot.job.bench import BuildBench
from bisectbot.report.result import Swap
from bisectbot.search.evidence import Outcome
from bisectbot.search.hunt import Hunt
from bisectbot.timeline import cuda
from bisectbot.timeline.pairing import Pairer, Pairing
from bisectbot.words import listing


@dataclass
class Boundary:
    bench: BuildBench
    hunt: Hunt
    good: int
    bad: int
    notes: list[str] = field(default_factory=list)
    blame: Blame | None = None
    swaps: list[Swap] = field(default_factory=list)
    failing_mixes: dict[str, int] = field(default_factory=dict)
    """By package, the candidate in which it alone was swapped, if that failed."""

    def holds_on_shared_ground(self) -> bool:
        """If the CUDA variant or the Python differs across the change, run both sides on one that they share."""
        trials = [self.bench.trials[one] for one in (self.good, self.bad)]
        assert trials[0].pairing and trials[1].pairing
        if not (differs := _differences(trials[0].pairing, trials[1].pairing)):
            return True
        builds = [self.bench.plan.builds[one] for one in (self.good, self.bad)]
        for pairer in self._shared_ground():
            again = [self.bench.workshop.prepare(build, pairer, self.bench.voice) for build in builds]
            first, second = (trial.pairing for trial in again)
            if not first or not second or _differences(first, second):
                continue
            good, bad = (
                known if trial.lock == self.bench.trials[known].lock else self.bench.add(trial)
                for known, trial in zip((self.good, self.bad), again, strict=True)
            )
            outcomes = self.hunt.settle(good), self.hunt.settle(bad)
            if not set(outcomes) <= {Outcome.PASS, Outcome.FAIL}:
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
                narrowed = replace(pairer, pythons=[python], preference=replace(pairer.preference, variant=variant))
                try:
                    first, second = (next(narrowed.pairings(build)) for build in builds)
                except Untestable:
                    continue
                if not _differences(first, second) and (first.variant, python) not in seen:
                    seen.add((first.variant, python))
                    yield narrowed

    def swap_packages(self) -> None:
        good, bad = (self.bench.trials[one] for one in (self.good, self.bad))
        assert good.lock and bad.lock and good.load and bad.load
        locks, requires = (good.lock, bad.lock), (good.load.requires, bad.load.requires)
        if good.lock.python != bad.lock.python:
            return
        differing = units(*locks, self.bench.plan.stack.lead, self.bench.pairer.stacks)

        def outcome(taken: frozenset[Unit]) -> Outcome:
            self.bench.check_budget()
            names = tuple(unit.name for unit in differing if unit in taken)
            label = f"{good.version} with {listing(names)} from {bad.version}"
            lock = mix(*locks, {member for unit in taken for member in unit.members}, requires)
            trial = self.bench.workshop.prepare_lock(label, lock, self.bench.voice(label))
            candidate = self.bench.add(trial, aside=True)
            verdict = self.hunt.settle(candidate)
            if bad.loaded and not trial.loaded:
                verdict = Outcome.SKIP
            if verdict is Outcome.FAIL and len(names) == 1:
                self.failing_mixes[names[0]] = candidate
            last = trial.runs[-1] if trial.runs else None
            self.swaps.append(Swap(names, verdict, self.bench.describe(candidate, last)))
            return verdict

        self.blame = assign_blame(differing, outcome)
        if len(differing) == 1:
            self.notes.insert(0, f"{differing[0].name} carries the change: nothing else differs.")
        else:
            self.notes.insert(0, _blame_note(self.blame))


def _differences(one: Pairing, other: Pairing) -> str:
    parts = []
    if one.variant and other.variant and one.variant != other.variant:
        parts.append(f"the CUDA variant ({one.variant}, {other.variant})")
    if one.python != other.python:
        parts.append(f"Python ({one.python}, {other.python})")
    return f"The two sides differ in {listing(parts)}" if parts else ""


def _blame_note(blame: Blame) -> str:
    if not blame.carriers:
        return f"Could not separate {listing(blame.unseparated)}: their mixes do not load, or fail in another way."
    carriers = listing(blame.carriers)
    if blame.unseparated:
        return (
            f"The change needs {carriers}: swapping back from the failing side makes it pass. "
            f"Could not separate {listing(blame.unseparated)} from that, since the mixes do not work."
        )
    if len(blame.carriers) > 1:
        return f"{carriers} carry the change together; none does alone."
    return f"{carriers} carries the change: swapping it alone into the passing side makes that fail."
