"""`run --issue`: the bot's comment, for a search that was started by hand."""

import hashlib
from collections.abc import Callable, Mapping

from bisectbot.bot.answer import DESCRIBING, Answer, render_answer, rerun_command
from bisectbot.bot.compare_with_issue import compare_with_issue, failures_of
from bisectbot.bot.request import setting
from bisectbot.commands.request import split_test_id
from bisectbot.errors import InputError
from bisectbot.github.client import GitHubRefused
from bisectbot.github.comments import open_issue
from bisectbot.issues.reader import read_issue
from bisectbot.options import gather
from bisectbot.report.redact import without_paths
from bisectbot.report.result import Result
from bisectbot.repro.header import read_header
from bisectbot.repro.source import read_source


def prepare_comment(reference: str, repro: str | None, given: Mapping[str, object]) -> Callable[[Result], str]:
    """Check the reference, the token and the issue now. The function returned posts a result, and returns its URL.

    `repro` and `given` are `bisect()`'s. The same command edits the same comment.
    """
    file, selector = split_test_id(repro)
    path = file.resolve() if file else None
    script = read_source(path) if path else None
    options = gather(given, read_header(script or "", str(repro)).options)
    thread = open_issue(reference, options.cache_dir)
    try:
        issue = thread.read()
    except GitHubRefused as error:
        raise (InputError(str(error)) if error.lasting else error) from None
    if issue.locked:
        raise InputError(f"{thread} is locked, so the result could not be posted there.")
    # With the variables, which describe the bug as much as the flags do.
    stated = {name: value for name in DESCRIBING if (value := setting(name, given)) is not None}
    rerun = rerun_command("run", path.name + selector if path else None, stated)
    key = "run-" + hashlib.sha256(repr((script, rerun)).encode()).hexdigest()[:16]

    def post(result: Result) -> str:
        answer = Answer(
            key, "answered", result.summary, result=result, script=script, origin="a local file", rerun=rerun
        )
        answer = compare_with_issue(
            answer, read_issue(issue.body), failures_of(result), result.status == "not-reproduced"
        )
        return thread.post(key, render_answer(without_paths(answer, options, [path.parent] if path else [])))

    return post
