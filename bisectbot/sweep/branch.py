"""Keeping the state in a git branch."""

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
from bisectbot.sweep.journal import unite
from bisectbot.system.files import temporary_folder
from bisectbot.text import plain, quote

DEFAULT_BRANCH = "bisectbot-state"
_PUSHES = 6
_SECONDS = 300


@contextlib.contextmanager
def synced(state: Path, remote: str | None, branch: str, *, push: bool = True) -> Iterator[None]:
    """Bring the branch's records into `state`, and afterwards push those that it lacks, even after a failure.

    `remote` is a URL, a path, or a remote of the repository in the current folder. With None, `state` stays local.
    """
    if remote is None:
        yield
        return
    with as_machine_errors(), temporary_folder(Path(tempfile.gettempdir())) as scratch:
        clone = _Clone(scratch / "branch", remote, branch)
        clone.pull()
        state.mkdir(parents=True, exist_ok=True)
        unite(clone.folder, state)
        try:
            yield
        finally:
            if push:
                clone.push(state)


class _Clone:
    """The branch's tip in a folder of its own, so that the state needs no `.git` and may lie inside a checkout."""

    def __init__(self, folder: Path, remote: str, branch: str) -> None:
        if not shutil.which("git"):
            raise MachineError("A state branch needs git, which is not installed.")
        import git  # It fails to load without the program.

        folder.mkdir()
        self.folder, self._ref, self._git = folder, f"refs/heads/{branch}", git.Git(folder)
        if self._try("check-ref-format", self._ref)[0]:
            raise InputError(f"{quote(branch)} cannot be the name of a branch.")
        if remote.startswith("-"):
            raise InputError(f"{quote(remote)} is not a git URL, a path or a remote's name.")
        unnamed, url, _ = self._try("-C", str(Path.cwd()), "remote", "get-url", remote)
        url = remote if unnamed else url
        self._url = url if re.match(r"\w+://|[^/]+:", url) else str(Path(url).expanduser().absolute())
        self._git.update_environment(GIT_TERMINAL_PROMPT="0", **_credentials(self._url))
        # In a git hook these would name the user's own repository.
        own = {"GIT_DIR": folder / ".git", "GIT_WORK_TREE": folder, "GIT_INDEX_FILE": folder / ".git" / "index"}
        self._git.update_environment(**{name: str(path) for name, path in own.items()})
        self._run("init", "-q")

    def pull(self) -> None:
        if self._ref in self._run("ls-remote", self._url, self._ref).split():
            self._run("fetch", "-q", "--depth=1", "--no-tags", self._url, self._ref)
            self._run("reset", "-q", "--hard", "FETCH_HEAD")

    def push(self, state: Path) -> None:
        """Whoever loses a race adds their files to the winner's commit."""
        for attempt in tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(MachineError),
            stop=tenacity.stop_after_attempt(_PUSHES),
            wait=tenacity.wait_random_exponential(0.1),
            reraise=True,
        ):
            with attempt:
                if again := attempt.retry_state.attempt_number > 1:
                    self.pull()
                unite(state, self.folder)
                self._run("add", "--all", "--force")
                if self._run("status", "--porcelain"):
                    self._run("commit", "-q", "-m", "Add sweep records")
                elif not again:
                    return
                try:
                    self._run("push", "-q", self._url, f"HEAD:{self._ref}")
                except MachineError as error:
                    raise MachineError(f"{error} The records are kept in {state}.") from None

    def _run(self, *arguments: str) -> str:
        status, output, complaint = self._try(*arguments)
        if status:
            raise MachineError(f"git {arguments[0]} failed for the state in {plain(self._url)}: {quote(complaint)}.")
        return output

    def _try(self, *arguments: str) -> tuple[int, str, str]:
        settings = (
            "user.name=bisectbot",
            "user.email=bisectbot@localhost",
            "commit.gpgSign=false",
            "core.autocrlf=false",
            "core.symlinks=false",
            f"core.hooksPath={os.devnull}",
            "gc.auto=0",
            "maintenance.auto=false",
        )
        command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
        status, output, complaint = self._git.execute(
            command, with_extended_output=True, with_exceptions=False, kill_after_timeout=_SECONDS
        )
        return status, output, complaint


def _credentials(url: str) -> dict[str, str]:
    """The job's token, for GitHub's own server only. It travels in the environment, so it is never on disk."""
    server = os.environ.get("GITHUB_SERVER_URL", "https://github.com").rstrip("/") + "/"
    if not url.startswith(server) or not (token := _token()):
        return {}
    place = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    secret = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    return {
        "GIT_CONFIG_COUNT": str(place + 1),
        f"GIT_CONFIG_KEY_{place}": f"http.{server}.extraHeader",
        f"GIT_CONFIG_VALUE_{place}": f"Authorization: Basic {secret}",
    }


def _token() -> str | None:
    if token := os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN"):
        return token.strip()
    from bisectbot.github.client import connect

    with contextlib.suppress(InputError):  # A client that has spoken to GitHub took it out of the environment.
        return connect().token
    return None
