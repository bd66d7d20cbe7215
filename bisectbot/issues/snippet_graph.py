"""Links each snippet to the snippets that define the names it uses."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from bisectbot.issues.parse_snippets import ParsedSnippet


class _Dependencies(NamedTuple):
    snippets: list[ParsedSnippet]
    undefined_names: list[str]


class SnippetGraph:
    def __init__(self, snippets: Sequence[ParsedSnippet], allowed_undefined: Collection[str]) -> None:
        self._allowed_undefined = allowed_undefined
        self._position = {snippet: position for position, snippet in enumerate(snippets)}
        self._definers: dict[str, list[ParsedSnippet]] = {}
        for snippet in snippets:
            for name in snippet.names.defined:
                self._definers.setdefault(name, []).append(snippet)
        direct = {snippet: self._direct_dependencies(snippet) for snippet in snippets}
        self._transitive = {snippet: _transitive_dependencies(snippet, direct) for snippet in snippets}

    def dependencies(self, snippet: ParsedSnippet) -> list[ParsedSnippet]:
        """Return the other snippets that `snippet` needs, directly or indirectly."""
        return self.with_dependencies(snippet)[1:]

    def with_dependencies(self, snippet: ParsedSnippet) -> list[ParsedSnippet]:
        return self._transitive[snippet].snippets

    def undefined_names(self, snippet: ParsedSnippet) -> list[str]:
        """Return the names that `snippet` or its dependencies use and that no snippet provides."""
        return self._transitive[snippet].undefined_names

    def in_run_order(self, snippets: Collection[ParsedSnippet]) -> tuple[ParsedSnippet, ...]:
        """Return `snippets` in the issue's order, except that a definition moves above the code that uses it."""
        position = self._position.__getitem__
        ordered: list[ParsedSnippet] = []
        for snippet in sorted(snippets, key=position):
            given_later = [needed for needed in self.dependencies(snippet) if position(needed) > position(snippet)]
            ordered += [*sorted(given_later, key=position), snippet]
        return tuple(dict.fromkeys(ordered))

    def _direct_dependencies(self, snippet: ParsedSnippet) -> _Dependencies:
        definers, undefined = [], []
        names = list(snippet.names.needed)
        for name in names:  # The list grows, because calling a function needs the names that its body uses.
            if definer := self._definer(name, snippet):
                definers.append(definer)
                if len(names) < 1000:
                    in_body = definer.names.needed_if_called.get(name, ())[:100]
                    names += [used for used in in_body if used not in snippet.names.defined and used not in names]
            elif name not in self._allowed_undefined:
                undefined.append(name)
        return _Dependencies(list(dict.fromkeys(definers)), undefined)

    def _definer(self, name: str, user: ParsedSnippet) -> ParsedSnippet | None:
        """Return the last snippet before `user` that defines `name`, or else a later one that only defines things."""
        position, definers = self._position[user], self._definers.get(name, ())
        earlier = (snippet for snippet in reversed(definers) if self._position[snippet] < position)
        later = (snippet for snippet in definers if self._position[snippet] > position and not snippet.runs_code)
        return next(earlier, None) or next(later, None)


def _transitive_dependencies(snippet: ParsedSnippet, direct: dict[ParsedSnippet, _Dependencies]) -> _Dependencies:
    """Search breadth-first from `snippet`, which comes first in the result."""
    reached, seen, undefined = [snippet], {snippet}, []
    for current in reached:
        reached += [needed for needed in direct[current].snippets if needed not in seen]
        seen.update(direct[current].snippets)
        undefined += direct[current].undefined_names[:20]
    if any(current.names.is_dynamic for current in reached):
        return _Dependencies(reached, [])
    return _Dependencies(reached, list(dict.fromkeys(undefined)))
