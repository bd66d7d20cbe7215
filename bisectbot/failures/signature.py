"""Reduces a failed run to its signature: what identifies the failure, without what varies from run to run."""

import re
import signal
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from bisectbot.failures.run import SCRIPT, Frame, Raised, Run
from bisectbot.text import plain, shorten

PLACEHOLDERS = ("PATH", "TMP", "N")  # `normalize_message` puts these in place of the parts that vary.
_ADDRESSES = (
    (re.compile(r"(?<![\w.])(?:/[\w.@+=-]+(?: [\w.@+=-]+(?=/))*){2,}/?"), "PATH"),
    # Memory addresses and hashes.
    (re.compile(r"\b0x[0-9a-fA-F]+\b|\b(?=[a-z]*\d)[0-9a-z]{24,}\b|\b(?=[a-f]*\d)[0-9a-f]{7,}\b"), "N"),
    (re.compile(r"\btmp\w{8}\b"), "TMP"),
)
_NUMBERS = (
    # Names that Inductor numbers, such as `arg0_1`. Symbolic sizes stay, because `u8` and `s32` may be data types.
    (re.compile(r"\b(buf|op|arg)\d+(?![^\W_])"), r"\1N"),
    # Numbers and versions. A digit inside a name, as in `conv1d`, stays.
    (re.compile(r"(?<![A-Za-z\d])[-+]?\d+(?:\.\d+)*(?:e[-+]?\d+|(?:\.dev|a|b|rc|\.post)\d+)?(?:\+[\w.]+)?"), "N"),
    # Shapes of any rank.
    (re.compile(r"N(?:, ?N)+"), "N"),
)
# Dynamo and CUDA append this advice to every message, which would make any two messages look alike.
_BOILERPLATE = re.compile(
    r"\n\s*(from user code:|Set TORCH|You can suppress|CUDA kernel errors might|Search for `cuda"
    r"|Exception raised from|While executing|For more details).*",
    re.DOTALL,
)
_ASSERTION_HELPERS = ("torch/testing/", "numpy/testing/", "unittest/", "_pytest/")
_LOG_NOISE = re.compile(r"(?i:warn)|^\[?[IW]\d{4}|^\[?INFO|^Skipping ")
# A warning or a traceback's frame, with the source that it quotes.
_QUOTED_SOURCE = re.compile(r'^(?:.*:\d+: \w*Warning: .*\n(?:  \S.*\n)?|\s+File ".*\n(?:    .*\n)*)', re.MULTILINE)
_NAMES_AN_EXCEPTION = re.compile(r"\b[A-Z]\w*(?:Error|Exception)[:(]")
_SOUNDS_LIKE_AN_ERROR = re.compile(r"error|exception|fail|mismatch|differ|wrong|\bbad\b", re.IGNORECASE)
_WORDS_OF_A_VERDICT = 3
_VERSION = re.compile(r"\b\d+\.\d+\.\d[\w.+]*")
_DECIMAL = re.compile(r"(?<![\w.])\d+\.\d+(?:e[-+]?\d+)?\b(?!\.\d)")
_SITE_PACKAGES = re.compile(r"/[^(\n'\"]*?/(?:site|dist)-packages/")
_HEAP_CORRUPTION = re.compile(r"free\(\)|malloc|double free|corrupted|munmap_chunk")


@dataclass(frozen=True)
class Cause:
    """One exception of a chain, in the form in which it is compared."""

    type: str
    message: str  # The result of `normalize_message`.
    site: Frame | None  # The innermost frame outside helpers that only raise on behalf of their caller.
    deliberate: bool  # A `raise` or an `assert` raised it, as opposed to an accident such as `rows[5]`.


