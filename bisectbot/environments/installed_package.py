"""Reads an installed package's files, commit and repository, without running any of its code."""

import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bisectbot.index.metadata import parse_requirements, repository_among
from bisectbot.system.pythons import Python

_VERSION_FILE = re.compile(r"\w+/_*version_*\.py")
_COMMIT_VARIABLE = re.compile(
    r"(?:git_version|git_commit|git_hash|commit_id|__commit__)\b[^=\n]*=\s*['\"]g?([0-9a-f]{7,40})['\"]"
)
_COMMIT_IN_VERSION = re.compile(r"__version__\b[^\n]*\+g(?:it)?([0-9a-f]{7,40})\b")
_MAX_HASHED_BYTES = 8 << 20


@dataclass(frozen=True)
class Origin:
    """The commit and the repository that a package says it was built from."""

    commit: str | None = None
    repository: str | None = None


@dataclass(frozen=True)
class Declared:
    """A package's METADATA file. `path` is relative to site-packages."""

    path: str
    text: str
    requirements: Sequence[Requirement]


def find_distribution(site: Path, name: str) -> Distribution | None:
    folder = _dist_info_folders(site).get(canonicalize_name(name))
    return Distribution.at(folder) if folder else None


def declared_by(site: Path, names: Collection[str], python: Python) -> dict[str, Declared]:
    declared = {}
    for name, folder in sorted(_dist_info_folders(site).items()):
        if name in names:
            distribution = Distribution.at(folder)
            requirements = parse_requirements("\n".join(distribution.requires or ()), python)
            declared[name] = Declared(f"{folder.name}/METADATA", distribution.read_text("METADATA") or "", requirements)
    return declared


def python_files(site: Path, name: str) -> dict[str, bytes]:
    paths = _recorded_paths(distribution) if (distribution := find_distribution(site, name)) else []
    return {path: (site / path).read_bytes() for path in paths if path.endswith(".py") and (site / path).is_file()}


def _dist_info_folders(site: Path) -> dict[str, Path]:
    # importlib's own search caches a folder's listing until the folder's mtime changes, and ours have a fixed mtime.
    return {canonicalize_name(folder.stem.rpartition("-")[0]): folder for folder in site.glob("*.dist-info")}


def origin_of(distribution: Distribution, site: Path) -> Origin:
    project_urls = distribution.metadata.get_all("Project-URL", [])
    home_pages = distribution.metadata.get_all("Home-page", [])
    return Origin(_recorded_commit(distribution, site), repository_among(project_urls, home_pages))


def package_files(site: Path, name: str) -> dict[str, str]:
    """Each file of the package, with its git blob hash. The hash is empty for a large file, which is a library."""
    distribution = find_distribution(site, name)
    if distribution is None:
        return {}
    paths = [path for path in _recorded_paths(distribution) if not path.partition("/")[0].endswith(".dist-info")]
    return {path: _git_hash(site / path) for path in paths if (site / path).is_file()}


def blob_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def _recorded_commit(distribution: Distribution, site: Path) -> str | None:
    """The commit named in a top-level package's version file, such as `git_version` in `torch/version.py`."""
    for path in _recorded_paths(distribution):
        if _VERSION_FILE.fullmatch(path) and (site / path).is_file():
            text = (site / path).read_bytes()[:10_000].decode(errors="replace")
            if match := _COMMIT_VARIABLE.search(text) or _COMMIT_IN_VERSION.search(text):
                return match[1]
    return None


def _git_hash(file: Path) -> str:
    return "" if file.stat().st_size > _MAX_HASHED_BYTES else blob_hash(file.read_bytes())


def _recorded_paths(distribution: Distribution) -> list[str]:
    """The paths in RECORD that lie in site-packages. `Distribution.files` would stat each of torch's 13,000."""
    lines = (distribution.read_text("RECORD") or "").splitlines()
    paths = (line.rsplit(",", 2)[0].strip('"') for line in lines)
    return [path for path in paths if ".." not in path and not path.startswith("/")]
