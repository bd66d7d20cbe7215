"""Which pieces of an issue make up its script. In doubt, the answer is a question."""

import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from bisectbot.issues.block_graph import BlockGraph
from bisectbot.issues.pieces import Broken, Piece
from bisectbot.text import listing, quote

PASTE = "in one code fence, in a new `/bisect` comment"

_FAILS = re.compile(
    r"\b(?:fail|crash|error|raise|throw|break|broke|hang|segfault|trigger|reproduc|wrong)|(?:n't|not|no longer) work",
    re.I,
)
_WORKS = re.compile(r"\b(?:works?|worked|working|passes|succeeds|fine|ok|fix(?:es|ed)?|goes away|disappears)\b", re.I)
_NO_FAILURE = re.compile(r"\b(?:no|without(?: an| any)?|not|n't|avoids?(?: the)?) (?:error|fail|crash|raise)\w*", re.I)
_ASIDE = re.compile(
    r"work-? ?around|expected|additional context|\bcause\b|culprit|comes from|analysis"
    r"|suggest|propos|possible (?:fix|solution)"
    r"|\bI (?:also |have |'ve )?tried\b|generated (?:code|graph)|source code|/blob/",
    re.I,
)
_ASKS_A_VERSION = re.compile(r"|import .*|print\(.{0,80}version.*")
_VARIATION = re.compile(
    r"\b(?:instead|replac\w+|chang\w+|swap\w*|alternativ\w+|or|another|versus|vs|(?:case|option|variant|example) \w)\b",
    re.I,
)


@dataclass(frozen=True)
class Choice:
    pieces: tuple[Piece, ...] = ()
    """In the order in which they run. With a question, the code that it is about, if any."""
    question: str | None = None
    notes: tuple[str, ...] = ()
    meant: bool = True
    """False for a line or two that were hardly meant as a script."""

    def within(self, origin: str) -> "Choice":
        """Say whose line numbers these are."""

        def placed(sentence: str) -> str:
            return re.sub(
                r" at (lines? \d+(?:(?:, | and )(?:\d+|more))*)", rf" at \1 of the {origin}", sentence, count=1
            )

        question = placed(self.question) if self.question else None
        return replace(self, question=question, notes=tuple(map(placed, self.notes)))

    @property
    def aside(self) -> bool:
        """The words around it make it a workaround, a cause or a question about versions."""
        remark = all(_ASIDE.search(_lead_in(one)) and not _fails(one) for one in self.pieces)
        return bool(self.pieces) and (
            remark or ("version" in self.text and all(map(_ASKS_A_VERSION.fullmatch, self.text.split("\n"))))
        )

    @property
    def text(self) -> str:
        return "\n".join(piece.text for piece in self.pieces)


def choose_script(found: Sequence[Piece | Broken], known: Collection[str], excused: Collection[str]) -> Choice | None:
    """None if there is no code. `known` are the stacks' modules; `excused` are names whose absence is the bug."""
    if any(one.imports and not one.after_log for one in found):
        found = [one for one in found if not one.after_log]
    pieces = _without_echoes([one for one in found if isinstance(one, Piece)])
    broken = [one for one in found if isinstance(one, Broken)]
    web = BlockGraph(pieces, excused)
    whole = [one for one in pieces if not web.missing(one) and any(part.imports for part in web.closure(one))]
    tips, left_out = _tips(web, whole)
    if not tips:
        return _nothing_whole(web, pieces, broken)
    if len(tips) > 1 and not _are_steps(web, tips):
        return _rivals(web, tips)
    chosen = {part for tip in tips for part in web.closure(tip)}
    if len(chosen) > 1 and _varies(tips[-1]) and any(part.acts for part in chosen - {tips[-1]}):
        return _rivals(web, [min(chosen, key=_start), tips[-1]])
    first = min(map(_start, chosen))
    chosen |= {one for one in pieces if _start(one) < first and _is_prelude(one, chosen)}
    script = web.in_order(chosen)
    doubt = _doubt(web, script, [one for one in found if one in broken or (one in pieces and one not in chosen)], known)
    notes = [f"The script was joined from the code at lines {_lines(script)}."] if len(script) > 1 else []
    notes += [f"The code at line {_start(one)} reads as an aside, and was left out." for one in left_out[:3]]
    return Choice(script, doubt, () if doubt else tuple(notes))


