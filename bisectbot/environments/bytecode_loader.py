"""Runs inside a repro under `--inherit`, and takes the inherited packages' bytecode from bisectbot's cache.

It is copied into each venv. `PYTHONPYCACHEPREFIX` would not do, since that also hides the bytecode that is in place.
Python itself still checks each file against its source's size and mtime.
"""

import _imp
import sys

uncompiled: "list[str]" = []
"""The inherited sources that Python had to compile. The hook reports them."""


def install(folder: str, sites: "tuple[str, ...]") -> None:
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
    read, write = loader.get_data, loader.set_data

    def get_data(self: object, path: str) -> object:
        source = str(getattr(self, "path", ""))
        if source.startswith(sites) and str(path).endswith(f".{sys.implementation.cache_tag}.pyc"):
            try:
                return read(self, f"{folder}/{_imp.source_hash(0, source.encode(errors='replace')).hex()}.pyc")
            except OSError:
                pass
        return read(self, path)

    def set_data(self: object, path: str, data: bytes, **options: int) -> None:
        if (source := str(getattr(self, "path", ""))).startswith(sites):
            uncompiled.append(source)
        else:
            write(self, path, data, **options)

    loader.get_data, loader.set_data = get_data, set_data
