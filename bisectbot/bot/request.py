"""Combines a command with its issue: the script to run, its options, and the shell command that repeats the job."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from bisectbot.bot.artifacts import Ticket
from bisectbot.bot.command import Command
from bisectbot.errors import InputError
from bisectbot.issues.find_repro import LinkedScript
from bisectbot.issues.reader import ParsedIssue, read_issue
from bisectbot.issues.script import IN_A_NEW_COMMENT
from bisectbot.options import SPECS, requirement
from bisectbot.options.flag_words import flag_words
from bisectbot.options.layers import OptionLayers, OptionValues, check_header
from bisectbot.repro.source import Header, read_header
from bisectbot.text import quote

SCRIPT_NAME = "repro.py"
# These options describe a bug. The others describe the machine, and are never shown.
_RERUN_OPTIONS = (*(name for name, spec in SPECS.items() if spec.in_header), "commits", "locate", "allow_network")


@dataclass(frozen=True)
class BotRequest:
    issue: ParsedIssue
    options: OptionLayers  # What the commenter, the operator and the script's header state.
    header: Header
    linked: LinkedScript | None
    ticket: Ticket

    @property
    def script_origin(self) -> str:
        if self.linked:
            return f"from {quote(self.linked.url)}, as it stood then"
        issue = f"issue {self.ticket.script_issue}" if self.ticket.script_issue else "the issue"
        return "from the command's comment" if self.issue.origin == "comment" else f"from {issue}, as it stood then"

    def require_script(self) -> str:
        if self.issue.test:
            raise InputError(f"The issue names a test and has no script. Put one {IN_A_NEW_COMMENT}.")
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
    package = str(options.get("package") or default_package)
    allow_network = bool(command.options.get("allow_network"))
    linked = LinkedScript(ticket.linked_url, ticket.linked_script) if ticket.linked_url else None
    issue = read_issue(
        ticket.issue_body,
        ticket.comment_body,
        title=ticket.issue_title,
        linked=linked,
        package=package,
        allow_network=allow_network,
    )
    if command.test:  # A pytest id takes the place of the issue's script, and of all that belongs to that script.
        issue = replace(issue, script=None, test=None, links=(), requirements=(), args=(), questions=())
    header = read_header(issue.script or "", SCRIPT_NAME)
    # The header's `with` is passed on as the caller's option, which may be a URL. So the header is checked here first.
    check_header(header.options)
    return BotRequest(issue, replace(options, header=header.options), header, linked, ticket)


def rerun_command(
    options: OptionLayers, verb: str, script: str | None, points: Sequence[str] = (), hidden: Collection[str] = ()
) -> str:
    """The command that repeats the job on another machine. `points` are the verb's own flags.

    The operator's values for `hidden` are left out.
    """
    words = ["bisectbot", verb, *filter(None, [script]), *points]
    for name in sorted(_RERUN_OPTIONS, key=lambda name: name == "args"):  # The script's arguments come last.
        source = options.source_of(name)
        is_hidden = source in ("flag", "variable") and name in hidden
        if source not in (None, "header") and not is_hidden:  # The header is in the script already.
            words += flag_words(name, options.get(name))
    return shlex.join(words)
