"""Reads facts such as a wheel's requirements without downloading it, and caches them while the file is unchanged."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from urllib.parse import urldefrag

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from bisectbot.errors import MachineError, Untestable
from bisectbot.index import http
from bisectbot.index.disk_cache import DiskCache
from bisectbot.index.fingerprint import read_fingerprint
from bisectbot.index.remote_zip import open_wheel, read_start
from bisectbot.index.wheel import Wheel
from bisectbot.stacks import Stack
from bisectbot.system.memo import Memo
from bisectbot.system.pythons import Python
from bisectbot.text import plain

HOSTED_REPOSITORY = re.compile(r"https://(?:github\.com|gitlab\.com|codeberg\.org)/(?!sponsors/)[\w.-]+/[\w.-]+")
_SOURCE_LABELS = ("source", "source code", "repository", "code")
_MAX_HEADER_SIZE = 1 << 20


class Metadata:
    """Answers questions about wheels. Its methods raise `Untestable` for a wheel that is missing or invalid."""

    def __init__(self, cache: Path) -> None:
        self._disk_cache = DiskCache(cache / "metadata")
        self._facts = Memo(self._load_fact)
        self._upload_identity = Memo(_upload_identity)

    def requires(self, wheel: Wheel, python: Python) -> Sequence[Requirement]:
        """Return the wheel's requirements whose markers apply to `python`."""
        return parse_requirements(self._fact(wheel, "requires"), python)

    def skim(self, wheels: Sequence[Wheel], stride: int) -> None:
        """Read the requirements of every `stride`th nightly. Where two agree, assume the same for those between."""
        queries = [(wheel, ("requires",)) for wheel in wheels]
        sampled = sorted({*range(0, len(queries), stride), len(queries) - 1})
        answers = dict(zip(sampled, self._facts.each(queries[index] for index in sampled), strict=True))
        for start, end in pairwise(sampled):
            if answers[start] == answers[end]:
                for query in queries[start + 1 : end]:
                    self._facts.assume(query, answers[start])

    def range_for(self, name: str, wheel: Wheel, python: Python) -> SpecifierSet | None:
        """Return the versions of `name` that `wheel` accepts, or None if it does not require `name`."""
        ranges = [requirement.specifier for requirement in self.requires(wheel, python) if requirement.name == name]
        return functools.reduce(SpecifierSet.__and__, ranges) if ranges else None

    def cuda(self, wheel: Wheel, stack: Stack, python: Python) -> str | None:
        """Return the wheel's CUDA variant, going by its name, its version file or the CUDA runtime that it pins."""
        if variant := wheel.variant or (stack.cuda_file and self._fact(wheel, "cuda", stack.cuda_file)):
            return variant
        for requirement in self.requires(wheel, python):
            is_runtime = re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?|cuda-toolkit", requirement.name)
            if is_runtime and (pin := re.match(r"==(1\d)\.(\d)", str(requirement.specifier))):
                return f"cu{pin[1]}{pin[2]}"
        return None

    def modules(self, wheel: Wheel) -> set[str]:
        """Return the wheel's top-level modules."""
        return set(self._fact(wheel, "modules").split())

    def repository(self, wheel: Wheel) -> str | None:
        return self._fact(wheel, "repository") or None

    def fingerprint(self, wheel: Wheel) -> str | None:
        """Return a digest that is equal for wheels that differ only in version, or None if ranges cannot give it."""
        with contextlib.suppress(Untestable, MachineError, OSError):
            return self._fact(wheel, "fingerprint")
        return None

    def new_hash(self, wheel: Wheel) -> str | None:
        """The file's hash, if it is not the first that this cache saw for it. That first one is stored here."""
        key = [re.split("[?#]", plain(wheel.url))[0], "first sha256"]
        first = self._disk_cache.get(key)
        if wheel.sha256 and not first:
            self._disk_cache.put(key, wheel.sha256)
        return wheel.sha256 if first and first != wheel.sha256 else None

    def _fact(self, wheel: Wheel, *fact: str) -> str:
        """`fact` is a key of `_READERS`, and any arguments for that reader."""
        answer = self._facts((wheel, fact))
        if isinstance(answer, Untestable):
            raise Untestable(str(answer))
        return answer

    def _load_fact(self, query: tuple[Wheel, tuple[str, ...]]) -> str | Untestable:
        wheel, (fact, *arguments) = query
        identity = self._upload_identity(wheel)
        key = [re.split("[?#]", plain(wheel.url))[0], identity, fact, *arguments]
        if identity and isinstance(cached := self._disk_cache.get(key), str):
            return cached
        try:
            answer = _READERS[fact](wheel, *arguments)
        except Untestable as error:
            return error  # The memo keeps it, but the disk does not, because the file may be served again tomorrow.
        if identity:
            self._disk_cache.put(key, answer)
        return answer


