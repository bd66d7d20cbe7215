"""Decides each option of a bot job from its several sources, and writes the command that repeats the job.

The order of the sources is a security boundary, and `OptionLayers._values` is the only place that states it.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from bisectbot.errors import InputError
from bisectbot.options import SPECS, dashed, requirement, variable
from bisectbot.system.pythons import PYTHON_VERSION

OptionValues = Mapping[str, object]
"""Options by their keyword in `bisect()`. Values are text, booleans and tuples of text, as flags would give them."""
_Source = Literal["enforced", "command", "flag", "variable", "header", "inferred"]

_RERUN_OPTIONS = (*(name for name, spec in SPECS.items() if spec.in_header), "commits", "allow_network")
"""The options that describe a bug. The others describe the machine, and are never shown."""
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEY", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class OptionLayers:
    enforced: OptionValues = field(default_factory=dict)
    """What the bot itself decides, such as the sandbox. Nobody can override it."""
    command: OptionValues = field(default_factory=dict)
    """What the commenter typed."""
    flags: OptionValues = field(default_factory=dict)
    """The operator's flags. A flag that was not given is None or ()."""
    header: OptionValues = field(default_factory=dict)
    """The script's `[tool.bisectbot]` table as written, which `from_header` must have accepted."""
    inferred: OptionValues = field(default_factory=dict)
    """What was read from the issue's text, and the bot's defaults."""

    def _values(self, name: str) -> Iterator[tuple[_Source, object]]:
        """Yield each source that sets the option, with its value, from the highest precedence to the lowest."""
        if name in self.enforced:
            yield "enforced", self.enforced[name]
        if name in self.command:
            yield "command", self.command[name]
        # Variables are read only on demand, since a path that is valid on the GPU runner may not be in the other jobs.
        if self.flags.get(name) not in (None, ()):
            yield "flag", self.flags[name]
        elif (from_variable := _read_variable(name)) is not None:
            yield "variable", from_variable
        if keys := [key for key in self.header if dashed(key) == dashed(name)]:
            yield "header", self.header[keys[0]]
        if name in self.inferred:
            yield "inferred", self.inferred[name]

    def _lookup(self, name: str) -> tuple[_Source | None, object]:
        return next(self._values(name), (None, None))

    def get(self, name: str) -> object:
        """The option's value, or None if no source sets it."""
        return self._lookup(name)[1]

    def requirements(self) -> tuple[str, ...]:
        """Every `--with`. These add up across the sources, and precedence only decides between two for one package."""
        lowest_first = reversed([value for _, value in self._values("with_")])
        by_package = {requirement(text).name: text for value in lowest_first for text in _as_list(value)}
        return tuple(by_package.values())

    def keyword_arguments(self) -> dict[str, Any]:
        """The options to pass to `bisect()` or `run_check()`.

        Those functions read the variables and the header themselves, so values from there are left out. Passing them
        would, for example, make a header's `fail-on` conflict with the commenter's `--metric` instead of yield to it.
        """
        flags = [name for name, value in self.flags.items() if value not in (None, ())]
        arguments: dict[str, Any] = {}
        for name in (*flags, *self.inferred, *self.command, *self.enforced):
            source, value = self._lookup(name)
            if source not in ("variable", "header"):
                arguments[name] = value
        return arguments

    def rerun_command(self, verb: str, script: str | None, at: Sequence[str] = (), hidden: Collection[str] = ()) -> str:
        """The command that repeats the job on another machine. The operator's values for `hidden` are left out."""
        shown: dict[str, object] = {}
        for name in _RERUN_OPTIONS:
            source, value = self._lookup(name)
            is_hidden = source in ("flag", "variable") and name in hidden
            if source not in (None, "header") and not is_hidden:  # The header is in the script already.
                shown[name] = value
        return _shell_command(verb, script, at, shown)


def _read_variable(name: str) -> object:
    """The option's `BISECTBOT_` variable, in the form that a flag would have, or None if it is not set."""
    if not (text := os.environ.get(variable(name))):
        return None
    try:
        if SPECS[name].repeats:
            return tuple(shlex.split(text))
        parsed = SPECS[name].parse(text)
    except ValueError as error:
        raise InputError(f"{variable(name)}: {error}.") from None
    return parsed if isinstance(parsed, bool) else text


def _shell_command(verb: str, script: str | None, at: Sequence[str], options: OptionValues) -> str:
    words = ["bisectbot", verb]
    if script:
        words.append(script)
    for point in at:
        words += ["--at", point]
    for name, value in options.items():
        if name != "args":
            words += _flag_words(name, value)
    if script_arguments := _as_list(options.get("args") or ()):
        words += ["--", *script_arguments]
    return shlex.join(words)


def _flag_words(name: str, value: object) -> list[str]:
    spec, flag = SPECS[name], dashed(name)
    if not spec.metavar:
        if value:
            return [f"--{flag}"]
        return [f"--no-{flag}"] if spec.in_header else []  # Only a header could turn the switch on again.
    if name == "python" and not PYTHON_VERSION.fullmatch(str(value)):
        return []  # It is a path on this machine.
    return [word for text in _as_list(value) for word in (f"--{flag}", _mask_private(name, text))]


def _mask_private(name: str, text: str) -> str:
    """Hide a local path in a requirement, and the value of a variable that looks like a secret."""
    if name == "with_":
        return re.sub(r"file:.*", "...", text)
    variable_name = text.partition("=")[0]
    return f"{variable_name}=..." if name == "env" and _SECRET_NAME.search(variable_name) else text


def _as_list(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list | tuple) else [str(value)]
