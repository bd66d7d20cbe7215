"""The `/bisect` command in a comment."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from bisectbot.bot.arguments import DASHES, Word, checked, is_switch, option_named, spelled, split_words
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
| `--with REQ` | Also install this. `--with torch==2.8.0` holds torch still. |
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

_VERBS: Mapping[str, Verb] = {"run": "run", "check": "check", "help": "help", "watch": "watch", "unwatch": "unwatch"}
_LONGEST = 2000
_INVISIBLE = dict.fromkeys((0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF))
_START = re.compile(r"[ \t\u00a0]*+/bisect(?:[:.!,]?(?=\s|$))", re.IGNORECASE)
_FLAG = re.compile(rf"([-{DASHES}]{{1,2}}[A-Za-z][-\w{DASHES}]*+)(?:=(.*))?")
_PAIR = re.compile(rf"([A-Za-z][-\w{DASHES}]*+)(?:=(.*)|:)")
_GOES_ON = re.compile(rf"\s*+(?:(?:--|[{DASHES}]-?)[a-z]|(?:good|bad) ?[=:])", re.IGNORECASE)
_TEST = re.compile(r"(?:\./)?((?:\w[\w.+-]*/)*\w[\w.+-]*\.py)((?:::\w+)*)(\[.*\])?")


@dataclass(frozen=True)
class Command:
    verb: Verb
    options: Mapping[str, object] = field(default_factory=dict)
    """Keyword arguments for `bisect()`: text, switches, and tuples of text."""
    at: tuple[str, ...] = ()
    test: str | None = None
    """A pytest id, whose path stays inside the repository."""


def read_command(body: str) -> Command | None:
    """None if the comment holds no command. An `InputError` is worded for the commenter, in Markdown."""
    lines = re.split(r"\r\r\n|\r\n?|\n", body.translate(_INVISIBLE))
    starts = [number for number, line in enumerate(lines) if _START.match(line)]
    spoken = unquoted_lines(lines, starts) if starts else []
    if not spoken:
        return None
    text = _command_text(lines, spoken[0])
    if any(_command_text(lines, number).split() != text.split() for number in spoken[1:]):
        raise InputError("This comment holds more than one command. Give each in a comment of its own.")
    if not all(letter.isprintable() or letter.isspace() for letter in text):
        raise InputError(f"The command holds a character that cannot be shown: {quote(ascii(text))}.")
    return _interpret(split_words(text))


def _command_text(lines: list[str], first: int) -> str:
    """What follows `/bisect`, with the next lines if they plainly go on from it."""
    text = _START.sub("", lines[first], count=1).rstrip()
    for number in range(first + 1, len(lines)):
        if len(text) > _LONGEST or not (text.endswith(" \\") or _GOES_ON.match(lines[number])):
            break
        text = (text.removesuffix(" \\") + " " + lines[number]).rstrip()
    if len(text) > _LONGEST:
        raise InputError(f"The command is over {_LONGEST} characters long. Put a script below it, in a code fence.")
    return text


def _interpret(words: list[Word]) -> Command:
    if all(word.quoted and not _TEST.fullmatch(word.text) for word in words):
        words = [inner for word in words for inner in split_words(word.text)]  # /bisect `--good 2.7.0 --bad 2.8.0`
    if words and words[0].text.lower().lstrip("-" + DASHES).rstrip(".") in ("help", "h", "?"):
        return Command("help")
    verb = _VERBS.get(words[0].text.lower().rstrip(".:!")) if words else None
    given: dict[str, list[str]] = {}
    tests = []
    for name, text in _settings(words[bool(verb) :]):
        if name == "help":
            return Command("help")
        if name:
            given.setdefault(name, []).append(text)
        elif verb == "check" and ".py" not in text and re.match(r"v?\d|nightly|latest|rc$", text):
            given.setdefault("at", []).append(text)
        elif text not in ("pytest", "and", "please"):
            tests.append(_test_id(text))
    if len(tests) > 1:
        raise InputError("Give one pytest id. To bisect several tests of a file, name the file or their class.")
    at = tuple(dict.fromkeys(str(checked("at", text)) for text in given.pop("at", ())))
    command = Command(verb or "run", _options(given), at, tests[0] if tests else None)
    _check_fit(command)
    return command


def _settings(words: list[Word]) -> Iterator[tuple[str | None, str]]:
    """Each option with its value as written, and each other word with None."""
    pending = words[::-1]
    while pending:
        word = pending.pop()
        if not word.quoted and word.text in ("--", "\u2014", "\u2013"):
            yield from (("args", rest.text) for rest in reversed(pending))
            return
        if pending and pending[-1] == Word("=", False):
            word = Word(word.text + pending.pop().text, word.quoted)
        if word.quoted or not (match := _FLAG.fullmatch(word.text) or _PAIR.fullmatch(word.text)):
            yield None, word.text
            continue
        if match[1].lstrip("-" + DASHES) in ("help", "h"):
            yield "help", ""
            return
        name, negated = option_named(match[1])
        if negated and match[2] is not None:
            raise InputError(f"{quote(match[1], 60)} takes no value.")
        if is_switch(name):
            spaced = pending and (match[2] == "" or pending[-1].text.lower() in ("true", "false")) and not negated
            yield name, pending.pop().text if spaced else match[2] or str(not negated)
        elif match[2]:
            yield name, match[2]
        elif pending and (pending[-1].quoted or name == "args" or not _FLAG.fullmatch(pending[-1].text)):
            yield name, pending.pop().text
        else:
            raise InputError(f"{spelled(name)} needs a value.")


def _options(given: Mapping[str, list[str]]) -> dict[str, object]:
    options: dict[str, object] = {}
    for name, texts in given.items():
        if not SPECS[name].repeats and len({*texts}) > 1:
            raise InputError(f"{spelled(name)} is given twice, with different values.")
        options[name] = tuple(checked(name, text) for text in texts) if SPECS[name].repeats else checked(name, texts[0])
    if len(kinds := [name for name in BUG_KINDS if options.get(name)]) > 1:
        raise InputError(f"{spelled(kinds[0])} and {spelled(kinds[1])} both define the bug: give one.")
    return options


def _test_id(text: str) -> str:
    if (match := _TEST.fullmatch(text)) and (match[2] or not match[3]):
        return text.removeprefix("./")
    if ".py" in text or "::" in text:
        raise InputError(
            f"{quote(text, 100)} is not a pytest id inside this repository. One reads `test/test_x.py::test_y`."
        )
    if close := difflib.get_close_matches(text[:40].lower(), [*_VERBS, "good", "bad"], n=1, cutoff=0.7):
        hint = f"Did you mean `/bisect {close[0] if close[0] in _VERBS else f'--{close[0]} POINT'}`?"
    elif re.match(r"v?\d", text):
        hint = "Say which end it is, with `--good` or `--bad`."
    else:
        hint = "Put remarks on another line, and a value with spaces in quotes. `/bisect help` lists the commands."
    raise InputError(f"The command does not take {quote(text, 100)}. {hint}")


def _check_fit(command: Command) -> None:
    if command.at and command.verb != "check":
        raise InputError("`--at` belongs to `/bisect check`. A search takes `--good` and `--bad`.")
    if command.verb == "check" and (ends := sorted({"good", "bad"} & command.options.keys())):
        raise InputError(f"`/bisect check` takes `--at POINT`, not {spelled(ends[0])}.")
    if command.verb == "unwatch" and (command.options or command.test):
        raise InputError("`/bisect unwatch` takes nothing more.")
    if command.verb == "watch" and command.test:
        raise InputError("`/bisect watch` takes the issue's script, not a pytest id.")
