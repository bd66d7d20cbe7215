"""The search alone, on histories written as strings.

+ passes, x fails, y fails with a slightly different message, ? fails otherwise, and s is skipped.
"""

import math
import random
from collections import defaultdict
from datetime import date, timedelta
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisectbot.search.candidate_order import Position
from bisectbot.search.outcome import Ending, Outcome, OutOfBudget, Tally
from bisectbot.search.scan import changes, scan
from bisectbot.search.search import Search

OUTCOMES = {"+": Outcome.PASS, "x": Outcome.FAIL, "y": Outcome.FAIL, "?": Outcome.OTHER, "s": Outcome.SKIP}


class History:
    def __init__(self, signs, rate=1.0, seed=0, budget=1000, background=0.0):
        self.signs, self.rate, self.budget, self.rng = signs, rate, budget, random.Random(seed)
        self.background = background
        self.seen = defaultdict(list)
        self.order = []

    def run(self, candidate):
        if len(self.order) == self.budget:
            raise OutOfBudget
        lucky = self.signs[candidate] == "x" and self.rng.random() >= self.rate
        unlucky = self.signs[candidate] == "+" and self.background and self.rng.random() < self.background
        outcome = Outcome.PASS if lucky else Outcome.FAIL if unlucky else OUTCOMES[self.signs[candidate]]
        self.seen[candidate].append(outcome)
        self.order.append(candidate)

    def tallies(self):
        return {candidate: Tally.of(outcomes) for candidate, outcomes in self.seen.items()}

    def same_result(self, candidate, reference):
        return self.signs[candidate] == self.signs[reference]

    def rule_out_slowness(self, candidate):
        pass

    def install_cost(self):
        return 10

    def expect(self, installs):
        pass

    def new_search(self, steady=False, releases=()):
        days = (date(2025, 1, 1) + timedelta(number) for number in range(len(self.signs)))
        return Search([Position(day, number in releases) for number, day in enumerate(days)], self, steady)

    def search(self, steady=False, releases=()):
        return self.new_search(steady, releases).search(0, len(self.signs) - 1)


@pytest.mark.parametrize("steady", [True, False])
def test_every_clean_history_is_solved_within_the_install_bound(steady):
    for candidates in range(1, 41):
        for culprit in range(1, candidates + 1):
            history = History("+" * culprit + "x" * (candidates + 1 - culprit))
            result = history.search(steady)
            assert (result.good, result.between, result.bad) == (culprit - 1, (), culprit)
            assert result.confidence >= 0.99
            # Up to two more look for a bug that was fixed and came back.
            assert len(history.seen) <= math.ceil(math.log2(candidates)) + (2 if steady else 4)
            assert steady or len(history.seen[culprit]) >= 2
            assert not steady or len(history.order) == len(history.seen)


@pytest.mark.slow
@pytest.mark.parametrize("steady", [True, False])
@pytest.mark.parametrize("fix", [False, True])
def test_every_small_history_with_untestable_builds_gives_the_tightest_range(steady, fix):
    for inner in range(6):
        for culprit, masks in product(range(1, inner + 2), product(".?s", repeat=inner)):
            truth = "+" * culprit + "x" * (inner + 2 - culprit)
            signs = "".join(sign if mask == "." else mask for sign, mask in zip(truth, (".", *masks, "."), strict=True))
            if fix:
                signs = signs[::-1]
                result = History(signs).new_search(steady).search(inner + 1, 0)
                good, bad = signs.index("+"), signs.rindex("x")
            else:
                result = History(signs).search(steady)
                good, bad = signs.rindex("+"), signs.index("x")
            assert (result.good, result.bad) == (good, bad), signs
            assert result.between == tuple(range(min(good, bad) + 1, max(good, bad)))


@given(st.text("+x?s", min_size=2, max_size=40), st.sets(st.integers(0, 39), max_size=5), st.booleans(), st.booleans())
def test_on_any_history_an_answer_is_a_pass_beside_a_failure(signs, releases, steady, good_known):
    result = History(signs).new_search(steady, releases).search(0 if good_known else None, len(signs) - 1)
    if result.ending is Ending.LOCATED:
        assert (signs[result.good], signs[result.bad]) == ("+", "x")
        assert all(signs[index] in "?s" for index in result.between)
    elif good_known and not releases:
        assert (signs[0], signs[-1]) != ("+", "x")


@pytest.mark.parametrize(
    ("signs", "ending"),
    [
        ("+++", Ending.NOT_REPRODUCED),
        ("xxx", Ending.GOOD_FAILS),
        ("?+x", Ending.GOOD_FAILS),
        ("s+x", Ending.GOOD_UNTESTABLE),
        ("+xs", Ending.BAD_UNTESTABLE),
    ],
)
def test_ends_that_are_not_as_claimed_end_the_search(signs, ending):
    history = History(signs)
    assert history.search().ending is ending
    assert 1 not in history.seen


@pytest.mark.parametrize("rate", [0.3, 0.5, 0.9])
def test_a_flaky_bug_is_found(rate):
    results = {seed: History("+" * seed + "x" * (61 - seed), rate, seed).search() for seed in range(1, 61)}
    assert sum((result.good, result.bad) == (seed - 1, seed) for seed, result in results.items()) >= 58


@pytest.mark.parametrize(("rate", "background"), [(1.0, 0.1), (0.5, 0.05)])
def test_failures_by_chance_on_good_builds_blame_none_of_them(rate, background):
    histories = {seed: History("+" * seed + "x" * (31 - seed), rate, seed, 400, background) for seed in range(1, 31)}
    assert sum(history.search().ends == (seed - 1, seed) for seed, history in histories.items()) >= 29
    assert any(Outcome.FAIL in history.seen[0] for history in histories.values())  # A good end failed too.


