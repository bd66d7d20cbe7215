"""Mistakes in the user's command, which the first run shows and no search should be spent on."""

import re

from bisectbot.errors import InputError
from bisectbot.failures.run import Run
from bisectbot.failures.tests import matched_nothing
from bisectbot.repro.repro import Repro
from bisectbot.text import quote

_NOT_FOUND = re.compile(r"(?m)(?:^|: )([^\s:]+): (?:command not found|not found|No such file or directory)$")
_NOT_RUNNABLE = re.compile(r"(?m)(?:^|: )([^\s:]+): (?:Permission denied|Is a directory)$")
_WANTS_ARGUMENTS = re.compile(r"the following arguments are required: .*")
_NO_PROGRAM = re.compile(r"(?m)python[\d.]*: (can't open file '[^']*'|No module named \S+)")


def vet(repro: Repro, untrusted: bool, version: str, run: Run) -> None:
    if untrusted and run.status == 2 and not run.matches and (usage := _WANTS_ARGUMENTS.search(run.tail)):
        raise InputError(f"The script wants arguments: {quote(usage[0])}. Give them after `--`.")
    flag, text = ("--setup", repro.setup) if run.in_setup else ("--cmd", repro.command)
    if not text or run.clean or run.matches:
        return
    if matched_nothing(run) or (run.status == 4 and "ERROR: usage:" in run.tail):
        errors = [line for line in run.tail.split("\n") if "error" in line.lower() and "usage:" not in line]
        said = errors[0] if errors else run.tail.strip().rpartition("\n")[2]
        raise InputError(f"{quote(text)} runs no test on {version}: {quote(said)}.")
    if run.status == 127 and (absent := _NOT_FOUND.search(run.tail)):
        raise InputError(
            f"{flag}: the command {quote(absent[1])} was not found. --with installs a project that provides it; "
            "a file must be in --dir or --data."
        )
    if run.status == 126 and (absent := _NOT_RUNNABLE.search(run.tail)):
        raise InputError(f"{flag}: {quote(absent[1])} cannot be executed.")
    absent = _NO_PROGRAM.search(run.tail)
    # A package's own submodule may well have been removed, and that is a bug to bisect.
    if absent and not re.search(r"named \w+\.", absent[1]):
        raise InputError(f"{flag}: Python finds nothing to run on {version}: {quote(absent[1])}.")
