import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

import bisectbot
from bisectbot.sandbox.detect import choose_sandbox
from tests.world import pytorch
from tests.world.project import Project
from tests.world.server import Index
from tests.world.wheels import module

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "workspace" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


class Workspace:
    """A user's folder, with a cache, a temporary folder and a GPU of its own."""

    def __init__(self, root, monkeypatch):
        self.root = root
        self.cache, self.wheels, self.bin = root / "cache", root / "wheel folder", root / "bin"
        self.tmp = Path(tempfile.mkdtemp())
        self.bin.mkdir()
        for name in [name for name in os.environ if name.startswith(("BISECTBOT_", "CUDA_VISIBLE"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("BISECTBOT_CACHE_DIR", str(self.cache))
        monkeypatch.setenv("BISECTBOT_SANDBOX", "none")  # Many repros report to the test through its folder.
        monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
        monkeypatch.setenv("PATH", f"{self.bin}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("TMPDIR", str(self.tmp))
        monkeypatch.setattr(tempfile, "tempdir", None)
        monkeypatch.chdir(root)
        self.gpu(None)

    def gpu(self, description, memory="0, 80000"):
        answer = f'case "$1" in *memory*) echo "{memory}";; *) echo "{description}";; esac' if description else "exit 9"
        (self.bin / "nvidia-smi").write_text(f"#!/bin/sh\n{answer}\n")
        (self.bin / "nvidia-smi").chmod(0o755)

    def script(self, code, name="repro.py"):
        path = self.root / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(code))
        return path

    def releases(self, *codes):
        """Publish `lib` 1.0, 2.0 and so on in the wheel folder. Each has `N`, its number."""
        for number, code in enumerate(codes, 1):
            module("lib", f"{number}.0", f"N = {number}\n{textwrap.dedent(code)}").save(self.wheels)

    def bisect(self, code, good="1.0", bad="latest", **options):
        """Search the wheel folder, through the Python API."""
        local = {"package": "lib", "find_links": [self.wheels], "offline": True, "python": sys.executable}
        return bisectbot.bisect(self.script(code), good, bad, **local | options)

    @property
    def flags(self):
        return ["--package", "lib", "--find-links", self.wheels, "--offline"]

    def command(self, *arguments):
        return [sys.executable, "-m", "bisectbot", *map(str, arguments)]

    def cli(self, *arguments):
        done = subprocess.run(self.command(*arguments), capture_output=True, text=True, check=False)
        assert "Traceback" not in done.stderr
        return done


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    workspace = Workspace(tmp_path, monkeypatch)
    yield workspace
    shutil.rmtree(workspace.tmp, ignore_errors=True)


@pytest.fixture(params=["bwrap", "landlock"])
def confined(request, workspace, monkeypatch):
    """A workspace whose repros run in each sandbox that this machine has."""
    try:
        choose_sandbox(request.param, True, workspace.cache)
    except bisectbot.MachineError as error:
        pytest.skip(str(error))
    monkeypatch.setenv("BISECTBOT_SANDBOX", request.param)
    return workspace


@pytest.fixture
def index():
    index = Index()
    yield index
    index.close()


@pytest.fixture
def project(workspace, index):
    return Project(workspace.root / "project", index)


@pytest.fixture
def pytorch_index(index, workspace):
    """The miniature PyTorch, on a machine with a GPU."""
    pytorch.publish(index)
    workspace.gpu("NVIDIA H100, 580.65.06, 9.0")
    return index
