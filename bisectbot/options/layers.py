"""Merges the sources of options. A flag overrides an environment variable, which overrides the repro's header."""

import difflib
import os
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from bisectbot.errors import InputError
from bisectbot.options.table import BUG_KINDS, SPECS, Options, dashed, variable
from bisectbot.options.values import parse_value, requirement, to_json_value
from bisectbot.system.pythons import PYTHON_VERSION

# Options by their keyword in `bisect()`. Values are unchecked text, booleans and tuples of text, as flags give them.
OptionValues = Mapping[str, object]


@dataclass(frozen=True, kw_only=True)
class OptionLayers:
    """The sources of options. Only a `/bisect` job has `inferred`, `command` and `enforced`."""

    inferred: OptionValues = field(default_factory=dict)  # What was read from the issue, and the bot's defaults.
    header: OptionValues = field(default_factory=dict)  # The script's table, which `check_header` must accept.
    flags: OptionValues = field(default_factory=dict)  # A flag that was not given is None or ().
    command: OptionValues = field(default_factory=dict)  # What the commenter typed.
    enforced: OptionValues = field(default_factory=dict)  # What the bot itself decides, such as the sandbox.

    def by_source(self) -> dict[str, OptionValues]:
        """A later source overrides an earlier one. This order is a security boundary."""
        header = {dashed(key): value for key, value in self.header.items()}
        return {
            "inferred": self.inferred,
            "header": {name: header[dashed(name)] for name in SPECS if dashed(name) in header},
            "variable": {name: value for name in SPECS if (value := _read_variable(name))},
            "flag": {name: value for name, value in self.flags.items() if value not in (None, ())},
            "command": self.command,
            "enforced": self.enforced,
        }

    def source_of(self, name: str) -> str | None:
        return next((source for source, layer in reversed(self.by_source().items()) if name in layer), None)

    def get(self, name: str) -> object:
        source = self.source_of(name)
        return self.by_source()[source][name] if source else None

    def requirements(self) -> tuple[str, ...]:
        """For a `/bisect` job, each `--with` adds to the others. The order only decides between two for one package."""
        texts = [str(text) for layer in self.by_source().values() for text in as_list(layer.get("with_", ()))]
        return tuple({parse_value(requirement, text, "--with").name: text for text in texts}.values())

    def keyword_arguments(self) -> dict[str, Any]:
        """The options to pass to a bisection or a check, which read the variables and the header themselves.

        Passing those too would make a header's `fail-on` conflict with the commenter's `--metric`, and not yield to it.
        """
        return {name: self.get(name) for name in SPECS if self.source_of(name) not in (None, "variable", "header")}


def gather(given: OptionValues, header: OptionValues) -> Options:
    """Check and merge what the caller gave, the environment and the `[tool.bisectbot]` table."""
    for name in given.keys() - SPECS.keys():
        raise InputError(f"bisect(): {_unknown_option(name, list(SPECS))}")
    check_header(header)
    values: dict[str, Any] = {}
    repro_variables: dict[str, str] = {}
    for source, unchecked in OptionLayers(flags=given, header=header).by_source().items():
        layer = {
            name: _parse(name, value, variable(name) if source == "variable" else f"--{dashed(name)}")
            for name, value in unchecked.items()
        }
        kinds = [name for name in BUG_KINDS if layer.get(name)]
        if len(kinds) > 1:
            raise InputError(f"--{dashed(kinds[0])} and --{dashed(kinds[1])} both define the bug: give one.")
        if kinds:  # For example, --metric replaces a header's fail-on.
            values = {name: value for name, value in values.items() if name not in BUG_KINDS}
        repro_variables.update(layer.get("env", ()))  # Unlike other options, `env` is merged by key.
        values |= {**layer, "env": tuple(repro_variables.items())}
    options = Options(**values)
    if options.offline and not options.find_links:
        raise InputError("--offline leaves no source of builds: add --find-links DIR.")
    return options


def check_header(header: OptionValues) -> None:
    """Check a `[tool.bisectbot]` table. The script may be untrusted, so it can name no path or URL."""
    names = {dashed(name): name for name in SPECS}
    values = {}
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


def _read_variable(name: str) -> str | tuple[str, ...]:
    """The option's environment variable in the form of a flag's value, unchecked. It is empty if it is not set."""
    text = os.environ.get(variable(name), "")
    # A list is split like a shell's words, but an existing path is one value even if it has spaces.
    if not SPECS[name].repeats or (name in ("find_links", "data") and os.access(text, os.F_OK)):
        return text
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise InputError(f"{variable(name)}: {error}.") from None


def variables_as_flags(given: Mapping[str, object], names: Collection[str]) -> dict[str, object]:
    """Move these options out of the environment and into `given`, so that they can be withheld from a job."""
    options = gather(given, {})
    moved = [name for name in names if os.environ.pop(variable(name), None)]
    return {**given, **{name: to_json_value(getattr(options, name)) for name in moved}}


def _parse(name: str, value: object, where: str) -> Any:
    spec = SPECS[name]
    if not spec.repeats:
        return parse_value(spec.parse, value, where)
    if name == "env" and isinstance(value, Mapping):
        value = to_json_value(value)
    return tuple(parse_value(spec.parse, item, where) for item in as_list(value))


def as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _unknown_option(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"there is no option {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")