def _without_echoes(pieces: list[Piece]) -> list[Piece]:
    """Drop "it fails at this line", which repeats part of a longer piece."""
    lines = {piece: {line.strip() for line in piece.text.split("\n")} for piece in pieces}
    whole = [one for one in pieces if one.imports]
    return [
        one
        for one in pieces
        if (one.imports and one.acts) or not any(lines[one] < lines[other] for other in whole if other is not one)
    ]


def _tips(web: BlockGraph, whole: list[Piece]) -> tuple[list[Piece], list[Piece]]:
    """The pieces that end a script, and the asides that were passed over to find them."""
    asides = [one for one in whole if len(web.closure(one)) > 1 and _ASIDE.search(_lead_in(one)) and not _fails(one)]
    if not any(one.acts for one in whole if one not in asides):
        asides = []
    live = [one for one in whole if one.acts and one not in asides]
    # With nothing that acts, an import may itself be what fails.
    live = live or [one for one in whole if one.imports and one.names.defines == one.names.imported]
    live = [one for one in live if _is_third_party(web.closure(one))] or live
    used = {part for one in live for part in web.closure(one)[1:]}
    tips = [one for one in live if one not in used]
    if len(tips) == 1 and _works(tips[0]) and any(part.acts for part in web.closure(tips[0])[1:]):
        rest, more = _tips(web, [one for one in whole if one is not tips[0]])
        return rest, [*more, tips[0]]
    if tips and not tips[0].acts and any(one.names.defines - one.names.imported for one in whole):
        return [], []
    return tips, [one for one in asides if one.acts and one not in used]


def _are_steps(web: BlockGraph, tips: list[Piece]) -> bool:
    """Several pieces go on from the same beginning, and nothing sets one against another."""
    shared = set.intersection(*(set(web.closure(tip)) for tip in tips))
    fresh = [name for tip in tips for name in tip.names.defines - tip.names.imported - set(tip.names.needs)]
    contrasted = any(_works(tip) or _varies(tip) for tip in tips) or any(map(_fails, tips[:-1]))
    return bool(shared) and len(fresh) == len(set(fresh)) and not contrasted


def _is_prelude(piece: Piece, script: Collection[Piece]) -> bool:
    """A header, imports or settings that come first and define nothing that is used."""
    if piece.has_header and not piece.tree.body:
        return not any(one.has_header for one in script)
    if piece.names.needs or not piece.imports or _works(piece) or _varies(piece) or _ASIDE.search(_lead_in(piece)):
        return False
    new = piece.imports.keys() - {module for one in script for module in one.imports}
    if piece.acts:
        return not _is_third_party([piece])
    return bool(new) and piece.names.defines == piece.names.imported


def _doubt(
    web: BlockGraph, script: Sequence[Piece], others: Sequence[Piece | Broken], known: Collection[str]
) -> str | None:
    """Why `script`, which is whole in itself, may not be all that the writer ran."""
    own = {name for piece in script for name in piece.names.defines - piece.names.imported}
    acts, start = any(piece.acts for piece in script), min(map(_start, script))
    for other in others:
        if _ASIDE.search(_lead_in(other)) and not _fails(other):
            continue
        rival = any(module in known for module in other.imports)
        if isinstance(other, Broken):
            goes_on = other.lost_indentation and not own.isdisjoint(re.findall(r"\w+", other.text))
            if rival or (_start(other) > start and (goes_on or not acts)):
                return _syntax_question(other)
        elif other.acts and (missing := web.missing(other)) and "self" not in missing and not _works(other):
            goes_on = not own.isdisjoint(other.names.needs) or (not acts and len(web.closure(other)) > 1)
            if (rival and len(other.text) > len(script[-1].text) / 2) or (_start(other) > start and goes_on):
                return _undefined_question(other, missing)
    defined = {name for one in others if isinstance(one, Piece) for name in one.names.defines - one.names.imported}
    files = {name for one in others for name in re.findall(r"(\w+)\.py\b", f"{one.snippet.label} {one.text[:80]}")}
    for module, names in (pair for piece in script for pair in piece.imports.items()):
        if not module or (module not in {*known, *sys.stdlib_module_names} and (names & defined or module in files)):
            source = quote(module + ".py", 60) if module else "a file beside it"
            return f"The script imports from {source}, and only one file can be run. Put all the code {PASTE}."
    return None


