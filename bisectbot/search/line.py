"""Which candidates lie on the way from one end to the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

_BESIDE = timedelta(days=14)
_LONGEST_GUESS = 127


@dataclass(frozen=True)
class Candidate:
    """A place on the timeline. Candidates are numbered in time order."""

    day: date | None = None
    branch: bool = False
    """A release: it lies off the main line, so it cannot speak for its neighbours."""
    hidden: bool = False
    """Searched only as an end."""
    unlisted_day: bool = False
    """No nightly of this day is known, but one may be found by asking."""

    def shares_branch(self, other: "Candidate") -> bool:
        return self.branch and other.branch and self.day is not None and self.day == other.day


def listed(candidates: Sequence[Candidate], numbers: range) -> list[int]:
    return [one for one in numbers if not candidates[one].hidden]


def line_between(candidates: Sequence[Candidate], good: int, bad: int) -> list[int]:
    step = 1 if good < bad else -1
    inner = listed(candidates, range(good + step, bad, step))
    if not candidates[good].branch and not candidates[bad].branch:
        # Between two nightlies, a release tells something only where nightlies are missing.
        inner = [
            one
            for one in inner
            if not (candidates[one].branch and all(nightlies_from(candidates, one, way) for way in (1, -1)))
        ]
    return [good, *inner, bad]


def nightlies_from(candidates: Sequence[Candidate], release: int, step: int, unlisted: bool = False) -> list[int]:
    """The unbroken run of nightlies that starts beside a release's cut, going forward or back."""
    run: list[int] = []
    last = candidates[release]
    for one in range(release + step, len(candidates) if step > 0 else -1, step):
        candidate = candidates[one]
        guessed = unlisted and candidate.unlisted_day and len(run) < _LONGEST_GUESS
        if guessed or not (candidate.branch or candidate.hidden):
            if not beside(candidate, last):
                break
            run.append(one)
            last = candidate
    return run


def beside(one: Candidate, other: Candidate) -> bool:
    return bool(one.day and other.day and abs(one.day - other.day) <= _BESIDE)