@dataclass(frozen=True)
class Signature:
    kind: Literal["exception", "exit", "signal", "hang", "memory"]
    summary: str  # The error line that reports show, and that a sweep stores.
    code: int = 0  # The signal's number or the exit status.
    causes: tuple[Cause, ...] = ()  # Wrappers come first, and the root cause last.
    script_path: frozenset[tuple[str, int]] = frozenset()  # Each file and line of the script that led to it.
    wrapper: str | None = None  # The type of the outermost exception, if it differs from the root cause's.
    last_output: tuple[str, ...] = ()  # The errors printed before an exit, an abort or the script's check, normalized.
    handled: Cause | None = None  # The exception in whose `except` block the root cause was raised.
    stack: tuple[Frame, ...] = ()  # For a hang, the frames that did not move.
    message: str = ""  # In full, and with its numbers.

    @property
    def where(self) -> str | None:
        site = self.causes[-1].site if self.causes else None
        return f"{site.file.removeprefix(SCRIPT + '/')}:{site.line} in {site.function}" if site else None

    @property
    def words(self) -> frozenset[str]:
        causes = (*self.causes[-1:], *filter(None, [self.handled]))
        return frozenset(re.findall(r"\w+", " ".join([*(cause.message for cause in causes), *self.last_output])))

    def without_wording(self) -> "Signature":
        causes = tuple(replace(cause, message="") for cause in self.causes)
        return replace(self, causes=causes, handled=self.handled and replace(self.handled, message=""), last_output=())


def signature_of(run: Run) -> Signature | None:
    """None for a run that succeeded."""
    if run.clean:
        return None
    if run.stopped == "time":
        return _hang_signature(run)
    if run.status is None:
        return Signature("memory", "grew past the memory limit")
    if run.status < 0:
        return _signal_signature(-run.status, run.tail)
    chain = _relevant_chain(run.chain)
    causes, path = tuple(map(_cause, chain)), _script_path(chain[0].frames if chain else ())
    if not chain or chain[-1].type == "SystemExit":
        own_message = chain[-1].message if chain else ""
        lines = _last_error_lines(run.tail)
        if own_message:
            lines = [*(line for line in lines if line not in own_message), own_message]
        summary = _summary(f"exit status {run.status}", " / ".join(lines[-2:]))
        printed = tuple(map(normalize_message, lines))
        return Signature("exit", summary, run.status, causes, path, last_output=printed, message="\n".join(lines))
    outermost, root = chain[0], chain[-1]
    first_line = next((line for line in root.message.split("\n") if line.strip()), "")
    summary = _summary(root.type, _SITE_PACKAGES.sub("", first_line[:1000]))
    wrapper = outermost.type if outermost.type != root.type else None
    was_handling = run.chain[run.chain.index(root) + 1 :]
    handled = _cause(was_handling[-1]) if was_handling and causes[-1].deliberate else None
    is_own_check = len(run.chain) == 1 and causes[0].deliberate and causes[0].site and causes[0].site.in_script
    printed = _exception_printed_last(run.tail) if is_own_check else ()
    message = f"{root.type}: {root.message}"
    return Signature("exception", summary, 0, causes, path, wrapper, printed, handled, message=message)


def normalize_message(message: str) -> str:
    """Replace what varies between runs. `size [3, 4] in /tmp/a.py` becomes `size [N] in PATH`."""
    return _replace_all(message, (*_ADDRESSES, *_NUMBERS))


def without_addresses(message: str) -> str:
    """Replace only what differs between any two builds, even if the code is the same."""
    return _replace_all(message, (*_ADDRESSES, (_VERSION, "N")))


def without_noise(message: str) -> str:
    """Also round decimals to two digits, since a kernel's error moves a little with every build."""
    return without_addresses(_DECIMAL.sub(lambda number: f"{float(number[0]):.2g}", message[:2000]))


def _replace_all(message: str, replacements: Iterable[tuple[re.Pattern[str], str]]) -> str:
    text = _BOILERPLATE.sub("", plain(message)[:2000])
    for pattern, placeholder in replacements:
        text = pattern.sub(placeholder, text)
    return " ".join(text.split())[:600]


def _hang_signature(run: Run) -> Signature:
    stack = run.chain[0].frames if run.chain else ()
    causes = (Cause("hang", "", stack[-1], deliberate=False),) if stack else ()
    return Signature("hang", f"no exit after {run.seconds:.0f} s", 0, causes, _script_path(stack), stack=stack)


