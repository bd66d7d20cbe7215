"""Finds the `/bisect` command in a comment, and parses it."""

import difflib
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from bisectbot.bot.arguments import (
    DASHES,
    Word,
    flag_markdown,
    is_switch,
    parse_option_name,
    parse_point_value,
    parse_value,
    split_words,
)
from bisectbot.bot.unquoted import unquoted_lines
from bisectbot.errors import InputError
from bisectbot.options import SPECS
from bisectbot.options.table import BUG_KINDS
from bisectbot.text import quote

Verb = Literal["run", "check", "help", "watch", "unwatch"]

HELP = r"""Write one of these at the start of a line. You need write permission on this repository.

| Command | What it does |
|---|---|
| `/bisect` | Find the build, the package and the commit that broke this issue's script. |
| `/bisect test/test_x.py::test_y` | The same for a test on the default branch. |
| `/bisect check` | Say whether it reproduces on the newest release and nightly, or at each `--at POINT`. |
| `/bisect watch`, `/bisect unwatch` | Add the script, as it stands now, to the scheduled sweep; take it out. |
| `/bisect help` | Show this. |

The script comes from your comment if that holds one, and otherwise from the issue. Options go on the command's line, as
`--good 2.7.0` or `good=2.7.0`. Put a value that holds spaces in quotes or backticks.

| Option | Meaning |
|---|---|
| `--good POINT`, `--bad POINT` | Builds that pass and fail. Default: from the issue, or searched for. |
| `--package NAME` | The package whose builds are searched. Default: from the imports. |
| `--with REQ` | Also install this. `--with torch==2.8.0` pins torch. |
| `--python X.Y`, `--cuda cu128`, `--pypi-only` | Which builds to take. |
| `--env KEY=VALUE`, `--setup COMMAND`, `--gpus N`, `-- ARGS` | What the script needs. |
| `--allow-network` | Let the script use the network. Read it first. |
| `--timeout SECONDS` | For one run. |
| `--fail-on REGEX` | The bug is this text in the output. |
| `--metric REGEX` | The bug is a change in the number that group 1 captures, as in `'took ([\d.]+)'`. |
| `--any-failure` | Every failure is the bug. |
| `--steady` | Run each build once. |
| `--scan` | Run every build in range. |
| `--no-commits` | Stop at builds. |

A point is a release (`2.7.0`), a date (`2025-07-06`), a nightly's version, a commit hash, `nightly`, `latest` or `rc`.
If `--bad` is older than `--good`, the search is for the fix.
"""

_VERBS: Mapping[str, Verb] = {verb: verb for verb in get_args(Verb)}
_MAX_LENGTH = 2000
_REMOVE_INVISIBLE = dict.fromkeys((0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF))
_END_OF_OPTIONS = ("--", "\u2014", "\u2013")
_FILLER_WORDS = ("pytest", "and", "please")
_COMMAND_START = re.compile(r"[ \t\u00a0]*+/bisect(?:[:.!,]?(?=\s|$))", re.IGNORECASE)
# This matches `--good` and `--good=2.7`.
_FLAG = re.compile(rf"(?P<name>[-{DASHES}]{{1,2}}[A-Za-z][-\w{DASHES}]*+)(?:=(?P<value>.*))?")
# This matches `good=2.7` and `good:`.
_KEY_VALUE = re.compile(rf"(?P<name>[A-Za-z][-\w{DASHES}]*+)(?:=(?P<value>.*)|:)")
_CONTINUATION = re.compile(rf"\s*+(?:(?:--|[{DASHES}]-?)[a-z]|(?:good|bad) ?[=:])", re.IGNORECASE)
_TEST_ID = re.compile(r"(?:\./)?(?:\w[\w.+-]*/)*\w[\w.+-]*\.py(?P<test>(?:::\w+)*)(?P<parameters>\[.*\])?")


@dataclass(frozen=True)
class Command:
    verb: Verb
    options: Mapping[str, object] = field(default_factory=dict)
    """Keyword arguments for `bisect()`: text, booleans, and tuples of text."""
    at: tuple[str, ...] = ()
    """The points of a check."""
    test: str | None = None
    """A pytest id, whose path stays inside the repository."""

    @property
    def allows_network(self) -> bool:
        return bool(self.options.get("allow_network"))


def read_command(body: str) -> Command | None:
    """Return None if the comment holds no command. An `InputError` is worded for the commenter, in Markdown."""
    lines = re.split(r"\r\r\n|\r\n?|\n", body.translate(_REMOVE_INVISIBLE))
    candidates = [number for number, line in enumerate(lines) if _COMMAND_START.match(line)]
    command_lines = unquoted_lines(lines, candidates) if candidates else []
    if not command_lines:
        return None
    text = _command_text(lines, command_lines[0])
    if any(_command_text(lines, number).split() != text.split() for number in command_lines[1:]):
        raise InputError("This comment holds more than one command. Give each in a comment of its own.")
    if not all(character.isprintable() or character.isspace() for character in text):
        raise InputError(f"The command holds a character that cannot be shown: {quote(ascii(text))}.")
    return _parse_words(split_words(text))


def _command_text(lines: list[str], first: int) -> str:
    """The text after `/bisect`. It goes on to the next line after a backslash, or if that begins with an option."""
    text = _COMMAND_START.sub("", lines[first], count=1).rstrip()
    for number in range(first + 1, len(lines)):
        if len(text) > _MAX_LENGTH or not (text.endswith(" \\") or _CONTINUATION.match(lines[number])):
            break
        text = (text.removesuffix(" \\") + " " + lines[number]).rstrip()
    if len(text) > _MAX_LENGTH:
        raise InputError(f"The command is over {_MAX_LENGTH} characters long. Put a script below it, in a code fence.")
    return text


