"""The files of one venv. It becomes another build's by changing only those that differ."""

import contextlib
import errno
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bisectbot.environments import file_stamps
from bisectbot.environments.file_stamps import FileStamp
from bisectbot.errors import Untestable
from bisectbot.system.files import remove_tree
from bisectbot.system.memo import in_parallel
from bisectbot.text import quote

_MANY_FOLDERS = 100
_NO_LINKS = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP)


@dataclass(frozen=True)
class Layout:
    """What a venv should hold, by path from its root."""

    linked: list[tuple[Path, Mapping[str, FileStamp]]]
    """Folders in the store, with their files. Of two with the same path, the later wins."""
    written: Mapping[str, bytes]
    """These win over the linked."""
    executable: Collection[str]
    hidden: Collection[str]
    folders: Collection[str]
    symlinks: Mapping[str, str]


@dataclass
class VenvTree:
    root: Path
    cache_tag: str
    discard: Callable[[Path], None] = remove_tree
    mutex: threading.RLock = field(default_factory=threading.RLock)
    files: dict[str, FileStamp] = field(default_factory=dict)
    layout: Layout = field(default_factory=lambda: Layout([], {}, (), (), (), {}))
    _compiled: dict[str, FileStamp] = field(default_factory=dict)
    _folders: set[str] = field(default_factory=set)

    def arrange(self, layout: Layout) -> set[str]:
        """Returns the paths that are new. After an error the tree is fit only to be removed."""
        files: dict[str, FileStamp] = {}
        for _, linked in layout.linked:
            files.update(linked)
        for path in layout.hidden:
            files.pop(path, None)
        for path, data in layout.written.items():
            files[path] = file_stamps.stamp_of(file_stamps.digest_of(data), len(data), path in layout.executable)
        # Only folders with files: one that an overlay empties would still import, as a namespace package.
        folders = _with_parents({path.rpartition("/")[0] for path in (*files, *layout.symlinks)}, layout.folders)
        for path in folders.intersection(files):
            raise Untestable(f"{quote(path)} is a file in one package and a folder in another")
        with self.mutex:
            old = self.files
            new = {path for path, mark in files.items() if old.get(path) != mark}
            gone = (old.keys() - files.keys()) | (new & old.keys())
            self.root.mkdir(exist_ok=True)
            with opened(self.root) as root:
                self._take_out(gone, self._folders - folders, root)
                for folder in sorted(folders - self._folders):
                    if folder != ".":
                        os.mkdir(folder, dir_fd=root)
                    os.chmod(folder, 0o755, dir_fd=root)
                self._put_in(new, files, layout, root)
            self.files, self._folders, self.layout = files, folders, layout
        return new

    def is_intact(self) -> bool:
        """Whether all is as it was arranged. Python's own bytecode does not count."""
        with self.mutex, contextlib.suppress(OSError), opened(self.root) as root:
            return (
                file_stamps.all_match(self.files, root)
                and file_stamps.all_match(self._compiled, root)
                and all(os.readlink(path, dir_fd=root) == to for path, to in self.layout.symlinks.items())
                and not any(self._strays(folder, root) for folder in self._folders)
            )
        return False

    def has_intact(self, paths: Collection[str]) -> bool:
        with contextlib.suppress(OSError), opened(self.root) as root:
            return file_stamps.all_match({path: self.files[path] for path in paths}, root)
        return False

    def source_of(self, path: str) -> str:
        """Where the file will stay when this tree moves on, if anywhere."""
        if path not in self.layout.written:
            for folder, linked in reversed(self.layout.linked):
                if path in linked:
                    return f"{folder}/{path}"
        return f"{self.root}/{path}"

    def has_bytecode(self, path: str) -> bool:
        return self._bytecode_for(path) in self._compiled

    def add_bytecode(self, path: str, source: str, mark: FileStamp) -> None:
        target = self._bytecode_for(path)
        absolute = f"{self.root}/{target}"
        try:
            link(source, absolute)
        except FileNotFoundError:
            with contextlib.suppress(FileExistsError):
                Path(absolute).parent.mkdir()
                Path(absolute).parent.chmod(0o755)
            link(source, absolute)
        except FileExistsError:  # An unconfined run left its own.
            Path(absolute).unlink()
            link(source, absolute)
        self._compiled[target] = mark

    def remove(self) -> None:
        with self.mutex:
            self.files = {}
            # Removing a folder is mostly waiting for the disk, and torch has a thousand.
            for depth in (7, 5, 4) if len(self._folders) > _MANY_FOLDERS else ():
                in_parallel(self._remove_inside, [folder for folder in self._folders if folder.count("/") == depth])
            remove_tree(self.root)

    def _remove_inside(self, folder: str) -> None:
        if (path := self.root / folder).resolve() == path:  # A run may have put a link in its way.
            remove_tree(path)

    def _bytecode_for(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        return f"{folder}/__pycache__/{name[:-3]}.{self.cache_tag}.pyc"

    def _take_out(self, files: Collection[str], folders: Collection[str], root: int) -> None:
        for path in files:
            if alone := path.rpartition("/")[0] not in folders:
                os.unlink(path, dir_fd=root)
            if path.endswith(".py"):
                self._compiled.pop(bytecode := self._bytecode_for(path), None)
                if alone:
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(bytecode, dir_fd=root)
        if outermost := [folder for folder in folders if folder.rpartition("/")[0] not in folders]:
            aside = Path(tempfile.mkdtemp(prefix="old-", dir=self.root.parent))
            for number, folder in enumerate(outermost):
                (self.root / folder).rename(aside / str(number))
            self.discard(aside)

    def _put_in(self, new: set[str], files: Mapping[str, FileStamp], layout: Layout, root: int) -> None:
        for path in layout.symlinks.keys() - self.layout.symlinks.keys():
            os.symlink(layout.symlinks[path], path, dir_fd=root)
        for path in new & layout.written.keys():
            with (self.root / path).open("xb") as file:
                file.write(layout.written[path])
                file.flush()
                file_stamps.apply(files[path], file.fileno())
        left = new - layout.written.keys()
        for folder, linked in reversed(layout.linked):
            if paths := [path for path in linked if path in left]:
                left.difference_update(paths)
                with opened(folder) as source:
                    for path in paths:
                        try:
                            os.link(path, path, src_dir_fd=source, dst_dir_fd=root)
                        except OSError:
                            link(f"{folder}/{path}", f"{self.root}/{path}")

    def _strays(self, folder: str, root: int) -> list[str]:
        """A folder that still has its old date has had nothing added."""
        if os.stat(folder, dir_fd=root)[8] == file_stamps.EPOCH:
            return []
        os.utime(folder, (file_stamps.EPOCH, file_stamps.EPOCH), dir_fd=root)
        prefix = "" if folder == "." else f"{folder}/"
        paths = (prefix + name for name in os.listdir(f"{self.root}/{folder}") if name != "__pycache__")  # noqa: PTH208
        known = self.files, self._folders, self.layout.symlinks
        return [path for path in paths if path not in known[0] and path not in known[1] and path not in known[2]]


def link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        shutil.copy2(source, f"{target}~")
        Path(f"{target}~").rename(target)


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _with_parents(*groups: Collection[str]) -> set[str]:
    found = {"."}
    for folder in (one for group in groups for one in group):
        while folder and folder not in found:
            found.add(folder)
            folder = folder.rpartition("/")[0]
    return found
