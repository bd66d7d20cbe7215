"""Which commit a wheel was built from, and how a commit's files differ from a wheel's."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from pathlib import PurePosixPath

from packaging.version import Version

from bisectbot.git.history import Commit, History, NoCommit
from bisectbot.git.packaging import VERSION_FILE, Files, Packaging, is_compiled_source, may_be_built, native_files
from bisectbot.git.wheel_commits import WheelCommit, WheelCommits
from bisectbot.index.wheel import nightly_date
from bisectbot.stacks import Stack

_NOT_MODULES = {"setup.py", "conftest.py", "noxfile.py"}


@dataclass(frozen=True)
class WheelFiles:
    """A wheel, as far as its source goes."""

    version: Version
    files: Files
    recorded: str | None
    built: datetime | None
    laid_over: str | None = None
    """The commit that a `git:` or `pr:` point lays over it."""


class PackageSource:
    """The source of one package, beside one or two of its wheels. A side is the number of a wheel."""

    def __init__(self, history: History, stack: Stack, wheels: Sequence[WheelFiles]) -> None:
        self.history, self._stack = history, stack
        self.wheels = wheels
        self._commits = WheelCommits(history, stack)
        self._tops = {name.partition("/")[0] for wheel in wheels for name in wheel.files}
        self._has_libraries = any(name.endswith(".so") for wheel in wheels for name in wheel.files)
        self._trees: dict[str, Files] = {}
        self._changed = functools.cache(history.changed_files)
        self._roots = self._find_roots()
        self.built_from = [self._source(wheel) for wheel in wheels]
        self.ends = [wheel.laid_over or own.commit for wheel, own in zip(wheels, self.built_from, strict=True)]
        """The commit that each side runs."""
        builds = zip(wheels, self.built_from, strict=True)
        self._packaging = Packaging(
            [(self._tree(own.commit), wheel.files, own.matches) for wheel, own in builds],
            for_unbuilt_commit=any(wheel.laid_over for wheel in wheels),
        )
        self._tops |= {name for wheel in wheels if wheel.laid_over for name in self._new_packages(wheel.laid_over)}
        self._trees.clear()

    @property
    def paths(self) -> list[str]:
        return [root + top for root in self._roots for top in sorted(self._tops)]

    def packages_at(self, sha: str) -> dict[str, list[str]]:
        """By source root, the top-level packages that the commit has there."""
        found = {root: sorted(self._tops.intersection(self._entries(sha, root))) for root in self._roots}
        return {root: tops for root, tops in found.items() if tops}

    def changes_shipped(self, commit: Commit) -> bool:
        return any(map(self._ships, commit.files))

    def changes_native(self, commit: Commit) -> bool:
        """Whether it changes anything that may go into the build, and that an overlay cannot carry."""
        return any(may_be_built(path) and not self._is_overlaid(path) for path in commit.files)

    def changes_both(self, commit: Commit) -> bool:
        return self.changes_shipped(commit) and bool(native_files(commit.files, self._is_overlaid))

    def native_differences(self, side: int, sha: str) -> list[str]:
        """The native sources and build files in which a commit differs from the wheel's."""
        return native_files(self._changed(self.built_from[side].commit, sha), self._is_overlaid)

    def is_exact(self, side: int, sha: str) -> bool:
        """Whether the commit, laid over this wheel, is what a build of that commit would be."""
        return not self.built_from[side].guessed and not self.native_differences(side, sha)

    def maybe_not_in_earlier(self) -> list[Commit]:
        """Where the earlier wheel's commit is a guess, the ones just before it that it may lack."""
        guessed = self.built_from[0].guessed and not self.wheels[0].laid_over
        recent = self.history.log("-50", self.ends[0]) if guessed else []
        return list(takewhile(lambda commit: not self.changes_shipped(commit), reversed(recent)))[::-1]

    def difference(self, side: int, sha: str) -> dict[str, str | None]:
        """What turns one wheel's files into a commit's. Native libraries and other generated files stay as they are."""
        own, wanted, wheel = self._tree(self.built_from[side].commit), self._tree(sha), self.wheels[side].files
        changed = {name for name in {*own, *wanted} if wanted.get(name) != wheel.get(name)}
        changed -= {name for name in own if self._packaging.is_rewritten(name) and own[name] == wanted.get(name)}
        if not self.built_from[side].matches:
            changed |= self._deleted_modules(wheel.keys() - wanted.keys(), sha)
        return {name: wanted.get(name) for name in sorted(changed) if self._packaging.ships(name)}

    def _deleted_modules(self, only_in_wheel: Iterable[str], sha: str) -> set[str]:
        """Without the wheel's own commit to compare, a module counts as generated if the commit still imports it."""
        imported = set(re.findall(r"\w+", self.history.import_lines(sha, self.paths)))
        modules = (name for name in only_in_wheel if name.endswith(".py") and not VERSION_FILE.search(name))
        return {name for name in modules if PurePosixPath(name.removesuffix("/__init__.py")).stem not in imported}

    def _ships(self, path: str) -> bool:
        name = self._name(path)
        return name is not None and self._packaging.ships(name)

    def _is_overlaid(self, path: str) -> bool:
        """A shipped kernel source is compiled at run time. Beside a library, it may have been compiled into it too."""
        return self._ships(path) and not (self._has_libraries and is_compiled_source(path))

    def _name(self, path: str) -> str | None:
        """Where a file of the repository would land in site-packages."""
        names = (path.removeprefix(root) for root in self._roots if path.startswith(root))
        return next((name for name in names if name.partition("/")[0] in self._tops), None)

    def _tree(self, sha: str) -> Files:
        if sha not in self._trees:
            files = self.history.files(sha, self.paths)
            self._trees[sha] = {name: blob for path, blob in files.items() if (name := self._name(path))}
        return self._trees[sha]

    def _entries(self, sha: str, root: str) -> set[str]:
        paths = self.history.files(sha, [root + top for top in sorted(self._tops)])
        return {path.removeprefix(root).partition("/")[0] for path in paths}

    def _new_packages(self, sha: str) -> Iterable[str]:
        """Top-level packages and modules that no wheel's commit had, so that no wheel could have shipped them."""
        for root in self._roots:
            known = {name for own in self.built_from for name in self.history.entries(own.commit, root)}
            for name in set(self.history.entries(sha, root)) - known - _NOT_MODULES:
                if not name.removesuffix(".py").isidentifier() or not may_be_built(f"{name}/"):
                    continue
                named_like_one = name.endswith(".py") or name.startswith(tuple(self._tops))
                if named_like_one or self.history.files(sha, [f"{root}{name}/__init__.py"]):
                    yield name

    def _find_roots(self) -> list[str]:
        """The folders of the repository, such as `src/`, that hold the wheels' packages."""
        roots = []
        for wheel in self.wheels:
            votes: Counter[str] = Counter()
            named = (source.commit for source in self._commits.named(wheel.version, wheel.recorded))
            dated = self._commits.likeliest(wheel.version, wheel.built)
            for sha in filter(None, {self.history.main, *named, dated, wheel.laid_over}):
                for parts in (path.split("/") for path in self.history.files(sha) if path.endswith(".py")):
                    depths = (depth for depth in range(len(parts)) if "/".join(parts[depth:]) in wheel.files)
                    votes.update("".join(f"{part}/" for part in parts[:depth]) for depth in depths)
            stated = self._stack.source_root and f"{self._stack.source_root.strip('/')}/".removeprefix("./")
            if not votes:
                raise NoCommit("the repository holds none of the wheel's Python files; check --repo")
            roots.append(stated if stated in votes else min(votes, key=lambda root: (-votes[root], len(root))))
        return [root for root in dict.fromkeys(roots) if root is not None]

    def _source(self, wheel: WheelFiles) -> WheelCommit:
        named = list(self._commits.named(wheel.version, wheel.recorded))
        for source in named:
            if self._misfit(wheel, source.commit)[0] == 0:
                return source
        # The fewest differences win; among equals, the commit nearest to the build.
        by_date = self._commits.by_date(wheel.version, wheel.built)
        dated = min(by_date, key=lambda sha: self._misfit(wheel, sha), default=None)
        if dated and self._misfit(wheel, dated)[0] == 0:
            if wheel.recorded and not named and dated == self.history.main and not wheel.laid_over:
                raise NoCommit(
                    f"{wheel.version} records the commit {wheel.recorded[:10]}, which the repository lacks; fetch it"
                )
            # In a shallow clone, a much later commit may be the only one to compare.
            later = wheel.built and self.history.log("-1", dated, files=False)[0].time > wheel.built
            return WheelCommit(dated, "its date and its files", guessed=True, matches=not (wheel.laid_over and later))
        for source in named:  # A build may patch a file or two.
            if self._misfit(wheel, source.commit)[0] <= min(sum(name.endswith(".py") for name in wheel.files) // 50, 5):
                return source
        if wheel.laid_over:  # All of the wheel's source is replaced, so its own commit need not be known.
            return WheelCommit(dated or wheel.laid_over, "the likeness of its files", guessed=True, matches=False)
        untagged = not named and not nightly_date(wheel.version)
        reason = f"there is no tag v{wheel.version.public}, and " if untagged else ""
        raise NoCommit(
            f"{reason}no commit has the Python files of {wheel.version}; the repository may be wrong, behind or shallow"
        )

    def _misfit(self, wheel: WheelFiles, sha: str) -> tuple[int, int, int]:
        """Between a wheel and a commit: the Python files that differ, other files that do, and files that one lacks."""
        tree, folders = self._tree(sha), {PurePosixPath(name).parent for name in wheel.files}
        common = [name for name in wheel.files if name in tree and not VERSION_FILE.search(name)]
        differing = Counter(name.endswith(".py") for name in common if tree[name] != wheel.files[name])
        lone = [name for name in tree.keys() ^ wheel.files.keys() if PurePosixPath(name).parent in folders]
        python = differing[True] if any(name.endswith(".py") for name in common) else len(wheel.files) + 1
        return python, differing[False], len(lone)
