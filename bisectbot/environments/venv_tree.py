"""Manages the files of one venv, and converts it into another build's venv by changing only the files that differ.

Paths are strings relative to the venv's root, because pathlib is too slow for torch's 13,000 files.
"""

import contextlib
import errno
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from stat import ST_MTIME

from bisectbot.environments.file_stamps import EPOCH, FileStamp, all_match, digest_of, open_folder, stamp_of
from bisectbot.errors import Untestable
from bisectbot.system.files import remove_tree
from bisectbot.system.memo import in_parallel
from bisectbot.text import quote

_MANY_FOLDERS = 100
_PARALLEL_REMOVAL_DEPTHS = (7, 5, 4)
"""A depth is a number of slashes. `lib/python3.11/site-packages/torch/nn` has depth 4."""
_CANNOT_HARD_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP)


@dataclass(frozen=True)
class Layout:
    """What a venv should hold."""

    linked: list[tuple[Path, Mapping[str, FileStamp]]]
    """Folders in the store, each with the files to hard-link from it. If two have the same path, the later wins."""
    written: Mapping[str, bytes]
    """Files to write. They replace any linked file with the same path."""
    executable: Collection[str]
    """Which of the written files are executable."""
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


class VenvTree:
    def __init__(self, root: Path, cache_tag: str, remove_folder: Callable[[Path], None] = remove_tree) -> None:
        """`cache_tag` is the interpreter's tag for bytecode files, such as `cpython-311`."""
        self.root = root
        self.mutex = threading.RLock()
        """Other threads hold this while they read `files` or add bytecode."""
        self.files: dict[str, FileStamp] = {}
        self._cache_tag, self._remove_folder = cache_tag, remove_folder
        self._layout = Layout([], {}, (), (), (), {})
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
                for path in layout.symlinks.keys() - self._layout.symlinks.keys():
                    os.symlink(layout.symlinks[path], path, dir_fd=root)
                for path in new_paths & layout.written.keys():
                    _write_stamped(self.root / path, layout.written[path], files[path])
                self._link_from_store(new_paths - layout.written.keys(), layout, root)
            self.files, self._folders, self._layout = files, folders, layout
        return new_paths

    def is_intact(self) -> bool:
        """Whether nothing has been changed, removed or added since `arrange`, apart from bytecode that Python wrote."""
        with self.mutex, contextlib.suppress(OSError), open_folder(self.root) as root:
            return (
                all_match(self.files, root)
                and all_match(self._bytecode, root)
                and all(os.readlink(path, dir_fd=root) == target for path, target in self._layout.symlinks.items())
                and not any(self._has_unknown_entries(folder, root) for folder in self._folders)
            )
        return False

    def files_are_intact(self, paths: Collection[str]) -> bool:
        with contextlib.suppress(OSError), open_folder(self.root) as root:
            return all_match({path: self.files[path] for path in paths}, root)
        return False

    def source_of(self, path: str) -> str:
        """The absolute path at which to read a file. The store's copy is preferred, since it outlasts a conversion."""
        if path not in self._layout.written:
            for folder, wheel_files in reversed(self._layout.linked):
                if path in wheel_files:
                    return f"{folder}/{path}"
        return f"{self.root}/{path}"

    def has_bytecode(self, path: str) -> bool:
        return self._bytecode_path(path) in self._bytecode

    def add_bytecode(self, path: str, cached_file: str, stamp: FileStamp) -> None:
        """Link `cached_file` into `__pycache__` as the bytecode for the source at `path`."""
        bytecode_path = self._bytecode_path(path)
        target = f"{self.root}/{bytecode_path}"
        try:
            _link_or_copy(cached_file, target)
        except FileNotFoundError:
            pycache = Path(target).parent
            with contextlib.suppress(FileExistsError):
                pycache.mkdir()
                pycache.chmod(0o755)
            _link_or_copy(cached_file, target)
        except FileExistsError:  # An unconfined run wrote its own bytecode.
            Path(target).unlink()
            _link_or_copy(cached_file, target)
        self._bytecode[bytecode_path] = stamp

    def remove(self) -> None:
        with self.mutex:
            self.files = {}
            # Removing a folder is mostly waiting for the disk, and torch has a thousand folders.
            if len(self._folders) > _MANY_FOLDERS:
                for depth in _PARALLEL_REMOVAL_DEPTHS:
                    folders = [folder for folder in self._folders if folder.count("/") == depth]
                    in_parallel(self._remove_subfolder, folders)
            remove_tree(self.root)

    def _remove_subfolder(self, folder: str) -> None:
        path = self.root / folder
        if path.resolve() == path:  # A run may have replaced a parent with a symlink that leads out of the venv.
            remove_tree(path)

    def _bytecode_path(self, source_path: str) -> str:
        folder, _, name = source_path.rpartition("/")
        return f"{folder}/__pycache__/{name.removesuffix('.py')}.{self._cache_tag}.pyc"

    def _remove_stale(self, files: Collection[str], folders: Collection[str], root: int) -> None:
        """Unlink the files with their bytecode. Whole folders are only moved aside, and left to `remove_folder`."""
        for path in files:
            folder_stays = _parent(path) not in folders
            if folder_stays:
                os.unlink(path, dir_fd=root)
            if path.endswith(".py"):
                bytecode_path = self._bytecode_path(path)
                self._bytecode.pop(bytecode_path, None)
                if folder_stays:
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(bytecode_path, dir_fd=root)
        if outermost := [folder for folder in folders if _parent(folder) not in folders]:
            trash = Path(tempfile.mkdtemp(prefix="old-", dir=self.root.parent))
            for number, folder in enumerate(outermost):
                (self.root / folder).rename(trash / str(number))
            self._remove_folder(trash)

    def _link_from_store(self, paths: Collection[str], layout: Layout, root: int) -> None:
        remaining = set(paths)
        for folder, wheel_files in reversed(layout.linked):
            if to_link := [path for path in wheel_files if path in remaining]:
                remaining.difference_update(to_link)
                with open_folder(folder) as source:
                    for path in to_link:
                        try:
                            os.link(path, path, src_dir_fd=source, dst_dir_fd=root)
                        except OSError:
                            _link_or_copy(f"{folder}/{path}", f"{self.root}/{path}")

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
            is_known = path in self.files or path in self._folders or path in self._layout.symlinks
            if not is_known and name != "__pycache__":
                return True
        return False


def _write_stamped(path: Path, data: bytes, stamp: FileStamp) -> None:
    with path.open("xb") as file:  # Writing to an existing file could change the store through a hard link.
        file.write(data)
        file.flush()
        stamp.apply(file.fileno())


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
