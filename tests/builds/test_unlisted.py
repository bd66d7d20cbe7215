"""Nightlies that the index no longer lists."""

import sys

import pytest

import bisectbot
from tests.world.pytorch import nightly


def bisect(workspace, pytorch_index, condition, good="2.7.0", bad="nightly", imports="", **options):
    script = workspace.script(f"import torch, torch_tensorrt{imports}\nassert {condition}")
    return bisectbot.bisect(script, good, bad, steady=True, python=sys.executable, **pytorch_index.options | options)


def refused(pytorch_index):
    return [path for path in pytorch_index.requests if path.endswith(".whl") and path not in pytorch_index.files]


def delete(pytorch_index, condition):
    for path in [path for path, dist in pytorch_index.files.items() if not dist.listed and condition(dist)]:
        del pytorch_index.files[path]


def test_a_change_100_nights_back_is_found_to_the_day(workspace, pytorch_index):
    for dist in pytorch_index.files.values():
        dist.listed &= not dist.version.startswith(("3.4.0+git06", "3.4.0+git07"))
    result = bisect(workspace, pytorch_index, "torch_tensorrt.NIGHT < '2025-07-19'", imports=", torchvision, torchao")
    assert (result.status, result.blame) == ("found", ("torch-tensorrt",))
    assert (result.before.version, result.after.version) == (
        nightly("2025-07-17", "cu128"),
        nightly("2025-07-19", "cu128"),
    )
    assert result.after.packages["torch"] == "2.9.0.dev20250719+cu128"
    assert result.after.packages["torchvision"] == "0.24.0.dev20250720+cu128"
    assert result.after.packages["pytorch-triton"] == "3.4.0+git07abcd"
    assert len({run.version for run in result.runs}) <= 12
    assert len(refused(pytorch_index)) < 120


@pytest.mark.parametrize(("package", "oldest"), [("torch-tensorrt", "2025-08-31"), ("torch", "2025-08-30")])
def test_with_the_old_wheels_gone_the_answer_falls_back_and_says_so(workspace, pytorch_index, package, oldest):
    delete(pytorch_index, lambda dist: dist.name == package)
    result = bisect(workspace, pytorch_index, "torch_tensorrt.NIGHT < '2025-07-19'")
    assert (result.status, result.before.version) == ("found", "2.8.0+cu128")
    assert result.after.version == nightly(oldest, "cu128")
    assert any("seem to be gone" in note for note in result.notes)
    assert len(refused(pytorch_index)) < 120


def test_where_only_the_oldest_are_gone_the_search_goes_as_far_as_they_last(workspace, pytorch_index):
    delete(pytorch_index, lambda dist: dist.version.partition(".dev")[2] < "20250810")
    result = bisect(workspace, pytorch_index, "torch_tensorrt.NIGHT < '2025-08-14'")
    assert result.suspects == (nightly("2025-08-14", "cu128"),)


def test_a_server_error_does_not_mean_absent(workspace, pytorch_index):
    pytorch_index.fault = lambda path: 503 if "dev202507" in path else None
    with pytest.raises(bisectbot.MachineError, match="503"):
        bisect(workspace, pytorch_index, "torch_tensorrt.NIGHT < '2025-07-19'")


def test_points_may_name_unlisted_nightlies(workspace, pytorch_index):
    result = bisect(
        workspace, pytorch_index, "torch.NIGHT < '2025-07-20'", "2025-07-18", nightly("2025-07-21", "cu128")
    )
    assert [run.version for run in result.runs[:2]] == [nightly("2025-07-21", "cu128"), nightly("2025-07-17", "cu128")]
    assert (result.after.version, result.blame) == (nightly("2025-07-20", "cu128"), ("torch",))


def test_a_release_that_fails_through_a_cherry_pick_leads_to_the_nightly_with_the_original(workspace, pytorch_index):
    result = bisect(workspace, pytorch_index, "torch_tensorrt.NIGHT < '2025-07-04' and torch.ABI != 'r8'", bad="2.8.0")
    assert result.suspects == (nightly("2025-07-04", "cu128"),)
    assert any("release 2.8.0+cu128 fails" in note for note in result.notes)


def test_a_url_once_seen_is_found_again_though_no_guess_would_reach_it(workspace, pytorch_index):
    folder = "/whl/nightly/cu130"
    odd = pytorch_index.files.pop(
        next(
            path for path in pytorch_index.files if path.startswith(f"{folder}/torch_tensorrt-{nightly('2025-09-25')}")
        )
    )
    pytorch_index.pages[f"{folder}/torch-tensorrt/"] = [
        pair for pair in pytorch_index.pages[f"{folder}/torch-tensorrt/"] if pair[1] is not odd
    ]
    odd.build = "7"
    pytorch_index.add(folder, odd)
    assert (
        workspace.cli("builds", "--package", "torch-tensorrt", "--good", "2025-09-24", *pytorch_index.flags).returncode
        == 0
    )

    for dist in pytorch_index.files.values():
        dist.listed &= not "0" < dist.version.partition(".dev")[2] < "20250927"
    pytorch_index.files = {path: dist for path, dist in pytorch_index.files.items() if "cu128" not in path}
    result = bisect(
        workspace, pytorch_index, "torch_tensorrt.NIGHT < '2025-09-25'", "2025-09-24", "2025-09-27", cuda="cu130"
    )
    assert result.suspects == (nightly("2025-09-25", "cu130"),)


def test_names_are_guessed_across_a_change_of_platform_tag_and_of_version(workspace, pytorch_index):
    for path, dist in list(pytorch_index.files.items()):
        if dist.name == "torch-tensorrt" and not dist.listed:
            old = dist.version.partition(".dev")[2] < "20250601"
            dist.tag = f"py3-none-{'linux' if old else 'manylinux_2_28'}_x86_64"
            pytorch_index.files[f"{path.rpartition('/')[0]}/{dist.filename}"] = pytorch_index.files.pop(path)
    result = bisect(workspace, pytorch_index, "torch_tensorrt.NIGHT < '2025-05-28'")
    assert result.suspects == (nightly("2025-05-28", "cu128"),)
    assert "none-linux_x86_64.whl" in result.after.recreate[1]
