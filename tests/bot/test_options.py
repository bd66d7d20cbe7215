"""The precedence of a bot job's options, which is a security boundary."""

import pytest

from bisectbot.bot.request import rerun_command
from bisectbot.options.layers import OptionLayers

pytestmark = pytest.mark.usefixtures("workspace")
HIGHEST_FIRST = ["enforced", "command", "flags", "variable", "header", "inferred"]


@pytest.mark.parametrize("winner", HIGHEST_FIRST)
def test_each_source_beats_all_those_below_it(monkeypatch, winner):
    sources = {source: {"setup": source} for source in HIGHEST_FIRST[HIGHEST_FIRST.index(winner) :]}
    if sources.pop("variable", None):
        monkeypatch.setenv("BISECTBOT_SETUP", "variable")
    options = OptionLayers(**sources)
    assert options.get("setup") == winner
    assert options.keyword_arguments() == ({} if winner in ("variable", "header") else {"setup": winner})


def test_false_is_a_value_but_a_flag_that_was_not_given_is_not():
    options = OptionLayers(
        command={"steady": False}, flags={"steady": True, "good": None}, header={"good": "1.0", "fail-on": "boom"}
    )
    assert [options.get(name) for name in ("steady", "good", "fail_on", "bad")] == [False, "1.0", "boom", None]


def test_requirements_add_up_and_the_higher_source_wins_for_one_package(monkeypatch):
    monkeypatch.setenv("BISECTBOT_WITH", "b==2 c==2")
    options = OptionLayers(command={"with_": ("c==3",)}, header={"with": ["a==1", "b==1", "c==1"]})
    assert options.requirements() == ("a==1", "b==2", "c==3")


def test_a_variable_that_is_not_needed_is_not_read(monkeypatch):
    monkeypatch.setenv("BISECTBOT_ENVS", "/only/on/the/gpu/runner")
    assert OptionLayers(command={"package": "lib"}).keyword_arguments() == {"package": "lib"}


def test_the_rerun_command_leaves_out_the_header_the_machine_and_hidden_settings(monkeypatch):
    monkeypatch.setenv("BISECTBOT_ENV", "PROXY=internal")
    monkeypatch.setenv("BISECTBOT_TIMEOUT", "60")
    options = OptionLayers(command={"good": "1.0"}, flags={"jobs": "4"}, header={"bad": "3.0"}, inferred={"bad": "4.0"})
    assert rerun_command(options, "run", "repro.py", hidden=["env"]) == "bisectbot run repro.py --good 1.0 --timeout 60"
