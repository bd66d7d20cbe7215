"""Reads what a project says that it needs, from its pyproject.toml and its requirements files."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from bisectbot.errors import InputError
from bisectbot.options import requirement
from bisectbot.options.layers import as_list
from bisectbot.repro.source import decode_text
from bisectbot.text import listing, quote, some_of

_FOR_TESTS = ("test", "tests", "testing")
_FILES = ("requirements.txt", "requirements-test.txt", "test-requirements.txt")
_INCLUDE = re.compile(r"(?:(?P<plain>-r|--requirement)|-c|--constraint)[\s=]*(?P<path>.+)")
_COMMENT_OR_OPTION = re.compile(r"(^|\s)#.*|(?<=\S)\s+--.*")


@dataclass
class Project:
    folder: Path
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)
    files: list[Path] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    """The lines that name no package on an index, such as `-e .`, a URL or `--index-url`."""

    @property
    def notes(self) -> list[str]:
        names = [quote(str(file.relative_to(self.folder))) for file in self.files]
        notes = [f"The requirements came from {listing(names)}."] if self.requirements else []
        if not self.requirements and any((self.folder / name).exists() for name in ("pyproject.toml", "setup.py")):
            notes.append(
                "No requirements were read from the project, so its imports were installed without its limits."
            )
        if self.unused:
            notes.append(
                f"Of the project's requirements, {listing(some_of(list(map(quote, self.unused))))} went unused."
            )
        return notes

    def read_pyproject(self, file: Path) -> None:
        try:
            table = tomllib.loads(self._read(file))
            project, tools = table.get("project", {}), table.get("tool", {})
            self.requires_python = SpecifierSet(project.get("requires-python", ""))
            for line in _lines_for_tests(project, table.get("dependency-groups", {})):
                self._add(line, self.requirements)
            for line in tools.get("uv", {}).get("constraint-dependencies", []):
                self._add(line, self.constraints)
            files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
            for name in as_list(files):
                self.read_requirements(self.folder / str(name), self.requirements)
        except (ValueError, TypeError, AttributeError, KeyError) as error:
            raise InputError(f"Cannot read the dependencies in {file}: {error}.") from None

    def read_requirements(self, file: Path, into: list[Requirement]) -> None:
        if (file := file.resolve()) in self.files:
            return
        for text in re.sub(r"\\\r?\n", " ", self._read(file)).splitlines():
            line = _COMMENT_OR_OPTION.sub("", text).strip()
            if (include := _INCLUDE.fullmatch(line)) and "://" not in line:
                self.read_requirements(
                    file.parent / include["path"].strip("\"'"), into if include["plain"] else self.constraints
                )
            elif line.startswith(("-", ".")) or "/" in line or line.endswith(".whl"):
                self.unused.append(line)
            elif line:
                try:
                    self._add(line, into)
                except ValueError as error:
                    raise InputError(f"In {file}, {error}.") from None

    def _add(self, line: str, into: list[Requirement]) -> None:
        if (wanted := _parse(line)).url:
            self.unused.append(line)
        else:
            into.append(wanted)

    def _read(self, file: Path) -> str:
        if not file.is_file() or not file.resolve().is_relative_to(self.folder):
            raise InputError(f"The project's requirements name {file}, which is no file in {self.folder}.")
        self.files.append(file)
        return decode_text(file.read_bytes(), str(file))


def _lines_for_tests(project: dict[str, Any], dependency_groups: dict[str, Any]) -> Iterator[str]:
    """The dependencies and those for tests, with any other extra or group that they refer to."""
    tables = project.get("optional-dependencies", {}), dependency_groups
    extras, groups = ({canonicalize_name(key): lines for key, lines in table.items()} for table in tables)
    lists = [
        project.get("dependencies", []),
        *(part.get(key, []) for part in (extras, groups) for key in map(canonicalize_name, _FOR_TESTS)),
    ]
    for lines in lists:
        if not isinstance(lines, list):
            raise TypeError(f"{quote(str(lines))} is not a list of requirements")
        for line in lines:
            included = []
            if isinstance(line, dict):
                included = [groups[canonicalize_name(line["include-group"])]]
            elif (wanted := _parse(line)).name == canonicalize_name(project.get("name", "")):
                included = [extras.get(canonicalize_name(extra), []) for extra in sorted(wanted.extras)]
            else:
                yield line
            lists += [more for more in included if more not in lists]


def _parse(line: str) -> Requirement:
    try:
        return requirement(line)
    except ValueError as error:
        raise ValueError(f"{quote(str(line))} {error}") from None


def read_project(folder: Path) -> Project:
    project = Project(folder)
    if (folder / "pyproject.toml").is_file():
        project.read_pyproject(folder / "pyproject.toml")
    for name in _FILES:
        if (folder / name).is_file():
            project.read_requirements(folder / name, project.requirements)
    return project
