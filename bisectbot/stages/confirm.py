"""The second stage: measure a metric's two builds again, and rule out a difference in their CUDA variant or Python."""

from collections.abc import Iterator
from dataclasses import replace

from bisectbot.builds.pairing import Pairer, Pairing
from bisectbot.errors import Untestable
from bisectbot.evaluation.candidate import Candidate, Installed
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.search.outcome import DECIDED, Ending, Outcome, OutOfBudget, SearchResult
from bisectbot.search.rates import CONFIDENCE
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.findings import Confirmation
from bisectbot.system import cuda


def confirm(axis: BuildAxis, evaluator: Evaluator, result: SearchResult) -> tuple[SearchResult, Confirmation | None]:
    unconfirmed, metric = replace(result, ending=Ending.UNCONFIRMED), evaluator.metric
    try:
        if metric and not metric.confirm(*map(axis.candidate, result.ends)):
            return unconfirmed, None
        confirmation = _on_common_platform(axis, evaluator, *result.ends)
    except OutOfBudget:
        return replace(unconfirmed, cut_short=True), None
    if not confirmation.held:
        return unconfirmed, confirmation
    # A metric's verdicts are as sure as the comparison that confirmed them.
    return (replace(result, confidence=CONFIDENCE) if metric and not metric.steady else result), confirmation


def _on_common_platform(axis: BuildAxis, evaluator: Evaluator, good_index: int, bad_index: int) -> Confirmation:
    good, bad = axis.candidate(good_index), axis.candidate(bad_index)
    pairings = good.installed.pairing, bad.installed.pairing
    if _same_platform(*pairings):
        return Confirmation(good, bad)
    for pairer in _common_platforms(axis, good_index, bad_index):
        new_good, new_bad = (_paired_again(axis, evaluator, index, pairer) for index in (good_index, bad_index))
        common, bad_pairing = (evaluator.experiment.prepare(side).pairing for side in (new_good, new_bad))
        if not common or not bad_pairing or not _same_platform(common, bad_pairing):
            continue
        outcomes = evaluator.settle(new_good), evaluator.settle(new_bad)
        if outcomes == (Outcome.PASS, Outcome.FAIL):
            return Confirmation(new_good, new_bad, pairings, common)
        if set(outcomes) <= set(DECIDED):
            return Confirmation(good, bad, pairings, common, outcomes)
        break
    return Confirmation(good, bad, pairings)


def _same_platform(first: Pairing, second: Pairing) -> bool:
    variants = {first.variant, second.variant} - {None}
    return len(variants) < 2 and first.python == second.python


def _paired_again(axis: BuildAxis, evaluator: Evaluator, index: int, pairer: Pairer) -> Candidate:
    """A build that was on this platform already keeps its runs."""
    known, candidate = axis.candidate(index), axis.paired_by(index, pairer)
    prepared = evaluator.experiment.prepare(candidate)
    unchanged = isinstance(prepared, Installed) and prepared.environment == known.installed.environment
    return known if unchanged else candidate


def _common_platforms(axis: BuildAxis, good_index: int, bad_index: int) -> Iterator[Pairer]:
    """A pairer for each CUDA variant and Python that both builds have, the preferred ones first."""
    pairer, builds = axis.pairer, [axis.timeline.builds[index] for index in (good_index, bad_index)]
    variants = {*cuda.KNOWN_VARIANTS, *builds[0].variants, *builds[1].variants}
    if pairer.preference.variant != "cpu":
        variants.discard("cpu")
    offered = set()
    for python in pairer.pythons:
        for variant in pairer.preference.order(variants):
            narrowed = replace(pairer.preferring(variant), pythons=[python])
            try:
                good, bad = (next(narrowed.pairings(build)) for build in builds)
            except Untestable:
                continue
            if _same_platform(good, bad) and (good.variant, python) not in offered:
                offered.add((good.variant, python))
                yield narrowed
