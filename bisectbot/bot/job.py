"""Runs the search, or the other command, that an issue asks for. Nothing here talks to GitHub or has a token.

An option that was read from the issue is only a guess: the issue may name a version that does not exist, or a package
that cannot be installed. If a guess stops the job, the job is retried without it. What somebody typed is never dropped.
"""

import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from bisectbot.bot.answer import Answer, with_check, with_location, with_result, with_verification
from bisectbot.bot.artifacts import Ticket
from bisectbot.bot.bug_in_output import bug_in_output, bug_in_passing_runs
from bisectbot.bot.checkout import find_in_checkout
from bisectbot.bot.command import Command
from bisectbot.bot.request import SCRIPT_NAME, BotRequest, read_bot_request, rerun_command
from bisectbot.commands.check import run_check
from bisectbot.commands.locate import run_locate
from bisectbot.commands.run import run_bisection
from bisectbot.commands.setup.request import read_request
from bisectbot.commands.setup.session import Session
from bisectbot.commands.verify import Fix, run_verify
from bisectbot.errors import InputError, MissingResource, as_machine_errors
from bisectbot.issues.named_test import NamedTest
from bisectbot.options import gather, requirement
from bisectbot.options.layers import OptionLayers, OptionValues
from bisectbot.options.values import as_switch
from bisectbot.progress import Listener, Progress
from bisectbot.system.files import temporary_folder
from bisectbot.system.pythons import available_pythons
from bisectbot.text import listing, quote

# The rerun command leaves out the operator's values for these options.
_HIDDEN = ("env", "allow_network")
_HIDDEN_WITHOUT_A_SEARCH = (*_HIDDEN, "good", "bad", "scan", "commits", "locate")
_NOTES_ON_DROPPED_GUESSES = {
    "bad": "The issue's bad point, {}, could not be used, so the newest build stands in for it.",
    "good": "The issue's good point, {}, could not be used, so the search looked for one.",
    "python": "The issue's Python, {}, could not be used.",
    "with_": "The issue installs {}, which was left out.",
    "at": "The point {} was left out.",
}


class _Guess(NamedTuple):
    option: str
    value: str

    def is_named_in(self, message: str) -> bool:
        """Whether the point, the Python or the package occurs in `message`. The words around it do not matter."""
        name = requirement(self.value).name if self.option == "with_" else self.value
        return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", message))


