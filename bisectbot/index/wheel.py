"""One file on an index, and what its name says."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag, parse_tag, platform_tags
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from bisectbot.system.pythons import Python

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
    size: int | None = None
    """In bytes, where the index says it."""
    sha256: str | None = None
    candidate: bool = False
    """From PyTorch's test channel: it has a release's name, and may be replaced under that name."""

    def __hash__(self) -> int:
        return hash(self.url)

    @property
    def public(self) -> Version:
        return _version(self.version.public) if self.version.local else self.version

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
        return fits(self.tags, self.requires_python, python)


@functools.cache
def fits(tags: frozenset[Tag], requires_python: str | None, python: Python) -> bool:
    if tags and not any(tag in python.tag_ranks for tag in tags):
        return False
    try:
        return SpecifierSet(requires_python or "").contains(python.full_version)
    except ValueError:
        return True


# By text: 3.0 equals 3.0.0, but each project keeps its own spelling.
_version = functools.cache(Version)


@functools.cache
def nightly_date(version: Version) -> date | None:
    """The date in `2.9.0.dev20250706` or `2025.2.21`; None for a release."""
    with contextlib.suppress(ValueError, OverflowError):
        if version.dev is not None and len(digits := str(version.dev)) >= 8 and digits.startswith("20"):
            return date.fromisoformat(digits[:8])
        if len(version.release) >= 3 and 2000 <= version.release[0] < 2100:
            return date(*version.release[:3])
    return None


@functools.cache
def _platforms() -> frozenset[str]:
    return frozenset([*platform_tags(), "any"])


@functools.cache
def platform_key() -> str:
    return hashlib.sha256(" ".join(sorted(_platforms())).encode()).hexdigest()


def for_this_platform(filename: str) -> bool:
    return not filename.endswith(".whl") or not _platforms().isdisjoint(filename[:-4].rpartition("-")[2].split("."))


@functools.lru_cache(4096)
def _parse_stem(stem: str) -> tuple[str, Version, tuple[()] | tuple[int, str]]:
    """Stems and tags each repeat all over a page."""
    return parse_wheel_filename(f"{stem}-py3-none-any.whl")[:3]


_parse_tag = functools.lru_cache(1024)(parse_tag)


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
    size: int | None = None,
    sha256: str | None = None,
) -> Wheel | None:
    """None for a file of another project or platform, or with a name that is no distribution's."""
    build_tag: tuple[()] | tuple[int, str] = ()
    tags: frozenset[Tag] = frozenset()
    name: str
    try:
        if not filename.endswith(".whl"):
            name, version = parse_sdist_filename(filename)
        elif not for_this_platform(filename):
            return None
        else:
            stem, *tag = filename[:-4].rsplit("-", 3)
            (name, version, build_tag), tags = _parse_stem(stem), _parse_tag("-".join(tag))
    except ValueError:
        return None
    if name != project:
        return None
    if version.local and VARIANT.fullmatch(version.local):
        variant = version.local
    elif version.local and source == "pytorch" and VARIANT.match(version.local):
        return None  # such as +cpu.cxx11.abi, which pairs with nothing else
    listed = (_moment(uploaded), yanked, requires_python, has_metadata, size, sha256)
    return Wheel(name, version, filename, url, source, tags, build_tag, variant, *listed)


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
