"""Reads the words that introduce a snippet, such as "This fails:" or "As a workaround:"."""

import re

from bisectbot.issues.parse_snippets import TrimmedSnippet

_FAILS = re.compile(
    r"\b(?:fail|crash|error|raise|throw|break|broke|hang|segfault|trigger|reproduc|wrong)|(?:n't|not|no longer) work",
    re.I,
)
_WORKS = re.compile(r"\b(?:works?|worked|working|passes|succeeds|fine|ok|fix(?:es|ed)?|goes away|disappears)\b", re.I)
_NO_FAILURE = re.compile(r"\b(?:no|without(?: an| any)?|not|n't|avoids?(?: the)?) (?:error|fail|crash|raise)\w*", re.I)
_FIXED = re.compile(r"work-? ?around|\bfix|goes away|disappears", re.I)
_BACKGROUND = re.compile(
    r"work-? ?around|expected|additional context|\bcause\b|culprit|comes from|analysis"
    r"|suggest|propos|possible (?:fix|solution)"
    r"|\bI (?:also |have |'ve )?tried\b|generated (?:code|graph)|source code|/blob/",
    re.I,
)
_VARIANT = re.compile(
    r"\b(?:instead|replac\w+|chang\w+|swap\w*|alternativ\w+|or|another|versus|vs|(?:case|option|variant|example) \w)\b",
    re.I,
)


def said_to_fail(snippet: TrimmedSnippet) -> bool:
    """True for "This crashes:", but not for "This gives no error:" or "This fixes the crash:"."""
    words = _NO_FAILURE.sub("", _last_clause(snippet))
    return bool(_FAILS.search(words)) and not _FIXED.search(words)


def said_to_work(snippet: TrimmedSnippet) -> bool:
    words = _last_clause(snippet)
    return bool(_WORKS.search(words) or _NO_FAILURE.search(words)) and not said_to_fail(snippet)


def said_to_be_variant(snippet: TrimmedSnippet) -> bool:
    """True for "If I change it to:", where the snippet replaces earlier code and does not continue it."""
    return bool(_VARIANT.search(_last_clause(snippet)))


def mentions_background(snippet: TrimmedSnippet) -> bool:
    """True if the heading or the caption speaks of a workaround, a cause, a proposed fix or the like."""
    return bool(_BACKGROUND.search(f"{snippet.source.heading}\n{snippet.source.caption}"))


def is_background(snippet: TrimmedSnippet) -> bool:
    """True if the snippet is shown to explain the bug or to avoid it, and not to reproduce it."""
    return mentions_background(snippet) and not said_to_fail(snippet)


def _last_clause(snippet: TrimmedSnippet) -> str:
    """Return the end of the caption ("this fails" of "Eager works, but this fails") and any opening comment."""
    comment = snippet.text.partition("\n")[0][:200] if snippet.text.startswith("#") else ""
    return re.split(r"\. |\bbut\b", snippet.source.caption.rstrip(". "))[-1] + " " + comment
