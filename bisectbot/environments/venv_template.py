"""Has uv create one empty venv per Python, from which every other venv copies its own files and symlinks."""

import os
import re
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bisectbot.environments.uv import Uv
from bisectbot.system.pythons import Python

_MAX_SHEBANG_BYTES = 127
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*\n")
"""This matches both of the forms that `shebang` and uv write."""


@dataclass(frozen=True)
class VenvTemplate:
    """An empty venv. No wheel is ever installed in it, so its interpreter is safe to start outside the sandbox."""

    root: Path
    site: str
    """The path of site-packages. Like the keys of `files` and `links`, it is relative to the root."""
    files: Mapping[str, bytes]
    links: Mapping[str, str]

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"

    @property
    def interpreter(self) -> Path:
        """The base interpreter, which `bin/python` links to."""
        return Path(self.links["bin/python"])

    def files_at(self, root: Path) -> dict[str, bytes]:
        """The template's files, rewritten for a venv at `root`."""
        return {path: data.replace(bytes(self.root), bytes(root)) for path, data in self.files.items()}

    def script_body(self, script: bytes) -> bytes | None:
        """A script without its shebang, or None if the shebang does not start the template's interpreter."""
        match = _SHEBANG.match(script)
        if match and os.fsencode(f"/{self.root.name}/bin/python") in match[0]:
            return script[match.end() :]
        return None


def shebang(root: Path) -> bytes:
    """The start of a script in the venv at `root`. A path that is too long or has spaces needs a shell wrapper."""
    python = str(root / "bin" / "python")
    direct = os.fsencode(f"#!{python}\n")
    if len(direct) <= _MAX_SHEBANG_BYTES and not re.search(r"\s", python):
        return direct
    return os.fsencode(f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n")


def site_of(python: Python) -> str:
    """The path of site-packages, relative to a venv's root."""
    return f"lib/python{python}/site-packages"


def make_template(uv: Uv, python: Python) -> VenvTemplate:
    root = Path(tempfile.mkdtemp(prefix="empty-", dir=uv.work))
    uv.run(["venv", "--clear", "--no-project", "--python", python.request, str(root)])
    paths = {str(path.relative_to(root)): path for path in root.rglob("*")}
    links = {name: str(path.readlink()) for name, path in paths.items() if path.is_symlink()}
    files = {name: path.read_bytes() for name, path in paths.items() if name not in links and path.is_file()}
    return VenvTemplate(root, site_of(python), files, links)
