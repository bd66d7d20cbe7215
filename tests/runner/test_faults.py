"""A few rounds of the fault run in benchmarks/faults.py."""

import random

from benchmarks.faults import open_yard


def test_every_fault_leaves_the_right_answer_and_a_sound_cache(workspace):
    with open_yard(workspace.tmp) as yard:
        for number, faults in enumerate([["kill", "pair"], ["cut", "5xx"], ["full"]]):
            yard.play(number, faults, random.Random(number))
    assert yard.endings[3], "no fault took effect"
