"""One bug from the two ends to its cause: the search, the checks on its finding, and the newest build."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from bisectbot.builds.points import NEWEST
from bisectbot.errors import InputError, MachineError
from bisectbot.job.bench import BuildBench
from bisectbot.job.boundary import Boundary
from bisectbot.job.conclusion import Conclusion
from bisectbot.job.crew import BuildCrew
from bisectbot.job.gauge import BuildGauge
from bisectbot.job.trail import Trail
from bisectbot.search.finding import Ending, SearchResult
from bisectbot.search.metric import MetricTester
from bisectbot.search.outcome import Outcome, OutOfBudget
from bisectbot.search.posterior import CONFIDENCE
from bisectbot.search.scan import scan
from bisectbot.search.search import Search


def investigate(bench: BuildBench, line: Sequence[int]) -> Conclusion:
    options = bench.plan.options
    meter = MetricTester(BuildGauge(bench), options.steady) if options.metric else None
    crew = None if meter else BuildCrew(bench)  # Nothing may compete with a timed run.
    hunt = Search(bench.plan.candidates, meter or bench, options.steady or bool(meter), bench.find_unlisted, crew)
    found = Conclusion(bench, hunt, meter, SearchResult(Ending.OUT_OF_BUDGET, bench.good, line[-1], cut_short=True))
    try:
        _search(found, line)
    except OutOfBudget:
        found.finding = replace(found.finding, cut_short=True)
    finally:
        if crew:
            crew.prefetch([])
    if options.newest:
        _try_the_newest(found)
    return found


def _search(found: Conclusion, line: Sequence[int]) -> None:
    bench, hunt, meter, options = found.bench, found.hunt, found.meter, found.bench.plan.options
    if meter and not meter.learn(line[0], line[-1]):
        found.finding = SearchResult(Ending.LEVELS_ALIKE, line[0], line[-1])
        return
    finding = found.finding = scan(hunt, line) if options.scan else hunt.search(bench.good, line[-1])
    if finding.ending is not Ending.LOCATED or finding.cut_short or options.scan:
        return
    bench.expect(0)
    # Until these checks pass, the finding is not an answer.
    found.finding = replace(finding, ending=Ending.UNCONFIRMED)
    if meter and not meter.confirm(*finding.ends):
        return
    boundary = found.boundary = Boundary(bench, hunt, *finding.ends, found.fix)
    if boundary.holds_on_shared_ground():
        # A metric's verdicts are as sure as the comparison that confirmed them.
        found.finding = replace(finding, confidence=CONFIDENCE) if meter and not options.steady else finding
        if not finding.between:
            boundary.swap_packages()
        trail = found.trail = Trail(boundary)
        trail.link()
        if options.commits:
            trail.descend()


def _try_the_newest(found: Conclusion) -> None:
    """Only a bug that has been seen can be looked for there. Trouble with this must not cost the answer."""
    bench = found.bench
    if not any(tally.verdict is Outcome.FAIL for tally in found.hunt.bench.tallies().values()):
        return
    with contextlib.suppress(OutOfBudget, InputError):
        bench.check_budget()
        try:
            newest = bench.plan.at(NEWEST, earlier=False)
            if newest not in bench.trials:
                newest = bench.add(bench.prepare(newest, None), aside=True)
            found.hunt.settle(newest)
            found.newest = newest
        except MachineError as error:
            bench.plan.note(f"The newest build could not be tried. {error}")
