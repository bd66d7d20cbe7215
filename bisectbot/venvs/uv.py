"""Calling uv, and telling a build that cannot be installed from a machine that is failing."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import tenacity
from uv import find_uv_bin

from bisectbot.errors import MachineError, Untestable
from bisectbot.machine.process import run_tree
from bisectbot.timeline.http import on_main_host
from bisectbot.timeline.mirrors import DEFAULT_PYPI
from bisectbot.words import plain, quote

# The user's other uv settings (indexes, overrides, a torch backend) would change what is installed.
_KEPT = ("UV_PYTHON_", "UV_HTTP_", "UV_CONCURRENT_", "UV_SYSTEM_CERTS", "UV_NATIVE_TLS", "UV_INSECURE_HOST")
_DISK = re.compile(r"No space left|Disk quota|File too large|Read-only file system|Permission denied")
_NETWORK = re.compile(
    r"error sending request|server error|timed out|timeout|Too Many Requests|could not be queried|Unauthorized"
    r"|connection|error decoding response|end of file before|Hash mismatch",
    re.IGNORECASE,
)
_BUILD = re.compile(
    r"No solution found|Failed to build|40[34] (Forbidden|Not Found)|410 Gone|[Ii]nvalid (zip|package|wheel)"
    r"|wheel is invalid|Failed to extract|Failed to unzip|does not match|incompatible|Failed to (parse|read) metadata"
    r"|conflicting URLs|Bad CRC"
)


class Refused(Untestable):
    """uv failed for a reason that lies in the packages."""

    def __init__(self, output: str) -> None:
        super().__init__(f"uv cannot install it: {_gist(output)}")
        self.output = output


class _Transient(Exception):
    pass


@dataclass(frozen=True)
class Uv:
    cache: Path
    work: Path
    pypi_url: str | None
    find_links: tuple[Path, ...]

    @property
    def index_flags(self) -> list[str]:
        flags = [flag for folder in self.find_links for flag in ("--find-links", str(folder))]
        if self.pypi_url is None:
            return [*flags, "--no-index", "--offline"]
        return flags if self.pypi_url == DEFAULT_PYPI else [*flags, "--default-index", self.pypi_url]

    def run(
        self, arguments: Sequence[str], requirements: Sequence[str] = (), on_line: Callable[[str], None] | None = None
    ) -> None:
        """Run uv in `work`, with `requirements` in the file `requirements.in` there."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            stop=tenacity.stop_after_attempt(3),
            wait=tenacity.wait_exponential(0.5),
            reraise=True,
        )
        text = "".join(f"{line}\n" for line in requirements)
        try:
            for attempt in retrying:
                with attempt:
                    wanted = text if attempt.retry_state.attempt_number == 1 else on_main_host(text)
                    (self.work / "requirements.in").write_text(wanted)
                    self._once(arguments, on_line, on_main_host(wanted) != wanted)
        except _Transient as error:
            raise MachineError(f"uv failed three times, through no fault of a build: {error}") from None

    def _once(self, arguments: Sequence[str], on_line: Callable[[str], None] | None, other_host: bool) -> None:
        chunks: list[bytes] = []

        def sink(chunk: bytes) -> None:
            unfinished = chunks[-1].rpartition(b"\n")[2] if chunks else b""
            chunks.append(chunk)
            for line in (unfinished + chunk).split(b"\n")[:-1] if on_line else ():
                assert on_line
                on_line(line.decode(errors="replace").strip())

        env = {key: value for key, value in os.environ.items() if _passes(key)}
        env |= {"UV_CACHE_DIR": str(self.cache), "NVIDIA_TENSORRT_DISABLE_INTERNAL_PIP": "1", "UV_NO_WRAP": "1"}
        command = [find_uv_bin(), "--no-config", "--color=never", *arguments]
        if run_tree(command, self.work, env, sink).status == 0:
            return
        output = plain(b"".join(chunks).decode(errors="replace"))
        failure = output[max(output.find("error:"), 0) :]
        if _DISK.search(failure):
            free = shutil.disk_usage(self.work).free / 1e9
            raise MachineError(
                f"Cannot write to {self.cache.parent} ({free:.1f} GB free): {_gist(output)}. "
                "Make room, or choose another --cache-dir; finished runs are kept."
            )
        # A resolver's proof lists package names, and any word may be one.
        proof = "No solution found" in failure and "could not be queried" not in failure
        if proof or (_BUILD.search(failure) and not _NETWORK.search(failure) and not other_host):
            raise Refused(output)
        raise _Transient(_gist(output))


def _passes(variable: str) -> bool:
    if variable.startswith("UV_"):
        return variable.startswith(_KEPT)
    return variable not in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME")


def _gist(output: str) -> str:
    failure = output[max(output.find("error:"), 0) :]
    failure = re.sub(r"error: (No solution found when resolving dependencies\s+cause: )?", "", failure)
    return quote(failure, 400)
