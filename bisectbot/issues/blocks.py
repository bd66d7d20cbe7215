"""An issue's text, parted into prose and blocks of code.

This follows what the writer meant where CommonMark would not: a fence straight after <summary>, a fence
whose code leaves its list item, a fence that shares a line with the code, a script between single backticks.
"""

import html
import re
from dataclasses import dataclass

_PREFIX = r"(?:[ \t]*+(?:>(?!>> )|[-*+](?=\s)|\d{1,2}[.)])){0,12}+[ \t]*+"
_OPEN = re.compile(rf"(?P<prefix>{_PREFIX})(?P<before>[^`~]*+)(?P<run>`{{3,}}+|~{{3,}}+)(?P<info>[^`]*+)")
_TICKED = re.compile(
    rf"(?P<prefix>{_PREFIX})(?P<before>)(?P<run>``?)(?P<info>(?:python)? *+| ?(?:import|from|class|def) [^`]*+)"
)
_LANGUAGE = re.compile(r"[{.]{0,2}[\w+#-]*+\}?(?:[ :=](?:title=\S+|[\w./-]+\.py|linenums\S*))?")
_CLOSE = re.compile(r"([ \t]*+)(`++|~++)(.*)")
_REOPENS = re.compile(r"[a-z+]{1,12}|Python")
_MARK = re.compile(r"`[^`]{1,200}+`|<!--|<(pre|code)\b[^<>]{0,200}+>", re.IGNORECASE)
_TAG = re.compile(r"</?(?:pre|code|span|div|b|i|p)\b[^<>]{0,400}+>", re.IGNORECASE)
_QUOTE = re.compile(r" {0,3}>(?!>>(?: |$)) ?")
_UNSHOWN = re.compile(r"\x1b\[[0-9;]{0,40}m|[\x00\x1a\ufeff\ud800-\udfff]")
_MOST_MARKS = 20
_MOST_QUOTES = 1000
MOST_BLOCKS = 5000


@dataclass(frozen=True)
class Block:
    lines: tuple[str, ...]
    start: int
    """The number of its first line, from 1."""
    fenced: bool
    quoted: bool = False

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


def split_blocks(body: str) -> list[Block]:
    """Stops at `MOST_BLOCKS`. HTML comments are dropped, since nobody who reads the issue sees them."""
    text = _UNSHOWN.sub("", body).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return _Scanner(text.split("\n")).blocks()


