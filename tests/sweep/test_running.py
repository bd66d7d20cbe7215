"""Sweeps in shards, with bad input, and over repros of every kind."""

import shutil
import subprocess

import pytest

from bisectbot.errors import InputError
from bisectbot.sweep.watched import unwatch, watch
from tests.world import pytorch
from tests.world.github import TOKEN, GitHub, aim_at
from tests.world.sweep import SweepFixture
from tests.world.tools import pytest_wheels
from tests.world.wheels import module


@pytest.fixture
def yard(workspace, monkeypatch):
    github = GitHub()
    aim_at(github.url, TOKEN, monkeypatch)
    yield SweepFixture(workspace, github)
    github.close()


def test_shards_run_at_once_and_another_job_merges_comments_and_pushes(yard):
    yard.publish(1)
    for name, issue in (("a.py", 1), ("b.py", 2), ("c.py", 1)):
        yard.repro(name, "assert lib.N < 2", issue)
    subprocess.run(["git", "init", "-q", "--bare", "remote.git"], check=True)
    branch = ("--state-remote", "remote.git")
    yard.sweep(*branch)
    yard.publish(2)
    shards = [
        subprocess.Popen(
            yard.workspace.command(
                *yard.arguments(*branch, "--no-push", "--state", f"shards/{one}", "--shard", f"{one}/2")
            ),
            stdout=subprocess.PIPE,
            text=True,
        )
        for one in (1, 2)
    ]
    said = [one.communicate()[0] for one in shards]
    assert [[name for name in "abc" if f"{name}.py" in text] for text in said] == [["a", "c"], ["b"]]
    assert [one.returncode for one in shards] == [1, 1]
    watch(yard.workspace.root / "shards/1", "owner/repo#5", "pass", {}, "nobody")
    merged = yard.sweep(*branch, "--state", "hosted", "--merge", "shards", "--comment")
    assert (merged.status, len(merged.changes), len(yard.told(1)), len(yard.told(2))) == (1, 3, 1, 1)
    later = yard.sweep(*branch, "--state", "elsewhere", "--comment")
    assert (later.status, list(later.outcomes), later.report["comments"]) == (0, ["a.py", "b.py", "c.py"], [])


def test_bad_repros_and_damaged_records_are_named_and_the_rest_run(yard, capsys):
    yard.publish(1, 2)
    yard.repro("good.py", "assert lib.N < 2")
    yard.repro("syntax.py", "def (")
    yard.repro("issue.py", "pass", header="issue = 7")
    yard.repro("option.py", "pass", header="sandbox = 'none'")
    yard.repro("_notes.py", "def (")
    first = yard.night(1)
    assert first.status == 2
    assert first.outcomes == {"good.py": "pass", "issue.py": "invalid", "option.py": "invalid", "syntax.py": "invalid"}
    (file,) = (yard.state / "nights").rglob("*.jsonl")
    file.write_bytes(b'\xff\n{"format": 1, "kind": "night", "repro": 3}\n' + file.read_bytes() + b'{"format": 1, "ki')
    second = yard.night(2)
    assert (second.status, len(second.report["damaged"])) == (1, 3)
    assert file.name in capsys.readouterr().out


def test_a_dead_index_is_no_verdict(yard, index):
    index.add("/simple", *(module("lib", f"2025.3.{day}", f"N = {day}") for day in (1, 2)))
    sources = ["--package", "lib", "--pypi-only", *index.flags]
    yard.repro("a.py", "assert lib.N < 2")
    yard.sweep("--at", "2025.3.1", sources=sources)
    index.fault = lambda path: 401
    dead = yard.sweep(sources=sources)
    assert (dead.status, dead.outcomes, dead.changes) == (3, {"a.py": "error"}, [])
    index.fault = lambda path: None
    assert yard.sweep(sources=sources).status == 1


def test_a_watched_script_is_swept_apart_from_the_operators_files(yard):
    yard.publish(1, 2)
    yard.repro("_private.py", "pass")
    code = "import os, lib\nassert os.listdir(os.path.dirname(__file__)) == ['repro.py'] and 'SECRET' not in os.environ\nprint('bad' * (lib.N > 1))"
    watch(yard.state, "owner/repo#3", code, {"fail_on": "bad", "steady": True}, "maintainer")
    assert [yard.night(day, "--env", "SECRET=1").outcomes for day in (1, 2)] == [
        {"owner/repo#3": one} for one in ("pass", "fail")
    ]
    assert yard.told(3) == ["`owner/repo#3` broke in lib 2025.3.2"]
    unwatch(yard.state, "owner/repo#3", "maintainer")
    assert yard.night(2).outcomes == {}


