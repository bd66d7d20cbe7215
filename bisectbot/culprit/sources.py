"""Which commit a wheel was built from, and how a commit's Python files differ from a wheel's."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from itertools import takewhile
from pathlib import PurePosixPath

from packaging.version import Version

from bisectbot.culprit.commits import changes_native
from bisectbot.culprit.history import Commit, History, NoCommit
from bisectbot.timeline.stacks import Stack
from bisectbot.timeline.wheels import nightly_date

_NIGHTLY = re.compile(r"(\d{4}-\d\d-\d\d) nightly release \(([0-9a-f]{40})\)")
_STAMPED = re.compile(r"(^|/)_*version_*\.py$")
_COMMITS_COMPARED = 400


@dataclass(frozen=True)
class Shipped:
    """A wheel, as far as its source goes."""

    version: Version
    files: Mapping[str, str]
    """Each Python file's git hash."""
    recorded: str | None
    built: datetime | None


@dataclass(frozen=True)
class Source:
    commit: str
    how: str
    guessed: bool = False
    """By date and content, which cannot tell apart commits that change no Python."""


def nightly_sources(history: History) -> dict[date, str]:
    """The commit on main that each night's commit on the `nightly` branch copied."""
    commits = history.log(branch, files=False) if (branch := history.branch("nightly")) else []
    matches = filter(None, (_NIGHTLY.match(commit.subject) for commit in commits))
    return {date.fromisoformat(match[1]): match[2] for match in matches}


