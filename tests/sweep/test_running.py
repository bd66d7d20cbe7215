"""Sweeps in shards, with bad input, and over repros of every kind."""

import shutil
import subprocess

import pytest

from bisectbot.errors import InputError
from bisectbot.sweep.watched import unwatch, watch
from tests.world import pytorch
from tests.world.tools import pytest_wheels
from tests.world.wheels import module

pytestmark = pytest.mark.slow


def test_shards_run_at_once_and_another_job_merges_comments_and_pushes(sweep):
    sweep.publish(1)
    for name, issue in (("a.py", 1), ("b.py", 2), ("c.py", 1)):
        sweep.add_repro(name, "assert lib.N < 2", issue)
    subprocess.run(["git", "init", "-q", "--bare", "remote.git"], check=True)
    branch = ("--state-remote", "remote.git")
    sweep.run(*branch)
    sweep.publish(2)
    processes = [
        subprocess.Popen(
            sweep.workspace.command(
                *sweep.arguments(*branch, "--no-push", "--state", f"shards/{shard}", "--shard", f"{shard}/2")
            ),
            stdout=subprocess.PIPE,
            text=True,
        )
        for shard in (1, 2)
    ]
    outputs = [process.communicate()[0] for process in processes]
    assert [[name for name in "abc" if f"{name}.py" in output] for output in outputs] == [["a", "c"], ["b"]]
    assert [process.returncode for process in processes] == [1, 1]
    watch(sweep.workspace.root / "shards/1", "owner/repo#5", "pass", {}, "nobody")
    merged = sweep.run(*branch, "--state", "hosted", "--merge", "shards", "--comment")
    assert (merged.status, len(merged.changes), len(sweep.headlines(1)), len(sweep.headlines(2))) == (1, 3, 1, 1)
    later = sweep.run(*branch, "--state", "elsewhere", "--comment")
    assert (later.status, list(later.outcomes), later.report["comments"]) == (0, ["a.py", "b.py", "c.py"], [])


def test_bad_repros_and_damaged_records_are_named_and_the_rest_run(sweep, capsys):
    sweep.publish(1, 2)
    sweep.add_repro("good.py", "assert lib.N < 2")
    sweep.add_repro("syntax.py", "def (")
    sweep.add_repro("issue.py", "pass", header="issue = 7")
    sweep.add_repro("option.py", "pass", header="sandbox = 'none'")
    sweep.add_repro("_notes.py", "def (")
    first = sweep.run_on_day(1)
    assert first.status == 2
    assert first.outcomes == {"good.py": "pass", "issue.py": "invalid", "option.py": "invalid", "syntax.py": "invalid"}
    (file,) = (sweep.state / "nights").rglob("*.jsonl")
    file.write_bytes(b'\xff\n{"format": 1, "kind": "night", "repro": 3}\n' + file.read_bytes() + b'{"format": 1, "ki')
    second = sweep.run_on_day(2)
    assert (second.status, len(second.report["damaged"])) == (1, 3)
    assert file.name in capsys.readouterr().out


def test_an_unreachable_index_is_a_machine_error_and_not_a_change(sweep, index):
    index.add("/simple", *(module("lib", f"2025.3.{day}", f"N = {day}") for day in (1, 2)))
    sources = ["--package", "lib", "--pypi-only", *index.flags]
    sweep.add_repro("a.py", "assert lib.N < 2")
    sweep.run("--at", "2025.3.1", sources=sources)
    index.fault = lambda path: 401
    unreachable = sweep.run(sources=sources)
    assert (unreachable.status, unreachable.outcomes, unreachable.changes) == (3, {"a.py": "error"}, [])
    index.fault = lambda path: None
    assert sweep.run(sources=sources).status == 1


def test_a_watched_script_gets_neither_the_operators_files_nor_their_variables(sweep):
    sweep.publish(1, 2)
    sweep.add_repro("_private.py", "pass")
    code = "import os, lib\nassert os.listdir(os.path.dirname(__file__)) == ['repro.py'] and 'SECRET' not in os.environ\nprint('bad' * (lib.N > 1))"
    watch(sweep.state, "owner/repo#3", code, {"fail_on": "bad", "steady": True}, "maintainer")
    assert [sweep.run_on_day(day, "--env", "SECRET=1").outcomes for day in (1, 2)] == [
        {"owner/repo#3": outcome} for outcome in ("pass", "fail")
    ]
    assert sweep.headlines(3) == [
        "This issue's script already passes on lib 2025.3.1",
        "`owner/repo#3` broke in lib 2025.3.2",
    ]
    unwatch(sweep.state, "owner/repo#3", "maintainer")
    assert sweep.run_on_day(2).outcomes == {}


def test_the_operators_variables_reach_their_own_repros_but_no_watched_script(sweep, monkeypatch):
    sweep.publish(1)
    monkeypatch.setenv("BISECTBOT_ENV", "SECRET=1")
    sweep.add_repro("a.py", "import os\nassert os.environ['SECRET'] + os.environ['MODE'] == '12'")
    watch(sweep.state, "owner/repo#3", "import os, lib\nassert 'SECRET' not in os.environ", {}, "maintainer")
    assert sweep.run("--env", "MODE=2").outcomes == {"a.py": "pass", "owner/repo#3": "pass"}


