"""Combines a command with its issue: the script to run, its options, and the shell command that repeats the job."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bisectbot.bot.artifacts import Ticket
from bisectbot.bot.command import Command
from bisectbot.errors import InputError
from bisectbot.issues.reader import ParsedIssue, read_issue
from bisectbot.options import SPECS, dashed, requirement, variable
from bisectbot.options.layers import from_header
from bisectbot.repro.source import Header, read_header
from bisectbot.system.pythons import PYTHON_VERSION

SCRIPT_NAME = "repro.py"
# Options by their keyword in `bisect()`. Values are text, booleans and tuples of text, as flags would give them.
OptionValues = Mapping[str, object]
# These options describe a bug. The others describe the machine, and are never shown.
_RERUN_OPTIONS = (*(name for name, spec in SPECS.items() if spec.in_header), "commits", "allow_network")
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEY", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class OptionLayers:
    enforced: OptionValues = field(default_factory=dict)  # What the bot itself decides, such as the sandbox.
    command: OptionValues = field(default_factory=dict)  # What the commenter typed.
    flags: OptionValues = field(default_factory=dict)  # The operator's. A flag that was not given is None or ().
    header: OptionValues = field(default_factory=dict)  # The script's table, which `from_header` must have accepted.
    inferred: OptionValues = field(default_factory=dict)  # What was read from the issue, and the bot's defaults.

    def _values(self, name: str) -> Iterator[tuple[str, object]]:
        """Yield each source that sets the option, with its value. The order is a security boundary: the first wins."""
        if name in self.enforced:
            yield "enforced", self.enforced[name]
        if name in self.command:
            yield "command", self.command[name]
        # Variables are read only on demand, since a path that is valid on the GPU runner may not be in the other jobs.
        if self.flags.get(name) not in (None, ()):
            yield "flag", self.flags[name]
        elif os.environ.get(variable(name)):
            yield "variable", _read_variable(name)
        yield from (("header", value) for key, value in self.header.items() if dashed(key) == dashed(name))
        if name in self.inferred:
            yield "inferred", self.inferred[name]

    def _lookup(self, name: str) -> tuple[str | None, object]:
        return next(self._values(name), (None, None))

    def get(self, name: str) -> object:
        return self._lookup(name)[1]

    def requirements(self) -> tuple[str, ...]:
        """Every `--with`. These add up across the sources, and precedence only decides between two for one package."""
        lowest_first = reversed([value for _, value in self._values("with_")])
        return tuple({requirement(text).name: text for value in lowest_first for text in _as_list(value)}.values())

    def keyword_arguments(self) -> dict[str, Any]:
        """The options to pass to a bisection or a check, which read the variables and the header themselves.

        Passing those too would make a header's `fail-on` conflict with the commenter's `--metric`, and not yield to it.
        """
        flags = [name for name, value in self.flags.items() if value not in (None, ())]
        names = (*flags, *self.inferred, *self.command, *self.enforced)
        return {name: self.get(name) for name in names if self._lookup(name)[0] not in ("variable", "header")}

    def rerun_command(self, verb: str, script: str | None, at: Sequence[str] = (), hidden: Collection[str] = ()) -> str:
        """The command that repeats the job on another machine. The operator's values for `hidden` are left out."""
        words = ["bisectbot", verb, *filter(None, [script]), *(word for point in at for word in ("--at", point))]
        for name in sorted(_RERUN_OPTIONS, key=lambda name: name == "args"):  # The script's arguments come last.
            source, value = self._lookup(name)
            is_hidden = source in ("flag", "variable") and name in hidden
            if source not in (None, "header") and not is_hidden:  # The header is in the script already.
                words += _flag_words(name, value)
        return shlex.join(words)


@dataclass(frozen=True)
class BotRequest:
    issue: ParsedIssue
    options: OptionLayers  # What the commenter, the operator and the script's header state.
    header: Header

    @property
    def script_origin(self) -> str:
        return "from the command's comment" if self.issue.origin == "comment" else "from the issue, as it stood then"

    def require_script(self) -> str:
        if self.issue.questions or self.issue.script is None:
            raise InputError(" ".join(self.issue.questions))
        return self.issue.script

    def issue_requirements(self) -> list[str]:
        """The requirements in the issue's `pip install` lines, for packages that no other source names."""
        named = {
            package.name for package in (*map(requirement, self.options.requirements()), *self.header.dependencies)
        }
        return [text for text in self.issue.requirements if requirement(text).name not in named]


def read_bot_request(ticket: Ticket, command: Command, operator: OptionValues, default_package: str = "") -> BotRequest:
    """The issue's versions are read as those of `default_package`, unless the commenter or the operator names one."""
    options = OptionLayers(command=command.options, flags=operator)
    package, allow_network = str(options.get("package") or default_package), bool(command.options.get("allow_network"))
    issue = read_issue(ticket.issue_body, ticket.comment_body, package=package, allow_network=allow_network)
    if command.test:  # A pytest id takes the place of the issue's script, and of all that belongs to that script.
        issue = replace(issue, script=None, requirements=(), args=(), questions=())
    header = read_header(issue.script or "", SCRIPT_NAME)
    # The header's `with` is passed on as the caller's option, which may be a URL. So the header is checked here first.
    from_header(header.options)
    return BotRequest(issue, replace(options, header=header.options), header)


def _read_variable(name: str) -> object:
    """The option's `BISECTBOT_` variable, in the form that a flag would have."""
    text = os.environ[variable(name)]
    try:
        parsed = tuple(shlex.split(text)) if SPECS[name].repeats else SPECS[name].parse(text)
    except ValueError as error:
        raise InputError(f"{variable(name)}: {error}.") from None
    return parsed if SPECS[name].repeats or isinstance(parsed, bool) else text


def _flag_words(name: str, value: object) -> list[str]:
    """Write an option as flags, without a path of this machine or the value of a variable that looks like a secret."""
    flag, texts = dashed(name), _as_list(value)
    if name == "args":
        return ["--", *texts] if texts else []
    if not SPECS[name].metavar and value:
        return [f"--{flag}"]
    if not SPECS[name].metavar:
        return [f"--no-{flag}"] if SPECS[name].in_header else []  # Only a header could turn the switch on again.
    if name == "python":
        texts = list(filter(PYTHON_VERSION.fullmatch, texts))
    elif name == "with_":
        texts = [re.sub(r"file:.*", "...", text) for text in texts]
    elif name == "env":
        keys = [text.partition("=")[0] for text in texts]
        texts = [f"{key}=..." if _SECRET_NAME.search(key) else text for key, text in zip(keys, texts, strict=True)]
    return [word for text in texts for word in (f"--{flag}", text)]


def _as_list(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list | tuple) else [str(value)]
