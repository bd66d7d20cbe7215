"""Checks a culprit that ran over another commit's native code or requirements, which can make a sound commit fail."""

import re
from functools import partial

from bisectbot.git.history import Commit
from bisectbot.git.packaging import is_compiled_source, lists_requirements
from bisectbot.search.outcome import DECIDED, Outcome
from bisectbot.stages.build_axis import BuildAxis
from bisectbot.stages.commit_axis import CommitAxis
from bisectbot.stages.findings import Doubt, DoubtKind

# A name that a module, torch.ops or an extension's class lacks. An error about None or a list is plain Python's.
_MISSING_SYMBOL = re.compile(
    r"(?:(?:module '[\w.]+'|'_OpNamespace' .*|'\w+\.[\w.]+' object) has no attribute|cannot import name) '(\w+)'"
)


def doubt_about(commit: Commit, side: int, is_fix: bool, commits: CommitAxis, builds: BuildAxis) -> Doubt | None:
    """The commit behaves unlike its parent over one wheel. This gives a reason why a full build of it might not."""
    source, evaluator, sha = commits.source, commits.evaluator, commit.sha
    wheel = source.built_from[side]
    differing = source.native_differences(side, sha) if wheel.matches else []
    unbuilt = [path for path in differing if is_compiled_source(path) or lists_requirements(path)]
    if not unbuilt or source.history.contains(wheel.commit, sha):
        return None

    if on_later_wheel := builds.commit(sha, partial(evaluator.experiment.settings, None), only_later_wheels=True):
        verdict = evaluator.settle(on_later_wheel)
        if verdict is (Outcome.FAIL if is_fix else Outcome.PASS):
            return Doubt(DoubtKind.DIFFERS_ON_LATER_WHEEL, (str(on_later_wheel.installed.pairing.lead.version),))
        if verdict in DECIDED:
            return None
    if is_fix:
        return None  # Missing code seldom makes a repro pass.
    if changed := tuple(path for path in commit.files if path in unbuilt):
        return Doubt(DoubtKind.CHANGES_UNBUILT_FILES, changed)

    runs = evaluator.evidence.runs_of(commits.candidate(sha, side))
    missing = {name for run in runs for error in run.chain for name in _MISSING_SYMBOL.findall(error.message)}
    sources = list(filter(is_compiled_source, unbuilt))
    if missing and sources and (symbols := missing & source.history.new_words(wheel.commit, sha, sources)):
        return Doubt(DoubtKind.ASKS_FOR_NEW_SYMBOL, (min(symbols),))
    return None
