"""Recognises a mistyped command from its first run, so that no search is spent on it."""

import re

from bisectbot.errors import InputError
from bisectbot.failures.run import Run, matched_nothing
from bisectbot.repro.repro import Repro
from bisectbot.text import quote

_NOT_FOUND = re.compile(r"(?m)(?:^|: )([^\s:]+): (?:command not found|not found|No such file or directory)$")
_NOT_EXECUTABLE = re.compile(r"(?m)(?:^|: )([^\s:]+): (?:Permission denied|Is a directory)$")
_MISSING_ARGUMENTS = re.compile(r"the following arguments are required: .*")
_NOTHING_TO_RUN = re.compile(r"(?m)python[\d.]*: (can't open file '[^']*'|No module named \S+)")


def check_command(repro: Repro, untrusted: bool, version: str, run: Run) -> None:
    """Raise `InputError` if the run failed because of how the repro was given."""
    if untrusted and run.status == 2 and not run.matches and (usage := _MISSING_ARGUMENTS.search(run.tail)):
        raise InputError(f"The script wants arguments: {quote(usage[0])}. Give them after `--`.")
    flag, command = ("--setup", repro.setup) if run.in_setup else ("--cmd", repro.command)
    if not command or run.clean or run.matches:
        return
    if matched_nothing(run) or (run.status == 4 and "ERROR: usage:" in run.tail):
        errors = [line for line in run.tail.split("\n") if "error" in line.lower() and "usage:" not in line]
        error = errors[0] if errors else run.tail.strip().rpartition("\n")[2]
        raise InputError(f"{quote(command)} runs no test on {version}: {quote(error)}.")
    if run.status == 127 and (match := _NOT_FOUND.search(run.tail)):
        advice = "--with installs a project that provides it; a file must be in --dir or --data."
        raise InputError(f"{flag}: the command {quote(match[1])} was not found. {advice}")
    if run.status == 126 and (match := _NOT_EXECUTABLE.search(run.tail)):
        raise InputError(f"{flag}: {quote(match[1])} cannot be executed.")
    # `python -m package.module` is left alone: the module may have been removed, and that is a bug to bisect.
    if (match := _NOTHING_TO_RUN.search(run.tail)) and not re.search(r"named \w+\.", match[1]):
        raise InputError(f"{flag}: Python finds nothing to run on {version}: {quote(match[1])}.")
