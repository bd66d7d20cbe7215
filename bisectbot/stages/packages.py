"""The third stage: swap packages from the later build into the earlier one, to see which carries the change."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from urllib.parse import urlsplit

from bisectbot.builds.tensorrt import family_of
from bisectbot.environments.environment import Environment
from bisectbot.failures.bug import Bug, failures_of
from bisectbot.search.outcome import DECIDED, Outcome, OutOfBudget
from bisectbot.stacks import TORCH, Stacks
from bisectbot.stages.candidate import Candidate, Installed
from bisectbot.stages.evaluator import Evaluator
from bisectbot.stages.findings import Confirmation, PackageFinding
from bisectbot.text import listing


@dataclass(frozen=True)
class _Group:
    """Packages that work only at matching versions, such as torch and its triton. They are swapped together."""

    name: str
    members: frozenset[str]
    in_stack: bool


def find_package(evaluator: Evaluator, builds: Confirmation, is_fix: bool, lead: str, stacks: Stacks) -> PackageFinding:
    good, bad = builds.good.installed, builds.bad.installed
    earlier, later = (bad, good) if is_fix else (good, bad)
    groups = _differing_groups(earlier.environment, later.environment, lead, stacks)
    if not groups or earlier.environment.python != later.environment.python:
        return PackageFinding()
    swaps: list[tuple[tuple[str, ...], Outcome, str]] = []
    single_swaps: dict[str, Candidate] = {}

    def shows_change(taken: frozenset[_Group]) -> bool | None:
        names = tuple(group.name for group in groups if group in taken)
        candidate = _swap(evaluator, earlier, later, [group for group in groups if group in taken], stacks)
        outcome = _judge_swap(evaluator, candidate, builds.bad)
        evidence = evaluator.evidence
        swaps.append((names, outcome, evidence.describe(evidence.entries_of(candidate)[-1])))
        if outcome not in DECIDED:
            return None
        changed = outcome is (Outcome.PASS if is_fix else Outcome.FAIL)
        if changed and len(names) == 1:
            single_swaps[names[0]] = candidate
        return changed

    try:
        finding = _blame(groups, shows_change)
    except OutOfBudget:
        return PackageFinding(swaps=swaps, cut_short=True)
    return replace(finding, swaps=swaps, only_difference=len(groups) == 1, single_swaps=single_swaps)


def _blame(groups: Sequence[_Group], shows_change: Callable[[frozenset[_Group]], bool | None]) -> PackageFinding:
    """`shows_change` runs the earlier build with some groups from the later one. None means that it proved nothing."""
    everything = frozenset(groups)

    @functools.cache
    def swap(taken: frozenset[_Group]) -> bool | None:
        return taken == everything or (bool(taken) and shows_change(taken))

    def first_carrier(candidates: Sequence[_Group]) -> _Group | None:
        return next((group for group in candidates if swap(frozenset([group]))), None)

    stack = [group for group in groups if group.in_stack]
    if carrier := first_carrier(stack):
        # Two parts of the stack that are merely incompatible fail whichever way they are mixed.
        if len(stack) > 1 and swap(everything - {carrier}):
            return PackageFinding((), tuple(group.name for group in stack), either_way=True)
        return PackageFinding((carrier.name,))
    # Swapping the whole stack usually shows the change, and so clears all other packages at once.
    suspects = frozenset(stack) if swap(frozenset(stack)) else everything
    if suspects == everything and (carrier := first_carrier([group for group in groups if not group.in_stack])):
        return PackageFinding((carrier.name,))
    for group in reversed(groups):
        if group in suspects and swap(suspects - {group}):
            suspects -= {group}
    needed = [group for group in groups if group in suspects and swap(suspects - {group}) is False]
    unsure = [group for group in groups if group in suspects and group not in needed]
    return PackageFinding(tuple(group.name for group in needed), tuple(group.name for group in unsure))


def _differing_groups(earlier: Environment, later: Environment, lead: str, stacks: Stacks) -> list[_Group]:
    """The packages that differ, in the order of swapping: torch, the lead, TensorRT, other stacks, and the rest."""
    names = {name for name in (*earlier.pins, *later.pins) if _identity(earlier, name) != _identity(later, name)}
    tensorrt = [name for name in names if family_of(name, stacks)]
    tensorrt.sort(key=lambda name: (name not in later.pins, "-cu" not in name, len(name)))  # Its front end is first.
    by_priority = sorted(stacks, key=lambda name: stacks[name].priority or 99)
    heads = [name for name in dict.fromkeys([TORCH, lead, *tensorrt[:1], *by_priority]) if name in names]
    groups, ungrouped = [], names - set(heads)
    for head in heads:
        patterns = stacks[head].family if head in stacks else ()
        family = {name for name in ungrouped if any(fnmatch(name, pattern) for pattern in patterns)}
        members = frozenset(tensorrt if head in tensorrt else {head, *family})
        groups.append(_Group(head, members, in_stack=True))
        ungrouped -= members
    return groups + [_Group(name, frozenset([name]), in_stack=False) for name in sorted(ungrouped)]


def _identity(environment: Environment, name: str) -> object:
    """A release candidate has its release's version, and only its place on the index tells the two apart."""
    pin = environment.pins.get(name)
    overlays = [overlay for overlay in environment.overlays if overlay.package == name]
    return (pin.version, urlsplit(pin.url or "").path, overlays) if pin else None


def _swap(
    evaluator: Evaluator, earlier: Installed, later: Installed, taken: Sequence[_Group], stacks: Stacks
) -> Candidate:
    names = [group.name for group in taken]
    label = f"{earlier.label} with {listing(names)} from {later.label}"
    environment = _mix(earlier, later, {member for group in taken for member in group.members}, stacks)
    pairing, preparer = (later if TORCH in names else earlier).pairing, evaluator.experiment.preparer
    return Candidate(lambda settings_for: preparer.install(environment, pairing, settings_for(label)), is_build=False)


def _mix(earlier: Installed, later: Installed, taken: Collection[str], stacks: Stacks) -> Environment:
    """The earlier build, with the packages in `taken` as the later one has them, and whatever else those need."""
    pins = {name: pin for name, pin in earlier.environment.pins.items() if name not in taken}
    pins |= {name: pin for name, pin in later.environment.pins.items() if name in taken}
    unchecked = list(pins)
    while unchecked:
        name = unchecked.pop()
        build = earlier if pins[name] == earlier.environment.pins.get(name) else later
        for needed in build.import_check.requires.get(name, ()):
            if needed not in pins and needed in build.environment.pins and not family_of(needed, stacks):
                pins[needed] = build.environment.pins[needed]
                unchecked.append(needed)
    overlays = [overlay for overlay in earlier.environment.overlays if overlay.package not in taken]
    overlays += [overlay for overlay in later.environment.overlays if overlay.package in taken]
    return replace(earlier.environment, pins=pins, overlays=tuple(overlays))


def _judge_swap(evaluator: Evaluator, swap: Candidate, bad: Candidate) -> Outcome:
    """Mixed packages have new ways to break, so even with --any-failure a swap must fail as the bad build does."""
    outcome, evidence = evaluator.settle(swap), evaluator.evidence
    if bad.installed.imports and not (isinstance(swap.prepared, Installed) and swap.prepared.imports):
        return Outcome.SKIP
    if outcome is Outcome.FAIL and evidence.bug.any_failure:
        bug = Bug.learned(evidence.runs_of(bad), bad.installed.imports, in_output=False, any_failure=False)
        return outcome if any(map(bug.is_like, failures_of(evidence.runs_of(swap)))) else Outcome.OTHER
    return outcome
