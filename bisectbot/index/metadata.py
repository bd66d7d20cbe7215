"""What a wheel declares and holds, read without downloading it and kept for as long as the file is the same."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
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

_LONGEST_HEADER = 1 << 20
_LONGEST_VERSION_FILE = 1 << 16


class Metadata:
    def __init__(self, cache: Path) -> None:
        self._shelf = DiskCache(cache / "metadata")
        self._answers = Memo(self._look_up)
        self._identities = Memo(_identity)
        # Most nightlies declare what the last one did, so these go by the text.
        self._parsed = Memo(_applying)

    def requires(self, wheel: Wheel, python: Python) -> Sequence[Requirement]:
        return self._parsed((self._fact(wheel, "requires"), python))

    def skim(self, wheels: Sequence[Wheel], stride: int) -> None:
        """Read every so many of a run of nightlies, and take those between two that agree to agree too."""
        asked = [(wheel, ("requires",)) for wheel in wheels]
        stops = sorted({*range(0, len(asked), stride), len(asked) - 1})
        read = zip(stops, self._answers.each(asked[stop] for stop in stops), strict=True)
        for (start, declared), (end, later) in pairwise(read):
            for question in asked[start + 1 : end] if declared == later else ():
                self._answers.assume(question, declared)

    def range_for(self, name: str, wheel: Wheel, python: Python) -> SpecifierSet | None:
        """The versions of `name` that `wheel` accepts; None if it does not ask for it."""
        ranges = [needed.specifier for needed in self.requires(wheel, python) if needed.name == name]
        return functools.reduce(SpecifierSet.__and__, ranges) if ranges else None

    def cuda(self, wheel: Wheel, stack: Stack, python: Python) -> str | None:
        """The variant that `wheel` was built for, where anything says."""
        if wheel.variant:
            return wheel.variant
        if stack.cuda_file and (recorded := self._fact(wheel, "cuda", stack.cuda_file)):
            return recorded
        for needed in self.requires(wheel, python):
            runtime = re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?|cuda-toolkit", needed.name)
            if runtime and (pin := re.match(r"==(1\d)\.(\d)", str(needed.specifier))):
                return f"cu{pin[1]}{pin[2]}"
        return None

    def modules(self, wheel: Wheel) -> set[str]:
        """The top-level ones."""
        return set(self._fact(wheel, "modules").split())

    def repository(self, wheel: Wheel) -> str | None:
        return self._fact(wheel, "repository") or None

    def fingerprint(self, wheel: Wheel) -> str | None:
        """Equal for two wheels that differ only in their version stamp. None if it cannot be had by ranges."""
        try:
            return self._fact(wheel, "fingerprint")
        except (Untestable, MachineError, OSError):
            return None

    def _fact(self, wheel: Wheel, *question: str) -> str:
        if isinstance(answer := self._answers((wheel, question)), Untestable):
            raise Untestable(str(answer))
        return answer

    def _look_up(self, asked: tuple[Wheel, tuple[str, ...]]) -> str | Untestable:
        wheel, question = asked
        identity = self._identities(wheel)
        key = [re.split("[?#]", plain(wheel.url))[0], identity, *question]
        if identity and isinstance(kept := self._shelf.get(key), str):
            return kept
        try:
            answer = _READERS[question[0]](wheel, *question[1:])
        except Untestable as error:
            return error  # Not stored: the file may be served again tomorrow.
        if identity:
            self._shelf.put(key, answer)
        return answer


def _identity(wheel: Wheel) -> list[Any] | None:
    """What changes when a file is uploaded again under its name. Without one, nothing is kept on disk."""
    if wheel.source == "folder":
        return None
    listed = [wheel.sha256, wheel.size, wheel.uploaded and wheel.uploaded.isoformat()]
    if (wheel.sha256 or wheel.uploaded) and not wheel.candidate:
        return listed
    served = http.served(wheel.url)
    if not served or not (served.etag or served.modified):
        return None
    return [served.etag, served.modified and served.modified.isoformat()]


def _applying(request: tuple[str, Python]) -> Sequence[Requirement]:
    lines, python = request
    return tuple(needed for line in lines.split("\n") if (needed := _requirement(line, python)))


@functools.lru_cache(4096)
def _requirement(line: str, python: Python) -> Requirement | None:
    # uv reads these too, and mends what it can.
    with contextlib.suppress(ValueError, KeyError, RecursionError, UndefinedComparison, UndefinedEnvironmentName):
        needed = Requirement(line)
        needed.name = canonicalize_name(needed.name)
        return needed if not needed.marker or needed.marker.evaluate(python.markers) else None
    return None


def _requires(wheel: Wheel) -> str:
    """One requirement a line."""
    return "\n".join(_field("Requires-Dist", _header(wheel)))


def _repository(wheel: Wheel) -> str:
    header = _header(wheel)
    return repository_among(_field("Project-URL", header), _field("Home-page", header)) or ""


def _field(name: str, header: str) -> list[str]:
    values = re.findall(rf"^{name}:(.*(?:\n[ \t].*)*)", header, re.MULTILINE | re.IGNORECASE)
    return [" ".join(value.split()) for value in values]


def _header(wheel: Wheel) -> str:
    text = None
    if wheel.has_metadata:
        text = http.fetch(f"{urldefrag(wheel.url).url}.metadata", lambda reply: http.body(reply, _LONGEST_HEADER))
    if text is None:
        with open_wheel(wheel) as archive:
            names = [name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
            if not names:
                raise Untestable(f"{wheel.filename} has no metadata")
            text = read_start(archive, names[0], _LONGEST_HEADER)
    header, ended, _ = text.replace(b"\r\n", b"\n").partition(b"\n\n")
    if not ended and len(text) >= _LONGEST_HEADER:
        raise Untestable(f"{wheel.filename} has over {_LONGEST_HEADER >> 20} MiB of metadata fields")
    return header.decode(errors="replace")


def _cuda(wheel: Wheel, member: str) -> str:
    with open_wheel(wheel) as archive:
        text = read_start(archive, member, _LONGEST_VERSION_FILE) if member in archive.namelist() else b""
    match = re.search(rb"cuda\w{0,40}\s*=\s*['\"](\d\d?)\.(\d)", text)
    return f"cu{int(match[1])}{int(match[2])}" if match else ""


def _modules(wheel: Wheel) -> str:
    with open_wheel(wheel) as archive:
        code = [name for name in archive.namelist() if name.endswith((".py", ".so"))]
    tops = {name.partition("/")[0] if "/" in name else name.partition(".")[0] for name in code}
    return " ".join(sorted(top for top in tops if top.isidentifier()))


def _fingerprint(wheel: Wheel) -> str:
    with open_wheel(wheel, may_download=False) as archive:
        return fingerprint_of(archive, wheel)


_READERS: dict[str, Callable[..., str]] = {
    "requires": _requires,
    "repository": _repository,
    "cuda": _cuda,
    "modules": _modules,
    "fingerprint": _fingerprint,
}
