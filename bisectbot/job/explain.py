"""The answer in words: a status, one sentence, and the notes that qualify it."""

from collections.abc import Iterator

from bisectbot.failures import machine_faults
from bisectbot.job.caveats import caveats
from bisectbot.job.commit_wording import between_commits, not_rebuilt, of_an_older_newest
from bisectbot.job.conclusion import Conclusion
from bisectbot.report.result import Status
from bisectbot.search.finding import Ending
from bisectbot.search.outcome import Outcome
from bisectbot.search.posterior import rate_ruled_out
from bisectbot.search.scan import changes
from bisectbot.text import count, quote

Answer = tuple[Status, str, list[str]]


def explain(found: Conclusion) -> Answer:
    answers = {
        Ending.LOCATED: _located,
        Ending.NOT_REPRODUCED: _not_reproduced,
        Ending.BAD_UNTESTABLE: _untestable_end,
        Ending.GOOD_UNTESTABLE: _untestable_end,
        Ending.GOOD_FAILS: _good_fails,
        Ending.NO_GOOD: _no_good,
        Ending.OUT_OF_BUDGET: _out_of_budget,
        Ending.FLUKE: _fluke,
        Ending.BRANCH_ONLY: _branch_only,
        Ending.NO_CHANGE: _no_change,
        Ending.LEVELS_ALIKE: _levels_alike,
        Ending.UNCONFIRMED: _unconfirmed,
    }
    status, summary, notes = answers[found.finding.ending](found)
    return status, summary, list(dict.fromkeys([*notes, *_of_the_test(found), *_of_the_newest(found), *caveats(found)]))


def _of_the_test(found: Conclusion) -> Iterator[str]:
    if found.bench.test:
        yield f"The test is {quote(found.bench.test)}."


def _of_the_newest(found: Conclusion) -> Iterator[str]:
    if (newest := found.newest) is not None:
        said = {Outcome.FAIL: "still fails", Outcome.PASS: "passes"}.get(found.verdict(newest) or Outcome.SKIP)
        problem = "fails in another way" if found.verdict(newest) is Outcome.OTHER else "cannot be tested"
        yield f"The newest build, {found.name(newest)}, {said or f'{problem}: {_shown(found, newest)}'}."
        yield from of_an_older_newest(found)


def _lead(found: Conclusion, candidate: int | None) -> str:
    assert candidate is not None
    return f"{found.bench.plan.stack.lead} {_build(found, candidate)}"


def _build(found: Conclusion, candidate: int) -> str:
    trial = found.bench.trials.get(candidate)
    return found.name(candidate) + (" (candidate)" if trial and trial.pairing and trial.pairing.lead.candidate else "")


def _shown(found: Conclusion, candidate: int) -> str:
    return found.bench.trials[candidate].obstacle or quote(found.detail(candidate))


def _located(found: Conclusion) -> Answer:
    sides, between = found.sides(), found.finding.between
    assert sides
    before, after = _build(found, sides[0]), _lead(found, sides[1])
    notes = [*_all_changes(found), *_the_commit(found), *(found.boundary.notes if found.boundary else [])]
    notes += _how_sure(found, *sides)
    if any(commit for _, commit in found.beside_the_change()):
        status, summary = between_commits(found)
        return status, summary, [*(_what_hid_it(found, *sides) if between and status == "range" else ()), *notes]
    if not between and found.finding.cut_short and not found.boundary and not found.bench.plan.options.scan:
        return (
            "range",
            f"The change seems to lie after {before}, up to {after}, but the search was not finished.",
            notes,
        )
    if not between:
        if found.fix:
            return "found", f"Fixed in {after}. The build before it, {before}, fails.", notes
        return "found", f"First failing build: {after}. The build before it, {before}, passes.", notes
    summary = (
        f"The {'fix' if found.fix else 'change'} is in one of {len(between) + 1} builds: "
        f"after {_lead(found, sides[0])}, up to {found.name(sides[1])}."
    )
    return "range", summary, [*_what_hid_it(found, *sides), *notes]


def _the_commit(found: Conclusion) -> Iterator[str]:
    if trail := found.trail:
        if trail.shown:
            commit = trail.commits[0]
            request = f", pull request {commit.pull_request}" if commit.pull_request else ""
            yield f"The commit is {commit.sha[:10]} in {commit.package}{request}: {quote(commit.subject)}."
        yield from trail.notes
        yield from (f"Compare {package}: {link}" for package, link in trail.compare.items())


