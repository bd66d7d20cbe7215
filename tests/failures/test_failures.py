"""Which failures count as the bug, on real processes."""

import subprocess
import time

import psutil
import pytest

import bisectbot
from bisectbot.runner import timeouts
from tests.failures.libs import CALL, WRAPPED, lib_with
from tests.world.wheels import module

pytestmark = pytest.mark.slow


def test_the_cause_inside_a_wrapper_is_what_the_report_shows(workspace):
    workspace.releases(lib_with("pass"), WRAPPED.format("assert 0, 'outputs alias'"))
    (failure,) = workspace.bisect(CALL, steady=True).failures
    assert (failure.summary, failure.wrapper) == ("AssertionError: outputs alias", "BackendCompilerFailed")
    assert failure.where.startswith("lib/__init__.py:")


WAYS_TO_RUN = {
    "an exec": "import os, sys\nif not sys.argv[1:]:\n    os.execve(sys.executable, [sys.executable, __file__, 'again'], {})\n"
    + CALL,
    "a pool": "import lib, multiprocessing as mp\nif __name__ == '__main__':\n    mp.get_context('spawn').Pool(1).apply(lib.go)",
    "a child": "import subprocess, sys\nsys.exit(subprocess.call([sys.executable, '-c', 'import lib; lib.go()']))",
    "a handler": "import lib, sys\ntry:\n    lib.go()\nexcept Exception:\n    print('FAILED')\n    sys.exit(1)",
    "a checked child": "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import lib; lib.go()'], check=True)",
    "a worker": "import lib, multiprocessing as mp\nworker = mp.get_context('fork').Process(target=lib.go)\nworker.start(); worker.join()\nassert worker.exitcode == 0",
    "noise at exit": "import atexit\natexit.register(print, 'error: nothing\\n' * 50)\n" + CALL,
}


@pytest.mark.parametrize("way", WAYS_TO_RUN)
def test_the_exception_is_found_however_the_script_runs_the_library(workspace, way):
    workspace.releases(
        lib_with("pass"),
        lib_with("raise ValueError('unrelated')"),
        lib_with("raise ValueError('scale must be positive')"),
    )
    result = workspace.bisect(WAYS_TO_RUN[way], steady=True)
    assert [run.outcome for run in result.runs] == ["fail", "pass", "other"]
    assert result.failures[0].summary == "ValueError: scale must be positive"


def test_an_unrelated_failure_at_the_bad_end_gives_both_changes(workspace):
    unrelated = "import os\nos.int1"
    workspace.releases("old = 1", "old = 1", "", "", unrelated, unrelated)
    result = workspace.bisect("from lib import old", steady=True)
    assert (result.status, result.before.version, result.suspects) == ("range", "2.0", ("3.0", "4.0", "5.0"))
    assert any("failing since 3.0, and with the bad point's error since 5.0" in note for note in result.notes)
    assert [(stretch.first, stretch.outcome) for stretch in result.stretches] == [
        ("1.0", "pass"),
        ("3.0", "other"),
        ("5.0", "fail"),
    ]


def test_builds_that_do_not_load_or_exit_125_stay_suspects(workspace):
    workspace.releases("", "raise OSError('undefined symbol: _ZN3c10')", "", "", "")
    (workspace.wheels / "lib-4.0-py3-none-any.whl").write_text("cut short")
    result = workspace.bisect("import lib, sys\nif lib.N == 3: sys.exit(125)\nassert lib.N == 1", any_failure=True)
    assert (result.status, result.suspects) == ("range", ("2.0", "3.0", "4.0", "5.0"))
    assert {run.outcome for run in result.runs if run.version in ("2.0", "3.0", "4.0")} == {"skip"}


def test_any_failure_counts_every_failure_as_the_bug(workspace):
    workspace.releases(lib_with("pass"), lib_with("raise KeyError"), lib_with("raise ValueError"))
    assert workspace.bisect(CALL, any_failure=True, steady=True).suspects == ("2.0",)


def test_fail_on_finds_a_log_line_in_the_middle_of_much_output(workspace):
    workspace.releases("", "", "")
    noise = "print('error: harmless\\n' * 200_000)\n"
    code = f"import lib\n{noise}if lib.N > 1: print('[TRT] [E] ScaleMode is illegal')\n{noise}"
    result = workspace.bisect(code, fail_on=r"^\[TRT\].*illegal", steady=True)
    assert (result.suspects, result.failures[0].summary) == (("2.0",), "[TRT] [E] ScaleMode is illegal")


