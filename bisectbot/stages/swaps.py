"""Mixes the packages of the two builds beside a change, and sees whether a mix shows that change."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import urlsplit

from bisectbot.builds.repro_requirements import satisfies
from bisectbot.builds.tensorrt import family_of
from bisectbot.environments.environment import Environment
from bisectbot.environments.installed_package import Declared, declared_by, python_files
from bisectbot.evaluation.candidate import Candidate, Installed
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.failures.bug import Bug, failures_of
from bisectbot.git.packaging import VERSION_FILE
from bisectbot.search.outcome import DECIDED, Outcome
from bisectbot.stacks import TORCH, Stacks
from bisectbot.stages.findings import SwapRun
from bisectbot.text import listing

_VERSION_LINE = re.compile(r"^Version: .*", re.MULTILINE)


@dataclass
class Swaps:
    """A swap is the earlier build, with some packages `taken` from the later one."""

    evaluator: Evaluator
    sides: tuple[Candidate, Candidate]
    is_fix: bool
    stacks: Stacks
    tried: list[SwapRun] = field(default_factory=list)

    @property
    def earlier(self) -> Installed:
        return self.sides[0].installed

    @property
    def later(self) -> Installed:
        return self.sides[1].installed

    @cached_property
    def differing(self) -> set[str]:
        earlier, later = self.earlier.environment, self.later.environment
        return {name for name in (*earlier.pins, *later.pins) if _identity(earlier, name) != _identity(later, name)}

    @cached_property
    def pinned(self) -> list[tuple[str, str, int]]:
        """Each package that rejects the other side's version of a dependency, the dependency, and its own side."""
        pinned = []
        for side, other in enumerate((self.later, self.earlier)):
            versions = other.environment.versions
            for name, declared in self._declared[side].items():
                rejected = (
                    wanted for wanted in declared.requirements if wanted.name in self.differing & versions.keys()
                )
                pinned += [
                    (name, wanted.name, side) for wanted in rejected if not satisfies(versions[wanted.name], wanted)
                ]
        return pinned

    def shows_change(self, names: tuple[str, ...], taken: Collection[str]) -> bool | None:
        """None if no mix proves anything. `names` stand for `taken` in the report."""
        for environment, how, can_show in self._mixes(taken):
            label = f"{self.earlier.label} with {listing(names)} from {self.later.label}" + (how and f" ({how})")
            candidate = self.candidate(environment, label)
            outcome, evidence = self._judge(candidate), self.evaluator.evidence
            detail = evidence.describe(evidence.entries_of(candidate)[-1])
            changed = outcome is (Outcome.PASS if self.is_fix else Outcome.FAIL) if outcome in DECIDED else None
            self.tried.append(SwapRun(names, outcome, detail, how, candidate, changed, len(can_show) == 2))
            if changed in can_show:
                return changed
        return None

    def candidate(self, environment: Environment, label: str) -> Candidate:
        has_later_torch = TORCH in self.differing and environment.pins.get(TORCH) == self.later.environment.pins.get(
            TORCH
        )
        pairing, preparer = (
            (self.later if has_later_torch else self.earlier).pairing,
            self.evaluator.experiment.preparer,
        )
        return Candidate(lambda settings: preparer.install(environment, pairing, settings(label)), is_build=False)

    def _mixes(self, taken: Collection[str]) -> Iterator[tuple[Environment, str, tuple[bool, ...]]]:
        """The ways to make a swap, each with a description and with the answers that it can prove."""

        def sides_of(*names: str) -> tuple[int, ...]:
            return tuple(int(name in taken) for name in names)

        yield (mix := self._mix(taken)), "", (True, False)
        broken = [(name, needed) for name, needed, side in self.pinned if sides_of(name, needed) == (side, 1 - side)]
        if not broken:
            return
        # Packages such as transformers check their pins on import, against what the metadata says.
        if disguised := sorted({needed for _, needed in broken if not self._is_native_stack(needed)}):
            for name in disguised:
                mix = self._with_other_version_number(mix, name, side=int(name in taken))
            yield mix, f"with the other side's version number on {listing(disguised)}", (True, False)
        # Less than `taken` can prove only that it carries the change, and more only that it does not.
        involved = {name for pair in broken for name in pair}
        if (inside := involved.intersection(taken)) and all(map(self._can_overlay, inside)):
            mix = self._with_python_of(self._mix(set(taken) - inside), inside, side=1)
            yield mix, f"with only the Python files of {listing(sorted(inside))}", (True,)
        if (outside := involved.difference(taken)) and all(map(self._can_overlay, outside)):
            mix = self._with_python_of(self._mix({*taken, *outside}), outside, side=0)
            yield mix, f"with all of {listing(sorted(outside))} but its Python files", (False,)

    def _mix(self, taken: Collection[str]) -> Environment:
        """Whatever else the packages need comes along."""
        earlier, later = self.earlier, self.later
        pins = {name: pin for name, pin in earlier.environment.pins.items() if name not in taken}
        pins |= {name: pin for name, pin in later.environment.pins.items() if name in taken}
        unchecked = list(pins)
        while unchecked:
            name = unchecked.pop()
            build = earlier if pins[name] == earlier.environment.pins.get(name) else later
            for needed in build.import_check.requires.get(name, ()):
                is_there = base_name(needed) in map(base_name, pins) if needed in self.differing else needed in pins
                if not is_there and needed in build.environment.pins and not family_of(needed, self.stacks):
                    pins[needed] = build.environment.pins[needed]
                    unchecked.append(needed)
        overlays = [overlay for overlay in earlier.environment.overlays if overlay.package not in taken]
        overlays += [overlay for overlay in later.environment.overlays if overlay.package in taken]
        return replace(earlier.environment, pins=pins, overlays=tuple(overlays))

    def _with_other_version_number(self, mix: Environment, name: str, side: int) -> Environment:
        declared, version = self._declared[side][name], self.sides[1 - side].installed.environment.pins[name].version
        return mix.with_files(
            name, {declared.path: _VERSION_LINE.sub(f"Version: {version}", declared.text, 1).encode()}
        )

    def _with_python_of(self, mix: Environment, names: Collection[str], side: int) -> Environment:
        for name in sorted(names):
            wanted, present = (self._python_files(each, name) for each in (side, 1 - side))
            changed = (path for path in wanted.keys() | present.keys() if wanted.get(path) != present.get(path))
            mix = mix.with_files(name, {path: wanted.get(path) for path in changed if not VERSION_FILE.search(path)})
        return mix

    def _is_native_stack(self, name: str) -> bool:
        """Pins on torch and TensorRT reflect their native ABI, so faking a version cannot help."""
        return name == TORCH or bool(family_of(name, self.stacks))

    def _can_overlay(self, name: str) -> bool:
        environments = self.earlier.environment, self.later.environment
        is_a_commit = any(overlay.package == name for environment in environments for overlay in environment.overlays)
        return not is_a_commit and not self._is_native_stack(name) and all(name in side.pins for side in environments)

    @cached_property
    def _declared(self) -> list[dict[str, Declared]]:
        declared = []
        for build in (self.earlier, self.later):
            with self.evaluator.experiment.venv_of(build) as venv:
                declared.append(declared_by(venv.site, self.differing, build.environment.python))
        return declared

    def _python_files(self, side: int, name: str) -> dict[str, bytes]:
        with self.evaluator.experiment.venv_of(self.sides[side].installed) as venv:
            return python_files(venv.site, name)

    def _judge(self, swap: Candidate) -> Outcome:
        """Mixed packages have new ways to break, so even with --any-failure a swap must fail as the bad build does."""
        outcome, evidence, bad = self.evaluator.settle(swap), self.evaluator.evidence, self.sides[not self.is_fix]
        if bad.installed.imports and not (isinstance(swap.prepared, Installed) and swap.prepared.imports):
            return Outcome.SKIP
        if outcome is Outcome.FAIL and evidence.bug.any_failure:
            bug = Bug.learned(evidence.runs_of(bad), bad.installed.imports, in_output=False, any_failure=False)
            return outcome if any(map(bug.is_like, failures_of(evidence.runs_of(swap)))) else Outcome.OTHER
        return outcome


def base_name(name: str) -> str:
    """One library goes by several names, such as `nvidia-cudnn-cu12` and `-cu13`, or `triton` and `pytorch-triton`."""
    return re.sub(r"-cu\d+$|^pytorch-(?=triton)", "", name)


def _identity(environment: Environment, name: str) -> object:
    """A release candidate has its release's version, and only its place on the index tells the two apart."""
    pin = environment.pins.get(name)
    overlays = [overlay for overlay in environment.overlays if overlay.package == name]
    return (pin.version, urlsplit(pin.url or "").path, overlays) if pin else None
