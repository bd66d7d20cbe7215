"""Runs uv, and decides whether a failure is the fault of the packages, of the network or of the disk."""

import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from bisectbot.environments.resolution_cache import ResolutionCache
from bisectbot.errors import MachineError, Untestable
from bisectbot.index.http import on_main_host
from bisectbot.index.pypi_url import default_pypi
from bisectbot.system.background_threads import BackgroundTasks, Stopped
from bisectbot.system.process import Cancelled, run_tree
from bisectbot.text import plain, quote

# The user's other uv settings, such as indexes, overrides or a torch backend, would change what is installed.
_ALLOWED_UV_VARIABLE = re.compile("UV_(PYTHON_|HTTP_|CONCURRENT_|SYSTEM_CERTS|NATIVE_TLS|INSECURE_HOST)")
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
_SECONDS_TO_RESOLVE, _SECONDS_TO_INSTALL = 30 * 60, 3 * 3600


class UvRefused(Untestable):
    """uv failed because of the packages themselves, so trying again would not help."""

    def __init__(self, output: str) -> None:
        super().__init__(f"uv cannot install it: {_error_summary(output)}")
        self.output = output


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
        files: Mapping[str, Iterable[str]] | None = None,
        on_line: Callable[[str], None] = lambda _: None,
        stop: threading.Event | None = None,
    ) -> str:
        """Run uv in a folder with the lines in `files`, up to three times. Returns `out.txt`, if uv wrote that."""
        stop = stop or self.tasks.closing
        texts = {name: "".join(f"{line}\n" for line in lines) for name, lines in (files or {}).items()}
        with self.tasks.tracked(), tempfile.TemporaryDirectory(prefix="call-", dir=self.work) as name:
            folder = Path(name)
            (folder / "uv.toml").write_text(_uv_toml(self.pypi_url))
            for pause in (0, 0.5, 1):
                if stop.wait(pause):
                    raise Stopped
                for file, text in texts.items():
                    (folder / file).write_text(text)
                if (output := self._run_once(arguments, folder, on_line, stop)) is None:
                    return (folder / "out.txt").read_text() if (folder / "out.txt").exists() else ""
                # PyTorch's second host refuses some requests at random.
                tried, texts = texts, {file: on_main_host(text) for file, text in texts.items()}
                self._raise_unless_transient(output, has_fallback_host=texts != tried)
        raise MachineError(f"uv failed three times, and not because of the build: {_error_summary(output or '')}")

    def _run_once(
        self, arguments: Sequence[str], folder: Path, on_line: Callable[[str], None], stop: threading.Event
    ) -> str | None:
        """Returns uv's output if it failed, and None if it succeeded."""
        output = bytearray()

        def on_output(chunk: bytes) -> None:
            *lines, _ = (output[output.rfind(b"\n") + 1 :] + chunk).split(b"\n")
            output.extend(chunk)
            for line in lines:
                on_line(line.decode(errors="replace").strip())

        env = {name: value for name, value in os.environ.items() if _is_passed_to_uv(name)}
        env |= {"UV_CACHE_DIR": str(self.cache), "NVIDIA_TENSORRT_DISABLE_INTERNAL_PIP": "1", "UV_NO_WRAP": "1"}
        command = [find_uv_bin(), "--config-file=uv.toml", "--color=never", *arguments]
        try:
            seconds = _SECONDS_TO_INSTALL if "install" in arguments else _SECONDS_TO_RESOLVE
            status = run_tree(command, folder, env, on_output, seconds, stop=stop).status
        except Cancelled:
            raise Stopped from None
        if status is None:
            raise MachineError(f"uv was still not done after {seconds // 60} minutes. The index may be too slow.")
        return None if status == 0 else plain(output.decode(errors="replace"))

    def _raise_unless_transient(self, output: str, has_fallback_host: bool) -> None:
        error = _error_text(output)
        if _DISK_ERROR.search(error):
            free_gb = shutil.disk_usage(self.work).free / 1e9
            raise MachineError(
                f"Cannot write to {self.work.parent.parent} ({free_gb:.1f} GB free): {_error_summary(output)}. "
                "Make room, or choose another --cache-dir; finished runs are kept."
            )
        # The explanation of a conflict lists package names, and a name such as `timeout` looks like a network error.
        if "No solution found" in error and "could not be queried" not in error:
            raise UvRefused(output)
        if _PACKAGE_ERROR.search(error) and not _NETWORK_ERROR.search(error) and not has_fallback_host:
            raise UvRefused(output)


def wheels_only_flags(except_for: Iterable[str]) -> list[str]:
    """Flags that let uv build only the named sdists. Building one runs its code unconfined, and can take hours."""
    return ["--only-binary", ":all:", *(flag for name in except_for for flag in ("--no-binary", name))]


def _uv_toml(pypi_url: str | None) -> str:
    """Many mirrors send no cache headers, and every resolution would then download all the pages again."""
    if pypi_url is None:
        return ""
    url = json.dumps(pypi_url, ensure_ascii=False)
    return f'[[index]]\nurl = {url}\ndefault = true\ncache-control = {{ api = "max-age=600", files = "max-age=600" }}\n'


def _is_passed_to_uv(variable: str) -> bool:
    if variable.startswith("UV_"):
        return bool(_ALLOWED_UV_VARIABLE.match(variable))
    return variable not in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME")


def _error_text(output: str) -> str:
    """uv's output from its first error on, or all of it if it marks no error."""
    return output[max(output.find("error:"), 0) :]


def _error_summary(output: str) -> str:
    cause = re.sub(r"error: (No solution found when resolving dependencies\s+cause: )?", "", _error_text(output))
    return quote(cause, 400)
