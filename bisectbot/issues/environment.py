"""The reporter's versions and machine, from a template's fields, `collect_env`, and pip's or conda's lists."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bisectbot.text import shorten

VERSION = (
    r"\d{1,4}+(?:\.\d{1,8}+){1,3}+(?:(?:a|b|\.?rc)\d{1,4}+)?(?:\.post\d{1,4}+)?(?:\.?dev\d{0,14}+)?"
    r"(?:\+[A-Za-z0-9]{1,40}+(?:\.[A-Za-z0-9]{1,20}+){0,6}+)?"
)
HASH = r"(?=[0-9a-f]{0,39}[a-f])(?=[a-f]{0,39}[0-9])[0-9a-f]{7,40}+"

_ALIASES = {
    "pytorch": "torch",
    "torch-trt": "torch-tensorrt",
    "torchtrt": "torch-tensorrt",
    "torchtensorrt": "torch-tensorrt",
    "pytorch-tensorrt": "torch-tensorrt",
    "modelopt": "nvidia-modelopt",
    "ao": "torchao",
    "torch-ao": "torchao",
    "trt": "tensorrt",
}
_FIELD = re.compile(
    r"^[ \t|]*+(?:[-*+] ++)?(?P<name>[A-Za-z][\w. -]{0,40}+)(?:\([^()\n]{0,80}+\))? *+[:|=][ \t]*+(?P<value>[^\n]*+)",
    re.MULTILINE,
)
_FORM = re.compile(r"^#{2,4} ([\w -]{1,30} version|os|operating system|gpu)\n\n?(?=\w)", re.MULTILINE | re.IGNORECASE)
_LISTED = re.compile(
    r"^[ \t]*+(?:[-*+] )?(?P<tool>\[(?:pip3?|conda)\] )?(?P<name>[A-Za-z][\w.-]{0,60}+)(?: ?== ?|[ \t]++v?)"
    rf"(?P<version>{VERSION})(?:[ \t]++(?:/\S*+|(?:py|h)\w[\w.]*+(?:[ \t]++\S++)?))?[ \t]*+$",
    re.MULTILINE,
)
_SHOWN = re.compile(rf"^Name: ([\w.-]{{1,60}}+)\nVersion: ({VERSION})", re.MULTILINE)
_VALUE = re.compile(rf"(?:([A-Za-z][\w-]{{0,30}}+)(?: ?[=:]=? ?| ))?(?<![\w.])v?({VERSION})(?![\w*]|\.[x*])")
_EXAMPLE = re.compile(r"\(e\.?g\b[^()\n]{0,80}+\)|\[e\.?g\b[^\]\n]{0,80}+\]|\be\.g\.,? \S++")
_BLANK = re.compile(r"(?i)(?:n/?a|none|no cuda|could not collect|unknown|_no response_|[-?.x]*)")
_UNDATED = re.compile(r"dev0?$")
_OF_THE_FIELD = {"version", "release", "nightly", "main", "master", "latest", "and", "or", "to", "on", "in", "both"}
_MOST = 3000


@dataclass(frozen=True)
class ReporterEnvironment:
    versions: Mapping[str, tuple[str, ...]]
    """Each package's versions in the most telling source that names it. There may be several."""
    python: str | None
    os: str | None
    gpu: str | None


def project_name(word: str) -> str:
    name = canonicalize_name(word.strip().replace(" ", "-"))
    return _ALIASES.get(name, name)


