"""What the writer says in words about versions: "works on 2.7.0, fails on 2.8.0"."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from bisectbot.issues.environment import HASH, VERSION, is_point, project_name

_MENTION = re.compile(
    rf"(?<![\w.+/:-])(?:(?P<glued>[A-Za-z][\w-]{{0,30}}?)(?:==|[-=@:])?)??v?(?P<version>{VERSION})(?![\w*%]|\.[x*\d])"
    rf"|\b(?:commit|main at) (?P<commit>{HASH})\b|\b(?P<day>20\d\d-\d\d-\d\d)\b"
)
_NUMBERED = re.compile(r"\d[.-]\d|commit|main at")
_SENTENCE = re.compile(r"(?<=[.!?;])\s+")
_CLAUSE = re.compile(
    r"\b(?:but|however|while|whereas|though|although|yet)\b"
    r"|\band (?=(?:it |now |then )*(?:fail|break|broke|crash|work|not))",
    re.IGNORECASE,
)
_FAILING = (
    r"(?:fail|crash|error|break|broke|hang|segfault|happen|occur|reproduc|repro\b|raise|throw|issue|problem|bug)\w*"
)
_NOT = r"(?:\bnot|n't|\bno longer|\bnever|\bcannot|\bno|\bwithout)"
_NO_FAULT = rf"{_NOT} (?:\w+ ){{0,2}}?{_FAILING}"
_GOOD = re.compile(
    rf"{_NO_FAULT}|\bregress\w* (?:from|compared (?:to|with)|vs\.?|relative to)"
    r"|\b(?:fix(?:es|ed)|(?:re)?solve[sd])(?: (?:it|this|the \w+))?|\b(?:the \w+ )?(?:goes away|disappears|is gone)"
    r"|\b(?:works?|worked|working|passes|passed|passing|succeed(?:s|ed)|successfully|fine|ok|good)\b",
    re.IGNORECASE,
)
_NOT_GOOD = re.compile(
    rf"(?:{_NOT}|\bstop(?:s|ped)|\bfails? to) (?:\w+ ){{0,2}}?(?:work|pass|succe|fix|fine|ok\b|good|(?:re)?solve)\w*",
    re.IGNORECASE,
)
_BAD = re.compile(rf"\b(?:{_FAILING}|bad\b|regress\w+)", re.IGNORECASE)
_THE_FAULT = re.compile(r"\b(?:th(?:e|is|at)) (?:same )?(?:error|issue|problem|bug|crash|failure)\b", re.IGNORECASE)
_USING = re.compile(
    r"\b(?:us(?:e|ing)|running|installed|environment|env|versions?|setup|I have|I'm on)\b", re.IGNORECASE
)
_HEDGE = re.compile(
    r"\?|\b(?:should|would|will|might|may|maybe|could|if|whether|unless|expect\w*|hope\w*|sure|probably|perhaps|think"
    r"|guess|suppos\w+|untested|without|eager|cpu|except|only when|other|similar|install(?:s|ation)?|build(?:s|ing))\b"
    r"|working on (?:an?|the|it)\b|(?:am|'m|we are) working|n't (?:tr|test|check)|not (?:tried|tested|checked)",
    re.IGNORECASE,
)
_EXCLUDING = re.compile(
    r"(?:\b(?:before|prior to|than|below|after(?! up| down| switch)|above)|[<>])\s*(?:[\w-]+ ){0,2}$", re.I
)
_UPGRADED_FROM = re.compile(r"\b(?:after|since) up(?:grad|dat)ing (?:[\w-]+ )?from (?:[\w-]+ )?$", re.I)
_FILLER = {"version", "versions", "release", "v", "nightly", "stable", "the", "build", "of"}
_LINKS = {
    *("till", "until", "before", "after", "than"),
    *("on", "in", "with", "to", "from", "since", "at", "under", "using", "for", "and", "or", "is", "was", "as", "vs"),
    *("good", "bad", "working", "works", "worked", "fails", "failing", "broken", "passes", "ok", "both", "that", "but"),
}
_UNITS = re.compile(r" ?(?:[mµun]?s|sec\w*|[kmg]i?b|x|times|it/s)\b", re.IGNORECASE)
_MOST_SENTENCES = 300
_MOST_MENTIONS = 8


@dataclass(frozen=True)
class Claim:
    package: str | None
    """None when no name goes with the version."""
    point: str
    works: bool | None
    """None for a version that the writer merely says is in use."""


def read_claims(prose: str) -> list[Claim]:
    text = re.sub(r"[`*]|\(e\.g\.[^()\n]{0,40}\)", "", prose.replace("\u2019", "'").replace("\\_", "_"))
    lines = (line for line in text.split("\n") if _NUMBERED.search(line))
    sentences = (one for line in lines for one in _SENTENCE.split(line) if len(one) < 400)
    return [claim for sentence in islice(sentences, _MOST_SENTENCES) for claim in _claims(sentence)]


def _claims(sentence: str) -> Iterator[Claim]:
    package: str | None = None
    previous: bool | None = None
    if not 0 < (mentions := len(_MENTION.findall(sentence))) <= _MOST_MENTIONS:
        return
    for clause in _clauses(sentence):
        verdicts = _verdicts(clause)
        works = verdicts.pop() if len(verdicts) == 1 else None
        if not verdicts and works is None and previous is not None and re.match(r"\s*not\b", clause):
            works = not previous
        hedged = _HEDGE.search(re.sub(_NO_FAULT, "", clause)) or sentence.rstrip().endswith("?")
        for mention in _MENTION.finditer(clause):
            before = clause[: mention.start()]
            behind = re.match(r" of (?:the )?([A-Za-z][\w-]{0,30})", clause[mention.end() :])
            package = (named := _subject(mention["glued"] or (behind[1] if behind else None), before)) or package
            point = mention["version"] or mention["commit"] or mention["day"]
            unclear = bool(hedged or _EXCLUDING.search(before[-60:]) or _UNITS.match(clause, mention.end()))
            # "Until 2.7" may or may not take in 2.7, unless the sentence goes on to name where it ends.
            unclear |= bool(mentions == 1 and re.search(r"\b(?:until|till) (?:[\w-]+ ){0,2}$", before[-60:]))
            vague = mention["version"] and "dev" not in point and re.match(r" nightl", clause[mention.end() :])
            telling = works is not None or (named and not verdicts and _USING.search(clause))
            if telling and not unclear and not vague and is_point(point):
                left_behind = (
                    works is False and _UPGRADED_FROM.search(before[-80:]) and clause.startswith(" to ", mention.end())
                )
                yield Claim(package, point, True if left_behind else works)
        previous = works


def _clauses(sentence: str) -> Iterator[str]:
    for clause in _CLAUSE.split(sentence):
        yield from re.split(r",|(?<=\)) | - |->|\|", clause) if len(_verdicts(clause)) > 1 else [clause]


def _verdicts(clause: str) -> set[bool]:
    rest, denied = _NOT_GOOD.subn("", clause)
    rest, good = _GOOD.subn("", rest)
    rest = _THE_FAULT.sub("", rest) if good else rest  # "The error does not occur"
    return {*([True] if good else []), *([False] if denied or _BAD.search(rest) else [])}


def _subject(glued: str | None, before: str) -> str | None:
    """The name that stands before a version. Any word but a linking one is taken for a name."""
    if glued and glued.lower() != "v":
        return project_name(glued)
    words = [word for word in re.findall(r"[A-Za-z][\w-]*|[,\d]", before[-80:].lower()) if word not in _FILLER]
    if not words or words[-1] in _LINKS or not words[-1][0].isalpha():
        named = [
            word for word in words if re.fullmatch(r"(?:py)?torch[\w-]*|tensorrt|cuda|python|[\w-]*modelopt", word)
        ]
        # "Downgrading torch to 2.6" names it further off. "torch.compile works on 2.6" does not name it at all.
        far = named and re.search(rf"(?:grad\w+|revert\w*|pin\w*|switch\w*) {re.escape(named[-1])} ", before.lower())
        return project_name(named[-1]) if far else None
    return project_name("-".join(words[-2:]) if words[-2:] in (["torch", "tensorrt"], ["torch", "trt"]) else words[-1])
