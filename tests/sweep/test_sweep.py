"""Sweeps over nightlies of `lib`, whose `N` is the day of March 2025."""

import os
import signal
import subprocess
import time
from xml.etree import ElementTree

import pytest

from bisectbot.errors import InputError
from tests.world.github import TOKEN, Fault, GitHub, aim_at
from tests.world.sweep import SweepFixture
from tests.world.wheels import Dist


@pytest.fixture
def yard(workspace, monkeypatch):
    github = GitHub()
    aim_at(github.url, TOKEN, monkeypatch)
    yield SweepFixture(workspace, github)
    github.close()


def test_a_break_and_its_fix_are_each_told_once_though_nights_were_missed(yard):
    yard.publish(*range(1, 10))
    yard.repro("a.py", "assert not 4 <= lib.N < 8", issue=1, header='good = "2025.3.1"\nbad = "2025.3.5"')
    assert [yard.night(day).status for day in (1, 2, 6, 6, 7, 9)] == [0, 0, 1, 0, 0, 0]
    assert yard.told() == ["`a.py` broke in lib 2025.3.4", "`a.py` was fixed in lib 2025.3.8"]
    assert str(yard.workspace.cache) not in yard.github.bodies()[0]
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
    assert "- `a.py`, `b.py` and `c.py` broke in lib 2025.3.2." in (yard.workspace.root / "summary.md").read_text()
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
    flag = yard.workspace.root / "driver"
    yard.repro("machine.py", f"import os\nassert not os.path.exists({str(flag)!r})", issue=1)
    yard.repro("edited.py", "import limits\nassert lib.N < limits.MOST", issue=1)
    yard.repro("remarked.py", "assert lib.N < 2", issue=2)
    yard.workspace.script("MOST = 9", "repros/limits.py")
    yard.night(1)
    flag.touch()
    yard.workspace.script("MOST = 2", "repros/limits.py")
    yard.repro("remarked.py", "# A new remark.\nassert lib.N < 2", issue=2)
    second = yard.night(2)
    assert second.changes == [
        ("machine.py", "regression", "dismissed"),
        ("remarked.py", "regression", "found", "2025.3.2"),
    ]
    assert (second.report["helpers"], yard.told(1)) == (["limits.py"], [])


def test_a_flaky_repro_is_marked_and_stays_quiet(yard):
    yard.publish(1, 2, 3, 4)
    counter = yard.workspace.root / "runs"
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
    stuck = yard.workspace.root / "stuck"
    code = f"import os, time\nif lib.N == 2 and not os.path.exists({str(stuck)!r}):\n    open({str(stuck)!r}, 'w')\n    time.sleep(60)\nassert lib.N < 2"
    yard.repro("a.py", code, issue=1)
    yard.night(1)
    with subprocess.Popen(
        yard.workspace.command(*yard.arguments("--comment")), env=os.environ | yard.environment
    ) as process:
        while not stuck.exists() and process.poll() is None:
            time.sleep(0.05)
        os.kill(process.pid, signal.SIGKILL)
    assert [yard.night(3).status for _ in range(2)] == [1, 0]
    assert yard.told() == ["`a.py` broke in lib 2025.3.2"]


def test_an_import_that_a_later_build_happens_to_bring_is_no_fix(yard):
    yard.publish(1)
    Dist("lib", "2025.3.2", {"lib/__init__.py": "", "plots.py": ""}).save(yard.workspace.wheels)
    yard.repro("a.py", "import plots", issue=1)
    assert [yard.night(day).outcomes["a.py"] for day in (1, 2)] == ["other", "pass"]
    assert yard.told() == []


def test_a_new_failure_after_a_fix_is_told_as_perhaps_another_bug(yard):
    yard.publish(1, 2, 3)
    yard.repro("a.py", "assert lib.N > 1, 'old'\nlib.N < 3 or lib.gone", issue=1)
    for day in (1, 2, 3):
        yard.night(day)
    assert "at first showed `AssertionError: old`" in yard.github.bodies()[1]
    assert "wheel folder" not in yard.github.bodies()[1]
