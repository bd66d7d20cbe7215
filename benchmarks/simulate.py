"""How often the search is right, and at what cost, on seeded histories.

    python -m benchmarks.simulate [--histories 1000]

The git-bayesect rows need `pip install git-bayesect`.
"""

import argparse
import random
import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from bisectbot.search.candidate_order import Position
from bisectbot.search.metric import MetricTester
from bisectbot.search.outcome import Ending, Outcome, OutOfBudget, Tally
from bisectbot.search.search import Search
from tests.world.rounds import WideRounds

CANDIDATES = 60
GOOD, BAD = 0, CANDIDATES
INSTALL_COST = 10
MAX_RUNS = 400
FIRST_SEED = 1000  # The prior was tuned on the seeds below this.
NO_ANSWER = [], 0


@dataclass
class History:
    """Builds 1 to 60 are the candidates; the bug begins at `culprit`. It is both a tester and a metric sampler."""

    rng: random.Random
    rate: float = 1.0
    background: float = 0.0
    broken_share: float = 0.0
    fixed_share: float = 0.0
    """The bug had come once before, and was fixed for this share of the builds just before `culprit`."""
    no_change: bool = False
    shift: float = 0.0
    seen: dict = field(default_factory=lambda: defaultdict(list))
    counts: dict = field(default_factory=dict)
    runs: int = 0

    def __post_init__(self):
        self.culprit = self.rng.randint(1, BAD)
        self.had_bug = range(0)
        if self.no_change:
            self.culprit = GOOD
        if fixed_for := round(self.fixed_share * CANDIDATES):
            came, fixed = sorted(self.rng.sample(range(1, BAD - fixed_for + 1), 2))
            self.had_bug, self.culprit = range(came, fixed), fixed + fixed_for
        self.broken = set()
        while len(self.broken) < self.broken_share * CANDIDATES:
            length = min(self.rng.randint(1, 8), round(self.broken_share * CANDIDATES) - len(self.broken))
            start = self.rng.randint(1, BAD - length)
            self.broken |= set(range(start, start + length))

    def observe(self, build):
        if self.runs == MAX_RUNS:
            raise OutOfBudget
        self.runs += 1
        if self.shift:
            seen = self.rng.gauss(100 + self.shift * (build >= self.culprit), 1)
        elif build in self.broken:
            seen = Outcome.OTHER
        else:
            has_bug = build >= self.culprit or build in self.had_bug
            seen = Outcome.FAIL if self.rng.random() < (self.rate if has_bug else self.background) else Outcome.PASS
        self.seen[build].append(seen)
        return seen

    def fails(self, build):
        """What an exit status tells a tool that knows only pass and fail. A metric gets the ideal threshold."""
        seen = self.observe(build)
        return seen > 100 + self.shift / 2 if self.shift else seen is not Outcome.PASS

    def run(self, build):
        self.observe(build)
        self.counts[build] = Tally.of(self.seen[build])

    def tallies(self):
        return self.counts

    def same_result(self, build, reference):
        return True

    def rule_out_slowness(self, build):
        pass

    def install_cost(self):
        return INSTALL_COST

    def expect(self, installs):
        pass

    measure = observe

    def values(self, build):
        return self.seen[build]

    def obstacle(self, build):
        return None


def bisectbot(history, steady=False, width=1):
    """The suspects, which are none when it gives no answer, and the confidence that it states."""
    tester = MetricTester(history, steady) if history.shift else history
    try:
        if history.shift and not tester.learn(GOOD, BAD):
            return NO_ANSWER
        is_metric = bool(history.shift)
        search = Search([Position()] * (BAD + 1), tester, steady or is_metric, final_verdicts=is_metric)
        if width > 1:
            search.prefetcher = WideRounds(history, width)
        result = search.search(GOOD, BAD)
        if result.ending is not Ending.LOCATED or (history.shift and not tester.confirm(result.good, result.bad)):
            return NO_ANSWER
    except OutOfBudget:
        return NO_ANSWER
    return [*result.between, result.bad], result.confidence


