"""Calling uv, and telling a build that cannot be installed from a machine that is failing."""

import contextlib
import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import tenacity
from uv import find_uv_bin

from bisectbot.environments.background import BackgroundTasks, Stopped
from bisectbot.environments.resolution_cache import ResolutionCache
from bisectbot.errors import MachineError, Untestable
from bisectbot.index.http import on_main_host
from bisectbot.index.mirrors import default_pypi
from bisectbot.system.process import Cancelled, run_tree
from bisectbot.text import plain, quote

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


class UvRefused(Untestable):
    """uv failed for a reason that lies in the packages."""

    def __init__(self, output: str) -> None:
        super().__init__(f"uv cannot install it: {_gist(output)}")
        self.output = output


class _Transient(Exception):
    pass


@dataclass(frozen=True)
class Uv:
    """It may be called from several threads. Its cache lasts for one job."""

    cache: Path
    work: Path
    pypi_url: str | None
    find_links: tuple[Path, ...]
    crew: BackgroundTasks
    resolutions: ResolutionCache

    @property
    def source_flags(self) -> list[str]:
        flags = [flag for folder in self.find_links for flag in ("--find-links", str(folder))]
        return flags if self.pypi_url else [*flags, "--no-index", "--offline"]

    @property
    def index_flags(self) -> list[str]:
        """For a command that a person runs."""
        mirror = self.pypi_url is not None and self.pypi_url != default_pypi()
        return [*self.source_flags, *(["--default-index", str(self.pypi_url)] if mirror else [])]

    def with_cache(self, folder: Path) -> "Uv":
        """A uv whose wheels go in `folder`, but which knows the interpreters and pages that this one does."""
        folder.mkdir()
        for bucket in (*self.cache.glob("interpreter-v*"), *self.cache.glob("simple-v*")):
            (folder / bucket.name).symlink_to(bucket)
        return replace(self, cache=folder)

    def run(
        self,
        arguments: Sequence[str],
        requirements: Sequence[str] = (),
        on_line: Callable[[str], None] | None = None,
        stop: threading.Event | None = None,
        excludes: Sequence[str] = (),
        constraints: Sequence[str] = (),
    ) -> str:
        """Run uv in a folder with `requirements.in`, `excludes.txt` and `constraints.txt`. Returns any `out.txt`."""
        stop = stop or self.crew.closing
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            stop=tenacity.stop_after_attempt(3),
            wait=tenacity.wait_exponential(0.5),
            sleep=tenacity.sleep_using_event(stop),
            reraise=True,
        )
        text = "".join(f"{line}\n" for line in requirements)
        with self.crew.busy(), tempfile.TemporaryDirectory(prefix="call-", dir=self.work) as name:
            folder = Path(name)
            for file, lines in (("excludes.txt", excludes), ("constraints.txt", constraints)):
                (folder / file).write_text("".join(f"{line}\n" for line in lines))
            (folder / "uv.toml").write_text(_settings(self.pypi_url))
            try:
                for attempt in retrying:
                    with attempt:
                        wanted = text if attempt.retry_state.attempt_number == 1 else on_main_host(text)
                        (folder / "requirements.in").write_text(wanted)
                        self._once(arguments, folder, on_line, stop, on_main_host(wanted) != wanted)
            except _Transient as error:
                raise MachineError(f"uv failed three times, through no fault of a build: {error}") from None
            return (folder / "out.txt").read_text() if (folder / "out.txt").exists() else ""

    def _once(
        self,
        arguments: Sequence[str],
        folder: Path,
        on_line: Callable[[str], None] | None,
        stop: threading.Event,
        other_host: bool,
    ) -> None:
        output_so_far = bytearray()

        def sink(chunk: bytes) -> None:
            unfinished = output_so_far[output_so_far.rfind(b"\n") + 1 :]
            output_so_far.extend(chunk)
            for line in (unfinished + chunk).split(b"\n")[:-1] if on_line else ():
                assert on_line
                on_line(line.decode(errors="replace").strip())

        env = {key: value for key, value in os.environ.items() if _passes(key)}
        env |= {"UV_CACHE_DIR": str(self.cache), "NVIDIA_TENSORRT_DISABLE_INTERNAL_PIP": "1", "UV_NO_WRAP": "1"}
        command = [find_uv_bin(), "--config-file=uv.toml", "--color=never", *arguments]
        with contextlib.suppress(Cancelled):
            if not stop.is_set() and run_tree(command, folder, env, sink, stop=stop).status == 0:
                return
        if stop.is_set():
            raise Stopped
        output = plain(output_so_far.decode(errors="replace"))
        failure = output[max(output.find("error:"), 0) :]
        if _DISK.search(failure):
            free = shutil.disk_usage(self.work).free / 1e9
            raise MachineError(
                f"Cannot write to {self.work.parent.parent} ({free:.1f} GB free): {_gist(output)}. "
                "Make room, or choose another --cache-dir; finished runs are kept."
            )
        # A resolver's proof lists package names, and any word may be one.
        proof = "No solution found" in failure and "could not be queried" not in failure
        if proof or (_BUILD.search(failure) and not _NETWORK.search(failure) and not other_host):
            raise UvRefused(output)
        raise _Transient(_gist(output))


def _settings(pypi_url: str | None) -> str:
    """Pages last as long as PyPI lets them. Many mirrors say nothing, and each resolution would read them all anew."""
    if pypi_url is None:
        return ""
    url = json.dumps(pypi_url, ensure_ascii=False)
    return f'[[index]]\nurl = {url}\ndefault = true\ncache-control = {{ api = "max-age=600", files = "max-age=600" }}\n'


def _passes(variable: str) -> bool:
    if variable.startswith("UV_"):
        return variable.startswith(_KEPT)
    return variable not in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME")


def _gist(output: str) -> str:
    failure = output[max(output.find("error:"), 0) :]
    failure = re.sub(r"error: (No solution found when resolving dependencies\s+cause: )?", "", failure)
    return quote(failure, 400)
