"""What a failure is, and when two failures are the same one."""

import contextlib
import re
import signal
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from bisectbot.probe.run import SCRIPT, Frame, Raised, Run
from bisectbot.words import plain, shorten

Kind = Literal["exception", "exit", "signal", "hang", "memory", "log"]

_VOLATILE = (
    (r"(?<![\w.])(?:/[\w.@+=-]+(?: [\w.@+=-]+(?=/))*){2,}/?", "PATH"),
    (r"\b0x[0-9a-fA-F]+\b|\b(?=[a-z]*\d)[0-9a-z]{24,}\b|\b(?=[a-f]*\d)[0-9a-f]{7,}\b", "N"),
    (r"\btmp\w{8}\b", "TMP"),
    (r"(?<![A-Za-z\d])[-+]?\d+(?:\.\d+)*(?:e[-+]?\d+|(?:\.dev|a|b|rc|\.post)\d+)?(?:\+[\w.]+)?", "N"),
    (r"N(?:, ?N)+", "N"),
)
# Advice that dynamo and CUDA append to every message, and that would make any two look alike.
_BOILERPLATE = re.compile(
    r"\n\s*(from user code:|Set TORCH|You can suppress|CUDA kernel errors might|Search for `cuda"
    r"|Exception raised from|While executing|For more details).*",
    re.DOTALL,
)
_ASSERTING = ("torch/testing/", "numpy/testing/", "unittest/")
_ABOUT_A_NAME = ("ImportError", "ModuleNotFoundError", "AttributeError", "NameError", "KeyError", "TypeError")


@dataclass(frozen=True)
class Cause:
    type: str
    message: str
    """With its volatile parts removed."""
    site: Frame | None
    """The innermost frame that is more than a relay."""
    deliberate: bool
    """It came from a check, not from a stumble."""


@dataclass(frozen=True)
class Signature:
    kind: Kind
    summary: str
    """One line for people."""
    code: int = 0
    """The signal's number or the exit status."""
    causes: tuple[Cause, ...] = ()
    """Wrappers first, the root cause last."""
    script_line: int | None = None
    wrapper: str | None = None

    @property
    def where(self) -> str | None:
        site = self.causes[-1].site if self.causes else None
        return f"{site.file.removeprefix(SCRIPT + '/')}:{site.line} in {site.function}" if site else None


def signature_of(run: Run) -> Signature | None:
    """None for a run that ended well."""
    if run.clean:
        return None
    if run.stopped == "time":
        return Signature("hang", f"no exit after {run.seconds:.0f} s")
    if run.status is None:
        return Signature("memory", "grew past the memory limit")
    if run.status < 0:
        return _killed(-run.status, run.tail)
    chain = _unwrapped(run.chain)
    if not chain:
        return Signature("exit", f"exit status {run.status}", run.status)
    root, causes = chain[-1], tuple(map(_cause, chain))
    first_line = next((line for line in root.message.split("\n") if line.strip()), "")
    if root.type == "SystemExit":
        summary = f"exit status {run.status}" + (f": {first_line}" if first_line else "")
        return Signature("exit", shorten(summary, 300), run.status, causes, _script_line(root))
    summary = f"{root.type}: {_without_folders(first_line)}" if first_line else root.type
    wrapper = chain[0].type if chain[0].type != root.type else None
    return Signature("exception", shorten(summary, 300), 0, causes, _script_line(chain[0]), wrapper)


def same_failure(one: Signature, other: Signature) -> bool:
    if (one.kind, one.code) != (other.kind, other.code):
        return False
    if not one.causes or not other.causes:
        return True
    same_line = one.script_line == other.script_line
    # Wrappers come and go between versions, so either root may be found anywhere in the other's chain.
    return _same_cause(one.causes[-1], other.causes[-1], same_line) or any(
        root == wrapper and root.message
        for root, wrappers in ((one.causes[-1], other.causes), (other.causes[-1], one.causes))
        for wrapper in wrappers
    )


