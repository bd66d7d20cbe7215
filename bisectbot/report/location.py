"""Words where in the compiler a bug goes away, and the workaround."""

from collections.abc import Iterator

from bisectbot.report import records
from bisectbot.report.render import Section
from bisectbot.search.outcome import Ending
from bisectbot.stages.location_finding import LocationFinding
from bisectbot.text import count, listing, quote

_STAGES = {
    "dynamo": "The bug first shows in Dynamo.",
    "aot": "The bug first shows in AOTAutograd.",
    "inductor": "The bug first shows in Inductor.",
    "eager": "The failure also shows with nothing compiled.",
    "lowering": "The bug first shows in Torch-TensorRT's lowering.",
    "conversion": "The bug first shows in Torch-TensorRT's conversion.",
    "engine": "The bug first shows in the TensorRT engine.",
}
_USES = {
    "backend": "Give this to torch.compile, in place of any backend, mode and options",
    "code": "Run this just before the first call of the compiler",
    "arguments": "Give these to Torch-TensorRT's compile, in place of any arguments of the same name",
    "options": "Merge this into the options of torch.compile",
}


def assemble_location(found: LocationFinding) -> records.Location:
    return records.Location(
        stage=found.stage,
        passes=tuple(found.passes),
        ops=tuple(found.ops),
        workaround=found.workaround.text if found.workaround else None,
        workaround_use=_USES[found.workaround.kind] if found.workaround else None,
        settings=tuple(found.settings),
        version=found.build,
        summary=" ".join(_summary(found)),
        notes=tuple(_notes(found)),
        tried=tuple(records.Switch(run.description, run.outcome, run.detail) for run in found.tried),
    )


def no_location(ending: Ending, version: str, name: str, runs: int, detail: str) -> records.Location:
    """For a build on which the bug was not confirmed."""
    summaries = {
        Ending.NOT_REPRODUCED: f"Not reproduced: {name} passed {count(runs, 'run')}, so there is nothing to locate.",
        Ending.FAILED_ONLY_ONCE: f"No answer: {name} failed only once in {runs} runs.",
        Ending.OUT_OF_BUDGET: f"No answer: the budget ran out before the bug was confirmed on {name}.",
    }
    summary = summaries.get(ending, f"No answer: {name} cannot be tested: {quote(detail)}.")
    return records.Location(None, version=version, summary=summary)


def location_sections(location: records.Location) -> Iterator[Section]:
    if location.workaround:
        yield Section("A workaround that passed", [f"# {location.workaround_use}:", *location.workaround.split("\n")])
    if location.tried:
        rows = [(switch.description, switch.outcome, switch.detail) for switch in location.tried]
        title = f"What was tried on {location.version}"
        yield Section(title, table=[("with", "outcome", ""), *rows], folded=bool(location.ops or location.passes))


def _summary(found: LocationFinding) -> Iterator[str]:
    if not found.compiles:
        yield "Not located: the repro called neither torch.compile nor Torch-TensorRT's compiler before it failed."
    elif found.stage:
        yield _STAGES[found.stage]
    elif found.failing_backend == "export":
        yield "Not located: the failure also shows when the exported program runs without Torch-TensorRT."
    elif found.passing_backend:
        yield f"Not located: the bug needs the backend {quote(found.failing_backend)}, which cannot be looked into."
    else:
        yield f"Not located: {'the budget ran out' if found.cut_short else 'no switch showed where the bug is'}."
    if conditions := list(_conditions(found)):
        yield f"It goes away when {', and also when '.join(conditions)}."


def _conditions(found: LocationFinding) -> Iterator[str]:
    if found.ops:
        ops, several = listing(map(quote, found.ops)), len(found.ops) > 1
        if found.kind_of_ops == "lowering":
            yield f"{ops} {'fall' if several else 'falls'} back to ATen"
        elif found.kind_of_ops == "decomposition":
            yield f"{ops} {'are' if several else 'is'} not decomposed"
        else:
            yield f"{ops} {'stay' if several else 'stays'} in torch"
    if found.passes:
        passes = listing(map(quote, found.passes))
        yield f"the passes {passes} are left out" if found.passes[1:] else f"the pass {passes} is left out"
    if found.settings:
        yield listing(map(quote, found.settings))
    if found.share and found.workaround and not found.ops and not found.passes:
        yield f"it is compiled with {quote(found.workaround.text)}"


def _notes(found: LocationFinding) -> Iterator[str]:
    if found.compiler:
        yield f"The repro uses several compilers. This is about {quote(found.compiler)}."
    if found.stage == "eager" or found.failing_backend == "export":
        yield "So the compiler is not at fault, unless the repro checks that something was compiled."
    if (share := found.share) and share.engines:
        ops, engines = count(share.ops, "op"), count(share.engines, "engine")
        yield f"With the workaround, TensorRT still runs {share.in_tensorrt} of {ops}, in {engines}."
    elif share:
        yield "The repro passes only when no op at all runs in TensorRT. That is no workaround."
    if found.fails_alone:
        yield "It also shows with that op alone in an engine. That points at its converter or its TensorRT kernel."
    elif found.fails_alone is False:
        yield "It does not show with that op alone in an engine, so it may come from a fusion with other ops."
    is_coarse = not (found.ops or found.passes or found.settings or found.share or found.cut_short)
    if is_coarse and found.stage not in (None, "eager"):
        yield "No finer switch that this build offers removed it."
    if found.workaround and found.workaround.kind == "backend":
        yield "The workaround gives up the compiler's later stages, and their speed."
    if (found.ops or found.passes) and not (found.workaround or found.share or found.cut_short):
        yield "No workaround is given, since the repro did not pass with that as a change to the script."
    if found.cut_short:
        yield "The budget ran out while locating. The same command with a larger --max-runs or --max-time goes on."
