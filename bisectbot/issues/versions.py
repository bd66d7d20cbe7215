"""Reads the reporter's package versions, OS and GPU from template fields, `collect_env`, and pip's or conda's lists."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bisectbot.text import shorten

# "2.7", "2.8.0rc1", "2.9.0.dev20250706+cu128" or "2.5.0a0+b465a5843b.nv24.9".
VERSION = (
    r"\d{1,4}+(?:\.\d{1,8}+){1,3}+(?:(?:a|b|\.?rc)\d{1,4}+)?(?:\.post\d{1,4}+)?(?:\.?dev\d{0,14}+)?"
    r"(?:\+[A-Za-z0-9]{1,40}+(?:\.[A-Za-z0-9]{1,20}+){0,6}+)?"
)
# The lookaheads ask for both a letter and a digit, so that neither "20250706" nor "defaced" is a hash.
COMMIT_HASH = r"(?=[0-9a-f]{0,39}[a-f])(?=[a-f]{0,39}[0-9])[0-9a-f]{7,40}+"

_MAX_MATCHES = 3000
_PROJECT_ALIASES = {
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

# " - PyTorch Version (e.g. 1.0): 2.2.0", or a table's row such as "| torchao | 0.9.0 |".
_FIELD = re.compile(
    r"^[ \t|]*+(?:[-*+] ++)?(?P<label>[A-Za-z][\w. -]{0,40}+)(?:\([^()\n]{0,80}+\))? *+[:|=][ \t]*+(?P<value>[^\n]*+)",
    re.MULTILINE,
)
# GitHub's issue forms write a field as a heading, such as "### torchao version", with the value below it.
_FORM_HEADING = re.compile(
    r"^#{2,4} ([\w -]{1,30} version|os|operating system|gpu)\n\n?(?=\w)", re.MULTILINE | re.IGNORECASE
)
_TEMPLATE_EXAMPLE = re.compile(r"\(e\.?g\b[^()\n]{0,80}+\)|\[e\.?g\b[^\]\n]{0,80}+\]|\be\.g\.,? \S++")
_EMPTY_VALUE = re.compile(r"(?i)(?:n/?a|none|no cuda|could not collect|unknown|_no response_|[-?.x]*)")
_OS_LABEL = re.compile(r"os|operating system|os platform(?: and distribution)?|os version|platform")
_GPU_LABEL = re.compile(r"gpus?(?: \d| models?(?: and configuration)?| type| name)?")
# A version and the word before it, if any: "CUDA 12.6" or "torch==2.4.0". A wildcard such as "2.4.x" does not match.
_WORD_AND_VERSION = re.compile(rf"(?:([A-Za-z][\w-]{{0,30}}+)(?: ?[=:]=? ?| ))?(?<![\w.])v?({VERSION})(?![\w*]|\.[x*])")
_NOT_A_PACKAGE = {"version", "release", "nightly", "main", "master", "latest", "and", "or", "to", "on", "in", "both"}
_NIGHTLY_OR_MAIN = re.compile(r"(?i)\b(?:nightly|main|master|head|tot|top of tree)\b")

# "[pip3] torchao==0.9.0", "torchao  0.9.0  /home/me/ao" or "[conda] torchao  0.9.0  pypi_0  pypi".
_PACKAGE_LIST_ROW = re.compile(
    r"^[ \t]*+(?:[-*+] )?(?P<tool>\[(?:pip3?|conda)\] )?(?P<name>[A-Za-z][\w.-]{0,60}+)(?: ?== ?|[ \t]++v?)"
    rf"(?P<version>{VERSION})(?:[ \t]++(?:/\S*+|(?:py|h)\w[\w.]*+(?:[ \t]++\S++)?))?[ \t]*+$",
    re.MULTILINE,
)
_PIP_SHOW = re.compile(rf"^Name: ([\w.-]{{1,60}}+)\nVersion: ({VERSION})", re.MULTILINE)


@dataclass(frozen=True)
class ReporterEnvironment:
    versions: Mapping[str, tuple[str, ...]]
    """Each package's versions, from the best source that names it. A field may give several: "2.4.0 and 2.5.0"."""
    python: str | None
    os: str | None
    gpu: str | None


def read_environment(text: str, pip_installs: Sequence[Requirement]) -> ReporterEnvironment:
    text = text.replace("**", "").replace("`", "").replace("\\_", "_").replace("\uff1a", ":")
    fields = list(_read_fields(text))
    pip_list, conda_list = [], []
    for row in islice(_PACKAGE_LIST_ROW.finditer(text), _MAX_MATCHES):
        if row["tool"] == "[conda] ":
            conda_list.append((row["name"], row["version"]))
        else:
            pip_list.append((row["name"], row["version"]))
    pip_show = _PIP_SHOW.findall(text)[:50]
    pins = [
        (requirement.name, specifier.version.removesuffix(".*"))
        for requirement in pip_installs
        for specifier in requirement.specifier
        if specifier.operator in ("==", "===")
    ]
    versions = _merge_sources([list(_versions_in_fields(fields)), pip_list + pip_show, conda_list, pins])
    python = re.match(r"3\.\d{1,2}(?!\d)", versions.pop("python", ("",))[0])
    return ReporterEnvironment(
        versions=versions,
        python=python[0] if python else None,
        os=_first_value(fields, _OS_LABEL),
        gpu=_first_value(fields, _GPU_LABEL),
    )


