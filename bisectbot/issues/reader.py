"""Reading an issue as people write it: its script, its points and its failure, or what is missing."""

import contextlib
import fnmatch
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from packaging.requirements import Requirement

from bisectbot.errors import InputError
from bisectbot.issues.blocks import Block, split_blocks
from bisectbot.issues.claims import read_claims
from bisectbot.issues.environment import read_environment
from bisectbot.issues.failure import Reported, is_reported, read_reported
from bisectbot.issues.installs import Installs, read_installs
from bisectbot.issues.lines import SPACES, TooMuch
from bisectbot.issues.network import find_download, shell_download
from bisectbot.issues.pieces import read_pieces
from bisectbot.issues.points import Points, find_points
from bisectbot.issues.script import PASTE, Choice, choose_script
from bisectbot.options import SPECS
from bisectbot.repro.header import Header, read_header
from bisectbot.stacks import TORCH, Stacks, default_lead, load_stacks
from bisectbot.text import listing, quote

__all__ = ["ParsedIssue", "Reported", "is_reported", "read_issue"]

Origin = Literal["comment", "issue"]
_NEVER_REQUIRED = ("tensorrt", "tensorrt-*", "torch-tensorrt-*", "torchao-nightly", "pytorch", "pip", "uv", "wheel")
_MOST_REQUIREMENTS = 40
_LONGEST_HEADER = 5000


@dataclass(frozen=True)
class ParsedIssue:
    script: str | None = None
    origin: Origin | None = None
    package: str | None = None
    """The lead, if it can be told."""
    good: str | None = None
    bad: str | None = None
    requirements: tuple[str, ...] = ()
    """From `pip install` lines. Never a URL, nor a pin of the lead or of what is paired with it."""
    args: tuple[str, ...] = ()
    python: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    os: str | None = None
    gpu: str | None = None
    reported: Reported | None = None
    needs_network: str | None = None
    """The call that downloads, as plain text."""
    questions: tuple[str, ...] = ()
    """Markdown sentences, each about one thing that is missing. If there is any, nothing can run."""
    notes: tuple[str, ...] = ()


def read_issue(
    issue_body: str | None, comment_body: str = "", *, package: str | None = None, allow_network: bool = False
) -> ParsedIssue:
    stacks = _built_in_stacks()
    issue, comment = split_blocks(issue_body or ""), split_blocks(comment_body)
    text = _joined(issue)
    reported = read_reported(text) or read_reported(_joined(comment))
    origin, choice = _find_script(issue, comment, stacks, reported)
    script = choice.text if origin and not choice.question else None
    header, faults = _header(script or "")
    download = find_download(choice.pieces)
    questions = [*filter(None, [choice.question]), *faults, *_network_questions(choice, download, allow_network)]

    installs = read_installs([*comment, *issue])
    environment = read_environment(text, installs.wanted)
    named = (package or _from_header(header, "package") or "").partition("[")[0]
    lead = SPECS["package"].parse(named) if named else _lead(stacks, choice, text, environment.versions)
    said = [block for block in (*comment, *issue) if not block.fenced]
    points = find_points(str(lead), environment, read_claims(_joined(said))) if lead else Points()
    bad = _from_header(header, "bad")
    displaced = (
        ["The script is the one in the comment, not the issue's."] if origin == "comment" and "import " in text else []
    )
    return ParsedIssue(
        script=script,
        origin=origin if script else None,
        package=str(lead) if lead else None,
        good=_from_header(header, "good") or points.good,
        bad=bad or points.bad,
        requirements=_requirements(installs.wanted, str(lead), stacks, header),
        args=_arguments(script or "", _joined(comment) if origin == "comment" else text),
        python=_from_header(header, "python") or environment.python,
        versions={name: found[0] for name, found in environment.versions.items() if len(found) == 1},
        os=environment.os,
        gpu=environment.gpu,
        reported=reported,
        needs_network=download,
        questions=tuple(questions),
        notes=(*displaced, *choice.notes, *(() if bad else points.notes), *_left_undone(installs, text)),
    )


@cache
def _built_in_stacks() -> Stacks:
    return load_stacks(None)


def _joined(blocks: Sequence[Block]) -> str:
    """The lines that are long enough to name a version or an error."""
    return "\n".join([line for block in blocks for line in block.lines if len(line) > 2]).translate(SPACES)


