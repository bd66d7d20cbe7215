"""Locates a bug in Torch-TensorRT: in a lowering pass, or in the ops that must stay in torch."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from bisectbot.evaluation.candidate import Candidate
from bisectbot.stages.locate.switch_tester import DescribedSwitches, Switches, SwitchTester
from bisectbot.stages.locate.torch_compile import before_the_backend, first_failing_backend
from bisectbot.stages.location_finding import CompilerStage, LocationFinding, TensorRTShare, Workaround
from bisectbot.text import listing, some_of

BY_EXPORT = "dynamo.compile"
_NO_ENGINE: DescribedSwitches = "the lowered graph run in torch", Switches(builds_no_engine=True)
_WITHOUT_PASSES = """\
from torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass import (
    ATEN_POST_LOWERING_PASSES, ATEN_PRE_LOWERING_PASSES,
)
for manager in (ATEN_PRE_LOWERING_PASSES, ATEN_POST_LOWERING_PASSES):
    manager.passes = [each for each in manager.passes if each.__name__ not in {}]"""


def locate_in_tensorrt(tester: SwitchTester, baseline: Candidate, compiler: str) -> Iterator[LocationFinding]:
    """Each finding is finer than the one before, so the last one stands even if the budget runs out."""
    lowered = tester.passes_with(*_NO_ENGINE, partial(_fell_back, tester, baseline))
    if lowered or (lowered is None and _converter_raised(tester, baseline)):
        yield from _in_conversion_or_engine(tester, baseline, compiler)
        return
    # With a backend of any name, dynamo.compile returns the exported program as it is.
    by_dynamo = compiler == BY_EXPORT
    simpler = ["none"] if by_dynamo else ["none", "eager", "aot_eager"]
    failing, _, passing = first_failing_backend(tester, baseline, "tensorrt", simpler)
    if failing != "tensorrt":
        yield LocationFinding(None, failing_backend="export") if by_dynamo else before_the_backend(failing, passing)
    elif passing:
        yield from _in_lowering(tester, baseline, is_certain=lowered is False)


def _in_lowering(tester: SwitchTester, baseline: Candidate, is_certain: bool) -> Iterator[LocationFinding]:
    """Passes are searched without engines if the bug shows so, because converters depend on some of them."""

    def without(passes: Sequence[str], builds_no_engine: bool = is_certain) -> DescribedSwitches:
        description = (
            f"the pass{'es' if passes[1:] else ''} {listing(some_of(passes))} left out"
            + ", and no engine" * builds_no_engine
        )
        code = _WITHOUT_PASSES.format(json.dumps(list(passes)))
        return description, Switches(code=code, builds_no_engine=builds_no_engine)

    yield LocationFinding("lowering" if is_certain else None, failing_backend="tensorrt")
    why_pass_is_invalid = partial(_fell_back if is_certain else _left_tensorrt, tester, baseline)
    if passes := tester.fewest_that_pass(tester.names(baseline, "pass"), without, why_pass_is_invalid):
        yield (found := LocationFinding("lowering", passes=passes))
        trial = without(passes, builds_no_engine=False)
        if tester.passes_with(*trial, partial(_left_tensorrt, tester, baseline)):
            workaround = Workaround(trial[1].code, "code")
            yield replace(found, workaround=workaround, share=_share(tester, tester.candidate(*trial)))


def _converter_raised(tester: SwitchTester, baseline: Candidate) -> bool:
    networks = tester.events(baseline, "network")
    return networks.count("begun") > networks.count("made")


def _in_conversion_or_engine(tester: SwitchTester, baseline: Candidate, compiler: str) -> Iterator[LocationFinding]:
    networks = tester.events(baseline, "network")
    stage: CompilerStage = "conversion" if _converter_raised(tester, baseline) else "engine"
    stopped_while_compiling = len(tester.events(baseline, "tensorrt")) > len(tester.events(baseline, "compiled"))
    if stopped_while_compiling and len(networks) == 2 * len(tester.events(baseline, "engine")):
        stage = "conversion"  # The partitioner stopped it, outside any network.
    yield LocationFinding(stage, failing_backend="tensorrt")

    # torch_tensorrt.compile may call torch.compile, but takes keywords.
    as_options = compiler != BY_EXPORT and "torch_tensorrt" not in tester.names(baseline, "caller")
    # Otherwise an op that stays in torch may take its neighbours along, or be refused.
    base: dict[str, object] = {} if tester.names(baseline, "min_block_size") == ["1"] else {"min_block_size": 1}
    if "True" in tester.names(baseline, "require_full_compilation"):
        base["require_full_compilation"] = False
    why_pass_is_invalid = partial(_fell_back, tester, baseline)
    with_base = _with_arguments(base)
    if base and (passed := tester.passes_with(*with_base, why_pass_is_invalid)) is not False:
        if passed and (share := _share(tester, tester.candidate(*with_base))).engines:
            yield LocationFinding(stage, workaround=_workaround(as_options, base), share=share)
            return
        base.pop("min_block_size", None)

    def keeping(ops: Sequence[str]) -> DescribedSwitches:
        return _with_arguments({"torch_executed_ops": list(ops), **base})

    every_op = tester.names(tester.candidate(*_NO_ENGINE), "op")
    if not (ops := tester.fewest_that_pass(every_op, keeping, why_pass_is_invalid)):
        return
    if not (share := _share(tester, tester.candidate(*keeping(ops)))).engines:
        if every_op[1:]:
            yield LocationFinding(stage, share=share)
        else:  # The repro has just this op, so it has been alone in its engine all along.
            yield LocationFinding(stage if stopped_while_compiling else "conversion", ops=ops, share=share)
        return
    arguments = {"torch_executed_ops": sorted({*ops, *tester.names(baseline, "in_torch")}), **base}
    found = LocationFinding(stage, ops=ops, workaround=_workaround(as_options, arguments), share=share)
    yield found
    # A wrong result is the converter's doing unless it takes other ops in the same engine.
    others = [op for op in every_op if op not in ops]
    if not stopped_while_compiling and len(ops) == 1:
        alone = Switches(arguments={**base, "torch_executed_ops": others, "min_block_size": 1})
        if (passed := tester.passes_with(f"only {ops[0]} in TensorRT", alone, why_pass_is_invalid)) is not None:
            yield replace(found, stage="engine" if passed else "conversion", fails_alone=not passed)


def _with_arguments(arguments: Mapping[str, object]) -> DescribedSwitches:
    ops = arguments.get("torch_executed_ops")
    words = [f"{listing(some_of(ops))} in torch"] if isinstance(ops, list) else []
    words += [f"{name}={value}" for name, value in arguments.items() if name != "torch_executed_ops"]
    return ", ".join(words), Switches(arguments=arguments)


def _workaround(as_options: bool, arguments: Mapping[str, object]) -> Workaround:
    values = {
        name: "{" + ", ".join(map(json.dumps, value)) + "}" if isinstance(value, list) else repr(value)
        for name, value in arguments.items()
    }
    if as_options:
        options = ", ".join(f'"{name}": {value}' for name, value in values.items())
        return Workaround(f"options={{{options}}}", "options")
    return Workaround(", ".join(f"{name}={value}" for name, value in values.items()), "arguments")


def _share(tester: SwitchTester, candidate: Candidate) -> TensorRTShare:
    engines, graphs = (
        [int(n) for n in tester.events(candidate, kind) if n.isdecimal()] for kind in ("engine", "compiled")
    )
    return TensorRTShare(sum(engines), sum(graphs), len(engines))


def _fell_back(tester: SwitchTester, baseline: Candidate, candidate: Candidate) -> str:
    """Under `torch.compile`, a graph that cannot be compiled runs in torch, with only a warning."""

    def uncompiled(each: Candidate) -> int:
        return len(tester.events(each, "tensorrt")) - len(tester.events(each, "compiled"))

    # If the baseline compiled no graph, the one that it left is the bug.
    allowed = uncompiled(baseline) if tester.events(baseline, "compiled") else 0
    return "passed only because a graph fell back to torch" if uncompiled(candidate) > allowed else ""


def _left_tensorrt(tester: SwitchTester, baseline: Candidate, candidate: Candidate) -> str:
    return _fell_back(tester, baseline, candidate) or (
        "" if _share(tester, candidate).engines else "passed with no engine"
    )
