"""Runs share a GPU as far as they fit, and sharing never changes an answer."""

import re
import textwrap
from pathlib import Path

import pytest

from bisectbot.failures.run import Run
from bisectbot.runner import capacity
from bisectbot.runner.run_log import RunLog
from tests.world.project import Project

REPRO = """
import lib, os, time
start = time.time()
open(os.environ["TMPDIR"] + "/holds-gpu-memory", "w")
time.sleep(0.7)
print("ran", lib.N, start, time.time())
"""


@pytest.fixture
def machine(workspace, monkeypatch):
    """Eight cores, and a GPU of 1,000 MiB of which each run holds `megabytes`."""
    monkeypatch.setattr(capacity, "usable_cores", lambda: 8)

    def with_runs_of(megabytes, others=0):
        runs = f"$(find {workspace.tmp} -name holds-gpu-memory 2>/dev/null | wc -l)"
        workspace.gpu("NVIDIA H100, 580.65.06, 9.0", f"$(({others} + {megabytes} * {runs})), 1000")

    return with_runs_of


def spans(result):
    text = "".join(path.read_text() for path in Path(result.logs).rglob("*.log"))
    return [(float(start), float(end)) for start, end in re.findall(r"ran \d+ (\S+) (\S+)", text)]


def most_at_once(result):
    times = spans(result)
    return max(sum(start <= moment < end for start, end in times) for moment, _ in times)


def test_small_runs_share_one_gpu_without_a_flag(confined, machine):
    machine(10)
    confined.releases(*[""] * 9)
    result = confined.bisect(REPRO + "assert lib.N < 6")
    assert (result.suspects, result.confidence >= 0.99) == (("6.0",), True)
    assert most_at_once(result) > 2


@pytest.mark.parametrize(
    ("megabytes", "others", "options", "expected"),
    [(600, 0, {"jobs": 4}, 1), (300, 0, {"jobs": 4}, 2), (300, 400, {"jobs": 4}, 1), (10, 0, {"jobs": 1}, 1)],
)
def test_no_more_run_at_once_than_fit(workspace, machine, megabytes, others, options, expected):
    machine(megabytes, others)
    workspace.releases(*[""] * 5)
    result = workspace.bisect(REPRO + "assert lib.N < 4", steady=True, **options)
    assert (result.suspects, most_at_once(result)) == (("4.0",), expected)
    assert any(f"came to {expected} at a time" in note for note in result.notes) == (options["jobs"] > expected)


@pytest.mark.parametrize("reason", ["large", "unknown size", "several GPUs"])
def test_some_repros_run_alone_without_a_flag(confined, machine, reason):
    machine(600 if reason == "large" else 10)
    if reason == "unknown size":
        confined.gpu("NVIDIA H100, 580.65.06, 9.0", "[N/A], [N/A]")
    confined.releases(*[""] * 3)
    code = REPRO + ("device = 'cuda:1'\n" if reason == "several GPUs" else "") + "assert lib.N < 3"
    result = confined.bisect(code, steady=True)
    assert (result.suspects, most_at_once(result)) == (("3.0",), 1)


def test_a_run_that_lacked_memory_in_company_is_no_evidence(workspace, machine):
    machine(10)
    workspace.releases(*[""] * 6)
    code = f"""
        import fcntl
        try:
            fcntl.flock(file := open({str(workspace.root / "gpu")!r}, "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB") from None
    """
    code, events = textwrap.dedent(code) + REPRO + "assert lib.N < 5", []
    result = workspace.bisect(code, steady=True, jobs=4, progress=events.append)
    assert (result.suspects, [failure.summary for failure in result.failures]) == (("5.0",), ["AssertionError"])
    assert any("one at a time" in event.detail for event in events)


def test_a_repro_that_fails_only_in_company_is_noticed_at_the_good_end(confined, monkeypatch):
    """Here the repro checks its own speed, so company makes it fail exactly as the bug does."""
    monkeypatch.setattr(capacity, "usable_cores", lambda: 8)
    confined.releases(*[""] * 6)
    (data := confined.root / "data").mkdir()
    (data / "core").touch()
    code = f"""
        import fcntl, lib, time
        fcntl.flock(file := open({str(data / "core")!r}), fcntl.LOCK_SH)
        time.sleep(0.7)
        fcntl.flock(file, fcntl.LOCK_UN)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_fast = lib.N < 5
        except OSError:
            is_fast = False
        fcntl.flock(file, fcntl.LOCK_SH)
        time.sleep(0.3)
        assert is_fast
    """
    events = []
    result = confined.bisect(code, steady=True, data=[data], progress=events.append)
    assert result.suspects == ("5.0",)
    assert any("one at a time" in event.detail for event in events)


def checks_company(workspace):
    (present := workspace.root / "present").mkdir()
    return textwrap.dedent(f"""
        import lib, os, time
        open(mine := {str(present)!r} + f"/{{os.getpid()}}", "w")
        time.sleep(0.4)
        has_company = len(os.listdir({str(present)!r})) > 1
        time.sleep(0.2)
        os.remove(mine)
    """)


