"""Reads the packages that an issue's `pip install` commands name."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from packaging.requirements import Requirement

from bisectbot.issues.blocks import Block
from bisectbot.issues.classify_lines import plain_spaces
from bisectbot.options import requirement

_MAX_COMMANDS = 200
_MAX_PACKAGES = 400

# "pip3 install ", "python -m pip -q install " or "uv pip install ".
_PIP_INSTALL = r"(?:sudo )?(?:(?:python[\d.]*+|py|\{sys\.executable\}) -m |uv )?pip[\d.]*+(?: -\w++)? ++install[ \t]++"
# What may stand before the command: a list marker, a Dockerfile's RUN, a prompt, or a notebook's "!" or "%".
_PREFIX = r"(?:[-*] |\d\d?[.)] |RUN |>>> |In \[\d++\]: |(?:\([\w.-]++\) )?(?:[\w.-]++@\S{1,80})?[$#>] ?)?[!%]? ?"
# The command must start a line or follow "&&" or ";", so "ImportError: run pip install x" is not one.
_COMMAND = re.compile(rf"(?:^[ \t]*+{_PREFIX}|(?:&&|;) ?){_PIP_INSTALL}([^\n;&|#`]*+)", re.MULTILINE)
_COMMAND_IN_BACKTICKS = re.compile(rf"`[$!]? ?{_PIP_INSTALL}([^\n;&|#`]*+)")
# A word, with or without quotes. Unlike `shlex`, this accepts a quote that is never closed.
_SHELL_WORD = re.compile(r""""([^"]*+)"|'([^']*+)'|(\S++)""")
_OPTION_WITH_VALUE = re.compile(
    r"-[ifrcet]|--(?:(?:extra-)?index(?:-url|-strategy)?|find-links|requirement|constraint|editable|target"
    r"|python(?:-version)?|trusted-host|(?:no|only)-binary|platform|prefix|root|proxy|timeout|retries|cache-dir"
    r"|upgrade-strategy|config-settings|progress-bar|torch-backend|prerelease)"
)
_ENGLISH_WORD = re.compile(
    r"\b(?:the|and|to|is|it|in|on|of|with|from|for|then|fails?|failed|works?|worked|does|did|was|gives|but|or)\b"
    r"(?![-_=.])"
)
_URL_OR_PATH = re.compile(r"\.(?:whl|zip|gz|tar|tgz|bz2|xz|txt)\b|[/\\@]|^\.")


@dataclass(frozen=True)
class PipInstalls:
    requirements: tuple[Requirement, ...]
    urls_and_paths: tuple[str, ...]
    """These, which include `-r` files, are never installed."""


def read_pip_installs(blocks: Sequence[Block]) -> PipInstalls:
    requirements, urls_and_paths = [], []
    commands = islice(_install_arguments(blocks), _MAX_COMMANDS)
    packages = (package for arguments in commands for package in _packages(arguments))
    for package in islice(packages, _MAX_PACKAGES):
        if _URL_OR_PATH.search(package):
            urls_and_paths.append(package)
            continue
        try:
            parsed = requirement(package[:200])
        except (ValueError, RecursionError):
            continue
        if re.search("[a-z]", parsed.name):  # A stray version such as "2.8.0" is a valid name too.
            requirements.append(parsed)
    return PipInstalls(tuple(requirements), tuple(dict.fromkeys(urls_and_paths)))


def _install_arguments(blocks: Sequence[Block]) -> Iterator[str]:
    """Yield what follows "pip install" in each command."""
    for block in blocks:
        if "install" not in block.text:
            continue
        text = plain_spaces(block.text).replace("\\\n", " ")
        text = re.sub(r'(?s)""".*?"""', "", text)  # A command in a docstring is not one that the reporter ran.
        commands = _COMMAND.findall(text)
        if block.fenced:
            yield from commands
        else:
            # "pip install fails on Windows" must not install `fails`.
            yield from (arguments for arguments in commands if not _ENGLISH_WORD.search(arguments))
            yield from _COMMAND_IN_BACKTICKS.findall(text)


def _packages(arguments: str) -> Iterator[str]:
    """Yield the requirements, URLs and paths among `arguments`, without the options."""
    arguments = re.sub(r" ?(==|>=|<=|~=) ?", r"\1", arguments[:2000])
    words = ("".join(groups) for groups in _SHELL_WORD.findall(arguments))
    for word in words:
        if word.startswith((">", "2>", "(")):  # A redirection or a remark ends the command.
            return
        if _OPTION_WITH_VALUE.fullmatch(word):
            value = next(words, "")
            if word in ("-r", "-e", "--requirement", "--editable"):
                yield value if _URL_OR_PATH.search(value) else f"./{value}"
        elif not word.startswith("-"):
            yield word.rstrip(",")
