"""Runs a `/bisect` or a `/bisect check`, and returns its answer. Nothing here talks to GitHub or has a token."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bisectbot.bot.answer import Answer, blank_answer, compare_with_issue, error_answer, with_result
from bisectbot.bot.command import Command
from bisectbot.bot.event import Ticket
from bisectbot.bot.guesses import Guess, raise_if_guess_caused_skips, run_with_guesses
from bisectbot.bot.options import OptionLayers, OptionValues
from bisectbot.bot.request import SCRIPT_NAME, BotRequest, read_bot_request
from bisectbot.commands.check import Check, run_check
from bisectbot.commands.request import read_request
from bisectbot.commands.run import run_bisection
from bisectbot.commands.session import Session
from bisectbot.errors import InputError, as_machine_errors
from bisectbot.github.actions import log
from bisectbot.issues.reader import ParsedIssue
from bisectbot.options import Options, gather
from bisectbot.options.values import as_switch
from bisectbot.progress import Listener
from bisectbot.report.records import Failure
from bisectbot.report.redact import without_paths
from bisectbot.report.result import Result
from bisectbot.system.files import temporary_folder
from bisectbot.system.pythons import available_pythons
from bisectbot.text import count, listing, quote

_OUTPUT_LINES = 12
_HIDDEN_IN_RUN = ("env", "allow_network")
"""The rerun command leaves out the operator's values for these options."""
_HIDDEN_IN_CHECK = (*_HIDDEN_IN_RUN, "good", "bad", "scan", "commits")


def execute(
    ticket: Ticket, command: Command, operator: OptionValues, checkout: Path | None, listener: Listener
) -> Answer:
    """An error or a cancellation becomes an answer too. The runner's paths are removed from every answer."""
    try:
        settings = gather(operator, {})
    except InputError as error:
        log(str(error))
        note = "The job's log names the setting. The command and the script are not at fault."
        return Answer(ticket.reply_key, "misconfigured", "No answer: the bot's own settings are wrong.", (note,))
    job = _Job(ticket, command, operator, _enforced_options(command, settings), listener)
    script_folders = []
    try:
        with as_machine_errors(), temporary_folder(Path(tempfile.gettempdir()).resolve()) as scratch:
            folder = scratch / "script"  # A script can read what lies beside it, so it gets a folder to itself.
            script_folders.append(folder)
            folder.mkdir()
            answer = job.run_test(command.test, checkout) if command.test else job.run_script(folder)
    except (Exception, KeyboardInterrupt) as error:
        answer = error_answer(error, job.partial_answer)
    return without_paths(answer, replace(settings, dir=checkout), script_folders)


def _enforced_options(command: Command, settings: Options) -> OptionValues:
    enforced: dict[str, object] = {
        "sandbox": settings.sandbox or "auto",
        "untrusted": True,
        "allow_network": command.allows_network,  # Only the commenter has read this script, so only they may allow it.
    }
    if settings.pypi_only:  # A comment may not add to the hosts that the runner contacts.
        enforced["pypi_only"] = True
    return enforced


class _Job:
    """One command being run. `partial_answer` holds what is known so far, to be shown if the job stops early."""

    def __init__(
        self, ticket: Ticket, command: Command, operator: OptionValues, enforced: OptionValues, listener: Listener
    ) -> None:
        self.partial_answer = blank_answer(ticket.reply_key)
        self._ticket = ticket
        self._command = command
        self._operator = operator
        self._enforced = dict(enforced)
        self._listener = listener

    def run_script(self, folder: Path) -> Answer:
        request = read_bot_request(self._ticket, self._command, self._operator)
        script, path = request.require_script(), folder / SCRIPT_NAME
        path.write_text(script, encoding="utf-8")
        if request.options.get("cmd"):  # The header's command would otherwise run in a copy of the current folder.
            self._enforced["dir"] = folder
        self.partial_answer = replace(
            self.partial_answer, script=script, origin=request.script_origin, notes=request.issue.notes
        )
        return self._run(request, path)

    def run_test(self, test: str, checkout: Path | None) -> Answer:
        self._enforced |= _pytest_options(test, checkout)
        request = read_bot_request(self._ticket, self._command, self._operator, self._package_under_test())
        commit = os.environ.get("GITHUB_SHA", "")
        at_commit = f", at {commit[:10]}" if re.fullmatch(r"[0-9a-f]{40,64}", commit) else ""
        note = f"The test is {quote(test)} of the default branch{at_commit}."
        self.partial_answer = replace(self.partial_answer, notes=(note,))
        return self._run(request, None)

    def _package_under_test(self) -> str:
        """The package that a search would choose from the test's imports, unless somebody names one."""
        package = {name: value for name, value in self._command.options.items() if name == "package"}
        options = OptionLayers(enforced=self._enforced, command=package, flags=self._operator)
        with Session() as session:
            return read_request(None, options.keyword_arguments(), session).lead

    def _run(self, request: BotRequest, script: Path | None) -> Answer:
        return self._check(request, script) if self._command.verb == "check" else self._bisect(request, script)

    def _bisect(self, request: BotRequest, script: Path | None) -> Answer:
        scanning = as_switch(request.options.get("scan") or False)
        defaults = {"commits": not scanning, "newest": not scanning}

        def attempt(guesses: Sequence[Guess]) -> Result:
            options = self._options(request, guesses, defaults)
            rerun = options.rerun_command("run", script.name if script else None, hidden=_HIDDEN_IN_RUN)
            self.partial_answer = replace(self.partial_answer, rerun=rerun)
            result = run_bisection(script, options.keyword_arguments(), self._listener, mention_log=False)
            if result.status == "inconclusive":
                raise_if_guess_caused_skips(guesses, [run.detail for run in result.runs if run.outcome == "skip"])
            return result

        search = run_with_guesses(attempt, [*_point_guesses(request), *_environment_guesses(request)])
        notes = list(search.notes)
        if points := [guess for guess in search.used if guess.option in ("good", "bad")]:
            described = listing(f"{guess.option} point {quote(guess.value)}" for guess in points)
            notes.append(f"Read from the issue: the {described}.")
        answer = replace(self.partial_answer, notes=(*notes, *self.partial_answer.notes))
        return with_result(answer, search.result, request.issue)

    def _check(self, request: BotRequest, script: Path | None) -> Answer:
        def attempt(guesses: Sequence[Guess]) -> Check:
            at = self._command.at or ("latest", *(guess.value for guess in guesses if guess.option == "at"))
            options = self._options(request, guesses, defaults={})
            rerun = options.rerun_command("check", script.name if script else None, at, hidden=_HIDDEN_IN_CHECK)
            self.partial_answer = replace(self.partial_answer, rerun=rerun)
            check = run_check(str(script) if script else None, at, options.keyword_arguments(), self._listener)
            raise_if_guess_caused_skips(guesses, [point.detail for point in check.points if not point.loaded])
            return check

        nightly = [] if self._command.at else [Guess("at", "nightly")]  # The package may have no nightlies.
        checked = run_with_guesses(attempt, [*nightly, *_environment_guesses(request)])
        notes = (*checked.notes, *checked.result.notes, *self.partial_answer.notes)
        return _with_check(replace(self.partial_answer, notes=notes), checked.result, request.issue)

    def _options(self, request: BotRequest, guesses: Sequence[Guess], defaults: OptionValues) -> OptionLayers:
        """The request's options, with the enforced ones above them and the inferred ones below."""
        inferred = dict(defaults)
        inferred |= {guess.option: guess.value for guess in guesses if guess.option in ("good", "bad", "python")}
        if request.issue.package:
            inferred["package"] = request.issue.package
        if request.issue.args and not self._command.test:
            inferred["args"] = request.issue.args
        # `--with` adds up across all sources, so the merged list takes the place of each source's own.
        requirements = (*request.options.requirements(), *(guess.value for guess in guesses if guess.option == "with_"))
        return replace(request.options, enforced={**self._enforced, "with_": requirements}, inferred=inferred)


