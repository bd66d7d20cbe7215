"""A stock of venvs over the loopback index, driven without a search."""

import subprocess
import sys
import threading
from pathlib import Path

from bisectbot.environments.environment import Environment, Overlay, Pin
from bisectbot.environments.pool import open_venv_pool
from bisectbot.options import gather
from bisectbot.system.pythons import Python
from tests.world.wheels import Dist

PYTHON = Python(tuple(sys.version_info[:3]), Path(sys.executable).resolve())
MB = 1_000_000


class VenvPoolFixture:
    """A loopback index, and stocks that draw on it."""

    def __init__(self, workspace, index):
        self.cache, self.index, self.said = workspace.cache, index, []

    def open(self, **options):
        return open_venv_pool(gather(options, {}), self.index.options["pypi_url"], None, {"extra.txt": "here"})

    def lock(self, *dists):
        self.index.add("/simple", *(dist for dist in dists if dist not in self.index.files.values()))
        return Environment(PYTHON, {dist.name: Pin(dist.name, dist.version) for dist in dists}, ())

    def acquire(self, stock, lock, **more):
        return stock.acquire(lock, lambda *words: self.said.append(words), **more)

    def ask(self, stock, lock, code, **more):
        with self.acquire(stock, lock, **more) as venv:
            return run(venv, code)

    def stall(self, filename):
        """Holds back the file's replies. Returns the events: one has been asked for, and they may go."""
        asked, go = threading.Event(), threading.Event()

        def fault(path):
            if path.endswith(filename):
                asked.set()
                go.wait(60)

        self.index.fault = fault
        return asked, go

    @property
    def stored(self):
        return sorted(entry.name.rpartition("-")[0] for entry in (self.cache / "wheels").glob("[!.]*"))

    def requests(self, dist):
        return self.index.requests.count(f"/simple/{dist.filename}")


def run(venv, code):
    done = subprocess.run([venv.python, "-B", "-c", code], capture_output=True, text=True, check=False, cwd="/")
    return (done.stdout or done.stderr.splitlines()[-1]).strip()


def lib(number, size=0, **files):
    files = {"lib/__init__.py": f"N = {number}", "lib/data": "x" * size} | {f"lib/{k}.py": v for k, v in files.items()}
    return Dist("lib", f"{number}.0", files)


def overlaid(lock, **files):
    return lock.with_overlay(Overlay("lib", {f"lib/{name}.py": text for name, text in files.items()}, str.encode))


def contents(root):
    paths = (path for path in root.rglob("*") if "__pycache__" not in path.parts)
    return {
        str(path.relative_to(root)): path.is_file()
        and not path.is_symlink()
        and path.read_bytes().replace(bytes(root), b"")
        for path in paths
    }


def compiled(venv):
    return sorted(path.name.partition(".")[0] for path in venv.site.rglob("*.pyc"))
