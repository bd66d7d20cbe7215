"""Finds the URL or path of a package's git repository."""

from bisectbot.index.project_urls import is_on_a_known_host
from bisectbot.options import Options
from bisectbot.stacks import Stack, Stacks, same_import_name


def given_repository(options: Options, package: str, stacks: Stacks) -> str | None:
    """From --repo, under the package's own name or that of a project with the same source."""
    names = (package, package.removesuffix("-nightly"), *same_import_name(stacks, package))
    return next(filter(None, map(dict(options.repo).get, names)), None)


def published_repository(options: Options, stack: Stack, in_metadata: str | None) -> str | None:
    # With --untrusted, a stranger may have chosen the package, and with it the address in its metadata.
    distrusted = options.untrusted and not is_on_a_known_host(in_metadata or "")
    return stack.repository or (None if distrusted else in_metadata)
