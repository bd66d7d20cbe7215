"""A few rounds of the fault run in benchmarks/faults.py."""

import random

import pytest

from benchmarks.faults import open_fault_run


@pytest.mark.slow
def test_no_fault_causes_a_wrong_answer_or_damages_the_cache(workspace):
    with open_fault_run(workspace.tmp) as fault_run:
        for number, faults in enumerate([["kill", "pair"], ["cut", "5xx"], ["full"]]):
            fault_run.run_round(number, faults, random.Random(number))
    assert fault_run.exit_statuses[3], "no fault took effect"