class Sources:
    """The source of one package, between two of its wheels."""

    def __init__(self, history: History, stack: Stack, wheels: tuple[Shipped, Shipped]) -> None:
        self._history, self._stack = history, stack
        self.wheels = wheels
        self._tops = {name.partition("/")[0] for wheel in wheels for name in wheel.files}
        self._trees: dict[str, dict[str, str]] = {}
        self._roots = self._find_roots()
        self.ends = self._source(wheels[0]), self._source(wheels[1])

    @property
    def paths(self) -> list[str]:
        return [root + top for root in self._roots for top in sorted(self._tops)]

    def installed_name(self, path: str) -> str | None:
        """Where a file of the repository lands in site-packages, if it is shipped Python."""
        name = self._name(path)
        return name if name and self._ships(name) else None

    def changes_python(self, commit: Commit) -> bool:
        return any(map(self.installed_name, commit.files))

    def changes_native(self, commit: Commit) -> bool:
        return changes_native(commit, self.installed_name)

    def maybe_not_in_earlier(self) -> list[Commit]:
        """Where the earlier wheel's commit is a guess, the ones just before it that it may lack."""
        recent = self._history.log("-50", self.ends[0].commit) if self.ends[0].guessed else []
        return list(takewhile(lambda commit: not self.changes_python(commit), reversed(recent)))[::-1]

    def difference(self, side: int, sha: str) -> dict[str, str | None]:
        """What turns one wheel's Python files into a commit's. Generated files stay as they are."""
        own, wanted, wheel = self._tree(self.ends[side].commit), self._tree(sha), self.wheels[side].files
        changed = (name for name in {*own, *wanted} if wanted.get(name) != wheel.get(name) and self._ships(name))
        return {name: wanted.get(name) for name in sorted(changed)}

    def _ships(self, name: str) -> bool:
        rewritten, left_out, folders_left_out = self._exceptions
        return (
            name not in rewritten and name not in left_out and str(PurePosixPath(name).parent) not in folders_left_out
        )

    @cached_property
    def _exceptions(self) -> tuple[set[str], set[str], set[str]]:
        """Files that the build rewrites, and the files and folders that it leaves out."""
        pairs = [(self._tree(end.commit), wheel.files) for end, wheel in zip(self.ends, self.wheels, strict=True)]
        rewritten = {name for tree, files in pairs for name in files if name in tree and tree[name] != files[name]}
        shipped = {name for _, files in pairs for name in files}
        left_out = {name for tree, _ in pairs for name in tree} - shipped
        return rewritten, left_out, _folders(left_out) - _folders(shipped)

    def _name(self, path: str) -> str | None:
        names = (path.removeprefix(root) for root in self._roots if path.startswith(root) and path.endswith(".py"))
        return next((name for name in names if name.partition("/")[0] in self._tops), None)

    def _tree(self, sha: str) -> dict[str, str]:
        if sha not in self._trees:
            files = self._history.python_files(sha, self.paths)
            self._trees[sha] = {name: blob for path, blob in files.items() if (name := self._name(path))}
        return self._trees[sha]

    def _find_roots(self) -> list[str]:
        """The folders of the repository, such as `src/`, that hold the wheels' packages."""
        roots = []
        for wheel in self.wheels:
            votes: Counter[str] = Counter()
            for sha in {
                self._history.main,
                *(source.commit for source in self._named(wheel)),
                *self._by_date(wheel)[:1],
            }:
                for parts in (path.split("/") for path in self._history.python_files(sha)):
                    depths = (depth for depth in range(len(parts)) if "/".join(parts[depth:]) in wheel.files)
                    votes.update("".join(f"{part}/" for part in parts[:depth]) for depth in depths)
            stated = self._stack.source_root and f"{self._stack.source_root.strip('/')}/".removeprefix("./")
            if not votes:
                raise NoCommit("the repository holds none of the wheel's Python files; check --repo")
            roots.append(stated if stated in votes else min(votes, key=lambda root: (-votes[root], len(root))))
        return [root for root in dict.fromkeys(roots) if root is not None]

    def _source(self, wheel: Shipped) -> Source:
        named = list(self._named(wheel))
        for source in named:
            if self._misfit(wheel, source.commit)[0] == 0:
                return source
        # The fewest differences win; among equals, the commit nearest to the build.
        dated = min(self._by_date(wheel), key=lambda sha: self._misfit(wheel, sha), default=None)
        if dated and self._misfit(wheel, dated)[0] == 0:
            if wheel.recorded and not named and dated == self._history.main:
                raise NoCommit(
                    f"{wheel.version} records the commit {wheel.recorded[:10]}, which the repository lacks; fetch it"
                )
            return Source(dated, "its date and its Python files", guessed=True)
        for source in named:  # A build may patch a file or two.
            if self._misfit(wheel, source.commit)[0] <= min(len(wheel.files) // 50, 5):
                return source
        untagged = not named and not nightly_date(wheel.version)
        reason = f"there is no tag v{wheel.version.public}, and " if untagged else ""
        raise NoCommit(
            f"{reason}no commit has the Python files of {wheel.version}; the repository may be wrong or behind"
        )

    def _misfit(self, wheel: Shipped, sha: str) -> tuple[int, int]:
        """How many files differ between a wheel and a commit, and how many only one of them has."""
        tree, folders = self._tree(sha), _folders(wheel.files)
        common = [name for name in wheel.files if name in tree and not _STAMPED.search(name)]
        lone = [name for name in tree.keys() ^ wheel.files.keys() if str(PurePosixPath(name).parent) in folders]
        return sum(tree[name] != wheel.files[name] for name in common) if common else len(wheel.files) + 1, len(lone)

    def _named(self, wheel: Shipped) -> Iterator[Source]:
        history = self._history
        if wheel.recorded and (sha := history.resolve(wheel.recorded)):
            copied = _NIGHTLY.match(history.log("-1", sha, files=False)[0].subject)
            if source := history.resolve(copied[2]) if copied else sha:
                yield Source(source, "the hash that it records")
        if night := nightly_date(wheel.version):
            if night in self._nights and (sha := history.resolve(self._nights[night])):
                yield Source(sha, "the nightly branch")
            return
        for tag in (f"v{wheel.version.public}", wheel.version.public, f"v{wheel.version.public}.0"):
            if sha := history.resolve(f"refs/tags/{tag}"):
                yield Source(sha, f"the tag {tag}")

    @cached_property
    def _nights(self) -> dict[date, str]:
        return nightly_sources(self._history)

    def _by_date(self, wheel: Shipped) -> list[str]:
        """Main's commits from the last before the build backwards, then the few just after it."""
        night, moment = nightly_date(wheel.version), wheel.built
        if night and self._stack.nightly_at:
            moment = datetime.combine(night, self._stack.nightly_at, UTC)
        moment = moment or datetime.now(UTC)
        main = self._history.main
        before = self._history.log(f"-{_COMMITS_COMPARED}", f"--until={moment.isoformat()}", main, files=False)
        span = (f"--since={moment.isoformat()}", f"--until={(moment + timedelta(days=1)).isoformat()}")
        depth = _COMMITS_COMPARED // 4 if night else _COMMITS_COMPARED
        return [commit.sha for commit in (*before[::-1][:depth], *self._history.log(*span, main, files=False))]


def _folders(names: Mapping[str, str] | set[str]) -> set[str]:
    return {str(PurePosixPath(name).parent) for name in names}
