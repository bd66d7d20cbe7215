"""`bisectbot check`: runs the repro at each of the given points."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from bisectbot.builds.pairing import Pairer
from bisectbot.builds.points import parse_point
from bisectbot.builds.source_versions import made_from
from bisectbot.commands.setup.at_points import AtPoints, open_points
from bisectbot.commands.setup.plan import Plan
from bisectbot.commands.setup.session import Session
from bisectbot.evaluation.candidate import Candidate, Installed
from bisectbot.evaluation.evidence import Entry, Evidence
from bisectbot.evaluation.experiment import Experiment
from bisectbot.failures import machine_faults
from bisectbot.failures.bug import failure_of, value_of
from bisectbot.failures.run import run_of_test
from bisectbot.progress import Listener
from bisectbot.report.caveats import home_folder_notes, missing_module_notes
from bisectbot.report.commit_notes import native_code_notes
from bisectbot.search.outcome import Outcome, Tally
from bisectbot.search.verdicts import run_until_failure

_PASSES = 3


@dataclass(frozen=True)
class Checked:
    """What one point showed. The field names are the JSON's."""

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
    by_date: bool = False

    def what_ran(self, package: str) -> str:
        if self.by_date:
            return f"{self.packages.get(package, '')} as of {self.version}".lstrip()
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
    with open_points(repro, at, given, listener, shared) as points:
        return check_points(points, at)


def check_points(points: AtPoints, at: Sequence[str]) -> Check:
    plan, experiment, checked = points.plan, points.experiment, []
    parallel = None if plan.options.metric else points.parallel
    builds = [(index, parse_point(text).variant) for index, text in zip(points.indexes, at, strict=True)]
    points.parallel.prepare([points.candidates[builds.index(build)] for build in dict.fromkeys(builds)])
    for text, candidate in zip(at, points.candidates, strict=True):
        outcome = run_until_failure(experiment, candidate, plan.options.steady, _PASSES, parallel)
        checked.append(describe_point(plan, points.axis.pairer, experiment.evidence, text, candidate, outcome))
    notes = job_notes(plan, experiment, any(point.outcome is Outcome.FAIL for point in checked))
    logs, sandbox = experiment.preparer.log.folder, experiment.preparer.runner.launcher.sandbox
    return Check(plan.stack.lead, tuple(checked), notes, str(logs), sandbox.name)


def describe_point(
    plan: Plan, pairer: Pairer, evidence: Evidence, text: str, candidate: Candidate, outcome: Outcome
) -> Checked:
    entries, build, point = evidence.entries_of(candidate), candidate.prepared, parse_point(text)
    assert build
    packages, reason = dict(pairer.needs.inherited), evidence.describe(entries[-1])
    instead_of = None if made_from(point, plan.builds) else point.commit
    if not isinstance(build, Installed) or not (run := entries[-1].run):
        skipped = Checked(text, build.label, outcome, 0, reason, packages, "", False, reason=reason)
        return replace(skipped, instead_of=instead_of, by_date=bool(plan.options.by_date))
    if needs_gpu := machine_faults.lacks_gpu(run):
        outcome, reason = Outcome.SKIP, f"needs a GPU: {reason}"
    value = value_of(run) if plan.options.metric else None
    detail = reason if value is None or needs_gpu else f"metric {value:g} {reason}".strip()
    if len(tests := _outcomes_of_tests(evidence, entries, build.imports)) > 1:
        counts = ", ".join(f"{number} {kind}" for kind, number in Counter(tests.values()).items())
        detail, reason = (f"tests: {counts}. {words}".strip() for words in (detail, reason))
    failure = failure_of(run)
    return Checked(
        point=text,
        version=build.label,
        outcome=outcome,
        runs=len(entries),
        detail=detail,
        packages=packages | {pin.name: pin.version for pin in build.environment.pins.values()},
        output=run.tail,
        loaded=build.imports,
        tests=tests,
        value=value,
        where=failure.where if failure else None,
        missing=machine_faults.missing(run),
        commit=build.commit.sha if build.commit else None,
        instead_of=instead_of,
        reason=reason,
        needs_gpu=needs_gpu,
        by_date=bool(plan.options.by_date),
        missing_module=machine_faults.missing_module(run),
    )


def _outcomes_of_tests(evidence: Evidence, entries: Sequence[Entry], imports: bool) -> dict[str, Outcome]:
    runs, bug = [entry.logged_run for entry in entries if entry.logged_run], evidence.bug
    tests = dict.fromkeys(test for run in runs if run.session for test in run.session.tests)
    tallies = {test: Tally.of(bug.outcome(run_of_test(run, test), imports) for run in runs) for test in tests}
    return {test: tally.worst or Outcome.SKIP for test, tally in tallies.items()}


def job_notes(plan: Plan, experiment: Experiment, any_failed: bool) -> tuple[str, ...]:
    builds = [candidate.prepared for candidate in experiment.evidence.candidates if candidate.prepared]
    notes = [
        *plan.notes,
        *native_code_notes(build.commit for build in builds if isinstance(build, Installed) and build.commit),
        *missing_module_notes(experiment.missing_modules.undeclared, builds),
        *(note for build in builds for note in build.notes),
        *(home_folder_notes(experiment.preparer.repro) if any_failed else ()),
    ]
    return tuple(dict.fromkeys(notes))
