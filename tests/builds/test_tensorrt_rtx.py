"""The torch-tensorrt-rtx stack, whose TensorRT can be installed from PyPI alone."""

import sys

import pytest

import bisectbot
from bisectbot.commands.check import run_check
from tests.world.pytorch import PLATFORM, RELEASES
from tests.world.wheels import Dist, module

pytestmark = pytest.mark.slow


@pytest.fixture
def rtx(pytorch_index):
    """2.8.0 is built for CUDA 12, and 2.9.0 for CUDA 13. Bare `tensorrt-rtx` always asks for CUDA 13."""
    for version, uploaded in (("1.4.0.76", "2025-06-01T00:00:00Z"), ("1.5.0.114", "2025-09-01T00:00:00Z")):
        pytorch_index.add(
            "/simple", Dist("tensorrt-rtx", version, {}, [f"tensorrt_rtx_cu13=={version}"], uploaded, sdist=True)
        )
        for front_end in ("tensorrt-rtx-cu12", "tensorrt-rtx-cu13"):
            parts = [module(f"{front_end}-{part}", version, uploaded=uploaded) for part in ("bindings", "libs")]
            files = {"tensorrt_rtx/__init__.py": f"VERSION = {version!r}\n"}
            requires = [f"{part.name}=={version}" for part in parts]
            pytorch_index.add("/simple", Dist(front_end, version, files, requires, uploaded, sdist=True), *parts)
    for version, cuda in (("2.8.0", "12.8"), ("2.9.0", "13.0")):
        files = {
            "torch_tensorrt/__init__.py": "import sys, torch, tensorrt_rtx\nsys.modules['tensorrt'] = tensorrt_rtx\n",
            "torch_tensorrt/_version.py": f'__cuda_version__ = "{cuda}"\n',
        }
        requires, uploaded = [f"torch=={version}", "tensorrt_rtx>=1.3.0.35"], f"{RELEASES[version][1]}T20:00:00Z"
        pytorch_index.add("/simple", Dist("torch-tensorrt-rtx", version, files, requires, uploaded, tag=PLATFORM))
    return pytorch_index


def check(workspace, index, **overrides):
    options = {"python": sys.executable, "steady": True, "pypi_only": True, **index.options, **overrides}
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


def test_a_requirement_selects_the_rtx_stack_and_the_standard_one_is_never_installed_with_it(workspace, rtx):
    rtx.add("/simple", module("plugin", "1.0", requires=["torch-tensorrt"], uploaded="2025-01-01T00:00:00Z"))
    report = check(workspace, rtx, with_=["torch-tensorrt-rtx", "plugin"])
    assert (report.package, report.points[0].outcome) == ("torch-tensorrt-rtx", "pass")
    assert "torch-tensorrt" not in report.points[0].packages
    with pytest.raises(bisectbot.InputError, match="both imported as torch_tensorrt"):
        check(workspace, rtx, package="torch-tensorrt-rtx", with_=["torch-tensorrt"])


def test_the_rtx_stack_is_suggested_when_standard_tensorrt_is_unavailable(workspace, rtx):
    assert "`--package torch-tensorrt-rtx` needs only PyPI" in check(workspace, rtx).points[0].detail


def test_a_front_end_that_the_stack_file_does_not_list_is_not_built(workspace, rtx):
    stack = 'lead = "torch-tensorrt-rtx"\nimports = ["torch_tensorrt"]\ntensorrt = "tensorrt-rtx"\n'
    workspace.script(stack, "envs/rtx.toml")
    checked = check(workspace, rtx, package="torch-tensorrt-rtx", envs=workspace.root / "envs").points[0]
    assert (checked.outcome, checked.detail) == ("skip", "no tensorrt-rtx-cu12 matches `>=1.3.0.35`")


def test_a_stack_file_without_the_tensorrt_keys_still_gets_tensorrt(workspace, pytorch_index):
    workspace.script(
        'lead = "torch-tensorrt"\nimports = ["torch_tensorrt"]\npriority = 1\nindex = "pytorch"', "envs/old.toml"
    )
    assert check(workspace, pytorch_index, pypi_only=False, envs=workspace.root / "envs").points[0].outcome == "pass"
