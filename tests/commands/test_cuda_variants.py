"""Which CUDA build is installed, given the machine's GPU and driver."""

import sys

import pytest

import bisectbot
from bisectbot.commands.builds import list_builds
from bisectbot.commands.check import run_check
from tests.world.pytorch import PLATFORM, publish_candidates
from tests.world.wheels import module

pytestmark = pytest.mark.slow

OLD_DRIVER = "NVIDIA A10G, 570.86, 8.6"


def check(workspace, index, point, code="import torch", **given):
    options = {"python": sys.executable, "steady": True, **index.options, **given}
    return run_check(str(workspace.script(code)), [point], options, lambda _: None)


@pytest.mark.parametrize(
    ("gpu", "reason"),
    [(OLD_DRIVER, "needs driver 580 or later, and this machine has 570.86"), ("Tesla V100, 580.65, 7.0", "has 7.0")],
)
def test_a_gpu_that_can_run_no_build_gets_neither_a_cpu_build_nor_cuda_13_from_pypi(workspace, index, gpu, reason):
    for variant in ("cpu", "cu130"):
        index.add(f"/whl/nightly/{variant}", module("torch", f"2.16.0.dev20261001+{variant}"))
    index.add("/simple", module("torch", "2.11.0", requires=["cuda-toolkit==13.0.2"]), module("cuda-toolkit", "13.0.2"))
    workspace.gpu(gpu)
    for point in ("nightly", "2.11.0"):
        with pytest.raises(bisectbot.MachineError, match=f"{reason}.*--cuda cpu"):
            check(workspace, index, point)
        assert check(workspace, index, point, cuda="cpu").points[0].outcome == "pass"


def test_a_release_is_paired_with_the_newest_torch_that_the_driver_runs(workspace, index):
    for version, cuda in (("2.8.0", "12.8"), ("2.11.0", "13.0"), ("2.12.0", "13.0"), ("2.13.0", "13.0")):
        index.add("/simple", module("torch", version, requires=[f"cuda-toolkit=={cuda}"]))
    index.add("/simple", module("torchao", "0.1"), module("torchao", "0.2"))
    workspace.gpu(OLD_DRIVER)
    given = {"package": "torchao", "good": "0.1", "pypi_only": True, **index.options}
    assert list_builds(None, given, lambda _: None).builds[0].packages["torch"] == "2.8.0"


def test_with_only_cpu_builds_the_report_says_that_the_gpu_is_not_used(workspace, index):
    index.add("/whl/cpu", module("torch", "2.8.0+cpu"))
    workspace.gpu(OLD_DRIVER)
    assert (
        "Only cpu builds of torch are in range, so the GPU may not be used." in check(workspace, index, "2.8.0").notes
    )


def test_a_missing_kernel_image_is_not_taken_for_the_bug(workspace):
    workspace.releases("", "raise RuntimeError('CUDA error: no kernel image is available for execution on the device')")
    result = workspace.bisect("import lib", steady=True)
    assert result.status == "inconclusive"
    assert any("--cuda chooses another variant" in note for note in result.notes)


def test_triton_for_a_release_candidate_comes_from_the_test_channel(workspace, pytorch_index):
    publish_candidates(pytorch_index)
    (torch,) = (dist for _, dist in pytorch_index.pages["/whl/test/cu130/torch/"])
    torch.requires = ["triton~=3.6.0"]
    pytorch_index.add(
        "/whl/test/cu130", module("triton", "3.6.1", tag=PLATFORM), module("triton", "3.7.0", tag=PLATFORM)
    )
    assert check(workspace, pytorch_index, "rc").points[0].packages["triton"] == "3.6.1"
