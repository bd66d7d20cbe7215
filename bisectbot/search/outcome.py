"""The outcomes of runs, the `Tester` through which the search gets them, and what a search can conclude."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from enum import Enum, StrEnum, auto
from typing import Protocol, TypeVar

_T = TypeVar("_T")
_T_contra = TypeVar("_T_contra", contravariant=True)


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    """The run showed the bug."""
    OTHER = "other"
    """The run failed in another way."""
    SKIP = "skip"
    """The build cannot be installed, loaded or tested."""


DECIDED = (Outcome.PASS, Outcome.FAIL)


@dataclass(frozen=True)
class Tally:
    """How one candidate's runs ended."""

    passes: int = 0
    fails: int = 0
    others: int = 0
    skips: int = 0

    @staticmethod
    def of(outcomes: Iterable[Outcome]) -> "Tally":
        counts = Counter(outcomes)
        return Tally(*(counts[outcome] for outcome in Outcome))

    @property
    def runs(self) -> int:
        return self.passes + self.fails + self.others + self.skips

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for outcome, count in zip(Outcome, astuple(self), strict=True) for _ in range(count)]

    @property
    def decided(self) -> tuple[int, int]:
        return self.fails, self.passes

    @property
    def worst(self) -> Outcome | None:
        """Here one failure outweighs any number of passes. `verdicts.py` allows for a failure by chance."""
        counts = {
            Outcome.FAIL: self.fails,
            Outcome.PASS: self.passes,
            Outcome.OTHER: self.others,
            Outcome.SKIP: self.skips,
        }
        return next((outcome for outcome, count in counts.items() if count), None)

    def blocked(self, steady: bool) -> bool:
        """Whether running it again is pointless. Unless `steady`, a different failure gets a second chance."""
        if self.passes or self.fails:
            return self.others + self.skips > 8 + 4 * (self.passes + self.fails)
        return self.skips > 0 or self.others >= (1 if steady else 2)


UNTRIED = Tally()


class OutOfBudget(Exception):
    """--max-runs or --max-time has been reached."""


class ParallelRunner(Protocol[_T_contra]):
    @property
    def max_runs_at_once(self) -> int: ...

    def start(self, candidates: Sequence[_T_contra]) -> None:
        """Make one run of each, in parallel. The tester returns those runs when it is next asked."""


class Tester(Protocol[_T]):
    """Runs candidates for the search."""

    def run(self, candidate: _T) -> None:
        """Add one outcome to the candidate's tally, or raise `OutOfBudget`."""

    def tallies(self) -> Mapping[_T, Tally]:
        """Of every candidate run so far. Old runs may be reclassified as more is learned of the bug."""

    def same_result(self, candidate: _T, reference: _T) -> bool:
        """Whether two failing candidates show exactly the same message, or the same level of a metric."""

    def rule_out_slowness(self, candidate: _T) -> None:
        """If the candidate failed by running out of time, run it with much more. That may change its tally."""

    def install_cost(self) -> float:
        """How many repeats a new candidate's install is worth."""

    def expect(self, installs: int) -> None:
        """Tell the progress display about how many more candidates the search needs."""


class Ending(Enum):
    LOCATED = auto()
    NOT_REPRODUCED = auto()
    BAD_UNTESTABLE = auto()
    GOOD_FAILS = auto()
    GOOD_UNTESTABLE = auto()
    NO_GOOD = auto()
    """No build passed, as far back as the search could look."""
    OUT_OF_BUDGET = auto()
    FAILED_ONLY_ONCE = auto()
    BRANCH_ONLY = auto()
    """A fix was asked for, but the bug is in a release and in no nightly around it."""
    NO_CHANGE = auto()
    """A scan found no passing build beside a failing one."""
    LEVELS_ALIKE = auto()
    """A metric does not tell the ends apart."""
    UNCONFIRMED = auto()
    """Two neighbours differed, but not when they were compared again."""


@dataclass(frozen=True)
class SearchResult:
    ending: Ending
    good: int | None = None
    """The good side of the change when located; otherwise the good end, if there is one."""
    bad: int | None = None
    between: tuple[int, ...] = ()
    """The builds that may hide the change, in time order."""
    confidence: float = 0.0
    cut_short: bool = False
    """The budget ended the search."""
    overruled: tuple[int, ...] = ()
    """Releases whose verdict differs from that of the nightlies at their branch cut. The nightlies were followed."""
    branch_only: bool = False
    """The change is in a release, and in none of the nightlies that follow its cut."""
    change_of_failure: tuple[int, int] | None = None
    """Towards the bad end, the last build that fails only much like it, and the first that fails exactly like it."""

    @property
    def ends(self) -> tuple[int, int]:
        """Good and bad, for a result that has both."""
        assert self.good is not None and self.bad is not None
        return self.good, self.bad
