"""Which of a repository's files a wheel ships as they are, and which go into its native code. Pure functions."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

Files = Mapping[str, str]
"""Each file's git hash, by its path from site-packages."""

VERSION_FILE = re.compile(r"(^|/)_*version_*\.py$")
_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inl|hip|mm|metal|rs|pyx|pxd)$")
_REQUIREMENTS = re.compile(r"pyproject\.toml|setup\.(py|cfg)|(.*/)?requirements[^/]*\.txt")
_BUILD_SCRIPT = re.compile(r"(^|/)(CMakeLists\.txt|BUILD|Makefile|[^/]*\.(cmake|bazel|bzl))$")
_NOT_BUILT = re.compile(
    r"(^|/)(docs?|docsrc|tests?|examples?|benchmarks?|notebooks?|tutorials?)/|\.(md|rst|ipynb|png|jpg|svg)$"
    r"|^(LICENSE|CODEOWNERS|\.[\w.-]+$)"
)
_SELDOM_BUILT = re.compile(r"^\.|(?<!^setup)\.py$|(?i:^version(\.txt)?$)|\.lock$")


def is_compiled_source(path: str) -> bool:
    return bool(_COMPILED.search(path))


def lists_requirements(path: str) -> bool:
    return bool(_REQUIREMENTS.fullmatch(path))


def may_be_built(path: str) -> bool:
    """False for documents, tests and the like."""
    return not _NOT_BUILT.search(path)


def native_files(paths: Iterable[str], is_overlaid: Callable[[str], bool] = lambda _: False) -> list[str]:
    """The native sources and build files among `paths`, sources first. CI's files and loose scripts are left out."""
    found = (path for path in paths if may_be_built(path) and not _SELDOM_BUILT.search(path) and not is_overlaid(path))
    return sorted(found, key=lambda path: (not is_compiled_source(path), path))


def native_distance(files: Sequence[str]) -> tuple[int, int]:
    """For choosing among wheels: one C++ file that differs outweighs any number of build files."""
    return sum(map(is_compiled_source, files)), len(files)


class Packaging:
    """What a project's build does with each file, learned by comparing wheels with the commits they were built from."""

    def __init__(self, builds: Sequence[tuple[Files, Files, bool]], for_unbuilt_commit: bool) -> None:
        """Each build is the commit's files, the wheel's files, and whether the commit is surely the wheel's.

        A commit that no wheel was built from may well ship what the wheels left out.
        """
        self._for_unbuilt_commit = for_unbuilt_commit
        self._rewritten = {
            name
            for tree, wheel, matched in builds
            for name in wheel.keys() & tree.keys()
            if tree[name] != wheel[name] and (matched or VERSION_FILE.search(name))
        }
        shipped = {name for _, wheel, _ in builds for name in wheel}
        self._known = {name: name in shipped for tree, _, _ in builds for name in tree}
        self._by_kind: dict[tuple[PurePosixPath, str], bool] = {}
        for name, ships in self._known.items():
            for kind in _kinds(name):
                self._by_kind[kind] = ships or self._by_kind.get(kind, False)

    def is_rewritten(self, name: str) -> bool:
        return name in self._rewritten

    def ships(self, name: str) -> bool:
        """A file that no wheel's commit has is treated like those with its suffix in the nearest folder."""
        if name in self._rewritten:
            return self._for_unbuilt_commit and name.endswith(".py") and not VERSION_FILE.search(name)
        if self._for_unbuilt_commit and not is_compiled_source(name) and not _BUILD_SCRIPT.search(name):
            return self._known.get(name) or name.endswith(".py") or may_be_built(name)
        if name in self._known:
            return self._known[name]
        alike = (self._by_kind[kind] for kind in _kinds(name) if kind in self._by_kind)
        return next(alike, not is_compiled_source(name) and may_be_built(name))


def _kinds(name: str) -> list[tuple[PurePosixPath, str]]:
    path = PurePosixPath(name)
    return [(folder, path.suffix) for folder in path.parents]
