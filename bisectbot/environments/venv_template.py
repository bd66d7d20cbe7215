"""An empty venv, made once by uv. It never gets a wheel, so its interpreter is safe to start."""

import os
import re
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bisectbot.environments.uv import Uv
from bisectbot.system.pythons import Python

_LONGEST_SHEBANG = 127


@dataclass(frozen=True)
class VenvTemplate:
    root: Path
    site: str
    """The path from a venv's root."""
    files: Mapping[str, bytes]
    links: Mapping[str, str]

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"

    @property
    def interpreter(self) -> Path:
        return Path(self.links["bin/python"])

    def files_at(self, root: Path) -> dict[str, bytes]:
        return {path: data.replace(bytes(self.root), bytes(root)) for path, data in self.files.items()}

    def script_body(self, script: bytes) -> bytes | None:
        """A script that uv installed, without the lines that start this venv's interpreter."""
        head = re.match(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*\n", script)
        return script[head.end() :] if head and os.fsencode(f"/{self.root.name}/bin/python") in head[0] else None


def shebang(root: Path) -> bytes:
    python = str(root / "bin" / "python")
    if len(os.fsencode(python)) + 3 <= _LONGEST_SHEBANG and not re.search(r"\s", python):
        return os.fsencode(f"#!{python}\n")
    return os.fsencode(f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n")


def site_of(python: Python) -> str:
    return f"lib/python{python}/site-packages"


def make_template(uv: Uv, python: Python) -> VenvTemplate:
    root = Path(tempfile.mkdtemp(prefix="empty-", dir=uv.work))
    uv.run(["venv", "--clear", "--no-project", "--python", python.request, str(root)])
    paths = {str(path.relative_to(root)): path for path in root.rglob("*")}
    links = {name: str(path.readlink()) for name, path in paths.items() if path.is_symlink()}
    files = {name: path.read_bytes() for name, path in paths.items() if name not in links and path.is_file()}
    return VenvTemplate(root, site_of(python), files, links)
