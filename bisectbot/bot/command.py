"""Parses a `/bisect` command, and checks the names and values of its options."""

import contextlib
import difflib
import re
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from re import _parser  # type: ignore[attr-defined]

from bisectbot.bot.find_command import DASHES, Word, find_command, split_words
from bisectbot.builds.points import parse_point
from bisectbot.errors import InputError
from bisectbot.options import SPECS, dashed, requirement
from bisectbot.options.table import BUG_KINDS
from bisectbot.system.pythons import PYTHON_VERSION
from bisectbot.text import quote

HELP = r"""Write one of these at the start of a line. You need write permission on this repository.

| Command | What it does |
|---|---|
| `/bisect` | Find the build, the package and the commit that broke this issue's script. |
| `/bisect test/test_x.py::test_y` | The same for a test on the default branch. |
| `/bisect check` | Say whether it reproduces on the newest release and nightly, or at each `--at POINT`. |
| `/bisect locate` | Find the compiler's stage, pass or op, and a workaround, on the bad build or `--at POINT`. |
| `/bisect verify #123` | Say whether that pull request fixes it. Under the pull request, leave out the number. |
| `/bisect watch`, `/bisect unwatch` | Add the script, as it stands now, to the scheduled sweep; take it out. |
| `/bisect help` | Show this. |

The script comes from your comment if that holds one, and otherwise from the issue. Options go on the command's line, as
`--good 2.7.0` or `good=2.7.0`. Put a value that holds spaces in quotes or backticks.

| Option | Meaning |
|---|---|
| `--good POINT`, `--bad POINT` | Builds that pass and fail. Default: from the issue, or searched for. |
| `--package NAME` | The package whose builds are searched. Default: from the imports. |
| `--with REQ` | Also install this. `--with torch==2.8.0` pins torch. |
| `--bad-with torch==2.8.0` | Pair only the bad point with this. Default: the reporter's versions. |
| `--python X.Y`, `--cuda cu128`, `--pypi-only` | Which builds to take. |
| `--env KEY=VALUE`, `--setup COMMAND`, `--gpus N`, `-- ARGS` | What the script needs. |
| `--allow-network` | Let the script use the network. Read it first. |
| `--timeout SECONDS` | For one run. |
| `--fail-on REGEX` | The bug is this text in the output. |
| `--prints LINE` | The bug is that the script prints this line. |
| `--diff-output` | The bug is the difference between what the two ends print. |
| `--metric REGEX` | The bug is a change in the number that group 1 captures, as in `'took ([\d.]+)'`. |
| `--any-failure` | Every failure is the bug. |
| `--steady` | Run each build once. |
| `--scan` | Run every build in range. |
| `--by-date` | Between two dates, let every package move. |
| `--locate` | After the search, also do what `/bisect locate` does. |
| `--no-commits` | Stop at builds. |

A point is a release (`2.7.0`), a date (`2025-07-06`), a nightly's version, a commit hash, `nightly`, `latest` or `rc`.
If `--bad` is older than `--good`, the search is for the fix.
"""

_HEADER_OPTIONS = [name for name, spec in SPECS.items() if spec.in_header and name != "cmd"]
COMMENT_OPTIONS = (*_HEADER_OPTIONS, "allow_network", "commits", "locate")  # All other options belong to the operator.
_VERBS = ("run", "check", "locate", "verify", "help", "watch", "unwatch")
_DASHES_TO_HYPHENS = str.maketrans(DASHES, "-" * len(DASHES))
# These match `--good` and `--good=2.7`, and `good=2.7` and `good:`.
_FLAG = re.compile(rf"(?P<name>[-{DASHES}]{{1,2}}[A-Za-z][-\w{DASHES}]*+)(?:=(?P<value>.*))?")
_KEY_VALUE = re.compile(rf"(?P<name>[A-Za-z][-\w{DASHES}]*+)(?:=(?P<value>.*)|:)")
_NUMBER = re.compile(r"(?:#|pr:)?([1-9]\d{0,8})[.,!]?", re.IGNORECASE)
_TEST_ID = re.compile(r"(?:\./)?(?:\w[\w.+-]*/)*\w[\w.+-]*\.py(?P<test>(?:::\w+)*)(?P<parameters>\[.*\])?")


@dataclass(frozen=True)
class Command:
    verb: str
    options: Mapping[str, object] = field(default_factory=dict)  # These are keyword arguments for `bisect()`.
    at: tuple[str, ...] = ()  # For `check` and `locate`.
    test: str | None = None  # A pytest id, whose path stays inside the repository.
    number: int | None = None  # For `verify`: the pull request, or under a pull request the issue.


