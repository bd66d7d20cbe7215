"""Words the answer for each way in which a search can end: a status, one sentence, and the notes that explain it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bisectbot.evaluation.candidate import PreparedBuild
from bisectbot.failures import machine_faults
from bisectbot.report.commit_notes import commit_notes, not_rebuilt, summary_between_commits
from bisectbot.report.other_changes import list_changes
from bisectbot.report.output_notes import (
    hints_to_read_output,
    never_repeats,
    notes_on_unchanged_output,
    notes_on_what_passed,
    prints_something,
)
from bisectbot.report.package_notes import package_notes, summary_by_package
from bisectbot.report.result import Status
from bisectbot.report.stage_notes import confidence_notes, platform_notes, reason
from bisectbot.search.outcome import Ending, Outcome
from bisectbot.search.rates import rate_ruled_out
from bisectbot.stages.findings import Findings, ReportContext
from bisectbot.text import count, quote

_BY_DATE = "the environment of"  # In a search by date, this takes the place of the lead's name.


class Summary(NamedTuple):
    status: Status
    text: str
    notes: Sequence[str] = ()


def summarize(found: Findings, context: ReportContext) -> Summary:
    search, options = found.builds.search, context.options
    lead = _BY_DATE if found.by_date else context.stack.lead
    bad_end = found.builds.bad_end
    bad_end_passed = found.verdict(bad_end) is Outcome.PASS and not options.metric and not options.scan
    match search.ending:
        case Ending.LOCATED:
            summary = _located(found, context)
            return summary._replace(text=summary.text + _the_failure(found, context))
        case _ if bad_end_passed and options.diff_output:  # What seemed to differ may have proved to be noise.
            if (good := found.builds.good_end) is not None and found.verdict(good) in (Outcome.OTHER, Outcome.SKIP):
                return _untestable(found, lead, good)
            return _not_reproduced(found, context)
        case Ending.OUT_OF_BUDGET if not bad_end_passed:
            text = "No answer: the budget ran out before a passing and a failing build were known."
            return Summary("inconclusive", text)
        case Ending.NOT_REPRODUCED | Ending.OUT_OF_BUDGET:
            return _not_reproduced(found, context)
        case Ending.GOOD_FAILS | Ending.GOOD_UNTESTABLE if notes := _missing(found, search.ends[0], bad_end):
            return Summary("good-fails", "No answer: both ends fail because something is missing.", notes)
        case Ending.GOOD_FAILS:
            return _good_fails(found, lead, search.ends[0])
        case Ending.GOOD_UNTESTABLE:
            return _untestable(found, lead, search.ends[0])
        case Ending.BAD_UNTESTABLE:
            return _untestable(found, lead, bad_end)
        case Ending.NO_GOOD:
            return _no_good_build(found, lead)
        case Ending.FAILED_ONLY_ONCE:
            failed = next(observation for observation in found.observations.values() if observation.tally.fails)
            text = f"{lead} {_name(failed.prepared)} failed once in {failed.tally.runs} runs, and no other build did."
            note = "A failure that never recurs may have been the machine's, so it blames no build."
            return Summary("not-reproduced", f"Not reproduced: {text}", [note])
        case Ending.BRANCH_ONLY:
            text = f"{lead} {_name_at(found, search.ends[1])} fails, but none of the nightlies tried does."
            note = "The bug seems to have come in on the release branch, so main had nothing to fix."
            return Summary("inconclusive", f"No fix was found: {text}", [note])
        case Ending.NO_CHANGE:
            return _no_change(found)
        case Ending.LEVELS_ALIKE:
            return _levels_alike(found, lead)
        case Ending.UNCONFIRMED:
            notes = list(platform_notes(found))
            if not notes and not search.cut_short:
                notes = ["Measured again, the two do not differ. The change may be gradual, or the machine drifted."]
            seen = f"{found.label(search.ends[0])} passed and {lead} {_name_at(found, search.ends[1])} failed"
            return Summary("inconclusive", f"No answer: {seen}, but that could not be confirmed.", notes)


def _located(found: Findings, context: ReportContext) -> Summary:
    lead, search, is_fix = context.stack.lead, found.builds.search, found.builds.is_fix
    assert found.sides
    earlier, later = (side.installed for side in found.sides)
    before, after = _name(earlier), f"{lead} {_name(later)}"
    notes = [*commit_notes(found), *package_notes(found, lead), *platform_notes(found)]
    notes += [*notes_on_what_passed(found, context.options), *confidence_notes(found, context.options)]
    if context.options.scan:
        notes.insert(0, f"The scan found {count(len(found.builds.changes), 'change')}: {list_changes(found)}.")
    range_notes = [*_what_hid_the_change(found, context), *notes] if search.between else notes
    if any(commit for _, commit in found.closest_sides):
        status, text = summary_between_commits(found, lead)
        return Summary(status, text, range_notes if status == "range" else notes)
    if by_package := summary_by_package(found, lead):
        return Summary(*by_package, notes)
    if found.by_date:
        return Summary(
            "range", f"The {'fix' if is_fix else 'change'} lies after {before}, up to {later.label}.", range_notes
        )
    if search.between:
        where = f"one of {len(search.between) + 1} builds: after {lead} {before}, up to {later.label}"
        return Summary("range", f"The {'fix' if is_fix else 'change'} is in {where}.", range_notes)
    if search.cut_short and not found.confirmation:
        text = f"The change seems to lie after {before}, up to {after}, but the search was not finished."
        return Summary("range", text, notes)
    if is_fix:
        return Summary("found", f"Fixed in {after}. The build before it, {before}, fails.", notes)
    return Summary("found", f"First failing build: {after}. The build before it, {before}, passes.", notes)


def _the_failure(found: Findings, context: ReportContext) -> str:
    """A sentence for the headline, so that a reader sees at once if another bug than theirs was followed."""
    failing = found.observations[found.closest_sides[0 if found.builds.is_fix else 1][0]]
    return f" The failure: {quote(failing.detail, 160)}." if failing.detail and not context.options.metric else ""


def _what_hid_the_change(found: Findings, context: ReportContext) -> Iterator[str]:
    search = found.builds.search
    for verdict, phrase in ((Outcome.OTHER, "showed a different failure"), (Outcome.SKIP, "could not be tested")):
        if builds := [index for index in search.between if found.verdict(index) is verdict]:
            others = f" and {len(builds) - 1} more" if builds[1:] else ""
            yield f"What hid it: {found.label(builds[0])}{others} {phrase}: {reason(found.observed(builds[0]))}."
    if untried := [index for index in search.between if not found.verdict(index)]:
        yield f"{count(len(untried), 'build')} in that range went untried."
    beside_good = search.between[-1 if found.builds.is_fix else 0]
    if found.verdict(beside_good) is Outcome.OTHER and not context.options.metric:
        since, other = "until" if found.builds.is_fix else "since", found.label(beside_good)
        yield (
            f"The repro is failing {since} {other}, and with the bad point's error {since} "
            f"{found.label(search.ends[1])}. Either may be the unrelated one; `--bad {other}` follows the other."
        )


def _not_reproduced(found: Findings, context: ReportContext) -> Summary:
    good, bad = found.builds.good_end, found.builds.bad_end
    passes, notes = found.observed(bad).tally.passes, []
    options, is_checked = context.options, context.options.reads_output or context.repro.has_a_check
    if passes > 1 and is_checked and not options.diff_output:
        notes.append(f"That rules out a failure rate above {rate_ruled_out(passes):.0%}, with 99% confidence.")
    if good is not None and found.verdict(good) is Outcome.PASS:
        advice = "give a day on which it failed" if found.by_date else "--scan runs every build"
        notes.append(f"Both ends pass. If the bug came and went between them, {advice}.")
    elif good is not None and found.verdict(good) is Outcome.OTHER:
        why = reason(found.observed(good))
        notes.append(f"The good point, {found.label(good)}, fails: {why}. Are the points swapped?")
    notes += notes_on_unchanged_output(found) if options.diff_output else hints_to_read_output(found, context)
    build, runs = f"{_BY_DATE if found.by_date else context.stack.lead} {_name_at(found, bad)}", count(passes, "run")
    text = f"Not reproduced: {build} passed {runs}."
    if options.diff_output and never_repeats(found):
        return Summary("inconclusive", "No answer: the output never repeats, so the ends cannot be compared.", notes)
    if not is_checked and prints_something(found):
        text = f"No answer: {build} exited with 0 in {runs}, but the script only prints and checks nothing."
    return Summary("not-reproduced", text + not_rebuilt(found.builds.timeline[bad].candidate.installed.commit), notes)


def _untestable(found: Findings, lead: str, index: int) -> Summary:
    observed, end = found.observed(index), "bad" if index == found.builds.bad_end else "good"
    problem = "fails without showing the bug" if observed.verdict is Outcome.OTHER else "cannot be tested"
    notes = [f"The reason: {reason(observed)}."]
    if end == "bad":
        notes += _missing(found, index)
        notes += ["If that error is itself the bug, name it with --fail-on."] if observed.tests_uncollected else []
    return Summary("inconclusive", f"No answer: the {end} point, {lead} {_name_at(found, index)}, {problem}.", notes)


def _good_fails(found: Findings, lead: str, good: int) -> Summary:
    same = found.verdict(good) is Outcome.FAIL
    text = f"the good point, {lead} {_name_at(found, good)}, fails {'the same way' if same else 'differently'}."
    notes = [] if same else [f"It shows {reason(found.observed(good))}."]
    way_out = "" if found.by_date else ", or leave it out and the search will step back until a build passes"
    notes.append(f"Choose another --good{way_out}.")
    return Summary("good-fails", f"No answer: {text}", notes)


def _no_good_build(found: Findings, lead: str) -> Summary:
    oldest_failing = next(index for index in found.tested_builds if found.verdict(index) is Outcome.FAIL)
    note = "No older build can be had."
    if older := [index for index in found.tested_builds if index < oldest_failing]:
        note = (
            f"The search looked back to {found.label(older[0])}. The older builds that it tried say nothing of "
            f"this bug; {found.label(older[-1])} shows {reason(found.observed(older[-1]))}."
        )
    text = f"No good build was found: failing as far back as {lead} {_name_at(found, oldest_failing)}."
    return Summary("inconclusive", text, [*_missing(found, oldest_failing, found.builds.bad_end), note])


def _no_change(found: Findings) -> Summary:
    verdicts, ends = list(map(found.verdict, found.tested_builds)), found.builds.search.ends
    if Outcome.FAIL in verdicts:
        return Summary("good-fails", "No answer: no build in the range passes.", _missing(found, *ends))
    if Outcome.PASS in verdicts and Outcome.OTHER in verdicts:
        other = found.tested_builds[verdicts.index(Outcome.OTHER)]
        text = f"No answer: no build shows the bug, but {found.label(other)} is not like those that pass."
        return Summary("inconclusive", text, [f"The reason: {reason(found.observed(other))}."])
    if passed := verdicts.count(Outcome.PASS):
        return Summary("not-reproduced", f"Not reproduced: {count(passed, 'build')} passed once each.")
    return Summary("inconclusive", "No answer: no build in the range can be tested.")


def _levels_alike(found: Findings, lead: str) -> Summary:
    good, bad = found.builds.search.ends
    for end in (bad, good):
        if found.verdict(end) and found.observed(end).unmeasurable:
            notes = [f"The reason: {reason(found.observed(end))}.", *_missing(found, end)]
            return Summary("inconclusive", f"No answer: {lead} {_name_at(found, end)} cannot be measured.", notes)
    levels = [
        f"{level.centre:.4g} with a spread of {level.spread:.2g} over {count(level.count, 'run')}"
        for end in (good, bad)
        if (level := found.observed(end).level)
    ]
    notes = [f"The good end measures {levels[0]}; the bad end {levels[1]}."]
    notes.append("If they do differ, average more iterations inside the repro, so that each run is less noisy.")
    return Summary("inconclusive", "No answer: the two ends cannot be told apart by this metric.", notes)


def _missing(found: Findings, *indexes: int) -> list[str]:
    """Notes on what these builds' runs could not find, if each of them failed for that reason."""
    runs = [found.observed(index).run for index in indexes]
    missing = [run and machine_faults.missing(run) for run in runs]
    return [f"Missing: {thing}." for thing in dict.fromkeys(missing)] if all(missing) else []


def _name_at(found: Findings, index: int) -> str:
    return _name(found.observed(index).prepared)


def _name(build: PreparedBuild) -> str:
    return build.label + (" (candidate)" if build.pairing and build.pairing.lead.candidate else "")
