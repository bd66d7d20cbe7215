"""Where a package's git history is."""

from bisectbot.options import Options
from bisectbot.timeline.project_urls import is_on_a_known_host
from bisectbot.timeline.stacks import Stack


def given_repository(options: Options, package: str) -> str | None:
    given = dict(options.repo)
    return given.get(package) or given.get(package.removesuffix("-nightly"))


def published_repository(options: Options, stack: Stack, in_metadata: str | None) -> str | None:
    # A stranger chooses the package, and with it the address in its metadata.
    distrusted = options.untrusted and not is_on_a_known_host(in_metadata or "")
    return stack.repository or (None if distrusted else in_metadata)