def _all_changes(found: Conclusion) -> Iterator[str]:
    if found.bench.plan.options.scan:
        pairs = changes(found.timeline(), found.hunt.bench.tallies())
        said = (
            f"{'broke' if found.verdict(one) is Outcome.PASS else 'fixed'} "
            f"between {found.name(one)} and {found.name(other)}"
            for one, other in pairs
        )
        yield f"The scan found {count(len(pairs), 'change')}: {'; '.join(said)}."


def _what_hid_it(found: Conclusion, before: int, after: int) -> Iterator[str]:
    between = found.finding.between
    for verdict, phrase in ((Outcome.OTHER, "a different failure"), (Outcome.SKIP, "could not be tested")):
        if hiding := [one for one in between if found.verdict(one) is verdict]:
            which = found.name(hiding[0]) + (f" and {len(hiding) - 1} more" if hiding[1:] else "")
            which += " showed" if verdict is Outcome.OTHER else ""
            yield f"What hid it: {which} {phrase}: {_shown(found, hiding[0])}."
    if untried := [one for one in between if not found.verdict(one)]:
        yield f"{count(len(untried), 'build')} in that range went untried."
    nearest = between[-1 if found.fix else 0]
    if found.verdict(nearest) is Outcome.OTHER and not found.meter:
        way, bad = ("until", before) if found.fix else ("since", after)
        yield (
            f"The repro is failing {way} {found.name(nearest)}, and with the bad point's error {way} "
            f"{found.name(bad)}. Either may be the unrelated one; `--bad {found.name(nearest)}` follows the other."
        )


def _how_sure(found: Conclusion, before: int, after: int) -> Iterator[str]:
    if found.meter and found.meter.ends:
        shift = found.meter.shift(before, after)
        relative = f" ({shift.size / abs(shift.start.centre):+.1%})" if shift.start.centre else ""
        margin = f" \u00b1 {shift.margin(0.95):.2g} at 95%" if shift.start.count > 1 else ""
        yield (
            f"The metric goes from {shift.start.centre:.4g} to {shift.end.centre:.4g}: "
            f"{shift.size:+.4g}{margin}{relative}."
        )
        if abs(shift.size) + shift.margin(0.95) < 0.8 * abs(found.meter.ends.size):
            yield f"That is {abs(shift.size / found.meter.ends.size):.0%} of the difference between the two ends."
    elif not found.hunt.steady:
        failing = [tally for tally in found.bench.tallies().values() if tally.fails]
        fails, runs = sum(one.fails for one in failing), sum(one.fails + one.passes for one in failing)
        rate = f"The bug is flaky: it showed in {fails} of {runs} runs ({fails / runs:.0%})"
        rate = rate if fails < runs else f"The bug showed in all {count(runs, 'run')}"
        yield f"{rate} on builds that have it. Confidence: {min(found.finding.confidence, 0.999):.1%}."


def _not_reproduced(found: Conclusion) -> Answer:
    good, bad = found.bench.good, found.bench.bad
    assert bad is not None
    passes = found.bench.tallies()[bad].passes
    notes = []
    if passes > 1:
        notes.append(f"That rules out a failure rate above {rate_ruled_out(passes):.0%}, with 99% confidence.")
    if good is not None and found.verdict(good) is Outcome.PASS:
        notes.append("Both ends pass. If the bug came and went between them, --scan runs every build.")
    elif good is not None and found.verdict(good) is Outcome.OTHER:
        notes.append(f"The good point, {found.name(good)}, fails: {_shown(found, good)}. Are the points swapped?")
    if not found.bench.plan.options.fail_on:
        notes.append("A repro shows its bug by exiting with an error; --fail-on and --metric read its output instead.")
    summary = f"Not reproduced: {_lead(found, bad)} passed {count(passes, 'run')}."
    return "not-reproduced", summary + not_rebuilt(found.bench.trials[bad].commit), notes


def _fluke(found: Conclusion) -> Answer:
    candidate, tally = next(pair for pair in found.bench.tallies().items() if pair[1].fails)
    summary = f"Not reproduced: {_lead(found, candidate)} failed once in {tally.runs} runs, and no other build did."
    return (
        "not-reproduced",
        summary,
        ["A failure that never recurs may have been the machine's, so it blames no build."],
    )


def _branch_only(found: Conclusion) -> Answer:
    summary = f"No fix was found: {_lead(found, found.finding.bad)} fails, but none of the nightlies tried does."
    return "inconclusive", summary, ["The bug seems to have come in on the release branch, so main had nothing to fix."]


