"""Parses the PEP 723 block (`# /// script`) at the top of a script."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from bisectbot.errors import InputError
from bisectbot.options import requirement


@dataclass(frozen=True)
class Header:
    dependencies: tuple[Requirement, ...] = ()
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)
    options: Mapping[str, object] = field(default_factory=dict)
    """The `[tool.bisectbot]` table, not yet parsed."""


def read_header(source: str, name: str) -> Header:
    try:
        return _parse_table(tomllib.loads(_extract_toml(source)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"Bad header in {name}: {error}.") from None


def _extract_toml(source: str) -> str:
    """Return the block's TOML, padded so that errors name the script's own line numbers."""
    lines = [line.strip() for line in source.split("\n")]
    starts = [number for number, line in enumerate(lines) if re.fullmatch(r"#\s*///\s*script", line)]
    if not starts:
        return ""
    if len(starts) > 1:
        raise ValueError(f"a second `# /// script` block begins on line {starts[1] + 1}")
    body = [""] * (starts[0] + 1)
    for line in lines[starts[0] + 1 :]:
        if re.fullmatch(r"#\s*///", line):
            return "\n".join(body)
        if line and not line.startswith("#"):
            break
        body.append(line[1:].removeprefix(" "))
    raise ValueError(f"the block on line {starts[0] + 1} has no closing `# ///`")


def _parse_table(table: dict[str, Any]) -> Header:
    for key in table.keys() - {"dependencies", "requires-python", "tool"}:
        raise ValueError(f"unknown key {key!r}; bisectbot's options go under [tool.bisectbot]")
    dependencies, tool = table.get("dependencies", []), table.get("tool", {})
    if not isinstance(dependencies, list):
        raise ValueError("`dependencies` must be a list")
    if not isinstance(tool, dict) or not isinstance(options := tool.get("bisectbot", {}), dict):
        raise ValueError("`tool.bisectbot` must be a table")
    try:
        pythons = SpecifierSet(str(table.get("requires-python", "")))
    except InvalidSpecifier:
        raise ValueError('`requires-python` must be a range such as ">=3.11"') from None
    return Header(tuple(map(_parse_dependency, dependencies)), pythons, options)


def _parse_dependency(item: object) -> Requirement:
    try:
        parsed = requirement(item)
    except ValueError as error:
        raise ValueError(f"{item!r} {error}") from None
    if parsed.url:
        raise ValueError(f"a script may not install {parsed.name} from a URL; pass --with yourself")
    return parsed