def test_a_flood_of_output_keeps_its_head_and_tail(workspace):
    workspace.releases("", "")
    result = workspace.bisect(
        "import lib\nprint('head')\nfor _ in range(50): print('.' * 1_000_000)\nassert lib.N < 2, 'tail'", steady=True
    )
    log = (workspace.root / result.logs / result.runs[0].log).read_text()
    assert log.startswith("head") and log.endswith("AssertionError: tail\n") and len(log) < 1_100_000


def test_a_timeout_kills_detached_descendants(workspace):
    workspace.releases("", "")
    marker = f"sleeper-{workspace.root.name}-{time.time()}"
    code = f"""
        import lib, os, sys, time
        if os.fork() == 0:
            os.setsid()
            if os.fork() == 0:
                os.execv(sys.executable, [sys.executable, '-c', 'import time; time.sleep(600)', {marker!r}])
            os._exit(0)
        time.sleep(600 if lib.N == 2 else 0.3)
    """
    result = workspace.bisect(code, timeout=4, steady=True)
    assert (result.suspects, result.failures[0].summary[:13]) == (("2.0",), "no exit after")
    assert not [process for process in psutil.process_iter(["cmdline"]) if marker in (process.info["cmdline"] or ())]


def test_without_a_timeout_a_hang_at_exit_is_found_and_a_slow_build_is_not_blamed(workspace, monkeypatch):
    monkeypatch.setattr(timeouts, "_LEAST_SECONDS", 1.0)
    monkeypatch.setattr(timeouts, "_TIMES_THE_SLOWEST", 1)
    workspace.releases("SECONDS = 0", "SECONDS = 3", "SECONDS = 600")
    code = "import lib, threading, time\nthreading.Thread(target=time.sleep, args=[lib.SECONDS]).start()"
    result = workspace.bisect(code, steady=True)
    assert (result.suspects, result.failures[0].summary[:13]) == (("3.0",), "no exit after")


def test_memory_growth_is_stopped_at_the_cap(workspace):
    workspace.releases("", "")
    code = "import lib, time\nheap = []\nfor _ in range(200 * (lib.N - 1)):\n    heap.append(b'x' * 10**7); time.sleep(0.05)"
    result = workspace.bisect(code, memory_limit="100MB", steady=True)
    assert (result.status, result.failures[0].summary) == ("found", "grew past the memory limit")


def run_counter(workspace):
    """Script lines that set `run_number` to the number of runs so far."""
    lines = [
        "import lib, os, random",
        f"counter = open({str(workspace.root / 'counter')!r}, 'ab', 0)",
        "run_number = counter.tell()",
    ]
    return "\n".join([*lines, "counter.write(b'.')", "random.seed(run_number)", ""])


def test_a_flaky_bug_that_fails_in_two_ways_is_found(workspace):
    workspace.releases(*[""] * 8)
    code = "draw = random.random() if lib.N >= 6 else 1\nif draw < 0.3: os.kill(os.getpid(), 11)\nif draw < 0.6: len(3)"
    result = workspace.bisect(run_counter(workspace) + code)
    assert (result.status, result.suspects) == ("found", ("6.0",))
    assert result.confidence >= 0.99
    assert 0.3 < result.failure_rate < 0.9
    assert {failure.summary.split(":")[0] for failure in result.failures} == {"killed by SIGSEGV", "TypeError"}


def test_the_report_quotes_the_bisected_failure_and_tells_what_else_was_seen(workspace):
    workspace.releases(*[""] * 12)
    code = (
        "import lib\nif lib.N == 9: {}['weight']\nerror = (lib.N > 2) * 0.2 + (lib.N > 9) * 5\nassert not error, error"
    )
    result = workspace.bisect(code, steady=True)
    assert result.summary.endswith("2.0, passes. The failure: `AssertionError: 0.2`.")
    notes = "\n".join(result.notes)
    assert "second change, between 8.0 and 10.0. 8.0 shows `AssertionError: 0.2`, and 10.0 shows" in notes
    assert "Another failure was first seen on 9.0, and not on 8.0: `KeyError: 'weight'`." in notes
    unrun = sum(build.outcome is None for build in result.timeline[3:])
    assert f"Of 8 builds between the change and the later end, {unrun} did not run" in notes


