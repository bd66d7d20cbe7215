"""The store of unpacked wheels, which all jobs share. Each wheel's folder is created and evicted atomically."""

import contextlib
import hashlib
import json
import os
import re
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from bisectbot.environments import cache_contents
from bisectbot.environments.cache_contents import DownloadSize
from bisectbot.environments.cache_limit import CacheLimit
from bisectbot.environments.environment import Pin
from bisectbot.environments.file_stamps import all_match, open_folder
from bisectbot.environments.resolution_cache import LocalFile, host_platform, local_files
from bisectbot.environments.store_entry import FORMAT, TREE, StoreEntry, read_entry, write_entry
from bisectbot.environments.uv import Uv, wheels_only_flags
from bisectbot.environments.venv import VenvTemplate
from bisectbot.errors import MachineError
from bisectbot.index import http
from bisectbot.system.background_threads import Stopped
from bisectbot.system.files import FileLock, lock_new, lock_shared, make_public, remove_atomically
from bisectbot.system.memo import Memo
from bisectbot.system.pythons import Python
from bisectbot.text import plain

_DOWNLOADING = re.compile(r"Downloading (?P<status>.*?(?: \((?P<size>[\d.]+)(?P<unit>[KMG])iB\))?)")
_UNIT_BYTES = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_LIKELY_UNPACKED_RATIO = 2.2
"""torch's wheels roughly double in size when they are unpacked."""


