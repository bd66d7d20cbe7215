"""Locates a bug in `torch.compile`: the first stage that shows it, and then the pass, decomposition or lowering."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bisectbot.evaluation.candidate import Candidate
from bisectbot.stages.locate.switch_tester import DescribedSwitches, Switches, SwitchTester
from bisectbot.stages.location_finding import CompilerStage, LocationFinding, Workaround
from bisectbot.text import listing, some_of

WITH_DECOMPOSITIONS = "aot_eager_decomp_partition"
# Each backend adds to the one before it.
STAGES: Mapping[str, CompilerStage] = {
    "none": "eager",
    "eager": "dynamo",
    "aot_eager": "aot",
    WITH_DECOMPOSITIONS: "aot",
    "inductor": "inductor",
}
_PASSES = ("pre_grad_passes", "joint_graph_passes", "post_grad_passes", "cudagraphs")
_DISABLED_PASSES = "torch._inductor.config.disabled_passes"
_IMPORT_OPS = "from torch import ops as torch_ops"
# Unlike a setting, a lowering or a decomposition is no part of a cache key.
_NO_CACHE = "torch._inductor.config.force_disable_caches = True  # Or delete Inductor's cache once."
# The switches of torch's own bisector, and the one that removes all of Inductor's pattern matching.
_SETTINGS = {
    "torch._functorch.config.cse": "False",
    "torch._inductor.config.pattern_matcher": "False",
    "torch._inductor.config.fallback_random": "True",
    "torch._inductor.config.emulate_precision_casts": "True",
    "torch._inductor.config.layout_optimization": "False",
    "torch._inductor.config.comprehensive_padding": "False",
}


def first_failing_backend(
    tester: SwitchTester, baseline: Candidate, own: str, simpler: Sequence[str]
) -> tuple[str, Candidate, str | None]:
    """The simplest backend that shows the bug, its candidate, and the one below it that passes, if any."""
    tester.start_together([_with_backend(backend) for backend in simpler])
    failing = own, baseline
    for backend in reversed(simpler):
        if passed := tester.passes_with(*_with_backend(backend)):
            return *failing, backend
        if passed is False:
            failing = backend, tester.candidate(*_with_backend(backend))
    return *failing, None


def before_the_backend(failing: str, passing: str | None) -> LocationFinding:
    """The answer as far as backends alone give one. A backend of the script's own is none of the stages."""
    stage = STAGES.get(failing) if passing or failing == "none" else None
    workaround = Workaround(f'backend="{passing}"', "backend") if passing not in (None, "none") else None
    return LocationFinding(stage, workaround=workaround, failing_backend=failing, passing_backend=passing)


def locate_in_torch_compile(
    tester: SwitchTester, baseline: Candidate, own: str, good_settings: Mapping[str, str]
) -> Iterator[LocationFinding]:
    """Each finding is finer than the one before, so the last one stands even if the budget runs out."""
    order = list(STAGES)
    simpler = order[: order.index(own) if own in order else -1]
    failing, candidate, passing = first_failing_backend(tester, baseline, own, simpler)
    yield (found := before_the_backend(failing, passing))
    if failing == "none":
        return
    current = settings_of(tester, baseline)
    if failing == "inductor" and (ops := _skipping(tester, candidate, ["lowerings"])):
        yield (found := replace(found, ops=ops, kind_of_ops="lowering"))
        lines = [f"lowering.lowerings[torch_ops.{op}] = lowering.fallback_handler(torch_ops.{op})" for op in ops]
        yield (
            found := _with_code(
                tester, found, [*_setting([_NO_CACHE]), _IMPORT_OPS, "from torch._inductor import lowering", *lines]
            )
        )
    elif failing == "inductor" and (passes := _skipping(tester, candidate, _PASSES)):
        yield (found := replace(found, passes=passes))
        if _DISABLED_PASSES in current:
            yield (found := _with_code(tester, found, _setting([f'{_DISABLED_PASSES} = "{",".join(passes)}"'])))
    elif failing == WITH_DECOMPOSITIONS and (ops := _skipping(tester, candidate, ["decomposition"], failing)):
        yield (found := replace(found, ops=ops, kind_of_ops="decomposition"))
        lines = [f"decomposition.decompositions.pop(torch_ops.{op}, None)" for op in ops]
        yield (
            found := _with_code(
                tester,
                found,
                [*_setting([_NO_CACHE]), _IMPORT_OPS, "from torch._inductor import decomposition", *lines],
            )
        )

    has_code = found.workaround and found.workaround.kind == "code"
    may_help = not has_code and failing in ("inductor", WITH_DECOMPOSITIONS, "aot_eager")
    for wanted in (_undoing(good_settings, current), _SETTINGS if may_help else {}):
        lines = [f"{name} = {value}" for name, value in wanted.items() if current.get(name, value) != value]
        if settings := tester.fewest_that_pass(lines, _with_settings):
            yield replace(found, settings=settings, workaround=Workaround("\n".join(_setting(settings)), "code"))
            return


def settings_of(tester: SwitchTester, candidate: Candidate) -> dict[str, str]:
    return {name: value for line in tester.names(candidate, "setting") for name, _, value in [line.partition(" = ")]}


def _undoing(good: Mapping[str, str], bad: Mapping[str, str]) -> dict[str, str]:
    """The good build's settings. A switch that it does not have yet was, in effect, off."""
    new_switches = {name: "False" for name, value in bad.items() if good and name not in good and value == "True"}
    return {**good, **new_switches}


def _skipping(tester: SwitchTester, candidate: Candidate, subsystems: Sequence[str], backend: str = "") -> list[str]:
    """The fewest of these subsystems' passes or ops without which the repro passes."""

    def trial(names: Sequence[str]) -> DescribedSwitches:
        what = {"lowerings": "the lowering of", "decomposition": "the decomposition of"}.get(
            subsystems[0], "the passes" if names[1:] else "the pass"
        )
        switches = Switches(backend, skip=dict.fromkeys(subsystems, names))
        return f"{what} {listing(some_of(names))} left out", switches

    names = dict.fromkeys(name for subsystem in subsystems for name in tester.names(candidate, subsystem))
    return tester.fewest_that_pass(list(names), trial)


def _with_backend(backend: str) -> DescribedSwitches:
    return "nothing compiled" if backend == "none" else f'backend="{backend}"', Switches(backend)


def _with_settings(lines: Sequence[str]) -> DescribedSwitches:
    return listing(some_of(lines)), Switches(code="\n".join(_setting(lines)))


def _with_code(tester: SwitchTester, found: LocationFinding, lines: Sequence[str]) -> LocationFinding:
    """The code becomes the workaround only if the unchanged script passes with it."""
    code = "\n".join(lines)
    passes = tester.passes_with("the same as code to paste", Switches(code=code))
    return replace(found, workaround=Workaround(code, "code")) if passes else found


def _setting(lines: Sequence[str]) -> list[str]:
    """No line binds the name `torch`, since that would break a function that the code is pasted into."""
    parts = [line.removeprefix("torch._").partition(".config.") for line in lines]
    imports = sorted({f"from torch._{module} import config as {module}_config" for module, _, _ in parts})
    return [*imports, *(f"{module}_config.{assignment}" for module, _, assignment in parts)]
