"""Writes the bot's replies in Markdown, and posts them."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bisectbot.bot.answer import Answer
from bisectbot.github.actions import add_summary, log
from bisectbot.github.comments import IssueThread
from bisectbot.report.document import Section
from bisectbot.report.markdown import prose, render_section
from bisectbot.text import plain, quote

_MAX_SCRIPT_BYTES = 30_000
_MAX_BACKTICKS = 20
_SECONDS_AFTER_CANCEL = 3.0


def post_reply(thread: IssueThread, key: str, body: str, cancelled: bool = False) -> None:
    """Post `body`, and add it to the step summary. A cancelled job will soon be killed, so it retries only briefly."""
    add_summary(thread.client.mask_token(body))
    try:
        url = thread.post(key, body, _SECONDS_AFTER_CANCEL if cancelled else None)
    except KeyboardInterrupt:
        url = thread.post(key, body, _SECONDS_AFTER_CANCEL)
    log(f"The reply is at {url}")


def render_answer(answer: Answer, run_url: str | None = None) -> str:
    warnings = (answer.warning,) if answer.warning else ()
    if answer.result:
        result = replace(answer.result, notes=(*warnings, *answer.result.notes, *answer.notes))
        blocks = [result.to_markdown().rstrip()]
    else:
        blocks = [f"### {prose(answer.headline)}", _bullets([prose(note) for note in (*warnings, *answer.notes)])]
    blocks += map(render_section, _sections(answer))
    if answer.script is not None:
        digest = hashlib.sha256(answer.script.encode(errors="replace")).hexdigest()
        blocks += [_script_block(answer.script), f"The script is {prose(answer.origin)}. SHA-256: `{digest}`"]
    return _join_blocks(blocks, run_url)


def render_questions(questions: Sequence[str]) -> str:
    """The questions are Markdown already."""
    next_step = "Then comment `/bisect` again. A script in that comment is taken in place of the issue's."
    return _join_blocks(["### Nothing was run: something is missing.", _bullets(questions), next_step])


def render_command_error(message: str) -> str:
    """The message is Markdown already."""
    return _join_blocks(["### Nothing was run: the command is not understood.", message])


def render_placeholder(verb: str, commenter: str, run_url: str | None) -> str:
    """The comment that is shown while the job runs."""
    activity = {"run": "Bisecting", "check": "Checking"}.get(verb, "Updating the sweep")
    explanation = f"Asked for by {quote(commenter)}. This comment will become the answer."
    return _join_blocks([f"### {activity}\u2026", explanation], run_url)


def _sections(answer: Answer) -> Iterator[Section]:
    if answer.points:
        yield Section("What the builds showed", table=[("point", "build", "outcome", ""), *answer.points])
    if answer.output:
        yield Section("The end of its output", answer.output.split("\n"), folded=True)
    if answer.rerun:
        yield Section("To run it again", [answer.rerun], folded=True)


def _script_block(script: str) -> str:
    """The script in a <details>. It is left out unless it can be shown exactly, so that a copy has the same hash."""
    backticks = max(map(len, re.findall(r"`+", script)), default=0)
    too_long = len(script.encode(errors="replace")) > _MAX_SCRIPT_BYTES
    if too_long or backticks > _MAX_BACKTICKS or plain(script) != script:
        return ""
    fence = "`" * max(backticks + 1, 3)
    code = script.removesuffix("\n")
    return f"<details><summary>The script</summary>\n\n{fence}python\n{code}\n{fence}\n\n</details>"


def _bullets(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _join_blocks(blocks: Sequence[str], run_url: str | None = None) -> str:
    link = f"[The workflow run]({run_url})" if run_url else ""
    return "\n\n".join(filter(None, [*blocks, link])) + "\n"
