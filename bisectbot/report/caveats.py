"""The notes that a reader should know before trusting an answer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from bisectbot.evaluation.candidate import Installed, PreparedBuild
from bisectbot.report.commit_notes import native_code_notes
from bisectbot.report.other_changes import other_change_notes
from bisectbot.report.render import Minor
from bisectbot.repro.repro import HOME_PATH, Repro
from bisectbot.search.outcome import Outcome
from bisectbot.stages.findings import Findings, ReportContext
from bisectbot.text import count, listing, quote, some_of

_MAX_PAIRING_NOTES = 6


def caveats(found: Findings, context: ReportContext) -> Iterator[str]:
    builds = found.builds
    if builds.search.cut_short:
        yield "The budget ended the work early. The same command with a larger --max-runs or --max-time goes on."
    yield from missing_module_notes(found.undeclared_modules, (seen.prepared for seen in found.observations.values()))
    ends = (builds.timeline[end].candidate.prepared for end in (builds.good_end, builds.bad_end) if end is not None)
    commits = [end.commit for end in ends if isinstance(end, Installed)]
    commits += [commit for _, commit in found.closest_sides[1:]]
    yield from native_code_notes(filter(None, commits))
    yield from _release_notes(found, context)
    if found.sides:
        yield from _missing_nightly_notes(found, context)
    yield from other_change_notes(found, context)
    yield from _failure_notes(found, context)
    if not found.sides:
        yield from home_folder_notes(context.repro)
    yield from context.notes
    yield from _fallback_notes(found, context)
    yield from _pairing_notes(found)
    if context.logs and (reused := sum(run.reused for run in found.runs)):
        yield f"{count(reused, 'run')} came from the log of an earlier command. In a shell, --fresh starts again."


def missing_module_notes(undeclared: Iterable[tuple[str, Installed]], builds: Iterable[PreparedBuild]) -> Iterator[str]:
    for module, fixed in undeclared:
        yield (
            f"The bug is an undeclared dependency: {fixed.label} imports {quote(module)}, and passes once "
            f"{fixed.added_modules[module]} is installed."
        )
    labels: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for build in builds:
        for module, project in build.added_modules.items() if isinstance(build, Installed) else ():
            labels[module, project][build.label] = None
    for (module, project), stopped in labels.items():
        yield (
            f"{listing(some_of(list(stopped)))} stopped on the missing module {quote(module)}, so "
            f"{project} was installed and the repro was run again."
        )


def home_folder_notes(repro: Repro) -> Iterator[str]:
    """The repro's own error does not help here: it names only the first folder that is missing, such as `/home`."""
    paths = dict.fromkeys(path for text in repro.texts[:8] for path in HOME_PATH.findall(text))
    if absent := [path for path in paths if not any(Path(path).is_relative_to(data) for data in repro.data)]:
        yield (
            f"The repro names {listing(map(quote, absent[:3]))}, in someone's home folder. It should write to a "
            "relative path, and read what --data offers."
        )


def _release_notes(found: Findings, context: ReportContext) -> Iterator[str]:
    why = "presumably a cherry-pick" + ("" if context.stack.cuts else ", or its branch was cut well before it shipped")
    for release in found.builds.search.overruled:
        yield (
            f"The release {found.label(release)} {'passes' if found.verdict(release) is Outcome.PASS else 'fails'}, "
            f"but the nightlies beside it do not: {why}. The search followed the nightlies."
        )
    if found.sides and found.builds.search.branch_only:
        yield "The change is on the release branch alone: the nightlies after its cut that were run do not show it."


def _missing_nightly_notes(found: Findings, context: ReportContext) -> Iterator[str]:
    builds, search = found.builds, found.builds.search
    earlier, later = (builds.timeline[index].build for index in sorted(search.ends))
    if search.branch_only or earlier.commit or later.commit or found.by_date:
        return
    deleted = f"are not listed, and those of {count(builds.days_found_missing, 'day')} tried seem to be gone"
    if earlier.nightly and later.nightly and earlier.day and later.day:
        days = (later.day - earlier.day).days - 1 - len(search.between)
        if days > 0 and builds.days_found_missing < builds.unlisted_days_between:
            yield f"The nightlies between these two {deleted}."
        elif days > 0:
            yield f"There is no nightly for {count(days, 'day')} between these two."
        return
    same_series = earlier.version.release[:2] == later.version.release[:2]
    if context.stack.index != "pytorch" or (same_series and not builds.days_found_missing):
        return
    both_releases = not earlier.nightly and not later.nightly
    opening = "These are releases" if both_releases else "One of these is a release"
    if context.options.offline or context.options.pypi_only:
        yield f"{opening}: the nightlies between them are on PyTorch's index, which was not consulted."
    elif builds.days_found_missing:
        yield f"{opening}: the nightlies between them {deleted}."
    elif both_releases:
        yield f"{opening}: no nightly between them is listed."


def _failure_notes(found: Findings, context: ReportContext) -> Iterator[str]:
    bug, options = found.bug, context.options
    if bug.in_output:
        return
    if options.scan and bug.any_failure and not options.any_failure and found.sides:
        yield "The bad point passes, so every failure counted. The table shows which error each stretch has."
    if bug.signatures and bug.at_import and found.sides:
        yield (
            "At the bad point the stack does not even import, and that error was taken to be the bug. "
            "If yours is another, choose a --bad that imports."
        )
    if len(bug.signatures) > 1:
        yield f"The bad point fails in {len(bug.signatures)} ways, and each counted as the bug."
    if any(signature.kind == "hang" for signature in bug.signatures) and not options.timeout:
        yield "Runs that outlasted a limit of bisectbot's choosing counted as hangs. --timeout sets the limit."


def _fallback_notes(found: Findings, context: ReportContext) -> Iterator[str]:
    """Says which builds had no wheel for the preferred CUDA variant or Python."""
    fallbacks: dict[tuple[str, str], list[str]] = defaultdict(list)
    for build in found.builds.timeline.values():
        observation = found.observations.get(build.candidate)
        if not observation or not (pairing := observation.prepared.pairing):
            continue
        had_a_choice = context.options.cuda != "auto" or any(wheel.source == "pytorch" for wheel in pairing.wheels)
        variant = build.named_variant or context.preferred_variant
        if had_a_choice and pairing.variant and pairing.variant != variant:
            fallbacks[variant, pairing.variant].append(build.label)
        if pairing.python != context.preferred_python:
            fallbacks[f"Python {context.preferred_python}", f"Python {pairing.python}"].append(build.label)
    for (preferred, used), labels in fallbacks.items():
        yield f"{listing(some_of(labels))} could not be had for {preferred}, and ran with {used}."


def _pairing_notes(found: Findings) -> Iterator[str]:
    sides_first = sorted(found.observations, key=lambda candidate: candidate not in (found.sides or ()))
    builds = (found.observations[candidate].prepared for candidate in sides_first)
    notes = list(dict.fromkeys(note for build in builds if build.pairing for note in build.notes))
    ends = [found.builds.timeline[found.builds.bad_end].candidate, *(found.sides or found.observations)]
    beside_the_change = {note for end in ends if end.prepared for note in end.prepared.notes}
    yield from (note if note in beside_the_change else Minor(note) for note in notes[:_MAX_PAIRING_NOTES])
    if (left_out := len(notes) - _MAX_PAIRING_NOTES) > 0:
        yield Minor(f"There are {left_out} more notes like these, on builds further from the change.")
