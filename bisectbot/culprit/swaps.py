"""Which of the packages that differ across the change carries it."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch

from bisectbot.search.evidence import Outcome
from bisectbot.timeline.stacks import TORCH, Stacks
from bisectbot.timeline.tensorrt import TENSORRT
from bisectbot.venvs.lock import Lock


@dataclass(frozen=True)
class Unit:
    """Packages that only work at matching versions, and so are swapped as one."""

    name: str
    members: frozenset[str]
    in_stack: bool


@dataclass(frozen=True)
class Blame:
    carriers: tuple[str, ...]
    """One package, or several that carry the change only together."""
    unseparated: tuple[str, ...] = ()
    """Those that could be neither blamed nor cleared, since the mixes did not load."""


def units(good: Lock, bad: Lock, lead: str, stacks: Stacks) -> list[Unit]:
    """What differs, in the order of swapping."""
    names = {name for name in (*good.pins, *bad.pins) if _version(good, name) != _version(bad, name)}
    tensorrt = sorted(filter(TENSORRT.fullmatch, names), key=lambda name: (name not in bad.pins, len(name)))
    heads = dict.fromkeys([TORCH, lead, *tensorrt[:1], *sorted(stacks, key=lambda name: stacks[name].priority or 99)])
    found, left = [], set(names)
    for head in filter(names.__contains__, heads):
        patterns = stacks[head].family if head in stacks else ()
        family = {name for name in left - heads.keys() if any(fnmatch(name, pattern) for pattern in patterns)}
        members = frozenset(tensorrt if head in tensorrt else {head, *family})
        found.append(Unit(head, members, in_stack=True))
        left -= members
    return found + [Unit(name, frozenset([name]), in_stack=False) for name in sorted(left)]


def _version(lock: Lock, name: str) -> str | None:
    return lock.pins[name].version if name in lock.pins else None


def mix(
    good: Lock, bad: Lock, taken: Collection[str], requires: tuple[Mapping[str, list[str]], Mapping[str, list[str]]]
) -> Lock:
    """The good side, with the packages in `taken` as the bad side has them, and whatever those need."""
    pins = {name: pin for name, pin in good.pins.items() if name not in taken}
    pins |= {name: pin for name, pin in bad.pins.items() if name in taken}
    pending = list(pins)
    while pending:
        name = pending.pop()
        side, needs = (good, requires[0]) if pins[name] == good.pins.get(name) else (bad, requires[1])
        for needed in needs.get(name, ()):
            if needed not in pins and needed in side.pins and not TENSORRT.fullmatch(needed):
                pins[needed] = side.pins[needed]
                pending.append(needed)
    return replace(good, pins=pins)


def assign_blame(differing: Sequence[Unit], outcome: Callable[[frozenset[Unit]], Outcome]) -> Blame:
    """`outcome` runs the good side with some units taken from the bad side."""
    everything = frozenset(differing)

    @functools.cache
    def test(taken: frozenset[Unit]) -> Outcome:
        return Outcome.FAIL if taken == everything else outcome(taken) if taken else Outcome.PASS

    def alone(candidates: Sequence[Unit]) -> Blame | None:
        return next((Blame((one.name,)) for one in candidates if test(frozenset([one])) is Outcome.FAIL), None)

    stack, rest = [one for one in differing if one.in_stack], [one for one in differing if not one.in_stack]
    if blame := alone(stack):
        return blame
    # One swap clears all the bystanders, and usually does.
    suspects = frozenset(stack) if test(frozenset(stack)) is Outcome.FAIL else everything
    if suspects == everything and (blame := alone(rest)):
        return blame
    for one in reversed(differing):
        if one in suspects and test(suspects - {one}) is Outcome.FAIL:
            suspects -= {one}
    needed = [one for one in differing if one in suspects and test(suspects - {one}) is Outcome.PASS]
    unsure = [one for one in differing if one in suspects and one not in needed]
    return Blame(tuple(one.name for one in needed), tuple(one.name for one in unsure))
