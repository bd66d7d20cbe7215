"""Repros that are pytest tests."""

import json
import sys
from pathlib import Path

import pytest

import bisectbot
from tests.world.tools import pytest_wheels
from tests.world.wheels import module

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def pytest_in_wheel_folder(workspace):
    for dist in pytest_wheels():
        dist.save(workspace.wheels)


def search(workspace, code, name="test_lib.py", select="", **options):
    defaults = {
        "package": "lib",
        "find_links": [workspace.wheels],
        "offline": True,
        "python": sys.executable,
        "steady": True,
    }
    return bisectbot.bisect(f"{workspace.script(code, name)}{select}", "1.0", **defaults | options)


def test_two_tests_that_break_on_different_days_share_their_installs(workspace, index):
    index.add("/simple", *pytest_wheels())
    for day in range(1, 17):
        index.add("/simple", module("lib", f"2025.3.{day}", f"DAY = {day}", uploaded=f"2025-03-{day:02}T12:00:00Z"))
    tests = (
        "import lib\ndef test_early(): assert lib.DAY < 10\ndef test_late(): assert lib.DAY < 14\ndef test_well(): pass"
    )
    workspace.script(tests, "test/test_lib.py")
    flags = ["--package", "lib", "--good", "2025.3.1", "--steady", "--json", "out.json", "--pypi-only", *index.flags]
    done = workspace.cli(
        "run", "--cmd", "pytest test_lib.py", "--dir", "test", "--sandbox", "auto", "--jobs", 1, *flags
    )
    result = json.loads(Path("out.json").read_text())
    answers = {test["test"]: test["suspects"] for test in result["tests"]}
    assert answers == {"test_lib.py::test_early": ["2025.3.10"], "test_lib.py::test_late": ["2025.3.14"]}
    assert "2025.3.14" in done.stdout
    # Alone, each search installs both ends and four builds between them. The bad end's message is its own, so
    # that end is run twice.
    assert len({run["version"] for run in result["runs"]}) + 1 == len(result["runs"]) <= 10


def test_a_skipped_or_uncollected_test_is_never_a_pass(workspace):
    workspace.releases("", "", "", "")
    code = """
        import lib, pytest
        assert lib.N != 3, "too old"
        def test_well(): pass
        @pytest.mark.skipif(lib.N == 2, reason="no kernel")
        def test_bug(): assert lib.N < 2
    """
    result = search(workspace, code)
    assert (result.status, result.suspects, result.test) == ("range", ("2.0", "3.0", "4.0"), "test_lib.py::test_bug")
    details = {run.version: (run.outcome, run.detail) for run in result.runs}
    assert details["2.0"] == ("skip", "Skipped: no kernel")
    assert details["3.0"][0] == "skip"

    done = workspace.cli("check", "test_lib.py::test_bug", "--at", "2.0", "--steady", *workspace.flags)
    assert (done.returncode, done.stdout.split()[2]) == (1, "skip")


def test_each_test_has_its_own_signature_even_when_it_crashes_the_run(workspace):
    workspace.releases("def go(): pass", "def go(): raise KeyError(1)", "import os\ndef go(): os.abort()")
    result = search(workspace, "import lib\ndef test_well(): pass\ndef test_go(): lib.go()")
    assert result.test == "test_lib.py::test_go"
    assert [run.outcome for run in result.runs] == ["fail", "pass", "other"]


def test_imports_that_are_meant_for_other_machines_are_not_installed(workspace):
    workspace.releases("", "")
    for name in ("internal", "cluster", "plots"):
        module(name, "1.0").save(workspace.wheels)
    code = "import lib, os\nif os.getenv('INSIDE'):\n    import internal\ndef test_big():\n    import cluster\ndef test_bug():\n    import plots\n    assert lib.N < 2"
    workspace.script(code, "checkout/test_lib.py")
    result = search(workspace, code, "checkout/test_lib.py", "::test_bug", dir=workspace.root / "checkout")
    assert result.after.packages.keys() & {"internal", "cluster", "plots"} == {"plots"}


def test_an_id_that_matches_nothing_is_bad_input(workspace):
    workspace.releases("", "")
    with pytest.raises(bisectbot.InputError, match="test_typo"):
        search(workspace, "def test_bug(): pass", select="::test_typo")
    with pytest.raises(bisectbot.InputError, match=r"there is no test_other\.py"):
        search(workspace, "", "header.py", cmd="pytest test_other.py::test_bug")


def test_a_script_that_is_merely_named_like_a_test_runs_as_a_script(workspace):
    workspace.releases("", "")
    result = search(workspace, "import lib\ndef test_bug(n): assert n < 2\ntest_bug(lib.N)")
    assert (result.suspects, result.test) == (("2.0",), None)


UNITTEST = """
    import lib, unittest
    class Case(unittest.TestCase):
        def test_well(self): pass
        @unittest.skipIf(lib.N == 2, "no kernel")
        def test_bug(self): self.assertLess(lib.N, 2)
    if __name__ == "__main__":
        unittest.main()
"""


@pytest.mark.parametrize(
    "options",
    [
        {"cmd": "python test_lib.py"},
        {"cmd": "pytest test_lib.py | tail -3; echo done"},
        {"cmd": "pytest test_lib.py", "fail_on": "not less than"},
    ],
)
def test_a_skip_is_seen_however_the_tests_are_run(workspace, options):
    workspace.releases("", "", "")
    result = search(workspace, UNITTEST, **options)
    assert [run.outcome for run in result.runs] == ["fail", "pass", "skip"]


def test_a_flag_that_pytest_refuses_is_bad_input(workspace):
    workspace.releases("", "")
    with pytest.raises(bisectbot.InputError, match="--bogus"):
        search(workspace, UNITTEST, cmd="pytest test_lib.py --bogus", any_failure=True)
