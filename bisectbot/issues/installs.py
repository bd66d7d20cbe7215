"""What the `pip install` lines of an issue ask for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from packaging.requirements import Requirement

from bisectbot.issues.blocks import Block
from bisectbot.issues.lines import SPACES
from bisectbot.options import requirement

_PIP = r"(?:sudo )?(?:(?:python[\d.]*+|py|\{sys\.executable\}) -m |uv )?pip[\d.]*+(?: -\w++)? ++install[ \t]++"
_PROMPT = r"(?:[-*] |\d\d?[.)] |RUN |>>> |In \[\d++\]: |(?:\([\w.-]++\) )?(?:[\w.-]++@\S{1,80})?[$#>] ?)?[!%]? ?"
_COMMAND = re.compile(rf"(?:^[ \t]*+{_PROMPT}|(?:&&|;) ?){_PIP}([^\n;&|#`]*+)", re.MULTILINE)
_IN_TICKS = re.compile(rf"`[$!]? ?{_PIP}([^\n;&|#`]*+)")
_WORD = re.compile(r""""([^"]*+)"|'([^']*+)'|(\S++)""")
_TAKES_A_VALUE = re.compile(
    r"-[ifrcet]|--(?:(?:extra-)?index(?:-url|-strategy)?|find-links|requirement|constraint|editable|target|python(?:-version)?"
    r"|trusted-host|(?:no|only)-binary|platform|prefix|root|proxy|timeout|retries|cache-dir|upgrade-strategy"
    r"|config-settings|progress-bar|torch-backend|prerelease)"
)
_ENGLISH = re.compile(
    r"\b(?:the|and|to|is|it|in|on|of|with|from|for|then|fails?|failed|works?|worked|does|did|was|gives|but|or)\b(?![-_=.])"
)
_FILE = re.compile(r"\.(?:whl|zip|gz|tar|tgz|bz2|xz|txt)\b|[/\\@]|^\.")
_MOST_LINES = 200
_MOST_WORDS = 400


@dataclass(frozen=True)
class Installs:
    wanted: tuple[Requirement, ...]
    refused: tuple[str, ...]
    """URLs, paths and files of requirements."""


def read_installs(blocks: Sequence[Block]) -> Installs:
    wanted, refused = [], []
    words = (word for line in islice(_arguments(blocks), _MOST_LINES) for word in _packages(line))
    for word in islice(words, _MOST_WORDS):
        if _FILE.search(word):
            refused.append(word)
            continue
        try:
            parsed = requirement(word[:200])
        except (ValueError, RecursionError):
            continue
        if re.search("[a-z]", parsed.name):
            wanted.append(parsed)
    return Installs(tuple(wanted), tuple(dict.fromkeys(refused)))


def _arguments(blocks: Sequence[Block]) -> Iterator[str]:
    for block in blocks:
        if "install" not in (text := block.text):
            continue
        text = re.sub(r'(?s)""".*?"""', "", text.translate(SPACES).replace("\\\n", " "))
        lines = [match[1] for match in _COMMAND.finditer(text)]
        if block.fenced:
            yield from lines
        else:
            # "pip install fails on Windows" must not install `fails`.
            yield from (line for line in lines if not _ENGLISH.search(line))
            yield from (match[1] for match in _IN_TICKS.finditer(text))


def _packages(arguments: str) -> Iterator[str]:
    tight = re.sub(r" ?(==|>=|<=|~=) ?", r"\1", arguments[:2000])
    words = (match[1] or match[2] or match[3] or "" for match in _WORD.finditer(tight))
    for word in words:
        if word.startswith((">", "2>", "(")):
            return
        if _TAKES_A_VALUE.fullmatch(word):
            value = next(words, "")
            if word in ("-r", "-e", "--requirement", "--editable"):
                yield value if _FILE.search(value) else f"./{value}"
        elif not word.startswith("-"):
            yield word.rstrip(",")
