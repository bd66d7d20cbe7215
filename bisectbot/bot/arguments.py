"""The words of a command, and the options that a comment may set."""

import difflib
import re
import warnings
from dataclasses import dataclass
from re import _parser  # type: ignore[attr-defined]

from bisectbot.builds.points import parse_point
from bisectbot.errors import InputError
from bisectbot.options import SPECS, dashed, requirement
from bisectbot.system.pythons import PYTHON_VERSION
from bisectbot.text import quote

ALLOWED = (*(name for name, spec in SPECS.items() if spec.in_header and name != "cmd"), "allow_network", "commits")
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"

_HYPHENS = str.maketrans(DASHES, "-" * len(DASHES))
_OUTPUTS = ("json", "markdown", "issue", "state")
_LONGEST_PATTERN = 200
_DOUBLE, _SINGLE = '"\u201c\u201d\u201e', "'\u2018\u2019"
_WORD = re.compile(
    rf"""(?P<head>(?:[-\w{DASHES}]++=){{0,2}})(?:
        (?P<ticks>`++)(?P<code>.+?)(?<!`)(?P=ticks)[,.]?(?!\S)
      | [{_DOUBLE}](?P<double>(?:\\.|[^\\])*?)[{_DOUBLE}][,.]?(?!\S)
      | [{_SINGLE}](?P<single>.*?)[{_SINGLE}][,.]?(?!\S)
      | (?P<bare>\S*))""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Word:
    text: str
    quoted: bool
    """All of it stood in quotes, so it is a value whatever it looks like."""


def split_words(line: str) -> list[Word]:
    """Split at spaces outside quotes. Unlike a shell, leave backslashes alone: patterns need them."""
    words = []
    for match in _WORD.finditer(line):
        head, bare = match["head"], match["bare"]
        if bare is None:
            inner = match["code"].strip() if match["code"] else match["double"] or match["single"] or ""
            words.append(Word(head + inner, not head))
        elif bare.startswith(("`", *_DOUBLE, *_SINGLE)):
            raise InputError(f"The quotation that begins at {quote(bare, 60)} is never closed.")
        elif bare.startswith("<!--"):
            return words + split_words(line[match.start() :].partition("-->")[2].replace("<!--", "<!-"))
        elif match[0]:
            words.append(Word(match[0], False))
    return words


def spelled(name: str) -> str:
    return f"`--{dashed(name)}`"


def option_named(written: str) -> tuple[str, bool]:
    """The option's keyword, and whether it was written with `no-` in front."""
    key = written.translate(_HYPHENS).lstrip("-").lower().replace("_", "-")
    names = {dashed(name): name for name in (*SPECS, *_OUTPUTS, "at")}
    negated = key not in names and key.removeprefix("no-") in names
    name = names.get(key.removeprefix("no-") if negated else key)
    if name == "cmd":
        raise InputError("A comment may not set `--cmd`. Give a pytest id instead: `/bisect test/test_x.py::test_y`.")
    if name and name not in (*ALLOWED, "at"):
        raise InputError(f"A comment may not set {spelled(name)}: that is for whoever runs the bot.")
    if not name or (negated and not is_switch(name)):
        close = difflib.get_close_matches(key[:40], [*map(dashed, ALLOWED), "at", "no-commits"], n=1)
        hint = f"Did you mean `--{close[0]}`?" if close else "`/bisect help` lists the options."
        raise InputError(f"There is no option {quote(written, 60)}. {hint}")
    return name, negated


def is_switch(name: str) -> bool:
    return name in SPECS and not SPECS[name].metavar


def checked(name: str, text: str) -> str | bool:
    """The value as `bisect()` takes it. It stays text, so that it can be stored and shown."""
    if name in ("good", "bad", "at"):
        return _point(name, text)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # `re` warns of syntax whose meaning may change.
            _within_limits(name, text)
            value = SPECS[name].parse(text)
    except (ValueError, RecursionError) as error:
        reason = str(error) if re.fullmatch(r"[a-zA-Z ,=-]+", str(error)) else f"is refused: {quote(str(error))}"
        raise InputError(f"{spelled(name)}: {quote(text, 100)} {reason}.") from None
    return value if isinstance(value, bool) else text


def _within_limits(name: str, text: str) -> None:
    if name == "python" and not PYTHON_VERSION.fullmatch(text):
        raise InputError(f"`--python`: {quote(text, 100)} must be a version such as 3.12. A comment may name no path.")
    if name == "with_" and (re.search(r"[/\\@]|\.(whl|zip|gz|tar|tgz|bz2|xz)\b", text) or requirement(text).url):
        raise ValueError("is a URL or a path, and a comment may only name a package")
    if name in ("fail_on", "metric"):
        if len(text) > _LONGEST_PATTERN:
            raise ValueError("is too long, so give a shorter part of the output")
        try:
            shortest = _parser.parse(text).getwidth()[0]
        except (re.error, OverflowError):
            return  # The option's own check words this.
        # Trying such a pattern even on no text at all can take exponential time.
        if not shortest:
            raise ValueError("must match at least one character")


def _point(name: str, text: str) -> str:
    point = text.translate(_HYPHENS).strip().rstrip(",.;")
    try:
        parse_point(point)
    except (InputError, ValueError):
        raise InputError(
            f"{spelled(name)}: {quote(text, 100)} is not a point. Give a release (`2.7.0`), a date (`2025-07-06`), "
            "a nightly's version, a commit hash, `git:REF`, `pr:N`, `nightly`, `latest` or `rc`."
        ) from None
    return point