def _nothing_whole(web: BlockGraph, pieces: Sequence[Piece], broken: Sequence[Broken]) -> Choice | None:
    fragments = [one for one in pieces if one.imports or one.names.needs or one.names.dormant]
    fragments = [one for one in fragments if one.acts] or fragments
    best = max(fragments, key=lambda one: sum(len(part.text) for part in web.closure(one)), default=None)
    parts = web.in_order(web.closure(best)) if best else ()
    missing = web.missing(best) if best else []
    defining = re.compile(rf"^(?:def |class )?(?:{'|'.join(missing[:20]) or '(?!)'}) ?[(:=]", re.M)
    culprits = [one for one in broken if one.imports or defining.search(one.text)]
    if not (best and best.acts):
        culprits += [one for one in broken if one.lost_indentation or best]
    if culprits:
        return Choice(parts, _syntax_question(culprits[0]))
    if best and missing:
        meant = any(part.imports or part.text.count("\n") > 2 for part in parts)
        return Choice(parts, _undefined_question(best, missing), meant=meant)
    if best and not best.acts and any(part.imports for part in parts):
        question = f"The code at line {_start(best)} defines things but runs nothing. Add the lines that fail, {PASTE}."
        return Choice(parts, question)
    return None


def _rivals(web: BlockGraph, tips: Sequence[Piece]) -> Choice:
    return Choice(
        tuple(web.closure(tips[0])),
        f"There is more than one candidate script, at lines {_lines(tips)}. Put the one that shows the bug {PASTE}.",
    )


def _syntax_question(broken: Broken) -> str:
    where = f" at {quote(broken.line, 80)}" if broken.line.strip() else ""
    if broken.lost_indentation:
        return f"The script at line {_start(broken)} has lost its indentation{where}. Put it, indented, {PASTE}."
    return (
        f"The script at line {_start(broken)} has a syntax error{where}: {quote(broken.problem, 100)}. "
        f"Put one that runs {PASTE}."
    )


def _undefined_question(piece: Piece, missing: Sequence[str]) -> str:
    names = listing([*(quote(name, 40) for name in missing[:6]), *(["more"] if missing[6:] else [])])
    return f"The code at line {_start(piece)} uses {names}, which it never defines. Put a complete script {PASTE}."


def _is_third_party(pieces: Collection[Piece]) -> bool:
    return any(module not in sys.stdlib_module_names for piece in pieces for module in piece.imports)


def _lead_in(piece: Piece | Broken) -> str:
    return f"{piece.snippet.section}\n{piece.snippet.label}"


def _last_sentence(piece: Piece | Broken) -> str:
    comment = piece.text.partition("\n")[0][:200] if piece.text.startswith("#") else ""
    return re.split(r"\. |\bbut\b", piece.snippet.label.rstrip(". "))[-1] + " " + comment


def _fails(piece: Piece | Broken) -> bool:
    words = _NO_FAILURE.sub("", _last_sentence(piece))
    return bool(_FAILS.search(words)) and not re.search(r"work-? ?around|\bfix|goes away|disappears", words, re.I)


def _works(piece: Piece | Broken) -> bool:
    words = _last_sentence(piece)
    return bool(_WORKS.search(words) or _NO_FAILURE.search(words)) and not _fails(piece)


def _varies(piece: Piece) -> bool:
    return bool(_VARIATION.search(_last_sentence(piece)))


def _start(piece: Piece | Broken) -> int:
    return piece.snippet.start


def _lines(pieces: Sequence[Piece]) -> str:
    return listing([*(str(_start(piece)) for piece in pieces[:8]), *(["more"] if pieces[8:] else [])])
