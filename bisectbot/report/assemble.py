"""Makes a `Result` from a search's findings."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from bisectbot.builds.build import commit_label
from bisectbot.environments.environment import Environment
from bisectbot.environments.venv import commands_to_recreate, site_of
from bisectbot.evaluation.candidate import Candidate, OverlaidCommit
from bisectbot.failures.bug import failure_of, value_of
from bisectbot.failures.compare import same_failure
from bisectbot.failures.signature import Signature
from bisectbot.report import next_steps, records
from bisectbot.report.caveats import caveats
from bisectbot.report.location import assemble_location
from bisectbot.report.output_notes import output_change
from bisectbot.report.render import Minor
from bisectbot.report.result import Result
from bisectbot.report.stage_notes import describe, newest_build_notes, scan_changes
from bisectbot.report.summary import summarize
from bisectbot.repro.repro import Repro
from bisectbot.search.outcome import Outcome
from bisectbot.stages.findings import Findings, ReportContext, VersionChange
from bisectbot.text import count, listing, plain, quote, shorten, some_of

_OUTPUT_LINES = 12
_MAX_FILES_OF_A_COMMIT = 50
_MAX_SCRIPT_LENGTH = 10_000


def assemble_result(found: Findings, context: ReportContext, name_the_test: bool = True) -> Result:
    builds, summary = found.builds, summarize(found, context)
    test_notes = [f"The test is {quote(found.test)}."] if found.test and name_the_test else []
    location = assemble_location(found.location) if found.location else None
    location_notes = [f"On {location.version}: {location.summary}", *location.notes] if location else []
    notes = [
        *location_notes,
        *summary.notes,
        *test_notes,
        *next_steps.first_with_fix_notes(found),
        *next_steps.revert_notes(found),
    ]
    notes = list(dict.fromkeys([*notes, *newest_build_notes(found), *caveats(found, context)]))
    pin = next_steps.pin_for(found, context)
    fails, runs = found.failures_and_runs(Outcome.FAIL)
    newest = found.observations[found.newest] if found.newest and context.options.newest else None
    swaps = [*found.packages.wider_swaps, *found.packages.swaps]
    result = Result(
        status=summary.status,
        direction="fix" if builds.is_fix else "regression",
        package=context.stack.lead,
        summary=summary.text,
        before=found.sides and _side(found, context, *found.closest_sides[0], "before"),
        after=found.sides and _side(found, context, *found.closest_sides[1], "after"),
        suspects=_suspects(found),
        confidence=round(builds.search.confidence, 4) if found.sides else 0.0,
        blame=_blame(found, context.stack.lead),
        commits=tuple(_commits(found)),
        commit_found=found.named_commit is not None,
        compare={finding.package: url for finding in found.commits if (url := finding.compare_url)},
        overlays=tuple(
            records.OverlayRecord(finding.package, run.sha, run.wheel, str(found.observations[run.candidate].verdict))
            for finding in found.commits
            for run in finding.overlays
        ),
        runs=tuple(_runs(found, bool(context.options.metric))),
        notes=tuple(map(str, notes)),
        failures=tuple(_failures(found)),
        failure_rate=fails / runs if fails and not context.options.metric else None,
        metric=_metric(found),
        changes=tuple(scan_changes(found)),
        stretches=tuple(_stretches(found)),
        swaps=tuple(records.Swap(swap.packages, swap.outcome, swap.detail, swap.how) for swap in swaps),
        timeline=tuple(_timeline_entry(found, index) for index in builds.timeline),
        logs=context.logs,
        sandbox=context.sandbox,
        newest=records.TimelineEntry(newest.prepared.label, newest.verdict) if newest else None,
        test=found.test,
        output_change=output_change(found, context.options),
        pin=pin.requirement if pin else None,
        pin_command=pin.command if pin else None,
        first_with_fix=tuple(next_steps.first_with_fix(found)),
        reverts=tuple(next_steps.reverts(found)),
        venv_command=next_steps.venv_command(found, context),
        minor_notes=tuple(str(note) for note in notes if isinstance(note, Minor)),
        repositories={finding.package: finding.web_address for finding in found.commits if finding.web_address},
        repro=_repro_text(context.repro),
        blamed_versions=tuple(map(_blamed_version, found.packages.versions)),
        by_date=found.by_date,
        location=location,
    )
    return (
        _about_the_blamed_package(result, found.packages.versions[0])
        if found.by_date and found.packages.versions
        else result
    )


def assemble_result_of_tests(findings: Sequence[Findings], unsearched: Sequence[str], context: ReportContext) -> Result:
    """For several failing tests. The result is that of the test with the best answer, and `tests` has them all."""
    results = [assemble_result(found, context) for found in findings]
    if len(results) == 1:
        others = f"{listing(some_of(list(map(quote, unsearched))))} failed too. Search for each by itself."
        return replace(results[0], notes=(*results[0].notes, others))
    statuses = [result.status for result in results]
    best = findings[next((statuses.index(status) for status in ("found", "range") if status in statuses), 0)]
    result = assemble_result(best, context, name_the_test=False)
    failing = count(len(results) + len(unsearched), "test")
    notes = [f"{failing} fail at the bad point. This answer is for {quote(best.test or '')}."]
    notes += [f"Only the first {len(results)} were searched."] if unsearched else []
    pins = {other.pin for other in results}
    notes += ["The pin avoids only that test's failure."] if result.pin and len(pins) > 1 else []
    return replace(result, notes=(*notes, *result.notes), tests=tuple(results))


def _blame(found: Findings, lead: str) -> tuple[str, ...]:
    """Packages that could not be separated are still to blame as a group, if they were separated from the lead."""
    group = tuple(change.package for change in found.packages.versions)
    return group if found.by_date or lead not in group else found.packages.carriers


def _blamed_version(change: VersionChange) -> records.BlamedVersion:
    published = change.published.isoformat() if change.published else None
    return records.BlamedVersion(change.package, change.before, change.after, published, change.between)


def _about_the_blamed_package(result: Result, change: VersionChange) -> Result:
    """A search by date has no package of its own, so its result is about the one that it found."""
    assert result.before and result.after
    if not change.before or not change.after:
        return replace(result, package=change.package)
    before, after = replace(result.before, version=change.before), replace(result.after, version=change.after)
    return replace(result, package=change.package, before=before, after=after, suspects=(*change.between, change.after))


def _repro_text(repro: Repro) -> records.ReproText:
    script = repro.script.source if repro.script and len(repro.script.source) <= _MAX_SCRIPT_LENGTH else None
    runs = repro.command or ("python repro.py" if repro.args or repro.setup else "")
    command = "\n".join(filter(None, [repro.setup, f"{runs} {shlex.join(repro.args)}".strip()]))
    return records.ReproText(script, command or None)


def _suspects(found: Findings) -> tuple[str, ...]:
    if found.commit_step:
        return tuple(commit_label(commit.sha) for commit in found.commit_step.suspects)
    return (*map(found.label, found.builds.search.between), found.sides[1].installed.label) if found.sides else ()


def _side(
    found: Findings, context: ReportContext, side: Candidate, commit: OverlaidCommit | None, folder: str
) -> records.Side:
    environment = side.installed.environment
    packages = {**context.inherited_versions, **environment.versions}
    commands = commands_to_recreate(environment, folder, context.inherited, context.uv_flags)
    return records.Side(
        version=commit_label(commit.sha) if commit else side.installed.label,
        outcome=str(found.observations[side].verdict),
        packages=dict(sorted(packages.items())),
        python=str(environment.python),
        cuda=side.installed.pairing.variant,
        recreate=(*commands, *(_commands_to_overlay(commit, environment, folder) if commit else ())),
        commit=commit.sha if commit else None,
    )


def _commands_to_overlay(commit: OverlaidCommit, environment: Environment, folder: str) -> Iterator[str]:
    """These use tar because it replaces a file, and so never writes through a link into uv's cache."""
    site, clone = f"{folder}/{site_of(environment.python)}", commit.repository
    if not Path(clone).is_absolute():
        clone, url = f"{folder}/source", shlex.quote(plain(commit.repository))
        yield f"git init -q {clone} && git -C {clone} fetch -q --depth 1 {url} {commit.sha}"
    for root, packages in commit.packages.items():
        yield f"{shlex.join(['git', '-C', clone, 'archive', f'{commit.sha}:{root}', *packages])} | tar -x -C {site}"
    if deleted := [name for name, blob in environment.overlaid_files.items() if blob is None]:
        yield f"(cd {site} && {plain(shlex.join(['rm', '--', *deleted]))} && find . -type d -empty -delete)"


