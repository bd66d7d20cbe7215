"""The last step: turn the command's comment into its answer."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bisectbot.bot.answer import Answer, render_answer
from bisectbot.bot.artifacts import read_artifact
from bisectbot.bot.event import Ticket
from bisectbot.errors import BisectbotError, InputError
from bisectbot.github.actions import add_summary, log, run_url
from bisectbot.github.comments import Thread
from bisectbot.text import quote

_LAST_SECONDS = 3.0
_RESUMES = "Rerun the job or comment again: on the same runner it goes on from the runs that were finished."
_ENDED = {
    "cancelled": "No answer: the job was cancelled, or ran out of time.",
    "failure": "No answer: the job failed before it had one.",
    "skipped": "No answer: the job did not start.",
}


def deliver(thread: Thread, key: str, body: str, hurry: bool = False) -> None:
    """With `hurry`, the job is about to be killed."""
    add_summary(thread.client.hide(body))
    try:
        url = thread.post(key, body, _LAST_SECONDS if hurry else None)
    except KeyboardInterrupt:
        url = thread.post(key, body, _LAST_SECONDS)
    log(f"The reply is at {url}")


def cancelled(about: Answer) -> Answer:
    return replace(about, ending="cancelled", headline=_ENDED["cancelled"], notes=(_RESUMES,))


def catch_as_answer(job: Callable[[], Answer], about: Callable[[], Answer]) -> Answer:
    """`about` gives what is known of the repro by the time that the job stops short."""
    try:
        return job()
    except KeyboardInterrupt:
        return cancelled(about())
    except Exception as error:
        return stopped_by(error, about())


def stopped_by(error: Exception, about: Answer) -> Answer:
    log(str(error) if isinstance(error, BisectbotError) else "".join(traceback.format_exception(error)))
    if isinstance(error, InputError):
        return replace(about, headline="No answer: this cannot be run as it stands.", notes=(str(error),))
    if isinstance(error, BisectbotError):
        headline = "No answer: the runner or its network failed."
        notes = (str(error), "This says nothing about any build.")
    else:
        headline = "No answer: bisectbot met an error of its own."
        notes = (f"It was {quote(type(error).__name__)}.", "The job's log has the traceback.")
    return replace(about, ending="failed", headline=headline, notes=notes)


def left_by_the_job(path: Path, ticket: Ticket) -> str | None:
    """The comment for the answer in `path`; None if that is not an answer to this command."""
    try:
        answer = read_artifact(path, Answer)
        if answer.key == ticket.key:
            return render_answer(answer, run_url())
        log(f"{path} answers another command.")
    except InputError as error:
        log(str(error))
    except (ArithmeticError, LookupError, ValueError):
        log(f"{path} holds a result whose parts do not fit together.")
    return None


def nothing_left(ticket: Ticket, job_result: str | None) -> str:
    headline = _ENDED.get(job_result or "", "No answer: the job left none that can be read.")
    notes = ("This says nothing about any build. The job's log may show the cause.", _RESUMES)
    return render_answer(Answer(ticket.key, "failed", headline, notes), run_url())