def plain(history):
    good, bad = GOOD, BAD
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if history.fails(middle) else (middle, bad)
    return [bad], 0


def bayesect(history):
    import numpy
    from git_bayesect import Bisector

    numpy.seterr(all="ignore")  # It takes the log of the zero weight below.
    # It numbers commits from the newest, and its change is the last commit with the new behaviour.
    bisector = Bisector(numpy.array([1.0] * CANDIDATES + [0.0]))  # It may run the good end, but not blame it.
    try:
        while bisector.distribution.max() < 0.99:
            index = int(bisector.select())
            bisector.record(index, history.fails(BAD - index))
    except OutOfBudget:
        return NO_ANSWER
    return [BAD - int(bisector.distribution.argmax())], bisector.distribution.max()


ROWS = {
    "Steady": {},
    "Fails on 50% of runs": {"rate": 0.5},
    "Fails on 30% of runs": {"rate": 0.3},
    "Fails on 90% of runs": {"rate": 0.9},
    "Fails on 10% of runs": {"rate": 0.1},
    "Steady, over a background flake of 2%": {"background": 0.02},
    "Steady, over a background flake of 10%": {"background": 0.1},
    "Steady, over a background flake of 30%": {"background": 0.3},
    "Fails on 50% of runs, over a background of 5%": {"rate": 0.5, "background": 0.05},
    "No change: every build fails on 30% of runs": {"rate": 0.3, "no_change": True},
    "Came, was fixed for a third of the range, came back": {"fixed_share": 1 / 3},
    "Steady, a fifth of builds broken": {"broken_share": 0.2},
    "A metric that shifts by 3 sd": {"shift": 3.0},
}
ROWS_WITHOUT_LUCK = [row for row, kind in ROWS.items() if not kind.keys() & {"rate", "background", "shift"}]
COLUMNS = ["Right", "Range that holds it", "Wrong", "No answer", "Held at 99%", "Installs", "Runs", "Most runs"]
TOOLS = {
    "bisectbot": bisectbot,
    "bisectbot --steady": lambda history: bisectbot(history, steady=True),
    "bisectbot, 16 at once": lambda history: bisectbot(history, width=16),
    "plain bisection": plain,
    "git-bayesect": bayesect,
}


def measure(tool, kind, histories):
    """The cells of one row of the table."""
    grades, sure_grades, installs, runs = [], [], [], []
    for seed in range(histories):
        history = History(random.Random(FIRST_SEED + seed), **kind)
        suspects, confidence = tool(history)
        held = "right" if len(suspects) == 1 else "range"
        grades.append("none" if not suspects else held if history.culprit in suspects else "wrong")
        sure_grades += grades[-1:] if confidence >= 0.99 else []
        installs.append(len(history.seen))
        runs.append(history.runs)
    shares = [f"{grades.count(grade) / histories:.1%}" for grade in ("right", "range", "wrong", "none")]
    held_when_sure = f"{len(sure_grades) - sure_grades.count('wrong')} of {len(sure_grades)}"
    return [*shares, held_when_sure, f"{statistics.fmean(installs):.1f}", f"{statistics.fmean(runs):.1f}", max(runs)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--histories", type=int, default=1000)
    parser.add_argument("--tool", action="append", choices=TOOLS)
    arguments = parser.parse_args()
    print("| History | Tool |", " | ".join(COLUMNS), "|")
    print("|---|---|" + "--:|" * len(COLUMNS))
    for row, kind in ROWS.items():
        for name in arguments.tool or TOOLS:
            if "at once" in name and "shift" in kind:
                continue  # A metric's runs are made alone.
            if "--steady" not in name or row in ROWS_WITHOUT_LUCK:
                print("", row, name, *measure(TOOLS[name], kind, arguments.histories), "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