def repository_among(project_urls: Sequence[str], home_pages: Sequence[str]) -> str | None:
    """Choose the source repository from the values of the `Project-URL` ("label, URL") and `Home-page` fields."""
    links = [value.partition(",") for value in project_urls]
    source_urls = [url.strip() for label, _, url in links if label.strip().lower() in _SOURCE_LABELS]
    for url in (*source_urls, *home_pages, *(url.strip() for _, _, url in links)):
        if repository := HOSTED_REPOSITORY.match(url):
            return repository[0]
    return next((url for url in source_urls if re.fullmatch(r"https?://[\w.:/~-]+", url)), None)


def _upload_identity(wheel: Wheel) -> list[object] | None:
    """Return values that change if the file is uploaded again. If there are none, its facts are not stored on disk."""
    if wheel.source == "folder":
        return None
    if (wheel.sha256 or wheel.uploaded) and not wheel.candidate:
        return [wheel.sha256, wheel.size, wheel.uploaded and wheel.uploaded.isoformat()]
    headers = http.file_headers(wheel.url) or {}
    etag, modified = headers.get("ETag"), http.header_time(headers)
    return [etag, modified and modified.isoformat()] if etag or modified else None


@functools.lru_cache(1024)  # Most nightlies have the same requirements as the one before.
def parse_requirements(text: str, python: Python) -> Sequence[Requirement]:
    requirements = []
    for line in text.split("\n"):
        # An invalid requirement is left to uv, which repairs what it can.
        with contextlib.suppress(ValueError, KeyError, RecursionError, UndefinedComparison, UndefinedEnvironmentName):
            requirement = Requirement(line)
            requirement.name = canonicalize_name(requirement.name)
            if not requirement.marker or requirement.marker.evaluate(python.markers):
                requirements.append(requirement)
    return requirements


def _read_fields(wheel: Wheel, *fields: str) -> list[list[str]]:
    """Return the values of each of these fields in the wheel's METADATA."""
    url = f"{urldefrag(wheel.url).url}.metadata"
    text = http.fetch(url, lambda reply: http.read_body(reply, _MAX_HEADER_SIZE)) if wheel.has_metadata else None
    if text is None:
        with open_wheel(wheel) as archive:
            names = [name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
            if not names:
                raise Untestable(f"{wheel.filename} has no metadata")
            text = read_start(archive, names[0], _MAX_HEADER_SIZE)
    header, blank_line, _ = text.replace(b"\r\n", b"\n").partition(b"\n\n")
    if not blank_line and len(text) >= _MAX_HEADER_SIZE:
        raise Untestable(f"{wheel.filename} has over {_MAX_HEADER_SIZE >> 20} MiB of metadata fields")

    def values_of(field: str) -> list[str]:
        values = re.findall(rf"(?im)^{field}:(.*(?:\n[ \t].*)*)", header.decode(errors="replace"))
        return [" ".join(value.split()) for value in values]

    return list(map(values_of, fields))


def _read_cuda(wheel: Wheel, version_file: str) -> str:
    with open_wheel(wheel) as archive:
        text = read_start(archive, version_file, 64 << 10) if version_file in archive.namelist() else b""
    match = re.search(rb"cuda\w{0,40}\s*=\s*['\"](\d\d?)\.(\d)", text)
    return f"cu{int(match[1])}{int(match[2])}" if match else ""


def _read_modules(wheel: Wheel) -> str:
    with open_wheel(wheel) as archive:
        paths = [path for path in archive.namelist() if path.endswith((".py", ".so"))]
    top_level = {path.partition("/")[0] if "/" in path else path.partition(".")[0] for path in paths}
    return " ".join(sorted(name for name in top_level if name.isidentifier()))


_READERS: dict[str, Callable[..., str]] = {
    "requires": lambda wheel: "\n".join(_read_fields(wheel, "Requires-Dist")[0]),
    "repository": lambda wheel: repository_among(*_read_fields(wheel, "Project-URL", "Home-page")) or "",
    "cuda": _read_cuda,
    "modules": _read_modules,
    "fingerprint": read_fingerprint,
}
