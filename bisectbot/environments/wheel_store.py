"""The wheel store. Each wheel has a folder that appears whole, and can be evicted by itself."""

import contextlib
import hashlib
import json
import os
import re
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from bisectbot.environments import cache_contents, file_stamps
from bisectbot.environments.background import Stopped
from bisectbot.environments.cache_limit import CacheLimit
from bisectbot.environments.environment import Pin, wheels_only
from bisectbot.environments.resolution_cache import local_files, own_platform
from bisectbot.environments.store_entry import FORMAT, TREE, StoreEntry, read_entry, seal
from bisectbot.environments.uv import Uv
from bisectbot.environments.venv_template import VenvTemplate
from bisectbot.environments.venv_tree import opened
from bisectbot.errors import MachineError
from bisectbot.index import http
from bisectbot.system.files import make_public, remove_atomically, remove_tree
from bisectbot.system.locks import FileLock, lock_new, lock_shared
from bisectbot.system.memo import Memo
from bisectbot.system.pythons import Python
from bisectbot.text import plain

_DOWNLOADING = re.compile(r"Downloading (.*?(?: \(([\d.]+)([KMG])iB\))?)")
_UNPACKED = 2.2
"""torch's wheels double when they are unpacked."""


@dataclass(frozen=True)
class LockedWheel:
    """An entry that cannot be evicted until it is released."""

    folder: Path
    entry: StoreEntry
    hold: FileLock

    def release(self) -> None:
        with self.hold, contextlib.suppress(OSError):
            os.utime(self.hold.descriptor)

    def discard_if_damaged(self) -> None:
        """Others may be holding it. Their venvs have links of their own, and they will see the same damage."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), opened(self.folder / TREE) as tree:
            if file_stamps.all_match(self.entry.files, tree):
                return
        if self.hold.is_at(self.folder):
            remove_atomically(self.folder)


class WheelStore:
    def __init__(self, root: Path, uv: Uv, budget: CacheLimit) -> None:
        self._folder, self._uv, self._budget = root / cache_contents.WHEELS, uv, budget
        self._entries: weakref.WeakValueDictionary[tuple[Path, int], StoreEntry] = weakref.WeakValueDictionary()
        self._remote_stamp = Memo(_remote_stamp)

    def places(self, pins: list[Pin], python: Python) -> list[Path]:
        """Where each pin's entry is or will be. The name changes whenever the file could."""
        local = local_files(self._uv.find_links)
        return [self._place(pin, python, local) for pin in pins]

    def hold(self, folder: Path) -> LockedWheel | None:
        if (hold := lock_shared(folder)) is None:
            return None
        with contextlib.ExitStack() as failed:
            failed.enter_context(hold)
            key = folder, os.fstat(hold.descriptor).st_ino
            if entry := self._entries.get(key) or read_entry(folder):
                self._entries[key] = entry
                with contextlib.suppress(OSError):
                    os.utime(hold.descriptor)
                failed.pop_all()
                return LockedWheel(folder, entry, hold)
            if hold.is_at(folder):
                remove_atomically(folder)
        return None

    def download(
        self, pin: Pin, folder: Path, skeleton: VenvTemplate, stop: threading.Event, say: Callable[[str], None]
    ) -> FileLock:
        """Put the pin in `folder`, or wait while another process does."""
        make_public(self._folder)
        if (claimed := lock_new(ticket := cache_contents.claim_file(folder))) is None:
            say(f"{pin.name} (in another job)")
        while claimed is None:
            if stop.wait(0.1):
                raise Stopped
            make_public(self._folder)
            claimed = lock_new(ticket)
        with claimed:
            try:
                os.ftruncate(claimed.descriptor, 0)  # A killed job may have left its sizes there.
                if hold := lock_shared(folder):
                    return hold
                with self._uv.crew.working():
                    return self._unpack(pin, folder, skeleton, stop, say, claimed)
            finally:
                ticket.unlink(missing_ok=True)

    def _unpack(
        self,
        pin: Pin,
        folder: Path,
        skeleton: VenvTemplate,
        stop: threading.Event,
        say: Callable[[str], None],
        own: FileLock,
    ) -> FileLock:
        what = f"{pin.name} {pin.version}"

        def on_line(line: str) -> None:
            # uv says this once it has the reply's headers, and only of a file above 1 MiB.
            if match := _DOWNLOADING.fullmatch(line):
                size = int(float(match[2]) * 1024 ** " KMG".index(match[3])) if match[2] else 0
                self._budget.reserve(own, size, int(size * _UNPACKED), what)
                say(match[1])

        if size := _unpacked_size(pin):
            self._budget.reserve(own, size, size, what)
        stage = Path(tempfile.mkdtemp(prefix="unpack-", dir=self._uv.work))
        try:
            (stage / folder.name / TREE / "lib").mkdir(parents=True)
            if "lib64" in skeleton.links:
                (stage / folder.name / TREE / "lib64").symlink_to("lib")
            arguments = ["pip", "install", "--python", str(skeleton.python), "--no-deps", "-r", "requirements.in"]
            arguments += ["--prefix", str(stage / folder.name / TREE), "--link-mode", "hardlink"]
            arguments += [*self._uv.source_flags, *wheels_only([pin.name] if pin.sdist else [])]
            self._uv.with_cache(stage / "uv").run(arguments, [pin.requirement], on_line, stop)
            seal(stage / folder.name, pin.name, skeleton)
            if (hold := lock_shared(stage / folder.name)) is None:
                raise MachineError(f"Something deleted {stage} while {what} was unpacked there.")
            with contextlib.ExitStack() as failed:
                failed.enter_context(hold)
                (stage / folder.name).rename(folder)
                failed.pop_all()
            os.ftruncate(own.descriptor, 0)
        except BaseException:
            remove_tree(stage)
            raise
        self._uv.crew.discard(stage)
        return hold

    def _place(self, pin: Pin, python: Python, local: list[tuple[str, str, int, int]]) -> Path:
        source: list[object]
        if pin.url:
            unstamped = not pin.stamp and self._uv.pypi_url and pin.url.startswith("http") and "#" not in pin.url
            source = [plain(pin.url), self._remote_stamp(pin.url) if unstamped else ""]
        else:
            rivals = [file for file in local if canonicalize_name(file[1]).startswith(f"{pin.name}-")]
            source = [plain(self._uv.pypi_url or ""), [file for file in rivals if pin.version in file[1]]]
        facts = [FORMAT, pin.name, pin.version, pin.stamp, pin.sdist, source, str(python), own_platform()]
        label = re.sub(r"[^\w.+-]", "_", f"{pin.name}-{pin.version}")[:120]
        return self._folder / f"{label}-{hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]}"


def _remote_stamp(url: str) -> list[str | None] | None:
    """No index vouches for a URL that the user gave, so its server is asked."""
    names = ("ETag", "Last-Modified", "Content-Range", "Content-Length")
    return http.fetch(url, lambda reply: [reply.headers.get(name) for name in names], {"Range": "bytes=0-0"})


def _unpacked_size(pin: Pin) -> int:
    if pin.url and pin.url.startswith("file:"):
        unreadable = contextlib.suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile)
        with unreadable, zipfile.ZipFile(unquote(urlsplit(pin.url).path)) as archive:
            return sum(member.file_size for member in archive.infolist())
    return 0