def _commits(found: Findings) -> Iterator[records.CommitRecord]:
    for finding in [found.named_commit] if found.named_commit else found.commits:
        for commit in finding.suspects:
            yield records.CommitRecord(
                sha=commit.sha,
                subject=shorten(commit.subject, 200),
                package=finding.package,
                pull_request=commit.pull_request,
                url=finding.web_address and f"{finding.web_address}/commit/{commit.sha}",
                files=tuple(map(plain, commit.files[:_MAX_FILES_OF_A_COMMIT])),
                cherry_picked_from=finding.cherry_picked_from,
                shipped_files=tuple(map(plain, finding.shipped_files.get(commit.sha, ())[:_MAX_FILES_OF_A_COMMIT])),
            )


def _runs(found: Findings, is_metric: bool) -> Iterator[records.RunRecord]:
    for observed in found.runs:
        build, run = found.observations[observed.candidate], observed.run
        outcome, value = observed.outcome, None
        if is_metric and run:  # A single value has no verdict, so the run takes its build's.
            value = value_of(run)
            outcome = (build.unmeasurable if value is None else build.verdict) or Outcome.OTHER
        if observed.candidate.is_build:
            seconds, log = (run.seconds, run.log) if run else (0.0, None)
            yield records.RunRecord(build.prepared.label, outcome, seconds, observed.detail, value, log)


