"""Keeps the state in a git branch, so that CI runners without a shared disk can use it."""

import base64
import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tenacity

from bisectbot.errors import InputError, MachineError, as_machine_errors
from bisectbot.github.client import connect
from bisectbot.sweep.journal import merge_records
from bisectbot.system.files import temporary_folder
from bisectbot.text import plain, quote

DEFAULT_BRANCH = "bisectbot-state"
_PUSH_ATTEMPTS = 6
_GIT_TIMEOUT = 300
_GIT_CONFIG = (
    "user.name=bisectbot",
    "user.email=bisectbot@localhost",
    "commit.gpgSign=false",
    "core.autocrlf=false",
    "core.symlinks=false",
    f"core.hooksPath={os.devnull}",
    "gc.auto=0",
    "maintenance.auto=false",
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
        import git  # GitPython cannot be imported if git is not installed.

        folder.mkdir()
        self.folder = folder
        self._ref = f"refs/heads/{branch}"
        self._git = git.Git(folder)
        status, _, _ = self._execute("check-ref-format", self._ref)
        if status:
            raise InputError(f"{quote(branch)} cannot be the name of a branch.")
        self._url = self._resolve_remote(remote)
        self._git.update_environment(GIT_TERMINAL_PROMPT="0", **_credentials(self._url))
        # If bisectbot runs in a git hook, the inherited values of these name the user's own repository.
        self._git.update_environment(
            GIT_DIR=str(folder / ".git"), GIT_WORK_TREE=str(folder), GIT_INDEX_FILE=str(folder / ".git" / "index")
        )
        self._run("init", "-q")

    def pull(self) -> None:
        if self._ref in self._run("ls-remote", self._url, self._ref).split():
            self._run("fetch", "-q", "--depth=1", "--no-tags", self._url, self._ref)
            self._run("reset", "-q", "--hard", "FETCH_HEAD")

    def push(self, state: Path) -> None:
        """If another process pushed first, the records are committed again on top of its commit."""
        for attempt in tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(MachineError),
            stop=tenacity.stop_after_attempt(_PUSH_ATTEMPTS),
            wait=tenacity.wait_random_exponential(0.1),
            reraise=True,
        ):
            with attempt:
                self._commit_and_push(state, is_retry=attempt.retry_state.attempt_number > 1)

    def _commit_and_push(self, state: Path, is_retry: bool) -> None:
        if is_retry:
            self.pull()
        merge_records(state, self.folder)
        self._run("add", "--all", "--force")
        if self._run("status", "--porcelain"):
            self._run("commit", "-q", "-m", "Add sweep records")
        elif not is_retry:  # On a retry, the first attempt's commit may still be unpushed.
            return
        try:
            self._run("push", "-q", self._url, f"HEAD:{self._ref}")
        except MachineError as error:
            raise MachineError(f"{error} The records are kept in {state}.") from None

    def _resolve_remote(self, remote: str) -> str:
        """The URL or the absolute path that `remote` stands for."""
        if remote.startswith("-"):
            raise InputError(f"{quote(remote)} is not a git URL, a path or a remote's name.")
        status, named_url, _ = self._execute("-C", str(Path.cwd()), "remote", "get-url", remote)
        location = remote if status else named_url
        is_url = re.match(r"\w+://|[^/]+:", location)
        return location if is_url else str(Path(location).expanduser().absolute())

    def _run(self, *arguments: str) -> str:
        status, stdout, stderr = self._execute(*arguments)
        if status:
            raise MachineError(f"git {arguments[0]} failed for the state in {plain(self._url)}: {quote(stderr)}.")
        return stdout

    def _execute(self, *arguments: str) -> tuple[int, str, str]:
        config = [word for setting in _GIT_CONFIG for word in ("-c", setting)]
        status, stdout, stderr = self._git.execute(
            ["git", *config, *arguments],
            with_extended_output=True,
            with_exceptions=False,
            kill_after_timeout=_GIT_TIMEOUT,
        )
        return status, stdout, stderr


def _credentials(url: str) -> dict[str, str]:
    """The variables that give git the job's token, if `url` is on GitHub's own server. The token is never on disk."""
    server = os.environ.get("GITHUB_SERVER_URL", "https://github.com").rstrip("/") + "/"
    if not url.startswith(server) or not (token := _github_token()):
        return {}
    index = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    secret = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    return {
        "GIT_CONFIG_COUNT": str(index + 1),
        f"GIT_CONFIG_KEY_{index}": f"http.{server}.extraHeader",
        f"GIT_CONFIG_VALUE_{index}": f"Authorization: Basic {secret}",
    }


def _github_token() -> str | None:
    if token := os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN"):
        return token.strip()
    with contextlib.suppress(InputError):  # If a client has connected, it took the token out of the environment.
        return connect().token
    return None
