"""The names that a piece of code defines, and those that it needs from elsewhere."""

import ast
import builtins
from dataclasses import dataclass, field

_GIVEN = frozenset(dir(builtins)) - {"_"} | {
    *("__file__", "__builtins__", "__annotations__", "__class__", "__module__", "__qualname__", "__cached__"),
    *("exit", "quit", "help", "WindowsError"),
}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Names:
    defines: frozenset[str]
    imported: frozenset[str]
    """Those of `defines` that an import binds."""
    needs: tuple[str, ...]
    """Used before they are defined, or never defined."""
    dormant: dict[str, tuple[str, ...]]
    """What each function that nothing here mentions would need if it were called."""
    open_ended: bool
    """`import *` or `exec` may define any name."""


@dataclass
class _Scope:
    parent: "_Scope | None" = None
    deferred: bool = False
    """Its code runs when called, by which time later lines have run."""
    comprehension: bool = False
    bound: set[str] = field(default_factory=set)
    shared: set[str] = field(default_factory=set)


def names_in(tree: ast.Module) -> Names:
    lazy = any(
        isinstance(one, ast.ImportFrom) and one.module == "__future__" and "annotations" in _bound_by(one)
        for one in tree.body
    )
    defines: set[str] = set()
    imported: set[str] = set()
    needs: list[str] = []
    later: list[tuple[str | None, list[str]]] = []
    mentioned: set[str] = set()
    for statement in tree.body:
        walk = _Walk(statement, lazy)
        if isinstance(statement, ast.Assign) and getattr(statement.value, "value", None) is Ellipsis:
            continue  # `model = ...` is a blank for the reader to fill in.
        now, deferred = walk.free()
        # In `model = model.eval()` the name is needed first. A loop or a block may well define it first.
        own = () if isinstance(statement, ast.Assign | ast.AugAssign) and not walk.walrus else walk.top.bound
        needs += [name for name in now if name not in defines and name not in own]
        plain = isinstance(statement, ast.FunctionDef) and not statement.decorator_list
        later.append((getattr(statement, "name", None) if plain else None, deferred))
        mentioned.update(now, deferred)
        defines |= walk.top.bound
        imported |= walk.imported
    dormant = {}
    for function, deferred in later:
        missing = [name for name in deferred if name not in defines and name not in _GIVEN]
        if function and function not in mentioned:
            dormant[function] = tuple(missing)
        else:
            needs += missing
    wanted = tuple(name for name in dict.fromkeys(needs) if name not in _GIVEN)
    open_ended = "*" in defines or bool({"exec", "globals", "NameError"} & mentioned)
    return Names(frozenset(defines), frozenset(imported), wanted, dormant, open_ended)


def _bound_by(node: ast.Import | ast.ImportFrom) -> list[str]:
    return [alias.asname or alias.name.partition(".")[0] for alias in node.names]


class _Walk:
    """One top-level statement. It keeps its own stack, since a stranger chooses how deep the tree is."""

    def __init__(self, statement: ast.stmt, lazy_annotations: bool) -> None:
        self.top = _Scope()
        self.imported: set[str] = set()
        self.walrus = False
        self._lazy = lazy_annotations
        self._uses: list[tuple[str, _Scope]] = []
        self._pending: list[tuple[ast.AST | None, _Scope]] = [(statement, self.top)]
        while self._pending:
            node, scope = self._pending.pop()
            if isinstance(node, ast.Name):
                if isinstance(node.ctx, ast.Store):
                    self._bind(node.id, scope)
                else:
                    self._uses.append((node.id, scope))
            elif node is not None and not isinstance(node, ast.Constant):
                self._visit(node, scope)

    def free(self) -> tuple[list[str], list[str]]:
        """The global names that it reads at once, and those that it reads when called."""
        now: list[str] = []
        deferred: list[str] = []
        for name, scope in self._uses:
            holder = scope
            while holder.parent and name not in holder.bound:
                holder = holder.parent
            if not holder.parent:
                (deferred if scope.deferred else now).append(name)
        return now, deferred

    def _bind(self, name: str, scope: _Scope) -> None:
        (self.top if name in scope.shared else scope).bound.add(name)

    def _push(self, nodes: list[ast.AST] | list[ast.expr] | list[ast.stmt], scope: _Scope) -> None:
        self._pending += [(node, scope) for node in reversed(nodes)]

    def _visit(self, node: ast.AST, scope: _Scope) -> None:
        if isinstance(node, _FUNCTIONS):
            self._function(node, scope)
        elif isinstance(node, ast.ClassDef):
            self._bind(node.name, scope)
            self._push(node.body, _Scope(scope, scope.deferred, bound=_type_parameters(node)))
            self._push([*node.decorator_list, *node.bases, *node.keywords], scope)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for name in _bound_by(node):
                self._bind(name, scope)
                self.imported.add(name)
        elif isinstance(node, ast.Global):
            scope.shared.update(node.names)
        elif isinstance(node, ast.NamedExpr):
            self.walrus = True
            self._pending.append((node.value, scope))
            while scope.comprehension and scope.parent:
                scope = scope.parent
            self._bind(node.target.id, scope)
        elif isinstance(node, ast.AnnAssign):
            self._push([node.target, node.value] if node.value else [], scope)
            self._push([] if self._lazy or scope.deferred else [node.annotation], scope)
        else:
            if isinstance(node, _COMPREHENSIONS):
                self._pending.append((node.generators[0].iter, scope))
                scope = _Scope(scope, scope.deferred, comprehension=True)
                first = node.generators[0]
                results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
                self._push([first.target, *first.ifs, *node.generators[1:], *results], scope)
                return
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                self._uses.append((node.target.id, scope))
            elif isinstance(caught := getattr(node, "name", None) or getattr(node, "rest", None), str):
                self._bind(caught, scope)  # `except ... as name`, and the patterns of `match`
            self._push([child for child in ast.iter_child_nodes(node) if child._fields], scope)

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, scope: _Scope) -> None:
        given = node.args
        parameters = [*given.posonlyargs, *given.args, *given.kwonlyargs, *filter(None, [given.vararg, given.kwarg])]
        types = _type_parameters(node)
        inner = _Scope(scope, True, bound={one.arg for one in parameters} | types)
        self._push([node.body] if isinstance(node, ast.Lambda) else node.body, inner)
        self._push([*given.defaults, *filter(None, given.kw_defaults)], scope)
        if not isinstance(node, ast.Lambda):
            self._bind(node.name, scope)
            annotations = filter(None, [node.returns, *(one.annotation for one in parameters)])
            self._push([*node.decorator_list, *(() if self._lazy or types else annotations)], scope)


def _type_parameters(node: ast.AST) -> set[str]:
    return {one.name for one in getattr(node, "type_params", ())}
