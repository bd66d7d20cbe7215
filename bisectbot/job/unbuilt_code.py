"""A commit runs over another commit's native code and requirements. That alone can make a sound commit fail."""

import re

from bisectbot.culprit.history import Commit
from bisectbot.culprit.shipping import is_compiled_source, lists_requirements
from bisectbot.job.overlays import Overlays
from bisectbot.search.evidence import Outcome
from bisectbot.words import listing, quote, some_of


def why_not_the_culprit(overlays: Overlays, commit: Commit, side: int) -> str | None:
    """For a commit that fails over a wheel where its parent passes: why a full build of it might not fail."""
    sources, sha = overlays.sources, commit.sha
    wheel_commit, wheel = sources.built_from[side].commit, sources.wheels[side].version
    differing = sources.native_differences(side, sha) if sources.built_from[side].matches else []
    compiled = list(filter(is_compiled_source, differing))
    own = [path for path in commit.files if path in differing and (path in compiled or lists_requirements(path))]
    if not (compiled or own) or sources.history.contains(wheel_commit, sha):
        return None
    first = f"{sha[:10]} is the first to fail over the {wheel} wheel, but"
    if (later := overlays.bench.try_commit(sha, built_with_it=True)) and later.commit:
        verdict = overlays.hunt.settle(overlays.bench.add(later, aside=True))
        if verdict is Outcome.PASS:
            return f"{first} it passes over {later.commit.wheel}, which has its native code and requirements."
        if verdict is Outcome.FAIL:
            return None
    if own:
        files = listing(some_of([quote(path, 80) for path in own]))
        return (
            f"{first} it also changes {files}, which that wheel was not built with. To test it whole, build a wheel "
            "for --find-links, or give its new requirements with --with."
        )
    added, removed = sources.history.changed_lines(wheel_commit, sha, compiled)
    new_names = set(re.findall(r"\w+", added)) - set(re.findall(r"\w+", removed))
    candidate = overlays.candidate(sha, side)
    assert candidate is not None
    errors = [link for run in overlays.bench.trials[candidate].runs for link in run.chain]
    absent = [name for link in errors for name in re.findall(r"(?:no attribute|import name) '(\w+)'", link.message)]
    if name := next(filter(new_names.__contains__, absent), None):
        return f"{first} it asks for {quote(name)}, which is in native code that is newer than that wheel."
    return None
