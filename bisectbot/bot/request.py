"""What a command asks for: its repro, and its options with the issue's filled in."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from bisectbot.bot.command import Command
from bisectbot.bot.event import Ticket
from bisectbot.errors import InputError
from bisectbot.issues.reader import ParsedIssue, read_issue
from bisectbot.options import SPECS, dashed, requirement, variable
from bisectbot.options.layers import from_header
from bisectbot.repro.header import Header, read_header

SCRIPT = "repro.py"


@dataclass(frozen=True)
class BotRequest:
    command: Command
    reading: ParsedIssue
    header: Header = field(default_factory=Header)

    @property
    def script(self) -> str | None:
        return None if self.command.test else self.reading.script

    @property
    def questions(self) -> tuple[str, ...]:
        return () if self.command.test else self.reading.questions

    def stated(self, name: str, operator: Mapping[str, object]) -> object:
        """What the commenter, else the operator, else the header says of an option. None if nobody does."""
        layers = (self.command.options.get(name), setting(name, operator), self._in_header(name))
        return next((value for value in layers if value is not None), None)

    def stated_requirements(self, operator: Mapping[str, object]) -> tuple[str, ...]:
        """Every `--with`. They add up, and for one package the same order of precedence holds."""
        layers = (
            self._in_header("with_") or (),
            setting("with_", operator) or (),
            self.command.options.get("with_", ()),
        )
        texts = [str(one) for layer in layers for one in (layer if isinstance(layer, list | tuple) else [layer])]
        return tuple({_name(text): text for text in texts}.values())

    def read_requirements(self, operator: Mapping[str, object]) -> tuple[str, ...]:
        """The issue's `pip install` lines, for packages that nobody else names."""
        named = {*map(_name, self.stated_requirements(operator)), *(one.name for one in self.header.dependencies)}
        return tuple(text for text in self.reading.requirements if _name(text) not in named and not self.command.test)

    def _in_header(self, name: str) -> object:
        return next((value for key, value in self.header.options.items() if dashed(key) == dashed(name)), None)


def read_bot_request(
    ticket: Ticket, command: Command, operator: Mapping[str, object], lead: str | None = None
) -> BotRequest:
    """`lead` is the package to read the issue's points for, if nobody names one."""
    package = command.options.get("package") or setting("package", operator) or lead
    reading = read_issue(
        ticket.issue_body,
        ticket.comment_body,
        package=str(package) if package else None,
        allow_network=bool(command.options.get("allow_network")),
    )
    if command.test or not reading.script:
        return BotRequest(command, reading)
    header = read_header(reading.script, SCRIPT)
    # Some of its options are passed on as the caller's, who may give what a header may not.
    from_header(header.options)
    return BotRequest(command, reading, header)


def setting(name: str, operator: Mapping[str, object]) -> object:
    """The operator's flag, else their variable, in the form that a flag would have."""
    if (flag := operator.get(name)) not in (None, ()):
        return flag
    if not (text := os.environ.get(variable(name))):
        return None
    try:
        if SPECS[name].repeats:
            return tuple(shlex.split(text))
        parsed = SPECS[name].parse(text)
    except ValueError as error:
        raise InputError(f"{variable(name)}: {error}.") from None
    return parsed if isinstance(parsed, bool) else text


def _name(text: str) -> str:
    return requirement(text).name