class _Scanner:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._next = 0
        self._blocks: list[Block] = []
        self._prose: list[str] = []
        self._quoted = False
        self._never_closed: set[str] = set()

    def blocks(self) -> list[Block]:
        while self._next < len(self._lines) and len(self._blocks) < MOST_BLOCKS:
            line = self._lines[self._next]
            self._next += 1
            if "`" in line or "<" in line or "~~~" in line:
                self._marked(line)
            else:
                self._say(line)
        self._end_prose(self._next + 1)
        return self._blocks

    def _marked(self, line: str) -> None:
        opener = _OPEN.fullmatch(line) or _TICKED.fullmatch(line)
        if opener and "<!--" not in opener["before"] and self._fence(opener):
            return
        kept, place = "", 0
        for _ in range(_MOST_MARKS):
            if not (mark := _MARK.search(line, place)):
                break
            place = mark.end()
            if mark[0] == "<!--":
                if self._find("-->", line[place:]) is None and not (kept + line[: mark.start()]).strip():
                    self._next, line = len(self._lines), ""  # GitHub shows nothing after this either.
                elif (found := self._until("-->", line[place:])) is not None:
                    kept, line, place = kept + line[: mark.start()], found[1], 0
            elif mark[1] and (mark[1].lower() == "pre" or "</code>" not in line):
                first = self._next
                if (found := self._until(f"</{mark[1]}>", line[place:])) is not None:
                    self._say(kept + line[: mark.start()])
                    inner = _TAG.sub("", re.sub(r"<br ?/?>\n?", "\n", found[0]))
                    self._add(html.unescape(re.sub(r"&#\d{9,}", "", inner)).split("\n"), first, False)
                    kept, line, place = "", found[1], 0
        else:
            line = line[:place]  # What is left could hide a comment.
        self._say(kept + line)

    def _find(self, closer: str, rest: str) -> int | None:
        """The index of the line that holds `closer`, where `rest` stands for the current one."""
        if closer in rest:
            return self._next - 1
        if closer not in self._never_closed:
            for number in range(self._next, len(self._lines)):
                if closer in self._lines[number]:
                    return number
            self._never_closed.add(closer)
        return None

    def _until(self, closer: str, rest: str) -> tuple[str, str] | None:
        """Move past `closer`, and return what lay before it and what follows on its line."""
        if (last := self._find(closer, rest)) is None:
            return None
        inner, _, after = "\n".join([rest, *self._lines[self._next : last + 1]]).partition(closer)
        self._next = last + 1
        return inner, after

    def _fence(self, opener: re.Match[str]) -> bool:
        run, info, before = opener["run"], opener["info"].strip(), opener["before"].strip()
        named = bool(_LANGUAGE.fullmatch(info))
        hopeless = run in self._never_closed or (len(run) > 3 and len(self._never_closed) > 3)
        if hopeless or (not named and (before or run[0] == "~")):
            return False
        if before and not info and not before.endswith((":", ">", ".")):
            return False
        depth, indent = opener["prefix"].count(">"), len(opener["prefix"].rpartition(">")[2].expandtabs(4))
        code = [] if named else [re.sub(r"^(?:python3?|py) +(?=import |from )", "", info)]
        for number in range(self._next, len(self._lines)):
            line = self._lines[number]
            if depth and line.lstrip().startswith(">"):
                line = _unquoted(line.lstrip(), depth)
            elif depth and not line.strip():
                return self._enclose(opener, code, named, number)
            if run in line and (ending := _ending(line, run, indent)):
                last, after, reopens = ending
                self._enclose(opener, [*code, last] if last else code, named, number + (not reopens))
                if after:
                    self._say(after.partition("<!--")[0])
                return True
            code.append(line)
        if depth:
            return self._enclose(opener, code, named, len(self._lines))
        # Where an unclosed fence should have ended is found as for a script with no fence at all.
        self._never_closed.add(run)
        if len(run) >= 3:
            self._say(before if named else code[0])
        return len(run) >= 3

    def _enclose(self, opener: re.Match[str], code: list[str], named: bool, resume: int) -> bool:
        self._say(opener["before"])
        self._add(code, self._next + named, ">" in opener["prefix"])
        self._next = resume
        return True

    def _add(self, code: list[str], start: int, quoted: bool) -> None:
        self._end_prose(start)
        self._blocks.append(Block(tuple(code), start, True, quoted))

    def _say(self, line: str) -> None:
        quoted = ">" in line[:4] and bool(_QUOTE.match(line))
        if quoted != self._quoted and line and len(self._blocks) < _MOST_QUOTES:
            self._end_prose(self._next)
            self._quoted = quoted
        self._prose.append(_unquoted(line, 12) if quoted else line)

    def _end_prose(self, following: int) -> None:
        if any(self._prose):
            self._blocks.append(Block(tuple(self._prose), max(following - len(self._prose), 1), False, self._quoted))
        self._prose = []


def _ending(line: str, run: str, indent: int) -> tuple[str, str, bool] | None:
    """If `line` ends the fence: the code on it, the prose after it, and whether it opens the next fence."""
    if closer := _CLOSE.fullmatch(line):
        rest = closer[3].strip()
        if not closer[2].startswith(run) or len(closer[1].expandtabs(4)) >= indent + 4 or "`" in rest:
            return None
        if rest and (run[0] == "~" or rest[0] in "\"'"):
            return None
        reopens = bool(_REOPENS.fullmatch(rest))
        return None if reopens and closer[2] != run else ("", "" if reopens else rest, reopens)
    code = line.rstrip().removesuffix("</details>").removesuffix(run)
    in_text = "`" in code or "#" in code or code.count('"') % 2 or code.count("'") % 2
    return None if run[0] == "~" or in_text else (code, "", False)


def _unquoted(line: str, depth: int) -> str:
    for _ in range(depth):
        if not (mark := _QUOTE.match(line)):
            break
        line = line[mark.end() :]
    return line
