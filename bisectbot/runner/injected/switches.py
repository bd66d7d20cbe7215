"""Runs inside the repro's process for `locate`. It records what a compiler does, and switches parts of that off.

A venv's `_bisectbot_switches.json` says what to switch; `stages/locate/switch_tester.py` describes its keys. A module
is patched only once the repro has imported it, so the order of imports stays as it was written.
"""

import functools
import json
import os
import sys
from typing import Any, Callable, Dict, List, Set

with open(os.path.join(os.path.dirname(__file__), "_bisectbot_switches.json")) as _file:
    SWITCHES: Dict[str, Any] = json.load(_file)
_CONFIGS = ("torch._dynamo.config", "torch._functorch.config", "torch._inductor.config")
_PASS_LISTS = ("ATEN_PRE_LOWERING_PASSES", "ATEN_POST_LOWERING_PASSES")
_seen: Set[str] = set()


def _record(kind: str, *values: object) -> None:
    __import__("_bisectbot_hook").write_record({"compiler": [[kind, str(value)] for value in values]})


def _is_first(event: str) -> bool:
    return not (event in _seen or _seen.add(event))  # type: ignore[func-returns-value]


def _run_code() -> None:
    """This is where a user would paste the workaround: just before the first call of the compiler."""
    if _is_first("code"):
        exec(SWITCHES["code"], {})


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original first. A version of the package that lacks the function is left as it is."""
    if (original := getattr(owner, name, None)) is None:
        return

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    # Torch-TensorRT's modules import these functions from one another.
    importers = [module for key, module in list(sys.modules.items()) if key.partition(".")[0] == "torch_tensorrt"]
    for module in importers:
        vars(module).update({key: wrapped for key, value in vars(module).items() if value is original})
    setattr(owner, name, wrapped)


def _is_replaced(compiler: str) -> bool:
    return bool(SWITCHES["backend"]) and SWITCHES["only_for"] in ("", compiler)


def _torch_compile(original: Any, *args: Any, **kwargs: Any) -> Any:
    caller = sys._getframe(2).f_globals.get("__name__", "")
    if caller.partition(".")[0] == "torch" and caller != "torch.nn.modules.module":
        return original(*args, **kwargs)  # torch.cond and flex_attention compile even in eager mode.
    backend = kwargs.get("backend") or "inductor"
    name = backend if isinstance(backend, str) else getattr(backend, "__name__", type(backend).__name__)
    if not kwargs.get("disable") and _is_first(f"compiler {name}"):
        _record("compiler", name)
        _record("caller", caller.partition(".")[0])
    _run_code()
    if _is_replaced(name):
        kwargs = {key: value for key, value in kwargs.items() if key not in ("backend", "mode", "options")}
        kwargs.update({"disable": True} if SWITCHES["backend"] == "none" else {"backend": SWITCHES["backend"]})
    compiled = original(*args, **kwargs)
    if SWITCHES["records_settings"] and _is_first("settings"):
        _record("setting", *_settings())
    return compiled


def _settings() -> List[str]:
    settings: List[str] = []
    for name in _CONFIGS:
        config = __import__(name, fromlist=["_config"])
        for key in getattr(config, "_config", ()):
            try:
                value = functools.reduce(getattr, key.split("."), config)
            except AttributeError:
                continue
            if isinstance(value, (bool, int, float, str, type(None))):
                settings.append(f"{name}.{key} = {value!r}")
    return settings


def _disable_subsystem(original: Any, backend: str, subsystem: str, describe: Any = None) -> bool:
    """torch asks its bisector this before each pass, decomposition and lowering. The variables can only count them."""
    captured = [cell.cell_contents for cell in getattr(describe, "__closure__", None) or ()]
    targets = (getattr(value, "target", value) for value in captured)
    ops = [str(target) for target in targets if "OpOverload" in type(target).__name__]
    name = ops[0] if ops else describe() if describe else subsystem
    if _is_first(f"{subsystem} {name}"):
        _record(subsystem, name)
    return name in SWITCHES["skip"].get(subsystem, ()) or bool(original(backend, subsystem, describe))


def _with_arguments(arguments: Dict[str, Any]) -> Dict[str, Any]:
    """Also records the script's own arguments, and the passes, which the script may have added to."""
    passes = sys.modules.get("torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass")
    managers = [getattr(passes, name) for name in _PASS_LISTS if hasattr(passes, name)]
    _record("pass", *(getattr(each, "__name__", "") for manager in managers for each in manager.passes))
    _record("min_block_size", arguments.get("min_block_size"))
    _record("require_full_compilation", bool(arguments.get("require_full_compilation")))
    in_torch = set(arguments.get("torch_executed_ops") or ())
    _record("in_torch", *map(_name_of_op, in_torch))
    _run_code()
    changed = dict(SWITCHES["arguments"])
    if "torch_executed_ops" in changed:
        changed["torch_executed_ops"] = in_torch.union(changed["torch_executed_ops"])
    return {**arguments, **changed}


