"""`bisectbot check`: does the repro pass at these points?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from bisectbot.builds.points import parse_point
from bisectbot.builds.source_versions import made_from
from bisectbot.commands.plan import Plan
from bisectbot.commands.request import check_runnable, read_request
from bisectbot.commands.session import Session, borrowed
from bisectbot.errors import as_machine_errors
from bisectbot.failures import machine_faults
from bisectbot.failures.bug import failure_of, value_of
from bisectbot.failures.tests import run_of_test
from bisectbot.job.bench import BuildBench
from bisectbot.job.caveats import of_home_folders
from bisectbot.job.commit_wording import of_native_code
from bisectbot.job.crew import BuildCrew
from bisectbot.job.trials import Trial
from bisectbot.job.workshop import open_workshop
from bisectbot.progress import Listener
from bisectbot.search.outcome import Outcome, Tally
from bisectbot.search.search import Search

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
    value: float | None = None
    """What `--metric` captured."""
    where: str | None = None
    missing: str | None = None
    """What the repro could not find, if that is why it failed."""
    commit: str | None = None
    """For a `git:` or `pr:` point. `packages` has the wheel that it was laid over."""
    instead_of: str | None = None
    """For a bare hash, the commit that this build merely stood in for."""
    reason: str = ""
    """`detail` without the metric's value."""
    needs_gpu: bool = False
    missing_module: str | None = None

    def what_ran(self, package: str) -> str:
        if self.commit:
            return f"{self.version} over {self.packages[package]}"
        if self.instead_of:
            sha = self.instead_of[:10]
            return f"{self.version} (the nearest build, not the commit {sha}; `git:{sha}` runs that)"
        return self.version


@dataclass(frozen=True)
class Check:
    package: str
    points: tuple[Checked, ...]
    notes: tuple[str, ...]
    logs: str
    sandbox: str


def run_check(
    repro: str | None, at: Sequence[str], given: Mapping[str, object], listener: Listener, shared: Session | None = None
) -> Check:
    with as_machine_errors(), borrowed(shared) as commons:
        request = read_request(repro, {**given, "scan": False}, commons)
        check_runnable(request, commons)
        points = list(map(parse_point, at))
        plan = Plan(request, listener, commons)
        chosen = [plan.at(point, earlier=True) for point in points]
        pairer = plan.pairer(chosen, chosen, at)
        plan.require_supported_cuda(pairer, chosen)
        with open_workshop(plan, pairer) as workshop:
            bench = BuildBench(plan, pairer, workshop, listener)
            # Two points may be one build in two variants, so each is a candidate of its own.
            trials = _prepare(bench, [(build, point.variant) for build, point in zip(chosen, points, strict=True)])
            checked = tuple(_check(bench, text, bench.add(trial)) for text, trial in zip(at, trials, strict=True))
            trials = list(bench.trials.values())
            notes = [*plan.notes, *of_native_code(trial.commit for trial in trials if trial.commit)]
            notes += [*bench.missing.notes(trials), *(note for trial in trials for note in trial.notes)]
            if plan.script and any(one.outcome is Outcome.FAIL for one in checked):
                notes += of_home_folders(plan.script)
            log, sandbox = workshop.lab.log, workshop.lab.launcher.sandbox
            return Check(plan.stack.lead, checked, tuple(dict.fromkeys(notes)), str(log.folder), sandbox.name)


def _prepare(bench: BuildBench, builds: Sequence[tuple[int, str | None]]) -> list[Trial]:
    crew, distinct = BuildCrew(bench), list(dict.fromkeys(builds))
    trials: dict[tuple[int, str | None], Trial] = {}

    def prepare(build: tuple[int, str | None], company: int) -> None:
        trials[build] = bench.prepare(*build, company)

    if crew.width > 1 and not bench.plan.options.metric and not bench.plan.options.allow_network:
        for first in range(0, len(distinct), crew.width):
            crew.side_by_side([partial(prepare, build) for build in distinct[first : first + crew.width]])
    return [trials.pop(build) if build in trials else bench.prepare(*build) for build in builds]


def _tests(bench: BuildBench, candidate: int) -> dict[str, Outcome]:
    runs, loaded = [run for one, run in bench.whole if run and one == candidate], bench.trials[candidate].loaded
    names = dict.fromkeys(test for run in runs if run.session for test in run.session.tests)
    bug = bench.bug
    tallies = {test: Tally.of(bug.outcome(run_of_test(run, test), loaded) for run in runs) for test in names}
    return {test: tally.verdict or Outcome.SKIP for test, tally in tallies.items()}


def _check(bench: BuildBench, point: str, candidate: int) -> Checked:
    outcome = Search(bench.plan.candidates, bench, bench.plan.options.steady).settle(candidate, _PASSES)
    trial = bench.trials[candidate]
    last = trial.runs[-1] if trial.runs else None
    detail = bench.describe(candidate, last)
    value = value_of(last) if last and bench.plan.options.metric else None
    if last and machine_faults.lacks_gpu(last):
        outcome, detail = Outcome.SKIP, f"needs a GPU: {detail}"
    elif value is not None:
        detail = f"metric {value:g} {detail}".strip()
    if tests := _tests(bench, candidate):
        counts = ", ".join(f"{number} {kind}" for kind, number in Counter(tests.values()).items())
        detail = f"tests: {counts}. {detail}".strip() if len(tests) > 1 else detail
    failure = last and failure_of(last)
    pins = trial.lock.pins.values() if trial.lock else ()
    packages = bench.workshop.inherited_versions | {pin.name: pin.version for pin in pins}
    return Checked(
        point,
        trial.version,
        outcome,
        len(trial.runs),
        detail,
        packages,
        last.tail if last else "",
        trial.loaded,
        tests,
        value,
        failure.where if failure else None,
        machine_faults.missing(last) if last else None,
        trial.commit.sha if trial.commit else None,
        None if made_from(asked := parse_point(point), bench.plan.builds) else asked.commit,
        detail.removeprefix(f"metric {value:g}").strip() if value is not None else detail,
        bool(last and machine_faults.lacks_gpu(last)),
        machine_faults.missing_module(last) if last else None,
    )
