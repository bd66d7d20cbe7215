"""Wheels and sdists, made in memory."""

import base64
import hashlib
import io
import tarfile
import zipfile
from dataclasses import dataclass, field
from functools import cached_property

# Hands over a wheel that the sdist carries, so that building needs nothing from an index.
BACKEND = """
import glob, os, shutil
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    assert os.environ.get("NVIDIA_TENSORRT_DISABLE_INTERNAL_PIP") == "1", "No module named pip"
    return os.path.basename(shutil.copy(glob.glob("*.whl")[0], wheel_directory))
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


@dataclass
class Dist:
    name: str
    version: str
    files: dict = field(default_factory=dict)
    requires: tuple = ()
    uploaded: str | None = None
    tag: str = "py3-none-any"
    build: str = ""
    sdist: bool = False
    yanked: bool = False
    listed: bool = True

    @property
    def stem(self):
        return f"{self.name.replace('-', '_')}-{self.version}"

    @property
    def wheel_name(self):
        return "-".join(filter(None, [self.stem, self.build, self.tag])) + ".whl"

    @property
    def filename(self):
        return f"{self.stem}.tar.gz" if self.sdist else self.wheel_name

    @property
    def metadata(self):
        needs = "".join(f"Requires-Dist: {line}\n" for line in self.requires)
        return f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {self.version}\n{needs}".encode()

    @cached_property
    def content(self):
        return self._sdist() if self.sdist else self._wheel()

    def save(self, folder):
        folder.mkdir(exist_ok=True)
        (folder / self.filename).write_bytes(self.content)

    def _wheel(self):
        info = f"{self.stem}.dist-info"
        members = {name: text.encode() for name, text in self.files.items()}
        members[f"{info}/METADATA"] = self.metadata
        members[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {self.tag}\n".encode()
        record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in members.items()]
        members[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,"]).encode()
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in members.items():
                archive.writestr(zipfile.ZipInfo(name), data)
        return buffer.getvalue()

    def _sdist(self):
        members = {"pyproject.toml": PYPROJECT.encode(), "backend.py": BACKEND.encode(), "PKG-INFO": self.metadata}
        members[self.wheel_name] = self._wheel()
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for name, data in members.items():
                entry = tarfile.TarInfo(f"{self.stem}/{name}")
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        return buffer.getvalue()


def _digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def module(name, version, code="", **more):
    """A project with one package of its own name."""
    source = f"__version__ = {version!r}\n{code}"
    return Dist(name, version, {f"{name.replace('-', '_')}/__init__.py": source}, **more)