@pytest.mark.parametrize("scan", [False, True])
def test_a_build_that_fails_only_in_company_is_not_blamed_though_the_good_end_has_slack(workspace, scan):
    workspace.releases(*["def check(holds):\n    assert holds"] * 9)
    code = checks_company(workspace) + "lib.check(lib.N < (3 if has_company else 7))"
    result = workspace.bisect(code, steady=True, jobs=8, scan=scan)
    assert result.suspects == ("7.0",)
    assert any("3.0 failed only beside other runs" in note for note in result.notes)
    assert workspace.bisect(code, steady=True, jobs=8, scan=scan).suspects == ("7.0",)


def test_a_good_end_that_fails_only_in_company_is_still_good(workspace):
    workspace.releases(*[""] * 4)
    code = checks_company(workspace) + "assert lib.N < 3 and not has_company"
    assert workspace.bisect(code, jobs=8, steady=True).suspects == ("3.0",)


def test_an_interrupted_round_leaves_no_run_in_the_log(tmp_path):
    log, run = RunLog(tmp_path, {}, fresh=False), Run(1, None, 1.0, (), "", (), "a.log", concurrent=True)

    def interrupted():
        log.add_run("lost", "2.0", run)
        raise KeyboardInterrupt

    assert log.add_all_or_none(lambda: not log.add_run("kept", "1.0", run))
    with pytest.raises(KeyboardInterrupt):
        log.add_all_or_none(interrupted)
    assert RunLog(tmp_path, {}, fresh=False).runs == log.runs == {"kept": [run]}


@pytest.mark.parametrize("most", [2, 5, 12])
def test_runs_made_ahead_count_against_the_budget(workspace, most):
    workspace.releases(*[""] * 12)
    assert len(spans(workspace.bisect(REPRO.replace("0.7", "0") + "assert lib.N < 9", jobs=8, max_runs=most))) == most


def commit_history(workspace, index, before, after):
    project = Project(workspace.root / "project", index)
    project.release("1.0")
    project.busywork(before)
    culprit = project.commit("Double it", {"src/lib/core.py": "def scale():\n    return 2\n"})
    project.busywork(after)
    project.release("2.0")
    return culprit, commit_options(project, index)


def commit_options(project, index):
    options = {"offline": False, "find_links": [], "pypi_only": True, "repo": [f"lib={project.root}"]}
    return {"commits": True, **options, **index.options}


def test_commits_are_probed_many_at_a_time(workspace, index):
    culprit, options = commit_history(workspace, index, 4, 7)
    code = REPRO.replace("lib.N", "0") + "assert lib.core.scale() == 1"
    result = workspace.bisect(code, jobs=8, **options)
    assert [commit.sha for commit in result.commits] == [culprit]
    assert most_at_once(result) > 4


@pytest.mark.parametrize(
    ("scales", "budget", "culprit"), [((2,), None, None), ((2,), 12, None), ((3, 2), None, None), ((2, 3), None, 1)]
)
def test_a_commit_that_fails_only_in_company_is_not_blamed(workspace, index, scales, budget, culprit):
    """A scale of 2 fails only in company, and 3 always does."""
    project = Project(workspace.root / "project", index)
    project.release("1.0")
    shas = [project.commit("Scale", {"src/lib/core.py": f"def scale():\n    return {scale}\n"}) for scale in scales]
    project.release("2.0")
    code = checks_company(workspace) + "assert lib.core.scale() <= (1 if has_company else 2)"
    options = {"jobs": 8, "steady": True, "max_runs": budget, **commit_options(project, index)}
    result = workspace.bisect(code, **options)
    expected = ("not-reproduced", []) if culprit is None else ("found", [shas[culprit]])
    assert (result.status, [commit.sha for commit in result.commits]) == expected
    logs = set(Path(result.logs).glob("*.log"))
    assert workspace.bisect(code, **options).summary == result.summary
    assert set(Path(result.logs).glob("*.log")) == logs


def test_what_the_builds_showed_of_steadiness_is_not_learned_again_for_commits(workspace, index):
    culprit, options = commit_history(workspace, index, 12, 7)
    code = REPRO.replace("lib.N", "0").replace("0.7", "0") + "assert lib.core.scale() == 1"
    result = workspace.bisect(code, jobs=1, revert=False, **options)
    assert [commit.sha for commit in result.commits] == [culprit]
    assert len(spans(result)) <= 18


def test_a_metric_that_never_varies_needs_few_runs_at_its_ends(workspace):
    workspace.releases(*[""] * 8)
    result = workspace.bisect("import lib\nprint('kernels', 10 + (lib.N > 4))", metric=r"kernels (\d+)")
    assert result.suspects == ("5.0",)
    assert sum(run.version in ("1.0", "8.0") for run in result.runs) == 6
