"""Finds out which compiler the repro uses, and has the bug located there."""

from collections.abc import Iterator
from dataclasses import replace

from bisectbot.evaluation.candidate import Candidate
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.search.candidate_order import Position
from bisectbot.search.outcome import Ending, Outcome, OutOfBudget
from bisectbot.search.search import Search
from bisectbot.stages.builds import IndexTester, Listed
from bisectbot.stages.locate.switch_tester import ONLY_RECORD, Switches, SwitchTester
from bisectbot.stages.locate.tensorrt import BY_EXPORT, locate_in_tensorrt
from bisectbot.stages.locate.torch_compile import STAGES, locate_in_torch_compile, settings_of
from bisectbot.stages.location_finding import LocationFinding, SwitchRun

_RECORDING = "nothing switched off"


def reproduce_and_locate(evaluator: Evaluator, build: Candidate) -> LocationFinding | Ending:
    """The bug is first confirmed as at a search's bad end. If that fails, this says how."""
    search = Search([Position()], IndexTester(Listed({0: build}), evaluator), evaluator.steady)
    try:
        if result := search.check_ends(None, 0):
            return result.ending
        evaluator.tester.rule_out_slowness(build)
    except OutOfBudget:
        return Ending.OUT_OF_BUDGET
    return locate(evaluator, build) if evaluator.tester.tallies()[build].fails else Ending.NOT_REPRODUCED


def locate(evaluator: Evaluator, failing: Candidate, passing: Candidate | None = None) -> LocationFinding:
    """`failing` has shown the bug. `passing` is the build before a regression, whose settings are worth trying."""
    tester, found = SwitchTester(evaluator, failing.installed), LocationFinding(None)
    try:
        for finer in _findings(tester, failing, passing):
            found = finer
    except OutOfBudget:
        found = replace(found, cut_short=True)
    return replace(found, build=failing.installed.label, tried=tester.tried, compiler=tester.compiler)


def _findings(tester: SwitchTester, baseline: Candidate, passing: Candidate | None) -> Iterator[LocationFinding]:
    if ONLY_RECORD.applied_to(tester.build.environment).key == tester.build.environment.key:
        tester.tried.append(SwitchRun(_RECORDING, Outcome.FAIL, ""))
    elif tester.passes_with(_RECORDING, ONLY_RECORD) is False:
        baseline = tester.candidate(_RECORDING, ONLY_RECORD)
    else:
        return
    if not (compilers := tester.names(baseline, "compiler")):
        yield LocationFinding(None, compiles=False)
        return
    if compilers[1:]:
        without = {name: (f"nothing compiled by {name}", Switches("none", only_for=name)) for name in compilers}
        tester.compiler = next((name for name in compilers if tester.passes_with(*without[name])), "")
    # If no single one has the bug, all are switched together, starting from the one with the most stages.
    order = list(STAGES)
    compiler = tester.compiler or max(compilers, key=lambda name: order.index(name) if name in order else len(order))
    if tester.names(baseline, "tensorrt") and (not tester.compiler or "tensorrt" in compiler or compiler == BY_EXPORT):
        yield from locate_in_tensorrt(tester, baseline, compiler)
    else:
        good_settings = {}
        if passing:
            at_good = SwitchTester(tester.evaluator, passing.installed)
            tester.evaluator.experiment.run_once(recorded := at_good.candidate(_RECORDING, ONLY_RECORD))
            good_settings = settings_of(at_good, recorded)
        yield from locate_in_torch_compile(tester, baseline, compiler, good_settings)
