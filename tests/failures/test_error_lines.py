"""Comparing failures that are known only by their error line, as issues and sweeps do."""

import pytest

from bisectbot.failures.compare import ErrorLine, same_error_line

SAME = [
    ("AssertionError", "AssertionError"),
    ("ValueError: size [3, 4] at 0x7f3a in /home/a/b.py", "ValueError: size [1, 2, 7] at 0x55aa in /tmp/c.py"),
    (r"OSError: cannot open C:\Users\a\b.py", "OSError: cannot open /tmp/c.py"),
    ("OSError: cannot open 'tmpk2x_9abc'", "OSError: cannot open 'tmpqq81zzpa'"),
    ("TypeError: subclasses are not supported in a gra...", "TypeError: subclasses are not supported in a graph here"),
    ("KeyError: 'buf12'", "KeyError: 'buf14'"),
    ("KeyError: op12 of triton_poi_fused_add_0 reads arg0_1", "KeyError: op14 of triton_poi_fused_add_1 reads arg3_1"),
    ("no exit after 5 s", "no exit after 12 s"),
    ("killed by SIGABRT", "killed by SIGABRT: bad engine"),
]
DIFFERENT = [
    ("RuntimeError: no converter for conv1d", "RuntimeError: no converter for pool2d"),
    ("RuntimeError: there is no converter for conv1d", "RuntimeError: there is no converter for pool2d"),
    (
        "RuntimeError: Could not find a converter for the operator relu in this graph of the model",
        "RuntimeError: Could not find a converter for the operator scatter in this graph of the model",
    ),
    ("RuntimeError: unsupported data type u8", "RuntimeError: unsupported data type u4"),
    ("RuntimeError: no kernel", "ValueError: no kernel"),
    ("KeyError: 'weight'", "KeyError: 'bias'"),
    ("AssertionError", "AssertionError: outputs differ"),
    ("killed by SIGSEGV", "killed by SIGABRT"),
    ("killed by SIGABRT: bad engine", "killed by SIGABRT: free(): invalid pointer"),
    ("no exit after 5 s", "grew past the memory limit"),
]


@pytest.mark.parametrize(("first", "second"), [*SAME, *DIFFERENT])
def test_whether_two_error_lines_are_the_same_failure(first, second):
    expected = (first, second) in SAME
    assert same_error_line(ErrorLine.parse(first), ErrorLine.parse(second)) == expected
    assert same_error_line(ErrorLine.parse(second), ErrorLine.parse(first)) == expected


def test_an_issue_may_quote_a_long_message_as_another_version_worded_it():
    message = "RuntimeError: CUDA is out of memory, and this GPU has a total {} of 16 GiB, of which none is free"
    known, seen = (ErrorLine.parse(message.format(word)) for word in ("capacty", "capacity"))
    assert same_error_line(known, seen, may_be_reworded=True) and not same_error_line(known, seen)


def test_a_short_message_must_come_from_the_same_function():
    line = "IndexError: list index out of range"
    known = ErrorLine.parse(line, "torch/fx/graph.py:12 in lint")
    assert same_error_line(known, ErrorLine.parse(line, "torch/fx/checks.py:30 in lint"))
    assert not same_error_line(known, ErrorLine.parse(line, "torch/fx/graph.py:40 in erase_node"))
