"""Reads an issue and the comment that holds the command, and returns what is needed to bisect or what is missing."""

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
from bisectbot.issues.classify_lines import plain_spaces
from bisectbot.issues.downloads import find_download_call, find_download_command
from bisectbot.issues.failure import Reported, is_reported, read_reported
from bisectbot.issues.good_and_bad import GoodAndBad, find_good_and_bad
from bisectbot.issues.parse_snippets import parse_snippets
from bisectbot.issues.pip_installs import PipInstalls, read_pip_installs
from bisectbot.issues.script import IN_A_NEW_COMMENT, ScriptChoice, choose_script
from bisectbot.issues.snippets import TooMuchCode
from bisectbot.issues.versions import read_environment
from bisectbot.options import SPECS
from bisectbot.repro.header import Header, read_header
from bisectbot.stacks import TORCH, Stacks, default_lead, load_stacks
from bisectbot.text import listing, quote

__all__ = ["ParsedIssue", "is_reported", "read_issue"]

Origin = Literal["comment", "issue"]

_NEVER_REQUIRED = ("tensorrt", "tensorrt-*", "torch-tensorrt-*", "torchao-nightly", "pytorch", "pip", "uv", "wheel")
_MAX_REQUIREMENTS = 40
_MAX_HEADER_LENGTH = 5000

_READS_ARGUMENTS = re.compile(r"argparse|sys\.argv|import (?:click|fire|typer)")
# The "--type int8" of "python ptq.py --type int8".
_SCRIPT_ARGUMENTS = re.compile(r"\bpython[\d.]{0,5} [\w./-]{1,200}\.py ([^\n`|>&;#]{1,300})")
# The "KEY=1" of "export KEY=1", "%env KEY=1" or "KEY=1 python repro.py".
_SHELL_VARIABLE = re.compile(
    r"^(?:\$ )?(?:export |%env |(?=[A-Z][^\n]{0,200} python))([A-Z][A-Z0-9_]{2,60}+=\S{1,100}+)", re.MULTILINE
)


@dataclass(frozen=True)
class ParsedIssue:
    script: str | None = None
    origin: Origin | None = None
    """Where the script was found."""
    package: str | None = None
    """The lead package, whose builds are searched, if the issue shows which it is."""
    good: str | None = None
    bad: str | None = None
    requirements: tuple[str, ...] = ()
    """The packages in `pip install` commands. There is never a URL, nor a pin of a package that bisectbot picks."""
    args: tuple[str, ...] = ()
    python: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    os: str | None = None
    gpu: str | None = None
    reported: Reported | None = None
    """The failure that the issue shows."""
    needs_network: str | None = None
    """The source text of a call that downloads something."""
    questions: tuple[str, ...] = ()
    """What the bot must ask for, in Markdown. Nothing can run while there is a question."""
    notes: tuple[str, ...] = ()


def read_issue(
    issue_body: str | None, comment_body: str = "", *, package: str | None = None, allow_network: bool = False
) -> ParsedIssue:
    issue, comment = split_blocks(issue_body or ""), split_blocks(comment_body)
    issue_text, comment_text = _searchable_text(issue), _searchable_text(comment)
    reported = read_reported(issue_text) or read_reported(comment_text)

    origin, choice = _find_script(issue, comment, reported)
    script = None if choice.question else choice.text
    header, header_question = _read_script_header(script or "")
    download_call = find_download_call(choice.snippets)
    network_question = _network_question(choice, download_call, allow_network)

    installs = read_pip_installs([*comment, *issue])
    environment = read_environment(issue_text, installs.requirements)
    named_lead = (package or _header_option(header, "package") or "").partition("[")[0]
    if named_lead:
        lead: str | None = str(SPECS["package"].parse(named_lead))
    else:
        lead = _infer_lead(choice, issue_text, environment.versions)
    prose = _searchable_text([block for block in (*comment, *issue) if not block.fenced])
    points = find_good_and_bad(lead, environment, prose) if lead else GoodAndBad()
    header_bad = _header_option(header, "bad")

    notes = []
    if origin == "comment" and "import " in issue_text:
        notes.append("The script is the one in the comment, not the issue's.")
    notes += choice.notes
    if not header_bad:
        notes += points.notes
    notes += _notes_on_shell_commands(installs, issue_text)

    return ParsedIssue(
        script=script,
        origin=origin if script else None,
        package=lead,
        good=_header_option(header, "good") or points.good,
        bad=header_bad or points.bad,
        requirements=_extra_requirements(installs.requirements, lead, header),
        args=_script_arguments(script or "", comment_text if origin == "comment" else issue_text),
        python=_header_option(header, "python") or environment.python,
        versions={name: versions[0] for name, versions in environment.versions.items() if len(versions) == 1},
        os=environment.os,
        gpu=environment.gpu,
        reported=reported,
        needs_network=download_call,
        questions=tuple(filter(None, [choice.question, header_question, network_question])),
        notes=tuple(notes),
    )


@cache
def _built_in_stacks() -> Stacks:
    return load_stacks(None)


def _searchable_text(blocks: Sequence[Block]) -> str:
    """Join the lines that are long enough to name a version or an error."""
    return plain_spaces("\n".join([line for block in blocks for line in block.lines if len(line) > 2]))