@pytest.mark.parametrize("fluke", range(1, 8))
def test_one_failure_of_a_good_build_does_not_move_the_answer(fluke):
    history = History("+" * 8 + "xxx")
    history.seen[fluke].append(Outcome.FAIL)
    assert history.search().ends == (7, 8)


@pytest.mark.parametrize("came", range(1, 18, 4))
def test_a_bug_that_was_fixed_and_came_back_gives_the_later_change(came):
    for fixed in range(came + 1, 20):
        signs = ("+" * came + "x" * (fixed - came) + "+" * 10).ljust(31, "x")
        assert History(signs).search().ends == (fixed + 9, fixed + 10), signs


@pytest.mark.parametrize("steady", [True, False])
def test_both_changes_are_given_when_the_failure_changes_before_the_bad_end(steady):
    result = History("+++yyyyyyyyyxxxx").search(steady)
    assert (result.ends, result.change_of_failure) == ((2, 3), (11, 12))


def test_a_look_alike_bug_that_was_fixed_is_passed_over():
    assert History("++yyyyyyyyy++xxx").search(steady=True).ends == (12, 13)


@pytest.mark.parametrize("period", [3, 4])
def test_a_fault_on_every_few_runs_of_any_build_blames_none(period):
    class Periodic(History):
        def run(self, candidate):
            self.signs = "xxx" if (len(self.order) + self.phase) % period == 0 else "+++"
            super().run(candidate)

    for phase in range(period):
        history = Periodic("+++")
        history.phase = phase
        assert history.search().ending is Ending.GOOD_FAILS


def test_a_good_end_that_passed_by_luck_is_found_out():
    endings = [History("x" * 20, 0.4, seed).search().ending for seed in range(40)]
    assert endings.count(Ending.GOOD_FAILS) >= 39


@pytest.mark.parametrize("budget", [8, 15, 25])
def test_a_spent_budget_leaves_a_range_that_holds_the_culprit(budget):
    results = [History("+" * 37 + "x" * 24, 0.5, seed, budget).search() for seed in range(50)]
    located = [result for result in results if result.ending is Ending.LOCATED]
    assert len(located) >= 45
    assert any(result.cut_short and result.between for result in located)
    assert sum(result.good < 37 <= result.bad for result in located) >= len(located) - 1


def test_releases_are_tried_before_nightlies():
    history = History("+" * 30 + "x" * 11)
    result = history.search(steady=True, releases={0, 1, 2, 3, 20})
    assert (result.good, result.bad) == (29, 30)
    assert history.order[:3] == [40, 0, 20]


def test_a_release_spared_by_a_cherry_pick_does_not_move_the_answer():
    result = History("++++xxxx+xxxx").search(steady=True, releases={0, 8})
    assert (result.good, result.bad, result.overruled) == (3, 4, (8,))


def test_a_release_broken_by_a_cherry_pick_leads_on_to_the_nightly():
    result = History("++++x++++xxxx").search(steady=True, releases={0, 4})
    assert (result.good, result.bad, result.overruled) == (8, 9, (4,))


def test_a_bug_in_no_nightly_is_the_release_branch_s_own():
    result = History("++++x++++").new_search(steady=True, releases={4}).search(0, 4)
    assert (result.good, result.bad, result.branch_only) == (3, 4, True)


def test_without_a_good_end_the_strides_double():
    history = History("+" * 10 + "x" * 30)
    result = history.new_search(steady=True).search(None, 39)
    assert (result.good, result.bad) == (9, 10)
    assert history.order[:6] == [39, 38, 36, 32, 24, 8]


def test_stepping_back_finds_the_passes_just_short_of_untestable_builds():
    result = History("s" * 12 + "++" + "x" * 26).new_search(steady=True).search(None, 39)
    assert (result.good, result.bad) == (13, 14)
    assert History("ss" + "x" * 20).new_search().search(None, 21).ending is Ending.NO_GOOD


@pytest.mark.parametrize("rate", [1.0, 0.7])
def test_a_scan_reports_every_change(rate):
    history = History("+++xxxxx+?++xxxx+", rate, seed=3)
    result = scan(history.new_search(), range(17))
    assert changes(range(17), history.tallies()) == [(2, 3), (7, 8), (11, 12), (15, 16)]
    assert (result.good, result.bad) == (2, 3)


def test_stepping_back_looks_past_one_broken_build():
    result = History("?????++xsx").new_search(steady=True).search(None, 9)
    assert (result.good, result.bad) == (6, 7)


def test_a_backported_bug_is_followed_from_the_patch_release_to_the_nightly():
    history = History("+++x+++xxx")
    days = [1, 2, 2, 2, 3, 4, 5, 6, 7, 8]
    candidates = [Position(date(2025, 1, day), number in (2, 3)) for number, day in enumerate(days)]
    result = Search(candidates, history, steady=True).search(2, 9)
    assert (result.good, result.bad, result.overruled) == (6, 7, (3,))
    assert Search(candidates, history, steady=True).search(2, 3).bad == 3


def test_no_fix_is_invented_for_a_bug_that_main_never_had():
    assert History("+++x+++").new_search(steady=True, releases={3}).search(6, 3).ending is Ending.BRANCH_ONLY


def test_an_untestable_release_is_no_suspect_between_two_nightlies():
    result = History("+++?xx").search(steady=True, releases={0, 3})
    assert (result.good, result.between, result.bad) == (2, (), 4)


def test_a_budget_that_covers_only_the_ends_gives_the_whole_range():
    assert History("+++xx", budget=3).search().between == (1, 2, 3)
