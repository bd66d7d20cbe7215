"""`bisectbot check`: does the repro pass at these points?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bisectbot.errors import machine_faults
from bisectbot.job.bench import BuildBench
from bisectbot.job.commons import Commons, borrowed
from bisectbot.job.plan import Plan
from bisectbot.job.request import read_request
from bisectbot.job.trials import open_workshop
from bisectbot.probe import wants
from bisectbot.probe.outcome import value_of
from bisectbot.progress import Listener
from bisectbot.search.evidence import Outcome
from bisectbot.search.hunt import Hunt
from bisectbot.timeline.points import parse_point

_PASSES = 3


@dataclass(frozen=True)
class Checked:
    point: str
    version: str
    outcome: Outcome
    runs: int
    detail: str
    packages: Mapping[str, str]
    output: str
    """The end of the last run's output."""
    loaded: bool
    """The build could be installed, and the stack imports."""
    tests: Mapping[str, Outcome] = field(default_factory=dict)
    """Under pytest, each test's outcome."""


@dataclass(frozen=True)
class Check:
    package: str
    points: tuple[Checked, ...]
    notes: tuple[str, ...]
    logs: str


def run_check(
    repro: str, at: Sequence[str], given: Mapping[str, object], listener: Listener, shared: Commons | None = None
) -> Check:
    with machine_faults(), borrowed(shared) as commons:
        request = read_request(repro, {**given, "scan": False})
        points = list(map(parse_point, at))
        plan = Plan(request, listener, commons)
        chosen = [plan.at(point, earlier=True) for point in points]
        pairer = plan.pairer(chosen, chosen, at)
        with open_workshop(plan, pairer) as workshop:
            bench = BuildBench(plan, pairer, workshop, listener)
            # Two points may be one build in two variants, so each is a candidate of its own.
            trials = (bench.prepare(build, point.variant) for build, point in zip(chosen, points, strict=True))
            checked = tuple(_check(bench, text, bench.add(trial)) for text, trial in zip(at, trials, strict=True))
            notes = dict.fromkeys([*plan.notes, *(note for trial in bench.trials.values() for note in trial.notes)])
            return Check(plan.stack.lead, checked, tuple(notes), str(workshop.lab.log.folder))


def _check(bench: BuildBench, point: str, candidate: int) -> Checked:
    outcome = Hunt(bench.plan.candidates, bench, bench.plan.options.steady).settle(candidate, _PASSES)
    trial = bench.trials[candidate]
    last = trial.runs[-1] if trial.runs else None
    detail = bench.describe(candidate, last)
    if last and wants.lacks_gpu(last):
        outcome, detail = Outcome.SKIP, f"needs a GPU: {detail}"
    elif last and bench.plan.options.metric and (value := value_of(last)) is not None:
        detail = f"metric {value:g} {detail}".strip()
    pins = trial.lock.pins.values() if trial.lock else ()
    packages = bench.workshop.inherited_versions | {pin.name: pin.version for pin in pins}
    return Checked(
        point, trial.version, outcome, len(trial.runs), detail, packages, last.tail if last else "", trial.loaded
    )
