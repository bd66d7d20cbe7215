"""A program that prints its interpreter's packages as JSON. Its arguments are modules to look for."""

import importlib.metadata
import importlib.util
import json
import site
import sys
from urllib.parse import unquote, urlsplit

packages: "dict[str, str]" = {}
paths = [entry for entry in sys.path if entry]
for distribution in importlib.metadata.distributions():
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        paths.append(unquote(urlsplit(origin["url"]).path))
    if (metadata := distribution.metadata) and metadata["Name"]:
        packages.setdefault(metadata["Name"], metadata["Version"] or "")
sites = [entry for entry in sys.path if entry in (*site.getsitepackages(), site.getusersitepackages())]
modules = [module for module in sys.argv[1:] if importlib.util.find_spec(module)]
print(json.dumps([sites, packages, modules, paths]))