def _pytest_options(test: str, checkout: Path | None) -> dict[str, object]:
    if checkout is None:
        raise InputError("This installation has no checkout of the repository, so it cannot run a pytest id.")
    file = test.partition("::")[0]
    if not (checkout / file).is_file() or not (checkout / file).resolve().is_relative_to(checkout.resolve()):
        raise InputError(f"There is no file {quote(file)} on the default branch.")
    return {"cmd": shlex.join(["pytest", test]), "dir": checkout}


def _point_guesses(request: BotRequest) -> Iterator[Guess]:
    if request.issue.good and request.options.get("good") is None:
        yield Guess("good", request.issue.good)
    if request.issue.bad and request.options.get("bad") is None:
        yield Guess("bad", request.issue.bad)


def _environment_guesses(request: BotRequest) -> Iterator[Guess]:
    """The packages that the issue installs, and the reporter's Python."""
    yield from (Guess("with_", text) for text in request.issue_requirements())
    version = ".".join((request.issue.python or "").split(".")[:2])
    if not version or request.options.get("python") is not None or request.options.get("inherit"):
        return
    # Most bugs do not depend on the Python version, so the reporter's is not worth a download.
    for python in available_pythons(offline=True):
        if str(python) == version and request.header.requires_python.contains(python.full_version):
            yield Guess("python", version)


def _with_check(answer: Answer, check: Check, issue: ParsedIssue) -> Answer:
    """Add the table, the output and the headline of a check to `answer`."""
    failing = [point for point in check.points if point.outcome == "fail"]
    rows = tuple(
        (point.point, point.what_ran(check.package), f"{point.outcome}, {count(point.runs, 'run')}", point.detail)
        for point in check.points
    )
    output_lines = failing[-1].output.rstrip().split("\n") if failing else []
    answer = replace(answer, points=rows, output="\n".join(output_lines[-_OUTPUT_LINES:]))

    failures = [Failure(point.detail, point.version, point.where, None, point.output) for point in failing]
    passes = [point.outcome == "pass" for point in check.points]
    answer = compare_with_issue(answer, issue, failures, passed=not failing and any(passes))

    outcomes = _describe_outcomes(check)
    matches_issue = issue.reported and not answer.warning
    if failing and all(point.missing for point in failing) and not matches_issue:
        # The script stopped at a missing file or module, so it may never have reached the bug.
        missing = dict.fromkeys(f"Missing: {point.missing}." for point in failing)
        headline = f"No answer: it {outcomes}, because something is missing."
        return replace(answer, headline=headline, notes=(*missing, *answer.notes))
    if answer.warning:
        verdict = "Not as reported"
    elif failing:
        verdict = "Reproduced"
    elif all(passes):
        verdict = "Not reproduced"
    else:
        verdict = "No answer"
    return replace(answer, headline=f"{verdict}: it {outcomes}.")


def _describe_outcomes(check: Check) -> str:
    """For example, "fails on torch 2.8.0 and passes on torch 2.9.0.dev20250706"."""
    phrases = []
    for verb, outcomes in (("fails", ["fail"]), ("passes", ["pass"]), ("gives no verdict", ["skip", "other"])):
        if versions := dict.fromkeys(point.version for point in check.points if point.outcome in outcomes):
            phrases.append(f"{verb} on {check.package} {listing(versions)}")
    return listing(phrases)
