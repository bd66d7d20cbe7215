"""Merges the sources of options. A flag overrides an environment variable, which overrides the repro's header."""

import difflib
import os
import shlex
from collections.abc import Mapping
from typing import Any

from bisectbot.errors import InputError
from bisectbot.options.table import BUG_KINDS, SPECS, Options, dashed, variable
from bisectbot.system.pythons import PYTHON_VERSION


def gather(given: Mapping[str, object], header: Mapping[str, object]) -> Options:
    """Merge what the caller gave, the environment and the `[tool.bisectbot]` table."""
    values: dict[str, Any] = {}
    repro_variables: dict[str, str] = {}
    layers: list[dict[str, Any]] = [from_header(header), _from_environment(), _from_caller(given)]
    for layer in layers:
        kinds = [name for name in BUG_KINDS if layer.get(name)]
        if len(kinds) > 1:
            raise InputError(f"--{dashed(kinds[0])} and --{dashed(kinds[1])} both define the bug: give one.")
        if kinds:  # For example, --metric replaces a header's fail-on.
            values = {name: value for name, value in values.items() if name not in BUG_KINDS}
        values |= layer
        repro_variables.update(layer.get("env", ()))  # Unlike other options, `env` is merged by key.
    values["env"] = tuple(repro_variables.items())
    options = Options(**values)
    if options.offline and not options.find_links:
        raise InputError("--offline leaves no source of builds: add --find-links DIR.")
    return options


def _parse(name: str, value: object, where: str) -> object:
    """`where` names the value's source in an error message."""
    spec = SPECS[name]
    if name == "env" and isinstance(value, Mapping):
        value = [f"{key}={int(setting) if isinstance(setting, bool) else setting}" for key, setting in value.items()]
    items = value if spec.repeats and isinstance(value, list | tuple) else [value]
    parsed = []
    for item in items:
        try:
            parsed.append(spec.parse(item))
        except ValueError as error:
            raise InputError(f"{where}: {str(item)!r} {error}.") from None
    return tuple(parsed) if spec.repeats else parsed[0]


def _unknown_option(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"there is no option {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")


def _from_caller(given: Mapping[str, object]) -> dict[str, object]:
    for name in given.keys() - SPECS.keys():
        raise InputError(f"bisect(): {_unknown_option(name, list(SPECS))}")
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
                # A list is split like a shell's words, but an existing path is one value even if it has spaces.
                is_path = name in ("find_links", "data") and os.access(text, os.F_OK)
                value = shlex.split(text) if spec.repeats and not is_path else text
                values[name] = _parse(name, value, variable(name))
            except ValueError as error:
                raise InputError(f"{variable(name)}: {error}.") from None
    return values


def from_header(header: Mapping[str, object]) -> dict[str, object]:
    """Parse a `[tool.bisectbot]` table. The script may be untrusted, so it can name no path or URL."""
    names = {dashed(name): name for name in SPECS}
    values: dict[str, Any] = {}
    for key, value in header.items():
        if key == "issue":
            continue
        if (name := names.get(dashed(key))) is None:
            raise InputError(f"The script's [tool.bisectbot] table: {_unknown_option(key, list(names))}")
        if not SPECS[name].in_header:
            raise InputError(f"A script's header may not set {key!r}. Pass --{dashed(name)} yourself.")
        values[name] = _parse(name, value, f"{key!r} in the script's header")
    if "python" in values and not PYTHON_VERSION.fullmatch(values["python"]):
        raise InputError('A script\'s header may name a Python version, such as "3.12", but not a path.')
    if any(requirement.url for requirement in values.get("with_", ())):
        raise InputError("A script's header may not install from a URL. Pass --with yourself.")
    return values
