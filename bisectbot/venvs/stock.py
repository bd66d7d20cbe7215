"""Venvs on loan."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from bisectbot.machine.pythons import Inherited
from bisectbot.machine.workspace import cache_root, turn, workspace
from bisectbot.options import Options
from bisectbot.venvs.lock import Lock
from bisectbot.venvs.uv import Uv
from bisectbot.venvs.venv import Installer, Venv
from bisectbot.words import count

Say = Callable[[str, str], None]
"""Takes a step and a detail."""


class Stock:
    def __init__(self, uv: Uv, inherited: Inherited | None, extras: Mapping[str, str]) -> None:
        self.uv = uv
        self._inherited, self._extras = inherited, extras
        self._venvs: dict[str, Venv] = {}
        self._mutex = threading.Lock()

    @contextlib.contextmanager
    def lend(self, lock: Lock, say: Say) -> Iterator[Venv]:
        """The lock's venv with its overlay, unchanged until the block ends. Raises `Untestable`."""
        with self._mutex:
            if lock.venv_key not in self._venvs:
                say("install", "")
                with turn(alone=False):
                    venv = Installer(self.uv, self._inherited, lock.held).install(
                        lock, lambda what: say("download", what)
                    )
                for name, text in self._extras.items():
                    (venv.site / name).unlink(missing_ok=True)
                    (venv.site / name).write_text(text)
                self._venvs[lock.venv_key] = venv
            venv = self._venvs[lock.venv_key]
            if venv.canvas.overlay != lock.overlay:
                say("overlay", count(len(lock.overlay.files), "file") if lock.overlay else "none")
                venv.canvas.lay(lock.overlay)
        yield venv

    def fetch(self, lock: Lock, unwanted: threading.Event) -> None:
        """Download ahead of need. It gives up once `unwanted` is set."""

    def has(self, lock: Lock) -> bool:
        """Whether lending it would download nothing."""
        return lock.venv_key in self._venvs

    def compile(self, venv: Venv, files: Collection[str]) -> None:
        """Hear which files, from site-packages, a run imported. The list is the repro's word."""

    def recipe(self, lock: Lock, folder: str) -> list[str]:
        return Installer(self.uv, self._inherited, lock.held).recipe(lock, folder)


@contextlib.contextmanager
def open_stock(
    options: Options, pypi_url: str | None, inherited: Inherited | None, extras: Mapping[str, str]
) -> Iterator[Stock]:
    """`extras` are files to add to each site-packages, by name."""
    cache: Path = cache_root(options.cache_dir).resolve()
    with workspace(cache / "venvs") as work:
        yield Stock(Uv(cache / "uv", work, pypi_url, options.find_links), inherited, extras)
