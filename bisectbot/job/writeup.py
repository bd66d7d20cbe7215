"""From a finished search to a `Result`."""

import shlex
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from bisectbot.builds.build import commit_label
from bisectbot.environments.environment import Environment
from bisectbot.environments.venv_template import site_of
from bisectbot.failures.bug import failure_of, value_of
from bisectbot.failures.compare import same_failure
from bisectbot.failures.signature import Signature
from bisectbot.job.bench import BuildBench
from bisectbot.job.conclusion import Conclusion
from bisectbot.job.explain import explain
from bisectbot.job.trials import LaidCommit
from bisectbot.report.result import Change, Failure, MetricChange, Result, RunRecord, Side, Stretch, TimelineEntry
from bisectbot.search.metric import Level
from bisectbot.search.outcome import Outcome
from bisectbot.search.scan import changes
from bisectbot.text import plain, shorten

_OUTPUT_LINES = 12


def write_up(found: Conclusion) -> Result:
    bench, finding, sides = found.bench, found.finding, found.sides()
    status, summary, notes = explain(found)
    timeline = found.timeline()
    boundary, trail = found.boundary, found.trail
    tried = [one for one in timeline if found.verdict(one)]
    scanned = changes(timeline, found.hunt.bench.tallies()) if bench.plan.options.scan else []
    failing = [tally for tally in bench.tallies().values() if tally.fails and not found.meter]
    return Result(
        status=status,
        direction="fix" if found.fix else "regression",
        package=bench.plan.stack.lead,
        summary=summary,
        before=sides and _side(found, *found.beside_the_change()[0], "before"),
        after=sides and _side(found, *found.beside_the_change()[1], "after"),
        suspects=_suspects(found),
        confidence=round(finding.confidence, 4) if sides else 0.0,
        blame=boundary.blame.carriers if boundary and boundary.blame else (),
        runs=run_records(bench, found),
        commits=tuple(trail.commits) if trail else (),
        commit_found=bool(trail and trail.shown),
        compare=trail.compare if trail else {},
        overlays=tuple(trail.overlays) if trail else (),
        notes=tuple(notes),
        failures=tuple(_failures(found)),
        failure_rate=sum(one.fails for one in failing) / sum(one.fails + one.passes for one in failing)
        if failing
        else None,
        metric=_metric(found, *sides) if sides else None,
        changes=tuple(
            Change(found.name(one), found.name(other), "regression" if found.verdict(one) is Outcome.PASS else "fix")
            for one, other in scanned
        ),
        stretches=tuple(_stretches(found, tried)),
        swaps=tuple(boundary.swaps) if boundary else (),
        timeline=tuple(TimelineEntry(found.name(one), found.verdict(one), _level(found, one)) for one in timeline),
        logs=str(bench.workshop.lab.log.folder),
        sandbox=bench.workshop.lab.launcher.sandbox.name,
        newest=None if found.newest is None else TimelineEntry(found.name(found.newest), found.verdict(found.newest)),
        test=bench.test,
    )


def _suspects(found: Conclusion) -> tuple[str, ...]:
    if found.trail and found.trail.narrowed:
        return tuple(commit_label(commit.sha) for commit in found.trail.commits)
    sides = found.sides()
    return tuple(map(found.name, (*found.finding.between, sides[1]))) if sides else ()


def _side(found: Conclusion, candidate: int, commit: LaidCommit | None, folder: str) -> Side:
    trial, workshop = found.bench.trials[candidate], found.bench.workshop
    assert trial.lock and trial.pairing
    packages = workshop.inherited_versions | {name: pin.version for name, pin in trial.lock.pins.items()}
    recipe = workshop.lab.stock.recipe(trial.lock, folder)
    return Side(
        commit_label(commit.sha) if commit else trial.version,
        str(found.verdict(candidate)),
        dict(sorted(packages.items())),
        str(trial.lock.python),
        trial.pairing.variant,
        (*recipe, *(_overlay_recipe(commit, trial.lock, folder) if commit else ())),
        commit.sha if commit else None,
    )