def _dynamo_compile(original: Any, exported_program: Any, *args: Any, **kwargs: Any) -> Any:
    _record("tensorrt", "dynamo.compile")
    _record("compiler", "dynamo.compile")
    if _is_replaced("dynamo.compile"):
        return exported_program.module()
    return original(exported_program, *args, **_with_arguments(kwargs))


def _parse_dynamo_kwargs(original: Any, kwargs: Dict[str, Any]) -> Any:
    _record("tensorrt", "torch.compile")
    return original(_with_arguments(dict(kwargs["options"] if list(kwargs) == ["options"] else kwargs)))


def _compile_module(original: Any, graph_module: Any, *args: Any, **kwargs: Any) -> Any:
    ops = _ops_in(graph_module)
    _record("op", *dict.fromkeys(ops))
    compiled = graph_module if SWITCHES["builds_no_engine"] else original(graph_module, *args, **kwargs)
    _record("compiled", len(ops))
    return compiled


def _convert_module(original: Any, graph_module: Any, *args: Any, **kwargs: Any) -> Any:
    engine = original(graph_module, *args, **kwargs)
    _record("engine", len(_ops_in(graph_module)))
    return engine


def _construct_network(original: Any, *args: Any) -> Any:
    _record("network", "begun")
    result = original(*args)
    _record("network", "made")
    return result


def _ops_in(graph_module: Any) -> List[str]:
    names = (_name_of_op(node.target) for node in graph_module.graph.nodes if node.op == "call_function")
    return [name for name in names if name != "_operator.getitem"]


def _name_of_op(target: object) -> str:
    return target if isinstance(target, str) else str(sys.modules["torch.fx.node"]._get_qualified_name(target))


def _patch_tensorrt(_: Any) -> None:
    def module(name: str) -> Any:
        return sys.modules.get(f"torch_tensorrt.dynamo.{name}")

    _wrap(module("_compiler"), "compile", _dynamo_compile)
    _wrap(module("utils"), "parse_dynamo_kwargs", _parse_dynamo_kwargs)
    _wrap(module("_compiler"), "compile_module", _compile_module)
    _wrap(module("_compiler"), "convert_module", _convert_module)
    interpreter = getattr(module("conversion._TRTInterpreter"), "TRTInterpreter", None)
    _wrap(interpreter, "_construct_trt_network_def", _construct_network)


_PATCHES: Dict[str, Callable[[Any], None]] = {
    "torch": lambda torch: _wrap(torch, "compile", _torch_compile),
    "torch._inductor.compiler_bisector": lambda module: _wrap(
        getattr(module, "CompilerBisector", None), "disable_subsystem", _disable_subsystem
    ),
    "torch_tensorrt": _patch_tensorrt,
}


class _PatchingFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _PATCHES:
            return None
        others = (finder for finder in sys.meta_path if finder is not _PatchingFinder and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                _PATCHES[name](module)

            spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, _PatchingFinder)
