"""The files in `envs/`: what is known about a lead package beyond what its wheels say."""

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, time
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from bisectbot.errors import InputError

TORCH = "torch"


@dataclass(frozen=True)
class Stack:
    lead: str
    imports: tuple[str, ...] = ()
    priority: int | None = None
    index: str = "pypi"
    companions: tuple[str, ...] = ()
    undeclared: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    family: tuple[str, ...] = ()
    torch_lag_days: int = 0
    cuda_file: str | None = None
    cuts: Mapping[tuple[int, ...], date] = field(default_factory=dict)
    cuts_from: str | None = None
    repository: str | None = None
    source_root: str | None = None
    nightly_at: time | None = None
    tensorrt: str | None = None
    tensorrt_front_ends: tuple[str, ...] = ()
    pypi_alternative: str | None = None


Stacks = Mapping[str, Stack]

_LISTS = ("imports", "companions", "undeclared", "extras", "family", "tensorrt-front-ends")
_KINDS: Mapping[str, tuple[type, str]] = {
    **dict.fromkeys(("lead", "index", "cuda-file", "cuts-from", "repository", "source-root"), (str, "text")),
    **dict.fromkeys(("tensorrt", "pypi-alternative"), (str, "a project's name")),
    **dict.fromkeys(("priority", "torch-lag-days"), (int, "a whole number")),
    **dict.fromkeys(_LISTS, (list, "a list of names")),
    "cuts": (dict, "a table"),
    "nightly-at": (time, "a time such as 11:30:00"),
}


def load_stacks(extra: Path | None) -> Stacks:
    """The built-in stacks, and those in `extra`, which win."""
    package = Path(__file__).parent
    built_in = package / "envs" if (package / "envs").is_dir() else package.parent / "envs"
    files = [file for folder in (built_in, extra) if folder for file in sorted(folder.glob("*.toml"))]
    loaded: dict[str, tuple[Path, Stack]] = {}
    for file, stack in ((file, _read(file)) for file in files):
        if stack.lead in loaded and not stack.tensorrt:  # A file that replaces a built-in one keeps its TensorRT.
            replaced = loaded[stack.lead][1]
            stack = replace(stack, tensorrt=replaced.tensorrt, tensorrt_front_ends=replaced.tensorrt_front_ends)
        loaded[stack.lead] = file, stack
    stacks = {}
    for lead, (file, stack) in loaded.items():
        for name in (*stack.companions, *filter(None, [stack.cuts_from])):
            if name not in loaded:
                raise InputError(f"Bad stack file {file}: it names {name!r}, which has no stack file.")
        stacks[lead] = replace(stack, cuts=loaded[stack.cuts_from][1].cuts) if stack.cuts_from else stack
    return stacks


def default_lead(stacks: Stacks, imports: Collection[str], provided: Collection[str] = ()) -> str:
    """Of two stacks with one import name, one that is `provided` by a requirement or by --inherit is taken."""
    ranked = [
        (stack.priority, stack.lead)
        for stack in stacks.values()
        if stack.priority is not None and any(module in imports for module in stack.imports)
    ]
    lead = min(ranked)[1] if ranked else TORCH
    return next((name for name in provided if name == lead or name in same_import_name(stacks, lead)), lead)


def same_import_name(stacks: Stacks, lead: str) -> list[str]:
    """The other stacks that install the same module, as torch-tensorrt-rtx does for torch-tensorrt."""
    own = stacks[lead].imports[:1] if lead in stacks else ()
    return [stack.lead for stack in stacks.values() if own and stack.imports[:1] == own and stack.lead != lead]


def stack_for(stacks: Stacks, lead: str) -> Stack:
    """A project without a file is read from PyPI, and takes torch's companions."""
    return stacks.get(lead) or Stack(lead, companions=stacks[TORCH].companions)


def _read(file: Path) -> Stack:
    try:
        return _interpret(tomllib.loads(file.read_text("utf-8-sig")))
    except UnicodeError:
        raise InputError(f"Bad stack file {file}: it is not UTF-8.") from None
    except (ValueError, OSError) as error:
        raise InputError(f"Bad stack file {file}: {error}.") from None


def _interpret(table: dict[str, Any]) -> Stack:
    for key, value in table.items():
        if key not in _KINDS:
            raise ValueError(f"unknown key {key!r}; the keys are {', '.join(_KINDS)}")
        kind, described = _KINDS[key]
        if type(value) is not kind or (kind is list and not all(isinstance(item, str) for item in table[key])):
            raise ValueError(f"{key!r} must be {described}")
    if "lead" not in table:
        raise ValueError("'lead', the package's name, is missing")
    if table.get("index", "pypi") not in ("pypi", "pytorch", "nvidia"):
        raise ValueError("'index' must be pypi, pytorch or nvidia")
    if not all(module.isidentifier() for module in table.get("imports", ())):
        raise ValueError("'imports' must be top-level module names")
    for series, day in table.get("cuts", {}).items():
        if not re.fullmatch(r"\d+\.\d+", series) or type(day) is not date:
            raise ValueError('each of the cuts must read like "2.7" = 2025-03-11')
    values: dict[str, Any] = {
        key.replace("-", "_"): tuple(item) if key in _LISTS else item for key, item in table.items()
    }
    for key in ("companions", "undeclared", "extras", "tensorrt_front_ends"):
        values[key] = tuple(canonicalize_name(name, validate=True) for name in values.get(key, ()))
    for key in values.keys() & {"lead", "tensorrt", "pypi_alternative"}:
        values[key] = canonicalize_name(values[key], validate=True)
    values["cuts"] = {Version(series).release: day for series, day in table.get("cuts", {}).items()}
    return Stack(**values)
