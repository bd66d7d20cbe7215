"""Reads what a project says that it needs, from its pyproject.toml and its requirements files."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from bisectbot.errors import InputError
from bisectbot.options import requirement
from bisectbot.repro.source import decode_text
from bisectbot.text import listing, quote, some_of

_FOR_TESTS = ("test", "tests", "testing")
_FILES = ("requirements.txt", "requirements-test.txt", "test-requirements.txt")
_INCLUDE = re.compile(r"(?:(?P<plain>-r|--requirement)|-c|--constraint)[\s=]*(?P<path>.+)")
_COMMENT_OR_HASH = re.compile(r"(^|\s)(#.*|--hash[= ]\S+)")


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
        if self.unused:
            notes.append(
                f"Of the project's requirements, {listing(some_of(list(map(quote, self.unused))))} went unused."
            )
        return notes

    def read_pyproject(self, file: Path) -> None:
        try:
            table = tomllib.loads(self._read(file))
            project, groups = table.get("project", {}), table.get("dependency-groups", {})
            extras, name = project.get("optional-dependencies", {}), canonicalize_name(project.get("name", ""))
            self.requires_python = SpecifierSet(project.get("requires-python", ""))
            lists = [
                project.get("dependencies", []),
                *(part.get(key, []) for part in (extras, groups) for key in _FOR_TESTS),
            ]
            for lines in lists:  # This grows by the groups and the extras that the lines refer to.
                if not isinstance(lines, list):
                    raise TypeError(f"{quote(str(lines))} is not a list of requirements")
                for line in lines:
                    if isinstance(line, dict):
                        included = [groups[line["include-group"]]]
                    elif (wanted := requirement(line)).name == name:
                        included = [extras[extra] for extra in sorted(wanted.extras)]
                    else:
                        included = []
                        self._add(line, self.requirements)
                    lists += [more for more in included if more not in lists]
        except (ValueError, TypeError, AttributeError, KeyError) as error:
            raise InputError(f"Cannot read the dependencies in {file}: {error}.") from None

    def read_requirements(self, file: Path, into: list[Requirement]) -> None:
        if (file := file.resolve()) in self.files:
            return
        for text in re.sub(r"\\\r?\n", " ", self._read(file)).splitlines():
            line = _COMMENT_OR_HASH.sub("", text).strip()
            if (include := _INCLUDE.fullmatch(line)) and "://" not in line:
                self.read_requirements(file.parent / include["path"], into if include["plain"] else self.constraints)
            elif line.startswith(("-", ".", "/")) or "://" in line or line.endswith(".whl"):
                self.unused.append(line)
            elif line:
                try:
                    self._add(line, into)
                except ValueError as error:
                    raise InputError(f"In {file}, {quote(line)} {error}.") from None

    def _add(self, line: str, into: list[Requirement]) -> None:
        if (wanted := requirement(line)).url:
            self.unused.append(line)
        else:
            into.append(wanted)

    def _read(self, file: Path) -> str:
        if not file.is_file() or not file.resolve().is_relative_to(self.folder):
            raise InputError(f"The project's requirements name {file}, which is no file in {self.folder}.")
        self.files.append(file)
        return decode_text(file.read_bytes(), str(file))


def read_project(folder: Path) -> Project:
    project = Project(folder)
    if (folder / "pyproject.toml").is_file():
        project.read_pyproject(folder / "pyproject.toml")
    for name in _FILES:
        if (folder / name).is_file():
            project.read_requirements(folder / name, project.requirements)
    return project
