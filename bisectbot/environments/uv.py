"""Runs uv, and decides whether a failure is the fault of the packages, of the network or of the disk."""

import contextlib
import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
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

# The user's other uv settings, such as indexes, overrides or a torch backend, would change what is installed.
_ALLOWED_UV_VARIABLES = (
    "UV_PYTHON_",
    "UV_HTTP_",
    "UV_CONCURRENT_",
    "UV_SYSTEM_CERTS",
    "UV_NATIVE_TLS",
    "UV_INSECURE_HOST",
)
_DISK_ERROR = re.compile(r"No space left|Disk quota|File too large|Read-only file system|Permission denied")
_NETWORK_ERROR = re.compile(
    r"error sending request|server error|timed out|timeout|Too Many Requests|could not be queried|Unauthorized"
    r"|connection|error decoding response|end of file before|Hash mismatch",
    re.IGNORECASE,
)
_PACKAGE_ERROR = re.compile(
    r"No solution found|Failed to build|40[34] (Forbidden|Not Found)|410 Gone|[Ii]nvalid (zip|package|wheel)"
    r"|wheel is invalid|Failed to extract|Failed to unzip|does not match|incompatible|Failed to (parse|read) metadata"
    r"|conflicting URLs|Bad CRC"
)


class UvRefused(Untestable):
    """uv failed because of the packages themselves, so trying again would not help."""

    def __init__(self, output: str) -> None:
        super().__init__(f"uv cannot install it: {_error_summary(output)}")
        self.output = output


class _TransientError(Exception):
    """uv failed for a reason that may pass, such as a network error."""


@dataclass(frozen=True)
class Uv:
    """Any thread may call any method."""

    cache: Path
    """uv's own cache, which lasts for one job."""
    work: Path
    """The job's temporary folder."""
    pypi_url: str | None
    """None when the job is offline."""
    find_links: tuple[Path, ...]
    tasks: BackgroundTasks
    resolutions: ResolutionCache

    @property
    def source_flags(self) -> list[str]:
        """The flags that say where packages come from. They leave out the index's URL, which may hold a password."""
        flags = [flag for folder in self.find_links for flag in ("--find-links", str(folder))]
        return flags if self.pypi_url else [*flags, "--no-index", "--offline"]

    @property
    def source_flags_for_user(self) -> list[str]:
        """Like `source_flags`, for a command that the user will run without our `uv.toml`."""
        if self.pypi_url is None or self.pypi_url == default_pypi():
            return self.source_flags
        return [*self.source_flags, "--default-index", self.pypi_url]

    def with_cache(self, folder: Path) -> "Uv":
        """A copy that downloads into `folder`, but shares what this one has cached on interpreters and index pages."""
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
        """Run uv, with up to three attempts. Returns the text of `out.txt`, if uv wrote that file.

        The arguments may refer to `requirements.in`, `excludes.txt` and `constraints.txt`, which hold the given lines.
        """
        stop = stop or self.tasks.closing
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=tenacity.stop_after_attempt(3),
            wait=tenacity.wait_exponential(0.5),
            sleep=tenacity.sleep_using_event(stop),
            reraise=True,
        )
        first_text = _as_lines(requirements)
        retry_text = on_main_host(first_text)  # PyTorch's second host refuses some requests at random.
        with self.tasks.tracked(), tempfile.TemporaryDirectory(prefix="call-", dir=self.work) as name:
            folder = Path(name)
            (folder / "excludes.txt").write_text(_as_lines(excludes))
            (folder / "constraints.txt").write_text(_as_lines(constraints))
            (folder / "uv.toml").write_text(_uv_toml(self.pypi_url))
            try:
                for attempt in retrying:
                    with attempt:
                        text = first_text if attempt.retry_state.attempt_number == 1 else retry_text
                        (folder / "requirements.in").write_text(text)
                        if (failure := self._run_once(arguments, folder, on_line, stop)) is not None:
                            raise self._error_for(failure, has_fallback_host=text != retry_text)
            except _TransientError as error:
                raise MachineError(f"uv failed three times, and not because of the build: {error}") from None
            return (folder / "out.txt").read_text() if (folder / "out.txt").exists() else ""

    def _run_once(
        self, arguments: Sequence[str], folder: Path, on_line: Callable[[str], None] | None, stop: threading.Event
    ) -> str | None:
        """Returns uv's output if it failed, and None if it succeeded."""
        output = bytearray()

        def on_output(chunk: bytes) -> None:
            partial_line = output[output.rfind(b"\n") + 1 :]
            output.extend(chunk)
            if on_line:
                *lines, _ = (partial_line + chunk).split(b"\n")
                for line in lines:
                    on_line(line.decode(errors="replace").strip())

        env = {name: value for name, value in os.environ.items() if _is_passed_to_uv(name)}
        env |= {"UV_CACHE_DIR": str(self.cache), "NVIDIA_TENSORRT_DISABLE_INTERNAL_PIP": "1", "UV_NO_WRAP": "1"}
        command = [find_uv_bin(), "--config-file=uv.toml", "--color=never", *arguments]
        with contextlib.suppress(Cancelled):
            if not stop.is_set() and run_tree(command, folder, env, on_output, stop=stop).status == 0:
                return None
        if stop.is_set():
            raise Stopped
        return plain(output.decode(errors="replace"))

    def _error_for(self, output: str, has_fallback_host: bool) -> Exception:
        error = _error_text(output)
        if _DISK_ERROR.search(error):
            free_gb = shutil.disk_usage(self.work).free / 1e9
            return MachineError(
                f"Cannot write to {self.work.parent.parent} ({free_gb:.1f} GB free): {_error_summary(output)}. "
                "Make room, or choose another --cache-dir; finished runs are kept."
            )
        # The explanation of a conflict lists package names, and a name such as `timeout` looks like a network error.
        if "No solution found" in error and "could not be queried" not in error:
            return UvRefused(output)
        if _PACKAGE_ERROR.search(error) and not _NETWORK_ERROR.search(error) and not has_fallback_host:
            return UvRefused(output)
        return _TransientError(_error_summary(output))


def wheels_only_flags(except_for: Iterable[str]) -> list[str]:
    """Flags that let uv build only the named sdists. Building one runs its code unconfined, and can take hours."""
    flags = ["--only-binary", ":all:"]
    for name in except_for:
        flags += ["--no-binary", name]
    return flags


def _as_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _uv_toml(pypi_url: str | None) -> str:
    """Settings that name the index, and cache its pages for ten minutes as PyPI's own headers do.

    Many mirrors send no such headers, and every resolution would then download all the pages again.
    """
    if pypi_url is None:
        return ""
    url = json.dumps(pypi_url, ensure_ascii=False)
    return f'[[index]]\nurl = {url}\ndefault = true\ncache-control = {{ api = "max-age=600", files = "max-age=600" }}\n'


def _is_passed_to_uv(variable: str) -> bool:
    if variable.startswith("UV_"):
        return variable.startswith(_ALLOWED_UV_VARIABLES)
    return variable not in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME")


def _error_text(output: str) -> str:
    """uv's output from its first error on, or all of it if it marks no error."""
    return output[max(output.find("error:"), 0) :]


def _error_summary(output: str) -> str:
    cause = re.sub(r"error: (No solution found when resolving dependencies\s+cause: )?", "", _error_text(output))
    return quote(cause, 400)
