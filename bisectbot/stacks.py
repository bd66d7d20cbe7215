"""Loads the stack files in `envs/`, which say what a package's wheels do not: its index, repository and so on."""

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import date, time
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from bisectbot.errors import InputError

TORCH = "torch"


@dataclass(frozen=True)
class Stack:
    """One stack file. Each field is one of its keys, which docs/builds.md describes."""

    lead: str  # The package whose builds are searched.
    imports: tuple[str, ...] = ()
    priority: int | None = None
    index: str = "pypi"
    companions: tuple[str, ...] = ()  # Packages such as torchvision, whose version must match the build's torch.
    undeclared: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    family: tuple[str, ...] = ()
    torch_lag_days: int = 0
    cuda_file: str | None = None
    cuts: Mapping[tuple[int, ...], date] = field(default_factory=dict)  # When each branch, such as (2, 7), left main.
    cuts_from: str | None = None
    repository: str | None = None
    source_root: str | None = None
    nightly_at: time | None = None
    tensorrt: str | None = None
    tensorrt_front_ends: tuple[str, ...] = ()
    pypi_alternative: str | None = None


Stacks = Mapping[str, Stack]  # By the name of their lead package.
_KEY_TYPES: dict[str, Any] = {key.name.replace("_", "-"): key.type for key in fields(Stack)} | {"cuts": dict[str, Any]}


def load_stacks(user_folder: Path | None) -> Stacks:
    """Load the built-in stacks and the user's. A user's file replaces the built-in one for the same package."""
    package = Path(__file__).parent
    built_in = package / "envs" if (package / "envs").is_dir() else package.parent / "envs"
    files = [file for folder in (built_in, user_folder) if folder for file in sorted(folder.glob("*.toml"))]
    stacks: dict[str, Stack] = {}
    file_of: dict[str, Path] = {}
    for file in files:
        stack = _read_stack_file(file)
        if (replaced := stacks.get(stack.lead)) and not stack.tensorrt:
            stack = replace(stack, tensorrt=replaced.tensorrt, tensorrt_front_ends=replaced.tensorrt_front_ends)
        stacks[stack.lead], file_of[stack.lead] = stack, file
    for lead, stack in stacks.items():
        for name in filter(None, (*stack.companions, stack.cuts_from)):
            if name not in stacks:
                raise InputError(f"Bad stack file {file_of[lead]}: it names {name!r}, which has no stack file.")
    return {
        lead: replace(stack, cuts=stacks[stack.cuts_from].cuts) if stack.cuts_from else stack
        for lead, stack in stacks.items()
    }


def default_lead(stacks: Stacks, imports: Collection[str], provided: Collection[str] = ()) -> str:
    """Choose the package to search from the modules that a repro imports.

    If two stacks install the same module, the one that a requirement or --inherit has `provided` wins.
    """
    ranked = [
        (stack.priority, stack.lead)
        for stack in stacks.values()
        if stack.priority is not None and any(module in imports for module in stack.imports)
    ]
    lead = min(ranked)[1] if ranked else TORCH
    alternatives = {lead, *same_import_name(stacks, lead)}
    return next((name for name in provided if name in alternatives), lead)


def same_import_name(stacks: Stacks, lead: str) -> list[str]:
    """Return the other stacks that install the same module, as torch-tensorrt-rtx does for torch-tensorrt."""
    module = stack_for(stacks, lead).imports[:1]
    return [name for name, stack in stacks.items() if module and stack.imports[:1] == module and name != lead]


def stack_for(stacks: Stacks, lead: str) -> Stack:
    """Return a package's stack. A package without a stack file is read from PyPI, and gets torch's companions."""
    return stacks.get(lead) or Stack(lead, companions=stacks[TORCH].companions)


def _read_stack_file(file: Path) -> Stack:
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
        if "lead" not in table:
            raise ValueError("'lead', the package's name, is missing")
        return Stack(**{key.replace("-", "_"): _parse_value(key, value) for key, value in table.items()})
    except UnicodeError:
        raise InputError(f"Bad stack file {file}: it is not UTF-8.") from None
    except (ValueError, OSError) as error:
        raise InputError(f"Bad stack file {file}: {error}.") from None


def _parse_value(key: str, value: Any) -> Any:
    if key not in _KEY_TYPES:
        raise ValueError(f"unknown key {key!r}; the keys are {', '.join(_KEY_TYPES)}")
    try:
        value = msgspec.convert(value, _KEY_TYPES[key], builtin_types=[time])
    except msgspec.ValidationError as error:
        raise ValueError(f"{key!r} has the wrong type ({error})") from None
    if key in ("lead", "tensorrt", "pypi-alternative"):
        return canonicalize_name(value, validate=True)
    if key in ("companions", "undeclared", "extras", "tensorrt-front-ends"):
        return tuple(canonicalize_name(name, validate=True) for name in value)
    if key == "index" and value not in ("pypi", "pytorch", "nvidia"):
        raise ValueError("'index' must be pypi, pytorch or nvidia")
    if key == "imports" and not all(module.isidentifier() for module in value):
        raise ValueError("'imports' must be top-level module names")
    if key == "cuts":
        if not all(re.fullmatch(r"\d+\.\d+", series) and type(day) is date for series, day in value.items()):
            raise ValueError('each of the cuts must read like "2.7" = 2025-03-11')
        return {Version(series).release: day for series, day in value.items()}
    return value
