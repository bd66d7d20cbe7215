"""Removes the runner's folders and mirror addresses from a report before it is posted."""

import dataclasses
import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from bisectbot.options import Options
from bisectbot.system.files import cache_root
from bisectbot.text import plain

_T = TypeVar("_T")
_INSTALLED = re.compile(r"(?<![\w.:/$-])/(?:[^\s/\"'`]{1,255}/){1,30}?lib(?:64)?/(python3\.\d+t?/)(site-packages/)?")


def without_paths(report: _T, options: Options, script_folders: Sequence[Path]) -> _T:
    """`report` with a name such as `$CACHE` for each of this machine's folders. A `script` in it is left alone."""
    placeholders = _placeholders(options)
    known = "|".join(map(re.escape, sorted(placeholders, key=len, reverse=True)))
    scratch = re.escape(str(Path(tempfile.gettempdir()).resolve()))

    def scrub(text: str) -> str:
        for folder in script_folders:
            text = re.sub(rf"(?<![\w./-]){re.escape(str(folder))}/", "", text)
        text = _INSTALLED.sub(lambda match: match[2] or match[1], text)
        text = re.sub(rf"{scratch}/bisectbot\d+-\w+", "$RUN", text)
        return re.sub(rf"(?<![\w.-])(?:{known})(?![\w-])", lambda match: placeholders[match[0]], text)

    cleaned: _T = _map_strings(report, scrub)
    return cleaned


def _placeholders(options: Options) -> dict[str, str]:
    folders = [
        (Path(os.path.expanduser("~")), "~"),  # noqa: PTH111 (Path.home raises for a user without a name)
        (Path(sys.prefix), "$BISECTBOT"),
        (os.environ.get("RUNNER_TEMP"), "$RUNNER_TEMP"),
        (os.environ.get("GITHUB_WORKSPACE"), "$CHECKOUT"),
        (options.dir, "$CHECKOUT"),
        (cache_root(options.cache_dir), "$CACHE"),
        (options.envs, "$ENVS"),
        *((python, "$PYTHON") for python in (options.python, options.inherit)),
        *((folder, "$WHEELS") for folder in options.find_links),
        *((path, "$DATA") for path in options.data),
        *((where, "$REPO") for _, where in options.repo),
    ]
    placeholders = {
        spelling: name
        for folder, name in folders
        if folder and str(folder).startswith("/") and str(folder) not in ("/", "/usr", "/usr/local")
        for path in (str(folder), os.path.realpath(folder))
        for spelling in (path, quote(path))
    }
    for name in ("pypi_url", "torch_url", "nvidia_url"):
        if (url := getattr(options, name)) != getattr(Options(), name):
            placeholders |= dict.fromkeys((url, plain(url)), f"${name.upper()}")
    return placeholders


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if type(value) is str:
        return change(value)
    if isinstance(value, tuple):
        return tuple(_map_strings(item, change) for item in value)
    if isinstance(value, Mapping):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {name: field for name, field in vars(value).items() if name != "script"}
        return dataclasses.replace(value, **_map_strings(fields, change))
    return value
