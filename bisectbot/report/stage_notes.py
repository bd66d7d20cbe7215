"""Words the findings of the confirmation and newest-build stages, and says how sure the answer is."""

from collections.abc import Iterator

from bisectbot.builds.build import commit_label
from bisectbot.evaluation.candidate import Uninstallable
from bisectbot.evaluation.observation import Observation
from bisectbot.options import Options
from bisectbot.report.records import Change
from bisectbot.report.render import Minor
from bisectbot.search.outcome import Outcome
from bisectbot.stages.findings import Findings
from bisectbot.text import count, listing, quote


def describe(observation: Observation) -> str:
    """Why a candidate has its verdict. Under --metric, a run that did not fail can still be `other`."""
    if observation.detail or observation.verdict is not Outcome.OTHER:
        return observation.detail
    return "measures like neither end" if observation.level else "gave no single number"


def reason(observation: Observation) -> str:
    """The same for use in a sentence, where a repro's own words must be quoted."""
    return observation.detail if isinstance(observation.prepared, Uninstallable) else quote(describe(observation))


def scan_changes(found: Findings) -> Iterator[Change]:
    for old, new in found.builds.changes:
        yield Change(found.label(old), found.label(new), "regression" if found.verdict(old) is Outcome.PASS else "fix")


def platform_notes(found: Findings) -> Iterator[str]:
    if not (confirmation := found.confirmation) or not confirmation.platforms:
        return
    good, bad = confirmation.platforms
    differences = []
    if good.variant and bad.variant and good.variant != bad.variant:
        differences.append(f"the CUDA variant ({good.variant}, {bad.variant})")
    if good.python != bad.python:
        differences.append(f"Python ({good.python}, {bad.python})")
    differ, outcomes = f"The two sides differ in {listing(differences)}", confirmation.outcomes
    if not (common := confirmation.common):
        yield f"{differ}, and the two builds share none that works, so that is a suspect too."
        return
    platform = listing(filter(None, [common.variant, f"Python {common.python}"]))
    if confirmation.held:
        yield f"{differ}, so both sides were run on {platform}. The change held."
        return
    seen = f"both {outcomes[0]}" if outcomes[0] is outcomes[1] else "they behave the other way round"
    flags = (f"--cuda {common.variant} " if common.variant else "") + f"--python {common.python}"
    yield (
        f"{differ}, and on {platform} {seen}. So that difference matters, and neither build can be blamed. "
        f"`{flags}` searches on that platform alone."
    )


def confidence_notes(found: Findings, options: Options) -> Iterator[str]:
    if (shift := found.metric_change) and (whole := found.builds.metric_at_ends):
        relative = f" ({shift.size / abs(shift.start.centre):+.1%})" if shift.start.centre else ""
        margin = f" \u00b1 {shift.margin(0.95):.2g} at 95%" if shift.start.count > 1 else ""
        change = f"{shift.size:+.4g}{margin}{relative}"
        yield f"The metric goes from {shift.start.centre:.4g} to {shift.end.centre:.4g}: {change}."
        if abs(shift.size) + shift.margin(0.95) < 0.8 * abs(whole.size):
            yield f"That is {abs(shift.size / whole.size):.0%} of the difference between the two ends."
    elif not options.steady:
        fails, runs = found.failures_and_runs(Outcome.FAIL)
        flaky = f"The bug is flaky: it showed in {fails} of {runs} runs ({fails / runs:.0%})"
        rate = flaky if fails < runs else f"The bug showed in all {count(runs, 'run')}"
        yield f"{rate} on builds that have it. Confidence: {min(found.builds.search.confidence, 0.999):.1%}."
        if (background := found.failures_and_runs(Outcome.PASS))[0]:
            yield "Builds without the bug fail in the same way by chance: in {} of {} runs.".format(*background)


def newest_build_notes(found: Findings) -> Iterator[str]:
    if not found.newest:
        return
    newest = found.observations[found.newest]
    behaviour = {
        Outcome.FAIL: "still fails",
        Outcome.PASS: "passes",
        Outcome.OTHER: f"fails in another way: {reason(newest)}",
        Outcome.SKIP: f"cannot be tested: {reason(newest)}",
    }
    note = f"The newest build, {newest.prepared.label}, {behaviour[newest.verdict or Outcome.SKIP]}."
    helped = (revert.target for revert in found.reverts if found.verdict_of(revert.reverted) is Outcome.PASS)
    yield Minor(note) if found.newest in helped else note  # The revert's note implies it.
    if found.newest_lacks:  # Without this, a pass would read as a fix.
        yield f"That build does not have {commit_label(found.newest_lacks)}."
