"""What plans share through their `Session`: all that was read from the indexes and from the machine."""

import os
from collections.abc import Sequence

from bisectbot.builds.build import Build, order_builds
from bisectbot.builds.companion_versions import CompanionVersions
from bisectbot.builds.timeline import Outline, outline
from bisectbot.builds.unlisted import UnlistedNightlies
from bisectbot.commands.request import Request
from bisectbot.commands.session import Session
from bisectbot.index.catalog import Catalog
from bisectbot.index.metadata import Metadata
from bisectbot.index.pages import Pages
from bisectbot.stacks import Stack
from bisectbot.system.files import cache_root
from bisectbot.system.gpu import Gpu, visible_gpus
from bisectbot.system.memo import in_parallel
from bisectbot.system.pythons import Python, available_pythons


class Grounds:
    def __init__(self, request: Request, commons: Session) -> None:
        self.once, self._request = commons.once, request
        options, stacks = request.options, request.stacks
        self.stacks = stacks
        cache = cache_root(options.cache_dir)
        # Pages and metadata go by URL, so jobs that differ in --pypi-only or --find-links share them too.
        fresh = Catalog(options, commons.once(("pages", cache), lambda: Pages(cache)))
        self.metadata = commons.once(("metadata", cache), lambda: Metadata(cache))
        self.catalog = commons.once(("catalog", fresh.key), lambda: fresh)
        self.key = (fresh.key, repr(stacks))
        self.delisted = commons.once(
            ("delisted", self.key), lambda: UnlistedNightlies(self.catalog, stacks, options.torch_url)
        )
        self.offers = commons.once(("offers", self.key), lambda: CompanionVersions(self.catalog, self.delisted, stacks))

    def gpus(self) -> tuple[Gpu, ...]:
        return self.once(("gpus", *map(os.environ.get, ("PATH", "CUDA_VISIBLE_DEVICES"))), visible_gpus)

    def pythons(self) -> Sequence[Python]:
        offline = self._request.options.offline
        key = ("pythons", offline, *map(os.environ.get, ("PATH", "PYENV_ROOT", "UV_PYTHON_DOWNLOADS")))
        return self.once(key, lambda: tuple(available_pythons(offline)))

    def outline(self, stack: Stack) -> Outline:
        return self.once(("outline", self.key, stack.lead), lambda: self._read(stack))

    def builds(self, stack: Stack) -> Sequence[Build]:
        return self.outline(stack).builds

    def _read(self, stack: Stack) -> Outline:
        """nvidia-smi and uv take about as long as the pages, so they are asked meanwhile."""

        def read() -> object:
            return self.catalog.files(stack, "release", "nightly")

        in_parallel(lambda ask: ask(), [read, self.gpus, *([] if self._request.python else [self.pythons])])
        return outline(order_builds(self.catalog.files(stack, "release", "nightly"), stack))
