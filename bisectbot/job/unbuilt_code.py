"""A commit runs over another commit's native code and requirements. That alone can make a sound commit fail."""

import re

from bisectbot.git.history import Commit
from bisectbot.git.packaging import is_compiled_source, lists_requirements
from bisectbot.job.overlays import Overlays
from bisectbot.search.outcome import DECIDED, Outcome
from bisectbot.text import listing, quote, some_of

_ABSENT_FROM_A_LIBRARY = re.compile(
    r"(?:(?:module '[\w.]+'|'_OpNamespace' .*|'\w+\.[\w.]+' object) has no attribute|cannot import name) '(\w+)'"
)


def why_not_the_culprit(overlays: Overlays, commit: Commit, side: int, fix: bool) -> str | None:
    """For a commit that behaves unlike its parent over a wheel: why a full build of it might not."""
    sources, sha = overlays.sources, commit.sha
    wheel_commit, wheel = sources.built_from[side].commit, sources.wheels[side].version
    differing = sources.native_differences(side, sha) if sources.built_from[side].matches else []
    unbuilt = [path for path in differing if is_compiled_source(path) or lists_requirements(path)]
    if not unbuilt or sources.history.contains(wheel_commit, sha):
        return None
    first = f"{sha[:10]} is the first to {'pass' if fix else 'fail'} over the {wheel} wheel, but"
    if (later := overlays.bench.try_commit(sha, only_later_wheels=True)) and later.commit:
        verdict = overlays.hunt.settle(overlays.bench.add(later, aside=True))
        if verdict is (Outcome.FAIL if fix else Outcome.PASS):
            does = "fails" if fix else "passes"
            return f"{first} it {does} over {later.commit.wheel}, which has its native code and requirements."
        if verdict in DECIDED:
            return None
    if fix:  # Code that is missing seldom makes a repro pass.
        return None
    if own := [quote(path, 80) for path in commit.files if path in unbuilt]:
        return (
            f"{first} it also changes {listing(some_of(own))}, which that wheel was not built with. To test it whole, "
            "build a wheel for --find-links, or give its new requirements with --with."
        )
    candidate = overlays.candidate(sha, side)
    assert candidate is not None
    errors = [link.message for run in overlays.bench.trials[candidate].runs for link in run.chain]
    absent = {name for message in errors for name in _ABSENT_FROM_A_LIBRARY.findall(message)}
    compiled = list(filter(is_compiled_source, unbuilt))
    if absent and compiled and (names := absent & sources.history.new_words(wheel_commit, sha, compiled)):
        return f"{first} it asks for {quote(min(names))}, which is in native code that is newer than that wheel."
    return None