def _failures(found: Findings) -> Iterator[records.Failure]:
    """Each distinct failure that counted as the bug, as it was seen nearest to the change."""
    builds = found.builds
    nearest = found.sides[0 if builds.is_fix else 1] if found.sides else builds.timeline[builds.bad_end].candidate
    shown: list[Signature | None] = []
    for observed in sorted(found.runs, key=lambda observed: observed.candidate is not nearest):
        if not (run := observed.run) or observed.outcome is not Outcome.FAIL:
            continue
        signature = None if found.bug.in_output else failure_of(run)
        if not any(same_failure(signature, other) if signature and other else signature is other for other in shown):
            shown.append(signature)
            lines = run.tail.rstrip().split("\n")[-_OUTPUT_LINES:]
            output = "\n".join(line if len(line) <= 200 else shorten(line, 200) for line in lines)
            where, wrapper = (signature.where, signature.wrapper) if signature else (None, None)
            yield records.Failure(found.bug.describe(run), observed.candidate.installed.label, where, wrapper, output)


def _stretches(found: Findings) -> Iterator[records.Stretch]:
    seen: list[Signature] = []

    def result_of(index: int) -> tuple[Outcome | None, Signature | str | None]:
        """Builds with the same failure get the same signature here: that of the first of them."""
        build = found.observed(index)
        if not build.run:
            return build.verdict, build.detail
        if (build.verdict is Outcome.FAIL and not found.bug.any_failure) or not (failure := failure_of(build.run)):
            return build.verdict, None
        seen.append(failure)
        return build.verdict, next(first for first in seen if same_failure(first, failure))

    for (verdict, _), group in groupby(found.tested_builds, result_of):
        indexes = list(group)
        detail = describe(found.observed(indexes[0]))
        yield records.Stretch(found.label(indexes[0]), found.label(indexes[-1]), str(verdict), detail)


def _timeline_entry(found: Findings, index: int) -> records.TimelineEntry:
    observation = found.observations.get(found.builds.timeline[index].candidate)
    level = observation and observation.level
    return records.TimelineEntry(found.label(index), found.verdict(index), level.centre if level else None)


def _metric(found: Findings) -> records.MetricChange | None:
    if not (shift := found.metric_change):
        return None
    margin = shift.margin(0.95)
    interval = (shift.size - margin, shift.size + margin) if min(shift.start.count, shift.end.count) > 1 else None
    return records.MetricChange(shift.start.centre, shift.end.centre, shift.size, interval)