def _killed(number: int, tail: str) -> Signature:
    name = f"signal {number}"
    with contextlib.suppress(ValueError):
        name = signal.Signals(number).name
    if number == signal.SIGABRT and (said := re.findall(r"what\(\):\s*(.+)", tail)):
        cause = Cause(name, _steady(said[-1]), None, deliberate=False)
        return Signature("signal", shorten(f"killed by {name}: {said[-1]}", 300), number, (cause,))
    return Signature("signal", f"killed by {name}", number)


def _unwrapped(chain: tuple[Raised, ...]) -> list[Raised]:
    kept = list(chain[:1])
    for inner in chain[1:]:
        # One that was merely being handled counts only if the outer one repeats it.
        repeated = (inner.message.strip()[:200] or inner.type) in kept[-1].message
        if inner.implicit and not repeated:
            break
        kept.append(inner)
    return kept[1:] if len(kept) > 1 and kept[0].type == "SystemExit" else kept


def _cause(raised: Raised) -> Cause:
    frames = list(raised.frames)
    deliberate = raised.type == "SystemExit" or bool(frames and frames[-1].code.startswith(("raise", "assert ")))
    while len(frames) > 1 and (frames[-1].relays or frames[-1].file.startswith(_ASSERTING)):
        dropped = frames.pop()
        deliberate = deliberate or raised.type == "AssertionError"
        # A relay's caller may be any expression; only an assertion helper makes it a check.
        deliberate = deliberate and (dropped.file.startswith(_ASSERTING) or not raised.message)
    return Cause(raised.type, _steady(raised.message), frames[-1] if frames else None, deliberate)


def _script_line(raised: Raised) -> int | None:
    """The script's line from which the library was entered."""
    line = None
    for frame in raised.frames:
        if not frame.in_script:
            break
        line = frame.line
    return line


def _without_folders(text: str) -> str:
    return re.sub(r"/[^(\n'\"]*?/(?:site|dist)-packages/", "", text)


def _steady(message: str) -> str:
    text = _BOILERPLATE.sub("", plain(message)[:2000])
    for pattern, token in _VOLATILE:
        text = re.sub(pattern, token, text)
    return " ".join(text.split())[:600]


def _same_cause(one: Cause, other: Cause, same_script_line: bool) -> bool:
    if one.type != other.type:
        return False
    here, there = one.site, other.site
    if here is None or there is None:
        return _likeness(one.message, other.message) >= 0.85
    if here.in_script and there.in_script and (here.file, here.line) != (there.file, there.line):
        return False
    same_function = here.function == there.function and (here.file == there.file or here.function != "<module>")
    same_code = bool(here.code) and here.code == there.code
    if one.message and one.message == other.message:
        # Code moves. A short message such as "list index out of range" is not enough to follow it by.
        return same_function or same_code or (same_script_line and len(one.message.split()) > 5)
    if not same_script_line or not same_function:
        return False
    if one.deliberate and other.deliberate:
        if same_code and (here.guard == there.guard or one.message):
            return True
        if here.guard and here.guard == there.guard:
            return True
        if not one.message and not other.message:
            return bool(here.guard) and _likeness(here.guard, there.guard) >= 0.8
        both_guarded = bool(here.guard and there.guard)
        return _likeness(one.message, other.message) >= (0.85 if both_guarded else 0.7)
    if not one.message and not other.message:
        return same_code or (not here.code and here.line == there.line)
    if one.type in _ABOUT_A_NAME and _names(one.message) != _names(other.message):
        return False
    return _likeness(one.message, other.message) >= 0.85 and _symbols(one.message) == _symbols(other.message)


def _likeness(one: str, other: str) -> float:
    """The share of words in common. A message that only gained a sentence is wholly alike."""
    words, others = sorted((re.findall(r"\w+", one), re.findall(r"\w+", other)), key=len)
    if len(words) >= 4 and others[: len(words)] == words:
        return 1.0
    return SequenceMatcher(None, words, others, autojunk=False).ratio()


def _names(message: str) -> list[str]:
    return re.findall(r"'([^' ]+)'", message)[:2]


def _symbols(message: str) -> list[str]:
    return re.findall(r"\b_Z\w+|\baten(?:\.|::)\w+", message)[:1]