def project_name(word: str) -> str:
    """Return the name on PyPI of what people call "PyTorch", "Torch TRT" and so on."""
    name = canonicalize_name(word.strip().replace(" ", "-"))
    return _PROJECT_ALIASES.get(name, name)


def names_one_build(version: str) -> bool:
    """Return False for "2.6.0.dev", which stands for any nightly of 2.6."""
    return not version.endswith(("dev", "dev0"))


def same_version(first: str, second: str) -> bool:
    """Compare without the local part and trailing zeros, so that "2.7" is the same as "2.7.0+cu128"."""
    return re.sub(r"(\.0)+$", "", first.partition("+")[0]) == re.sub(r"(\.0)+$", "", second.partition("+")[0])


def _read_fields(text: str) -> Iterator[tuple[str, str]]:
    """Yield the lower-case label and the value of each field that was filled in."""
    for match in islice(_FIELD.finditer(_FORM_HEADING.sub(r"\1: ", text)), _MAX_MATCHES):
        value = _TEMPLATE_EXAMPLE.sub("", match["value"][:300]).strip(" \t|=")
        if not _EMPTY_VALUE.fullmatch(value):
            yield " ".join(match["label"].lower().split()), value


def _first_value(fields: Sequence[tuple[str, str]], wanted_label: re.Pattern[str]) -> str | None:
    for label, value in fields:
        if wanted_label.fullmatch(label):
            return shorten(re.sub(r"^GPU \d: ", "", value), 100) or None
    return None


def _versions_in_fields(fields: Sequence[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Yield a package and a version for fields such as "Foo version: 1.0", "foo.__version__: 1.0" and "torch: 2.8"."""
    for label, value in fields:
        package = project_name(re.sub(r"[ .]_*version_*$", "", label))
        says_version = label.endswith(("version", "version__")) and label.count(" ") <= 2 and package != "version"
        is_well_known = " " not in label and re.match(r"torch|tensorrt|nvidia-|python$", package)
        if says_version or (is_well_known and re.match(r"v?\d+\.\d", value)):
            yield from ((package, point) for point in _points_in_value(package, value))


def _points_in_value(package: str, value: str) -> list[str]:
    """Return the points that a field's value names: versions, a commit, a date, "nightly" or "latest"."""
    versions = [
        version
        for word, version in _WORD_AND_VERSION.findall(value)
        if not word or word.lower() in _NOT_A_PACKAGE or project_name(word) == package
    ]
    if package.startswith("torch"):
        # "24.09" is an NGC image's tag, and "12.6" is CUDA's version.
        versions = [version for version in versions if not re.match(r"[12]\d\.\d", version)]
    commit = re.search(rf"(?<![\w+.]){COMMIT_HASH}\b", value)
    says_nightly = _NIGHTLY_OR_MAIN.search(value)
    has_date_or_commit = any(re.search(r"dev\d{8}|\+(?!cu\d|cpu)", version) for version in versions)

    if package == "python" or has_date_or_commit:
        return versions
    if commit:
        return [commit[0]]
    if not says_nightly:
        return versions or (["latest"] if re.search(r"(?i)\blatest\b", value) else [])
    if date := re.search(r"\b20\d\d-\d\d-\d\d\b|\b20\d{6}\b", value):
        return [date[0]]
    if len(versions) == 1 and not re.search(r"(?i),|\b(?:and|or)\b|&", value):
        return [f"{versions[0]}.dev"]  # "2.6 nightly" is not the release, though "2.6 and nightly" names it.
    return versions or ["nightly"]


def _merge_sources(sources: Sequence[Sequence[tuple[str, str]]]) -> dict[str, tuple[str, ...]]:
    """Take each package's versions from the first source that names it, unless a later one is more exact."""
    merged: dict[str, tuple[str, ...]] = {}
    for source in sources:
        by_package: dict[str, list[str]] = {}
        for name, version in source:
            by_package.setdefault(project_name(name), []).append(version)
        for package, versions in by_package.items():
            earlier = merged.get(package)
            if not earlier or (len(earlier) == 1 and _is_more_exact(versions[0], earlier[0])):
                merged[package] = _without_duplicates(versions[:20])
    return merged


def _is_more_exact(version: str, than: str) -> bool:
    """For example, "2.6.0.dev20241008" is more exact than "2.6" or "nightly"."""
    prefix = than.removesuffix("dev0").removesuffix("dev").rstrip(".")
    return prefix in ("nightly", "latest") or version.startswith((f"{prefix}.", f"{prefix}a"))


def _without_duplicates(versions: list[str]) -> tuple[str, ...]:
    distinct: list[str] = []
    for version in versions:
        if distinct and _is_more_exact(version, distinct[-1]):
            distinct[-1] = version
        elif not any(same_version(version, earlier) for earlier in distinct):
            distinct.append(version)
    return tuple(distinct)
