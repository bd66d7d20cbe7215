"""Classifies a repository's files: which are shipped in the wheel unchanged, and which are built into native code."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

Files = Mapping[str, str]  # Each file's git blob hash, by its path relative to site-packages.

VERSION_FILE = re.compile(r"(^|/)_*version_*\.py$")
_COMPILED_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inl|hip|mm|metal|rs|pyx|pxd)$")
_REQUIREMENTS_FILE = re.compile(r"pyproject\.toml|setup\.(py|cfg)|(.*/)?requirements[^/]*\.txt")
_BUILD_SCRIPT = re.compile(r"(^|/)(CMakeLists\.txt|BUILD|Makefile|[^/]*\.(cmake|bazel|bzl))$")
_NEVER_BUILT = re.compile(
    r"(^|/)(docs?|docsrc|tests?|examples?|benchmarks?|notebooks?|tutorials?)/|\.(md|rst|ipynb|png|jpg|svg)$"
    r"|^(LICENSE|CODEOWNERS|\.[\w.-]+$)"
)
# CI settings, Python scripts other than setup.py, the version number and lock files.
_RARELY_BUILT = re.compile(r"^\.|(?<!^setup)\.py$|(?i:^version(\.txt)?$)|\.lock$")


def is_compiled_source(path: str) -> bool:
    return bool(_COMPILED_SOURCE.search(path))


def lists_requirements(path: str) -> bool:
    return bool(_REQUIREMENTS_FILE.fullmatch(path))


def may_be_built(path: str) -> bool:
    """Return False for documentation, tests, examples and other files that cannot affect the wheel."""
    return not _NEVER_BUILT.search(path)


def native_files(paths: Iterable[str], is_overlaid: Callable[[str], bool] = lambda _: False) -> list[str]:
    """Return the native sources and build files among `paths`, sources first."""
    native = (path for path in paths if may_be_built(path) and not _RARELY_BUILT.search(path) and not is_overlaid(path))
    return sorted(native, key=lambda path: (not is_compiled_source(path), path))


def native_distance(files: Sequence[str]) -> tuple[int, int]:
    """Return a sort key for native differences, in which one C++ file outweighs any number of build files."""
    return sum(map(is_compiled_source, files)), len(files)


class PackagingRules:
    """What a project's build does with each file, learned by comparing wheels with their commits."""

    def __init__(self, for_unbuilt_commit: bool) -> None:
        """`for_unbuilt_commit` is for `git:` and `pr:` points, whose commit may ship what the wheels left out."""
        self.rewritten: set[str] = set()  # The files that the build changes, such as `version.py`.
        self._for_unbuilt_commit = for_unbuilt_commit
        self._in_commits: set[str] = set()
        self._in_wheels: set[str] = set()
        self._suffix_shipped: dict[tuple[PurePosixPath, str], bool] = {}

    def learn(self, commit_files: Files, wheel_files: Files, commit_matches: bool) -> None:
        """If the commit is only the closest one, a file may differ without the build having changed it."""
        self._in_commits.update(commit_files)
        self._in_wheels.update(wheel_files)
        for name, blob in commit_files.items():
            if wheel_files.get(name, blob) != blob and (commit_matches or VERSION_FILE.search(name)):
                self.rewritten.add(name)
        for name in self._in_commits:
            for key in _folders_with_suffix(name):
                self._suffix_shipped[key] = name in self._in_wheels or self._suffix_shipped.get(key, False)

    def ships(self, name: str) -> bool:
        """Return whether the build copies this file into the wheel, so that an overlay should too."""
        if name in self.rewritten:
            return self._for_unbuilt_commit and name.endswith(".py") and not VERSION_FILE.search(name)
        was_shipped = name in self._in_commits and name in self._in_wheels
        if self._for_unbuilt_commit and not is_compiled_source(name) and not _BUILD_SCRIPT.search(name):
            return was_shipped or name.endswith(".py") or may_be_built(name)
        if name in self._in_commits:
            return was_shipped
        # A new file is treated like the files with its suffix in the nearest folder that has any.
        for key in _folders_with_suffix(name):
            if key in self._suffix_shipped:
                return self._suffix_shipped[key]
        return not is_compiled_source(name) and may_be_built(name)


def _folders_with_suffix(name: str) -> list[tuple[PurePosixPath, str]]:
    """For `a/b/c.yaml`, return (`a/b`, `.yaml`), (`a`, `.yaml`) and (`.`, `.yaml`)."""
    path = PurePosixPath(name)
    return [(folder, path.suffix) for folder in path.parents]