def test_a_swap_that_fails_by_chance_blames_no_package(workspace):
    for number in (1, 2):
        module("lib", f"{number}.0", f"N = {number}", requires=[f"dep=={number}.0"]).save(workspace.wheels)
        module("dep", f"{number}.0", f"N = {number}").save(workspace.wheels)
    flag = workspace.root / "failed once"
    code = f"""
        import dep, lib, pathlib
        flag = pathlib.Path({str(flag)!r})
        fluke = (lib.N, dep.N) == (2, 1) and not flag.exists() and not flag.touch()
        assert dep.N == 1 and not fluke
    """
    assert workspace.bisect(code).blame == ("dep",)
    assert flag.exists()


def test_a_metric_s_spike_does_not_hide_the_change_that_stayed(workspace):
    workspace.releases(*(f"MS = {ms}" for ms in (10, 10, 20, 20, 20, 20, 10, 10, 10, 20, 20)))
    assert workspace.bisect("import lib\nprint('ms:', lib.MS)", metric=r"ms: (\d+)").suspects == ("10.0",)


def test_a_passing_bad_end_is_retried_and_a_scan_is_suggested_which_finds_both_changes(workspace):
    workspace.releases(*[""] * 5)
    code = "import lib\nassert lib.N not in (2, 3)"
    result = workspace.bisect(code)
    assert (result.status, result.before, result.suspects) == ("not-reproduced", None, ())
    assert "above 21%" in result.notes[0] and "--scan" in result.notes[1]
    changes = workspace.bisect(code, scan=True).changes
    assert [(change.after, change.direction) for change in changes] == [("2.0", "regression"), ("4.0", "fix")]


def test_a_spent_budget_gives_a_range_and_a_larger_one_goes_on(workspace):
    workspace.releases(*[""] * 9)
    limited = workspace.bisect("import lib\nassert lib.N < 7", steady=True, max_runs=3)
    assert (limited.status, limited.suspects) == ("range", ("6.0", "7.0", "8.0", "9.0"))
    assert workspace.bisect("import lib\nassert lib.N < 7", steady=True).suspects == ("7.0",)


def test_neighbours_that_the_budget_left_unconfirmed_are_not_called_found(workspace):
    workspace.releases("", "")
    assert workspace.bisect("import lib\nassert lib.N < 2", max_runs=2).status == "range"


def test_without_a_good_point_the_search_steps_back(workspace):
    workspace.releases("raise OSError('too old')", *[""] * 5)
    assert workspace.bisect("import lib\nassert lib.N < 4", good=None, steady=True).suspects == ("4.0",)
    result = workspace.bisect("import lib\nassert lib.N < 0", good=None, steady=True)
    assert result.status == "inconclusive"
    assert "failing as far back as lib 2.0" in result.summary


@pytest.mark.parametrize(
    ("line", "named"), [("import nowhere", "module `nowhere`"), ("open('weights.pt')", "file `weights.pt`")]
)
def test_what_both_ends_lack_is_named(workspace, line, named):
    workspace.releases("", "")
    result = workspace.bisect(f"import lib\n{line}")
    assert result.status == "good-fails"
    assert named in result.notes[0]


def test_a_missing_gpu_is_a_machine_error(workspace):
    workspace.releases("", "")
    with pytest.raises(bisectbot.MachineError, match="needs a GPU"):
        workspace.bisect("import lib\nraise RuntimeError('Found no NVIDIA driver on your system.')")


@pytest.mark.parametrize("error", ["CUDA-capable device(s) is/are busy or unavailable", "CUDA out of memory"])
def test_a_busy_gpu_is_retried_and_never_counts_as_a_failure(workspace, error):
    workspace.gpu("NVIDIA H100, 580.65.06, 9.0", memory="70000, 80000")
    workspace.releases("", "", "")
    result = workspace.bisect(
        f"{run_counter(workspace)}if run_number == 2: raise RuntimeError({error!r})\nassert lib.N < 3", steady=True
    )
    assert [run.outcome for run in result.runs] == ["fail", "pass", "pass"]


