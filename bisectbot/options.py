"""Every option, declared once. A flag beats the environment, which beats the repro's header."""

import difflib
import math
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidName, canonicalize_name

from bisectbot.errors import InputError

PYTHON_VERSION = re.compile(r"3\.\d+(\.\d+)?")


def _text(value: object) -> str:
    if isinstance(value, float):
        raise ValueError("must be in quotes, since as a number 2.10 is the same as 2.1")
    if not isinstance(value, str | os.PathLike) or not str(value).strip() or "\0" in str(value):
        raise ValueError("must be text, and not empty")
    return str(value)


def _point(value: object) -> str:
    return str(value) if type(value) in (date, int) else _text(value).strip()


def _name(value: object) -> str:
    try:
        return canonicalize_name(_text(value).strip(), validate=True)
    except InvalidName:
        raise ValueError("must be a project's name alone, such as torchao") from None


def requirement(value: object) -> Requirement:
    try:
        parsed = Requirement(_text(value).strip())
    except InvalidRequirement as error:
        raise ValueError(f"is not a requirement ({str(error).splitlines()[0]})") from None
    parsed.name = canonicalize_name(parsed.name)
    return parsed


def _argument(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise ValueError("must be text")
    return str(value)


def _cuda(value: object) -> str:
    text = str(value).strip().lower()
    if not re.fullmatch(r"auto|cpu|cu\d{3}", text):
        raise ValueError("must be auto, cpu or a variant such as cu128")
    return text


def _switch(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("must be true or false")
    return text in ("1", "true", "yes", "on")


def _url(value: object) -> str:
    text = _text(value).strip()
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in text:
        raise ValueError("must be an http or https address")
    return text.rstrip("/")


def _path(value: object) -> Path:
    return Path(os.path.expanduser(_text(value))).absolute()  # noqa: PTH111 (Path's raises on an unknown user)


def _folder(value: object) -> Path:
    if not (path := _path(value)).is_dir():
        raise ValueError("is not a folder")
    return path


def _repository(value: object) -> tuple[str, str]:
    name, equals, where = _text(value).partition("=")
    if not equals or not where or where.startswith("-") or "/" in name:
        raise ValueError("must read NAME=URL_OR_PATH")
    remote = re.match(r"(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:", where)
    return _name(name), where if remote else str(_path(where))


def _seconds(value: object) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError("must be a number of seconds above zero")
    return seconds


def _runs(value: object) -> int:
    if not str(value).isdecimal() or int(str(value)) < 2:
        raise ValueError("must be a whole number, 2 or more")
    return int(str(value))


def _size(value: object) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match or not float(match[1]):
        raise ValueError("must be a size such as 500MB or 16GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def _pattern(value: object) -> re.Pattern[str]:
    try:
        pattern = re.compile(_text(value), re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression ({error})") from None
    if pattern.search(""):
        raise ValueError("matches even an empty output")
    return pattern


def _metric(value: object) -> re.Pattern[str]:
    if not (pattern := _pattern(value)).groups:
        raise ValueError(r"needs a group around the number, as in 'latency: ([\d.]+)'")
    return pattern


@dataclass(frozen=True)
class Spec:
    """How an option is read and shown."""

    parse: Callable[[object], object]
    metavar: str
    help: str
    in_header: bool
    repeats: bool


def _option(
    parse: Callable[[object], object], metavar: str, help: str, default: object = None, header: bool = False
) -> Any:
    return field(default=default, metadata={"spec": Spec(parse, metavar, help, header, default == ())})


def _flag(help: str, header: bool = False) -> Any:
    return _option(_switch, "", help, default=False, header=header)


@dataclass(frozen=True)
class Options:
    good: str | None = _option(_point, "POINT", "A build that passes. Default: look for one.", header=True)
    bad: str | None = _option(_point, "POINT", "A build that fails. Default: the newest.", header=True)
    package: str | None = _option(
        _name, "NAME", "The package whose builds are searched. Default: from the imports.", header=True
    )
    with_: tuple[Requirement, ...] = _option(
        requirement, "REQ", "Also install this; torch==2.8.0 holds torch still.", (), header=True
    )
    python: str | None = _option(_text, "X.Y|PATH", "Default: one that the builds share.", header=True)
    cuda: str = _option(_cuda, "auto|cpu|cuNNN", "The preferred variant.", "auto", header=True)
    pypi_only: bool = _flag("Contact neither PyTorch's nor NVIDIA's index.", header=True)
    pypi_url: str | None = _option(_url, "URL", "A mirror of PyPI. Default: uv's or pip's setting.")
    torch_url: str = _option(_url, "URL", "A mirror of PyTorch's index.", "https://download.pytorch.org/whl")
    nvidia_url: str = _option(_url, "URL", "A mirror of NVIDIA's index.", "https://pypi.nvidia.com")
    find_links: tuple[Path, ...] = _option(_folder, "DIR", "Also take wheels from this folder.", ())
    offline: bool = _flag("Use no index: only --find-links and --inherit.")
    inherit: str | None = _option(_text, "PYTHON", "Layer each venv over this interpreter's packages.")
    envs: Path | None = _option(_folder, "DIR", "A folder of stack files besides the built-in ones.")
    timeout: float | None = _option(
        _seconds, "SECONDS", "For one run. Default: judged from the passing runs.", header=True
    )
    memory_limit: int | None = _option(_size, "SIZE", "For one run. Default: 80% of the free memory.")
    fail_on: re.Pattern[str] | None = _option(
        _pattern, "REGEX", "The bug is this text in the output, whatever the exit status.", header=True
    )
    any_failure: bool = _flag("Every failure is the bug.", header=True)
    metric: re.Pattern[str] | None = _option(
        _metric, "REGEX", "The bug is a change in the number that group 1 captures.", header=True
    )
    steady: bool = _flag("The repro is deterministic: run each build once.", header=True)
    scan: bool = _flag("Run every build in range and report every change.", header=True)
    commits: bool = _flag("Go on from builds to commits, by laying their Python files over a wheel.")
    repo: tuple[tuple[str, str], ...] = _option(
        _repository, "NAME=URL_OR_PATH", "Where a package's git history is.", ()
    )
    max_runs: int | None = _option(_runs, "N", "Stop with a range after this many runs. Default: 400.")
    max_time: float | None = _option(_seconds, "SECONDS", "Stop with a range after this long.")
    fresh: bool = _flag("Reuse no earlier run.")
    cache_dir: Path | None = _option(_path, "DIR", "Where wheels, venvs and run logs are kept.")
    args: tuple[str, ...] = _option(_argument, "ARG", "The script's own arguments.", (), header=True)


SPECS: Mapping[str, Spec] = {option.name: option.metadata["spec"] for option in fields(Options)}
_BUG_KINDS = ("fail_on", "any_failure", "metric")


def dashed(name: str) -> str:
    return name.rstrip("_").replace("_", "-")


def variable(name: str) -> str:
    return "BISECTBOT_" + name.rstrip("_").upper()


def gather(given: Mapping[str, object], header: Mapping[str, object]) -> Options:
    """Merge what the caller gave, the environment and the `[tool.bisectbot]` table."""
    values: dict[str, Any] = {}
    for layer in (_from_header(header), _from_environment(), _from_caller(given)):
        kinds = [name for name in _BUG_KINDS if layer.get(name)]
        if len(kinds) > 1:
            raise InputError(f"--{dashed(kinds[0])} and --{dashed(kinds[1])} both define the bug: give one.")
        if kinds:
            values = {name: value for name, value in values.items() if name not in _BUG_KINDS}
        values |= layer
    options = Options(**values)
    if options.offline and not options.find_links:
        raise InputError("--offline leaves no source of builds: add --find-links DIR.")
    return options


def _parse(name: str, value: object, where: str) -> object:
    spec = SPECS[name]
    items = value if spec.repeats and isinstance(value, list | tuple) else [value]
    parsed = []
    for item in items:
        try:
            parsed.append(spec.parse(item))
        except ValueError as error:
            raise InputError(f"{where}: {str(item)!r} {error}.") from None
    return tuple(parsed) if spec.repeats else parsed[0]


def _unknown(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"there is no option {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")


def _from_caller(given: Mapping[str, object]) -> dict[str, object]:
    for name in given.keys() - SPECS.keys():
        raise InputError(f"bisect(): {_unknown(name, list(SPECS))}")
    return {
        name: _parse(name, value, f"--{dashed(name)}")
        for name, value in given.items()
        if value is not None and value != ()
    }


def _from_environment() -> dict[str, object]:
    values = {}
    for name, spec in SPECS.items():
        if text := os.environ.get(variable(name)):
            try:
                whole = not spec.repeats or (name == "find_links" and Path(text).is_dir())
                values[name] = _parse(name, text if whole else shlex.split(text), variable(name))
            except ValueError as error:
                raise InputError(f"{variable(name)}: {error}.") from None
    return values


def _from_header(header: Mapping[str, object]) -> dict[str, object]:
    names = {dashed(name): name for name in SPECS}
    values: dict[str, Any] = {}
    for key, value in header.items():
        if key == "issue":
            continue
        if (name := names.get(dashed(key))) is None:
            raise InputError(f"The script's [tool.bisectbot] table: {_unknown(key, list(names))}")
        if not SPECS[name].in_header:
            raise InputError(f"A script's header may not set {key!r}. Pass --{dashed(name)} yourself.")
        values[name] = _parse(name, value, f"{key!r} in the script's header")
    if "python" in values and not PYTHON_VERSION.fullmatch(values["python"]):
        raise InputError('A script\'s header may name a Python version, such as "3.12", but not a path.')
    if any(wanted.url for wanted in values.get("with_", ())):
        raise InputError("A script's header may not install from a URL. Pass --with yourself.")
    return values
