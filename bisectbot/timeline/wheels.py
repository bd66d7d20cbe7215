"""One file on an index, and what its name says."""

import contextlib
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, platform_tags
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from bisectbot.machine.pythons import Python

Source = Literal["folder", "pytorch", "nvidia", "pypi"]
VARIANT = re.compile(r"cpu|cu\d{2,3}")


@dataclass(frozen=True)
class Wheel:
    name: str
    version: Version
    filename: str
    url: str
    source: Source
    tags: frozenset[Tag]
    """Empty for an sdist, which only TensorRT's front end may be."""
    build_tag: tuple[()] | tuple[int, str] = ()
    variant: str | None = None
    uploaded: datetime | None = None
    yanked: bool = False
    requires_python: str | None = None
    has_metadata: bool = False

    @property
    def public(self) -> Version:
        return _public(self.version)

    @property
    def built(self) -> datetime | None:
        """When it was made. A rewrite moves an upload time, so a nightly's own date overrules a far one."""
        if (night := nightly_date(self.version)) is None:
            return self.uploaded
        if self.uploaded and -1 <= (self.uploaded.date() - night).days <= 1:
            return self.uploaded
        return datetime.combine(night, time(23, 59, 59), UTC)

    @property
    def day(self) -> date | None:
        return nightly_date(self.version) or (self.uploaded.date() if self.uploaded else None)

    def fits(self, python: Python) -> bool:
        if self.tags and self.tags.isdisjoint(python.tag_ranks):
            return False
        return _allows(self.requires_python or "", python.full_version)


@functools.cache
def _public(version: Version) -> Version:
    return Version(version.public)


@functools.cache
def _allows(requires_python: str, python: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(python)
    except InvalidSpecifier:
        return True


@functools.cache
def nightly_date(version: Version) -> date | None:
    """The date in `2.9.0.dev20250706` or `2025.2.21`; None for a release."""
    with contextlib.suppress(ValueError):
        if version.dev is not None and len(digits := str(version.dev)) >= 8:
            return date.fromisoformat(digits[:8])
        if len(version.release) >= 3 and 2000 <= version.release[0] < 2100:
            return date(*version.release[:3])
    return None


@functools.cache
def _platforms() -> frozenset[str]:
    return frozenset([*platform_tags(), "any"])


def parse_file(
    project: str,
    filename: str,
    url: str,
    source: Source,
    variant: str | None = None,
    uploaded: str | None = None,
    yanked: bool = False,
    requires_python: str | None = None,
    has_metadata: bool = False,
) -> Wheel | None:
    """None for a file of another project or platform, or with a name that is no distribution's."""
    build_tag: tuple[()] | tuple[int, str] = ()
    tags: frozenset[Tag] = frozenset()
    try:
        if not filename.endswith(".whl"):
            name, version = parse_sdist_filename(filename)
        elif _platforms().isdisjoint(filename[:-4].rpartition("-")[2].split(".")):
            return None
        else:
            name, version, build_tag, tags = parse_wheel_filename(filename)
    except ValueError:
        return None
    if name != project:
        return None
    if version.local and VARIANT.fullmatch(version.local):
        variant = version.local
    elif version.local and source == "pytorch" and VARIANT.match(version.local):
        return None  # such as +cpu.cxx11.abi, which pairs with nothing else
    moment = _moment(uploaded)
    return Wheel(
        name, version, filename, url, source, tags, build_tag, variant, moment, yanked, requires_python, has_metadata
    )


def _moment(text: str | None) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def best_file(files: Iterable[Wheel], python: Python) -> Wheel | None:
    """Among one version's files, the one an installer would take; a local file beats a remote one."""

    def merit(file: Wheel) -> tuple[object, ...]:
        rank = min((python.tag_ranks[tag] for tag in file.tags if tag in python.tag_ranks), default=0)
        return (bool(file.tags), file.source == "folder", not file.yanked, -rank, file.build_tag)

    return max((file for file in files if file.fits(python)), key=merit, default=None)