def _overlay_recipe(commit: LaidCommit, lock: Environment, folder: str) -> Iterator[str]:
    """Shell commands that lay the commit over the venv. tar replaces a file, and so never writes into uv's cache."""
    site, clone = f"{folder}/{site_of(lock.python)}", commit.repository
    if not Path(clone).is_absolute():
        clone = f"{folder}/source"
        url = shlex.quote(plain(commit.repository))
        yield f"git init -q {clone} && git -C {clone} fetch -q --depth 1 {url} {commit.sha}"
    for root, packages in commit.packages.items():
        yield f"{shlex.join(['git', '-C', clone, 'archive', f'{commit.sha}:{root}', *packages])} | tar -x -C {site}"
    if deleted := [name for name, blob in lock.overlaid_files.items() if blob is None]:
        yield f"(cd {site} && {plain(shlex.join(['rm', '--', *deleted]))} && find . -type d -empty -delete)"


def run_records(bench: BuildBench, found: Conclusion | None = None) -> tuple[RunRecord, ...]:
    """A metric's runs take their outcomes from `found`."""
    records = []
    for candidate, run in bench.order:
        outcome, value = bench.outcome(candidate, run, bench.bug), None
        if found and found.meter and run:
            value = value_of(run)
            judged = found.meter.gauge.obstacle(candidate) if value is None else found.verdict(candidate)
            outcome = judged or Outcome.OTHER
        seconds, log = (run.seconds, run.log) if run else (0.0, None)
        if candidate not in bench.aside:
            version = bench.trials[candidate].version
            records.append(RunRecord(version, outcome, seconds, bench.describe(candidate, run), value, log))
    return tuple(records)


def _failures(found: Conclusion) -> list[Failure]:
    """Each face of the bug, as seen nearest to the change."""
    bench, bug = found.bench, found.bench.bug
    nearest = (found.boundary or found.finding).bad if found.sides() else bench.bad
    runs = [(one, run) for one, run in bench.order if run and bench.outcome(one, run, bug) is Outcome.FAIL]
    failures: list[Failure] = []
    shown: list[Signature | None] = []
    for candidate, run in sorted(runs, key=lambda pair: pair[0] != nearest):
        signature = None if bug.in_output else failure_of(run)
        if not any(_alike(signature, other) for other in shown):
            shown.append(signature)
            lines = run.tail.rstrip().split("\n")[-_OUTPUT_LINES:]
            output = "\n".join(line if len(line) <= 200 else shorten(line, 200) for line in lines)
            where, wrapper = (signature.where, signature.wrapper) if signature else (None, None)
            failures.append(Failure(bug.describe(run), found.name(candidate), where, wrapper, output))
    return failures


def _alike(one: Signature | None, other: Signature | None) -> bool:
    return same_failure(one, other) if one and other else one is other


def _stretches(found: Conclusion, tried: list[int]) -> list[Stretch]:
    kinds: list[Signature] = []

    def ending(candidate: int) -> tuple[Outcome | None, int]:
        run, verdict = found.telling_run(candidate), found.verdict(candidate)
        if (verdict is Outcome.FAIL and not found.bench.bug.any_failure) or not run or not (failure := failure_of(run)):
            return verdict, hash(found.bench.trials[candidate].obstacle)
        kinds.append(failure)
        return verdict, next(place for place, kind in enumerate(kinds) if same_failure(kind, failure))

    groups = [(verdict, list(members)) for (verdict, _), members in groupby(tried, ending)]
    return [
        Stretch(found.name(members[0]), found.name(members[-1]), str(verdict), found.detail(members[0]))
        for verdict, members in groups
    ]


def _level(found: Conclusion, candidate: int) -> float | None:
    values = found.meter.gauge.values(candidate) if found.meter else []
    return Level.of(values).centre if values else None


def _metric(found: Conclusion, before: int, after: int) -> MetricChange | None:
    if not found.meter:
        return None
    shift = found.meter.shift(before, after)
    margin = shift.margin(0.95)
    interval = (shift.size - margin, shift.size + margin) if min(shift.start.count, shift.end.count) > 1 else None
    return MetricChange(shift.start.centre, shift.end.centre, shift.size, interval)