def test_a_metric_is_bisected_when_it_leaves_its_level_and_when_it_returns(yard):
    yard.publish(1, 2, 3, 4, 5)
    yard.repro("a.py", "print('ms:', [0, 100, 103, 150, 150, 101][lib.N])", 1, "steady = true\nmetric = 'ms: (\\d+)'")
    assert [yard.night(day).status for day in (1, 2, 4, 5)] == [0, 0, 1, 0]
    assert yard.told() == ["`a.py` changed in lib 2025.3.3", "`a.py` was fixed in lib 2025.3.5"]


def test_the_state_finds_a_delisted_nightly_for_a_runner_with_no_cache(yard, pytorch_index):
    night = "2025-10-30"
    wheels = [
        dist for dist in pytorch_index.files.values() if dist.name == "torchao" and pytorch.dev(night) in dist.version
    ]
    for dist in wheels:  # A name that nobody could guess.
        path = next(path for path, one in pytorch_index.files.items() if one is dist)
        pytorch_index.pages[f"{path.rpartition('/')[0]}/torchao/"].remove((path, dist))
        del pytorch_index.files[path]
        pytorch_index.add(path.rpartition("/")[0], dist, stored_in="/whl/elsewhere")
    yard.workspace.script("import torchao\nassert torchao.NIGHT < '2025-10-30'", "repros/a.py")
    sources = [*pytorch_index.flags, "--steady"]
    yard.sweep("--at", "2025-10-29", sources=sources)
    shutil.rmtree(yard.workspace.cache)
    for dist in pytorch_index.files.values():
        if dist.name == "torchao" and ".dev" in dist.version:
            dist.listed = "20251031" in dist.version
    assert yard.sweep(sources=sources).changes == [("a.py", "regression", "found", "0.14.0.dev20251030+cu130")]


def test_a_test_that_breaks_is_told_though_its_neighbour_always_fails(yard):
    yard.publish(1, 2)
    for dist in pytest_wheels():
        dist.save(yard.workspace.wheels)
    yard.repro("test_lib.py", "def test_old(): assert False\ndef test_new(): assert lib.N < 2", issue=1)
    assert [yard.night(day).status for day in (1, 2)] == [0, 1]
    assert yard.told() == ["`test_lib.py::test_new` broke in lib 2025.3.2"]


def test_commands_get_their_setup_variables_and_data_and_unmet_needs_are_skipped(yard):
    yard.publish(1)
    yard.workspace.script("7", "weights.txt")
    yard.repro("step.py", "", header="cmd = 'python main.py'\nsetup = 'touch made'\nenv = { MODE = 'a' }")
    yard.workspace.script(
        "import os, lib\nassert os.path.exists('made') and os.environ['MODE'] == 'a'", "repros/main.py"
    )
    yard.repro("big.py", "pass", header="gpus = 2")
    yard.workspace.script("", "checkout/marker")
    steps = yard.night(1, "--steady")
    assert (steps.status, steps.outcomes) == (0, {"big.py": "skip", "step.py": "pass"})
    assert "needs 2 GPUs" in steps.report["repros"][0]["detail"]
    yard.folder = yard.workspace.root / "checkout"
    command = "test -e marker && grep $WORD weights.txt"
    flags = ("--steady", "--cmd", command, "--dir", "checkout", "--data", "weights.txt", "--env", "WORD=7")
    assert yard.night(1, *flags).outcomes == {command: "pass"}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--shard", "0/2"), "from 1 to N"),
        (("--at", "soon"), "Unknown point"),
        (("--junit", "sweep.json"), "different files"),
    ],
)
def test_a_bad_flag_is_named_before_anything_runs(yard, flags, said):
    yard.publish(1)
    with pytest.raises(InputError, match=said):
        yard.sweep(*flags)
    assert not yard.state.exists()


def test_a_watched_script_that_cannot_run_is_told_so_once(yard):
    yard.publish(1, 2)
    watch(
        yard.state, "owner/repo#1", "# /// script\n# requires-python = 4\n# ///\nimport lib\nreturn", {}, "maintainer"
    )
    for day in (1, 2):
        yard.night(day)
    assert yard.told() == ["The sweep cannot run this issue's script"]


def test_a_shard_that_left_nothing_is_not_counted_as_passing(yard):
    yard.publish(1, 2)
    for name in ("a.py", "b.py"):
        yard.repro(name, "")
    yard.night(1)
    shutil.copytree(yard.state, shard := yard.workspace.root / "shard")
    yard.sweep("--state", shard, "--shard", "1/2")
    assert yard.sweep("--merge", shard).outcomes == {"a.py": "pass", "b.py": "skip"}
