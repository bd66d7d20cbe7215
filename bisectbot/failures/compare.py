"""Decides whether two failures are the same. In doubt they are not, which widens a range but blames no wrong build.

`same_failure` compares the signatures of two runs. `same_error_line` compares failures of which only the error line
is known, such as a traceback pasted into an issue or a run in a sweep's state.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from bisectbot.failures.run import Frame
from bisectbot.failures.signature import PLACEHOLDERS, Cause, Signature, normalize_message

_ERRORS_ABOUT_A_NAME = ("ImportError", "ModuleNotFoundError", "AttributeError", "NameError", "KeyError", "TypeError")
_COMMON_FUNCTION_NAMES = ("<module>", "forward", "__init__", "__call__")
# A message of up to this many words, such as "list index out of range", can come from anywhere.
_GENERIC_MESSAGE_WORDS = 5
_SYMBOL = re.compile(r"\b_Z\w+|\baten(?:\.|::)\w+")  # A mangled C++ name or an ATen operator.
_NAME_OR_SYMBOL = re.compile(rf"'[\w.]++'|{_SYMBOL.pattern}")
_NOT_FINITE = re.compile(r"\b(?:nan|inf)\b", re.IGNORECASE)
# Many different hangs end in one of these.
_WAITING_MODULES = ("threading.py", "queue.py", "selectors.py", "subprocess.py", "concurrent/futures/_base.py")
_ANY_PATH = re.compile(r"(?:[A-Z]:)?(?:[/\\][\w.@+-]++){2,}+")


@dataclass(frozen=True)
class ErrorLine:
    """A failure that is known only by its `Type: message` line, and perhaps by a few frames."""

    type: str  # The exception's class or the signal's name. It is empty for other failures, such as a hang.
    message: str = ""
    frames: tuple[tuple[str, str], ...] = ()  # The base name of each file, and the function. The innermost is last.

    @staticmethod
    def parse(summary: str, where: str | None = None) -> "ErrorLine":
        """Read a failure that was stored as its `Signature.summary` and `Signature.where`."""
        if killed := re.match(r"killed by (SIG\w+)(?:: (.*))?", summary):
            return ErrorLine(killed[1], killed[2] or "")
        if raised := re.fullmatch(r"(?:\w+\.)*([A-Za-z_]\w*)(?:: (.*))?", summary):
            site = re.fullmatch(r"(?:.*/)?(.+):\d+ in (.+)", where or "")
            return ErrorLine(raised[1], raised[2] or "", ((site[1], site[2]),) if site else ())
        return ErrorLine("", summary)


def same_failure(first: Signature, second: Signature) -> bool:
    if (first.kind, first.code) != (second.kind, second.code):
        return False
    # One path may stop short of the other: a library can run a function of the script, or only trace it.
    if not (first.script_path <= second.script_path or second.script_path <= first.script_path):
        return False
    if first.kind == "hang":
        return _is_stuck_within(first.stack, second.stack) or _is_stuck_within(second.stack, first.stack)
    fewer, more = sorted((first.last_output, second.last_output), key=len)
    same_output = all(any(_same_printed_line(line, other) for other in more) for line in fewer)
    if first.kind != "exception" or not same_output:
        return same_output
    if first.handled and second.handled and not _same_cause(first.handled, second.handled, same_script_line=True):
        return False
    first_root, second_root = first.causes[-1], second.causes[-1]
    same_script_line = bool(first.script_path) == bool(second.script_path)
    # Wrappers come and go between versions, so the root of one chain may be anywhere in the other.
    wrapped = [root for root in (first_root, second_root) if root in first.causes and root in second.causes]
    return _same_cause(first_root, second_root, same_script_line) or any(root.message for root in wrapped)


def _is_stuck_within(stack: Sequence[Frame], other: Sequence[Frame]) -> bool:
    """Whether the function that `stack` never left is on the other stack too. Its callers may have been renamed."""
    own = [frame for frame in stack if frame.file not in _WAITING_MODULES]
    return not own or any((frame.file, frame.function) == (own[-1].file, own[-1].function) for frame in other)


def _same_printed_line(first: str, second: str) -> bool:
    return _similarity(first, second) >= 0.6 and _same_subject(first, second, is_assert=False)


def same_error_line(known: ErrorLine, seen: ErrorLine, may_be_reworded: bool = False) -> bool:
    """Whether `seen` is the `known` failure. Only the innermost frame of `seen` is used.

    With `may_be_reworded`, a long message may have a word replaced. That is too loose for blaming a build.
    """
    if known == seen:
        return True
    if known.type != seen.type:
        return False
    same_site = _raised_in_known_function(known, seen)
    both_at_top_level = all(error.frames and error.frames[-1][1] == "<module>" for error in (known, seen))
    if not known.message or not seen.message:
        return same_site or (both_at_top_level and known.message == seen.message) or known.type.startswith("SIG")

    # An error line may come from another machine, so it may also hold Windows paths.
    known_message, seen_message = (normalize_message(_ANY_PATH.sub(" PATH ", line.message)) for line in (known, seen))
    known_names, seen_names = _NAME_OR_SYMBOL.findall(known_message), _NAME_OR_SYMBOL.findall(seen_message)
    if any(known_name != seen_name for known_name, seen_name in zip(known_names, seen_names, strict=False)):
        return False
    shorter, longer = sorted((_words(known_message, PLACEHOLDERS), _words(seen_message, PLACEHOLDERS)), key=len)
    if len(shorter) <= _GENERIC_MESSAGE_WORDS:
        # People often trim a traceback to their own script's frames, which then say nothing about the site.
        known_has_site = any(function != "<module>" for _, function in known.frames)
        raised_elsewhere = known_has_site and seen.frames and not same_site and not both_at_top_level
        if raised_elsewhere and not known_names:
            return False
    elif " ".join(longer).startswith(" ".join(shorter)):  # One of them was cut short, perhaps within a word.
        return True
    # The threshold is higher than those for signatures, because no source code backs the message up.
    same_subject = may_be_reworded or _same_subject(" ".join(shorter), " ".join(longer), is_assert=False)
    return same_subject and SequenceMatcher(None, shorter, longer, autojunk=False).ratio() >= 0.9


def _same_cause(first: Cause, second: Cause, same_script_line: bool) -> bool:
    if first.type != second.type or _not_finite(first.message) != _not_finite(second.message):
        return False
    first_site, second_site = first.site, second.site
    if first_site is None or second_site is None:
        return _similarity(first.message, second.message) >= 0.85
    same_file, same_line = first_site.file == second_site.file, first_site.line == second_site.line
    if first_site.in_script and second_site.in_script and not (same_file and same_line):
        return False
    same_function = first_site.function == second_site.function and (same_file or first_site.function != "<module>")
    same_code = bool(first_site.code) and first_site.code == second_site.code

    if first.message and first.message == second.message:
        # Code moves between versions, but only a distinctive message is enough to follow it by.
        distinctive = len(first.message.split()) > _GENERIC_MESSAGE_WORDS
        return same_function or same_code or (same_script_line and distinctive)
    if not same_script_line or not same_function:
        return False
    if first.deliberate and second.deliberate:
        return _same_check(first.message, first_site, second.message, second_site)
    if not first.message and not second.message:
        return same_code or (not first_site.code and same_line)
    if first.type in _ERRORS_ABOUT_A_NAME and _quoted_names(first.message) != _quoted_names(second.message):
        return False
    same_symbol = _SYMBOL.findall(first.message)[:1] == _SYMBOL.findall(second.message)[:1]
    return same_symbol and _similarity(first.message, second.message) >= 0.85


def _same_check(first_message: str, first_site: Frame, second_message: str, second_site: Frame) -> bool:
    """Whether two `raise` or `assert` statements in one function are the same check, perhaps reworded."""
    same_code = bool(first_site.code) and first_site.code == second_site.code
    if same_code and first_message:
        is_assert = first_site.code.startswith("assert")
        # A library's assert may be reworded around its subject. The script's own text is the same on every build.
        return _same_subject(first_message, second_message, is_assert and not first_site.in_script)
    if first_site.guard == second_site.guard and (same_code or first_site.guard):
        return True
    if not first_message and not second_message:
        return bool(first_site.guard) and _similarity(first_site.guard, second_site.guard) >= 0.8
    guards_differ = bool(first_site.guard and second_site.guard)
    return _similarity(first_message, second_message) >= (0.85 if guards_differ else 0.7)


def _same_subject(first: str, second: str, is_assert: bool) -> bool:
    """Compare two messages from one template. "No converter for relu" and "... for scatter" are different bugs."""
    if is_assert:
        first_terms, second_terms = ({*_quoted_names(text), *_SYMBOL.findall(text)[:1]} for text in (first, second))
    else:
        first_terms, second_terms = set(_words(first)), set(_words(second))
    if _not_finite(first) != _not_finite(second):
        return False
    return first_terms <= second_terms or second_terms <= first_terms


def _raised_in_known_function(known: ErrorLine, seen: ErrorLine) -> bool:
    """The same script may have had another name, so files are compared only for very common function names."""
    if not seen.frames:
        return False
    seen_file, seen_function = seen.frames[-1]
    return any(
        function == seen_function and (function not in _COMMON_FUNCTION_NAMES or file == seen_file)
        for file, function in known.frames
    )


def _similarity(first: str, second: str) -> float:
    """From 0 to 1. A message that only gained a sentence at its end counts as identical."""
    shorter, longer = sorted((_words(first), _words(second)), key=len)
    if len(shorter) >= 4 and longer[: len(shorter)] == shorter:
        return 1.0
    return SequenceMatcher(None, shorter, longer, autojunk=False).ratio()


def _words(message: str, ignored: tuple[str, ...] = ()) -> list[str]:
    return [word for word in re.findall(r"\w+", message) if word not in ignored]


def _not_finite(message: str) -> set[str]:
    """A NaN and a result that is slightly off seldom have one cause."""
    return set(_NOT_FINITE.findall(message.lower()))


def _quoted_names(message: str) -> list[str]:
    return re.findall(r"'([^' ]+)'", message)[:2]
