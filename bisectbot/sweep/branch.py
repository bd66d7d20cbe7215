"""Keeps the state in a git branch, so that CI runners without a shared disk can use it."""

import base64
import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tenacity

from bisectbot.errors import InputError, MachineError, as_machine_errors
from bisectbot.github.client import connect
from bisectbot.sweep.state import merge_records
from bisectbot.system.files import temporary_folder
from bisectbot.text import plain, quote

DEFAULT_BRANCH = "bisectbot-state"
_GIT_TIMEOUT = 300
_GIT_CONFIG = (
    *("user.name=bisectbot", "user.email=bisectbot@localhost", "commit.gpgSign=false"),
    *("core.autocrlf=false", "core.symlinks=false", "core.hooksPath=/dev/null", "gc.auto=0", "maintenance.auto=false"),
)


@contextlib.contextmanager
def synced(state: Path, remote: str | None, branch: str, *, push: bool = True) -> Iterator[None]:
    """Merge the branch's records into `state`. Afterwards push the new records, even if the block failed.

    `remote` is a URL, a path, or a remote of the repository in the current folder. With None, `state` stays local.
    """
    if remote is None:
        yield
        return
    with as_machine_errors(), temporary_folder(Path(tempfile.gettempdir())) as scratch:
        clone = _Clone(scratch / "branch", remote, branch)
        clone.pull()
        state.mkdir(parents=True, exist_ok=True)
        merge_records(clone.folder, state)
        try:
            yield
        finally:
            if push:
                clone.push(state)


class _Clone:
    """A shallow clone in a separate folder, so that the state needs no `.git` and may be inside another checkout."""

    def __init__(self, folder: Path, remote: str, branch: str) -> None:
        if not shutil.which("git"):
            raise MachineError("A state branch needs git, which is not installed.")
        self.folder, self._ref, self._url = folder, f"refs/heads/{branch}", _resolve_remote(remote)
        if subprocess.call(["git", "check-ref-format", self._ref]):
            raise InputError(f"{quote(branch)} cannot be the name of a branch.")
        self._variables = {**os.environ, "GIT_TERMINAL_PROMPT": "0", **_credentials(self._url)}
        # If bisectbot runs in a git hook, the inherited values of these name the user's own repository.
        self._variables |= {"GIT_DIR": ".git", "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": ".git/index"}
        self._needs_push = False
        folder.mkdir()
        self._git("init", "-q")

    def pull(self) -> None:
        if self._ref in self._git("ls-remote", self._url, self._ref).split():
            self._git("fetch", "-q", "--depth=1", "--no-tags", self._url, self._ref)
            self._git("reset", "-q", "--hard", "FETCH_HEAD")

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(MachineError),
        stop=tenacity.stop_after_attempt(6),
        wait=tenacity.wait_random_exponential(0.1),
        reraise=True,
    )
    def push(self, state: Path) -> None:
        """If another process pushed first, the next attempt commits the records again on top of its commit."""
        try:
            if self._needs_push:
                self.pull()
            merge_records(state, self.folder)
            self._git("add", "--all", "--force")
            if self._git("status", "--porcelain"):
                self._git("commit", "-q", "-m", "Add sweep records")
                self._needs_push = True
            if self._needs_push:
                self._git("push", "-q", self._url, f"HEAD:{self._ref}")
        except MachineError as error:
            raise MachineError(f"{error} The records are kept in {state}.") from None

    def _git(self, *arguments: str) -> str:
        command = ["git", *(word for setting in _GIT_CONFIG for word in ("-c", setting)), *arguments]
        failure = f"git {arguments[0]} failed for the state in {plain(self._url)}"
        try:
            done = subprocess.run(
                command, cwd=self.folder, env=self._variables, capture_output=True, timeout=_GIT_TIMEOUT
            )
        except subprocess.TimeoutExpired:
            raise MachineError(f"{failure}: it took over {_GIT_TIMEOUT} s.") from None
        if done.returncode:
            raise MachineError(f"{failure}: {quote(os.fsdecode(done.stderr))}.")
        return os.fsdecode(done.stdout)


def _resolve_remote(remote: str) -> str:
    """The URL or the absolute path that `remote` stands for."""
    if remote.startswith("-"):
        raise InputError(f"{quote(remote)} is not a git URL, a path or a remote's name.")
    named_url = subprocess.run(["git", "remote", "get-url", remote], capture_output=True).stdout
    location = os.fsdecode(named_url).strip() or remote
    is_url = re.match(r"\w+://|[^/]+:", location)
    return location if is_url else str(Path(location).expanduser().absolute())


def _credentials(url: str) -> dict[str, str]:
    """The variables that give git the job's token, if `url` is on GitHub's own server. The token is never on disk."""
    server = os.environ.get("GITHUB_SERVER_URL", "https://github.com").rstrip("/") + "/"
    if not url.startswith(server):
        return {}
    try:
        token = connect().token
    except InputError:  # A public repository can be read without a token.
        return {}
    index = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    secret = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    return {
        "GIT_CONFIG_COUNT": str(index + 1),
        f"GIT_CONFIG_KEY_{index}": f"http.{server}.extraHeader",
        f"GIT_CONFIG_VALUE_{index}": f"Authorization: Basic {secret}",
    }
