"""A digest of what a wheel holds, apart from its version stamp."""

import csv
import hashlib
import re
import zipfile

from packaging.version import Version

from bisectbot.index.remote_zip import read_start
from bisectbot.index.wheel import Wheel

_VERSIONED_FOLDER = re.compile(r"^([^/-]+)-[^/]+(\.dist-info|\.data)/")
_VERSION_FILE = re.compile(r"([^/]+/)?_*version_*\.py")
_VERSION_LINE = re.compile(rb"^Version: .*$", re.MULTILINE)
_ASSIGNMENT = re.compile(rb"""^([\w :=\[\]|]+= *)(['"])([\w.+!-]+)\2""", re.MULTILINE)
_VERSION_TUPLE = re.compile(rb"^(__version_tuple__ = (?:version_tuple = )?)\([\w ,.'-]*\)", re.MULTILINE)
_SMALL = 8 << 10
_CHEAP = 256 << 10
_LARGEST_TEXT = 2 << 20
_MOST_UNMASKED = 8


def fingerprint_of(archive: zipfile.ZipFile, wheel: Wheel) -> str:
    """When in doubt two wheels differ: that costs a run, where the opposite would cost the answer."""
    members = {_VERSIONED_FOLDER.sub(r"\1\2/", one.filename): one for one in archive.infolist() if not one.is_dir()}
    if len(members) != sum(not one.is_dir() for one in archive.infolist()):
        raise zipfile.BadZipFile("two members have one name")
    records = [members.pop(name) for name in list(members) if re.fullmatch(r"[^/]+\.dist-info/RECORD", name)]
    recorded = _recorded_hashes(archive, records[0]) if records else {}
    stamped = [name for name, member in members.items() if _is_stamped(name, member)][:_MOST_UNMASKED]
    digest = hashlib.sha256(repr(wheel.variant).encode())
    for name, member in sorted(members.items()):
        # A wheel that is patched after its build may have a stale RECORD, so the CRC always counts.
        content: object = (member.CRC, member.file_size, recorded.get(member.filename))
        if name in stamped:
            text = read_start(archive, member.filename, _LARGEST_TEXT)
            content = _masked(text, wheel.version) if name.endswith(".py") else _VERSION_LINE.sub(b"", text, 1)
        digest.update(repr((name, bool(member.external_attr >> 16 & 0o111), content)).encode())
    return digest.hexdigest()


def _is_stamped(name: str, member: zipfile.ZipInfo) -> bool:
    if _VERSION_FILE.fullmatch(name):
        return member.file_size <= _SMALL
    return bool(re.fullmatch(r"[^/]+\.dist-info/METADATA", name)) and member.file_size <= _LARGEST_TEXT


def _recorded_hashes(archive: zipfile.ZipFile, record: zipfile.ZipInfo) -> dict[str, str]:
    if record.compress_size > _CHEAP or record.file_size > _LARGEST_TEXT:
        return {}
    lines = read_start(archive, record.filename, _LARGEST_TEXT).decode(errors="replace").splitlines()
    try:
        return {row[0]: row[1] for row in csv.reader(lines) if len(row) == 3}
    except csv.Error:
        return {}


def _masked(text: bytes, version: Version) -> bytes:
    """Other values stay, such as the CUDA or TensorRT version that it was built with."""

    def mask(match: re.Match[bytes]) -> bytes:
        target, value = match[1].decode().lower(), match[3].decode()
        commit = re.search(r"git|commit|revision", target) and re.fullmatch(r"g?[0-9a-f]{7,40}", value)
        own = re.fullmatch(r"(_*version_*(: *str)? *= *)+", target) and _spells(value, version)
        return match[1] if commit or own else match[0]

    return _VERSION_TUPLE.sub(rb"\1", _ASSIGNMENT.sub(mask, text))


def _spells(value: str, version: Version) -> bool:
    """`2025.02.21+abc1234` spells 2025.2.21."""
    try:
        return Version(Version(value).public) == Version(version.public)
    except ValueError:
        return False
