"""Only part of a long output is kept, but all of it is searched."""

import pytest

from bisectbot.runner.output import OutputBuffer
from bisectbot.system.regex import BadPattern, searching


def search(pattern, *chunks):
    matches = []
    with searching(pattern, matches) as write:
        for chunk in chunks:
            write(chunk)
    return matches


def test_the_start_and_the_end_of_a_long_output_are_kept():
    output = OutputBuffer()
    for chunk in (b"start", *[b"." * 1_000_000] * 7, b"end"):
        output.write(chunk)
    head, gap, tail = output.contents().split(b"\n")
    assert (head[:5], tail[-3:], len(head + tail)) == (b"start", b"end", 1 << 20)
    assert gap == f"[bisectbot left out {7_000_008 - (1 << 20):,} bytes here]".encode()


def test_a_line_that_spans_two_batches_is_matched():
    assert search(r"ms: (\d+)", b"\n" * ((1 << 20) - 5), b"ms: 1", b"23\n", b"\n" * (2 << 20)) == [("ms: 123", "123")]


def test_output_is_still_accepted_after_enough_matches():
    assert search("BUG", b"BUG\n" * 1_000_000) == [("BUG", "")] * 6


def test_a_bad_pattern_is_reported_even_if_output_keeps_coming():
    with pytest.raises(BadPattern, match="not a regular expression"):
        search("(", b"." * (2 << 20))
