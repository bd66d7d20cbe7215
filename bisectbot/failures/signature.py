"""What a failure is, without what varies from run to run."""

import contextlib
import re
import signal
from dataclasses import dataclass
from typing import Literal

from bisectbot.failures.run import SCRIPT, Frame, Raised, Run
from bisectbot.text import plain, shorten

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
_ASSERTING = ("torch/testing/", "numpy/testing/", "unittest/", "_pytest/")
_CHATTER = re.compile(r"(?i:warn)|^\s|^\[?[IW]\d{4}|^\[?INFO|^Skipping ")
_HEAP = re.compile(r"free\(\)|malloc|double free|corrupted|munmap_chunk")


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
    last_words: str = ""
    """For an exit or an abort, what it printed last, without the volatile parts."""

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
        return _killed(-run.status, run)
    chain = _unwrapped(run.chain)
    if not chain or chain[-1].type == "SystemExit":
        said = (chain and chain[-1].message) or _last_words(run.tail)
        summary = shorten(f"exit status {run.status}: {said}" if said else f"exit status {run.status}", 300)
        causes, line = tuple(map(_cause, chain)), _script_line(chain[-1]) if chain else None
        return Signature("exit", summary, run.status, causes, line, last_words=_steady(said))
    root, causes = chain[-1], tuple(map(_cause, chain))
    first_line = next((line for line in root.message.split("\n") if line.strip()), "")
    summary = f"{root.type}: {_without_folders(first_line[:1000])}" if first_line else root.type
    wrapper = chain[0].type if chain[0].type != root.type else None
    return Signature("exception", shorten(summary, 300), 0, causes, _script_line(chain[0]), wrapper)


def _killed(number: int, run: Run) -> Signature:
    name = f"signal {number}"
    with contextlib.suppress(ValueError):
        name = signal.Signals(number).name
    before, dumped, dump = run.tail.rpartition("Fatal Python error:")
    # faulthandler lists the innermost frame first, and the tail gives the script's name without a folder.
    lines = re.findall(r'File "[^/"<]+", line (\d+) in <module>', dump) if dumped else []
    said = _last_words(before if dumped else run.tail) if number == signal.SIGABRT else ""
    summary = shorten(f"killed by {name}: {said}" if said else f"killed by {name}", 300)
    words = "heap corruption" if _HEAP.search(said) else _steady(said)
    return Signature("signal", summary, number, (), int(lines[-1]) if lines else None, last_words=words)


def _last_words(output: str) -> str:
    """The last thing printed that is not a warning. It is all there is to go by when no exception is."""
    lines = [line for line in output.split("\n") if line.strip()]
    if said := [line for line in lines if "what():" in line]:
        return said[-1].partition("what():")[2].strip()
    return next((line for line in reversed(lines[-5:]) if not _CHATTER.search(line)), "")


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
        if frame.in_script:
            line = frame.line
        elif line is not None:
            break
    return line


def _without_folders(text: str) -> str:
    return re.sub(r"/[^(\n'\"]*?/(?:site|dist)-packages/", "", text)


def _steady(message: str) -> str:
    text = _BOILERPLATE.sub("", plain(message)[:2000])
    for pattern, token in _VOLATILE:
        text = re.sub(pattern, token, text)
    return " ".join(text.split())[:600]
