"""Locates a bug in Torch-TensorRT: in a lowering pass, or in the ops that must stay in torch."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from bisectbot.stages.candidate import Candidate
from bisectbot.stages.locate.experiments import Switches, SwitchExperiments, Trial
from bisectbot.stages.locate.torch_compile import before_the_backend, first_failing_backend
from bisectbot.stages.location_finding import LocationFinding, Stage, TensorRTShare, Workaround
from bisectbot.text import listing, some_of

_NO_ENGINE: Trial = "the lowered graph run in torch", Switches(builds_no_engine=True)
_WITHOUT_PASSES = """\
from torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass import (
    ATEN_POST_LOWERING_PASSES, ATEN_PRE_LOWERING_PASSES,
)
for manager in (ATEN_PRE_LOWERING_PASSES, ATEN_POST_LOWERING_PASSES):
    manager.passes = [each for each in manager.passes if each.__name__ not in {}]"""


def locate_in_tensorrt(runs: SwitchExperiments, baseline: Candidate) -> Iterator[LocationFinding]:
    """Each finding is finer than the one before, so the last one stands even if the budget runs out."""
    lowered = runs.cures(*_NO_ENGINE, partial(_fell_back, runs, baseline))
    if lowered:
        yield from _in_conversion_or_engine(runs, baseline)
        return
    # With a backend of any name, dynamo.compile returns the exported program as it is.
    by_dynamo = "torch.compile" not in runs.names(baseline, "tensorrt")
    simpler = ["none"] if by_dynamo else ["none", "eager", "aot_eager"]
    failing, _, passing = first_failing_backend(runs, baseline, "tensorrt", simpler)
    if failing != "tensorrt":
        yield LocationFinding(None, failing_backend="export") if by_dynamo else before_the_backend(failing, passing)
    elif passing:
        yield from _in_lowering(runs, baseline, is_certain=lowered is False)


def _in_lowering(runs: SwitchExperiments, baseline: Candidate, is_certain: bool) -> Iterator[LocationFinding]:
    """Passes are searched without engines if the bug shows so, because converters depend on some of them."""

    def without(passes: Sequence[str], builds_no_engine: bool = is_certain) -> Trial:
        description = f"the pass {listing(some_of(passes))} left out" + ", and no engine" * builds_no_engine
        code = _WITHOUT_PASSES.format(json.dumps(list(passes)))
        return description, Switches(code=code, builds_no_engine=builds_no_engine)

    yield LocationFinding("lowering" if is_certain else None, failing_backend="tensorrt")
    spoiled = partial(_fell_back if is_certain else _left_tensorrt, runs, baseline)
    if passes := runs.smallest_cure(runs.names(baseline, "pass"), without, spoiled):
        yield (found := LocationFinding("lowering", passes=passes))
        trial = without(passes, builds_no_engine=False)
        if runs.cures(*trial, partial(_left_tensorrt, runs, baseline)):
            workaround = Workaround(trial[1].code, "code")
            yield replace(found, workaround=workaround, share=_share(runs, runs.candidate(*trial)))


def _in_conversion_or_engine(runs: SwitchExperiments, baseline: Candidate) -> Iterator[LocationFinding]:
    networks = runs.events(baseline, "network")
    stage: Stage = "conversion" if len(networks) % 2 else "engine"
    stopped_while_compiling = len(runs.events(baseline, "tensorrt")) > len(runs.events(baseline, "compiled"))
    if stopped_while_compiling and len(networks) == 2 * len(runs.events(baseline, "engine")):
        stage = "conversion"  # The partitioner stopped it, outside any network.
    yield LocationFinding(stage, failing_backend="tensorrt")

    # Otherwise an op that stays in torch may take its neighbours along, or be refused.
    base: dict[str, object] = {} if runs.names(baseline, "min_block_size") == ["1"] else {"min_block_size": 1}
    if "True" in runs.names(baseline, "require_full_compilation"):
        base["require_full_compilation"] = False
    spoiled = partial(_fell_back, runs, baseline)
    with_base = _with_arguments(base)
    if base and (cured := runs.cures(*with_base, spoiled)) is not False:
        if cured and (share := _share(runs, runs.candidate(*with_base))).engines:
            yield LocationFinding(stage, workaround=_workaround(runs, baseline, base), share=share)
            return
        base.pop("min_block_size", None)

    def keeping(ops: Sequence[str]) -> Trial:
        return _with_arguments({"torch_executed_ops": list(ops), **base})

    every_op = runs.names(runs.candidate(*_NO_ENGINE), "op")
    if not (ops := runs.smallest_cure(every_op, keeping, spoiled)):
        return
    if not (share := _share(runs, runs.candidate(*keeping(ops)))).engines:
        yield LocationFinding(stage, share=share, failing_backend="tensorrt")
        return
    arguments = {"torch_executed_ops": sorted({*ops, *runs.names(baseline, "in_torch")}), **base}
    found = LocationFinding(stage, ops=ops, workaround=_workaround(runs, baseline, arguments), share=share)
    yield found
    # A wrong result is the converter's doing unless it takes other ops in the same engine.
    others = [op for op in every_op if op not in ops]
    if not stopped_while_compiling and len(ops) == 1:
        alone = Switches(arguments={**base, "torch_executed_ops": others, "min_block_size": 1})
        if (cured := runs.cures(f"only {ops[0]} in TensorRT", alone, spoiled)) is not None:
            yield replace(found, stage="engine" if cured else "conversion", fails_alone=not cured)


def _with_arguments(arguments: Mapping[str, object]) -> Trial:
    ops = arguments.get("torch_executed_ops")
    words = [f"{listing(some_of(ops))} in torch"] if isinstance(ops, list) else []
    words += [f"{name}={value}" for name, value in arguments.items() if name != "torch_executed_ops"]
    return ", ".join(words), Switches(arguments=arguments)


def _workaround(runs: SwitchExperiments, baseline: Candidate, arguments: Mapping[str, object]) -> Workaround:
    values = {
        name: "{" + ", ".join(map(json.dumps, value)) + "}" if isinstance(value, list) else repr(value)
        for name, value in arguments.items()
    }
    if "torch.compile" in runs.names(baseline, "tensorrt"):
        options = ", ".join(f'"{name}": {value}' for name, value in values.items())
        return Workaround(f"options={{{options}}}", "options")
    return Workaround(", ".join(f"{name}={value}" for name, value in values.items()), "arguments")


def _share(runs: SwitchExperiments, candidate: Candidate) -> TensorRTShare:
    engines, graphs = (
        [int(n) for n in runs.events(candidate, kind) if n.isdecimal()] for kind in ("engine", "compiled")
    )
    return TensorRTShare(sum(engines), sum(graphs), len(engines))


def _fell_back(runs: SwitchExperiments, baseline: Candidate, candidate: Candidate) -> str:
    """Under `torch.compile`, a graph that cannot be compiled runs in torch, with only a warning."""

    def uncompiled(each: Candidate) -> int:
        return len(runs.events(each, "tensorrt")) - len(runs.events(each, "compiled"))

    # If the baseline compiled no graph, the one that it left is the bug.
    allowed = uncompiled(baseline) if runs.events(baseline, "compiled") else 0
    return "passed only because a graph fell back to torch" if uncompiled(candidate) > allowed else ""


def _left_tensorrt(runs: SwitchExperiments, baseline: Candidate, candidate: Candidate) -> str:
    return _fell_back(runs, baseline, candidate) or ("" if _share(runs, candidate).engines else "passed with no engine")
