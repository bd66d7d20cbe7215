"""Everything that is read from one set of package indexes. Jobs in one process share it, so each page is read once."""

from collections.abc import Hashable

from bisectbot.builds.build import order_builds
from bisectbot.builds.companion_versions import CompanionVersions
from bisectbot.builds.source_versions import Estimate
from bisectbot.builds.timeline import ListedBuilds
from bisectbot.builds.unlisted import UnlistedNightlies
from bisectbot.index.catalog import Catalog
from bisectbot.index.metadata import Metadata
from bisectbot.stacks import Stack, Stacks
from bisectbot.system.memo import Memo


class Indexes:
    def __init__(self, catalog: Catalog, metadata: Metadata, stacks: Stacks, torch_url: str) -> None:
        self.catalog, self.metadata, self.stacks = catalog, metadata, stacks
        self.unlisted = UnlistedNightlies(catalog, stacks, torch_url)
        self.companion_versions = CompanionVersions(catalog, self.unlisted, stacks)
        self.estimates: Memo[Hashable, Estimate | None] = Memo()
        """Where each source version or commit hash lies among the builds."""
        self._listed: Memo[str, ListedBuilds] = Memo()

    def listed(self, stack: Stack) -> ListedBuilds:
        def read() -> ListedBuilds:
            return ListedBuilds.of(order_builds(self.catalog.files(stack, "release", "nightly"), stack))

        return self._listed.get(stack.lead, read)