@dataclass
class Job:
    command: Command
    operator: OptionValues
    listener: Listener
    partial_answer: Answer  # What is known so far, to be shown if the job stops early.
    is_local: bool = False  # The reader is at this machine, and chose the checkout.
    script: Path | None = None
    _enforced: dict[str, object] = field(default_factory=dict)

    def run(self, ticket: Ticket, checkout: Path | None) -> Answer:
        settings = gather(self.operator, {})
        self._enforced = {"sandbox": settings.sandbox or "auto", "untrusted": True}
        if ticket.fix and settings.sandbox == "none":  # Anyone can open a pull request.
            self._enforced["sandbox"] = "auto"
        # Only the commenter has read the script.
        self._enforced["allow_network"] = bool(self.command.options.get("allow_network"))
        if settings.pypi_only:  # A comment may not add to the hosts that the runner contacts.
            self._enforced["pypi_only"] = True
        with as_machine_errors(), temporary_folder(Path(tempfile.gettempdir()).resolve()) as scratch:
            request = read_bot_request(ticket, self.command, self.operator)
            if test := NamedTest.of_id(self.command.test) if self.command.test else request.issue.test:
                return self._run_dropping_guesses(self._prepare_test(ticket, test, checkout))
            self._prepare_script(request, scratch)
            return self._run_dropping_guesses(request)

    def _prepare_script(self, request: BotRequest, scratch: Path) -> None:
        self.script = scratch / "script" / SCRIPT_NAME  # It can read what lies beside it, so it gets its own folder.
        self.script.parent.mkdir()
        self.script.write_text(request.require_script(), encoding="utf-8")
        if request.options.get("cmd"):  # The header's command would otherwise run in a copy of the current folder.
            self._enforced["dir"] = self.script.parent
        self._record(script=request.issue.script, origin=request.script_origin, notes=request.issue.notes)

    def _prepare_test(self, ticket: Ticket, test: NamedTest, checkout: Path | None) -> BotRequest:
        if checkout is None:
            raise InputError("This installation has no checkout of the repository, so it cannot run a pytest id.")
        test = find_in_checkout(test, checkout, is_exact=bool(self.command.test))
        self._enforced |= {"cmd": shlex.join(["pytest", *test.pytest_arguments]), "dir": checkout}
        # The package is the one that a search would choose from the test's imports, unless somebody names one.
        package = {name: value for name, value in self.command.options.items() if name == "package"}
        options = OptionLayers(enforced=self._enforced, command=package, flags=self.operator)
        with Session() as session:
            lead = read_request(None, options.keyword_arguments(), session).lead
        commit = os.environ.get("GITHUB_SHA", "")
        at_commit = f", at {commit[:10]}" if re.fullmatch(r"[0-9a-f]{40,64}", commit) else ""
        where = str(checkout) if self.is_local else f"the default branch{at_commit}"
        self._record(notes=(f"It ran {quote(str(test))} of {where}.",))
        return read_bot_request(ticket, self.command, self.operator, lead)

    def _run_dropping_guesses(self, request: BotRequest) -> Answer:
        """A guess is at fault if the error changes or disappears without it. Retries are cheap: runs are cached."""
        guesses, notes = list(self._guesses(request)), list[str]()
        outcome = self._attempt(request, guesses, notes)
        while isinstance(outcome, InputError):
            message = str(outcome)
            # There may be dozens of packages, so only those that the error names are suspected.
            named = [guess for guess in guesses if guess.is_named_in(message)]
            for suspect in named + [guess for guess in guesses if guess not in named and guess.option != "with_"]:
                others = [guess for guess in guesses if guess != suspect]
                note = f"{_NOTES_ON_DROPPED_GUESSES[suspect.option].format(quote(suspect.value))} {message}"
                outcome = self._attempt(request, others, [*notes, note])
                if not isinstance(outcome, InputError) or str(outcome) != message:
                    guesses, notes = others, [*notes, note]
                    break
            else:
                raise InputError(" ".join([*notes, message]))
        return outcome

    def _guesses(self, request: BotRequest) -> Iterator[_Guess]:
        issue, options = request.issue, request.options
        for option, point in (("good", issue.good), ("bad", issue.bad)):
            if self.command.verb == "run" and point and options.get(option) is None:
                yield _Guess(option, point)
        if self.command.verb == "check" and not self.command.at:
            yield _Guess("at", "nightly")  # The package may have no nightlies.
        if self.command.verb == "locate" and not self.command.at:
            yield from (_Guess("at", point) for point in dict.fromkeys(filter(None, [issue.bad, "nightly"])))
        yield from (_Guess("with_", text) for text in request.issue_requirements())
        version = ".".join((issue.python or "").split(".")[:2])
        if version and options.get("python") is None and not options.get("inherit"):
            # Most bugs do not depend on the Python version, so the reporter's is not worth a download.
            for python in available_pythons(offline=True):
                if str(python) == version and request.header.requires_python.contains(python.full_version):
                    yield _Guess("python", version)

    def _attempt(self, request: BotRequest, guesses: list[_Guess], notes: list[str]) -> Answer | InputError:
        try:
            actions = {"run": self._bisect, "check": self._check, "locate": self._locate, "verify": self._verify}
            return actions[self.command.verb](request, guesses, notes)
        except MissingResource:  # No guess is the reason that the machine has too few GPUs.
            raise
        except InputError as error:
            return error

    def _bisect(self, request: BotRequest, guesses: list[_Guess], notes: list[str]) -> Answer:
        scanning = as_switch(request.options.get("scan") or False)
        defaults: dict[str, object] = {"commits": not scanning, "newest": not scanning}
        options = self._options(request, guesses, defaults)
        bisection = run_bisection(self.script, options, self.listener, mention_log=self.is_local)
        if follow_up := bug_in_output(bisection, request.issue):
            self.listener(Progress("note", detail=follow_up.note))
            notes = [follow_up.note, *notes]
            options = self._options(request, guesses, defaults | follow_up.options) | {"fresh": False}
            bisection = run_bisection(self.script, options, self.listener, mention_log=self.is_local)
        result = bisection.result
        if result.status == "inconclusive":
            _raise_if_guess_caused_skips(guesses, [run.detail for run in result.runs if run.outcome == "skip"])
        if points := [f"{option} point {quote(value)}" for option, value in guesses if option in ("good", "bad")]:
            notes = [*notes, f"Read from the issue: the {listing(points)}."]
        answer = replace(self.partial_answer, notes=(*notes, *self.partial_answer.notes))
        return with_result(answer, result, request.issue)

    def _check(self, request: BotRequest, guesses: list[_Guess], notes: list[str]) -> Answer:
        at = self.command.at or ("latest", *(value for option, value in guesses if option == "at"))
        points = [word for point in at for word in ("--at", point)]
        options = self._options(request, guesses, {}, points)
        script = str(self.script) if self.script else None
        check = run_check(script, at, options, self.listener)
        failed = any(point.outcome == "fail" for point in check.points)
        outputs = [point.output for point in check.points]
        if script and not failed and (follow_up := bug_in_passing_runs(outputs, request)):
            notes = [follow_up.note, *notes]
            options = self._options(request, guesses, follow_up.options, points) | {"fresh": False}
            check = run_check(script, at, options, self.listener)
        _raise_if_guess_caused_skips(guesses, [point.detail for point in check.points if not point.loaded])
        answer = replace(self.partial_answer, notes=(*notes, *check.notes, *self.partial_answer.notes))
        return with_check(answer, check, request.issue)

    def _locate(self, request: BotRequest, guesses: list[_Guess], notes: list[str]) -> Answer:
        at, *_ = *self.command.at, *(value for option, value in guesses if option == "at"), "latest"
        script, points = str(self.script) if self.script else None, ["--at", at]
        result = run_locate(script, at, self._options(request, guesses, {}, points), self.listener)
        if (
            script
            and result.point.outcome == "pass"
            and (follow_up := bug_in_passing_runs([result.point.output], request))
        ):
            notes = [follow_up.note, *notes]
            options = self._options(request, guesses, follow_up.options, points) | {"fresh": False}
            result = run_locate(script, at, options, self.listener)
        _raise_if_guess_caused_skips(guesses, [] if result.point.loaded else [result.point.detail])
        answer = replace(self.partial_answer, notes=(*notes, *result.notes, *self.partial_answer.notes))
        return with_location(answer, result, request.issue)

    def _verify(self, request: BotRequest, guesses: list[_Guess], notes: list[str]) -> Answer:
        if not (pinned := request.ticket.fix):
            raise InputError("The ticket names no pull request.")
        head, base = f"git:{pinned.head}", f"git:{pinned.base}"
        fix, points = Fix(head, base, pinned.number), ["--fix", head, "--base", base]
        script = str(self.script) if self.script else None
        result = run_verify(script, fix, self._options(request, guesses, {}, points), self.listener)
        base_passed = result.status == "not-reproduced"
        if script and base_passed and (follow_up := bug_in_passing_runs([result.base.output], request)):
            notes = [follow_up.note, *notes]
            options = self._options(request, guesses, follow_up.options, points) | {"fresh": False}
            result = run_verify(script, fix, options, self.listener)
        answer = replace(self.partial_answer, notes=(*notes, *result.notes, *self.partial_answer.notes))
        return with_verification(answer, result, request.issue)

    def _options(
        self, request: BotRequest, guesses: list[_Guess], defaults: OptionValues, points: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Put the enforced options above the request's and the inferred ones below, and record the rerun command."""
        issue = request.issue
        from_issue = {"package": issue.package, "args": issue.args, "env": issue.test and issue.test.variables}
        if _Guess("bad", issue.bad or "") in guesses:
            from_issue["bad_with"] = issue.bad_with
        from_issue |= {option: value for option, value in guesses if option in ("good", "bad", "python")}
        inferred = {**defaults, **{name: value for name, value in from_issue.items() if value}}
        # `--with` adds up across all sources, so the merged list takes the place of each source's own.
        requirements = (*request.options.requirements(), *(value for option, value in guesses if option == "with_"))
        options = replace(request.options, enforced={**self._enforced, "with_": requirements}, inferred=inferred)
        verb = self.command.verb
        hidden = _HIDDEN if verb == "run" else _HIDDEN_WITHOUT_A_SEARCH
        self._record(rerun=rerun_command(options, verb, SCRIPT_NAME if self.script else None, points, hidden))
        return options.keyword_arguments()

    def _record(self, **fields: Any) -> None:
        self.partial_answer = replace(self.partial_answer, **fields)


def _raise_if_guess_caused_skips(guesses: list[_Guess], skip_reasons: list[str]) -> None:
    """Raise `InputError` if a guess may be why builds could not be tested, so that the job is retried without it."""
    for reason in skip_reasons:
        if any(guess.option == "with_" and guess.is_named_in(reason) for guess in guesses):
            raise InputError(f"A build could not be tested: {quote(reason)}.")
    if skip_reasons and (python := dict(guesses).get("python")):
        raise InputError(f"A build could not be tested on Python {python}.")
