"""What a maintainer does with an answer: revert the commit, pin a version, or open a venv to debug in."""

import shlex
from collections.abc import Iterator
from typing import Literal, NamedTuple

from packaging.version import Version

from bisectbot.builds.build import commit_label
from bisectbot.environments.venv import with_build_variables
from bisectbot.evaluation.candidate import Candidate, Installed
from bisectbot.git.packaging import is_compiled_source
from bisectbot.index.wheel import Wheel, nightly_date
from bisectbot.options import Options
from bisectbot.options.flag_words import flag_words
from bisectbot.report import records
from bisectbot.report.stage_notes import describe, reason
from bisectbot.search.outcome import Outcome
from bisectbot.stages.findings import Findings, ReportContext, RevertFinding
from bisectbot.text import plain, quote


class Pin(NamedTuple):
    requirement: str
    command: str


def pin_for(found: Findings, context: ReportContext) -> Pin | None:
    """The pin is exact, since only that version was seen to pass. The command installs what it passed with."""
    if not (build := _passing_build_to_pin(found)):
        return None
    lead, pins, wheels = context.stack.lead, build.environment.pins, build.pairing.wheels
    is_a_side = build in (side.prepared for side in _passing_sides(found))
    carriers = [change.package for change in found.packages.versions] if found.by_date else found.packages.carriers
    blamed = [name for name in carriers if name in pins and is_a_side]
    if found.by_date:  # Nothing else was chosen by hand.
        if not blamed:
            return None
        lead = blamed[0]
    # A nightly's requirements allow a torch that it does not load with.
    paired = [wheel.name for wheel in wheels if wheel.version.is_prerelease or not wheel.listed]
    names = dict.fromkeys([*([lead] if lead in blamed else blamed[:1]), lead, *blamed, *paired])
    requirements = {name: f"{name}=={Version(pins[name].version).public}" for name in names if name in pins}
    urls = {wheel.name: wheel.url for wheel in wheels if not wheel.listed}
    words = [urls.get(name, requirement) for name, requirement in requirements.items()]
    flags = dict.fromkeys(flag for wheel in wheels for flag in _flags_to_find(wheel, context.options))
    command = with_build_variables(" ".join(["pip install", shlex.join(words), *flags]), build.environment)
    return Pin(next(iter(requirements.values())), plain(command))


def _passing_build_to_pin(found: Findings) -> Installed | None:
    """The first release with a fix, or else the build nearest to the change. A commit cannot be pinned."""
    if not found.sides:
        return None
    with_fix = [first.candidate for first in found.first_with_fix if not first.build.nightly]
    by_distance = sorted(found.tested_builds, key=lambda index: abs(index - found.builds.search.ends[0]))
    others = [found.builds.timeline[index].candidate for index in by_distance]
    candidates = filter(None, [*with_fix, *_passing_sides(found), *others, found.newest])
    passing = (candidate.installed for candidate in candidates if found.verdict_of(candidate) is Outcome.PASS)
    return next((build for build in passing if not build.commit), None)


def _passing_sides(found: Findings) -> list[Candidate]:
    """The nearest to the change comes first. A version between two builds' may not fit the lead's requirements."""
    narrowed = [found.packages.narrowed.good] if found.packages.narrowed and found.by_date else []
    return [*narrowed, found.sides[1 if found.builds.is_fix else 0]] if found.sides else []


def _flags_to_find(wheel: Wheel, options: Options) -> list[str]:
    if wheel.source == "folder":
        return [shlex.join(["--find-links", str(folder)]) for folder in options.find_links]
    if wheel.source == "pypi":
        return []
    channel = "nightly" if nightly_date(wheel.version) else "test" if wheel.candidate else None
    on_pytorch = "/".join(filter(None, [options.torch_url, channel, wheel.variant]))
    return [shlex.join(["--extra-index-url", options.nvidia_url if wheel.source == "nvidia" else on_pytorch])]


def first_with_fix(found: Findings) -> Iterator[records.FirstWithFix]:
    for first in found.first_with_fix:
        kind: Literal["nightly", "release"] = "nightly" if first.build.nightly else "release"
        yield records.FirstWithFix(first.label, kind, found.verdict_of(first.candidate))


def first_with_fix_notes(found: Findings) -> Iterator[str]:
    firsts = list(first_with_fix(found))
    if all(not first.build.nightly and first.candidate in (found.sides or ()) for first in found.first_with_fix):
        return  # There is none, or the headline names it.
    sentences = [
        f"The first {first.kind} with the fix is {first.version}."
        if first.outcome == Outcome.PASS
        else f"The first {first.kind} that may have the fix, {first.version}, was not seen to pass."
        for first in firsts
    ]
    if firsts[-1].kind != "release":
        sentences.append("No release that was cut after the bad point has it yet.")
    yield " ".join(sentences)


def reverts(found: Findings) -> Iterator[records.Revert]:
    for revert in found.reverts:
        label = revert.target.installed.label
        if revert.reverted:
            seen = found.observations[revert.reverted]
            yield records.Revert(label, str(seen.verdict), describe(seen))
        else:
            yield records.Revert(
                label, "conflict" if revert.conflict else "not-tried", revert.conflict or revert.obstacle
            )


def revert_notes(found: Findings) -> Iterator[str]:
    if found.named_commit and (commit := found.named_commit.culprit):
        part = "the shipped files of " if any(map(is_compiled_source, commit.files)) else ""
        yield from (f"Reverting {part}{commit.sha[:10]} {_effect(found, revert)}." for revert in found.reverts)


def _effect(found: Findings, revert: RevertFinding) -> str:
    build = f"the {'newest' if revert.target is found.newest else 'bad'} build, {revert.target.installed.label}"
    if revert.conflict:
        return f"conflicts with later changes to {quote(revert.conflict, 120)} in {build}"
    if not revert.reverted:
        return f"was not tried on {build}: {revert.obstacle}"
    seen = found.observations[revert.reverted]
    if seen.verdict is Outcome.PASS:
        return f"fixes {build}"
    if seen.verdict is Outcome.FAIL:
        return f"does not fix {build}. Another change may cause the same failure there"
    return f"gives no verdict on {build}: {reason(seen)}"


def venv_command(found: Findings, context: ReportContext) -> str | None:
    """The command that makes a venv of the failing side."""
    if not found.sides:
        return None
    failing = 0 if found.builds.is_fix else 1
    side, commit = (found.sides[failing], None) if found.by_date else found.closest_sides[failing]
    point, python = commit_label(commit.sha) if commit else side.installed.label, side.installed.environment.python
    flags = [] if context.inherited else ["--python", str(python)]
    flags += ["--by-date"] if found.by_date else []
    words = ["bisectbot", "venv", *context.venv_arguments, *flags, "--at", point, "debug-venv"]
    return plain(shlex.join([*words, *flag_words("args", context.options.args)]))
