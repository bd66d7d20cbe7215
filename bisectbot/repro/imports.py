"""Lists the modules that a piece of Python source imports.

This file also runs as a program that reads the source from stdin, so that a newer Python than bisectbot's can parse
newer syntax. It therefore uses only the standard library.
"""

from __future__ import annotations

import ast
import json
import sys
import warnings
from collections.abc import Collection

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}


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
        optional_ids = _optional_children(node)
        if called is not None:
            required = required and (not isinstance(node, ast.FunctionDef) or node.name in called)
            optional_ids |= _conditional_children(node)
        pending += [(child, required and id(child) not in optional_ids) for child in ast.iter_child_nodes(node)]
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


def _optional_children(node: ast.AST) -> set[int]:
    """Return the ids of the children of `node` whose imports are always optional."""
    if isinstance(node, ast.Try):
        optional = any(handler.type and _names(handler.type) & _IMPORT_ERRORS for handler in node.handlers)
    elif isinstance(node, ast.If):
        optional = not isinstance(node.test, ast.UnaryOp) and "TYPE_CHECKING" in _names(node.test)
    else:
        return set()
    return {id(child) for child in node.body} if optional else set()


def _conditional_children(node: ast.AST) -> set[int]:
    """Return the ids of the children of `node` that may not run. A `__name__` check does not count."""
    if isinstance(node, ast.Try) or (isinstance(node, ast.If) and "__name__" not in ast.dump(node.test)):
        return {id(child) for child in (*node.body, *getattr(node, "handlers", ()))}
    return set()


def _names(node: ast.AST) -> set[str]:
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    return {getattr(part, "id", "") or getattr(part, "attr", "") for part in parts}


if __name__ == "__main__":
    print(json.dumps(imports_of(sys.stdin.buffer.read().decode())))