def test_a_metric_is_bisected_when_it_leaves_its_level_and_when_it_returns(sweep):
    sweep.publish(1, 2, 3, 4, 5)
    sweep.add_repro(
        "a.py", "print('ms:', [0, 100, 103, 150, 150, 101][lib.N])", 1, "steady = true\nmetric = 'ms: (\\d+)'"
    )
    assert [sweep.run_on_day(day).status for day in (1, 2, 4, 5)] == [0, 0, 1, 0]
    assert sweep.headlines() == ["`a.py` changed in lib 2025.3.3", "`a.py` was fixed in lib 2025.3.5"]


def test_the_state_finds_a_delisted_nightly_for_a_runner_with_no_cache(sweep, pytorch_index):
    day = "2025-10-30"
    wheels = [
        dist for dist in pytorch_index.files.values() if dist.name == "torchao" and pytorch.dev(day) in dist.version
    ]
    for dist in wheels:  # Move them to a URL that cannot be guessed.
        path = next(path for path, stored in pytorch_index.files.items() if stored is dist)
        pytorch_index.pages[f"{path.rpartition('/')[0]}/torchao/"].remove((path, dist))
        del pytorch_index.files[path]
        pytorch_index.add(path.rpartition("/")[0], dist, stored_in="/whl/elsewhere")
    sweep.workspace.script("import torchao\nassert torchao.NIGHT < '2025-10-30'", "repros/a.py")
    sources = [*pytorch_index.flags, "--steady"]
    sweep.run("--at", "2025-10-29", sources=sources)
    shutil.rmtree(sweep.workspace.cache)
    for dist in pytorch_index.files.values():
        if dist.name == "torchao" and ".dev" in dist.version:
            dist.listed = "20251031" in dist.version
    assert sweep.run(sources=sources).changes == [("a.py", "regression", "found", "0.14.0.dev20251030+cu130")]


def test_a_test_that_breaks_is_reported_although_another_in_its_file_always_fails(sweep):
    sweep.publish(1, 2)
    for dist in pytest_wheels():
        dist.save(sweep.workspace.wheels)
    sweep.add_repro("test_lib.py", "def test_old(): assert False\ndef test_new(): assert lib.N < 2", issue=1)
    assert [sweep.run_on_day(day).status for day in (1, 2)] == [0, 1]
    assert sweep.headlines() == ["`test_lib.py::test_new` broke in lib 2025.3.2"]


def test_commands_get_their_setup_variables_and_data_and_a_repro_that_needs_gpus_is_skipped(sweep):
    sweep.publish(1)
    sweep.workspace.script("7", "weights.txt")
    sweep.add_repro("step.py", "", header="cmd = 'python main.py'\nsetup = 'touch made'\nenv = { MODE = 'a' }")
    sweep.workspace.script(
        "import os, lib\nassert os.path.exists('made') and os.environ['MODE'] == 'a'", "repros/main.py"
    )
    sweep.add_repro("big.py", "pass", header="gpus = 2")
    sweep.workspace.script("", "checkout/marker")
    result = sweep.run_on_day(1, "--steady")
    assert (result.status, result.outcomes) == (0, {"big.py": "skip", "step.py": "pass"})
    assert "needs 2 GPUs" in result.report["repros"][0]["detail"]
    sweep.folder = sweep.workspace.root / "checkout"
    command = "test -e marker && grep $WORD weights.txt"
    flags = ("--steady", "--cmd", command, "--dir", "checkout", "--data", "weights.txt", "--env", "WORD=7")
    assert sweep.run_on_day(1, *flags).outcomes == {command: "pass"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--shard", "0/2"), "from 1 to N"),
        (("--at", "soon"), "Unknown point"),
        (("--junit", "sweep.json"), "different files"),
    ],
)
def test_a_bad_flag_is_named_before_anything_runs(sweep, flags, message):
    sweep.publish(1)
    with pytest.raises(InputError, match=message):
        sweep.run(*flags)
    assert not sweep.state.exists()


def test_a_watched_script_that_cannot_run_gets_one_comment(sweep):
    sweep.publish(1, 2)
    watch(
        sweep.state, "owner/repo#1", "# /// script\n# requires-python = 4\n# ///\nimport lib\nreturn", {}, "maintainer"
    )
    for day in (1, 2):
        sweep.run_on_day(day)
    assert sweep.headlines() == ["The sweep cannot run this issue's script"]


def test_the_repros_of_a_shard_that_never_ran_are_reported_as_skipped(sweep):
    sweep.publish(1, 2)
    for name in ("a.py", "b.py"):
        sweep.add_repro(name, "")
    sweep.run_on_day(1)
    shutil.copytree(sweep.state, shard := sweep.workspace.root / "shard")
    sweep.run("--state", shard, "--shard", "1/2")
    assert sweep.run("--merge", shard).outcomes == {"a.py": "pass", "b.py": "skip"}