def _parse_words(words: list[Word]) -> Command:
    # People put all the options in backticks, as in: /bisect `--good 2.7.0 --bad 2.8.0`
    if all(word.quoted and not _TEST_ID.fullmatch(word.text) for word in words):
        words = [inner for word in words for inner in split_words(word.text)]
    first_word = words[0].text.lower() if words else ""
    if first_word.lstrip("-" + DASHES).rstrip(".") in ("help", "h", "?"):
        return Command("help")
    verb = _VERBS.get(first_word.rstrip(".:!"))

    values: dict[str, list[str]] = {}
    tests = []
    for name, text in _pair_options_with_values(words[1:] if verb else words):
        if name == "help":
            return Command("help")
        if name:
            values.setdefault(name, []).append(text)
        elif verb == "check" and _looks_like_point(text):
            values.setdefault("at", []).append(text)
        elif text not in _FILLER_WORDS:
            tests.append(_parse_test_id(text))
    if len(tests) > 1:
        raise InputError("Give one pytest id. To bisect several tests of a file, name the file or their class.")
    at = tuple(dict.fromkeys(parse_point_value("at", text) for text in values.pop("at", ())))
    command = Command(verb or "run", _parse_options(values), at, tests[0] if tests else None)
    _check_arguments_suit_verb(command)
    return command


def _looks_like_point(text: str) -> bool:
    return ".py" not in text and bool(re.match(r"v?\d|nightly|latest|rc$", text))


def _pair_options_with_values(words: list[Word]) -> Iterator[tuple[str | None, str]]:
    """Yield (keyword, value as written) for each option, and (None, word) for each positional word."""
    remaining = deque(words)
    while remaining:
        word = remaining.popleft()
        if not word.quoted and word.text in _END_OF_OPTIONS:
            yield from (("args", argument.text) for argument in remaining)
            return
        if remaining and remaining[0] == Word("=", quoted=False):  # This is `good = 2.7`.
            word = Word(word.text + remaining.popleft().text, word.quoted)
        option = None if word.quoted else _FLAG.fullmatch(word.text) or _KEY_VALUE.fullmatch(word.text)
        if not option:
            yield None, word.text
        elif option["name"].lstrip("-" + DASHES) in ("help", "h"):
            yield "help", ""
            return
        else:
            yield _take_option(option["name"], option["value"], remaining)


def _take_option(written: str, attached: str | None, remaining: deque[Word]) -> tuple[str, str]:
    """Return an option's keyword and value. The value is `attached` after an `=`, or is taken from `remaining`."""
    name, negated = parse_option_name(written)
    if negated:
        if attached is not None:
            raise InputError(f"{quote(written, 60)} takes no value.")
        return name, "False"
    if is_switch(name):
        if remaining and (attached == "" or remaining[0].text.lower() in ("true", "false")):
            return name, remaining.popleft().text
        return name, attached or "True"
    if attached:
        return name, attached
    if remaining and (remaining[0].quoted or name == "args" or not _FLAG.fullmatch(remaining[0].text)):
        return name, remaining.popleft().text
    raise InputError(f"{flag_markdown(name)} needs a value.")


def _parse_options(values: Mapping[str, list[str]]) -> dict[str, object]:
    options: dict[str, object] = {}
    for name, texts in values.items():
        if SPECS[name].repeats:
            options[name] = tuple(parse_value(name, text) for text in texts)
        elif len(set(texts)) > 1:
            raise InputError(f"{flag_markdown(name)} is given twice, with different values.")
        else:
            options[name] = parse_value(name, texts[0])
    bug_flags = [flag_markdown(name) for name in BUG_KINDS if options.get(name)]
    if len(bug_flags) > 1:
        raise InputError(f"{bug_flags[0]} and {bug_flags[1]} both define the bug: give one.")
    return options


def _parse_test_id(text: str) -> str:
    """A positional word must be a pytest id. For any other word, the error suggests what was meant."""
    match = _TEST_ID.fullmatch(text)
    if match and (match["test"] or not match["parameters"]):
        return text.removeprefix("./")
    if ".py" in text or "::" in text:
        raise InputError(
            f"{quote(text, 100)} is not a pytest id inside this repository, such as `test/test_x.py::test_y`."
        )
    if similar := difflib.get_close_matches(text[:40].lower(), [*_VERBS, "good", "bad"], n=1, cutoff=0.7):
        suggestion = similar[0] if similar[0] in _VERBS else f"--{similar[0]} POINT"
        hint = f"Did you mean `/bisect {suggestion}`?"
    elif re.match(r"v?\d", text):
        hint = "Say which end it is, with `--good` or `--bad`."
    else:
        hint = "Put remarks on another line, and a value with spaces in quotes. `/bisect help` lists the commands."
    raise InputError(f"The command does not take {quote(text, 100)}. {hint}")


def _check_arguments_suit_verb(command: Command) -> None:
    if command.at and command.verb != "check":
        raise InputError("`--at` belongs to `/bisect check`. A search takes `--good` and `--bad`.")
    if command.verb == "check" and (ends := sorted({"good", "bad"} & command.options.keys())):
        raise InputError(f"`/bisect check` takes `--at POINT`, not {flag_markdown(ends[0])}.")
    if command.verb == "unwatch" and (command.options or command.test):
        raise InputError("`/bisect unwatch` takes nothing more.")
    if command.verb == "watch" and command.test:
        raise InputError("`/bisect watch` takes the issue's script, not a pytest id.")
