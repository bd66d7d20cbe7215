"""Which of the packages that differ across the change carries it."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from urllib.parse import urlsplit

from bisectbot.builds.tensorrt import family_of
from bisectbot.environments.environment import Environment
from bisectbot.stacks import TORCH, Stacks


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
    """Those that could be neither blamed nor cleared."""
    either_way: bool = False
    """A swap showed the change, but so did the opposite swap."""


def units(earlier: Environment, later: Environment, lead: str, stacks: Stacks) -> list[Unit]:
    """What differs, in the order of swapping."""
    names = {name for name in (*earlier.pins, *later.pins) if _edition(earlier, name) != _edition(later, name)}
    tensorrt = [name for name in names if family_of(name, stacks)]
    tensorrt.sort(key=lambda name: (name not in later.pins, "-cu" not in name, len(name)))
    heads = dict.fromkeys([TORCH, lead, *tensorrt[:1], *sorted(stacks, key=lambda name: stacks[name].priority or 99)])
    found, left = [], set(names)
    for head in filter(names.__contains__, heads):
        patterns = stacks[head].family if head in stacks else ()
        family = {name for name in left - heads.keys() if any(fnmatch(name, pattern) for pattern in patterns)}
        members = frozenset(tensorrt if head in tensorrt else {head, *family})
        found.append(Unit(head, members, in_stack=True))
        left -= members
    return found + [Unit(name, frozenset([name]), in_stack=False) for name in sorted(left)]


def _edition(lock: Environment, name: str) -> object:
    """A release candidate has its release's number, and only its place on the index tells them apart."""
    pin = lock.pins.get(name)
    overlays = [overlay for overlay in lock.overlays if overlay.package == name]
    return (pin.version, urlsplit(pin.url or "").path, overlays) if pin else None


def mix(
    earlier: Environment,
    later: Environment,
    taken: Collection[str],
    requires: tuple[Mapping[str, list[str]], Mapping[str, list[str]]],
    stacks: Stacks,
) -> Environment:
    """The earlier side, with the packages in `taken` as the later side has them, and whatever those need."""
    pins = {name: pin for name, pin in earlier.pins.items() if name not in taken}
    pins |= {name: pin for name, pin in later.pins.items() if name in taken}
    pending = list(pins)
    while pending:
        name = pending.pop()
        side, needs = (earlier, requires[0]) if pins[name] == earlier.pins.get(name) else (later, requires[1])
        for needed in needs.get(name, ()):
            if needed not in pins and needed in side.pins and not family_of(needed, stacks):
                pins[needed] = side.pins[needed]
                pending.append(needed)
    overlays = [overlay for overlay in earlier.overlays if overlay.package not in taken]
    overlays += [overlay for overlay in later.overlays if overlay.package in taken]
    return replace(earlier, pins=pins, overlays=tuple(overlays))


def assign_blame(differing: Sequence[Unit], changed: Callable[[frozenset[Unit]], bool | None]) -> Blame:
    """`changed` runs the earlier build with some units from the later one. None means that the mix proves nothing."""
    everything = frozenset(differing)

    @functools.cache
    def test(taken: frozenset[Unit]) -> bool | None:
        return taken == everything or (bool(taken) and changed(taken))

    def alone(candidates: Sequence[Unit]) -> Unit | None:
        return next((one for one in candidates if test(frozenset([one]))), None)

    stack, rest = [one for one in differing if one.in_stack], [one for one in differing if not one.in_stack]
    if carrier := alone(stack):
        # Two halves of the stack that merely dislike each other fail whichever way they are mixed.
        if len(stack) > 1 and test(everything - {carrier}):
            return Blame((), tuple(one.name for one in stack), either_way=True)
        return Blame((carrier.name,))
    # One swap clears all the bystanders, and usually does.
    suspects = frozenset(stack) if test(frozenset(stack)) else everything
    if suspects == everything and (carrier := alone(rest)):
        return Blame((carrier.name,))
    for one in reversed(differing):
        if one in suspects and test(suspects - {one}):
            suspects -= {one}
    needed = [one for one in differing if one in suspects and test(suspects - {one}) is False]
    unsure = [one for one in differing if one in suspects and one not in needed]
    return Blame(tuple(one.name for one in needed), tuple(one.name for one in unsure))