def _summary(kind: str, message: str) -> str:
    return shorten(f"{kind}: {message}" if message else kind, 300)


def _signal_signature(number: int, output: str) -> Signature:
    name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
    script_lines = []
    if "Fatal Python error:" in output:
        output, _, dump = output.rpartition("Fatal Python error:")
        # In `Run.tail` the script's name has no folder. Other threads may be anywhere when the main one crashes.
        main_thread = next((thread for thread in dump.split("\n\n")[::-1] if " in <module>" in thread), "")
        script_lines = re.findall(r'File "([^/"<]+)", line (\d+) in', main_thread)
    message = (_last_error_lines(output) or [""])[-1] if number == signal.SIGABRT else ""
    path = frozenset((file, int(line)) for file, line in script_lines)
    printed = "heap corruption" if _HEAP_CORRUPTION.search(message) else normalize_message(message)
    summary = _summary(f"killed by {name}", message)
    return Signature("signal", summary, number, (), path, last_output=(printed,) if printed else (), message=name)


def _last_error_lines(output: str) -> list[str]:
    """The message of an uncaught C++ exception, or else the last line that is not a warning or a log line.

    A script often prints an error, and then only a verdict such as `FAIL`. So the line of that error comes first.
    """
    if cpp_errors := re.findall(r"what\(\):(.*)", output):
        return [cpp_errors[-1].strip()]
    *earlier, last = _last_lines(output) or [""]
    errors = [line for line in earlier if _SOUNDS_LIKE_AN_ERROR.search(line)]
    if not errors and _SOUNDS_LIKE_AN_ERROR.search(last) and len(last.split()) <= _WORDS_OF_A_VERDICT:
        errors = earlier[-1:]
    return list(filter(None, [*errors, last]))


def _exception_printed_last(output: str) -> tuple[str, ...]:
    """A script may catch an exception, print it, and then fail a check of its own."""
    before_traceback = output.rpartition("Traceback (most recent call last):")[0]
    return tuple(map(normalize_message, filter(_NAMES_AN_EXCEPTION.search, _last_lines(before_traceback))))[-1:]


def _last_lines(output: str) -> list[str]:
    """An indented line mostly continues a log line, so it counts only if it sounds like an error."""
    lines = [line for line in _QUOTED_SOURCE.sub("", f"{output}\n").split("\n") if not _LOG_NOISE.search(line)]
    return [line.strip() for line in lines if line[:1].strip() or _SOUNDS_LIKE_AN_ERROR.search(line)][-8:]


def _relevant_chain(chain: tuple[Raised, ...]) -> list[Raised]:
    """Drop the exceptions that are not part of the failure, and a `SystemExit` that only wraps it."""
    relevant = list(chain[:1])
    for inner in chain[1:]:
        # An exception that was merely being handled counts only if the outer one quotes it.
        quoted = (inner.message.strip()[:200] or inner.type) in relevant[-1].message
        if inner.implicit and not quoted:
            break
        relevant.append(inner)
    return relevant[1:] if len(relevant) > 1 and relevant[0].type == "SystemExit" else relevant


def _cause(raised: Raised) -> Cause:
    frames = list(raised.frames)
    deliberate = raised.type == "SystemExit" or bool(frames and frames[-1].code.startswith(("raise", "assert ")))
    while len(frames) > 1 and (frames[-1].relays or frames[-1].file.startswith(_ASSERTION_HELPERS)):
        helper = frames.pop()
        deliberate = deliberate or raised.type == "AssertionError"
        # Any expression may call a helper that raises. Only a call of an assertion helper is a deliberate check.
        deliberate = deliberate and (helper.file.startswith(_ASSERTION_HELPERS) or not raised.message)
    return Cause(raised.type, normalize_message(raised.message), frames[-1] if frames else None, deliberate)


def _script_path(frames: Iterable[Frame]) -> frozenset[tuple[str, int]]:
    return frozenset((frame.file, frame.line) for frame in frames if frame.in_script)
