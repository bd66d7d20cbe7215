"""`bisectbot run`: from a repro and two points to a result."""

import os
from collections.abc import Mapping
from dataclasses import replace

from bisectbot.errors import InputError, MachineError, machine_faults
from bisectbot.job.bench import BuildBench
from bisectbot.job.boundary import Boundary
from bisectbot.job.commons import Commons, borrowed
from bisectbot.job.conclusion import Conclusion
from bisectbot.job.gauge import BuildGauge
from bisectbot.job.plan import Plan
from bisectbot.job.request import read_request
from bisectbot.job.trail import Trail
from bisectbot.job.trials import open_workshop
from bisectbot.job.writeup import write_up
from bisectbot.probe import wants
from bisectbot.progress import Listener
from bisectbot.report.result import Result
from bisectbot.search.evidence import OutOfBudget
from bisectbot.search.finding import Ending, Finding
from bisectbot.search.hunt import Hunt
from bisectbot.search.line import line_between, listed
from bisectbot.search.metric import MetricBench
from bisectbot.search.posterior import CONFIDENCE
from bisectbot.search.scan import scan
from bisectbot.words import quote

# With no good end, the Python and the CUDA variant are chosen to suit this many builds before the bad one.
_LOOK_BACK = 16


def run_bisection(
    repro: str | os.PathLike[str], given: Mapping[str, object], listener: Listener, shared: Commons | None = None
) -> Result:
    with machine_faults(), borrowed(shared) as commons:
        request = read_request(repro, given)
        options = request.options
        if not options.good and (options.scan or options.metric):
            raise InputError(f"--{'scan' if options.scan else 'metric'} needs both ends: add --good.")
        if options.scan and options.commits:
            raise InputError("--commits follows one change. Scan first, then give the two builds beside it.")
        plan = Plan(request, listener, commons)
        good, bad = plan.ends()
        if good is None:
            line = [*listed(plan.candidates, range(bad))[-_LOOK_BACK:], bad]
        else:
            line = line_between(plan.candidates, good, bad)
        pairer = plan.pairer([bad] if good is None else [good, bad], line, [options.bad, options.good])
        with open_workshop(plan, pairer) as workshop:
            conclusion = _investigate(BuildBench(plan, pairer, workshop, listener, good, bad), line)
            _insist_on_a_gpu(conclusion)
            return write_up(conclusion)


def _insist_on_a_gpu(conclusion: Conclusion) -> None:
    """When nothing passed and both ends asked for a GPU, the machine has failed and not the builds."""
    bench = conclusion.bench
    ends = [bench.trials[end].runs for end in (bench.good, bench.bad) if end is not None and end in bench.trials]
    lacking = [runs[-1] for runs in ends if runs and wants.lacks_gpu(runs[-1])]
    if lacking and len(lacking) == len(ends) and not any(run and run.clean for _, run in bench.order):
        raise MachineError(
            f"The repro needs a GPU, and none can be used here: {quote(bench.bug.describe(lacking[0]))}. "
            "`bisectbot doctor` shows what was found."
        )


def _investigate(bench: BuildBench, line: list[int]) -> Conclusion:
    options, bad = bench.plan.options, line[-1]
    meter = MetricBench(BuildGauge(bench), options.steady) if options.metric else None
    hunt = Hunt(bench.plan.candidates, meter or bench, options.steady or bool(meter), bench.summon)
    conclusion = Conclusion(bench, hunt, meter, Finding(Ending.OUT_OF_BUDGET, bench.good, bad, cut_short=True))
    try:
        if meter and not meter.learn(line[0], bad):
            conclusion.finding = Finding(Ending.LEVELS_ALIKE, line[0], bad)
            return conclusion
        finding = conclusion.finding = scan(hunt, line) if options.scan else hunt.search(bench.good, bad)
        if finding.ending is not Ending.LOCATED or finding.cut_short or options.scan:
            return conclusion
        bench.expect(0)
        # Until these checks pass, the finding is not an answer.
        conclusion.finding = replace(finding, ending=Ending.UNCONFIRMED)
        if meter and not meter.confirm(*finding.ends):
            return conclusion
        boundary = conclusion.boundary = Boundary(bench, hunt, *finding.ends, conclusion.fix)
        if boundary.holds_on_shared_ground():
            # A metric's verdicts are as sure as the comparison that confirmed them.
            conclusion.finding = replace(finding, confidence=CONFIDENCE) if meter and not options.steady else finding
            if not finding.between:
                boundary.swap_packages()
            trail = conclusion.trail = Trail(boundary)
            trail.link()
            if options.commits:
                trail.descend()
    except OutOfBudget:
        conclusion.finding = replace(conclusion.finding, cut_short=True)
    return conclusion
