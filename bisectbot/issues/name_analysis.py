"""Finds the global names that a piece of code defines, and those that it needs from elsewhere."""

import ast
import builtins
from collections.abc import Sequence
from dataclasses import dataclass, field

_PREDEFINED = frozenset(dir(builtins)) - {"_"} | {
    *("__file__", "__builtins__", "__annotations__", "__class__", "__module__", "__qualname__", "__cached__"),
    *("exit", "quit", "help", "WindowsError"),
}

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass(frozen=True)
class GlobalNames:
    defined: frozenset[str]
    imported: frozenset[str]
    """The names in `defined` that an import binds."""
    needed: tuple[str, ...]
    """The names that are used before they are defined, or are never defined."""
    needed_if_called: dict[str, tuple[str, ...]]
    """For each function that this code defines but never mentions, the names that a call to it would need."""
    is_dynamic: bool
    """The code uses `import *`, `exec` or `globals`, or catches NameError, so no name is sure to be missing."""

    @property
    def created(self) -> frozenset[str]:
        """The names that the code defines other than by importing them."""
        return self.defined - self.imported


def analyse_names(tree: ast.Module) -> GlobalNames:
    lazy_annotations = any(map(_enables_lazy_annotations, tree.body))
    defined: set[str] = set()
    imported: set[str] = set()
    mentioned: set[str] = set()
    needed: list[str] = []
    deferred_reads: list[tuple[ast.stmt, list[str]]] = []
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and getattr(statement.value, "value", None) is Ellipsis:
            continue  # `model = ...` is a blank for the reader to fill in.
        walker = _StatementWalker(statement, lazy_annotations)
        read_now, read_when_called = walker.global_reads()
        # `model = model.eval()` reads the name before it binds it. A loop or a block may well bind it first.
        reads_first = isinstance(statement, ast.Assign | ast.AugAssign) and not walker.has_walrus
        bound_first = () if reads_first else walker.module_scope.bound
        needed += [name for name in read_now if name not in defined and name not in bound_first]
        deferred_reads.append((statement, read_when_called))
        mentioned.update(read_now, read_when_called)
        defined |= walker.module_scope.bound
        imported |= walker.imported

    # A function's body may use names that are defined further down, so it is checked last.
    needed_if_called = {}
    for statement, names in deferred_reads:
        missing = [name for name in names if name not in defined and name not in _PREDEFINED]
        if isinstance(statement, ast.FunctionDef) and not statement.decorator_list and statement.name not in mentioned:
            needed_if_called[statement.name] = tuple(missing)
        else:
            needed += missing
    return GlobalNames(
        defined=frozenset(defined),
        imported=frozenset(imported),
        needed=tuple(name for name in dict.fromkeys(needed) if name not in _PREDEFINED),
        needed_if_called=needed_if_called,
        is_dynamic="*" in defined or bool({"exec", "globals", "NameError"} & mentioned),
    )


@dataclass
class _Scope:
    parent: "_Scope | None" = None
    in_function: bool = False
    is_comprehension: bool = False
    bound: set[str] = field(default_factory=set)
    declared_global: set[str] = field(default_factory=set)


