"""Finds the third-party modules that a repro needs, by following its imports through its own modules.

This file also runs as a program that reads source from stdin, so that a newer Python than bisectbot's can parse newer
syntax. It therefore uses only the standard library.
"""

from __future__ import annotations

import ast
import json
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}


@dataclass
class ImportFollower:
    """`installed` modules come from the venv even if a local file has their name."""

    installed: Collection[str]
    find_files: Callable[[str, Sequence[Path]], list[Path]]
    """Takes a top-level module and a search path, and returns the module's local files, if it has any."""
    read: Callable[[Path], str]
    called_in_modules: Collection[str] | None = None
    """What `imports_of` gets as `called` for each imported file."""
    third_party: dict[str, bool] = field(default_factory=dict)
    """The result: each third-party module, and whether it is required."""
    _visited: set[tuple[Path, bool]] = field(default_factory=set)

    def follow(self, start: Mapping[str, bool], start_path: Sequence[Path]) -> None:
        """All the imports of a file that is reached only through an optional import are optional."""
        pending = [(module, required, start_path) for module, required in start.items()]
        while pending:
            module, required, search_path = pending.pop(0)
            if module in sys.stdlib_module_names or module == "__main__":
                continue
            files = [] if module in self.installed else self.find_files(module, search_path)
            if not files:
                self.third_party[module] = self.third_party.get(module, False) or required
            for file in files:
                for name, file_requires in self._visit(file, required, self.called_in_modules).items():
                    pending.append((name, required and file_requires, [file.parent, *search_path]))

    def follow_file(self, file: Path, search_path: Sequence[Path], called: Collection[str] | None) -> None:
        self.follow(self._visit(file, True, called), search_path)

    def _visit(self, file: Path, required: bool, called: Collection[str] | None) -> dict[str, bool]:
        """Return the file's imports. It is visited again only if it was optional, and turns out to be required."""
        if self._visited & {(file, True), (file, required)}:
            return {}
        self._visited.add((file, required))
        return imports_if_valid(self.read(file), called)


def imports_if_valid(source: str, called: Collection[str] | None = None) -> dict[str, bool]:
    try:
        return imports_of(source.removeprefix("\ufeff"), called)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}  # If the repro does load this code, the run shows the error.


def imports_of(source: str, called: Collection[str] | None = None) -> dict[str, bool]:
    """Return each top-level module that `source` imports, and whether it is required.

    An import is optional under `if TYPE_CHECKING`, or in a `try` that catches `ImportError`. With `called`, so is an
    import under any condition, or in a function that is not in `called`: a test suite has many for other machines.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(source)
        # Each nested `finally` doubles the compiler's work, and the script may be untrusted.
        if called is None and source.count("finally") <= 4:
            compile(source, "<repro>", "exec", dont_inherit=True)  # Unlike parsing, this finds a stray `return`.
    imports: dict[str, bool] = {}
    pending: list[tuple[ast.AST, bool]] = [(tree, True)]
    while pending:
        node, required = pending.pop()
        for module in _imported_modules(node):
            top_level = module.partition(".")[0]
            imports[top_level] = imports.get(top_level, False) or required
        optional = set(_optional_children(node, called))
        pending += [(child, required and child not in optional) for child in ast.iter_child_nodes(node)]
    return imports


def _imported_modules(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module]
    if isinstance(node, ast.Call) and _names(node.func) & {"import_module", "__import__"} and node.args:
        first = node.args[0]
        if isinstance(first, ast.Constant) and isinstance(first.value, str) and first.value[:1].isalpha():
            return [first.value]
    return []


def _optional_children(node: ast.AST, called: Collection[str] | None) -> Iterable[ast.AST]:
    if isinstance(node, ast.If):
        is_for_types = not isinstance(node.test, ast.UnaryOp) and "TYPE_CHECKING" in _names(node.test)
        return node.body if is_for_types or (called is not None and "__name__" not in ast.dump(node.test)) else []
    if isinstance(node, ast.Try):
        if called is not None:
            return [*node.body, *node.handlers]
        if any(handler.type and _names(handler.type) & _IMPORT_ERRORS for handler in node.handlers):
            return node.body
    if isinstance(node, ast.FunctionDef) and called is not None and node.name not in called:
        return ast.iter_child_nodes(node)
    return []


def _names(node: ast.AST) -> set[str]:
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    return {getattr(part, "id", "") or getattr(part, "attr", "") for part in parts}


if __name__ == "__main__":
    print(json.dumps(imports_of(sys.stdin.buffer.read().decode())))
