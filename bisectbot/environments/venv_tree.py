"""Manages the files of one venv, and converts it into another build's venv by changing only the files that differ.

Paths are strings relative to the venv's root, because pathlib is too slow for torch's 13,000 files.
"""

import contextlib
import errno
import os
import shutil
import threading
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from stat import ST_MTIME

from bisectbot.environments.file_stamps import EPOCH, FileStamp, all_match, digest_of, open_folder, stamp_of
from bisectbot.environments.store_entry import TREE
from bisectbot.environments.venv import VenvTemplate, shebang
from bisectbot.environments.wheel_store import LockedWheel
from bisectbot.errors import Untestable
from bisectbot.system.files import make_public, remove_tree
from bisectbot.text import quote

_CANNOT_HARD_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP)


@dataclass(frozen=True)
class Layout:
    """What a venv should hold."""

    linked: list[tuple[Path, Mapping[str, FileStamp]]]
    """Folders in the store, each with the files to hard-link from it. If two have the same path, the later wins."""
    written: Mapping[str, bytes]
    """Files to write. They replace any linked file with the same path."""
    executable: Collection[str]
    hidden: Collection[str]
    """Linked files to leave out."""
    folders: Collection[str]
    """Folders that must exist even if they are empty."""
    symlinks: Mapping[str, str]

    def file_stamps(self) -> dict[str, FileStamp]:
        stamps: dict[str, FileStamp] = {}
        for _, wheel_files in self.linked:
            stamps.update(wheel_files)
        for path in self.hidden:
            stamps.pop(path, None)
        for path, data in self.written.items():
            stamps[path] = stamp_of(digest_of(data), len(data), path in self.executable)
        return stamps


def layout_of(
    root: Path, template: VenvTemplate, wheels: Collection[LockedWheel], overrides: Mapping[str, bytes | None]
) -> Layout:
    bodies = {path: body for wheel in wheels for path, body in wheel.entry.scripts.items()}
    scripts = {path: shebang(root) + body.encode("latin-1") for path, body in bodies.items()}
    own_files = {path: data.replace(bytes(template.root), bytes(root)) for path, data in template.files.items()}
    replaced = {f"{template.site}/{path}": data for path, data in overrides.items() if data is not None}
    deleted = [f"{template.site}/{path}" for path, data in overrides.items() if data is None]
    return Layout(
        linked=[(wheel.folder / TREE, wheel.entry.files) for wheel in wheels],
        written=scripts | own_files | replaced,
        executable=scripts.keys(),
        hidden=[*template.links, *deleted],
        folders=[template.site, *(folder for wheel in wheels for folder in wheel.entry.empty_folders)],
        symlinks=template.links,
    )


