"""Shortens Markdown to GitHub's size limit, without leaving a code fence or a <details> open."""

import re
from collections.abc import Iterator, Sequence

_FENCE = re.compile(r" {0,3}(?P<fence>`{3,}(?=[^`]*$)|~{3,})(?P<rest>.*)")
_NOTICE = "\n\n_Some details were left out to fit GitHub's size limit._\n"


def truncate_markdown(body: str, max_bytes: int) -> str:
    """Drop <details> blocks, the largest first, until `body` fits. If it still does not, cut off its end."""
    if _size(body) <= max_bytes:
        return body
    available = max_bytes - _size(_NOTICE)
    excess = _size(body) - available
    blocks = list(_top_level_blocks(body.split("\n")))
    details = [index for index, block in enumerate(blocks) if block.startswith("<details")]
    for index in sorted(details, key=lambda index: -len(blocks[index])):
        if excess > 0:
            excess -= _size(blocks[index])
            blocks[index] = ""
    return _cut_end("\n".join(blocks).split("\n"), available).rstrip() + _NOTICE


def _size(text: str) -> int:
    return len(text.encode())


def _open_markup(lines: Sequence[str]) -> Iterator[tuple[str, int]]:
    """For each line, yield the fence that is open after it (or "") and the number of open <details>."""
    fence, depth = "", 0
    for line in lines:
        match = _FENCE.match(line)
        if fence:
            if match and match["fence"].startswith(fence) and not match["rest"].strip():
                fence = ""
        elif match:
            fence = match["fence"]
        elif line.startswith("<details") and "</details>" not in line:
            depth += 1
        elif line.startswith("</details>"):
            depth = max(depth - 1, 0)
        yield fence, depth


def _top_level_blocks(lines: Sequence[str]) -> Iterator[str]:
    """Yield each whole code fence, each whole <details>, and each other line."""
    start = 0
    for end, (fence, depth) in enumerate(_open_markup(lines), 1):
        if (not fence and not depth) or end == len(lines):
            yield "\n".join(lines[start:end])
            start = end


def _cut_end(lines: Sequence[str], available: int) -> str:
    """As much of `lines` as fits in `available` bytes, followed by the markup that closes whatever is open there."""
    output: list[str] = []
    closing, in_fence = "", False
    for line, (fence, depth) in zip(lines, _open_markup(lines), strict=True):
        closing_after_line = (f"\n{fence}" if fence else "") + "\n\n</details>" * depth
        if _size(line) + 1 + _size(closing_after_line) > available:
            bytes_left = max(available - _size(closing) - 1, 0)
            partial_line = line.encode()[:bytes_left].decode(errors="ignore")
            # The line ends before any markup, since half a code span would turn the text in it into live Markdown.
            output.append(re.split("`" if in_fence else "[`<~]", partial_line)[0])
            break
        output.append(line)
        available -= _size(line) + 1
        closing, in_fence = closing_after_line, bool(fence)
    return "\n".join(output) + closing
