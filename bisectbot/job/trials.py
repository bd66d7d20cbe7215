"""Builds made ready to run, and the workshop that readies them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from bisectbot.errors import Untestable
from bisectbot.probe import wants
from bisectbot.probe.lab import Lab, Order
from bisectbot.probe.outcome import failure_of
from bisectbot.probe.run import Run
from bisectbot.probe.runlog import Load
from bisectbot.timeline.builds import Build
from bisectbot.timeline.pairing import Pairer, Pairing
from bisectbot.timeline.stacks import TORCH
from bisectbot.venvs.lock import Lock
from bisectbot.venvs.resolve import Resolver
from bisectbot.words import quote


@dataclass
class Trial:
    """One environment and its runs; or, with `obstacle`, the reason why there is none."""

    version: str
    pairing: Pairing | None = None
    lock: Lock | None = None
    load: Load | None = None
    obstacle: str | None = None
    notes: list[str] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)

    @property
    def loaded(self) -> bool:
        return self.load is not None and self.load.run.clean


@dataclass
class Workshop:
    lab: Lab
    resolver: Resolver
    inherited_versions: dict[str, str]

    def prepare(self, build: Build, pairer: Pairer, order: Callable[[str], Order]) -> Trial:
        """The first pairing that loads. If none does, the likeliest: its import error may be the bug."""
        first: Trial | None = None
        try:
            order(str(build.version)).say("resolve", "")
            for pairing in pairer.pairings(build):
                trial = self._try(pairing, order(str(pairing.lead.version)))
                if trial.loaded:
                    if first:
                        trial.notes.append(_neighbour_note(first, trial))
                    return trial
                if first is None or (trial.load and not first.load):
                    first = trial
                if trial.load and _no_torch_would_help(trial.load.run):
                    break
        except Untestable as error:
            first = first or Trial(pairer.spelling(build), obstacle=str(error))
        assert first
        return first

    def prepare_lock(self, lock: Lock, order: Order) -> Trial:
        try:
            return Trial(order.version, None, lock, self.lab.load(lock, order), notes=list(lock.notes))
        except Untestable as error:
            return Trial(order.version, obstacle=str(error))

    def _try(self, pairing: Pairing, order: Order) -> Trial:
        try:
            trial = self.prepare_lock(self.resolver.lock(pairing), order)
        except Untestable as error:
            trial = Trial(order.version, obstacle=str(error))
        trial.pairing = pairing
        trial.notes += pairing.warnings
        return trial


def _no_torch_would_help(run: Run) -> bool:
    """Another torch is gigabytes, and mends neither a missing GPU nor a missing project."""
    absent = any(link.type == "ModuleNotFoundError" and "'torch" not in link.message for link in run.chain)
    return absent or wants.lacks_gpu(run)


def _neighbour_note(first: Trial, chosen: Trial) -> str:
    torches = [one.pairing and one.pairing.wheel(TORCH) for one in (first, chosen)]
    tried, taken = (torch.version if torch else "?" for torch in torches)
    failure = first.load and failure_of(first.load.run)
    reason = quote(failure.summary, 120) if failure else first.obstacle
    return f"{chosen.version} did not work with torch {tried} ({reason}), so it ran with {taken}."
