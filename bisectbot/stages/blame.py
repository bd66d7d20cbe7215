"""Decides which swaps to try, and which packages their outcomes blame. It does no I/O."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class PackageGroup:
    """Packages that work only at matching versions, such as torch and its triton. They are swapped together."""

    name: str
    members: frozenset[str]
    in_stack: bool


@dataclass(frozen=True)
class Blame:
    carriers: tuple[str, ...]
    """The package that carries the change, or several that carry it only together."""
    unseparated: tuple[str, ...] = ()
    """The packages that could be neither blamed nor cleared."""
    either_way: bool = False
    """A swap showed the change, but so did the opposite swap."""


def assign_blame(
    groups: Sequence[PackageGroup], shows_change: Callable[[frozenset[PackageGroup]], bool | None]
) -> Blame:
    """`shows_change` runs the earlier build with some groups from the later one. None means that it proved nothing."""
    everything = frozenset(groups)

    @functools.cache
    def swap(taken: frozenset[PackageGroup]) -> bool | None:
        return taken == everything or (bool(taken) and shows_change(taken))

    def first_carrier(candidates: Sequence[PackageGroup]) -> PackageGroup | None:
        return next((group for group in candidates if swap(frozenset([group]))), None)

    stack = [group for group in groups if group.in_stack]
    if carrier := first_carrier(stack):
        # Two parts of the stack that are merely incompatible fail whichever way they are mixed.
        if len(stack) > 1 and swap(everything - {carrier}):
            return Blame((), tuple(group.name for group in stack), either_way=True)
        return Blame((carrier.name,))
    # Swapping the whole stack usually shows the change, and so clears all other packages at once.
    suspects = frozenset(stack) if swap(frozenset(stack)) else everything
    if suspects == everything and (carrier := first_carrier([group for group in groups if not group.in_stack])):
        return Blame((carrier.name,))
    for group in reversed(groups):
        if group in suspects and swap(suspects - {group}):
            suspects -= {group}
    needed = [group for group in groups if group in suspects and swap(suspects - {group}) is False]
    unsure = [group for group in groups if group in suspects and group not in needed]
    return Blame(tuple(group.name for group in needed), tuple(group.name for group in unsure))
