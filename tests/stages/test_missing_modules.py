"""Builds that import a third-party module without declaring it."""

import json

import pytest

from tests.world.wheels import Dist, module

REPRO = "import lib\nassert lib.N < 3"


@pytest.fixture(autouse=True)
def helpers(workspace):
    module("helper", "1.0", requires=["helper-core"]).save(workspace.wheels)
    module("helper-core", "1.0").save(workspace.wheels)
    Dist("pyyaml", "6.0", {"yaml/__init__.py": ""}).save(workspace.wheels)


def test_the_failure_beneath_a_missing_module_is_the_bug(workspace):
    workspace.releases("", "import helper", "import helper", "import helper, yaml")
    result = workspace.bisect(REPRO, steady=True)
    assert (result.after.version, result.blame, result.failures[0].summary) == ("3.0", ("lib",), "AssertionError")
    assert result.after.packages.keys() == {"lib", "helper", "helper-core"}
    assert any("the missing module `yaml`, so pyyaml 6.0 was installed" in note for note in result.notes)


@pytest.mark.parametrize("imports", ["import yaml, helper", "import helper, yaml"])
def test_if_the_bad_point_then_passes_the_module_that_the_good_one_does_without_is_the_bug(workspace, imports):
    workspace.releases("import yaml", "import yaml", imports, imports)
    result = workspace.bisect("import lib", steady=True)
    assert (result.status, result.after.version) == ("found", "3.0")
    assert result.failures[0].summary == "ModuleNotFoundError: No module named 'helper'"
    assert any(
        "undeclared dependency: 4.0 imports `helper`, and passes once helper 1.0" in note for note in result.notes
    )


def test_a_module_that_both_ends_lack_is_no_regression(workspace):
    workspace.releases("import helper", "import helper")
    assert workspace.bisect("import lib", steady=True).status == "not-reproduced"


def test_a_flaky_failure_beneath_is_not_taken_for_a_pass(workspace):
    workspace.releases("", "import helper", "import helper")
    code = f"import lib\nlog = open({str(workspace.root / 'runs')!r}, 'a')\nlog.write('.' * (lib.N == 3))\nassert lib.N < 3 or log.tell() % 2"
    assert workspace.bisect(code).after.version == "3.0"


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("from helper import own_function", "No module named 'helper'"),
        ("import sources_only", "No module named 'sources_only'"),
        ("import pyyaml", "No module named 'pyyaml'"),
        ("try:\n    import helper\nexcept ImportError:\n    1 / 0", "division by zero"),
    ],
    ids=["a namesake", "no wheel", "a project without that module", "an error in the fallback"],
)
def test_some_missing_modules_are_not_installed(workspace, code, error):
    module("sources-only", "1.0", sdist=True).save(workspace.wheels)
    workspace.releases("", code)
    result = workspace.bisect("import lib", steady=True)
    assert error in result.failures[0].summary
    assert result.after.packages.keys() == {"lib"}


def test_check_fails_a_build_for_its_undeclared_dependency_and_shows_what_lies_beneath(workspace):
    workspace.releases("", *["def work():\n    import helper"] * 2)
    workspace.cli(
        "check",
        workspace.script("import lib\nlib.work()\nassert lib.N < 3"),
        "--at",
        "2.0",
        "--at",
        "3.0",
        "--steady",
        *workspace.flags,
        "--json",
        "out.json",
    )
    points = json.loads((workspace.root / "out.json").read_text())["points"]
    assert [point["outcome"] for point in points] == ["fail", "fail"]
    assert "No module named 'helper'" in points[0]["detail"]
    assert points[1]["detail"] == "AssertionError"


def test_a_missing_companion_is_paired_with_the_build_s_torch(workspace, pytorch_index):
    code = "import importlib, torch_tensorrt\nimportlib.import_module('torch' + 'vision')\n"
    done = workspace.cli("check", workspace.script(code), "--at", "2.7.0+cu128", "--steady", *pytorch_index.flags)
    assert done.returncode == 0
    assert "torchvision 0.22.0+cu128 was installed" in " ".join(done.stdout.split())
