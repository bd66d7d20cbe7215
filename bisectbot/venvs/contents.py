"""What an installed package says of its own source. Nothing of it is run."""

import hashlib
import re
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name

_RECORDED = re.compile(
    r"(?:git_version|git_commit|git_hash|commit_id|__commit__)\b[^=\n]*=\s*['\"]g?([0-9a-f]{7,40})['\"]"
)
_IN_VERSION = re.compile(r"__version__\b[^\n]*\+g(?:it)?([0-9a-f]{7,40})\b")
_FORGE = re.compile(r"https://(?:github\.com|gitlab\.com|codeberg\.org)/(?!sponsors/)[\w.-]+/[\w.-]+")
_SOURCE_LABELS = ("source", "source code", "repository", "code")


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
    links = [line.partition(",") for line in installed.metadata.get_all("Project-URL", [])]
    stated = [url.strip() for label, _, url in links if label.strip().lower() in _SOURCE_LABELS]
    urls = [*stated, *installed.metadata.get_all("Home-page", []), *(url.strip() for _, _, url in links)]
    repositories = [match[0] for match in map(_FORGE.match, urls) if match]
    repositories += [url for url in stated if re.fullmatch(r"https?://[\w.:/~-]+", url)]
    return Origin(next(hashes, None), next(iter(repositories), None))


def python_files(site: Path, name: str) -> dict[str, str]:
    """Each Python file of the package, with the hash that git would give it."""
    found = installed_in(site, name)
    names = [file for file in _files(found) if file.endswith(".py")] if found else []
    contents = ((file, (site / file).read_bytes()) for file in names if (site / file).is_file())
    return {file: hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest() for file, data in contents}


def _files(installed: Distribution) -> list[str]:
    # Distribution.files would stat each of torch's 13,000.
    names = (line.rsplit(",", 2)[0].strip('"') for line in (installed.read_text("RECORD") or "").splitlines())
    return [name for name in names if ".." not in name and not name.startswith("/")]
