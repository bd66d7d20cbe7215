"""Words the answer for each way in which a search can end: a status, one sentence, and the notes that explain it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bisectbot.failures import machine_faults
from bisectbot.report.commit_notes import commit_notes, not_rebuilt, summary_between_commits
from bisectbot.report.context import ReportContext
from bisectbot.report.result import Status
from bisectbot.report.stage_notes import confidence_notes, package_notes, platform_notes, reason
from bisectbot.search.outcome import Outcome
from bisectbot.search.posterior import rate_ruled_out
from bisectbot.search.result import Ending
from bisectbot.stages.candidate import PreparedBuild
from bisectbot.stages.findings import Findings
from bisectbot.text import count


class Summary(NamedTuple):
    status: Status
    text: str
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Summarizer:
    found: Findings
    context: ReportContext

    def summarize(self) -> Summary:
        return {
            Ending.LOCATED: self._located,
            Ending.NOT_REPRODUCED: self._not_reproduced,
            Ending.BAD_UNTESTABLE: self._bad_untestable,
            Ending.GOOD_UNTESTABLE: self._good_untestable,
            Ending.GOOD_FAILS: self._good_fails,
            Ending.NO_GOOD: self._no_good,
            Ending.OUT_OF_BUDGET: self._out_of_budget,
            Ending.FAILED_ONLY_ONCE: self._failed_only_once,
            Ending.BRANCH_ONLY: self._branch_only,
            Ending.NO_CHANGE: self._no_change,
            Ending.LEVELS_ALIKE: self._levels_alike,
            Ending.UNCONFIRMED: self._unconfirmed,
        }[self.found.builds.search.ending]()

    def _located(self) -> Summary:
        found, lead, search = self.found, self.context.stack.lead, self.found.builds.search
        assert found.sides
        earlier, later = (side.installed for side in found.sides)
        before, after = _build_name(earlier), f"{lead} {_build_name(later)}"
        notes = [*self._scan_notes(), *commit_notes(found), *package_notes(found), *platform_notes(found)]
        notes += confidence_notes(found, self.context.options)
        range_notes = [*self._what_hid_the_change(), *notes]
        if any(commit for _, commit in found.closest_sides):
            status, text = summary_between_commits(found, lead)
            return Summary(status, text, range_notes if status == "range" else notes)
        if search.between:
            where = f"one of {len(search.between) + 1} builds: after {lead} {before}, up to {later.label}"
            return Summary("range", f"The {'fix' if found.builds.is_fix else 'change'} is in {where}.", range_notes)
        if search.cut_short and not found.confirmation and not self.context.options.scan:
            text = f"The change seems to lie after {before}, up to {after}, but the search was not finished."
            return Summary("range", text, notes)
        if found.builds.is_fix:
            return Summary("found", f"Fixed in {after}. The build before it, {before}, fails.", notes)
        return Summary("found", f"First failing build: {after}. The build before it, {before}, passes.", notes)

    def _scan_notes(self) -> Iterator[str]:
        found = self.found
        changes = [
            f"{'broke' if found.verdict(before) is Outcome.PASS else 'fixed'} "
            f"between {found.label(before)} and {found.label(after)}"
            for before, after in found.builds.changes
        ]
        if changes:
            yield f"The scan found {count(len(changes), 'change')}: {'; '.join(changes)}."

    def _what_hid_the_change(self) -> Iterator[str]:
        found, search = self.found, self.found.builds.search
        if not search.between:
            return
        for verdict, phrase in ((Outcome.OTHER, "showed a different failure"), (Outcome.SKIP, "could not be tested")):
            if builds := [index for index in search.between if found.verdict(index) is verdict]:
                others = f" and {len(builds) - 1} more" if builds[1:] else ""
                yield f"What hid it: {found.label(builds[0])}{others} {phrase}: {self._reason(builds[0])}."
        if untried := [index for index in search.between if not found.verdict(index)]:
            yield f"{count(len(untried), 'build')} in that range went untried."
        beside_good = search.between[-1 if found.builds.is_fix else 0]
        if found.verdict(beside_good) is Outcome.OTHER and not self.context.options.metric:
            since, other = "until" if found.builds.is_fix else "since", found.label(beside_good)
            yield (
                f"The repro is failing {since} {other}, and with the bad point's error {since} "
                f"{found.label(search.ends[1])}. Either may be the unrelated one; `--bad {other}` follows the other."
            )

    def _not_reproduced(self) -> Summary:
        found, good, bad = self.found, self.found.builds.good_end, self.found.builds.bad_end
        passes, notes = found.observed(bad).tally.passes, []
        if passes > 1:
            notes.append(f"That rules out a failure rate above {rate_ruled_out(passes):.0%}, with 99% confidence.")
        if good is not None and found.verdict(good) is Outcome.PASS:
            notes.append("Both ends pass. If the bug came and went between them, --scan runs every build.")
        elif good is not None and found.verdict(good) is Outcome.OTHER:
            notes.append(f"The good point, {found.label(good)}, fails: {self._reason(good)}. Are the points swapped?")
        if not self.context.options.fail_on:
            notes.append(
                "A repro shows its bug by exiting with an error; --fail-on and --metric read its output instead."
            )
        commit = found.builds.timeline[bad].candidate.installed.commit
        text = f"Not reproduced: {self._name(bad)} passed {count(passes, 'run')}.{not_rebuilt(commit)}"
        return Summary("not-reproduced", text, notes)

    def _failed_only_once(self) -> Summary:
        failed = next(observation for observation in self.found.observations.values() if observation.tally.fails)
        name = f"{self.context.stack.lead} {_build_name(failed.prepared)}"
        text = f"Not reproduced: {name} failed once in {failed.tally.runs} runs, and no other build did."
        note = "A failure that never recurs may have been the machine's, so it blames no build."
        return Summary("not-reproduced", text, [note])

    def _branch_only(self) -> Summary:
        text = (
            f"No fix was found: {self._name(self.found.builds.search.bad)} fails, but none of the nightlies tried does."
        )
        note = "The bug seems to have come in on the release branch, so main had nothing to fix."
        return Summary("inconclusive", text, [note])

    def _bad_untestable(self) -> Summary:
        bad = self.found.builds.bad_end
        notes = self._missing_at(bad)
        if self.found.observed(bad).uncollected:
            notes.append("If that error is itself the bug, name it with --fail-on.")
        return self._untestable("bad", bad, notes)

    def _good_untestable(self) -> Summary:
        good = self.found.builds.search.ends[0]
        return self._both_lack_something(good) or self._untestable("good", good, [])

    def _untestable(self, end: str, index: int, notes: Sequence[str]) -> Summary:
        problem = "fails without showing the bug" if self.found.verdict(index) is Outcome.OTHER else "cannot be tested"
        text = f"No answer: the {end} point, {self._name(index)}, {problem}."
        return Summary("inconclusive", text, [f"The reason: {self._reason(index)}.", *notes])

    def _good_fails(self) -> Summary:
        good = self.found.builds.search.ends[0]
        same = self.found.verdict(good) is Outcome.FAIL
        text = f"No answer: the good point, {self._name(good)}, fails {'the same way' if same else 'differently'}."
        notes = [] if same else [f"It shows {self._reason(good)}."]
        notes.append("Choose another --good, or leave it out and the search will step back until a build passes.")
        return self._both_lack_something(good) or Summary("good-fails", text, notes)

    def _both_lack_something(self, good: int) -> Summary | None:
        notes = self._missing_at(good, self.found.builds.bad_end)
        return (
            Summary("good-fails", "No answer: both ends fail because something is missing.", notes) if notes else None
        )

    def _no_good(self) -> Summary:
        found, tested = self.found, self.found.tested_builds
        oldest_failing = next(index for index in tested if found.verdict(index) is Outcome.FAIL)
        note = "No older build can be had."
        if older := [index for index in tested if index < oldest_failing]:
            note = (
                f"The search looked back to {found.label(older[0])}. The older builds that it tried say nothing of "
                f"this bug; {found.label(older[-1])} shows {self._reason(older[-1])}."
            )
        text = f"No good build was found: failing as far back as {self._name(oldest_failing)}."
        return Summary("inconclusive", text, [*self._missing_at(oldest_failing, found.builds.bad_end), note])

    def _out_of_budget(self) -> Summary:
        options = self.context.options
        if self.found.verdict(self.found.builds.bad_end) is Outcome.PASS and not options.metric and not options.scan:
            return self._not_reproduced()
        return Summary("inconclusive", "No answer: the budget ran out before a passing and a failing build were known.")

    def _no_change(self) -> Summary:
        verdicts = list(map(self.found.verdict, self.found.tested_builds))
        if Outcome.FAIL in verdicts:
            notes = self._missing_at(*self.found.builds.search.ends)
            return Summary("good-fails", "No answer: no build in the range passes.", notes)
        if passed := verdicts.count(Outcome.PASS):
            return Summary("not-reproduced", f"Not reproduced: {count(passed, 'build')} passed once each.")
        return Summary("inconclusive", "No answer: no build in the range can be tested.")

    def _levels_alike(self) -> Summary:
        good, bad = self.found.builds.search.ends
        for end in (bad, good):
            if self.found.verdict(end) and self.found.observed(end).unmeasurable:
                notes = [f"The reason: {self._reason(end)}.", *self._missing_at(end)]
                return Summary("inconclusive", f"No answer: {self._name(end)} cannot be measured.", notes)
        levels = [
            f"{level.centre:.4g} with a spread of {level.spread:.2g} over {count(level.count, 'run')}"
            for end in (good, bad)
            if (level := self.found.observed(end).level)
        ]
        notes = [
            f"The good end measures {levels[0]}; the bad end {levels[1]}.",
            "If they do differ, average more iterations inside the repro, so that each run is less noisy.",
        ]
        return Summary("inconclusive", "No answer: the two ends cannot be told apart by this metric.", notes)

    def _unconfirmed(self) -> Summary:
        search, notes = self.found.builds.search, list(platform_notes(self.found))
        if not notes and not search.cut_short:
            notes = [
                "Measured again in turn, the two do not differ. The change may be gradual, or the machine's speed drifted."
            ]
        seen = f"{self.found.label(search.ends[0])} passed and {self._name(search.bad)} failed"
        return Summary("inconclusive", f"No answer: {seen}, but that could not be confirmed.", notes)

    def _name(self, index: int | None) -> str:
        assert index is not None
        return f"{self.context.stack.lead} {_build_name(self.found.observed(index).prepared)}"

    def _reason(self, index: int) -> str:
        return reason(self.found.observed(index))

    def _missing_at(self, *indexes: int) -> list[str]:
        """What these builds' runs could not find, if each of them failed for that reason."""
        runs = [self.found.observed(index).run for index in indexes]
        missing = [run and machine_faults.missing(run) for run in runs]
        return [f"Missing: {thing}." for thing in dict.fromkeys(missing)] if all(missing) else []


def _build_name(build: PreparedBuild) -> str:
    return build.label + (" (candidate)" if build.pairing and build.pairing.lead.candidate else "")
