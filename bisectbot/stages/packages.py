"""The third stage: find which of the packages that differ between the two builds carries the change."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch

from bisectbot.builds.tensorrt import family_of
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.search.halving import in_halves, smallest_set
from bisectbot.search.outcome import OutOfBudget
from bisectbot.stacks import TORCH, Stacks
from bisectbot.stages.findings import Confirmation, PackageFinding
from bisectbot.stages.swaps import Swaps, base_name


@dataclass(frozen=True)
class _Unit:
    """One package, or a family that goes by one name, such as TensorRT's wheels or torch with its libraries."""

    name: str
    members: frozenset[str]
    in_stack: bool


def find_package(evaluator: Evaluator, builds: Confirmation, is_fix: bool, lead: str, stacks: Stacks) -> PackageFinding:
    swaps = Swaps(evaluator, builds.in_time_order(is_fix), is_fix, stacks)
    if not swaps.differing or swaps.earlier.environment.python != swaps.later.environment.python:
        return PackageFinding()
    units = _units(swaps, lead, stacks)

    @functools.cache
    def swap(taken: frozenset[str]) -> bool | None:
        if not taken or taken == swaps.differing:
            return bool(taken)
        whole = [unit for unit in units if unit.members <= taken]
        return swaps.shows_change((*(unit.name for unit in whole), *sorted(taken - _members(whole))), taken)

    try:
        finding = _blame(_groups(units, swaps) if units[1:] else [units], swap)
        if finding.carriers == (TORCH,) and not finding.unseparated:
            blamed = _blame_in_torch(units[0].members, swap)
            names = (blamed & swaps.later.environment.pins.keys()) or blamed  # A renamed library is named once.
            finding = replace(finding, carriers=tuple(sorted(names, key=lambda name: (name != TORCH, name))))
    except OutOfBudget:
        return PackageFinding(swaps=swaps.tried, cut_short=True)
    only_difference = len(units) == 1 and finding.carriers == (units[0].name,)
    return replace(finding, swaps=swaps.tried, only_difference=only_difference)


def _blame(groups: Sequence[Sequence[_Unit]], swap: Callable[[frozenset[str]], bool | None]) -> PackageFinding:
    """`swap` says whether the earlier build shows the change with these packages. None means that it proved nothing."""
    units = [unit for group in groups for unit in group]

    def split(suspects: Sequence[_Unit]) -> tuple[Sequence[_Unit], Sequence[_Unit]]:
        """A group is split only when no other is left. The stack's packages are the likeliest, and go one by one."""
        parts = [part for group in groups if (part := [unit for unit in group if unit in suspects])]
        parts = parts if parts[1:] else [[unit] for unit in suspects]
        first, second = (parts[:1], parts[1:]) if parts[0][0].in_stack else in_halves(parts)
        return [unit for part in first for unit in part], [unit for part in second for unit in part]

    suspects = smallest_set(units, lambda taken: swap(_members(taken)), split)
    if len(suspects) == 1:
        # Two parts of the stack that are merely incompatible fail whichever way they are mixed.
        stack = [unit for unit in units if unit.in_stack]
        if suspects[0].in_stack and stack[1:] and swap(_members(stack) - suspects[0].members):
            return PackageFinding((), tuple(unit.name for unit in stack), either_way=True)
        return PackageFinding((suspects[0].name,))
    for unit in reversed(suspects):
        if swap(_members(suspects) - unit.members):
            suspects = [other for other in suspects if other != unit]
    needed = [unit for unit in suspects if swap(_members(suspects) - unit.members) is False]
    unsure = [unit for unit in suspects if unit not in needed]
    return PackageFinding(tuple(unit.name for unit in needed), tuple(unit.name for unit in unsure))


def _blame_in_torch(family: frozenset[str], swap: Callable[[frozenset[str]], bool | None]) -> frozenset[str]:
    """torch keeps the blame, unless triton or the CUDA libraries are shown to have a part in the change."""

    def fewest(among: frozenset[str], besides: frozenset[str] = frozenset()) -> frozenset[str]:
        def named(libraries: Collection[str]) -> frozenset[str]:
            return frozenset(name for name in among if base_name(name) in libraries)

        return named(smallest_set(sorted(set(map(base_name, among))), lambda taken: swap(besides | named(taken))))

    triton = frozenset(name for name in family if "triton" in name)
    parts = []
    for part in filter(None, (triton, family - triton - {TORCH})):
        if swap(family - part):
            family -= part
        else:
            parts.append(part)
    if alone := next((part for part in (*parts, family - {TORCH}) if swap(part)), None):
        return fewest(alone)
    needed = (fewest(part, besides=family - part) for part in parts if swap(family - part) is False)
    return frozenset([TORCH]).union(*needed)


def _units(swaps: Swaps, lead: str, stacks: Stacks) -> list[_Unit]:
    """In the order of swapping: torch, the lead, TensorRT, other stacks, and the rest."""
    names, later = swaps.differing, swaps.later
    tensorrt = [name for name in names if family_of(name, stacks)]
    tensorrt.sort(key=lambda name: (name not in later.environment.pins, "-cu" not in name, len(name)))  # The front end.
    by_priority = sorted(stacks, key=lambda name: stacks[name].priority or 99)
    heads = [name for name in dict.fromkeys([TORCH, lead, *tensorrt[:1], *by_priority]) if name in names]
    units, left = [], names - set(heads)
    for head in heads:
        patterns = stacks[head].family if head in stacks else ()
        # `nvidia-modelopt-core` belongs to nvidia-modelopt, though its name is like those of torch's libraries.
        own = (name for name in left if not name.startswith(tuple(f"{other}-" for other in heads if other != head)))
        family = {name for name in own if any(fnmatch(name, pattern) for pattern in patterns)}
        units.append(_Unit(head, frozenset(tensorrt if head in tensorrt else {head, *family}), in_stack=True))
        left -= units[-1].members
    return units + [_Unit(name, frozenset([name]), in_stack=False) for name in sorted(left)]


def _groups(units: Sequence[_Unit], swaps: Swaps) -> list[list[_Unit]]:
    """Units whose requirements make them move together form a group. In it, a package comes before what it pins."""
    groups = [[unit] for unit in units]
    for pair in swaps.pinned:
        first, *others = (group for group in groups if not _members(group).isdisjoint(pair[:2]))
        for other in others:
            first.extend(other)
            groups.remove(other)
    pins_on = Counter(needed for _, needed, _ in swaps.pinned)
    return [sorted(group, key=lambda unit: -1 if unit.in_stack else pins_on[unit.name]) for group in groups]


def _members(units: Iterable[_Unit]) -> frozenset[str]:
    return frozenset(member for unit in units for member in unit.members)
