"""Splits a command into words, and checks the names and values of the options that a comment may set.

People type commands in a browser or on a phone, so typographic quotes and dashes are accepted.
"""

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

COMMENT_OPTIONS = (
    *(name for name, spec in SPECS.items() if spec.in_header and name != "cmd"),
    "allow_network",
    "commits",
)
"""The options that a comment may set. All others belong to the operator."""
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"

_DASHES_TO_HYPHENS = str.maketrans(DASHES, "-" * len(DASHES))
_CLI_ONLY_OPTIONS = ("json", "markdown", "issue", "state")
_MAX_PATTERN_LENGTH = 200
_DOUBLE_QUOTES = '"\u201c\u201d\u201e'
_SINGLE_QUOTES = "'\u2018\u2019"
# A word is an optional prefix, such as `--fail-on=` or `env=KEY=`, and then a value in backticks, in quotes or bare.
_WORD = re.compile(
    rf"""(?P<prefix>(?:[-\w{DASHES}]++=){{0,2}})(?:
        (?P<ticks>`++)(?P<code>.+?)(?<!`)(?P=ticks)[,.]?(?!\S)
      | [{_DOUBLE_QUOTES}](?P<double>(?:\\.|[^\\])*?)[{_DOUBLE_QUOTES}][,.]?(?!\S)
      | [{_SINGLE_QUOTES}](?P<single>.*?)[{_SINGLE_QUOTES}][,.]?(?!\S)
      | (?P<bare>\S*))""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Word:
    text: str
    quoted: bool
    """The whole word was in quotes, so it is a value even if it looks like a flag."""


def split_words(line: str) -> list[Word]:
    """Split at spaces outside quotes. Unlike a shell, this keeps backslashes, which regular expressions need."""
    words = []
    for match in _WORD.finditer(line):
        prefix, bare = match["prefix"], match["bare"]
        if bare is None:
            value = match["code"].strip() if match["code"] else match["double"] or match["single"] or ""
            words.append(Word(prefix + value, quoted=not prefix))
        elif bare.startswith(("`", *_DOUBLE_QUOTES, *_SINGLE_QUOTES)):
            raise InputError(f"The quotation that begins at {quote(bare, 60)} is never closed.")
        elif bare.startswith("<!--"):
            # Only one HTML comment is skipped, which bounds the recursion.
            after_comment = line[match.start() :].partition("-->")[2]
            return words + split_words(after_comment.replace("<!--", "<!-"))
        elif match[0]:
            words.append(Word(match[0], quoted=False))
    return words


def flag_markdown(name: str) -> str:
    return f"`--{dashed(name)}`"


def parse_option_name(written: str) -> tuple[str, bool]:
    """Return the option's keyword and whether it is negated. For example, `--no-commits` gives ("commits", True)."""
    flag = written.translate(_DASHES_TO_HYPHENS).lstrip("-").lower().replace("_", "-")
    keywords = {dashed(name): name for name in (*SPECS, *_CLI_ONLY_OPTIONS, "at")}
    negated = flag not in keywords and flag.removeprefix("no-") in keywords
    name = keywords.get(flag.removeprefix("no-") if negated else flag)
    if name == "cmd":
        raise InputError("A comment may not set `--cmd`. Give a pytest id instead: `/bisect test/test_x.py::test_y`.")
    if name and name not in (*COMMENT_OPTIONS, "at"):
        raise InputError(f"A comment may not set {flag_markdown(name)}: that is for whoever runs the bot.")
    if not name or (negated and not is_switch(name)):
        similar = difflib.get_close_matches(flag[:40], [*map(dashed, COMMENT_OPTIONS), "at", "no-commits"], n=1)
        hint = f"Did you mean `--{similar[0]}`?" if similar else "`/bisect help` lists the options."
        raise InputError(f"There is no option {quote(written, 60)}. {hint}")
    return name, negated


def is_switch(name: str) -> bool:
    return name in SPECS and not SPECS[name].metavar


def parse_value(name: str, text: str) -> str | bool:
    """Check an option's value. A switch becomes a bool. Any other value stays text, to be stored and shown as typed."""
    if name in ("good", "bad", "at"):
        return parse_point_value(name, text)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # `re` warns about syntax whose meaning may change.
            _check_comment_restrictions(name, text)
            value = SPECS[name].parse(text)
    except (ValueError, RecursionError) as error:
        # The reason may repeat part of the value, so it is quoted unless it is harmless as Markdown.
        is_harmless = re.fullmatch(r"[a-zA-Z ,=-]+", str(error))
        reason = str(error) if is_harmless else f"is refused: {quote(str(error))}"
        raise InputError(f"{flag_markdown(name)}: {quote(text, 100)} {reason}.") from None
    return value if isinstance(value, bool) else text


def parse_point_value(name: str, text: str) -> str:
    point = text.translate(_DASHES_TO_HYPHENS).strip().rstrip(",.;")
    try:
        parse_point(point)
    except (InputError, ValueError):
        raise InputError(
            f"{flag_markdown(name)}: {quote(text, 100)} is not a point. Give a release (`2.7.0`), a date "
            "(`2025-07-06`), a nightly's version, a commit hash, `git:REF`, `pr:N`, `nightly`, `latest` or `rc`."
        ) from None
    return point


def _check_comment_restrictions(name: str, text: str) -> None:
    """Refuse values that the command line accepts but a comment may not give: paths, URLs and costly patterns."""
    if name == "python" and not PYTHON_VERSION.fullmatch(text):
        raise InputError(f"`--python`: {quote(text, 100)} must be a version such as 3.12. A comment may name no path.")
    if name == "with_" and (re.search(r"[/\\@]|\.(whl|zip|gz|tar|tgz|bz2|xz)\b", text) or requirement(text).url):
        raise ValueError("is a URL or a path, and a comment may only name a package")
    if name in ("fail_on", "metric"):
        if len(text) > _MAX_PATTERN_LENGTH:
            raise ValueError("is too long, so give a shorter part of the output")
        try:
            shortest_match = _parser.parse(text).getwidth()[0]
        except (re.error, OverflowError):
            return  # The option's own parser reports this.
        # A pattern that can match the empty string may take exponential time even on empty output.
        if shortest_match == 0:
            raise ValueError("must match at least one character")
