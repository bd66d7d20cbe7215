"""When two failures are the same one. In doubt they are not, which widens a range but blames nobody."""

import re
from difflib import SequenceMatcher

from bisectbot.failures.signature import Cause, Signature

_ABOUT_A_NAME = ("ImportError", "ModuleNotFoundError", "AttributeError", "NameError", "KeyError", "TypeError")


def same_failure(one: Signature, other: Signature) -> bool:
    if (one.kind, one.code) != (other.kind, other.code):
        return False
    same_line = one.script_line == other.script_line
    if one.kind != "exception":
        if one.script_line and other.script_line and not same_line:
            return False
        return not one.last_words or not other.last_words or _likeness(one.last_words, other.last_words) >= 0.6
    # Wrappers come and go between versions, so either root may be found anywhere in the other's chain.
    return _same_cause(one.causes[-1], other.causes[-1], same_line) or any(
        root == wrapper and root.message
        for root, wrappers in ((one.causes[-1], other.causes), (other.causes[-1], one.causes))
        for wrapper in wrappers
    )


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
        if same_code and one.message:
            return here.in_script or _same_subject(one.message, other.message, here.code.startswith("assert"))
        if same_code and here.guard == there.guard:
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


def _same_subject(one: str, other: str, asserted: bool) -> bool:
    """Two fillings of one template. "No converter for relu" and "... for scatter" are different bugs."""
    if asserted:
        names, others = ({*_names(message), *_symbols(message)} for message in (one, other))
        return not names or not others or names <= others or others <= names
    words, more = sorted((set(re.findall(r"\w+", message)) for message in (one, other)), key=len)
    return words <= more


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