def test_a_metric_finds_a_shift_and_its_size(workspace):
    workspace.releases(*[""] * 8)
    result = workspace.bisect(
        run_counter(workspace) + "print('ms:', random.gauss(100 + 8 * (lib.N >= 4), 1))", metric=r"ms: (\S+)"
    )
    assert (result.status, result.suspects, result.blame) == ("found", ("4.0",), ("lib",))
    assert result.metric.interval[0] < 8 < result.metric.interval[1]
    assert "The metric by build" in result.to_text()


def test_a_metric_refuses_ends_that_it_cannot_tell_apart(workspace):
    workspace.releases("", "", "")
    result = workspace.bisect(run_counter(workspace) + "print('ms:', random.gauss(100, 1))", metric=r"ms: (\S+)")
    assert (result.status, result.suspects) == ("inconclusive", ())
    assert "cannot be told apart" in result.summary


def test_a_gradual_drift_is_a_range(workspace):
    workspace.releases(*[""] * 9)
    result = workspace.bisect("import lib\nprint('error:', lib.N / 100)", metric=r"error: (\S+)", steady=True)
    assert result.status == "range"
    assert "5.0" in result.suspects


def test_a_metric_that_matches_several_lines_shows_them(workspace):
    workspace.releases("", "")
    with pytest.raises(bisectbot.InputError, match=r"warm-up ms: 9\n.*final ms: 2"):
        workspace.bisect("print('warm-up ms: 9\\nfinal ms: 2')", metric=r"ms: (\d+)")


@pytest.mark.parametrize("elsewhere", ["import os; os.kill(os.getpid(), 11)", "def setup(): go(True)"])
def test_a_crash_at_import_or_on_another_line_is_not_the_bug(workspace, elsewhere):
    lib = "import os\ndef setup(): pass\ndef go(crash=N == 3): crash and os.kill(os.getpid(), 11)\n"
    workspace.releases(lib, lib + elsewhere, lib)
    assert workspace.bisect("import lib\nlib.setup()\nlib.go()", steady=True).suspects == ("2.0", "3.0")


def test_a_failure_that_never_recurs_blames_no_build(workspace):
    workspace.releases("", "", "")
    result = workspace.bisect(run_counter(workspace) + "if run_number == 0: raise ConnectionResetError")
    assert (result.status, result.suspects) == ("not-reproduced", ())


def test_fail_on_ignores_the_source_that_a_traceback_quotes(workspace):
    workspace.releases("def log(): return ''", "def log(): raise OSError", "def log(): return 'graph break'")
    code = "import lib\nif 'graph break' in lib.log(): print('    graph break')"
    assert workspace.bisect(code, fail_on="graph break", steady=True).suspects == ("2.0", "3.0")


@pytest.mark.parametrize("middle_build", ["MS = 20; OK = False", "MS = 900; OK = True"])
def test_a_number_from_a_crashed_run_or_far_past_the_ends_blames_no_build(workspace, middle_build):
    workspace.releases("MS = 10; OK = True", middle_build, "MS = 20; OK = True")
    result = workspace.bisect("import lib\nprint('ms:', lib.MS)\nassert lib.OK", metric=r"ms: (\d+)", steady=True)
    assert result.suspects == ("2.0", "3.0")


def test_a_scan_between_passing_ends_reports_every_kind_of_failure(workspace):
    workspace.releases(
        lib_with("pass"), lib_with("raise OSError"), lib_with("pass"), lib_with("raise ValueError"), lib_with("pass")
    )
    result = workspace.bisect(CALL, scan=True, steady=True)
    assert [change.after for change in result.changes] == ["2.0", "3.0", "4.0", "5.0"]
    assert [stretch.detail for stretch in result.stretches if stretch.outcome == "fail"] == ["OSError", "ValueError"]


def test_timed_runs_of_two_jobs_never_overlap(workspace):
    workspace.releases("", "", "")
    code = f"""
        import fcntl, lib, time
        fcntl.flock(machine := open({str(workspace.root / "machine")!r}, "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.5)
        print("ms:", lib.N // 3)
    """
    arguments = ["run", workspace.script(code), "--good", "1.0", "--metric", r"ms: (\d+)", "--steady", *workspace.flags]
    jobs = [
        subprocess.Popen(workspace.command(*arguments, "--cache-dir", name), stdout=subprocess.PIPE) for name in "ab"
    ]
    assert [job.communicate()[0][:28] for job in jobs] == [b"First failing build: lib 3.0"] * 2
