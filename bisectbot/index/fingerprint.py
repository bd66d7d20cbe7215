"""Computes a digest of a wheel's contents that ignores its version, so that identical nightlies can be recognised."""

import contextlib
import csv
import hashlib
import re
import zipfile

from packaging.version import Version

from bisectbot.index.remote_zip import open_wheel, read_start
from bisectbot.index.wheel import Wheel

_VERSIONED_FOLDER = re.compile(r"^([^/-]+)-[^/]+(\.dist-info|\.data)/")
_VERSION_FIELD = re.compile(rb"^Version: .*$", re.MULTILINE)
_STRING_ASSIGNMENT = re.compile(rb"""^(?P<target>[\w :=\[\]|]+= *)(['"])(?P<value>[\w.+!-]+)\2""", re.MULTILINE)
_VERSION_TUPLE = re.compile(rb"^(__version_tuple__ = (?:version_tuple = )?)\([\w ,.'-]*\)", re.MULTILINE)
_MAX_TEXT_SIZE = 2 << 20
_MAX_FILES_READ = 8


def read_fingerprint(wheel: Wheel) -> str:
    """When in doubt, two wheels get different digests. That costs one run, where a false match costs the answer."""
    with open_wheel(wheel, may_download=False) as archive:
        files = [member for member in archive.infolist() if not member.is_dir()]
        members = {_VERSIONED_FOLDER.sub(r"\1\2/", member.filename): member for member in files}
        if len(members) != len(files):
            raise zipfile.BadZipFile("two members have the same name")
        records = [members.pop(name) for name in list(members) if re.fullmatch(r"[^/]+\.dist-info/RECORD", name)]
        recorded_hashes = _recorded_hashes(archive, records[0]) if records else {}
        with_version = [name for name, member in members.items() if _contains_version(name, member)][:_MAX_FILES_READ]
        texts = {name: read_start(archive, members[name].filename, _MAX_TEXT_SIZE) for name in sorted(with_version)}
    digest = hashlib.sha256(repr(wheel.variant).encode())
    for name, member in sorted(members.items()):
        # A wheel that was patched after its build may have a stale RECORD, so the CRC always counts.
        content: object = (member.CRC, member.file_size, recorded_hashes.get(member.filename))
        if name in texts:
            content = _without_version(name, texts[name], wheel.public)
        is_executable = bool(member.external_attr >> 16 & 0o111)
        digest.update(repr((name, is_executable, content)).encode())
    return digest.hexdigest()


def _contains_version(name: str, member: zipfile.ZipInfo) -> bool:
    if re.fullmatch(r"([^/]+/)?_*version_*\.py", name):
        return member.file_size <= 8 << 10
    return bool(re.fullmatch(r"[^/]+\.dist-info/METADATA", name)) and member.file_size <= _MAX_TEXT_SIZE


def _recorded_hashes(archive: zipfile.ZipFile, record: zipfile.ZipInfo) -> dict[str, str]:
    """Return each file's hash from RECORD, unless that is too large to be worth downloading."""
    if record.compress_size <= 256 << 10 and record.file_size <= _MAX_TEXT_SIZE:
        lines = read_start(archive, record.filename, _MAX_TEXT_SIZE).decode(errors="replace").splitlines()
        with contextlib.suppress(csv.Error):
            return {row[0]: row[1] for row in csv.reader(lines) if len(row) == 3}
    return {}


def _without_version(name: str, text: bytes, version: Version) -> bytes:
    """Remove the package's version and commit. Other values stay, such as the CUDA version that it was built with."""

    def strip_value(assignment: re.Match[bytes]) -> bytes:
        target, value = assignment["target"].decode().lower(), assignment["value"].decode()
        if re.search(r"git|commit|revision", target) and re.fullmatch(r"g?[0-9a-f]{7,40}", value):
            return assignment["target"]
        with contextlib.suppress(ValueError):  # `2025.02.21+abc1234` counts as 2025.2.21.
            if re.fullmatch(r"(_*version_*(: *str)? *= *)+", target) and Version(Version(value).public) == version:
                return assignment["target"]
        return assignment[0]

    if not name.endswith(".py"):
        return _VERSION_FIELD.sub(b"", text, 1)
    return _VERSION_TUPLE.sub(rb"\1", _STRING_ASSIGNMENT.sub(strip_value, text))
