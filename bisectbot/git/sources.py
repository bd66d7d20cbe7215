"""Matches wheels to the commits that they were built from, and works out the overlay that turns one into a commit."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from packaging.version import Version

from bisectbot.errors import NoCommit
from bisectbot.git.history import Commit, History
from bisectbot.git.packaging import (
    VERSION_FILE,
    BuiltWheel,
    Files,
    PackagingRules,
    is_compiled_source,
    may_be_built,
    native_files,
)
from bisectbot.git.wheel_commits import WheelCommit, WheelCommits
from bisectbot.index.wheel import nightly_date
from bisectbot.stacks import Stack

_NOT_MODULES = {"setup.py", "conftest.py", "noxfile.py"}
_MAX_PATCHED_FILES = 5


@dataclass(frozen=True)
class WheelFiles:
    """What is needed to match a wheel to a commit."""

    version: Version
    files: Files
    recorded: str | None
    """The commit hash in its version file."""
    built: datetime | None
    laid_over: str | None = None
    """The commit that a `git:` or `pr:` point lays over it."""


class _Mismatch(NamedTuple):
    """How many files differ between a wheel and a commit. A smaller tuple is a better match."""

    python_files: int
    other_files: int
    missing_from_either: int


class PackageSource:
    """A package's history, together with one or two of its wheels.

    A `side` is an index into `wheels`. A `path` is relative to the repository, and a `name` to site-packages: the file
    with the path `py/torch_tensorrt/logging.py` has the name `torch_tensorrt/logging.py`, and its root is `py/`.
    """

    def __init__(self, history: History, stack: Stack, wheels: Sequence[WheelFiles]) -> None:
        self.history = history
        self.wheels = wheels
        self._stack = stack
        self._wheel_commits = WheelCommits(history, stack)
        self._top_level = {name.partition("/")[0] for wheel in wheels for name in wheel.files}
        self._has_libraries = any(name.endswith(".so") for wheel in wheels for name in wheel.files)
        self._package_files = functools.cache(self._read_package_files)
        self._changed_files = functools.cache(history.changed_files)
        self._roots = list(dict.fromkeys(map(self._find_root, wheels)))
        self.built_from = [self._find_commit(wheel) for wheel in wheels]
        """The commit that each side's wheel was built from."""
        matched = list(zip(wheels, self.built_from, strict=True))
        self.ends = [wheel.laid_over or source.commit for wheel, source in matched]
        """The commit that each side runs."""
        overlaid_commits = [wheel.laid_over for wheel in wheels if wheel.laid_over]
        self._packaging = PackagingRules(
            [BuiltWheel(self._package_files(source.commit), wheel.files, source.matches) for wheel, source in matched],
            for_unbuilt_commit=bool(overlaid_commits),
        )
        self._top_level |= {name for sha in overlaid_commits for name in self._new_packages(sha)}
        self._package_files.cache_clear()  # The cached listings lack the new packages.

    @property
    def paths(self) -> list[str]:
        """The paths at which the top-level packages and modules may be."""
        return [root + name for root in self._roots for name in sorted(self._top_level)]

    def packages_at(self, sha: str) -> dict[str, list[str]]:
        """Return the top-level packages that a commit has, by root."""
        packages = {}
        for root in self._roots:
            paths = self.history.files(sha, [root + name for name in sorted(self._top_level)])
            if names := self._top_level & {path.removeprefix(root).partition("/")[0] for path in paths}:
                packages[root] = sorted(names)
        return packages

    def changes_shipped(self, commit: Commit) -> bool:
        """Return whether a commit changes a file that is copied into the wheel."""
        return any(map(self._is_shipped, commit.files))

    def changes_native(self, commit: Commit) -> bool:
        """Return whether a commit changes a file that may affect the build, and that an overlay cannot apply."""
        return any(may_be_built(path) and not self._is_overlaid(path) for path in commit.files)

    def changes_both(self, commit: Commit) -> bool:
        """Return whether a commit changes both a shipped file and a native source or build file."""
        return self.changes_shipped(commit) and bool(native_files(commit.files, self._is_overlaid))

    def native_differences(self, side: int, sha: str) -> list[str]:
        """Return the native sources and build files that differ between a commit and a wheel's commit."""
        return native_files(self._changed_files(self.built_from[side].commit, sha), self._is_overlaid)

    def is_exact(self, side: int, sha: str) -> bool:
        """Return whether a commit, laid over this wheel, is the same as a real build of that commit."""
        return not self.built_from[side].guessed and not self.native_differences(side, sha)

    def maybe_not_in_earlier(self) -> list[Commit]:
        """If the earlier wheel's commit is a guess, return the commits up to it that the wheel may not contain.

        These change no shipped file, so the wheel's files do not show whether it has them.
        """
        if not self.built_from[0].guessed or self.wheels[0].laid_over:
            return []
        newest_first = reversed(self.history.log("-50", self.ends[0]))
        return list(takewhile(lambda commit: not self.changes_shipped(commit), newest_first))[::-1]

    def difference(self, side: int, sha: str) -> dict[str, str | None]:
        """Return the overlay that turns a wheel into a commit: for each name, a blob hash, or None to delete the file.

        Native libraries and other generated files are left as they are.
        """
        source, in_wheel = self.built_from[side], self.wheels[side].files
        in_source, in_target = self._package_files(source.commit), self._package_files(sha)
        changed = {name for name in {*in_source, *in_target} if in_target.get(name) != in_wheel.get(name)}
        # If the build rewrote a file that the commit leaves alone, the wheel's copy is the right one.
        rewritten = filter(self._packaging.is_rewritten, in_source)
        changed -= {name for name in rewritten if in_source[name] == in_target.get(name)}
        if not source.matches:
            changed |= self._deleted_modules(in_wheel.keys() - in_target.keys(), sha)
        return {name: in_target.get(name) for name in sorted(changed) if self._packaging.ships(name)}

    def _deleted_modules(self, only_in_wheel: Iterable[str], sha: str) -> set[str]:
        """Guess which modules were deleted. One that the commit still imports was probably generated by the build."""
        imported = set(re.findall(r"\w+", self.history.import_lines(sha, self.paths)))
        modules = (name for name in only_in_wheel if name.endswith(".py") and not VERSION_FILE.search(name))
        return {name for name in modules if PurePosixPath(name.removesuffix("/__init__.py")).stem not in imported}

    def _is_shipped(self, path: str) -> bool:
        name = self._installed_name(path)
        return name is not None and self._packaging.ships(name)

    def _is_overlaid(self, path: str) -> bool:
        """Return whether an overlay applies all of a change to this file.

        A shipped kernel source is compiled at run time, but may also have been compiled into the wheel's libraries.
        """
        return self._is_shipped(path) and not (self._has_libraries and is_compiled_source(path))

    def _installed_name(self, path: str) -> str | None:
        names = (path.removeprefix(root) for root in self._roots if path.startswith(root))
        return next((name for name in names if name.partition("/")[0] in self._top_level), None)

    def _read_package_files(self, sha: str) -> Files:
        blobs = self.history.files(sha, self.paths)
        return {name: blob for path, blob in blobs.items() if (name := self._installed_name(path))}

    def _new_packages(self, sha: str) -> Iterator[str]:
        """Yield the top-level packages and modules that a commit has and that no wheel's commit had."""
        for root in self._roots:
            old_names = {name for source in self.built_from for name in self.history.entries(source.commit, root)}
            for name in set(self.history.entries(sha, root)) - old_names - _NOT_MODULES:
                if not name.removesuffix(".py").isidentifier() or not may_be_built(f"{name}/"):
                    continue
                has_package_name = name.endswith(".py") or name.startswith(tuple(self._top_level))
                if has_package_name or self.history.files(sha, [f"{root}{name}/__init__.py"]):
                    yield name

    def _find_root(self, wheel: WheelFiles) -> str:
        """Return the folder of the repository, such as `src/`, that holds the most of a wheel's Python files."""
        named = (source.commit for source in self._wheel_commits.named(wheel.version, wheel.recorded))
        likeliest = self._wheel_commits.likeliest(wheel.version, wheel.built)
        files_under: Counter[str] = Counter()
        for sha in filter(None, {self.history.main, *named, likeliest, wheel.laid_over}):
            for path in self.history.files(sha):
                if path.endswith(".py"):
                    parts = path.split("/")
                    names = ("/".join(parts[depth:]) for depth in range(len(parts)))
                    files_under.update(path.removesuffix(name) for name in names if name in wheel.files)
        if not files_under:
            raise NoCommit("the repository holds none of the wheel's Python files; check --repo")
        if self._stack.source_root is not None:
            configured = f"{self._stack.source_root.strip('/') or '.'}/".removeprefix("./")
            if configured in files_under:
                return configured
        return min(files_under, key=lambda root: (-files_under[root], len(root)))

    def _find_commit(self, wheel: WheelFiles) -> WheelCommit:
        """Return the commit that a wheel was built from. docs/commits.md lists the rules."""
        named = list(self._wheel_commits.named(wheel.version, wheel.recorded))
        for source in named:
            if self._mismatch(wheel, source.commit).python_files == 0:
                return source

        # Among commits that match equally well, `min` takes the one nearest to the build.
        by_date = self._wheel_commits.by_date(wheel.version, wheel.built)
        closest = min(by_date, key=lambda sha: self._mismatch(wheel, sha), default=None)
        if closest and self._mismatch(wheel, closest).python_files == 0:
            if wheel.recorded and not named and closest == self.history.main and not wheel.laid_over:
                raise NoCommit(
                    f"{wheel.version} records the commit {wheel.recorded[:10]}, which the repository lacks; fetch it"
                )
            # In a shallow clone, the only commit to compare with may be much later than the wheel.
            is_later = wheel.built and self.history.commit(closest, files=False).time > wheel.built
            matches = not (wheel.laid_over and is_later)
            return WheelCommit(closest, "its date and its files", guessed=True, matches=matches)

        # A build may patch a few files, so up to 2% of the Python files may differ from a named commit.
        tolerance = min(sum(name.endswith(".py") for name in wheel.files) // 50, _MAX_PATCHED_FILES)
        for source in named:
            if self._mismatch(wheel, source.commit).python_files <= tolerance:
                return source

        if wheel.laid_over:  # All of the wheel's Python is replaced, so its commit does not have to be known.
            return WheelCommit(closest or wheel.laid_over, "the similarity of its files", guessed=True, matches=False)
        untagged = not named and not nightly_date(wheel.version)
        prefix = f"there is no tag v{wheel.version.public}, and " if untagged else ""
        raise NoCommit(
            f"{prefix}no commit has the Python files of {wheel.version}; the repository may be wrong, behind or shallow"
        )

    def _mismatch(self, wheel: WheelFiles, sha: str) -> _Mismatch:
        in_commit = self._package_files(sha)
        shared = [name for name in wheel.files if name in in_commit and not VERSION_FILE.search(name)]
        differing = [name for name in shared if in_commit[name] != wheel.files[name]]
        python_files = sum(name.endswith(".py") for name in differing)
        other_files = len(differing) - python_files
        if not any(name.endswith(".py") for name in shared):
            python_files = len(wheel.files) + 1  # Having no Python file in common is the worst match.
        folders = {PurePosixPath(name).parent for name in wheel.files}
        missing = [name for name in in_commit.keys() ^ wheel.files.keys() if PurePosixPath(name).parent in folders]
        return _Mismatch(python_files, other_files, len(missing))
