"""Helpers for testing the venv pool against the loopback index, without running a search."""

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
    """Opens pools that share one cache and one loopback index, as separate jobs would."""

    def __init__(self, workspace, index):
        self.cache, self.index = workspace.cache, index
        self.progress = []
        """Every (step, detail) that a pool has reported."""

    def open(self, **options):
        return open_venv_pool(gather(options, {}), self.index.options["pypi_url"], None, {"extra.txt": "here"})

    def environment(self, *dists):
        """Publish the wheels on the index, and return an environment that pins them."""
        self.index.add("/simple", *(dist for dist in dists if dist not in self.index.files.values()))
        return Environment(PYTHON, {dist.name: Pin(dist.name, dist.version) for dist in dists}, ())

    def acquire(self, pool, environment):
        return pool.acquire(environment, lambda step, detail: self.progress.append((step, detail)))

    def run(self, pool, environment, code):
        with self.acquire(pool, environment) as venv:
            return run_in(venv, code)

    def stall(self, filename):
        """Delay replies for this file. Returns an event that is set on a request, and one that lets the replies go."""
        requested, resume = threading.Event(), threading.Event()

        def fault(path):
            if path.endswith(filename):
                requested.set()
                resume.wait(60)

        self.index.fault = fault
        return requested, resume

    @property
    def stored_wheels(self):
        return sorted(entry.name.rpartition("-")[0] for entry in (self.cache / "wheels").glob("[!.]*"))

    def request_count(self, dist):
        return self.index.requests.count(f"/simple/{dist.filename}")


def run_in(venv, code):
    """What the code prints, or else the last line of its error."""
    process = subprocess.run([venv.python, "-B", "-c", code], capture_output=True, text=True, check=False, cwd="/")
    return (process.stdout or process.stderr.splitlines()[-1]).strip()


def lib(number, size=0, **modules):
    """Version `number` of a package `lib`, with a data file of `size` bytes and the given submodules."""
    files = {"lib/__init__.py": f"N = {number}", "lib/data": "x" * size}
    return Dist("lib", f"{number}.0", files | _module_files(modules))


def overlaid(environment, **modules):
    """The environment with these submodules of `lib` replaced. None deletes one."""
    return environment.with_overlay(Overlay("lib", _module_files(modules), str.encode))


def _module_files(modules):
    return {f"lib/{name}.py": source for name, source in modules.items()}


def venv_contents(root):
    """Each path in a venv except bytecode, with its content if it is a regular file, for comparing two venvs."""
    contents = {}
    for path in root.rglob("*"):
        if "__pycache__" not in path.parts:
            is_regular_file = path.is_file() and not path.is_symlink()
            content = path.read_bytes().replace(bytes(root), b"") if is_regular_file else None
            contents[str(path.relative_to(root))] = content
    return contents


def compiled_modules(venv):
    return sorted(path.name.partition(".")[0] for path in venv.site.rglob("*.pyc"))
