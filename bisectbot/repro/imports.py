"""What a script imports.

Also runs as a program, on the source in its standard input, so that a newer Python than the bot's can
read newer syntax. It therefore uses the standard library alone.
"""

from __future__ import annotations

import ast
import json
import sys
import warnings
from collections.abc import Collection

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}


def imports_of(source: str, called: Collection[str] | None = None) -> dict[str, bool]:
    """Each top-level module that `source` imports, and whether the script cannot do without it.

    With `called`, only those functions are taken to run, and no import under a condition is needed:
    a test suite has many that are meant for other machines.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(source)
        # Each nested `finally` doubles the compiler's work, and the script may be a stranger's.
        if called is None and source.count("finally") <= 4:
            compile(source, "<repro>", "exec", dont_inherit=True)  # finds a stray `return`, which parsing lets by
    found: dict[str, bool] = {}
    pending: list[tuple[ast.AST, bool]] = [(tree, True)]
    while pending:
        node, needed = pending.pop()
        for module in _modules(node):
            top = module.partition(".")[0]
            found[top] = found.get(top, False) or needed
        guarded = _guarded(node)
        if called is not None:
            needed = needed and (not isinstance(node, ast.FunctionDef) or node.name in called)
            guarded |= _conditional(node)
        pending += [(child, needed and id(child) not in guarded) for child in ast.iter_child_nodes(node)]
    return found


def _modules(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module]
    if isinstance(node, ast.Call) and _names(node.func) & {"import_module", "__import__"} and node.args:
        first = node.args[0]
        if isinstance(first, ast.Constant) and isinstance(first.value, str) and first.value[:1].isalpha():
            return [first.value]
    return []


def _guarded(node: ast.AST) -> set[int]:
    """The children of `node` whose imports are optional."""
    if isinstance(node, ast.Try):
        optional = any(handler.type and _names(handler.type) & _IMPORT_ERRORS for handler in node.handlers)
    elif isinstance(node, ast.If):
        optional = not isinstance(node.test, ast.UnaryOp) and "TYPE_CHECKING" in _names(node.test)
    else:
        return set()
    return {id(child) for child in node.body} if optional else set()


def _conditional(node: ast.AST) -> set[int]:
    if isinstance(node, ast.Try) or (isinstance(node, ast.If) and "__name__" not in ast.dump(node.test)):
        return {id(child) for child in (*node.body, *getattr(node, "handlers", ()))}
    return set()


def _names(node: ast.AST) -> set[str]:
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    return {getattr(part, "id", "") or getattr(part, "attr", "") for part in parts}


if __name__ == "__main__":
    print(json.dumps(imports_of(sys.stdin.buffer.read().decode())))
