"""Interruptions, and what may be reused afterwards."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from bisectbot.failures.signature import signature_of
from bisectbot.index.disk_cache import KnownUrls
from bisectbot.runner.run_log import RunLog


def recording_script(workspace, extra=""):
    return f"import lib, os, time\nprint(lib.N, file=open({str(workspace.root / 'ran')!r}, 'a', 1))\n{extra}\nassert lib.N < 6"


def builds_run(workspace):
    return (workspace.root / "ran").read_text().split() if (workspace.root / "ran").exists() else []


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_the_same_command_resumes_without_repeating_finished_runs(workspace, stop, status):
    workspace.releases(*[""] * 9)
    pid = workspace.root / "pid"
    stall = f"if lib.N == 7 and not os.path.exists({str(pid)!r}):\n    print(os.getpid(), file=open({str(pid)!r}, 'w', 1)); time.sleep(600)"
    arguments = [
        "run",
        workspace.script(recording_script(workspace, stall)),
        "--good",
        "1.0",
        "--steady",
        "--timeout",
        600,
        *workspace.flags,
    ]
    with subprocess.Popen(workspace.command(*arguments), stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: pid.exists() and pid.read_text())
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    wait_for(lambda: not psutil.pid_exists(int(pid.read_text())))

    done = workspace.cli(*arguments)
    assert done.stdout.startswith("First failing build: lib 6.0")
    assert builds_run(workspace) == ["9", "1", "5", "7", "7", "6"]
    assert not list((workspace.cache / "venvs").glob("bisectbot*")) + list(workspace.tmp.glob("bisectbot*"))


@pytest.mark.slow
def test_whatever_could_change_a_verdict_prevents_reuse(workspace, monkeypatch):
    workspace.releases(*[""] * 6)
    workspace.script("", "helper.py")
    code = recording_script(workspace, "import helper; os.environ.get('SWITCH'); 'data.txt'")

    def new_runs(text=code, **options):
        before = len(builds_run(workspace))
        assert workspace.bisect(text, good="5.0", steady=True, **options).status == "found"
        return len(builds_run(workspace)) - before

    assert [new_runs(), new_runs()] == [2, 0]
    assert [new_runs(fresh=True), new_runs()] == [2, 0]
    assert [new_runs(code + "\n#"), new_runs(timeout=99), new_runs(args=["-v"])] == [2, 2, 2]
    changes = [
        lambda: workspace.script("EDITED = 1", "helper.py"),
        lambda: workspace.script("new", "data.txt"),
        lambda: workspace.gpu("NVIDIA H100, 580.65.06, 9.0"),
        lambda: workspace.gpu("NVIDIA H100, 590.44.01, 9.0"),
        lambda: monkeypatch.setenv("SWITCH", "on"),
        lambda: monkeypatch.setenv("TORCH_LOGS", "dynamo"),
        lambda: workspace.releases(*["REBUILT = 1"] * 6),
    ]
    for change in changes:
        change()
        assert new_runs() == 2


@pytest.mark.slow
def test_a_truncated_last_line_in_the_log_costs_one_run(workspace):
    workspace.releases(*[""] * 6)
    log = Path(workspace.bisect(recording_script(workspace), good="5.0", steady=True).logs) / "runs.jsonl"
    log.write_bytes(log.read_bytes()[:-40])
    for _ in range(2):
        assert workspace.bisect(recording_script(workspace), good="5.0", steady=True).status == "found"
    assert builds_run(workspace) == ["5", "6", "6"]


def test_a_log_of_format_1_is_read_completely(tmp_path):
    stored = Path(__file__).parents[1] / "data" / "runs-format-1.jsonl"
    shutil.copy(stored, RunLog(tmp_path, {}, fresh=False).folder / "runs.jsonl")
    log = RunLog(tmp_path, {}, fresh=False)
    runs = [run for runs in log.runs.values() for run in runs]
    assert len(runs) + len(log.loads) == sum(json.loads(line)["kind"] != "fresh" for line in stored.open())
    assert [signature_of(run) and signature_of(run).summary for run in runs] == ["ValueError: no scale", None]


def test_remembered_urls_of_format_1_are_read_completely(tmp_path):
    folder = tmp_path / "seen" / "05f7413ff7a07a14"
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "data" / "seen-format-1.jsonl", folder / "torch.jsonl")
    (wheel,) = KnownUrls(tmp_path, "https://download.pytorch.org/whl").wheels("torch")
    assert wheel.url.startswith("https://download.pytorch.org/whl/nightly/cu128/torch-2.9.0.dev20250706%2Bcu128")
    assert (wheel.variant, wheel.uploaded.hour) == ("cu128", 9)


@pytest.mark.slow
def test_a_full_disk_is_status_3_and_no_verdict(workspace):
    workspace.releases("", "#" * 300_000)
    arguments = ["run", workspace.script("import lib\nassert lib.N < 2"), "--good", "1.0", "--steady", *workspace.flags]
    limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "-", *workspace.command(*arguments)]
    full = subprocess.run(limited, capture_output=True, text=True, check=False)
    assert (full.returncode, full.stdout) == (3, "")
    assert "Traceback" not in full.stderr
    assert workspace.cli(*arguments).returncode == 0