def _untestable_end(found: Conclusion) -> Answer:
    bad = found.finding.ending is Ending.BAD_UNTESTABLE
    end = found.finding.bad if bad else found.finding.good
    assert end is not None
    notes = list(_what_is_missing(found, [end] if bad else [end, found.bench.bad]))
    if not bad and found.bench.trials[end].runs and notes:
        return _good_fails(found)
    if bad and found.detail(end).startswith("not collected"):
        notes.append("If that error is itself the bug, name it with --fail-on.")
    problem = "fails without showing the bug" if found.verdict(end) is Outcome.OTHER else "cannot be tested"
    summary = f"No answer: the {'bad' if bad else 'good'} point, {_lead(found, end)}, {problem}."
    return "inconclusive", summary, [f"The reason: {_shown(found, end)}.", *notes]


def _good_fails(found: Conclusion) -> Answer:
    good = found.finding.good
    assert good is not None
    if missing := list(_what_is_missing(found, [good, found.bench.bad])):
        return "good-fails", "No answer: both ends fail for want of something.", missing
    same = found.verdict(good) is Outcome.FAIL
    summary = f"No answer: the good point, {_lead(found, good)}, fails {'the same way' if same else 'differently'}."
    advice = "Choose another --good, or leave it out and the search will step back until a build passes."
    return "good-fails", summary, [advice] if same else [f"It shows {_shown(found, good)}.", advice]


def _what_is_missing(found: Conclusion, candidates: list[int | None]) -> Iterator[str]:
    runs = [found.telling_run(one) for one in candidates if one is not None]
    if not runs or not all(runs):
        return
    if all(lacking := [run and machine_faults.missing(run) for run in runs]):
        yield from (f"Missing: {thing}." for thing in dict.fromkeys(lacking))


def _no_good(found: Conclusion) -> Answer:
    tried = [one for one in found.timeline() if found.verdict(one)]
    oldest = next(one for one in tried if found.verdict(one) is Outcome.FAIL)
    notes = list(_what_is_missing(found, [oldest, found.bench.bad]))
    if earlier := [one for one in tried if one < oldest]:
        notes.append(
            f"The search looked back to {found.name(earlier[0])}. The older builds that it tried say nothing of "
            f"this bug; {found.name(earlier[-1])} shows {_shown(found, earlier[-1])}."
        )
    else:
        notes.append("No older build can be had.")
    return "inconclusive", f"No good build was found: failing as far back as {_lead(found, oldest)}.", notes


def _out_of_budget(found: Conclusion) -> Answer:
    tally = found.bench.tallies().get(-1 if found.bench.bad is None else found.bench.bad)
    if tally and tally.verdict is Outcome.PASS and not found.meter and not found.bench.plan.options.scan:
        return _not_reproduced(found)
    return ("inconclusive", "No answer: the budget ran out before a passing and a failing build were known.", [])


def _no_change(found: Conclusion) -> Answer:
    verdicts = [found.verdict(one) for one in found.timeline()]
    if Outcome.FAIL in verdicts:
        notes = list(_what_is_missing(found, [found.bench.good, found.bench.bad]))
        return "good-fails", "No answer: no build in the range passes.", notes
    if Outcome.PASS in verdicts:
        return (
            "not-reproduced",
            f"Not reproduced: {count(verdicts.count(Outcome.PASS), 'build')} passed once each.",
            [],
        )
    return "inconclusive", "No answer: no build in the range can be tested.", []


def _levels_alike(found: Conclusion) -> Answer:
    assert found.meter and found.finding.good is not None and found.finding.bad is not None
    for end in (found.finding.bad, found.finding.good):
        if found.meter.gauge.obstacle(end):
            notes = [f"The reason: {_shown(found, end)}.", *_what_is_missing(found, [end])]
            return "inconclusive", f"No answer: {_lead(found, end)} cannot be measured.", notes
    shift = found.meter.shift(found.finding.good, found.finding.bad)
    levels = [
        f"{level.centre:.4g} with a spread of {level.spread:.2g} over {count(level.count, 'run')}"
        for level in (shift.start, shift.end)
    ]
    notes = [
        f"The good end measures {levels[0]}; the bad end {levels[1]}.",
        "If they do differ, average more iterations inside the repro, so that each run is less noisy.",
    ]
    return "inconclusive", "No answer: the two ends cannot be told apart by this metric.", notes


def _unconfirmed(found: Conclusion) -> Answer:
    assert found.finding.good is not None
    pair = f"{found.name(found.finding.good)} passed and {_lead(found, found.finding.bad)} failed"
    notes = found.boundary.notes if found.boundary else []
    if not notes and not found.finding.cut_short:
        notes = [
            "Measured again in turn, the two do not differ. The change may be gradual, or the machine's speed drifted."
        ]
    return "inconclusive", f"No answer: {pair}, but that could not be confirmed.", notes
