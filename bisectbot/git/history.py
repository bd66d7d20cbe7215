"""A package's git history: a cached partial clone, or the user's own, which is only read."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from bisectbot.system.files import temporary_folder
from bisectbot.system.locks import locked
from bisectbot.text import plain, quote

os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # A missing git must cost the commit, not the answer.
import git

_QUIET = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1000",
    "GIT_HTTP_LOW_SPEED_TIME": "60",
    "LC_ALL": "C",
}
_READ_ONLY = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}
_FETCH = ("--quiet", "--filter=blob:none", "--no-tags", "--no-auto-gc", "origin")
# pytorch/pytorch has a tag for every run of its CI.
_REFS = ("+HEAD:refs/heads/main", "+refs/heads/nightly*:refs/heads/nightly*", "+refs/tags/*:refs/tags/*")
_NOT_REFS = ("^refs/tags/ciflow/*", "^refs/tags/trunk/*", "^refs/tags/viable/*")
_FULL_HASH = re.compile(r"[0-9a-f]{40}")
_FORMAT = "%x1e%H%x1f%P%x1f%ct%x1f%s%x1f%b%x1f"


class NoCommit(Exception):
    """Why the answer stays at the level of builds."""


@dataclass(frozen=True)
class Commit:
    sha: str
    parents: tuple[str, ...]
    time: datetime
    subject: str
    body: str
    files: tuple[str, ...]
    """Changed against the first parent."""

    @property
    def pull_request(self) -> int | None:
        in_subject = re.search(r"\(#(\d+)\)$|^Merge pull request #(\d+)", self.subject)
        found = in_subject or re.search(r"Pull Request resolved: \S+/pull/(\d+)", self.body)
        return int(found[found.lastindex or 1]) if found else None


class History:
    def __init__(self, repo: git.Repo, may_fetch: bool = False) -> None:
        self._repo = repo
        self.may_fetch = may_fetch
        self.main = self.branch("main") or self.branch("master") or self.resolve("HEAD") or ""
        if not self.main:
            raise NoCommit("the repository has no commits")

    def resolve(self, name: str) -> str | None:
        with contextlib.suppress(git.GitCommandError):
            return str(self._repo.git.rev_parse("--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"))
        return None

    def branch(self, name: str) -> str | None:
        """The newest copy of a branch: in a user's clone, a remote's may be ahead of the local one."""
        refs = (f"refs/heads/{name}", f"refs/remotes/*/{name}")
        return (
            str(self._repo.git.for_each_ref("--sort=-committerdate", "--count=1", "--format=%(objectname)", *refs))
            or None
        )

    def find_ref(self, ref: str) -> str | None:
        """A commit, branch or tag, with any `~N` after it. A cached clone holds few branches, so it asks the remote."""
        name, steps = re.split(r"(?=[~^]|$)", ref, maxsplit=1)
        name = {"HEAD": "main"}.get(name, name.removeprefix("origin/")) if self.may_fetch else name
        if self.may_fetch and not self.resolve(f"refs/tags/{name}"):
            if not _FULL_HASH.fullmatch(name):
                self._fetch(f"refs/heads/{name.removeprefix('refs/heads/')}")
            elif not self.resolve(name):
                self._fetch(name)
        if not (start := self.resolve(name)):
            start = self.branch(name)
        return self.resolve(start + steps) if start else None

    def find_pull_request(self, number: int) -> str | None:
        """Its head, by GitHub's name for it or by the names that people fetch it to."""
        if self.may_fetch:
            self._fetch(f"refs/pull/{number}/head")
        names = (f"refs/pull/{number}/head", f"pull/{number}/head", f"pr/{number}")
        return self.resolve(names[0]) or next(filter(None, map(self.branch, names[1:])), None)

    def _fetch(self, name: str) -> None:
        """A ref that the remote no longer has is forgotten here too."""
        refspec = f"+{name}:{name}" if name.startswith("refs/") else name
        try:
            with locked(Path(self._repo.git_dir).with_suffix(".lock")):
                self._repo.git.fetch(*_FETCH, refspec)
        except git.GitCommandError as error:
            if not re.search("couldn't find remote ref|not our ref|unadvertised object", str(error.stderr)):
                raise
            if name.startswith("refs/") and name != "refs/heads/main":
                self._repo.git.update_ref("-d", name)

    def contains(self, tip: str | None, sha: str) -> bool:
        return tip is not None and self.merge_base(sha, tip) == sha

    def new_words(self, sha: str, later: str, paths: Sequence[str]) -> set[str]:
        """Those on the lines that `later` adds to these files, and on none that it removes. It needs the content."""
        marks = ("--output-indicator-new=>", "--output-indicator-old=<")
        with contextlib.suppress(git.GitCommandError):
            diff = self._repo.git.diff("-U0", "--no-ext-diff", *marks, sha, later, "--", *paths)
            added, removed = (" ".join(re.findall(f"(?m)^{mark}(.*)", diff)) for mark in "><")
            return set(re.findall(r"\w+", added)) - set(re.findall(r"\w+", removed))
        return set()

    def import_lines(self, sha: str, paths: Sequence[str]) -> str:
        return str(self._repo.git.grep("-hIE", "import", sha, "--", *paths, with_exceptions=False))

    def commits_apart(self, sha: str, other: str) -> int:
        return int(self._repo.git.rev_list("--count", f"{sha}...{other}", "--"))

    def changed_files(self, sha: str, other: str) -> list[str]:
        """No content is fetched for this."""
        names = self._repo.git.diff_tree("-r", "-z", "--name-only", "--no-renames", sha, other)
        return list(filter(None, names.split("\0")))

    def merge_base(self, one: str, other: str) -> str | None:
        with contextlib.suppress(git.GitCommandError):
            return str(self._repo.git.merge_base(one, other))
        return None

    def log(self, *selection: str, files: bool = True) -> list[Commit]:
        """Along first parents, oldest first."""
        listing = ["--name-only", "--no-renames", "--diff-merges=first-parent"] if files else []
        text = self._repo.git(c=["core.quotePath=false", "log.showSignature=false"]).log(
            "--first-parent", f"--format={_FORMAT}", *listing, *selection, "--"
        )
        commits = []
        for entry in reversed(text.split("\x1e")[1:]):
            if len(fields := entry.split("\x1f")) == 6:
                sha, parents, seconds, subject, body, names = fields
                time = datetime.fromtimestamp(int(seconds), UTC)
                commits.append(
                    Commit(sha, tuple(parents.split()), time, subject, body, tuple(filter(None, names.split("\n"))))
                )
        return commits

    def after(self, start: str, end: str) -> list[Commit]:
        """The first parents of `end` that descend from `start`. Others lack its changes, and can't be compared."""
        descendants = set(self._repo.git.rev_list("--ancestry-path", f"{start}..{end}", "--").split())
        return [commit for commit in self.log(f"{start}..{end}") if commit.sha in descendants]

    def merged_by(self, commit: Commit) -> list[Commit]:
        return [one for tip in commit.parents[1:] for one in self.log(f"{commit.parents[0]}..{tip}", files=False)]

    def commit(self, sha: str) -> Commit:
        return self.log("-1", sha)[0]

    def entries(self, sha: str, parent: str) -> list[str]:
        """The names of the files and folders in `parent`, which is empty or ends with a slash."""
        paths = self._repo.git.ls_tree("-z", "--name-only", sha, "--", parent or ".").split("\0")
        return [path.removeprefix(parent) for path in paths if path]

    def files(self, sha: str, paths: Sequence[str] = ()) -> dict[str, str]:
        """Each regular file's blob, by path. No content is fetched for this."""
        entries = (entry.partition("\t") for entry in self._repo.git.ls_tree("-r", "-z", sha, "--", *paths).split("\0"))
        return {
            path: facts.split()[2]
            for facts, _, path in entries
            if facts.startswith("100") and ".." not in path.split("/")
        }

    def prefetch(self, one: str, other: str, paths: Sequence[str]) -> None:
        """A diff makes a partial clone fetch the changed files in one request, rather than one each."""
        self._repo.git.diff("--shortstat", "--no-renames", "--no-ext-diff", one, other, "--", *paths)

    def read(self, blob: str) -> bytes:
        try:
            return bytes(self._repo.git.get_object_data(blob)[3])
        except ValueError:
            raise NoCommit("the repository lacks the content of some files") from None


