"""Implements `bisectbot run --issue`, which posts the bot's comment for a search that was started by hand."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

from bisectbot.bot.answer import blank_answer, with_result
from bisectbot.bot.options import OptionLayers, OptionValues
from bisectbot.bot.reply import render_answer
from bisectbot.commands.request import split_test_id
from bisectbot.errors import InputError
from bisectbot.github.client import GitHubError
from bisectbot.github.comments import open_issue
from bisectbot.issues.reader import read_issue
from bisectbot.options import gather
from bisectbot.report.redact import without_paths
from bisectbot.report.result import Result
from bisectbot.repro.header import read_header
from bisectbot.repro.source import read_source


def prepare_comment(reference: str, repro: str | None, given: OptionValues) -> Callable[[Result], str]:
    """Check the token and the issue now, and return a function that posts a result and returns the comment's URL.

    `repro` and `given` are the arguments of `bisect()`. The same script with the same options edits the same comment.
    """
    file, test_selector = split_test_id(repro)
    path = file.resolve() if file else None
    script = read_source(path) if path else None
    options = gather(given, read_header(script or "", str(repro)).options)
    thread = open_issue(reference, options.cache_dir)
    try:
        issue = thread.read()
    except GitHubError as error:
        if error.permanent:
            raise InputError(str(error)) from None
        raise
    if issue.locked:
        raise InputError(f"{thread} is locked, so the result could not be posted there.")
    rerun = OptionLayers(flags=given).rerun_command("run", path.name + test_selector if path else None)
    key = "run-" + hashlib.sha256(repr((script, rerun)).encode()).hexdigest()[:16]

    def post(result: Result) -> str:
        answer = replace(blank_answer(key), script=script, origin="a local file", rerun=rerun)
        answer = with_result(answer, result, read_issue(issue.body))
        return thread.post(key, render_answer(without_paths(answer, options, [path.parent] if path else [])))

    return post
