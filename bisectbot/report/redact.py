"""Keeping the runner's folders and mirrors out of a comment."""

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
_INSTALLED = re.compile(
    r"(?<![\w.:/$-])/(?:[^\s/\"'`]{1,255}/){1,30}?(?:lib(?:64)?/)(python3\.\d+t?/)(site-packages/)?"
)


def without_paths(report: _T, options: Options, script_folders: Sequence[Path]) -> _T:
    """`report` with a name such as `$CACHE` for each of this machine's places. A `script` in it stays as it is."""
    places = _places(options)
    known = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    scratch = re.escape(str(Path(tempfile.gettempdir()).resolve()))

    def scrub(text: str) -> str:
        for folder in script_folders:
            text = re.sub(rf"(?<![\w./-]){re.escape(str(folder))}/", "", text)
        text = _INSTALLED.sub(lambda match: match[2] or match[1], text)
        text = re.sub(rf"{scratch}/bisectbot\d+-\w+", "$RUN", text)
        return re.sub(rf"(?<![\w.-])(?:{known})(?![\w-])", lambda match: places[match[0]], text)

    cleaned: _T = _everywhere(report, scrub)
    return cleaned


def _places(options: Options) -> dict[str, str]:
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
    places = {
        spelling: name
        for folder, name in folders
        if folder and str(folder).startswith("/") and str(folder) not in ("/", "/usr", "/usr/local")
        for path in (str(folder), os.path.realpath(folder))
        for spelling in (path, quote(path))
    }
    for name in ("pypi_url", "torch_url", "nvidia_url"):
        if (url := getattr(options, name)) != getattr(Options(), name):
            places |= dict.fromkeys((url, plain(url)), f"${name.upper()}")
    return places


def _everywhere(thing: Any, change: Callable[[str], str]) -> Any:
    if type(thing) is str:
        return change(thing)
    if isinstance(thing, tuple):
        return tuple(_everywhere(one, change) for one in thing)
    if isinstance(thing, Mapping):
        return {name: _everywhere(one, change) for name, one in thing.items()}
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        return dataclasses.replace(
            thing, **_everywhere({name: one for name, one in vars(thing).items() if name != "script"}, change)
        )
    return thing