@contextlib.contextmanager
def open_history(where: str, cache: Path, offline: bool) -> Iterator[History]:
    try:
        with _local(Path(where)) if Path(where).is_absolute() else _cached(where, cache, offline) as repo:
            yield History(repo, may_fetch=not Path(where).is_absolute() and (not offline or where.startswith("file:")))
    except git.GitCommandNotFound:
        raise NoCommit("git is not installed") from None
    except (git.InvalidGitRepositoryError, git.NoSuchPathError):
        raise NoCommit(f"{quote(where)} is not a git repository") from None
    except git.GitCommandError as error:
        said = re.findall(r"(?:fatal|error): (.+)", str(error.stderr))
        raise NoCommit(f"git cannot read {quote(where)}: {quote(said[0] if said else str(error.stderr))}") from None


def _remote_variables() -> dict[str, str]:
    bundle = os.environ.get("GIT_SSL_CAINFO") or os.environ.get("SSL_CERT_FILE")  # git ignores the second.
    return _QUIET | ({"GIT_SSL_CAINFO": bundle} if bundle else {})


def _local(path: Path) -> git.Repo:
    repo = git.Repo(path, expand_vars=False)
    repo.git.update_environment(GIT_DIR=str(repo.git_dir), **_READ_ONLY)
    return repo


def _cached(url: str, cache: Path, offline: bool) -> git.Repo:
    folder = cache / "git" / hashlib.sha256(plain(url).encode()).hexdigest()[:16]
    offline = offline and not url.startswith("file:")
    if offline and not folder.exists():
        raise NoCommit(f"--offline forbids cloning {quote(url)}; --repo can name a local clone")
    if offline:
        return _local(folder)
    with temporary_folder(folder.parent) as work, locked(folder.with_suffix(".lock")):
        # A first clone is made aside, so that one cut short is never mistaken for the whole.
        target = folder if folder.exists() else work / "clone"
        with git.Repo.init(target, bare=True, expand_vars=False) as repo:
            for stale in target.rglob("*.lock"):
                stale.unlink()
            repo.git.update_environment(**_remote_variables())
            repo.git.config("remote.origin.url", url)
            repo.git.fetch(*_FETCH, *_REFS, *_NOT_REFS)
        target.rename(folder)
    repo = git.Repo(folder, expand_vars=False)
    repo.git.update_environment(**_remote_variables())
    return repo


def web_address(repository: str | None) -> str | None:
    """Where a repository's commits can be browsed, if that can be told."""
    match = re.fullmatch(
        r"(?:https://|git@|ssh://git@)(github\.com)[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?", plain(repository or "")
    )
    return f"https://{match[1]}/{match[2]}" if match else None
