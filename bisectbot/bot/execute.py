"""Running a command's repro. Nothing here talks to GitHub, or has a token."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bisectbot.api import bisect
from bisectbot.bot.answer import DESCRIBING, Answer, rerun_command
from bisectbot.bot.command import Command
from bisectbot.bot.compare_with_issue import compare_with_issue, failures_of
from bisectbot.bot.event import Ticket
from bisectbot.bot.guesses import Guess, blame_guesses, with_fallback
from bisectbot.bot.request import SCRIPT, BotRequest, read_bot_request, setting
from bisectbot.commands.check import Check, run_check
from bisectbot.commands.request import read_request
from bisectbot.commands.session import Session
from bisectbot.errors import InputError, as_machine_errors
from bisectbot.options import Options
from bisectbot.options.values import as_switch
from bisectbot.progress import Listener
from bisectbot.report.result import Failure, Result
from bisectbot.system.pythons import available_pythons
from bisectbot.text import count, listing, quote

_OUTPUT_LINES = 12


class Execution:
    """One `/bisect` or `/bisect check`. `about` holds what is known of the repro so far, in case it ends badly."""

    def __init__(self, ticket: Ticket, operator: Mapping[str, object], settings: Options, listener: Listener) -> None:
        self.about = Answer(ticket.key, "answered", "")
        self._ticket, self._operator, self._settings, self._listener = ticket, operator, settings, listener

    def do(self, command: Command, folder: Path, checkout: Path | None) -> Answer:
        """`folder` is empty. A script sees what lies beside it, so it has that folder to itself."""
        if command.test:
            where = _test_options(command.test, checkout)
            with Session() as commons:
                lead = read_request(None, {**self._given(command), **where}, commons).lead
            order, repro = read_bot_request(self._ticket, command, self._operator, lead), None
            commit = os.environ.get("GITHUB_SHA", "")
            at = f", at {commit[:10]}" if re.fullmatch(r"[0-9a-f]{40,64}", commit) else ""
            self.about = replace(self.about, notes=(f"The test is {quote(command.test)} of the default branch{at}.",))
        else:
            order, repro = read_bot_request(self._ticket, command, self._operator), folder / SCRIPT
            if order.questions or order.script is None:
                raise InputError(" ".join(order.questions))
            with as_machine_errors():
                repro.write_text(order.script, encoding="utf-8")
            # A header's command would otherwise run in a copy of the current folder.
            where = {"dir": folder} if order.stated("cmd", self._operator) else {}
            self.about = replace(self.about, script=order.script, origin=origin(order), notes=order.reading.notes)
        return (self._check if command.verb == "check" else self._bisect)(order, repro, where)

    def _bisect(self, order: BotRequest, repro: Path | None, where: Mapping[str, object]) -> Answer:
        scanning = as_switch(order.stated("scan", self._operator) or False)
        defaults = {"commits": not scanning, "newest": not scanning}
        wanted = {name: value for name, value in defaults.items() if order.stated(name, self._operator) is None}

        def search(guesses: Sequence[Guess]) -> Result:
            options = {**wanted, **self._described(order, guesses), **where}
            self._remember("run", repro, options)
            given: dict[str, Any] = {**self._given(order.command), **options}
            result = bisect(repro, progress=self._listener, **given)
            if result.status == "inconclusive":
                blame_guesses(guesses, [run.detail for run in result.runs if run.outcome == "skip"])
            return result

        ends = [Guess(end, point) for end in ("good", "bad") if (point := getattr(order.reading, end))]
        result, kept, dropped = with_fallback(search, self._unstated(order, [*ends, *self._guesses(order)]))
        taken = [f"{one.option} point {quote(one.value)}" for one in kept if one in ends]
        notes = [*dropped, *([f"Read from the issue: the {listing(taken)}."] if taken else [])]
        answer = replace(self.about, headline=result.summary, notes=(*notes, *self.about.notes), result=result)
        return compare_with_issue(answer, order.reading, failures_of(result), result.status == "not-reproduced")

    def _check(self, order: BotRequest, repro: Path | None, where: Mapping[str, object]) -> Answer:
        def run(guesses: Sequence[Guess]) -> Check:
            at = order.command.at or ("latest", *(one.value for one in guesses if one.option == "at"))
            options = {**self._described(order, guesses), **where}
            self._remember("check", repro, options, at)
            given = {**self._given(order.command), **options}
            check = run_check(str(repro) if repro else None, at, given, self._listener)
            blame_guesses(guesses, [one.detail for one in check.points if not one.loaded])
            return check

        nightly = [] if order.command.at else [Guess("at", "nightly")]
        check, _, dropped = with_fallback(run, [*nightly, *self._unstated(order, self._guesses(order))])
        failing = [one for one in check.points if one.outcome == "fail"]
        failures = [Failure(one.detail, one.version, one.where, None, one.output) for one in failing]
        rows = [
            (one.point, one.what_ran(check.package), f"{one.outcome}, {count(one.runs, 'run')}", one.detail)
            for one in check.points
        ]
        answer = replace(
            self.about,
            notes=(*dropped, *check.notes, *self.about.notes),
            points=tuple(rows),
            output="\n".join(failing[-1].output.rstrip().split("\n")[-_OUTPUT_LINES:]) if failing else "",
        )
        passed = not failing and any(one.outcome == "pass" for one in check.points)
        answer = compare_with_issue(answer, order.reading, failures, passed)
        lacking = list(dict.fromkeys(one.missing for one in failing if one.missing))
        if failing and all(one.missing for one in failing) and (answer.warning or not order.reading.reported):
            notes = (*(f"Missing: {thing}." for thing in lacking), *answer.notes)
            return replace(answer, headline=f"No answer: it {_verdict(check)}, for want of something.", notes=notes)
        opening = (
            "Reproduced"
            if failing
            else "Not reproduced"
            if all(one.outcome == "pass" for one in check.points)
            else "No answer"
        )
        return replace(answer, headline=f"{'Not as reported' if answer.warning else opening}: it {_verdict(check)}.")

    def _remember(self, verb: str, repro: Path | None, options: Mapping[str, object], at: Sequence[str] = ()) -> None:
        unshown = ("env", "allow_network", *(("good", "bad", "scan", "commits") if at else ()))
        settings = {name: setting(name, self._operator) for name in DESCRIBING if name not in unshown}
        rerun = rerun_command(verb, SCRIPT if repro else None, {**settings, **options}, at)
        self.about = replace(self.about, rerun=rerun)

    def _given(self, command: Command) -> dict[str, object]:
        """The operator's flags, and what holds for every stranger's script."""
        return {
            **{name: value for name, value in self._operator.items() if value not in (None, ())},
            "package": command.options.get("package") or self._operator.get("package"),
            "sandbox": self._settings.sandbox or "auto",
            "untrusted": True,
            "allow_network": bool(command.options.get("allow_network")),
        }

    def _described(self, order: BotRequest, guesses: Sequence[Guess]) -> dict[str, object]:
        """The options that describe the bug."""
        options: dict[str, object] = {one.option: one.value for one in guesses if one.option not in ("at", "with_")}
        options |= order.command.options
        if order.reading.package and not order.stated("package", self._operator):
            options["package"] = order.reading.package
        if self._settings.pypi_only:  # Which hosts the runner contacts is not for a comment to widen.
            options["pypi_only"] = True
        if order.reading.args and not order.command.test and order.stated("args", self._operator) is None:
            options["args"] = order.reading.args
        read = (one.value for one in guesses if one.option == "with_")
        return options | {"with_": (*order.stated_requirements(self._operator), *read)}

    def _guesses(self, order: BotRequest) -> Iterator[Guess]:
        yield from (Guess("with_", text) for text in order.read_requirements(self._operator))
        python = ".".join((order.reading.python or "").split(".")[:2])
        # Most bugs do not depend on the Python, so the reporter's is not worth a download.
        if python and not setting("inherit", self._operator):
            for one in available_pythons(offline=True):
                if str(one) == python and order.header.requires_python.contains(one.full_version):
                    yield Guess("python", python)

    def _unstated(self, order: BotRequest, guesses: Iterable[Guess]) -> list[Guess]:
        return [one for one in guesses if one.option == "with_" or order.stated(one.option, self._operator) is None]


def origin(order: BotRequest) -> str:
    return "from the command's comment" if order.reading.origin == "comment" else "from the issue, as it stood then"


def _test_options(test: str, checkout: Path | None) -> dict[str, object]:
    if checkout is None:
        raise InputError("This installation has no checkout of the repository, so it cannot run a pytest id.")
    file = test.partition("::")[0]
    if not (checkout / file).is_file() or not (checkout / file).resolve().is_relative_to(checkout.resolve()):
        raise InputError(f"There is no file {quote(file)} on the default branch.")
    return {"cmd": shlex.join(["pytest", test]), "dir": checkout}


def _verdict(check: Check) -> str:
    def builds(*outcomes: str) -> list[str]:
        return list(dict.fromkeys(one.version for one in check.points if one.outcome in outcomes))

    failing, passing, unknown = builds("fail"), builds("pass"), builds("skip", "other")
    kinds = (("fails", failing), ("passes", passing), ("gives no verdict", unknown))
    said = [f"{verb} on {check.package} {listing(versions)}" for verb, versions in kinds if versions]
    return listing(said)