def read_environment(text: str, installed: Sequence[Requirement]) -> ReporterEnvironment:
    text = text.replace("**", "").replace("`", "").replace("\\_", "_").replace("\uff1a", ":")
    fields = [
        (" ".join(match["name"].lower().split()), _EXAMPLE.sub("", match["value"][:300]).strip(" \t|="))
        for match in islice(_FIELD.finditer(_FORM.sub(r"\1: ", text)), _MOST)
    ]
    fields = [(name, value) for name, value in fields if not _BLANK.fullmatch(value)]
    listed = list(islice(_LISTED.finditer(text), _MOST))
    pins = [(one.name, pin.version) for one in installed for pin in one.specifier if pin.operator in ("==", "===")]
    sources = [
        list(_stated(fields)),
        [(one["name"], one["version"]) for one in listed if one["tool"] != "[conda] "] + _SHOWN.findall(text)[:50],
        [(one["name"], one["version"]) for one in listed if one["tool"] == "[conda] "],
        [(name, version.removesuffix(".*")) for name, version in pins],
    ]
    versions: dict[str, tuple[str, ...]] = {}
    for source in sources:
        found: dict[str, list[str]] = {}
        for name, version in source:
            found.setdefault(project_name(name), []).append(version)
        for name, all_found in found.items():
            if name not in versions or _sharpens(all_found[0], versions[name]):
                versions[name] = _distinct(all_found[:20])
    python = re.match(r"3\.\d{1,2}(?!\d)", versions.pop("python", ("",))[0])
    return ReporterEnvironment(
        versions,
        python[0] if python else None,
        _first(fields, r"os|operating system|os platform(?: and distribution)?|os version|platform"),
        _first(fields, r"gpus?(?: \d| models?(?: and configuration)?| type| name)?"),
    )


def _stated(fields: Sequence[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for label, value in fields:
        name = project_name(re.sub(r"[ .]_*version_*$", "", label))
        labelled = label.endswith(("version", "version__")) and label.count(" ") <= 2 and name != "version"
        familiar = re.match(r"torch|tensorrt|nvidia-|python$", name) and re.match(r"v?\d+\.\d", value)
        if labelled or (familiar and " " not in label):
            yield from ((name, point) for point in _points(name, value))


def _points(name: str, value: str) -> list[str]:
    """What a field's value names, which people write in many ways."""
    versions = [
        version
        for subject, version in _VALUE.findall(value)
        if not subject or subject.lower() in _OF_THE_FIELD or project_name(subject) == name
    ]
    if name.startswith("torch"):
        versions = [one for one in versions if not re.match(r"[12]\d\.\d", one)]  # An NGC image's tag, or CUDA.
    commit = re.search(rf"(?<![\w+.]){HASH}\b", value)
    moving = re.search(r"(?i)\b(?:nightly|main|master|head|tot|top of tree)\b", value)
    exact = [one for one in versions if re.search(r"dev\d{8}|\+(?!cu\d|cpu)", one)]
    if name == "python" or exact or (versions and not commit and not moving):
        return versions
    if commit:
        return [commit[0]]
    if day := moving and re.search(r"\b20\d\d-\d\d-\d\d\b|\b20\d{6}\b", value):
        return [day[0]]
    if versions:
        return versions if len(versions) > 1 or re.search(r"(?i),|\b(?:and|or)\b|&", value) else [f"{versions[0]}.dev"]
    return ["nightly"] if moving else ["latest"] if re.search(r"(?i)\blatest\b", value) else []


def is_point(version: str) -> bool:
    """False for "a 2.6 nightly", which names no one build."""
    return not _UNDATED.search(version)


def same_version(one: str, other: str) -> bool:
    return re.sub(r"(\.0)+$", "", one.partition("+")[0]) == re.sub(r"(\.0)+$", "", other.partition("+")[0])


def _sharpens(version: str, known: tuple[str, ...]) -> bool:
    """A list's 2.6.0.dev20241008 says more than a field's 2.6 or "nightly"."""
    vague = known[0].removesuffix("dev0").removesuffix("dev").rstrip(".")
    return len(known) == 1 and (vague in ("nightly", "latest") or version.startswith((f"{vague}.", f"{vague}a")))


def _distinct(versions: list[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for version in versions:
        if kept and _sharpens(version, (kept[-1],)):
            kept[-1] = version
        elif not any(same_version(version, one) for one in kept):
            kept.append(version)
    return tuple(kept)


def _first(fields: Sequence[tuple[str, str]], label: str) -> str | None:
    values = (value for name, value in fields if re.fullmatch(label, name))
    return next((shorten(re.sub(r"^GPU \d: ", "", value), 100) for value in values), None) or None
