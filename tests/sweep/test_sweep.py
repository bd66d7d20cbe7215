"""Which changes a sweep finds and comments on. `lib.N` is the nightly's day in March 2025."""

import os
import signal
import subprocess
import time
from xml.etree import ElementTree

import pytest

from bisectbot.errors import InputError
from tests.world.github import Fault
from tests.world.wheels import Dist

pytestmark = pytest.mark.slow


def test_a_regression_and_its_fix_get_one_comment_each_although_days_were_skipped(sweep):
    sweep.publish(*range(1, 10))
    sweep.add_repro("a.py", "assert not 4 <= lib.N < 8", issue=1, header='good = "2025.3.1"\nbad = "2025.3.5"')
    assert [sweep.run_on_day(day).status for day in (1, 2, 6, 6, 7, 9)] == [0, 0, 1, 0, 0, 0]
    assert sweep.headlines() == ["`a.py` broke in lib 2025.3.4", "`a.py` was fixed in lib 2025.3.8"]
    assert str(sweep.workspace.cache) not in sweep.github.bodies()[0]
    # Replaying older builds and then returning to the newest one reports nothing.
    assert [(result.status, result.changes) for result in map(sweep.run_on_day, (5, 3, 9))] == [(0, [])] * 3
    assert len(sweep.headlines()) == 2


