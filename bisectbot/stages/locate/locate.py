"""Finds out which compiler the repro uses, and has the bug located there."""

from collections.abc import Iterator
from dataclasses import replace

from bisectbot.search.outcome import Outcome, OutOfBudget
from bisectbot.stages.candidate import Candidate
from bisectbot.stages.evaluator import Evaluator
from bisectbot.stages.locate.experiments import ONLY_RECORD, SwitchExperiments
from bisectbot.stages.locate.tensorrt import locate_in_tensorrt
from bisectbot.stages.locate.torch_compile import locate_in_torch_compile, settings_of
from bisectbot.stages.location_finding import LocationFinding, SwitchRun

_RECORDING = "its compiler recorded"


def locate(evaluator: Evaluator, failing: Candidate, passing: Candidate | None = None) -> LocationFinding:
    """`failing` has shown the bug. `passing` is the build before a regression, whose settings are worth trying."""
    runs, found = SwitchExperiments(evaluator, failing.installed), LocationFinding(None)
    try:
        for finer in _findings(runs, failing, passing):
            found = finer
    except OutOfBudget:
        found = replace(found, cut_short=True)
    return replace(found, build=failing.installed.label, tried=runs.tried)


def _findings(runs: SwitchExperiments, baseline: Candidate, passing: Candidate | None) -> Iterator[LocationFinding]:
    if ONLY_RECORD.applied_to(runs.build.environment).key == runs.build.environment.key:
        runs.tried.append(SwitchRun("the script as it is", Outcome.FAIL, ""))
    elif runs.cures(_RECORDING, ONLY_RECORD) is False:
        baseline = runs.candidate(_RECORDING, ONLY_RECORD)
    else:
        return
    if runs.names(baseline, "tensorrt"):
        yield from locate_in_tensorrt(runs, baseline)
    elif runs.names(baseline, "backend"):
        good_settings = {}
        if passing:
            at_good = SwitchExperiments(runs.evaluator, passing.installed)
            runs.evaluator.experiment.run_once(recorded := at_good.candidate(_RECORDING, ONLY_RECORD))
            good_settings = settings_of(at_good, recorded)
        yield from locate_in_torch_compile(runs, baseline, good_settings)
    else:
        yield LocationFinding(None, compiles=False)
