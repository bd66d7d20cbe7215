"""Finds the global names that a piece of code defines, and those that it needs from elsewhere."""

import ast
import builtins
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

_PREDEFINED = frozenset(dir(builtins)) - {"_"} | {
    *("__file__", "__builtins__", "__annotations__", "__class__", "__module__", "__qualname__", "__cached__"),
    *("exit", "quit", "help", "WindowsError"),
}


@dataclass
class GlobalNames:
    defined: set[str] = field(default_factory=set)
    created: set[str] = field(default_factory=set)  # These are defined other than by an import.
    needed: list[str] = field(default_factory=list)  # These are used before they are defined, or are never defined.
    # For each function that the code defines but never mentions, the names that a call to it would need.
    needed_if_called: dict[str, list[str]] = field(default_factory=dict)
    # The code uses `import *`, `exec` or `globals`, or catches NameError, so no name is sure to be missing.
    is_dynamic: bool = False


def analyse_names(tree: ast.Module) -> GlobalNames:
    futures = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    lazy_annotations = any(alias.name == "annotations" for node in futures for alias in node.names)
    # `model = ...` is a blank for the reader to fill in.
    blanks = {node for node in tree.body if isinstance(node, ast.Assign) and getattr(node.value, "value", 0) is ...}
    scopes = {node: _Scope([node], lazy_annotations) for node in tree.body if node not in blanks}

    names = GlobalNames()
    for statement, scope in scopes.items():
        bound = scope.bound | scope.bound_globally
        # `model = model.eval()` reads the name before it binds it. A loop or a block may well bind it first.
        reads_first = isinstance(statement, ast.Assign | ast.AugAssign) and not scope.walrus_targets
        names.needed += [
            name for name in scope.read if name not in names.defined and (reads_first or name not in bound)
        ]
        names.defined |= bound
    # A function's body may use names that are defined further down, so it is checked last.
    mentioned = {name for scope in scopes.values() for name in (*scope.read, *scope.read_when_called)}
    for statement, scope in scopes.items():
        missing = [name for name in scope.read_when_called if name not in names.defined and name not in _PREDEFINED]
        if isinstance(statement, ast.FunctionDef) and not statement.decorator_list and statement.name not in mentioned:
            names.needed_if_called[statement.name] = missing
        else:
            names.needed += missing
    names.needed = [name for name in dict.fromkeys(names.needed) if name not in _PREDEFINED]
    names.created = names.defined.difference(*(scope.imported for scope in scopes.values()))
    names.is_dynamic = "*" in names.defined or bool({"exec", "globals", "NameError"} & mentioned)
    return names


class _Scope:
    """The names that some code binds and reads. `ast.NodeVisitor` would overflow the stack on a long expression."""

    def __init__(self, code: Sequence[ast.AST], lazy_annotations: bool, in_function: bool = False) -> None:
        self.bound: set[str] = set()
        self.bound_globally: set[str] = set()  # An inner scope binds these after a `global` statement.
        self.declared_global: set[str] = set()
        self.imported: set[str] = set()
        self.walrus_targets: set[str] = set()
        self.read: list[str] = []
        self.read_when_called: list[str] = []
        self._lazy_annotations, self._in_function = lazy_annotations, in_function
        stack = list(reversed(code))
        while stack:
            stack += reversed([child for child in self._visit(stack.pop()) if child and child._fields])

    def _visit(self, node: ast.AST) -> Iterable[ast.AST | None]:
        """Record what `node` itself binds or reads, and return those of its children that run in this scope."""
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            self.bound.add(node.id)
        elif isinstance(node, ast.Name):
            self.read.append(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            self.read.append(node.target.id)
        elif isinstance(node, ast.alias):
            self.imported.add(node.asname or node.name.partition(".")[0])
            self.bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Global):
            self.declared_global.update(node.names)
        elif isinstance(node, ast.NamedExpr):
            self.walrus_targets.add(node.target.id)
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            self.bound.add(name)  # A function, a class, `except ... as name`, or a pattern of `match`.

        if isinstance(node, ast.AnnAssign):
            annotation = None if self._lazy_annotations or self._in_function else node.annotation
            return [annotation, node.target, node.value] if node.value else [annotation]
        if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            first, *later = node.generators
            results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            inner = self._add_inner_scope([first.target, *first.ifs, *later, *results])
            self.bound |= inner.walrus_targets
            self.walrus_targets |= inner.walrus_targets
            return [first.iter]
        if isinstance(node, ast.ClassDef):
            self._add_inner_scope([*getattr(node, "type_params", ()), *node.body])  # Python 3.12 has type parameters.
            return [*node.decorator_list, *node.bases, *node.keywords]
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            parameters = [child for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg)]
            as_targets = [ast.Name(parameter.arg, ast.Store()) for parameter in parameters]
            type_parameters = getattr(node, "type_params", ())
            body = [node.body] if isinstance(node, ast.Lambda) else node.body
            self._add_inner_scope([*as_targets, *type_parameters, *body], is_function=True)
            evaluated = [*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults]
            annotations = [getattr(node, "returns", None), *(parameter.annotation for parameter in parameters)]
            return evaluated if self._lazy_annotations or type_parameters else evaluated + annotations
        return ast.iter_child_nodes(node)

    def _add_inner_scope(self, code: Sequence[ast.AST], is_function: bool = False) -> "_Scope":
        inner = _Scope(code, self._lazy_annotations, self._in_function or is_function)
        local = inner.bound - inner.declared_global
        self.bound_globally |= inner.bound_globally | (inner.bound & inner.declared_global)
        reads = self.read_when_called if is_function else self.read
        reads += [name for name in dict.fromkeys(inner.read) if name not in local]
        self.read_when_called += [name for name in inner.read_when_called if name not in local]
        return inner
