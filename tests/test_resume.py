"""Interruptions, and what may be reused afterwards."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from bisectbot.probe.runlog import RunLog
from bisectbot.probe.signature import signature_of
from bisectbot.timeline.seen import Seen


def recorded(desk, extra=""):
    return (
        f"import lib, os, time\nprint(lib.N, file=open({str(desk.root / 'ran')!r}, 'a', 1))\n{extra}\nassert lib.N < 6"
    )


def ran(desk):
    return (desk.root / "ran").read_text().split() if (desk.root / "ran").exists() else []


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_the_same_command_goes_on_without_repeating_finished_runs(desk, stop, status):
    desk.releases(*[""] * 9)
    pid = desk.root / "pid"
    stall = f"if lib.N == 7 and not os.path.exists({str(pid)!r}):\n    print(os.getpid(), file=open({str(pid)!r}, 'w', 1)); time.sleep(600)"
    arguments = ["run", desk.script(recorded(desk, stall)), "--good", "1.0", "--steady", "--timeout", 600, *desk.flags]
    with subprocess.Popen(desk.command(*arguments), stderr=subprocess.PIPE, text=True) as bot:
        wait_for(lambda: pid.exists() and pid.read_text())
        bot.send_signal(stop)
        assert "Traceback" not in bot.communicate()[1]
    assert bot.returncode == status
    wait_for(lambda: not psutil.pid_exists(int(pid.read_text())))

    done = desk.cli(*arguments)
    assert done.stdout.startswith("First failing build: lib 6.0")
    assert ran(desk) == ["9", "1", "5", "7", "7", "6"]
    assert not list((desk.cache / "venvs").glob("bisectbot*")) + list(desk.tmp.glob("bisectbot*"))


def test_whatever_could_change_a_verdict_prevents_reuse(desk, monkeypatch):
    desk.releases(*[""] * 6)
    desk.script("", "helper.py")
    code = recorded(desk, "import helper; os.environ.get('SWITCH'); 'data.txt'")

    def new_runs(text=code, **options):
        before = len(ran(desk))
        assert desk.bisect(text, good="5.0", steady=True, **options).status == "found"
        return len(ran(desk)) - before

    assert [new_runs(), new_runs()] == [2, 0]
    assert [new_runs(fresh=True), new_runs()] == [2, 0]
    assert [new_runs(code + "\n#"), new_runs(timeout=99), new_runs(args=["-v"])] == [2, 2, 2]
    changes = [
        lambda: desk.script("EDITED = 1", "helper.py"),
        lambda: desk.script("new", "data.txt"),
        lambda: desk.gpu("NVIDIA H100, 580.65.06, 9.0"),
        lambda: desk.gpu("NVIDIA H100, 590.44.01, 9.0"),
        lambda: monkeypatch.setenv("SWITCH", "on"),
        lambda: monkeypatch.setenv("TORCH_LOGS", "dynamo"),
        lambda: desk.releases(*["REBUILT = 1"] * 6),
    ]
    for change in changes:
        change()
        assert new_runs() == 2


def test_a_torn_last_line_costs_one_run(desk):
    desk.releases(*[""] * 6)
    log = Path(desk.bisect(recorded(desk), good="5.0", steady=True).logs) / "runs.jsonl"
    log.write_bytes(log.read_bytes()[:-40])
    for _ in range(2):
        assert desk.bisect(recorded(desk), good="5.0", steady=True).status == "found"
    assert ran(desk) == ["6", "5", "5"]


def test_a_log_of_format_1_opens_whole(tmp_path):
    stored = Path(__file__).parent / "data" / "runs-format-1.jsonl"
    shutil.copy(stored, RunLog(tmp_path, {}, fresh=False).folder / "runs.jsonl")
    log = RunLog(tmp_path, {}, fresh=False)
    runs = [run for runs in log.runs.values() for run in runs]
    assert len(runs) + len(log.loads) == sum(json.loads(line)["kind"] != "fresh" for line in stored.open())
    assert [signature_of(run) and signature_of(run).summary for run in runs] == ["ValueError: no scale", None]


def test_remembered_urls_of_format_1_open_whole(tmp_path):
    folder = tmp_path / "seen" / "05f7413ff7a07a14"
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).parent / "data" / "seen-format-1.jsonl", folder / "torch.jsonl")
    (wheel,) = Seen(tmp_path, "https://download.pytorch.org/whl").wheels("torch")
    assert wheel.url.startswith("https://download.pytorch.org/whl/nightly/cu128/torch-2.9.0.dev20250706%2Bcu128")
    assert (wheel.variant, wheel.uploaded.hour) == ("cu128", 9)


def test_a_full_disk_is_status_3_and_no_verdict(desk):
    desk.releases("", "#" * 300_000)
    arguments = ["run", desk.script("import lib\nassert lib.N < 2"), "--good", "1.0", "--steady", *desk.flags]
    limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "-", *desk.command(*arguments)]
    full = subprocess.run(limited, capture_output=True, text=True, check=False)
    assert (full.returncode, full.stdout) == (3, "")
    assert "Traceback" not in full.stderr
    assert desk.cli(*arguments).returncode == 0
