"""A miniature torch.compile and Torch-TensorRT, with the real ones' names for what `locate` patches.

A model is a list of op names. Running it gives the steps that it went through, such as `lower relu`, and a repro asserts
on those. So any step, or any set of them, can be the bug.
"""

from tests.world.wheels import Dist

TORCH = """
import sys, types
class OpOverload(str):
    pass
class _Namespace:
    def __getattr__(self, name):
        return types.SimpleNamespace(default=OpOverload(f"aten.{name}.default"))
ops = types.SimpleNamespace(aten=_Namespace())

def is_off(backend, subsystem, thing):
    try:
        from torch._inductor.compiler_bisector import CompilerBisector
    except ImportError:
        return False
    return CompilerBisector.disable_subsystem(backend, subsystem, lambda: str(thing))

def compile(model, *, backend="inductor", options=None, disable=False):
    from torch._inductor import config, decomposition, lowering
    def run():
        steps, targets = {"eager"}, [getattr(ops.aten, name).default for name in model]
        if disable:
            return steps
        steps |= {"dynamo"} if backend == "eager" else {"dynamo", "aot"}
        if backend == "tensorrt":
            return steps | sys.modules["torch_tensorrt"].backend(model, options=options or {})
        if backend in ("inductor", "aot_eager_decomp_partition"):
            for op in targets:
                if op in decomposition.decompositions and not is_off("aot_eager_decomp_partition", "decomposition", op):
                    steps.add(f"decompose {op.split('.')[1]}")
        if backend == "inductor":
            steps |= {f"setting {name}" for name in config._config if getattr(config, name)}
            steps |= {name for name in ("fuse", "reorder") if not is_off("inductor", "post_grad_passes", name)}
            for op in targets:
                if op not in lowering.lowerings and not is_off("inductor", "lowerings", op):
                    steps.add(f"lower {op.split('.')[1]}")
        return steps
    return run
"""
BISECTOR = """
class CompilerBisector:
    @classmethod
    def disable_subsystem(cls, backend, subsystem, debug_info=None):
        return False
"""
TENSORRT = """
from torch_tensorrt import dynamo
from torch_tensorrt.dynamo._compiler import compile_module, lower
from torch_tensorrt.dynamo.utils import parse_dynamo_kwargs
def backend(model, **kwargs):
    settings = parse_dynamo_kwargs(kwargs)
    try:
        return compile_module(lower(model), settings)()
    except RuntimeError:
        return set()
"""
COMPILER = """
import itertools, types
from torch_tensorrt.dynamo.conversion._TRTInterpreter import TRTInterpreter
from torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass import ATEN_POST_LOWERING_PASSES

class GraphModule:
    def __init__(self, ops, steps=()):
        self.ops, self.steps = ops, set(steps)
        nodes = [types.SimpleNamespace(op="call_function", target=f"torch.ops.aten.{op}.default") for op in ops]
        self.graph = types.SimpleNamespace(nodes=nodes)
    def __call__(self):
        return self.steps
    def module(self):
        return self

def lower(ops):
    return GraphModule(ops, [each() for each in ATEN_POST_LOWERING_PASSES.passes])

def compile(exported_program, **settings):
    return compile_module(lower(exported_program.ops), settings)

def convert_module(gm, lowered):
    TRTInterpreter(gm.ops, lowered)._construct_trt_network_def()
    return {"engine", *(f"convert {op}" for op in gm.ops), *map("+".join, zip(gm.ops, gm.ops[1:]))}

def compile_module(gm, settings):
    in_torch, steps = settings.get("torch_executed_ops", ()), set(gm.steps)
    assert not (in_torch and settings.get("require_full_compilation")), "not fully supported"
    for stays, block in itertools.groupby(gm.ops, lambda op: f"torch.ops.aten.{op}.default" in in_torch):
        if not stays and len(block := list(block)) >= settings.get("min_block_size", 5):
            steps |= convert_module(GraphModule(block), gm.steps)
    return GraphModule(gm.ops, steps)
"""
INTERPRETER = """
class TRTInterpreter:
    def __init__(self, ops, lowered):
        self.ops, self.lowered = ops, lowered
    def _construct_trt_network_def(self):
        if "broken" in self.ops or "required" not in self.lowered:
            raise RuntimeError("cannot convert")
"""
PASSES = """
import types
def required(): return "required"
def fold(): return "fold"
def prune(): return "prune"
ATEN_PRE_LOWERING_PASSES = types.SimpleNamespace(passes=[])
ATEN_POST_LOWERING_PASSES = types.SimpleNamespace(passes=[required, fold, prune])
"""


def _config(**settings):
    return f"_config = {settings!r}\nglobals().update(_config)"


def torch(version, has_bisector=True, **settings):
    files = {
        "torch/__init__.py": TORCH,
        "torch/_dynamo/config.py": _config(),
        "torch/_functorch/config.py": _config(),
        "torch/_inductor/config.py": _config(**settings),
        "torch/_inductor/decomposition.py": "decompositions = {'aten.gelu.default': 1, 'aten.silu.default': 1}",
        "torch/_inductor/lowering.py": "lowerings = {}\nfallback_handler = str",
    }
    return Dist("torch", version, files | ({"torch/_inductor/compiler_bisector.py": BISECTOR} if has_bisector else {}))


def torch_tensorrt(version):
    files = {
        "__init__.py": TENSORRT,
        "dynamo/__init__.py": "from torch_tensorrt.dynamo._compiler import GraphModule as export, compile",
        "dynamo/_compiler.py": COMPILER,
        "dynamo/utils.py": "def parse_dynamo_kwargs(kwargs):\n    return kwargs.get('options', kwargs)",
        "dynamo/conversion/_TRTInterpreter.py": INTERPRETER,
        "dynamo/lowering/passes/_aten_lowering_pass.py": PASSES,
    }
    return Dist("torch-tensorrt", version, {f"torch_tensorrt/{name}": text for name, text in files.items()}, ["torch"])