def test_repros_that_change_in_one_build_are_reported_together(sweep, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    sweep.publish(1, 2)
    for name, issue in (("a.py", 1), ("b.py", 1), ("c.py", 2)):
        sweep.add_repro(name, "assert lib.N < 2, '<b>@maintainer</b> \\x1b[31m\\x00'", issue)
    sweep.add_repro("d.py", "assert False")
    sweep.run_on_day(1)
    assert sweep.run_on_day(2, "--junit", "junit.xml").status == 1
    assert (sweep.headlines(1), sweep.headlines(2)) == (
        ["`a.py` and `b.py` broke in lib 2025.3.2"],
        ["`c.py` broke in lib 2025.3.2"],
    )
    assert "also changed `a.py` and `b.py`" in sweep.github.bodies(2)[0]
    assert "- `a.py`, `b.py` and `c.py` broke in lib 2025.3.2." in (sweep.workspace.root / "summary.md").read_text()
    failures = ElementTree.parse("junit.xml").iter("failure")
    assert [failure.get("type") for failure in failures] == ["regression"] * 3 + ["fail"]


def test_broken_and_missing_nightlies_are_one_event_each_and_a_change_behind_them_is_found(sweep):
    sweep.publish(1, 5)
    sweep.publish(2, 3, code="raise OSError('undefined symbol')")
    sweep.add_repro("a.py", "assert lib.N < 2", issue=1)
    sweep.add_repro("b.py", "pass", issue=2)
    results = [sweep.run_on_day(day, "--issue", "owner/repo#9") for day in (1, 2, 3, 4)]
    kinds = [[event["kind"] for event in result.report["events"]] for result in results]
    assert kinds == [[], ["broken"], ["broken"], ["broken", "missing"]]
    assert {result.status for result in results} == {0}
    assert (sweep.headlines(1), sweep.headlines(2), len(sweep.headlines(9))) == ([], [], 2)
    assert sweep.run_on_day(5).status == 1
    assert sweep.headlines(1) == ["`a.py` broke in one of 3 builds of lib, from 2025.3.2 to 2025.3.5"]


def test_a_nightly_that_imports_but_fails_every_repro_alike_is_one_event(sweep):
    sweep.publish(1, code="def start(): pass")
    sweep.publish(2, code="def start(): raise RuntimeError('no kernel image')")
    for number in range(1, 11):
        sweep.add_repro(f"{number}.py", "lib.start()", issue=number)
    sweep.run_on_day(1)
    second = sweep.run_on_day(2)
    assert (second.status, len(second.report["events"]), sweep.github.comments) == (0, 1, [])


def test_a_different_failure_is_not_a_fix_and_widens_the_range_of_the_later_fix(sweep):
    sweep.publish(1, 2, 3)
    sweep.add_repro("a.py", "assert lib.N > 1\nif lib.N == 2:\n    raise KeyError('else')", issue=1)
    sweep.add_repro("b.py", "print('illegal' if lib.N == 1 else '')\nassert lib.N != 2", 2, "fail-on = 'illegal'")
    sweep.run_on_day(1)
    second = sweep.run_on_day(2)
    assert (second.outcomes, second.changes) == ({"a.py": "fail", "b.py": "other"}, [])
    sweep.run_on_day(3)
    assert sweep.headlines(1) == ["`a.py` was fixed in one of 2 builds of lib, from 2025.3.2 to 2025.3.3"]
    assert len(sweep.headlines(2)) == 1


def test_a_changed_machine_or_an_edit_blames_no_build(sweep):
    sweep.publish(1, 2)
    flag = sweep.workspace.root / "driver"
    sweep.add_repro("machine.py", f"import os\nassert not os.path.exists({str(flag)!r})", issue=1)
    sweep.add_repro("edited.py", "import limits\nassert lib.N < limits.LIMIT", issue=1)
    sweep.add_repro("with_comment.py", "assert lib.N < 2", issue=2)
    sweep.workspace.script("LIMIT = 9", "repros/limits.py")
    sweep.run_on_day(1)
    flag.touch()
    sweep.workspace.script("LIMIT = 2", "repros/limits.py")
    sweep.add_repro("with_comment.py", "# A new comment.\nassert lib.N < 2", issue=2)
    second = sweep.run_on_day(2)
    assert second.changes == [
        ("machine.py", "regression", "dismissed"),
        ("with_comment.py", "regression", "found", "2025.3.2"),
    ]
    assert (second.report["helpers"], sweep.headlines(1)) == (["limits.py"], [])


def test_a_flaky_repro_is_marked_and_gets_no_comment(sweep):
    sweep.publish(1, 2, 3, 4)
    counter = sweep.workspace.root / "runs"
    code = f"with open({str(counter)!r}, 'a') as file:\n    file.write('.')\n    assert file.tell() % 4"
    sweep.add_repro("a.py", code, issue=1, header="")
    results = [sweep.run_on_day(day) for day in (1, 2)]
    assert [result.status for result in results] == [0, 0]
    assert [result.outcomes["a.py"] for result in results] == ["pass", "flaky"]
    assert sweep.headlines() == []


def test_a_steady_repro_that_turns_flaky_is_bisected_and_told_once(sweep):
    sweep.publish(1, 2, 3, 4)
    counter = sweep.workspace.root / "runs"
    code = f"with open({str(counter)!r}, 'a') as file:\n    file.write('.')\n    assert lib.N < 2 or file.tell() % 2"
    sweep.add_repro("a.py", code, issue=1, header="")
    for day in (1, 3, 4):
        sweep.run_on_day(day)
    assert sweep.headlines() == ["`a.py` broke in lib 2025.3.2"]


def test_a_regression_that_a_machine_fault_hid_is_found_by_the_next_sweep(sweep):
    sweep.publish(1, 2, 3)
    fault = sweep.workspace.root / "fault"
    sweep.add_repro("a.py", f"import os\nassert not os.path.exists({str(fault)!r})\nassert lib.N < 2, 'the bug'", 1)
    sweep.run_on_day(1)
    fault.touch()
    assert sweep.run_on_day(2).changes == [("a.py", "regression", "dismissed")]
    fault.unlink()
    assert sweep.run_on_day(3).status == 1
    assert sweep.headlines() == ["`a.py` broke in lib 2025.3.2"]


def test_a_slowdown_that_a_busy_machine_hid_is_found_by_the_next_sweep(sweep):
    sweep.publish(1, 2, 3)
    busy = sweep.workspace.root / "busy"
    code = f"import os\nprint('ms:', 20 if lib.N > 2 or os.path.exists({str(busy)!r}) else 10)"
    sweep.add_repro("a.py", code, issue=1, header="metric = 'ms: (.+)'\nsteady = true")
    sweep.run_on_day(1)
    busy.touch()
    sweep.run_on_day(2)
    busy.unlink()
    sweep.run_on_day(3)
    assert sweep.headlines() == ["`a.py` changed in lib 2025.3.3"]


def test_a_change_whose_older_wheel_is_missing_stays_open(sweep):
    sweep.publish(1, 2, 3)
    sweep.add_repro("a.py", "assert lib.N < 3", issue=1)
    sweep.run_on_day(1)
    (sweep.workspace.wheels / "lib-2025.3.1-py3-none-any.whl").unlink()
    sweep.run_on_day(3)
    sweep.publish(1)
    sweep.run_on_day(3)
    assert sweep.headlines() == ["`a.py` broke in lib 2025.3.3"]


def test_a_bisection_with_no_time_left_waits_for_the_next_sweep(sweep):
    sweep.publish(1, 2, 3, 4)
    sweep.add_repro("a.py", "assert lib.N not in (2, 3)", issue=1)
    sweep.run_on_day(1)
    out_of_time = sweep.run_on_day(3, "--max-time", "0.001")
    assert (out_of_time.status, out_of_time.changes, sweep.headlines()) == (
        1,
        [("a.py", "regression", "confirmed")],
        [],
    )
    assert sweep.run_on_day(4).status == 0
    assert sweep.headlines() == ["`a.py` broke in lib 2025.3.2", "`a.py` was fixed in lib 2025.3.4"]


def test_a_comment_is_posted_once_despite_a_refusal_a_lost_record_and_a_sweep_without_the_flag(sweep):
    sweep.publish(1, 2)
    sweep.add_repro("a.py", "assert lib.N < 2", issue=1)
    assert [sweep.run("--at", version).status for version in ("2025.3.1", "nightly")] == [0, 1]
    sweep.github.faults.append(Fault("POST", 403, "Resource not accessible by integration"))
    assert (sweep.run_on_day(2).status, sweep.headlines()) == (3, [])
    before = set(sweep.state.rglob("*.jsonl"))
    assert sweep.run_on_day(2, "--no-run").status == 0
    (record,) = set(sweep.state.rglob("*.jsonl")) - before
    record.unlink()
    sweep.run_on_day(2, "--no-run")
    assert sweep.headlines() == ["`a.py` broke in lib 2025.3.2"]
    sweep.github.requests.clear()
    sweep.run_on_day(2)
    assert sweep.github.requests == []
    sweep.environment = {"GITHUB_API_URL": f"{sweep.github.url}/without/a/token"}
    with pytest.raises(InputError, match="GITHUB_TOKEN"):
        sweep.run_on_day(2)


def test_a_sweep_killed_while_it_bisects_is_finished_by_the_next(sweep):
    sweep.publish(1, 2, 3)
    stuck = sweep.workspace.root / "stuck"
    code = f"import os, time\nif lib.N == 2 and not os.path.exists({str(stuck)!r}):\n    open({str(stuck)!r}, 'w')\n    time.sleep(60)\nassert lib.N < 2"
    sweep.add_repro("a.py", code, issue=1)
    sweep.run_on_day(1)
    with subprocess.Popen(
        sweep.workspace.command(*sweep.arguments("--comment")), env=os.environ | sweep.environment
    ) as process:
        while not stuck.exists() and process.poll() is None:
            time.sleep(0.05)
        os.kill(process.pid, signal.SIGKILL)
    assert [sweep.run_on_day(3).status for _ in range(2)] == [1, 0]
    assert sweep.headlines() == ["`a.py` broke in lib 2025.3.2"]


def test_a_missing_module_that_a_later_build_happens_to_install_is_not_a_fix(sweep):
    sweep.publish(1)
    Dist("lib", "2025.3.2", {"lib/__init__.py": "", "plots.py": ""}).save(sweep.workspace.wheels)
    sweep.add_repro("a.py", "import plots", issue=1)
    assert [sweep.run_on_day(day).outcomes["a.py"] for day in (1, 2)] == ["other", "pass"]
    assert sweep.headlines() == []


def test_a_different_failure_after_a_fix_is_flagged_as_possibly_another_bug(sweep):
    sweep.publish(1, 2, 3)
    sweep.add_repro("a.py", "assert lib.N > 1, 'old'\nlib.N < 3 or lib.gone", issue=1)
    for day in (1, 2, 3):
        sweep.run_on_day(day)
    assert "at first showed `AssertionError: old`" in sweep.github.bodies()[1]
    assert "wheel folder" not in sweep.github.bodies()[1]


def test_a_comment_does_not_mention_the_runners_log(sweep):
    sweep.publish(1, 2)
    sweep.add_repro("a.py", "assert lib.N < 2", issue=1)
    for day in (1, 2):
        sweep.run_on_day(day)
    (body,) = sweep.github.bodies()
    assert "Logs:" not in body and "--fresh" not in body
