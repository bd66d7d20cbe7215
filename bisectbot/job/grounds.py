"""What plans share through their `Commons`: all that was read from the indexes and from the machine."""

import os
from collections.abc import Sequence

from bisectbot.job.commons import Commons
from bisectbot.job.request import Request
from bisectbot.job.timeline import Outline, outline
from bisectbot.machine.gpu import Gpu, visible_gpus
from bisectbot.machine.pythons import Python, available_pythons
from bisectbot.machine.workspace import cache_root
from bisectbot.timeline.builds import Build, order_builds
from bisectbot.timeline.catalog import Catalog
from bisectbot.timeline.delisted import Delisted
from bisectbot.timeline.metadata import Metadata
from bisectbot.timeline.offers import Offers
from bisectbot.timeline.once import in_parallel
from bisectbot.timeline.pages import Pages
from bisectbot.timeline.stacks import Stack


class Grounds:
    def __init__(self, request: Request, commons: Commons) -> None:
        self.once, self._request = commons.once, request
        options, stacks = request.options, request.stacks
        self.stacks = stacks
        cache = cache_root(options.cache_dir)
        # Pages and metadata go by URL, so jobs that differ in --pypi-only or --find-links share them too.
        fresh = Catalog(options, commons.once(("pages", cache), lambda: Pages(cache)))
        self.metadata = commons.once(("metadata", cache), lambda: Metadata(cache))
        self.catalog = commons.once(("catalog", fresh.key), lambda: fresh)
        self.key = (fresh.key, repr(stacks))
        self.delisted = commons.once(("delisted", self.key), lambda: Delisted(self.catalog, stacks, options.torch_url))
        self.offers = commons.once(("offers", self.key), lambda: Offers(self.catalog, self.delisted, stacks))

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
