"""The failure that an issue shows, and whether a reproduced failure is that one."""

import re
from collections import deque
from dataclasses import dataclass
from difflib import SequenceMatcher

from bisectbot.report.result import Failure
from bisectbot.text import shorten

_MARGIN = r"(?:\[\w{1,12}+\]: ?|\([\w ]{1,30}+=\d++\) |E {3,}+|[\w-]{1,40}+ ++\| )?(?:\d{4}-\d\d-\d\dT\S++ )?[ \t|]*+"
_KNOWN = "Unsupported|BackendCompilerFailed|Exception|GuardOnDataDependentSymNode|KeyboardInterrupt|StopIteration"
_TYPE = rf"(?:\w++\.)*+(?P<type>[A-Z]\w{{0,80}}(?:Error|Exception)|{_KNOWN})|(?:\w++\.)++(?P<dotted>[A-Z]\w++)(?=: )"
_EVENT = re.compile(
    rf"^{_MARGIN}(?:"
    r"(?P<start>Traceback \(most recent call last\)|\w++ {3,}+Traceback )"
    r'|File "(?P<file>[^"\n]++)", line \d++, in (?P<function>[\w<>]++)'
    r"|(?:File )?\[?(?P<cell_file>[^\s:\]]++)(?::\d++)?(?:\]\(\S++)?[,:]? in (?P<cell_function>[\w<>.]++)(?:\(|$)"
    rf"|(?:{_TYPE})(?::[ \t]*+(?P<message>[^\n]*+)|[ \t]*+$)"
    r"|(?:[^\n]{0,60}?[ :])?"
    r"(?P<signal>[Ss]egmentation fault|Aborted|Floating point exception|Bus error|Illegal instruction)"
    r"(?: ++\(core dumped\)|:? ?\d*+$| {2,}+\S))",
    re.MULTILINE,
)
_IN_TICKS = re.compile(r"`([\w.]{0,80}(?:Error|Exception): [^`\n]{1,400}+)`")
_SIGNALS = {"seg": "SIGSEGV", "abo": "SIGABRT", "flo": "SIGFPE", "bus": "SIGBUS", "ill": "SIGILL"}
_VOLATILE = re.compile(r"(?:[A-Z]:)?(?:[/\\][\w.@+-]++){2,}+|\b0x[0-9a-f]++|(?<![A-Za-z\d])\d[\d.]*+")
_SUBJECT = re.compile(r"'[\w.]++'|\baten(?:\.|::)\w++|\b_Z\w++")
_INNERMOST = 3
_MOST = 40


@dataclass(frozen=True)
class Shown:
    """One exception, or a signal by its name."""

    type: str
    message: str = ""
    sites: tuple[tuple[str, str], ...] = ()
    """The file's own name and the function of its innermost frames, innermost last."""


@dataclass(frozen=True)
class Reported:
    errors: tuple[Shown, ...]
    """All that the issue shows, wrappers and causes alike."""

    @property
    def summary(self) -> str:
        last = self.errors[-1]
        return shorten(f"{last.type}: {last.message}" if last.message else last.type, 300)


def read_reported(text: str) -> Reported | None:
    """None also when all that is shown is a type, which would match any failure of that type."""
    errors: deque[Shown] = deque(maxlen=_MOST)
    frames: deque[tuple[str, str]] = deque(maxlen=_INNERMOST)
    for event in _EVENT.finditer(_IN_TICKS.sub(r"\n\1\n", text)):
        if event["start"]:
            frames.clear()
        elif file := event["file"] or event["cell_file"]:
            function = (event["function"] or event["cell_function"]).rpartition(".")[2]
            frames.append((re.split(r"[/\\]", file[-200:])[-1], function))
        elif event["signal"]:
            errors.append(Shown(_SIGNALS[event["signal"][:3].lower()]))
        elif (message := (event["message"] or "")[:400].strip()) or frames:
            errors.append(Shown(event["type"] or event["dotted"], message, tuple(frames)))
    return Reported(tuple(dict.fromkeys(errors))) if errors else None


def is_reported(reported: Reported, failure: Failure) -> bool:
    if killed := re.match(r"killed by (SIG\w+)", failure.summary):
        return any(one.type == killed[1] for one in reported.errors)
    if raised := re.fullmatch(r"(?:\w+\.)*([A-Za-z_]\w*)(?:: (.*))?", failure.summary):
        where = re.fullmatch(r"(?:.*/)?(.+):\d+ in (.+)", failure.where or "")
        met = Shown(raised[1], raised[2] or "", ((where[1], where[2]),) if where else ())
    elif printed := read_reported(failure.output):  # The bug was defined by a pattern, or by an exit status.
        met = printed.errors[-1]
    else:
        return False
    return any(_same(one, met) for one in reported.errors)


def _same(shown: Shown, met: Shown) -> bool:
    if shown.type != met.type:
        return False
    # The reporter's script had another name, so its frames can be compared by function alone.
    same_site = any(
        function == other and (function not in ("<module>", "forward", "__init__", "__call__") or file == its)
        for file, function in shown.sites
        for its, other in met.sites[-1:]
    )
    in_script = bool(shown.sites and met.sites) and shown.sites[-1][1] == met.sites[-1][1] == "<module>"
    if not shown.message or not met.message:
        return same_site or (in_script and shown.message == met.message) or shown.type.startswith("SIG")
    if any(one != other for one, other in zip(*map(_SUBJECT.findall, (shown.message, met.message)), strict=False)):
        return False
    short, long = sorted((_words(shown.message), _words(met.message)), key=len)
    trimmed = all(function == "<module>" for _, function in shown.sites)
    elsewhere = met.sites and not trimmed and not same_site and not in_script
    if len(short) <= 5 and elsewhere and not _SUBJECT.search(shown.message):
        return False  # "list index out of range" can come from anywhere.
    cut_short = len(short) > 5 and long[: len(short) - 1] == short[:-1]
    return short == long or cut_short or SequenceMatcher(None, short, long, autojunk=False).ratio() >= 0.9


def _words(message: str) -> list[str]:
    return re.findall(r"\w+", _VOLATILE.sub(" ", message))
