"""A program that prints its interpreter's version and packages as JSON. Its arguments are modules to look for."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import site
import sys
import sysconfig
from urllib.parse import unquote, urlsplit


def _describe(modules: list[str]) -> dict[str, object]:
    packages: dict[str, str] = {}
    paths = [entry for entry in sys.path if entry]
    for distribution in importlib.metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            paths.append(unquote(urlsplit(origin["url"]).path))
        if distribution.metadata and (name := distribution.metadata["Name"]):
            packages.setdefault(name, distribution.version)
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    return {
        "version": sys.version_info[:3],
        "abi": "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else "",
        "sites": [entry for entry in sys.path if entry in sites],
        "paths": paths,
        "packages": packages,
        "modules": [module for module in modules if importlib.util.find_spec(module)],
    }


if __name__ == "__main__":
    print(json.dumps(_describe(sys.argv[1:])))
