"""Writes the bot's replies in Markdown and posts them, for a `/bisect` comment or for `bisectbot run --issue`."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from github.Issue import Issue

from bisectbot.bot.answer import Answer, Ending, with_result
from bisectbot.bot.request import rerun_command
from bisectbot.commands.setup.request import split_test_id
from bisectbot.errors import InputError
from bisectbot.github.actions import add_summary, log, workflow_run_url
from bisectbot.github.comments import IssueThread, open_issue
from bisectbot.issues.reader import read_issue
from bisectbot.options import gather
from bisectbot.options.layers import OptionLayers, OptionValues
from bisectbot.report.location import location_sections
from bisectbot.report.redact import without_paths
from bisectbot.report.render import Section, prose, render_section
from bisectbot.report.result import Result
from bisectbot.repro.source import read_header, read_source
from bisectbot.text import plain

_SECONDS_AFTER_CANCEL = 3.0


def post_reply(thread: IssueThread, key: str, body: str, ending: Ending = "answered") -> None:
    """Post `body`, and add it to the step summary. A cancelled job will soon be killed, so it retries only briefly."""
    add_summary(thread.client.mask_token(body))
    is_status = ending != "answered"
    try:
        url = thread.post(key, body, _SECONDS_AFTER_CANCEL if ending == "cancelled" else None, is_status)
    except KeyboardInterrupt:
        url = thread.post(key, body, _SECONDS_AFTER_CANCEL, is_status)
    log(f"The reply is at {url}")


def render_answer(answer: Answer, link_to_run: bool = True, thread: IssueThread | None = None) -> str:
    warnings = (answer.warning,) if answer.warning else ()
    if answer.result:
        result = replace(answer.result, notes=(*warnings, *answer.result.notes, *answer.notes))
        blocks = [result.to_markdown(filed_in=thread.repository if thread else None).rstrip()]
    else:
        blocks = [f"### {prose(answer.headline)}", bullets(map(prose, (*warnings, *answer.notes)))]
    if answer.location:
        blocks += map(render_section, location_sections(answer.location))
    if answer.points:
        table = [("point", "build", "outcome", ""), *answer.points]
        blocks.append(render_section(Section("What the builds showed", table=table)))
    if answer.output:
        blocks.append(render_section(Section("The end of its output", answer.output.split("\n"), folded=True)))
    if answer.rerun:
        blocks.append(render_section(Section("To run it again", [answer.rerun], folded=True)))
    if answer.script is not None:
        digest = hashlib.sha256(answer.script.encode(errors="replace")).hexdigest()
        blocks += [_script_block(answer.script), f"The script is {prose(answer.origin)}. SHA-256: `{digest}`"]
    return join_blocks(*blocks, link_to_run=link_to_run)


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def join_blocks(*blocks: str, link_to_run: bool = False) -> str:
    """Join blocks that are Markdown already. Nothing is escaped."""
    url = workflow_run_url() if link_to_run else None
    return "\n\n".join(filter(None, [*blocks, url and f"[The workflow run]({url})"])) + "\n"


def _script_block(script: str) -> str:
    """The script is left out unless it can be shown exactly, so that a copy has the same hash."""
    backticks = max(map(len, re.findall(r"`+", script)), default=0)
    if len(script.encode(errors="replace")) > 30_000 or backticks > 20 or plain(script) != script:
        return ""
    fence, code = "`" * max(backticks + 1, 3), script.removesuffix("\n")
    return f"<details><summary>The script</summary>\n\n{fence}python\n{code}\n{fence}\n\n</details>"


def open_to_post(reference: str, cache_dir: Path | None) -> tuple[IssueThread, Issue]:
    """Check the token and the issue before any work is done."""
    thread = open_issue(reference, cache_dir)
    if (issue := thread.read_for_user()).locked:
        raise InputError(f"{thread} is locked, so the result could not be posted there.")
    return thread, issue


def local_reply_key(script: str | None, rerun: str) -> str:
    return "run-" + hashlib.sha256(repr((script, rerun)).encode()).hexdigest()[:16]


def prepare_comment(reference: str, repro: str | None, given: OptionValues) -> Callable[[Result], str]:
    """Check the token and the issue now, and return a function that posts a result and returns the comment's URL.

    `repro` and `given` are the arguments of `bisect()`. The same script with the same options edits the same comment.
    """
    file, test_selector = split_test_id(repro)
    path = file.resolve() if file else None
    script = read_source(path) if path else None
    options = gather(given, read_header(script or "", str(repro)).options)
    thread, issue = open_to_post(reference, options.cache_dir)
    rerun = rerun_command(OptionLayers(flags=given), "run", path.name + test_selector if path else None)
    key = local_reply_key(script, rerun)

    def post(result: Result) -> str:
        answer = Answer(key, script=script, origin="a local file", rerun=rerun)
        answer = with_result(answer, replace(result, venv_command=None), read_issue(issue.body))
        answer = without_paths(answer, options, [path.parent] if path else [])
        return thread.post(key, render_answer(answer, link_to_run=False, thread=thread))

    return post
