"""What the jobs in one process share: index pages, facts about the machine, and venvs."""

import contextlib
import tempfile
from collections.abc import Hashable
from functools import cached_property
from pathlib import Path

from bisectbot.builds.timeline import Indexes
from bisectbot.environments.pool import VenvPool, open_venv_pool
from bisectbot.index.catalog import Catalog
from bisectbot.index.metadata import Metadata
from bisectbot.index.pages import Pages
from bisectbot.options import Options
from bisectbot.runner.launcher import site_files
from bisectbot.sandbox.detect import choose_sandbox
from bisectbot.stacks import load_stacks
from bisectbot.system.files import cache_root, temporary_folder
from bisectbot.system.gpu import Gpu, gpu_names, visible_gpus
from bisectbot.system.memo import Memo, memoize
from bisectbot.system.pythons import Inherited, available_pythons, find_python, inherit_from


class Session(contextlib.ExitStack):
    """A sweep runs all its jobs in one session, so that they see the same newest build. Other jobs have their own."""

    def __init__(self) -> None:
        super().__init__()
        self.load_stacks = memoize(load_stacks)
        self.find_python = memoize(find_python)
        self.available_pythons = memoize(available_pythons)
        self.inherit_from = memoize(inherit_from)
        self.choose_sandbox = memoize(choose_sandbox)
        # Pages and metadata are kept by URL, so even jobs that use different indexes can share them.
        self._pages, self._metadata = Memo(Pages), Memo(Metadata)
        self._indexes: Memo[Hashable, Indexes] = Memo()
        self._venv_pools: Memo[Hashable, VenvPool] = Memo()

    @cached_property
    def gpus(self) -> tuple[Gpu, ...]:
        return visible_gpus()

    @cached_property
    def gpu_names(self) -> dict[str, str]:
        return gpu_names(self.gpus)

    @cached_property
    def scratch(self) -> Path:
        return self.enter_context(temporary_folder(Path(tempfile.gettempdir()).resolve()))

    def indexes(self, options: Options) -> Indexes:
        cache, stacks = cache_root(options.cache_dir), self.load_stacks(options.envs)
        catalog = Catalog(options, self._pages(cache))
        key = (catalog.key, options.envs)
        return self._indexes.get(key, lambda: Indexes(catalog, self._metadata(cache), stacks, options.torch_url))

    def venv_pool(self, options: Options, inherited: Inherited | None) -> VenvPool:
        pypi_url, cache = self.indexes(options).catalog.pypi_url, cache_root(options.cache_dir).resolve()
        key = (cache, options.cache_limit, pypi_url, options.find_links, options.inherit, bool(options.metric))
        return self._venv_pools.get(
            key, lambda: self.enter_context(open_venv_pool(options, pypi_url, inherited, site_files()))
        )


def shared_or_new(session: Session | None) -> contextlib.AbstractContextManager[Session]:
    return contextlib.nullcontext(session) if session else Session()
