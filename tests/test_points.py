"""Release candidates, source versions and commit hashes as points."""

from datetime import date

import pytest

import bisectbot
from bisectbot.timeline.points import parse_point

SHA = "b465a5843b92f33fe3e89ff7ee91c6833df6aec0"


@pytest.mark.parametrize(
    ("text", "commit", "month", "approximate"),
    [
        ("2.5.0a0+b465a5843b.nv24.9", "b465a5843b", date(2024, 9, 1), True),
        ("2.5.0a0+872d972e41.nv24.08.17622132", "872d972e41", date(2024, 8, 1), True),
        ("2.0.0+nv23.05", None, date(2023, 5, 1), True),
        ("2.3.0a0+git4aa1f99", "4aa1f99", None, True),
        ("2.1.0a0+0123456", "0123456", None, True),
        ("0.7.0+gitabc1234", "abc1234", None, True),
        ("2.4.0.dev0+4dc9acfc9", "4dc9acfc9", None, True),
        ("0.3.1.dev12+gabc1234.d20250101", "abc1234", None, True),
        ("2.6.0a0", None, None, True),
        ("2.6.0+gitUnknown", None, None, True),
        (SHA.upper(), SHA, None, True),
        ("1234e56", "1234e56", None, True),
        ("1234a56", "1234a56", None, True),
        ("12345678", "12345678", None, True),
        ("20250706", None, None, False),
        ("2.7.0+cu128", None, None, False),
        ("2.7.0+20250101", None, None, False),
        ("0.7.0.dev20241105+gitabc1234", None, None, False),
        ("1.0rc1", None, None, False),
        ("RC", None, None, False),
    ],
)
def test_what_a_point_says(text, commit, month, approximate):
    point = parse_point(text)
    assert (point.commit, point.month, point.approximate) == (commit, month, approximate)


@pytest.mark.parametrize(
    ("text", "message"), [("20250230", "not a date"), ("abc123", "Unknown"), (SHA + "0", "Unknown")]
)
def test_what_is_no_point(text, message):
    with pytest.raises(bisectbot.InputError, match=message):
        parse_point(text)
