"""Combines a command with its issue into a `BotRequest`: the script to run and the options to run it with."""

from dataclasses import dataclass, field, replace

from bisectbot.bot.command import Command
from bisectbot.bot.event import Ticket
from bisectbot.bot.options import OptionLayers, OptionValues
from bisectbot.errors import InputError
from bisectbot.issues.reader import ParsedIssue, read_issue
from bisectbot.options import requirement
from bisectbot.options.layers import from_header
from bisectbot.repro.header import Header, read_header

SCRIPT_NAME = "repro.py"


@dataclass(frozen=True)
class BotRequest:
    command: Command
    issue: ParsedIssue
    options: OptionLayers
    """What the commenter, the operator and the script's header state. Nothing is inferred or enforced yet."""
    header: Header = field(default_factory=Header)

    @property
    def questions(self) -> tuple[str, ...]:
        """What the issue lacks. A pytest id needs nothing from it."""
        return () if self.command.test else self.issue.questions

    @property
    def script_origin(self) -> str:
        return "from the command's comment" if self.issue.origin == "comment" else "from the issue, as it stood then"

    def require_script(self) -> str:
        if self.questions or self.issue.script is None:
            raise InputError(" ".join(self.questions))
        return self.issue.script

    def issue_requirements(self) -> tuple[str, ...]:
        """The requirements in the issue's `pip install` lines, for packages that no other source names."""
        if self.command.test:
            return ()
        named = {requirement(text).name for text in self.options.requirements()}
        named |= {dependency.name for dependency in self.header.dependencies}
        return tuple(text for text in self.issue.requirements if requirement(text).name not in named)


def read_bot_request(
    ticket: Ticket, command: Command, operator: OptionValues, default_package: str | None = None
) -> BotRequest:
    """The issue's versions are read as those of `default_package`, unless the commenter or the operator names one."""
    options = OptionLayers(command=command.options, flags=operator)
    package = options.get("package") or default_package
    issue = read_issue(
        ticket.issue_body,
        ticket.comment_body,
        package=str(package) if package else None,
        allow_network=command.allows_network,
    )
    if command.test or not issue.script:
        return BotRequest(command, issue, options)
    header = read_header(issue.script, SCRIPT_NAME)
    # The header's `with` is passed on as the caller's option, which may be a URL. So the header is checked here first.
    from_header(header.options)
    return BotRequest(command, issue, replace(options, header=header.options), header)
