"""Making a comment small enough to post, with its answer whole and its markup closed."""

import re
from collections.abc import Iterator, Sequence

_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})(.*)")
_NOTICE = "\n\n_Some details were left out, because a comment can be no longer._\n"


def fit(body: str, limit: int) -> str:
    """`body` in at most `limit` bytes. Folded details go first, the largest first; then the end is cut off."""
    if _size(body) <= limit:
        return body
    room = limit - _size(_NOTICE)
    parts = list(_parts(body.split("\n")))
    excess = _size(body) - room
    folded = [place for place, part in enumerate(parts) if part.startswith("<details")]
    for place in sorted(folded, key=lambda place: -len(parts[place])):
        if excess > 0:
            excess -= _size(parts[place])
            parts[place] = ""
    return _cut("\n".join(parts).split("\n"), room).rstrip() + _NOTICE


def _size(text: str) -> int:
    return len(text.encode())


def _open_after(lines: Sequence[str]) -> Iterator[tuple[str, int]]:
    """After each line: the fence that is open, and how many <details> are."""
    fence, depth = "", 0
    for line in lines:
        match = _FENCE.match(line)
        if fence:
            fence = "" if match and match[1].startswith(fence) and not match[2].strip() else fence
        elif match:
            fence = match[1]
        elif line.startswith("<details") and "</details>" not in line:
            depth += 1
        elif line.startswith("</details>"):
            depth = max(depth - 1, 0)
        yield fence, depth


def _parts(lines: Sequence[str]) -> Iterator[str]:
    """Each whole fence, each whole <details>, and each other line."""
    start = 0
    for end, (fence, depth) in enumerate(_open_after(lines), 1):
        if (not fence and not depth) or end == len(lines):
            yield "\n".join(lines[start:end])
            start = end


def _cut(lines: Sequence[str], room: int) -> str:
    kept: list[str] = []
    closing, inside = "", False
    for line, (fence, depth) in zip(lines, _open_after(lines), strict=True):
        ending = (f"\n{fence}" if fence else "") + "\n\n</details>" * depth
        if _size(line) + 1 + _size(ending) > room:
            part = line.encode()[: max(room - _size(closing) - 1, 0)].decode(errors="ignore")
            # Half a code span would turn the text in it into markup.
            kept.append(part.partition("`")[0] if inside else re.split(r"[`<~]", part)[0])
            break
        kept.append(line)
        room -= _size(line) + 1
        closing, inside = ending, bool(fence)
    return "\n".join(kept) + closing