class _StatementWalker:
    """Records the names that one top-level statement binds and reads.

    It keeps its own stack, because `ast.NodeVisitor` would overflow Python's on a deeply nested expression.
    """

    def __init__(self, statement: ast.stmt, lazy_annotations: bool) -> None:
        self.module_scope = _Scope()
        self.imported: set[str] = set()
        self.has_walrus = False
        self._lazy_annotations = lazy_annotations
        self._reads: list[tuple[str, _Scope]] = []
        self._stack: list[tuple[ast.AST, _Scope]] = [(statement, self.module_scope)]
        while self._stack:
            self._visit(*self._stack.pop())

    def global_reads(self) -> tuple[list[str], list[str]]:
        """Return the global names that the statement reads when it runs, and those that its functions read."""
        read_now: list[str] = []
        read_when_called: list[str] = []
        for name, scope in self._reads:
            owner = scope
            while owner.parent and name not in owner.bound:
                owner = owner.parent
            if owner is self.module_scope:
                (read_when_called if scope.in_function else read_now).append(name)
        return read_now, read_when_called

    def _bind(self, name: str, scope: _Scope) -> None:
        owner = self.module_scope if name in scope.declared_global else scope
        owner.bound.add(name)

    def _push(self, nodes: Sequence[ast.AST], scope: _Scope) -> None:
        self._stack += [(node, scope) for node in reversed(nodes)]

    def _visit(self, node: ast.AST, scope: _Scope) -> None:
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                self._bind(node.id, scope)
            else:
                self._reads.append((node.id, scope))
        elif isinstance(node, ast.Constant):
            pass
        elif isinstance(node, _Function):
            self._visit_function(node, scope)
        elif isinstance(node, _Comprehension):
            self._visit_comprehension(node, scope)
        elif isinstance(node, ast.ClassDef):
            self._bind(node.name, scope)
            self._push(node.body, _Scope(scope, scope.in_function, bound=_type_parameters(node)))
            self._push([*node.decorator_list, *node.bases, *node.keywords], scope)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for name in _names_bound_by(node):
                self._bind(name, scope)
                self.imported.add(name)
        elif isinstance(node, ast.Global):
            scope.declared_global.update(node.names)
        elif isinstance(node, ast.NamedExpr):
            self.has_walrus = True
            self._push([node.value], scope)
            while scope.is_comprehension and scope.parent:
                scope = scope.parent
            self._bind(node.target.id, scope)
        elif isinstance(node, ast.AnnAssign):
            if node.value:
                self._push([node.target, node.value], scope)
            if not self._lazy_annotations and not scope.in_function:
                self._push([node.annotation], scope)
        else:
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                self._reads.append((node.target.id, scope))
            elif isinstance(captured := getattr(node, "name", None) or getattr(node, "rest", None), str):
                self._bind(captured, scope)  # `except ... as name`, and the patterns of `match`.
            self._push([child for child in ast.iter_child_nodes(node) if child._fields], scope)

    def _visit_function(self, node: _Function, scope: _Scope) -> None:
        args = node.args
        parameters = [*args.posonlyargs, *args.args, *args.kwonlyargs, *filter(None, [args.vararg, args.kwarg])]
        type_parameters = _type_parameters(node)
        inner = _Scope(scope, in_function=True, bound={parameter.arg for parameter in parameters} | type_parameters)
        self._push([node.body] if isinstance(node, ast.Lambda) else node.body, inner)
        self._push([*args.defaults, *filter(None, args.kw_defaults)], scope)
        if isinstance(node, ast.Lambda):
            return
        self._bind(node.name, scope)
        if not self._lazy_annotations and not type_parameters:
            annotations = [node.returns, *(parameter.annotation for parameter in parameters)]
            self._push([annotation for annotation in annotations if annotation], scope)
        self._push(node.decorator_list, scope)

    def _visit_comprehension(self, node: _Comprehension, scope: _Scope) -> None:
        first, *later = node.generators
        self._push([first.iter], scope)  # Python evaluates the first iterable in the enclosing scope.
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        inner = _Scope(scope, scope.in_function, is_comprehension=True)
        self._push([first.target, *first.ifs, *later, *results], inner)


def _enables_lazy_annotations(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.ImportFrom):
        return False
    return statement.module == "__future__" and "annotations" in _names_bound_by(statement)


def _names_bound_by(node: ast.Import | ast.ImportFrom) -> list[str]:
    return [alias.asname or alias.name.partition(".")[0] for alias in node.names]


def _type_parameters(node: ast.AST) -> set[str]:
    return {parameter.name for parameter in getattr(node, "type_params", ())}  # They are new in Python 3.12.
