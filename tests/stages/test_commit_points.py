"""`git:REF` and `pr:N` as points, with a real git repository."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import bisectbot
from bisectbot.commands.builds import list_builds
from bisectbot.commands.check import run_check
from tests.stages.test_commits import BROKEN, MENDED, REPRO, bisect, contents, culprit
from tests.world.wheels import module


def options(project, **given):
    fixed = {"package": "lib", "steady": True, "python": sys.executable, "pypi_only": True}
    return fixed | {"repo": [f"lib={project.root}"], **project.index.options} | given


def check(workspace, project, *points, code=REPRO, **given):
    return run_check(str(workspace.script(code)), points, options(project, **given), lambda _: None)


def needs_api(api):
    init = f"from lib import _native, core\nif _native.API != {api}:\n    raise ImportError('no native op {api}')\n"
    return {"src/lib/__init__.py": init, "native.txt": f"API = {api}\nFACTOR = 1\n"}


def test_main_broke_after_the_last_wheel(workspace, project):
    project.commit("Add a file", {"src/lib/old/gone.py": ""})
    project.release("1.0")
    project.commit("A native change", {"src/lib/op.cpp": "", "src/lib/old/gone.py": None})
    project.busywork(2)
    parent, sha = project.head, project.commit("Double it", BROKEN)
    project.busywork(3)
    clone = contents(project.root)
    flags = [
        "--python",
        sys.executable,
        "--package",
        "lib",
        "--pypi-only",
        "--repo",
        f"lib={project.root}",
        *project.index.flags,
    ]
    done = workspace.cli(
        "run", workspace.script(REPRO), "--good", "1.0", "--bad", "git:main", *flags, "--json", "out.json"
    )
    result = json.loads((workspace.root / "out.json").read_text())

    assert done.stdout.startswith(f"First failing commit: lib {sha[:10]}. The commit before it, {parent[:10]}, passes.")
    assert (done.returncode, result["status"], result["commits"][0]["sha"]) == (0, "found", sha)
    assert (result["before"]["commit"], result["after"]["commit"]) == (parent, sha)
    assert (result["suspects"], result["after"]["packages"]["lib"]) == ([f"git:{sha[:10]}"], "1.0")
    assert any("Native code" in note and "`src/lib/op.cpp`" in note for note in result["notes"])
    assert contents(project.root) == clone

    path = f"{Path(find_uv_bin()).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", "\n".join(result["after"]["recreate"])], env={**os.environ, "PATH": path}, check=True)
    code = "import lib, importlib.util; print(lib.core.scale(), importlib.util.find_spec('lib.old'))"
    assert subprocess.check_output(["after/bin/python", "-c", code], text=True) == "2 None\n"


def test_two_commits_share_one_wheel_and_the_older_bad_one_means_a_fix(workspace, project):
    project.release("1.0")
    bad = project.commit("Double it", BROKEN)
    project.busywork(3)
    sha = project.commit("Mend", MENDED)
    project.busywork(2)
    result = bisect(workspace, project, good="git:main~1", bad=f"git:{bad[:8]}", commits=False)
    assert (culprit(result), result.direction) == (sha, "fix")
    assert len(result.overlays) <= 3
    assert any("built from the same native code" in note for note in result.notes)


def test_the_builds_between_a_commit_and_a_date_are_searched_first(workspace, project):
    project.release("2025.3.1", tag=False)
    start = project.commit("Start here", {"src/lib/other.py": ""})
    for day in range(2, 6):
        if day == 4:
            sha = project.commit("Double it", BROKEN)
        project.busywork(2)
        project.release(f"2025.3.{day}", tag=False)
    result = bisect(workspace, project, good=f"git:{start}", bad="2025-03-05")
    assert (culprit(result), result.after.version, result.after.commit) == (sha, "2025.3.4", None)
    listed = list_builds(None, options(project, good="2025-03-01", bad=f"git:{sha}"), lambda _: None)
    assert [build.version for build in listed.builds] == ["2025.3.1", "2025.3.2", "2025.3.3", f"git:{sha[:10]}"]


@pytest.mark.parametrize("good", ["latest", "git:main"])
def test_a_pull_request_is_fetched_and_its_own_commits_are_searched_though_main_has_moved_on(workspace, project, good):
    project.release("1.0")
    project.git("switch", "-q", "--detach")
    project.busywork(2, "src/lib/feature.py")
    sha = project.commit("Double it", BROKEN)
    project.busywork(1, "src/lib/feature.py")
    project.git("update-ref", "refs/pull/7/head", "HEAD")
    project.git("switch", "-q", "main")
    project.busywork(2)
    project.release("2.0")
    result = bisect(workspace, project, good=good, bad="pr:7", repo=[f"lib={project.root.as_uri()}"])
    assert (culprit(result), result.direction) == (sha, "regression")


def test_a_branch_is_fetched_again_each_time(workspace, project):
    project.release("1.0")
    project.git("branch", "try/this")
    repo = [f"lib={project.root.as_uri()}"]
    assert check(workspace, project, "git:try/this", repo=repo).points[0].outcome == "pass"
    project.git("switch", "-q", "try/this")
    sha = project.commit("Double it", BROKEN)
    project.git("switch", "-q", "main")
    checked = check(workspace, project, "git:try/this", "git:v1.0", repo=repo).points
    assert [(point.outcome, point.commit) for point in checked] == [("fail", sha), ("pass", project.head)]
    project.git("branch", "-D", "try/this")
    with pytest.raises(bisectbot.InputError, match="no single commit, branch or tag"):
        check(workspace, project, "git:try/this", repo=repo)


def test_a_release_that_was_cut_before_the_commit_is_not_between_it_and_a_later_one(workspace, project):
    project.release("1.0")
    project.busywork(1)
    project.git("branch", "release")
    bad = project.commit("Double it", BROKEN)
    project.git("switch", "-q", "release")
    project.busywork(1)
    project.release("2.0")
    project.git("switch", "-q", "main")
    sha = project.commit("Mend", MENDED)
    project.busywork(1)
    project.release("3.0")
    assert culprit(bisect(workspace, project, good="3.0", bad=f"git:{bad}")) == sha


def test_the_wheel_is_the_one_with_the_commit_s_native_code_or_else_one_that_it_loads_on(workspace, project):
    project.commit("Check the API", needs_api(1))
    project.release("1.0")
    early = project.commit("New API", needs_api(2))
    project.busywork(4)
    project.release("2.0")
    back = project.commit("Ask for the old API", {"src/lib/__init__.py": needs_api(1)["src/lib/__init__.py"]})
    report = check(workspace, project, f"git:{early}", f"git:{back}")
    assert [(point.outcome, point.packages["lib"]) for point in report.points] == [("pass", "2.0"), ("pass", "1.0")]
    assert any("does not load over 2.0: `ImportError: no native op 1`" in note for note in report.notes)


def test_a_commit_that_loads_on_no_wheel_is_an_error_unless_that_is_named_as_the_bug(workspace, project):
    project.release("1.0")
    sha = project.commit("New API", needs_api(2))
    project.busywork(1)
    with pytest.raises(
        bisectbot.InputError, match=r"loads on no wheel of lib.*no native op 2.*--find-links.*--fail-on"
    ):
        bisect(workspace, project, bad="git:main")
    result = bisect(workspace, project, bad="git:main", fail_on="no native op")
    assert culprit(result) == sha
    assert any("also changes `native.txt`" in note for note in result.notes)


def test_a_commit_gets_its_new_package_and_its_new_dependency_over_an_untagged_wheel(workspace, project):
    project.git("switch", "-q", "--detach")
    project.commit("Never pushed", {"src/lib/core.py": "def scale():\n    return 5\n"})
    project.release("1.0", tag=False)
    project.git("switch", "-q", "main")
    project.index.add("/simple", module("newdep", "1.0", "ONE = 1", uploaded="2020-01-01T00:00:00Z"))
    core = "import newdep, presets\ndef scale():\n    return newdep.ONE * presets.ONE\n"
    project.commit("Grow", {"src/lib/core.py": core, "src/presets/__init__.py": "ONE = 1\n", "setup.py": "newdep"})
    report = check(workspace, project, "git:main")
    assert (report.points[0].outcome, report.points[0].packages["newdep"]) == ("pass", "1.0")
    assert any("no commit that matches that wheel" in note for note in report.notes)


def test_a_dependency_that_differs_between_the_wheels_is_not_blamed_on_a_commit(workspace, project):
    project.index.add(
        "/simple", *(module("dep", f"{n}.0", f"N = {n}", uploaded="2020-01-01T00:00:00Z") for n in (1, 2))
    )
    project.commit("Use it", {"src/lib/core.py": "import dep\ndef scale():\n    return dep.N\n"})
    project.release("1.0", requires=["dep==1.0"])
    project.busywork(2)
    project.commit("Bump", {"setup.py": "dep==2.0"})
    project.release("2.0", requires=["dep==2.0"])
    result = bisect(workspace, project, good="git:main~2", bad="git:main")
    assert (result.status, result.blame, result.commit_found) == ("range", ("dep",), False)
    assert "It is in dep, and not in a commit of lib." in result.summary


def test_check_says_that_a_bare_hash_ran_the_nearest_build(workspace, project):
    project.release("1.0")
    sha = project.commit("Double it", BROKEN)[:10]
    project.commit("Mend", MENDED)
    project.release("2.0")
    flags = ["--package", "lib", "--pypi-only", "--steady", "--repo", f"lib={project.root}", *project.index.flags]
    done = workspace.cli("check", workspace.script(REPRO), "--at", sha, "--at", f"git:{sha}", *flags)
    nearest, exact = (" ".join(line.split()) for line in done.stdout.splitlines()[:2])
    assert nearest == f"lib 2.0 (the nearest build, not the commit {sha}; `git:{sha}` runs that) pass 1 run"
    assert exact.startswith(f"lib git:{sha} over 1.0 fail")


@pytest.mark.parametrize(
    ("point", "url", "message"),
    [
        ("git:nowhere", False, "no single commit, branch or tag of that name.*fetch it"),
        (f"git:{'a' * 40}", True, "no single commit"),
        ("pr:9", False, "git fetch origin pull/9/head"),
        ("pr:9", True, "has no pull request 9"),
        ("pr:nine", False, "needs a pull request's number"),
        ("git:", False, "needs a commit, branch or tag"),
        ("git:--upload-pack=x", True, "needs a commit, branch or tag"),
        ("git:main:refs/heads/x", True, "needs a commit, branch or tag"),
        ("git:v1.0", False, "the same commit"),
    ],
)
def test_a_point_that_names_no_other_commit(workspace, project, point, url, message):
    project.release("1.0")
    with pytest.raises(bisectbot.InputError, match=message):
        bisect(
            workspace,
            project,
            good="git:main",
            bad=point,
            repo=[f"lib={project.root.as_uri() if url else project.root}"],
        )


def test_a_commit_needs_a_repository(workspace, project):
    project.release("1.0")
    with pytest.raises(bisectbot.InputError, match="Add --repo lib="):
        check(workspace, project, "git:main", repo=[])
    with pytest.raises(bisectbot.InputError, match="not a git repository"):
        check(workspace, project, "git:main", repo=[f"lib={workspace.bin}"])


@pytest.mark.parametrize("fix_on", [None, "the pull request", "main"])
def test_with_ends_on_two_branches_their_common_ancestor_says_which_way_to_search(workspace, project, fix_on):
    project.release("1.0")
    project.commit("An old bug", BROKEN)
    if not fix_on:
        project.commit("An old fix", MENDED)
    project.git("switch", "-q", "--detach")
    project.busywork(1, "src/lib/feature.py")
    sha = project.commit("Mend", MENDED) if fix_on == "the pull request" else None
    project.git("update-ref", "refs/pull/7/head", "HEAD")
    project.git("switch", "-q", "main")
    project.busywork(1)
    sha = sha or project.commit("Change it", MENDED if fix_on else BROKEN)
    project.release("2.0")
    good, bad = ("2.0", "pr:7") if fix_on == "main" else ("pr:7", "2.0")
    result = bisect(workspace, project, good=good, bad=bad)
    assert (culprit(result), result.direction) == (sha, "fix" if fix_on else "regression")


CALLS_THE_OP = {"src/lib/core.py": "from lib import _native\ndef scale():\n    return _native.new_op\n"}
ADDS_THE_OP = {"csrc/new_op.cpp": "int new_op;", "native.txt": "FACTOR = new_op = 1"}


@pytest.mark.parametrize(
    ("history", "later_wheel", "reason"),
    [
        ([ADDS_THE_OP, CALLS_THE_OP], False, "it asks for `new_op`, which is in native code that is newer"),
        ([ADDS_THE_OP, CALLS_THE_OP], True, "it passes over 2.0"),
        ([ADDS_THE_OP | CALLS_THE_OP], False, "it also changes `csrc/new_op.cpp`"),
        ([BROKEN | {"pyproject.toml": "dep>=2"}], False, "it also changes `pyproject.toml`"),
    ],
)
def test_a_commit_that_may_fail_only_for_lack_of_a_build_is_not_named(workspace, project, history, later_wheel, reason):
    project.release("1.0")
    for files in history:
        sha = project.commit("Sound", files)
    if later_wheel:
        project.commit("More native code", {f"csrc/{number}.cpp": "" for number in range(3)})
        project.release("2.0")
    result = bisect(workspace, project, bad=f"git:{sha}")
    assert (result.status, result.commit_found, result.commits[0].sha) == ("range", False, sha)
    assert reason in result.notes[0]


def test_a_change_in_the_wheel_beneath_a_commit_is_not_blamed_on_that_commit(workspace, project):
    project.release("1.0")
    bad = project.commit("Sound", {"csrc/a.cpp": "", "csrc/b.cpp": "", "src/lib/other.py": ""})
    sha = project.commit("Faster kernel", {"native.txt": "FACTOR = 2"})
    project.release("2.0")
    result = bisect(workspace, project, bad=f"git:{bad}")
    assert result.summary.startswith("The change is between two wheels of lib, 1.0 and 2.0, whichever source runs.")
    assert sha in [commit.sha for commit in result.commits]


def test_a_shallow_clone_runs_no_file_that_the_commit_has_deleted(workspace, project):
    project.commit("Add", {"src/lib/old.py": ""})
    project.release("1.0")
    project.commit("Remove", {"src/lib/old.py": None})
    project.git("clone", "-q", "--depth=1", project.root.as_uri(), "../shallow")
    report = check(workspace, project, "git:main", code="import lib.old", repo=["lib=shallow"])
    assert report.points[0].outcome == "fail"
    assert any("native code may differ" in note for note in report.notes)


def test_a_commit_may_ship_what_the_wheel_left_out(workspace, project):
    project.commit("Add a script", {"src/lib/scripts/tool.py": "N = 1"})
    project.release("1.0")
    core = "from lib.scripts import tool\nimport single\ndef scale():\n    return tool.N * single.N\n"
    project.commit("Use it", {"src/lib/core.py": core, "src/single.py": "N = 1"})
    assert check(workspace, project, "git:main").points[0].outcome == "pass"


def test_a_commit_with_the_wheel_s_requirements_keeps_its_undeclared_dependency(workspace, project):
    project.index.add("/simple", module("dep", "1.0", uploaded="2020-01-01T00:00:00Z"))
    project.commit("Import it", {"src/lib/core.py": "def scale():\n    import dep\n    return 1\n"})
    project.release("1.0")
    project.busywork(1)
    project.commit("Declare it", {"pyproject.toml": "dep"})
    outcomes = [point.outcome for point in check(workspace, project, "1.0", "git:main~1", "git:main").points]
    assert outcomes == ["fail", "fail", "pass"]


def test_no_commit_is_credited_with_a_fix_for_a_file_that_the_wheel_left_out(workspace, project):
    project.commit("Add a script", {"src/lib/scripts/tool.py": ""})
    project.release("1.0")
    project.busywork(3)
    assert not bisect(workspace, project, "import lib.scripts.tool", good="git:main", bad="1.0").commit_found


def test_a_python_error_that_shares_a_word_with_new_native_code_is_still_named(workspace, project):
    project.release("1.0")
    project.commit("Unrelated", {"csrc/op.cpp": "auto shape = 1;"})
    sha = project.commit("Break it", {"src/lib/core.py": "def scale():\n    return None.shape\n"})
    result = bisect(workspace, project, bad="git:main")
    assert culprit(result) == sha
    assert "The native code was that of 1.0." in result.summary
