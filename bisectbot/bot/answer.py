"""How a command ended, and the comment that says so."""

import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from bisectbot.options import SPECS, dashed
from bisectbot.report.markdown import prose, render_section
from bisectbot.report.result import START_AGAIN, Result
from bisectbot.report.sections import Section
from bisectbot.system.pythons import PYTHON_VERSION
from bisectbot.text import plain, quote

Ending = Literal["answered", "misconfigured", "failed", "cancelled"]
EXIT_STATUS: Mapping[Ending, int] = {"answered": 0, "misconfigured": 2, "failed": 3, "cancelled": 130}
DESCRIBING = (*(name for name, spec in SPECS.items() if spec.in_header), "commits", "allow_network")
"""The options that describe a bug, and not the machine."""
_LONGEST_SCRIPT = 30_000
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEY", re.IGNORECASE)


@dataclass(frozen=True)
class Answer:
    """It holds no Markdown: every text in it is escaped when it is rendered."""

    key: str
    ending: Ending
    headline: str
    notes: tuple[str, ...] = ()
    """With a result, they follow its own."""
    warning: str = ""
    """What to know before trusting the headline."""
    result: Result | None = None
    points: tuple[tuple[str, str, str, str], ...] = ()
    """For a check: each point, its build, its outcome and the detail."""
    output: str = ""
    script: str | None = None
    origin: str = ""
    rerun: str = ""


def render_answer(answer: Answer, run_url: str | None = None) -> str:
    first = tuple(filter(None, [answer.warning]))
    if answer.result:
        own = (note.removesuffix(f" {START_AGAIN}") for note in answer.result.notes)  # No comment can ask for that.
        blocks = [replace(answer.result, notes=(*first, *own, *answer.notes)).to_markdown().rstrip()]
    else:
        notes = "\n".join(f"- {prose(note)}" for note in (*first, *answer.notes))
        blocks = [f"### {prose(answer.headline)}", notes]
    blocks += map(render_section, _sections(answer))
    if answer.script is not None:
        digest = hashlib.sha256(answer.script.encode(errors="replace")).hexdigest()
        blocks += [_folded_script(answer.script), f"The script is {prose(answer.origin)}. SHA-256: `{digest}`"]
    return _joined(blocks, run_url)


def render_questions(questions: Sequence[str]) -> str:
    """The questions are Markdown already."""
    again = "Then comment `/bisect` again. A script in that comment is taken in place of the issue's."
    return _joined(["### Nothing was run: something is missing.", "\n".join(f"- {one}" for one in questions), again])


def render_objection(objection: str) -> str:
    return _joined(["### Nothing was run: the command is not understood.", objection])


def render_working(verb: str, by: str, run_url: str | None) -> str:
    doing = {"run": "Bisecting", "check": "Checking"}.get(verb, "Updating the sweep")
    return _joined([f"### {doing}\u2026", f"Asked for by {quote(by)}. This comment will become the answer."], run_url)


def rerun_command(verb: str, script: str | None, options: Mapping[str, object], at: Sequence[str] = ()) -> str:
    """The same job on the reader's own machine. Whatever describes this one is left out."""
    words = ["bisectbot", verb, *([script] if script else []), *(word for point in at for word in ("--at", point))]
    for name in DESCRIBING:
        spec, value = SPECS[name], options.get(name)
        if value is None or name == "args":
            continue
        if not spec.metavar:
            words += [f"--{dashed(name)}"] if value else [f"--no-{dashed(name)}"] * spec.in_header
        elif name != "python" or PYTHON_VERSION.fullmatch(str(value)):
            words += [word for one in _each(value) for word in (f"--{dashed(name)}", _masked(name, one))]
    arguments = _each(options.get("args") or ())
    return shlex.join([*words, *(["--", *arguments] if arguments else [])])


def _each(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list | tuple) else [str(value)]


def _masked(name: str, value: str) -> str:
    if name == "with_":
        return re.sub(r"file:.*", "...", value)
    variable = value.partition("=")[0]
    return f"{variable}=..." if name == "env" and _SECRET.search(variable) else value


def _sections(answer: Answer) -> Iterator[Section]:
    if answer.points:
        yield Section("What the builds showed", table=[("point", "build", "outcome", ""), *answer.points])
    if answer.output:
        yield Section("The end of its output", answer.output.split("\n"), folded=True)
    if answer.rerun:
        yield Section("To run it again", [answer.rerun], folded=True)


def _folded_script(script: str) -> str:
    """Only a script that can be shown exactly, so that a copy of it has the same hash."""
    longest = max(map(len, re.findall(r"`+", script)), default=0)
    if len(script.encode(errors="replace")) > _LONGEST_SCRIPT or longest > 20 or plain(script) != script:
        return ""
    fence, code = "`" * max(longest + 1, 3), script.removesuffix("\n")
    return f"<details><summary>The script</summary>\n\n{fence}python\n{code}\n{fence}\n\n</details>"


def _joined(blocks: Sequence[str], run_url: str | None = None) -> str:
    return "\n\n".join(filter(None, [*blocks, run_url and f"[The workflow run]({run_url})"])) + "\n"
