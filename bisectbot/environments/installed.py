"""What an installed package says of its own source. Nothing of it is run."""

import hashlib
import re
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from bisectbot.index.project_urls import repository_among

_RECORDED = re.compile(
    r"(?:git_version|git_commit|git_hash|commit_id|__commit__)\b[^=\n]*=\s*['\"]g?([0-9a-f]{7,40})['\"]"
)
_IN_VERSION = re.compile(r"__version__\b[^\n]*\+g(?:it)?([0-9a-f]{7,40})\b")
_LARGEST_HASHED = 8 << 20


@dataclass(frozen=True)
class Origin:
    commit: str | None = None
    repository: str | None = None


def installed_in(site: Path, name: str) -> Distribution | None:
    # importlib's own search remembers a folder's contents by its date, which never changes in these venvs.
    named = {canonicalize_name(one.stem.rpartition("-")[0]): one for one in site.glob("*.dist-info")}
    folder = named.get(canonicalize_name(name))
    return Distribution.at(folder) if folder else None


def origin_of(installed: Distribution, site: Path) -> Origin:
    texts = [
        (site / name).read_bytes()[:10_000].decode(errors="replace")
        for name in _files(installed)
        if re.fullmatch(r"\w+/_*version_*\.py", name) and (site / name).is_file()
    ]
    hashes = (match[1] for text in texts for match in (_RECORDED.search(text), _IN_VERSION.search(text)) if match)
    urls = (installed.metadata.get_all(field, []) for field in ("Project-URL", "Home-page"))
    return Origin(next(hashes, None), repository_among(*urls))


def package_files(site: Path, name: str) -> dict[str, str]:
    """Each file of the package, with the hash that git would give it. A large file is a library, and gets none."""
    found = installed_in(site, name)
    names = [file for file in _files(found) if not file.partition("/")[0].endswith(".dist-info")] if found else []
    return {file: _git_hash(site / file) for file in names if (site / file).is_file()}


def _git_hash(file: Path) -> str:
    if (size := file.stat().st_size) > _LARGEST_HASHED:
        return ""
    return hashlib.sha1(b"blob %d\0%s" % (size, file.read_bytes())).hexdigest()


def _files(installed: Distribution) -> list[str]:
    # Distribution.files would stat each of torch's 13,000.
    names = (line.rsplit(",", 2)[0].strip('"') for line in (installed.read_text("RECORD") or "").splitlines())
    return [name for name in names if ".." not in name and not name.startswith("/")]
