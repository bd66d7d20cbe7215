"""A program that describes the interpreter which runs it, as JSON. Arguments: modules to look for."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import site
import sys
import sysconfig


def _survey(modules: list[str]) -> dict[str, object]:
    packages: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        if distribution.metadata and (name := distribution.metadata["Name"]):
            packages.setdefault(name, distribution.version)
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    return {
        "version": sys.version_info[:3],
        "abi": "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else "",
        "sites": [entry for entry in sys.path if entry in sites],
        "packages": packages,
        "modules": [module for module in modules if importlib.util.find_spec(module)],
    }


if __name__ == "__main__":
    print(json.dumps(_survey(sys.argv[1:])))
