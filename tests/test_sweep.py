"""Sweeps over nightlies of `lib`, whose `N` is the day of March 2025."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from xml.etree import ElementTree

import pytest

from bisectbot.cli.main import cli
from bisectbot.errors import InputError
from bisectbot.sweep.watched import unwatch, watch
from tests.world import pytorch
from tests.world.github import TOKEN, Fault, GitHub, aim_at
from tests.world.tools import pytest_wheels
from tests.world.wheels import module


@dataclass
class Swept:
    status: int
    report: dict

    @property
    def outcomes(self):
        return {one["repro"]: one["outcome"] for one in self.report["repros"]}

    @property
    def changes(self):
        return [(one["repro"], one["direction"], one["status"], *one["suspects"]) for one in self.report["changes"]]


class Yard:
    def __init__(self, desk, github):
        self.desk, self.github = desk, github
        self.folder, self.state = desk.root / "repros", desk.root / "state"
        self.folder.mkdir()
        self.environment = {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": TOKEN}

    def publish(self, *days, code=""):
        for day in days:
            module("lib", f"2025.3.{day}", f"N = {day}\n{code}").save(self.desk.wheels)

    def repro(self, name, code, issue=None, header="steady = true"):
        lines = [
            "/// script",
            "[tool.bisectbot]",
            *header.split("\n"),
            *([f'issue = "owner/repo#{issue}"'] if issue else []),
            "///",
        ]
        self.desk.script(
            "".join(f"# {line}\n" for line in lines) + "import lib\n" + textwrap.dedent(code), f"repros/{name}"
        )

    def arguments(self, *more, sources=None):
        words = [
            "sweep",
            self.folder,
            "--state",
            self.state,
            "--python",
            sys.executable,
            *(sources or self.desk.flags),
            *more,
        ]
        return list(map(str, words))

    def sweep(self, *more, sources=None):
        os.environ.update(self.environment)  # Each sweep takes the token out.
        status = cli.main(self.arguments("--json", "sweep.json", *more, sources=sources), standalone_mode=False)
        return Swept(status, json.loads((self.desk.root / "sweep.json").read_text()))

    def night(self, day, *more):
        return self.sweep("--comment", "--at", f"2025-03-{day:02}", *more)

    def told(self, issue=1):
        return [body.split("\n")[1].removeprefix("### ") for body in self.github.bodies(issue)]


@pytest.fixture
def yard(desk, monkeypatch):
    github = GitHub()
    aim_at(github.url, TOKEN, monkeypatch)
    yield Yard(desk, github)
    github.close()


def test_a_break_and_its_fix_are_each_told_once_though_nights_were_missed(yard):
    yard.publish(*range(1, 10))
    yard.repro("a.py", "assert not 4 <= lib.N < 8", issue=1, header='good = "2025.3.1"\nbad = "2025.3.5"')
    assert [yard.night(day).status for day in (1, 2, 6, 6, 7, 9)] == [0, 0, 1, 0, 0, 0]
    assert yard.told() == ["`a.py` broke in lib 2025.3.4", "`a.py` was fixed in lib 2025.3.8"]
    assert str(yard.desk.cache) not in yard.github.bodies()[0]
    # Neither a replay of older builds nor the way back is news.
    assert [(one.status, one.changes) for one in map(yard.night, (5, 3, 9))] == [(0, [])] * 3
    assert len(yard.told()) == 2


def test_repros_that_change_in_one_build_are_reported_together(yard, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    yard.publish(1, 2)
    for name, issue in (("a.py", 1), ("b.py", 1), ("c.py", 2)):
        yard.repro(name, "assert lib.N < 2, '<b>@maintainer</b> \\x1b[31m\\x00'", issue)
    yard.repro("d.py", "assert False")
    yard.night(1)
    assert yard.night(2, "--junit", "junit.xml").status == 1
    assert (yard.told(1), yard.told(2)) == (
        ["`a.py` and `b.py` broke in lib 2025.3.2"],
        ["`c.py` broke in lib 2025.3.2"],
    )
    assert "also changed `a.py` and `b.py`" in yard.github.bodies(2)[0]
    assert "- `a.py`, `b.py` and `c.py` broke in lib 2025.3.2." in (yard.desk.root / "summary.md").read_text()
    failures = ElementTree.parse("junit.xml").iter("failure")
    assert [one.get("type") for one in failures] == ["regression"] * 3 + ["fail"]


def test_broken_and_missing_nightlies_are_one_event_each_and_are_bridged(yard):
    yard.publish(1, 5)
    yard.publish(2, 3, code="raise OSError('undefined symbol')")
    yard.repro("a.py", "assert lib.N < 2", issue=1)
    yard.repro("b.py", "pass", issue=2)
    nights = [yard.night(day, "--issue", "owner/repo#9") for day in (1, 2, 3, 4)]
    kinds = [[event["kind"] for event in one.report["events"]] for one in nights]
    assert kinds == [[], ["broken"], ["broken"], ["broken", "missing"]]
    assert {one.status for one in nights} == {0}
    assert (yard.told(1), yard.told(2), len(yard.told(9))) == ([], [], 2)
    assert yard.night(5).status == 1
    assert yard.told(1) == ["`a.py` broke in one of 3 builds of lib, from 2025.3.2 to 2025.3.5"]


def test_a_nightly_that_imports_but_fails_every_repro_alike_is_one_event(yard):
    yard.publish(1, code="def start(): pass")
    yard.publish(2, code="def start(): raise RuntimeError('no kernel image')")
    for number in range(1, 11):
        yard.repro(f"{number}.py", "lib.start()", issue=number)
    yard.night(1)
    second = yard.night(2)
    assert (second.status, len(second.report["events"]), yard.github.comments) == (0, 1, [])


def test_another_failure_is_no_fix_and_widens_the_real_one(yard):
    yard.publish(1, 2, 3)
    yard.repro("a.py", "assert lib.N > 1\nif lib.N == 2:\n    raise KeyError('else')", issue=1)
    yard.repro("b.py", "print('illegal' if lib.N == 1 else '')\nassert lib.N != 2", 2, "fail-on = 'illegal'")
    yard.night(1)
    second = yard.night(2)
    assert (second.outcomes, second.changes) == ({"a.py": "fail", "b.py": "other"}, [])
    yard.night(3)
    assert yard.told(1) == ["`a.py` was fixed in one of 2 builds of lib, from 2025.3.2 to 2025.3.3"]
    assert len(yard.told(2)) == 1


def test_a_changed_machine_or_an_edit_blames_no_build(yard):
    yard.publish(1, 2)
    flag = yard.desk.root / "driver"
    yard.repro("machine.py", f"import os\nassert not os.path.exists({str(flag)!r})", issue=1)
    yard.repro("edited.py", "import limits\nassert lib.N < limits.MOST", issue=1)
    yard.repro("remarked.py", "assert lib.N < 2", issue=2)
    yard.desk.script("MOST = 9", "repros/limits.py")
    yard.night(1)
    flag.touch()
    yard.desk.script("MOST = 2", "repros/limits.py")
    yard.repro("remarked.py", "# A new remark.\nassert lib.N < 2", issue=2)
    second = yard.night(2)
    assert second.changes == [
        ("machine.py", "regression", "dismissed"),
        ("remarked.py", "regression", "found", "2025.3.2"),
    ]
    assert (second.report["helpers"], yard.told(1)) == (["limits.py"], [])


def test_a_flaky_repro_is_marked_and_stays_quiet(yard):
    yard.publish(1, 2, 3, 4)
    counter = yard.desk.root / "runs"
    code = f"with open({str(counter)!r}, 'a') as file:\n    file.write('.')\n    assert file.tell() % 4"
    yard.repro("a.py", code, issue=1, header="")
    nights = [yard.night(day) for day in (1, 2, 3)]
    assert [(one.status, one.outcomes["a.py"]) for one in nights] == [(0, "pass"), (0, "flaky"), (0, "flaky")]
    assert yard.told() == []


def test_a_bisection_with_no_time_left_waits_for_the_next_sweep(yard):
    yard.publish(1, 2, 3, 4)
    yard.repro("a.py", "assert lib.N not in (2, 3)", issue=1)
    yard.night(1)
    hurried = yard.night(3, "--max-time", "0.001")
    assert (hurried.status, hurried.changes, yard.told()) == (1, [("a.py", "regression", "confirmed")], [])
    assert yard.night(4).status == 0
    assert yard.told() == ["`a.py` broke in lib 2025.3.2", "`a.py` was fixed in lib 2025.3.4"]


def test_a_comment_survives_a_refusal_a_lost_record_and_a_sweep_without_the_flag(yard):
    yard.publish(1, 2)
    yard.repro("a.py", "assert lib.N < 2", issue=1)
    assert [yard.sweep("--at", version).status for version in ("2025.3.1", "nightly")] == [0, 1]
    yard.github.faults.append(Fault("POST", 403, "Resource not accessible by integration"))
    assert (yard.night(2).status, yard.told()) == (3, [])
    before = set(yard.state.rglob("*.jsonl"))
    assert yard.night(2, "--no-run").status == 0
    (record,) = set(yard.state.rglob("*.jsonl")) - before
    record.unlink()
    yard.night(2, "--no-run")
    assert yard.told() == ["`a.py` broke in lib 2025.3.2"]
    yard.github.requests.clear()
    yard.night(2)
    assert yard.github.requests == []
    yard.environment = {"GITHUB_API_URL": f"{yard.github.url}/without/a/token"}
    with pytest.raises(InputError, match="GITHUB_TOKEN"):
        yard.night(2)


def test_a_sweep_killed_while_it_bisects_is_finished_by_the_next(yard):
    yard.publish(1, 2, 3)
    stuck = yard.desk.root / "stuck"
    code = f"import os, time\nif lib.N == 2 and not os.path.exists({str(stuck)!r}):\n    open({str(stuck)!r}, 'w')\n    time.sleep(60)\nassert lib.N < 2"
    yard.repro("a.py", code, issue=1)
    yard.night(1)
    with subprocess.Popen(
        yard.desk.command(*yard.arguments("--comment")), env=os.environ | yard.environment
    ) as process:
        while not stuck.exists() and process.poll() is None:
            time.sleep(0.05)
        os.kill(process.pid, signal.SIGKILL)
    assert [yard.night(3).status for _ in range(2)] == [1, 0]
    assert yard.told() == ["`a.py` broke in lib 2025.3.2"]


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
            yard.desk.command(*yard.arguments(*branch, "--no-push", "--state", f"shards/{one}", "--shard", f"{one}/2")),
            stdout=subprocess.PIPE,
            text=True,
        )
        for one in (1, 2)
    ]
    said = [one.communicate()[0] for one in shards]
    assert [[name for name in "abc" if f"{name}.py" in text] for text in said] == [["a", "c"], ["b"]]
    assert [one.returncode for one in shards] == [1, 1]
    watch(yard.desk.root / "shards/1", "owner/repo#5", "pass", {}, "nobody")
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


def test_the_state_finds_a_delisted_nightly_for_a_runner_with_no_cache(yard, world):
    night = "2025-10-30"
    wheels = [dist for dist in world.files.values() if dist.name == "torchao" and pytorch.dev(night) in dist.version]
    for dist in wheels:  # A name that nobody could guess.
        path = next(path for path, one in world.files.items() if one is dist)
        world.pages[f"{path.rpartition('/')[0]}/torchao/"].remove((path, dist))
        del world.files[path]
        world.add(path.rpartition("/")[0], dist, stored_in="/whl/elsewhere")
    yard.desk.script("import torchao\nassert torchao.NIGHT < '2025-10-30'", "repros/a.py")
    sources = [*world.flags, "--steady"]
    yard.sweep("--at", "2025-10-29", sources=sources)
    shutil.rmtree(yard.desk.cache)
    for dist in world.files.values():
        if dist.name == "torchao" and ".dev" in dist.version:
            dist.listed = "20251031" in dist.version
    assert yard.sweep(sources=sources).changes == [("a.py", "regression", "found", "0.14.0.dev20251030+cu130")]


def test_a_test_that_breaks_is_told_though_its_neighbour_always_fails(yard):
    yard.publish(1, 2)
    for dist in pytest_wheels():
        dist.save(yard.desk.wheels)
    yard.repro("test_lib.py", "def test_old(): assert False\ndef test_new(): assert lib.N < 2", issue=1)
    assert [yard.night(day).status for day in (1, 2)] == [0, 1]
    assert yard.told() == ["`test_lib.py::test_new` broke in lib 2025.3.2"]


def test_commands_get_their_setup_variables_and_data_and_unmet_needs_are_skipped(yard):
    yard.publish(1)
    yard.desk.script("7", "weights.txt")
    yard.repro("step.py", "", header="cmd = 'python main.py'\nsetup = 'touch made'\nenv = { MODE = 'a' }")
    yard.desk.script("import os, lib\nassert os.path.exists('made') and os.environ['MODE'] == 'a'", "repros/main.py")
    yard.repro("big.py", "pass", header="gpus = 2")
    yard.desk.script("", "checkout/marker")
    steps = yard.night(1, "--steady")
    assert (steps.status, steps.outcomes) == (0, {"big.py": "skip", "step.py": "pass"})
    assert "needs 2 GPUs" in steps.report["repros"][0]["detail"]
    yard.folder = yard.desk.root / "checkout"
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
