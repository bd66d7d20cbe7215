"""Shortens Markdown to GitHub's size limit, without leaving a code fence or a <details> open."""

import re
from collections.abc import Iterator

_FENCE = re.compile(r" {0,3}(?P<fence>`{3,}(?=[^`]*$)|~{3,})(?P<rest>.*)")
_TRUNCATION_NOTICE = "\n\n_Some details were left out to fit GitHub's size limit._\n"


def truncate_markdown(body: str, max_bytes: int) -> str:
    """Drop <details> blocks, the largest first, until `body` fits. If it still does not, cut off its end."""
    if len(body.encode()) <= max_bytes:
        return body
    available = max_bytes - len(_TRUNCATION_NOTICE)
    blocks = [""]  # Each is a whole code fence, a whole <details> or one other line.
    for line, closing_markup in _with_closing_markup(body):
        blocks[-1] += line + "\n"
        if not closing_markup:
            blocks.append("")
    excess = len(body.encode()) - available
    for index, block in sorted(enumerate(blocks), key=lambda pair: -len(pair[1])):
        if excess > 0 and block.startswith("<details"):
            excess -= len(block.encode()) - 1
            blocks[index] = "\n"

    kept, closing = [], ""
    for line, closing_after_line in _with_closing_markup("".join(blocks).removesuffix("\n")):
        if len(line.encode()) + 1 + len(closing_after_line) > available:
            start_of_line = line.encode()[: max(available - len(closing) - 1, 0)].decode(errors="ignore")
            # The line ends before any markup, since half a code span would turn the text in it into live Markdown.
            kept.append(re.split("`" if closing.startswith(("\n`", "\n~")) else "[`<~]", start_of_line)[0])
            break
        kept.append(line)
        available -= len(line.encode()) + 1
        closing = closing_after_line
    return ("\n".join(kept) + closing).rstrip() + _TRUNCATION_NOTICE


def _with_closing_markup(markdown: str) -> Iterator[tuple[str, str]]:
    """Yield each line, and the markup that would close the code fence and the <details> that are open after it."""
    fence, depth = "", 0
    for line in markdown.split("\n"):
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
        yield line, (f"\n{fence}" if fence else "") + "\n\n</details>" * depth