@dataclass(eq=False)
class LockedWheel:
    """A wheel in the store, which cannot be evicted until all its users have released it.

    They share one lock, because each lock is an open file and a job has several venvs of hundreds of wheels.
    """

    folder: Path
    entry: StoreEntry
    lock: FileLock
    _users: int = 1
    _mutex: threading.Lock = field(default_factory=threading.Lock)

    def share(self) -> bool:
        """Add a user. False if the wheel has been released, or its folder has been replaced."""
        with self._mutex:
            is_held = self._users > 0 and self.lock.is_at(self.folder)
            self._users += is_held
            return is_held

    def release(self) -> None:
        with self._mutex:
            self._users -= 1
            with contextlib.suppress(OSError):
                os.utime(self.lock.descriptor)  # The folder's mtime decides the order of eviction.
            if not self._users:
                self.lock.release()

    def remove_if_damaged(self) -> None:
        """Other jobs may be using the wheel, but their venvs have their own links and will see the damage too."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), open_folder(self.folder / TREE) as tree:
            if all_match(self.entry.files, tree):
                return
        if self.lock.is_at(self.folder):
            remove_atomically(self.folder)


class WheelStore:
    def __init__(self, cache: Path, uv: Uv, limit: CacheLimit) -> None:
        self._root, self._uv, self._limit = cache / cache_contents.WHEELS, uv, limit
        self._in_use: weakref.WeakValueDictionary[Path, LockedWheel] = weakref.WeakValueDictionary()
        self._remote_stamp = Memo(_fetch_remote_stamp)

    def folders_for(self, pins: list[Pin], python: Python) -> dict[Path, Pin]:
        """The pins, keyed by the folder where each is or will be. The name changes whenever the wheel could have."""
        local = local_files(self._uv.find_links)
        return {self._folder_for(pin, python, local): pin for pin in pins}

    def lock_wheel(self, folder: Path) -> LockedWheel | None:
        """Returns None if the wheel is not in the store. An entry that cannot be read is removed."""
        if (wheel := self._in_use.get(folder)) and wheel.share():
            return wheel
        if (lock := lock_shared(folder)) is None:
            return None
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(lock)
            if entry := read_entry(folder):
                self._in_use[folder] = wheel = LockedWheel(folder, entry, lock)
                on_failure.pop_all()
                return wheel
            if lock.is_at(folder):
                remove_atomically(folder)
        return None

    def download(
        self, pin: Pin, folder: Path, template: VenvTemplate, stop: threading.Event, on_status: Callable[[str], None]
    ) -> LockedWheel:
        """Download the pin into `folder`, or wait while another thread or job does."""
        description = f"{pin.name} {pin.version}"

        def on_uv_line(line: str) -> None:
            # uv prints this line when it has the reply's headers, and only for a file above 1 MiB.
            if match := _DOWNLOADING.fullmatch(line):
                size = int(float(match["size"]) * _UNIT_BYTES[match["unit"]]) if match["size"] else 0
                self._limit.reserve(claim, DownloadSize(size, int(size * _LIKELY_UNPACKED_RATIO)), description)
                on_status(match["status"])

        with self._claim(pin, folder, stop, on_status) as claim:
            if wheel := self.lock_wheel(folder):
                return wheel
            with self._uv.tasks.heavy_work(), tempfile.TemporaryDirectory(prefix="unpack-", dir=self._uv.work) as name:
                if size := _unpacked_size_if_local(pin):
                    self._limit.reserve(claim, DownloadSize(size, size), description)
                entry = Path(name, folder.name)
                self._install(pin, entry, template, on_uv_line, stop)
                with lock_shared(entry) or contextlib.nullcontext():  # This keeps it from being evicted at once.
                    entry.rename(folder)
                    wheel = self.lock_wheel(folder)
                os.ftruncate(claim.descriptor, 0)  # The wheel now counts by its real size, so its reservation ends.
        if not wheel:
            raise MachineError(f"Something deleted or damaged {folder} as soon as it was downloaded.")
        return wheel

    @contextlib.contextmanager
    def _claim(
        self, pin: Pin, folder: Path, stop: threading.Event, on_status: Callable[[str], None]
    ) -> Iterator[FileLock]:
        """Become the only thread of any job that downloads into `folder`."""
        claim_file = cache_contents.claim_file(folder)
        make_public(self._root)
        if (claim := lock_new(claim_file)) is None:
            on_status(f"{pin.name} (already downloading)")
        while claim is None:
            if stop.wait(0.05):
                raise Stopped
            make_public(self._root)  # The user may have deleted the cache meanwhile.
            claim = lock_new(claim_file)
        with claim:
            try:
                os.ftruncate(claim.descriptor, 0)  # A killed job may have left its reservation there.
                yield claim
            finally:
                claim_file.unlink(missing_ok=True)

    def _install(
        self, pin: Pin, entry: Path, template: VenvTemplate, on_line: Callable[[str], None], stop: threading.Event
    ) -> None:
        (entry / TREE / "lib").mkdir(parents=True)
        if "lib64" in template.links:
            (entry / TREE / "lib64").symlink_to("lib")
        arguments = ["pip", "install", "--python", f"{template.root}/bin/python", "--no-deps", "-r", "requirements.in"]
        arguments += ["--prefix", str(entry / TREE), "--link-mode", "hardlink"]
        arguments += [*self._uv.source_flags, *wheels_only_flags([pin.name] if pin.sdist else [])]
        self._uv.with_cache(entry.with_name("uv")).run(arguments, {"requirements.in": [pin.requirement]}, on_line, stop)
        write_entry(entry, pin.name, template)

    def _folder_for(self, pin: Pin, python: Python, local: list[LocalFile]) -> Path:
        source: list[object]
        if pin.url:
            is_remote = pin.url.startswith("http") and self._uv.pypi_url
            is_identified = pin.stamp or "#" in pin.url  # The fragment of a URL is the file's hash.
            source = [plain(pin.url), self._remote_stamp(pin.url) if is_remote and not is_identified else ""]
        else:  # uv may take the wheel from the index or from a --find-links folder.
            same_project = [file for file in local if canonicalize_name(file.name).startswith(f"{pin.name}-")]
            source = [plain(self._uv.pypi_url or ""), [file for file in same_project if pin.version in file.name]]
        key = [FORMAT, pin.name, pin.version, pin.stamp, pin.sdist, source, str(python), host_platform()]
        label = re.sub(r"[^\w.+-]", "_", f"{pin.name}-{pin.version}")[:120]
        return self._root / f"{label}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]}"


def _fetch_remote_stamp(url: str) -> list[str | None] | None:
    """Headers that change when the file does. A URL that the user gave has no index to state its hash or date."""
    names = ("ETag", "Last-Modified", "Content-Range", "Content-Length")
    return http.fetch(url, lambda reply: [reply.headers.get(name) for name in names], {"Range": "bytes=0-0"})


def _unpacked_size_if_local(pin: Pin) -> int:
    """Returns 0 unless the pin is a local wheel that can be read."""
    if pin.url and pin.url.startswith("file:"):
        ignore_unreadable = contextlib.suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile)
        with ignore_unreadable, zipfile.ZipFile(unquote(urlsplit(pin.url).path)) as archive:
            return sum(member.file_size for member in archive.infolist())
    return 0