class VenvTree:
    def __init__(self, root: Path, cache_tag: str) -> None:
        """`cache_tag` is the interpreter's tag for bytecode files, such as `cpython-311`."""
        self.root = root
        self.mutex = threading.RLock()
        """Other threads hold this while they read `files` or add bytecode."""
        self.files: dict[str, FileStamp] = {}
        self._cache_tag = cache_tag
        self.layout = Layout([], {}, (), (), (), {})
        self._bytecode: dict[str, FileStamp] = {}
        self._folders: set[str] = set()

    def arrange(self, layout: Layout) -> set[str]:
        """Make the venv match the layout, and return the new or changed paths. An error leaves the tree unusable."""
        files = layout.file_stamps()
        # A folder whose files an overlay has deleted must go too, or it would still import as a namespace package.
        folders = _with_ancestors({*map(_parent, files), *map(_parent, layout.symlinks), *layout.folders})
        if conflicts := folders.intersection(files):
            raise Untestable(f"{quote(min(conflicts))} is a file in one package and a folder in another")
        with self.mutex:
            new_paths = {path for path, stamp in files.items() if self.files.get(path) != stamp}
            stale_paths = (self.files.keys() - files.keys()) | (self.files.keys() & new_paths)
            self.root.mkdir(exist_ok=True)
            with open_folder(self.root) as root:
                self._remove_stale(stale_paths, self._folders - folders, root)
                for folder in sorted(folders - self._folders):
                    if folder != ".":
                        os.mkdir(folder, dir_fd=root)
                    os.chmod(folder, 0o755, dir_fd=root)
                for path in layout.symlinks.keys() - self.layout.symlinks.keys():
                    os.symlink(layout.symlinks[path], path, dir_fd=root)
                for path in new_paths & layout.written.keys():
                    with (self.root / path).open("xb") as file:  # An existing file could be a link into the store.
                        file.write(layout.written[path])
                    files[path].apply(self.root / path)
            self.files, self._folders, self.layout = files, folders, layout
            for path in new_paths - layout.written.keys():
                _link_or_copy(self.source_of(path), f"{self.root}/{path}")
        return new_paths

    def is_intact(self) -> bool:
        """Whether nothing has been changed, removed or added since `arrange`, apart from bytecode that Python wrote."""
        with self.mutex, contextlib.suppress(OSError), open_folder(self.root) as root:
            return (
                all_match(self.files, root)
                and all_match(self._bytecode, root)
                and all(os.readlink(path, dir_fd=root) == target for path, target in self.layout.symlinks.items())
                and not any(self._has_unknown_entries(folder, root) for folder in self._folders)
            )
        return False

    def source_of(self, path: str) -> str:
        """The absolute path at which to read a file. The store's copy is preferred, since it outlasts a conversion."""
        if path not in self.layout.written:
            for folder, wheel_files in reversed(self.layout.linked):
                if path in wheel_files:
                    return f"{folder}/{path}"
        return f"{self.root}/{path}"

    def has_bytecode(self, path: str) -> bool:
        return self._bytecode_path(path) in self._bytecode

    def add_bytecode(self, path: str, cached_file: str, stamp: FileStamp) -> None:
        """Link `cached_file` into `__pycache__` as the bytecode for the source at `path`."""
        bytecode_path = self._bytecode_path(path)
        target = Path(self.root, bytecode_path)
        make_public(target.parent)
        target.unlink(missing_ok=True)  # An unconfined run may have written its own.
        _link_or_copy(cached_file, str(target))
        self._bytecode[bytecode_path] = stamp

    def remove(self) -> None:
        with self.mutex:
            self.files = {}
            remove_tree(self.root)

    def _bytecode_path(self, source_path: str) -> str:
        folder, _, name = source_path.rpartition("/")
        return f"{folder}/__pycache__/{name.removesuffix('.py')}.{self._cache_tag}.pyc"

    def _remove_stale(self, files: Collection[str], folders: Collection[str], root: int) -> None:
        for path in files:
            os.unlink(path, dir_fd=root)
            if path.endswith(".py"):
                self._bytecode.pop(self._bytecode_path(path), None)
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._bytecode_path(path), dir_fd=root)
        for folder in folders:
            if _parent(folder) not in folders:
                remove_tree(self.root / folder)

    def _has_unknown_entries(self, folder: str, root: int) -> bool:
        """Whether a run added something to the folder.

        Each check sets the folder's mtime to `EPOCH`, so the next check need only list it if that has changed.
        """
        if os.stat(folder, dir_fd=root)[ST_MTIME] == EPOCH:
            return False
        os.utime(folder, (EPOCH, EPOCH), dir_fd=root)
        prefix = "" if folder == "." else f"{folder}/"
        for name in os.listdir(f"{self.root}/{folder}"):  # noqa: PTH208
            path = prefix + name
            is_known = path in self.files or path in self._folders or path in self.layout.symlinks
            if not is_known and name != "__pycache__":
                return True
        return False


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in _CANNOT_HARD_LINK:
            raise
        shutil.copy2(source, f"{target}~")
        Path(f"{target}~").rename(target)


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _with_ancestors(folders: Iterable[str]) -> set[str]:
    """The folders and all their ancestors. A dot stands for the root."""
    found = {"."}
    for folder in folders:
        while folder and folder not in found:
            found.add(folder)
            folder = _parent(folder)
    return found