def read_command(body: str) -> Command | None:
    """Return None if the comment holds no command. An `InputError` is worded for the commenter, in Markdown."""
    if (line := find_command(body)) is None:
        return None
    words = split_words(line)
    # People put all the options in backticks, as in: /bisect `--good 2.7.0 --bad 2.8.0`
    if all(word.quoted and not _TEST_ID.fullmatch(word.text) for word in words):
        words = [inner for word in words for inner in split_words(word.text)]
    first_word = words[0].text.lower() if words else ""
    if first_word.lstrip("-" + DASHES).rstrip(".") in ("help", "h", "?"):
        return Command("help")
    verb = words.pop(0).text.lower().rstrip(".:!") if first_word.rstrip(".:!") in _VERBS else "run"

    values: dict[str, list[str]] = defaultdict(list)
    tests, numbers = [], set()
    for name, text in _options_and_values(deque(words)):
        if name == "help":
            return Command("help")
        if name:
            values[name].append(text)
        elif verb in ("check", "locate") and ".py" not in text and re.match(r"v?\d|nightly|latest|rc$", text):
            values["at"].append(text)
        elif verb == "verify" and (number := _NUMBER.fullmatch(text)):
            numbers.add(int(number[1]))
        elif text not in ("pytest", "and", "please", "PR"):
            tests.append(_parse_test_id(text))
    if len(tests) > 1:
        raise InputError("Give one pytest id. To bisect several tests of a file, name the file or their class.")
    at = tuple(dict.fromkeys(_parse_point("at", text) for text in values.pop("at", ())))
    options = {name: _parse_values(name, texts) for name, texts in values.items()}

    bug_flags = [_flag(name) for name in BUG_KINDS if options.get(name)]
    if len(bug_flags) > 1:
        raise InputError(f"{bug_flags[0]} and {bug_flags[1]} both define the bug: give one.")
    if verb == "locate" and len(at) > 1:
        raise InputError("`/bisect locate` takes one point.")
    if at and verb not in ("check", "locate"):
        raise InputError("`--at` belongs to `/bisect check` and `/bisect locate`. A search takes `--good` and `--bad`.")
    if options.get("locate") and verb != "run":
        raise InputError("`--locate` belongs to a search. `/bisect locate` does that alone.")
    if verb in ("check", "locate") and (ends := {"good", "bad"} & options.keys()):
        raise InputError(f"`/bisect {verb}` takes `--at POINT`, not {_flag(min(ends))}.")
    if verb == "verify" and (ends := {"good", "bad", "bad_with", "scan", "by_date"} & options.keys()):
        raise InputError(f"`/bisect verify` compares a pull request with its base, and takes no {_flag(min(ends))}.")
    if len(numbers) > 1:
        raise InputError("`/bisect verify` takes one number.")
    if verb == "unwatch" and (options or tests):
        raise InputError("`/bisect unwatch` takes nothing more.")
    if verb == "watch" and tests:
        raise InputError("`/bisect watch` takes the issue's script, not a pytest id.")
    return Command(verb, options, at, tests[0] if tests else None, next(iter(numbers), None))


def _options_and_values(words: deque[Word]) -> Iterator[tuple[str | None, str]]:
    """Yield (keyword, value as written) for each option, and (None, word) for each positional word."""
    while words:
        text, quoted = words.popleft()
        if not quoted and text in ("--", "\u2014", "\u2013"):
            yield from (("args", argument.text) for argument in words)
            return
        if words and words[0] == Word("="):  # This is `good = 2.7`.
            text += words.popleft().text
        option = _FLAG.fullmatch(text) or _KEY_VALUE.fullmatch(text)
        yield _take_option(option["name"], option["value"], words) if option and not quoted else (None, text)


