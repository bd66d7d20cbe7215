"""Reads facts such as a wheel's requirements without downloading it, and caches them while the file is unchanged."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urldefrag

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from bisectbot.errors import MachineError, Untestable
from bisectbot.index import http
from bisectbot.index.disk_cache import DiskCache
from bisectbot.index.fingerprint import fingerprint_of
from bisectbot.index.project_urls import repository_among
from bisectbot.index.remote_zip import open_wheel, read_start
from bisectbot.index.wheel import Wheel
from bisectbot.stacks import Stack
from bisectbot.system.memo import Memo
from bisectbot.system.pythons import Python
from bisectbot.text import plain

_MAX_HEADER_SIZE = 1 << 20
_MAX_VERSION_FILE_SIZE = 64 << 10


class _Query(NamedTuple):
    wheel: Wheel
    fact: str
    """A key of `_READERS`. It is part of the cache key."""
    arguments: tuple[str, ...] = ()


class Metadata:
    """Answers questions about wheels. Its methods raise `Untestable` for a wheel that is missing or invalid."""

    def __init__(self, cache: Path) -> None:
        self._disk_cache = DiskCache(cache / "metadata")
        self._facts = Memo(self._load_fact)
        self._upload_identity = Memo(_upload_identity)
        self._requirements: Memo[tuple[str, Python], Sequence[Requirement]] = Memo()

    def requires(self, wheel: Wheel, python: Python) -> Sequence[Requirement]:
        """Return the wheel's requirements whose markers apply to `python`."""
        text = self._fact(wheel, "requires")
        # Most nightlies have the same requirements as the one before, so each distinct text is parsed once.
        return self._requirements.get((text, python), lambda: _parse_requirements(text, python))

    def skim(self, wheels: Sequence[Wheel], stride: int) -> None:
        """Read the requirements of every `stride`th nightly. Where two agree, assume the same for those between."""
        queries = [_Query(wheel, "requires") for wheel in wheels]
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
        if wheel.variant:
            return wheel.variant
        if stack.cuda_file and (variant := self._fact(wheel, "cuda", stack.cuda_file)):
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
        try:
            return self._fact(wheel, "fingerprint")
        except (Untestable, MachineError, OSError):
            return None

    def _fact(self, wheel: Wheel, fact: str, *arguments: str) -> str:
        answer = self._facts(_Query(wheel, fact, arguments))
        if isinstance(answer, Untestable):
            raise Untestable(str(answer))
        return answer

    def _load_fact(self, query: _Query) -> str | Untestable:
        """Return an error instead of raising it, so that the memo keeps it too."""
        identity = self._upload_identity(query.wheel)
        bare_url = re.split("[?#]", plain(query.wheel.url))[0]
        key = [bare_url, identity, query.fact, *query.arguments]
        if identity and isinstance(cached := self._disk_cache.get(key), str):
            return cached
        try:
            answer = _READERS[query.fact](query.wheel, *query.arguments)
        except Untestable as error:
            return error  # It is not stored on disk, because the file may be served again tomorrow.
        if identity:
            self._disk_cache.put(key, answer)
        return answer


def _upload_identity(wheel: Wheel) -> list[object] | None:
    """Return values that change if the file is uploaded again. If there are none, its facts are not stored on disk."""
    if wheel.source == "folder":
        return None
    if (wheel.sha256 or wheel.uploaded) and not wheel.candidate:
        return [wheel.sha256, wheel.size, wheel.uploaded and wheel.uploaded.isoformat()]
    headers = http.file_headers(wheel.url)
    if not headers or not (headers.etag or headers.modified):
        return None
    return [headers.etag, headers.modified and headers.modified.isoformat()]


def _parse_requirements(text: str, python: Python) -> Sequence[Requirement]:
    return tuple(filter(None, (_parse_requirement(line, python) for line in text.split("\n"))))


@functools.lru_cache(4096)
def _parse_requirement(line: str, python: Python) -> Requirement | None:
    """Return None if the marker does not apply. An invalid requirement is left to uv, which repairs what it can."""
    with contextlib.suppress(ValueError, KeyError, RecursionError, UndefinedComparison, UndefinedEnvironmentName):
        requirement = Requirement(line)
        requirement.name = canonicalize_name(requirement.name)
        if not requirement.marker or requirement.marker.evaluate(python.markers):
            return requirement
    return None


def _read_requires(wheel: Wheel) -> str:
    return "\n".join(_field_values("Requires-Dist", _read_header(wheel)))


def _read_repository(wheel: Wheel) -> str:
    header = _read_header(wheel)
    return repository_among(_field_values("Project-URL", header), _field_values("Home-page", header)) or ""


def _field_values(field: str, header: str) -> list[str]:
    values = re.findall(rf"^{field}:(.*(?:\n[ \t].*)*)", header, re.MULTILINE | re.IGNORECASE)
    return [" ".join(value.split()) for value in values]


def _read_header(wheel: Wheel) -> str:
    """Return the fields of the wheel's METADATA, without the description that follows them."""
    text = None
    if wheel.has_metadata:
        text = http.fetch_bytes(f"{urldefrag(wheel.url).url}.metadata", _MAX_HEADER_SIZE)
    if text is None:
        with open_wheel(wheel) as archive:
            names = [name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
            if not names:
                raise Untestable(f"{wheel.filename} has no metadata")
            text = read_start(archive, names[0], _MAX_HEADER_SIZE)
    header, blank_line, _ = text.replace(b"\r\n", b"\n").partition(b"\n\n")
    if not blank_line and len(text) >= _MAX_HEADER_SIZE:
        raise Untestable(f"{wheel.filename} has over {_MAX_HEADER_SIZE >> 20} MiB of metadata fields")
    return header.decode(errors="replace")


def _read_cuda(wheel: Wheel, version_file: str) -> str:
    with open_wheel(wheel) as archive:
        text = read_start(archive, version_file, _MAX_VERSION_FILE_SIZE) if version_file in archive.namelist() else b""
    match = re.search(rb"cuda\w{0,40}\s*=\s*['\"](\d\d?)\.(\d)", text)
    return f"cu{int(match[1])}{int(match[2])}" if match else ""


def _read_modules(wheel: Wheel) -> str:
    with open_wheel(wheel) as archive:
        paths = [path for path in archive.namelist() if path.endswith((".py", ".so"))]
    top_level = {path.partition("/")[0] if "/" in path else path.partition(".")[0] for path in paths}
    return " ".join(sorted(name for name in top_level if name.isidentifier()))


def _read_fingerprint(wheel: Wheel) -> str:
    with open_wheel(wheel, may_download=False) as archive:
        return fingerprint_of(archive, wheel)


_READERS: dict[str, Callable[..., str]] = {
    "requires": _read_requires,
    "repository": _read_repository,
    "cuda": _read_cuda,
    "modules": _read_modules,
    "fingerprint": _read_fingerprint,
}