def _find_script(
    issue: Sequence[Block], comment: Sequence[Block], reported: Reported | None
) -> tuple[Origin | None, ScriptChoice]:
    """Look in the comment, then in what the comment quotes, and then in the issue."""
    stack_modules = {module for stack in _built_in_stacks().values() for module in stack.imports}
    name_errors = [error for error in reported.errors if error.type == "NameError"] if reported else []
    allowed_undefined = {name for error in name_errors for name in re.findall(r"'(\w+)'", error.message)}
    sources: list[tuple[Origin, Sequence[Block]]] = [
        ("comment", [block for block in comment if not block.quoted]),
        ("comment", [block for block in comment if block.quoted]),
        ("issue", issue),
    ]
    for origin, blocks in sources:
        try:
            snippets = parse_snippets(blocks)
        except TooMuchCode:
            question = f"The {origin} holds too much code to read. Put a shorter script {IN_A_NEW_COMMENT}."
            return None, ScriptChoice(question=question)
        choice = choose_script(snippets, origin, stack_modules, allowed_undefined)
        # A workaround or a quoted line in the comment does not replace the issue's script.
        if choice and (origin == "issue" or not choice.is_side_remark):
            return origin, choice
    return None, ScriptChoice(question=f"The issue has no script. Put one that shows the bug {IN_A_NEW_COMMENT}.")


def _script_arguments(script: str, text: str) -> tuple[str, ...]:
    """Return the options that `text` runs the script with, if the script reads any and `text` runs it in one way."""
    if not _READS_ARGUMENTS.search(script):
        return ()
    shown = list({arguments.strip() for arguments in _SCRIPT_ARGUMENTS.findall(text)})
    if len(shown) != 1 or not shown[0].startswith("-"):
        return ()
    try:
        return tuple(shlex.split(shown[0]))
    except ValueError:
        return ()


def _read_script_header(script: str) -> tuple[Header, str | None]:
    """Return the script's PEP 723 header, or an empty one and a question if it is invalid."""
    comment_length = sum(len(line) for line in script.split("\n") if line.lstrip().startswith("#"))
    if "///" in script and comment_length > _MAX_HEADER_LENGTH:
        script = script[:_MAX_HEADER_LENGTH]  # Some TOML takes quadratic time to parse.
    try:
        return read_header(script, "the script"), None
    except InputError as error:
        problem = f"The script's header cannot be read: {quote(str(error))}"
        return Header(), f"{problem} Put a corrected script {IN_A_NEW_COMMENT}."


def _header_option(header: Header, name: str) -> str | None:
    """Return an option's value from the header. An invalid value is ignored here, and reported when the script runs."""
    try:
        return str(SPECS[name].parse(header.options[name])) if name in header.options else None
    except (ValueError, RecursionError):
        return None


def _network_question(choice: ScriptChoice, download_call: str | None, allow_network: bool) -> str | None:
    if command := find_download_command(choice.snippets):
        return (
            f"The script relies on {quote(command, 120)}, and shell commands are not run. "
            f"Put a script that does not need it {IN_A_NEW_COMMENT}."
        )
    if download_call and not allow_network:
        return (
            f"The script needs the network, for {quote(download_call)}. Replace that with random data, or read the "
            "script and comment `/bisect --allow-network`."
        )
    return None


def _infer_lead(choice: ScriptChoice, issue_text: str, versions: Mapping[str, object]) -> str | None:
    stacks = _built_in_stacks()
    imports = {module for snippet in choice.snippets for module in snippet.imports}
    if not choice.question:
        return default_lead(stacks, imports, versions)
    # There is no script to go by, so any package counts that the issue imports somewhere or gives a version of.
    for stack in stacks.values():
        is_imported = any(
            f"import {module}" in issue_text or f"from {module}" in issue_text for module in stack.imports
        )
        if is_imported or stack.lead in versions:
            imports.update(stack.imports)
    lead = default_lead(stacks, imports, versions)
    return lead if imports.intersection(stacks[lead].imports) else None


def _extra_requirements(requirements: Sequence[Requirement], lead: str | None, header: Header) -> tuple[str, ...]:
    """Leave out the lead, the header's dependencies, and the packages that bisectbot pairs with each build."""
    stacks = _built_in_stacks()
    already_installed = {dependency.name for dependency in header.dependencies}
    if lead:
        already_installed |= {lead, lead.removesuffix("-nightly"), f"{lead}-nightly"}
    paired_patterns = (*stacks, *stacks[TORCH].family, *_NEVER_REQUIRED)
    by_name: dict[str, str] = {}
    for requirement in requirements:
        name = requirement.name
        if name in already_installed:
            continue
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in paired_patterns):
            by_name.setdefault(name, str(requirement))
        elif requirement.extras and name in stacks:  # A paired package keeps its extras and loses its pin.
            by_name.setdefault(name, f"{name}[{','.join(sorted(requirement.extras))}]")
    return tuple(by_name.values())[:_MAX_REQUIREMENTS]


def _notes_on_shell_commands(installs: PipInstalls, issue_text: str) -> list[str]:
    """Point out what the issue's shell commands do that the run will not."""
    notes = []
    if installs.urls_and_paths:
        sources = listing([quote(source, 80) for source in installs.urls_and_paths[:3]])
        notes.append(f"The issue installs from {sources}. Nothing is installed from a URL or a path.")
    if assignments := list(dict.fromkeys(_SHELL_VARIABLE.findall(issue_text))):
        variables = listing([quote(assignment, 80) for assignment in assignments[:3]])
        notes.append(f"The issue sets {variables} in a shell. That applies here only if it is given with `--env`.")
    return notes
