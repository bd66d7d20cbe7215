"""Finds a small set of items that has some effect, in about log2 n tries if one item has it alone."""

from collections.abc import Callable, Sequence
from typing import TypeVar

_T = TypeVar("_T")
Split = Callable[[Sequence[_T]], tuple[Sequence[_T], Sequence[_T]]]


def in_halves(items: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T]]:
    return items[: len(items) // 2], items[len(items) // 2 :]


def smallest_set(
    items: Sequence[_T], has_effect: Callable[[frozenset[_T]], bool | None], split: Split[_T] = in_halves
) -> list[_T]:
    """All `items` together have the effect, and so has the result. `has_effect` should remember its answers."""
    suspects = items
    while len(suspects) > 1:
        first, second = split(suspects)
        suspects = first if has_effect(frozenset(first)) else second
    if has_effect(frozenset(suspects)):
        return list(suspects)

    def needed(among: Sequence[_T], besides: frozenset[_T]) -> Sequence[_T]:
        if len(among) == 1:
            return among
        first, second = split(among)
        for part in (first, second):
            if has_effect(besides.union(part)):
                return needed(part, besides)
        of_first = needed(first, besides.union(second))
        return [*of_first, *needed(second, besides.union(of_first))]

    return list(needed(items, frozenset()))
