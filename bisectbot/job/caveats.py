"""What a reader should know before trusting an answer."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bisectbot.job.commit_wording import of_commits
from bisectbot.job.conclusion import Conclusion
from bisectbot.report.result import START_AGAIN
from bisectbot.repro.repro import Repro
from bisectbot.search.outcome import Outcome
from bisectbot.search.scan import contradictions
from bisectbot.text import count, listing, quote, some_of

_PAIRING_NOTES = 6
_IN_A_HOME = re.compile(r"""(?<=["'\s=])(?:/home/|/Users/|/root/|[A-Z]:[\\/]+Users[\\/])[^"'\s]{1,200}""")


def caveats(found: Conclusion) -> Iterator[str]:
    bench = found.bench
    if found.finding.cut_short:
        yield "The budget ended the work early. The same command with a larger --max-runs or --max-time goes on."
    yield from bench.missing.notes(bench.trials.values())
    yield from of_commits(found)
    yield from _of_releases(found)
    yield from _of_contradictions(found)
    yield from _of_the_failure(found)
    if not found.sides() and bench.plan.script:
        yield from of_home_folders(bench.plan.script)
    yield from bench.plan.notes
    yield from _of_fallbacks(found)
    sides = found.sides() or ()
    trials = [bench.trials[one] for one in sorted(bench.trials, key=lambda one: one not in sides)]
    notes = list(dict.fromkeys(note for trial in trials if trial.pairing for note in trial.notes))
    yield from notes[:_PAIRING_NOTES]
    if notes[_PAIRING_NOTES:]:
        yield f"There are {len(notes) - _PAIRING_NOTES} more notes like these, on builds further from the change."
    if reused := bench.reused:
        yield f"{count(reused, 'run')} came from the log of an earlier command. {START_AGAIN}"


def of_home_folders(repro: Repro) -> Iterator[str]:
    """An error names only the first folder that could not be made, such as `/home`."""
    paths = dict.fromkeys(path for text in repro.texts[:8] for path in _IN_A_HOME.findall(text))
    if absent := [path for path in paths if not any(Path(path).is_relative_to(data) for data in repro.data)]:
        yield (
            f"The repro names {listing(map(quote, absent[:3]))}, in someone's home folder. It should write to a "
            "relative path, and read what --data offers."
        )


def _of_releases(found: Conclusion) -> Iterator[str]:
    finding, plan = found.finding, found.bench.plan
    why = "presumably a cherry-pick" + ("" if plan.stack.cuts else ", or its branch was cut well before it shipped")
    for release in finding.overruled:
        yield (
            f"The release {found.name(release)} {'passes' if found.verdict(release) is Outcome.PASS else 'fails'}, "
            f"but the nightlies beside it do not: {why}. The search followed the nightlies."
        )
    if not found.sides():
        return
    earlier, later = sorted(finding.ends)
    first, last = plan.builds[earlier], plan.builds[later]
    if finding.branch_only:
        yield "The change is on the release branch alone: the nightlies after its cut that were run do not show it."
        return
    if first.commit or last.commit:
        return
    inside = range(earlier + 1, later)
    asked = sum(one in plan.timeline.gone for one in inside)
    tried = f"{count(asked, 'day')} tried seem to be gone"
    if first.nightly and last.nightly and first.day and last.day:
        missing = (last.day - first.day).days - 1 - len(finding.between)
        if missing > 0 and asked < sum(plan.candidates[one].unlisted_day for one in inside):
            yield f"The nightlies between these two are not listed, and those of {tried}."
        elif missing > 0:
            yield f"There is no nightly for {count(missing, 'day')} between these two."
    elif plan.stack.index == "pytorch" and (asked or first.version.release[:2] != last.version.release[:2]):
        which = "These are releases" if not first.nightly and not last.nightly else "One of these is a release"
        if not plan.catalog.vendors:
            yield f"{which}: the nightlies between them are on PyTorch's index, which was not consulted."
        elif asked:
            yield f"{which}: the nightlies between them are not listed, and those of {tried}."
        elif not first.nightly and not last.nightly:
            yield f"{which}: no nightly between them is listed."


def _of_contradictions(found: Conclusion) -> Iterator[str]:
    builds, finding = found.bench.plan.builds, found.finding
    if found.bench.plan.options.scan or finding.branch_only or not found.sides():
        return
    # Once the answer is on main, the releases have had their own note.
    on_main = all(builds[one].nightly for one in finding.ends)
    line = [one for one in found.timeline() if builds[one].nightly or not (on_main or finding.overruled)]
    if odd := contradictions(line[::-1] if found.fix else line, found.hunt.bench.tallies(), found.hunt.steady):
        yield (
            f"Not everything fits one change: {listing(map(found.name, sorted(odd)))} passed, among builds that "
            "fail. The bug may come and go; --scan reports every change."
        )


def _of_the_failure(found: Conclusion) -> Iterator[str]:
    bug, options = found.bench.bug, found.bench.plan.options
    if options.scan and bug.any_failure and not options.any_failure and not options.fail_on and found.sides():
        yield "The bad point passes, so every failure counted. The table shows which error each stretch has."
    if options.fail_on or not (signatures := bug.signatures):
        return
    if bug.at_import and found.sides():
        yield (
            "At the bad point the stack does not even import, and that error was taken to be the bug. "
            "If yours is another, choose a --bad that imports."
        )
    if len(signatures) > 1:
        yield f"The bad point fails in {len(signatures)} ways, and each counted as the bug."
    if any(signature.kind == "hang" for signature in signatures) and not options.timeout:
        yield "Runs that outlasted a limit of bisectbot's choosing counted as hangs. --timeout sets the limit."


def _of_fallbacks(found: Conclusion) -> Iterator[str]:
    pairer = found.bench.pairer
    stated = found.bench.plan.options.cuda != "auto"
    lacking: dict[tuple[str, str], list[str]] = defaultdict(list)
    for candidate in found.timeline():
        if (trial := found.bench.trials.get(candidate)) and (pairing := trial.pairing):
            had_choice = stated or any(wheel.source == "pytorch" for wheel in pairing.wheels)
            wanted = found.bench.plan.named_variants.get(candidate, pairer.preference.variant)
            if had_choice and pairing.variant not in (None, wanted):
                lacking[wanted, str(pairing.variant)].append(trial.version)
            if pairing.python != pairer.pythons[0]:
                lacking[f"Python {pairer.pythons[0]}", f"Python {pairing.python}"].append(trial.version)
    for (preferred, taken), versions in lacking.items():
        which = listing(some_of(versions))
        yield f"{which} could not be had for {preferred}, and ran with {taken}."
