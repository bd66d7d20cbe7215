"""What a search can conclude."""

from dataclasses import dataclass
from enum import Enum, auto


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

    @property
    def ends(self) -> tuple[int, int]:
        """Good and bad, for a result that has both."""
        assert self.good is not None and self.bad is not None
        return self.good, self.bad
