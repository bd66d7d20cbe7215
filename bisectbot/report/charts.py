"""Draws the timeline as a strip of characters, and a metric as a plot."""

from collections.abc import Collection, Sequence
from itertools import groupby

from bisectbot.report.records import TimelineEntry

_SIGNS = {"pass": "+", "fail": "x", "other": "?", "skip": "s", None: "."}
_LEGEND = "+ pass   x fail   ? other failure   s skipped   . not run   ^ suspect"
_WIDTH = 72
_PLOT_WIDTH = 40


def strip(entries: Sequence[TimelineEntry], suspects: Collection[str]) -> list[str]:
    cells = [(_SIGNS[entry.outcome], "^" if entry.version in suspects else " ") for entry in entries]
    runs = [(cell, len(list(same))) for cell, same in groupby(cells)]
    scale = min(_WIDTH / len(cells), 1)
    widths = [(cell, max(round(length * scale), 1)) for cell, length in runs]
    signs, pointers = ("".join(cell[row] * width for cell, width in widths) for row in (0, 1))
    first, last = entries[0].version, entries[-1].version
    lines = [f"{first} {signs} {last}", f"{'':{len(first)}} {pointers}".rstrip()]
    return [*filter(None, lines), _LEGEND + ("   (shortened)" if scale < 1 else "")]


def plot(entries: Sequence[TimelineEntry]) -> list[str]:
    points = [(entry.version, entry.value, _SIGNS[entry.outcome]) for entry in entries if entry.value is not None]
    if not points:
        return []
    low, high = min(value for _, value, _ in points), max(value for _, value, _ in points)
    width = max(len(version) for version, _, _ in points)
    return [
        f"{version:{width}} {value:>10.4g} |{sign:>{1 + round(_PLOT_WIDTH * (value - low) / (high - low or 1))}}"
        for version, value, sign in points
    ]
