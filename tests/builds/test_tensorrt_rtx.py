"""The torch-tensorrt-rtx stack, whose TensorRT is whole on PyPI."""

import sys

import pytest

import bisectbot
from bisectbot.commands.check import run_check
from tests.world.pytorch import PLATFORM, RELEASES
from tests.world.wheels import Dist, module


@pytest.fixture
def rtx(pytorch_index):
    """2.8.0 is built for CUDA 12, and 2.9.0 for CUDA 13. Bare `tensorrt-rtx` always asks for CUDA 13."""
    for version, uploaded in (("1.4.0.76", "2025-06-01T00:00:00Z"), ("1.5.0.114", "2025-09-01T00:00:00Z")):
        pytorch_index.add(
            "/simple", Dist("tensorrt-rtx", version, {}, [f"tensorrt_rtx_cu13=={version}"], uploaded, sdist=True)
        )
        for front in ("tensorrt-rtx-cu12", "tensorrt-rtx-cu13"):
            parts = [module(f"{front}-{part}", version, uploaded=uploaded) for part in ("bindings", "libs")]
            files = {"tensorrt_rtx/__init__.py": f"VERSION = {version!r}\n"}
            requires = [f"{part.name}=={version}" for part in parts]
            pytorch_index.add("/simple", Dist(front, version, files, requires, uploaded, sdist=True), *parts)
    for version, cuda in (("2.8.0", "12.8"), ("2.9.0", "13.0")):
        files = {
            "torch_tensorrt/__init__.py": "import sys, torch, tensorrt_rtx\nsys.modules['tensorrt'] = tensorrt_rtx\n",
            "torch_tensorrt/_version.py": f'__cuda_version__ = "{cuda}"\n',
        }
        requires, uploaded = [f"torch=={version}", "tensorrt_rtx>=1.3.0.35"], f"{RELEASES[version][1]}T20:00:00Z"
        pytorch_index.add("/simple", Dist("torch-tensorrt-rtx", version, files, requires, uploaded, tag=PLATFORM))
    return pytorch_index


def check(workspace, index, **given):
    options = {"python": sys.executable, "steady": True, "pypi_only": True, **index.options, **given}
    return run_check(str(workspace.script("import torch_tensorrt")), ["2.8.0"], options, lambda _: None)


def test_a_bisection_on_pypi_alone_pairs_by_cuda_major_and_blames_tensorrt_rtx(workspace, rtx):
    script = workspace.script("import torch_tensorrt, tensorrt\nassert tensorrt.VERSION < '1.5'")
    options = {"package": "torch-tensorrt-rtx", "python": sys.executable, "steady": True, "pypi_only": True}
    result = bisectbot.bisect(script, "2.8.0", "2.9.0", **options, **rtx.options)
    assert result.blame == ("tensorrt-rtx-cu13",)
    assert {name for name in result.before.packages if "tensorrt" in name} == {
        "torch-tensorrt-rtx",
        "tensorrt-rtx",
        "tensorrt-rtx-cu12",
        "tensorrt-rtx-cu12-bindings",
        "tensorrt-rtx-cu12-libs",
    }
    assert all(path.startswith("/simple/") for path in rtx.requests)


def test_a_requirement_chooses_the_stack_and_a_dependency_never_brings_the_other(workspace, rtx):
    rtx.add("/simple", module("plugin", "1.0", requires=["torch-tensorrt"], uploaded="2025-01-01T00:00:00Z"))
    report = check(workspace, rtx, with_=["torch-tensorrt-rtx", "plugin"])
    assert (report.package, report.points[0].outcome) == ("torch-tensorrt-rtx", "pass")
    assert "torch-tensorrt" not in report.points[0].packages
    with pytest.raises(bisectbot.InputError, match="both imported as torch_tensorrt"):
        check(workspace, rtx, package="torch-tensorrt-rtx", with_=["torch-tensorrt"])


def test_where_standard_tensorrt_cannot_be_had_the_message_names_this_stack(workspace, rtx):
    assert "`--package torch-tensorrt-rtx` needs only PyPI" in check(workspace, rtx).points[0].detail


def test_the_stack_file_says_which_front_ends_may_be_built(workspace, rtx):
    stack = 'lead = "torch-tensorrt-rtx"\nimports = ["torch_tensorrt"]\ntensorrt = "tensorrt-rtx"\n'
    workspace.script(stack, "envs/rtx.toml")
    checked = check(workspace, rtx, package="torch-tensorrt-rtx", envs=workspace.root / "envs").points[0]
    assert (checked.outcome, checked.detail) == ("skip", "no tensorrt-rtx-cu12 matches `>=1.3.0.35`")


def test_a_stack_file_without_the_tensorrt_keys_still_gets_tensorrt(workspace, pytorch_index):
    workspace.script(
        'lead = "torch-tensorrt"\nimports = ["torch_tensorrt"]\npriority = 1\nindex = "pytorch"', "envs/old.toml"
    )
    assert check(workspace, pytorch_index, pypi_only=False, envs=workspace.root / "envs").points[0].outcome == "pass"
