"""What a wheel declares and holds, read without downloading it."""

import contextlib
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from bisectbot.errors import Untestable
from bisectbot.machine.pythons import Python
from bisectbot.timeline import http
from bisectbot.timeline.catalog import Once
from bisectbot.timeline.stacks import Stack
from bisectbot.timeline.wheels import Wheel


class Metadata:
    def __init__(self) -> None:
        self._declared = Once(_declared)
        self._recorded = Once(_recorded_cuda)

    def requires(self, wheel: Wheel, python: Python) -> list[Requirement]:
        return [
            needed for needed in self._declared(wheel) if not needed.marker or needed.marker.evaluate(python.markers)
        ]

    def range_for(self, name: str, wheel: Wheel, python: Python) -> SpecifierSet | None:
        """The versions of `name` that `wheel` accepts; None if it does not ask for it."""
        ranges = [needed.specifier for needed in self.requires(wheel, python) if needed.name == name]
        return SpecifierSet(",".join(map(str, ranges))) if ranges else None

    def cuda(self, wheel: Wheel, stack: Stack, python: Python) -> str | None:
        """The variant that `wheel` was built for, where anything says."""
        if wheel.variant:
            return wheel.variant
        if stack.cuda_file and (recorded := self._recorded((wheel, stack.cuda_file))):
            return recorded
        for needed in self.requires(wheel, python):
            runtime = re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?|cuda-toolkit", needed.name)
            if runtime and (pin := re.match(r"==(1\d)\.(\d)", str(needed.specifier))):
                return f"cu{pin[1]}{pin[2]}"
        return None


def top_level_modules(wheel: Wheel) -> set[str]:
    with _archive(wheel) as archive:
        code = [name for name in archive.namelist() if name.endswith((".py", ".so"))]
    tops = {name.partition("/")[0] if "/" in name else name.partition(".")[0] for name in code}
    return {top for top in tops if top.isidentifier()}


def _declared(wheel: Wheel) -> list[Requirement]:
    text = http.fetch(f"{wheel.url}.metadata", lambda reply: reply.content) if wheel.has_metadata else None
    if text is None:
        with _archive(wheel) as archive:
            names = [name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
            if not names:
                raise Untestable(f"{wheel.filename} has no metadata")
            text = archive.read(names[0])
    requirements = []
    for line in parse_email(text)[0].get("requires_dist", []):
        with contextlib.suppress(InvalidRequirement):  # uv reads these too, and mends what it can.
            needed = Requirement(line)
            needed.name = canonicalize_name(needed.name)
            requirements.append(needed)
    return requirements


def _recorded_cuda(request: tuple[Wheel, str]) -> str | None:
    wheel, member = request
    with _archive(wheel) as archive:
        text = archive.read(member) if member in archive.namelist() else b""
    match = re.search(rb"cuda\w*\s*=\s*['\"](\d+)\.(\d)", text)
    return f"cu{int(match[1])}{int(match[2])}" if match else None


@contextlib.contextmanager
def _archive(wheel: Wheel) -> Iterator[zipfile.ZipFile]:
    try:
        with contextlib.ExitStack() as opened:
            if wheel.source == "folder":
                archive = zipfile.ZipFile(url2pathname(urlsplit(wheel.url).path))
            else:
                try:
                    archive = zipfile.ZipFile(http.RemoteFile(wheel.url))
                except http.NoRanges:
                    copy = opened.enter_context(tempfile.TemporaryFile())

                    def save(response: requests.Response) -> bool:
                        copy.seek(0)
                        response.raw.decode_content = True
                        shutil.copyfileobj(response.raw, copy)
                        return True

                    if not http.fetch(wheel.url, save):
                        raise FileNotFoundError from None
                    archive = zipfile.ZipFile(copy)
            yield opened.enter_context(archive)
    except FileNotFoundError:
        raise Untestable(f"{wheel.filename} is listed but not served") from None
    except (zipfile.BadZipFile, zlib.error):
        raise Untestable(f"{wheel.filename} is not a valid wheel") from None