def _find_script(
    issue: Sequence[Block], comment: Sequence[Block], stacks: Stacks, reported: Reported | None
) -> tuple[Origin | None, Choice]:
    known = {module for stack in stacks.values() for module in stack.imports}
    errors = reported.errors if reported else ()
    excused = {name for one in errors if one.type == "NameError" for name in re.findall(r"'(\w+)'", one.message)}
    sources: list[tuple[Origin, Sequence[Block]]] = [
        ("comment", [block for block in comment if not block.quoted]),
        ("comment", [block for block in comment if block.quoted]),
        ("issue", issue),
    ]
    for origin, blocks in sources:
        try:
            choice = choose_script(read_pieces(blocks), known, excused)
        except TooMuch:
            return None, Choice(question=f"The {origin} holds too much code to read. Put a shorter script {PASTE}.")
        # A line or two that the commenter quotes or points at is no script, and no reason to pass over the issue's.
        if choice and (origin == "issue" or ((not choice.question or choice.meant) and not choice.aside)):
            return origin, choice.within(origin)
    return None, Choice(question=f"The issue has no script. Put one that shows the bug {PASTE}.")


def _arguments(script: str, text: str) -> tuple[str, ...]:
    """What the issue passes to a script that reads its command line, if it shows just one way of running it."""
    if not re.search(r"argparse|sys\.argv|import (?:click|fire|typer)", script):
        return ()
    lines = {match.strip() for match in re.findall(r"\bpython[\d.]{0,5} [\w./-]{1,200}\.py ([^\n`|>&;#]{1,300})", text)}
    with contextlib.suppress(ValueError):
        if len(lines) == 1 and (line := lines.pop()).startswith("-"):
            return tuple(shlex.split(line))
    return ()


def _header(script: str) -> tuple[Header, list[str]]:
    try:
        if (
            "///" in script
            and sum(len(line) for line in script.split("\n") if line.lstrip().startswith("#")) > _LONGEST_HEADER
        ):
            script = script[:_LONGEST_HEADER]
        return read_header(script, "the script"), []
    except InputError as error:
        return Header(), [f"The script's header cannot be read: {quote(str(error))} Put a mended script {PASTE}."]


def _from_header(header: Header, name: str) -> str | None:
    """The header's own word outranks what is inferred. A bad value is reported when the script is run."""
    try:
        return str(SPECS[name].parse(header.options[name])) if name in header.options else None
    except (ValueError, RecursionError):
        return None


def _network_questions(choice: Choice, download: str | None, allowed: bool) -> list[str]:
    if fetch := shell_download(choice.pieces):
        return [f"The script relies on {quote(fetch, 120)}, and no shell line is run. Put one without it {PASTE}."]
    if download and not allowed:
        return [
            f"The script needs the network, for {quote(download)}. Replace that with random data, or read the "
            "script and comment `/bisect --allow-network`."
        ]
    return []


def _lead(stacks: Stacks, choice: Choice, text: str, versions: Mapping[str, object]) -> str | None:
    imports = {module for piece in choice.pieces for module in piece.imports}
    if choice.pieces and not choice.question:
        return default_lead(stacks, imports, versions)
    # With no script to go by, take what the issue imports anywhere or gives a version of.
    for stack in stacks.values():
        if stack.lead in versions or any(
            f"{word} {one}" in text for one in stack.imports for word in ("import", "from")
        ):
            imports.update(stack.imports)
    lead = default_lead(stacks, imports, versions)
    return lead if imports.intersection(stacks[lead].imports) else None


def _requirements(wanted: Sequence[Requirement], lead: str, stacks: Stacks, header: Header) -> tuple[str, ...]:
    fixed = (lead, lead.removesuffix("-nightly"), f"{lead}-nightly", *(one.name for one in header.dependencies))
    paired = (*stacks, *stacks[TORCH].family, *_NEVER_REQUIRED)
    found: dict[str, str] = {}
    for one in wanted:
        if one.name in fixed:
            continue
        if not any(fnmatch.fnmatchcase(one.name, pattern) for pattern in paired):
            found.setdefault(one.name, str(one))
        elif one.extras and one.name in stacks:
            found.setdefault(one.name, f"{one.name}[{','.join(sorted(one.extras))}]")
    return tuple(found.values())[:_MOST_REQUIREMENTS]


def _left_undone(installs: Installs, text: str) -> list[str]:
    """What the issue's shell lines do that the run will not."""
    notes = []
    if installs.refused:
        shown = listing([quote(one, 80) for one in installs.refused[:3]])
        notes.append(f"The issue installs from {shown}. Nothing is installed from a URL or a path.")
    setting = r"^(?:\$ )?(?:export |%env |(?=[A-Z][^\n]{0,200} python))([A-Z][A-Z0-9_]{2,60}+=\S{1,100}+)"
    if settings := list(dict.fromkeys(re.findall(setting, text, re.MULTILINE)))[:3]:
        shown = listing([quote(one, 80) for one in settings])
        notes.append(f"The issue sets {shown} in a shell. That applies here only if it is given with `--env`.")
    return notes