def _take_option(written: str, attached: str | None, words: deque[Word]) -> tuple[str, str]:
    """Return an option's keyword and value. The value is `attached` after an `=`, or is taken from `words`."""
    flag = written.translate(_DASHES_TO_HYPHENS).lstrip("-").lower().replace("_", "-")
    if flag in ("help", "h"):
        return "help", ""
    keywords = {dashed(name): name for name in (*SPECS, "json", "markdown", "issue", "state", "at")}
    name = keywords.get(flag) or keywords.get(flag.removeprefix("no-"))
    is_negated = flag not in keywords
    is_switch = any(name == switch for switch, spec in SPECS.items() if not spec.metavar)
    if name == "cmd":
        raise InputError("A comment may not set `--cmd`. Give a pytest id instead: `/bisect test/test_x.py::test_y`.")
    if name and name not in (*COMMENT_OPTIONS, "at"):
        raise InputError(f"A comment may not set {_flag(name)}: that is for whoever runs the bot.")
    if not name or (is_negated and not is_switch):
        similar = difflib.get_close_matches(flag[:40], [*map(dashed, COMMENT_OPTIONS), "at", "no-commits"], n=1)
        hint = f"Did you mean `--{similar[0]}`?" if similar else "`/bisect help` lists the options."
        raise InputError(f"There is no option {quote(written, 60)}. {hint}")
    if is_negated and attached is not None:
        raise InputError(f"{quote(written, 60)} takes no value.")
    if is_negated:
        return name, "False"
    if is_switch:
        has_value = words and (attached == "" or words[0].text.lower() in ("true", "false"))
        return name, words.popleft().text if has_value else attached or "True"
    if attached or (words and (words[0].quoted or name == "args" or not _FLAG.fullmatch(words[0].text))):
        return name, attached or words.popleft().text
    raise InputError(f"{_flag(name)} needs a value.")


def _parse_values(name: str, texts: list[str]) -> object:
    if SPECS[name].repeats:
        return tuple(_parse_value(name, text) for text in texts)
    if len(set(texts)) > 1:
        raise InputError(f"{_flag(name)} is given twice, with different values.")
    return _parse_point(name, texts[0]) if name in ("good", "bad") else _parse_value(name, texts[0])


def _parse_value(name: str, text: str) -> str | bool:
    """Check an option's value. A switch becomes a bool. Any other value stays text, to be stored and shown as typed."""
    try:
        with warnings.catch_warnings(action="ignore"):  # `re` warns about syntax whose meaning may change.
            _check_comment_restrictions(name, text)
            value = SPECS[name].parse(text)
    except (ValueError, RecursionError) as error:
        # The reason may repeat part of the value, so it is quoted unless it is harmless as Markdown.
        reason = str(error) if re.fullmatch(r"[a-zA-Z ,=-]+", str(error)) else f"is refused: {quote(str(error))}"
        raise InputError(f"{_flag(name)}: {quote(text, 100)} {reason}.") from None
    return value if isinstance(value, bool) else text


def _check_comment_restrictions(name: str, text: str) -> None:
    """Refuse values that the command line accepts but a comment may not give: paths, URLs and costly patterns."""
    if name == "python" and not PYTHON_VERSION.fullmatch(text):
        raise InputError(f"`--python`: {quote(text, 100)} must be a version such as 3.12. A comment may name no path.")
    if name == "with_" and (re.search(r"[/\\@]|\.(whl|zip|gz|tar|tgz|bz2|xz)\b", text) or requirement(text).url):
        raise ValueError("is a URL or a path, and a comment may only name a package")
    if name in ("fail_on", "metric"):
        if len(text) > 200:
            raise ValueError("is too long, so give a shorter part of the output")
        with contextlib.suppress(re.error, OverflowError):  # The option's own parser reports these.
            # A pattern that can match the empty string may take exponential time even on empty output.
            if _parser.parse(text).getwidth()[0] == 0:
                raise ValueError("must match at least one character")


def _parse_point(name: str, text: str) -> str:
    point = text.translate(_DASHES_TO_HYPHENS).strip().rstrip(",.;")
    try:
        parse_point(point)
    except (InputError, ValueError):
        raise InputError(
            f"{_flag(name)}: {quote(text, 100)} is not a point. Give a release (`2.7.0`), a date "
            "(`2025-07-06`), a nightly's version, a commit hash, `git:REF`, `pr:N`, `nightly`, `latest` or `rc`."
        ) from None
    return point


def _parse_test_id(text: str) -> str:
    """A positional word must be a pytest id. For any other word, the error suggests what was meant."""
    match = _TEST_ID.fullmatch(text)
    if match and (match["test"] or not match["parameters"]):
        return text.removeprefix("./")
    word = quote(text, 100)
    if ".py" in text or "::" in text:
        raise InputError(f"{word} is not a pytest id inside this repository, such as `test/test_x.py::test_y`.")
    if similar := difflib.get_close_matches(text[:40].lower(), [*_VERBS, "good", "bad"], n=1, cutoff=0.7):
        suggestion = similar[0] if similar[0] in _VERBS else f"--{similar[0]} POINT"
        hint = f"Did you mean `/bisect {suggestion}`?"
    elif re.match(r"v?\d", text):
        hint = "Say which end it is, with `--good` or `--bad`."
    else:
        hint = "Put remarks on another line, and a value with spaces in quotes. `/bisect help` lists the commands."
    raise InputError(f"The command does not take {word}. {hint}")


def _flag(name: str) -> str:
    return f"`--{dashed(name)}`"
