"""Bisections that need nightlies that the index no longer lists."""

import sys

import pytest

import bisectbot
from tests.world.pytorch import nightly

pytestmark = pytest.mark.slow


def bisect(workspace, pytorch_index, condition, good="2.7.0", bad="nightly", imports="", **options):
    script = workspace.script(f"import torch, torch_tensorrt{imports}\nassert {condition}")
    return bisectbot.bisect(script, good, bad, steady=True, python=sys.executable, **pytorch_index.options | options)


def wrong_guesses(pytorch_index):
    return [path for path in pytorch_index.requests if path.endswith(".whl") and path not in pytorch_index.files]


def delete_unlisted(pytorch_index, condition):
    for path in [path for path, dist in pytorch_index.files.items() if not dist.listed and condition(dist)]:
        del pytorch_index.files[path]


def test_a_change_100_days_ago_is_found_among_unlisted_nightlies(workspace, pytorch_index):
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
    assert len(wrong_guesses(pytorch_index)) < 120


@pytest.mark.parametrize(("package", "oldest"), [("torch-tensorrt", "2025-08-31"), ("torch", "2025-08-30")])
def test_the_answer_falls_back_to_a_release_with_a_note_if_unlisted_wheels_are_deleted(
    workspace, pytorch_index, package, oldest
):
    delete_unlisted(pytorch_index, lambda dist: dist.name == package)
    result = bisect(workspace, pytorch_index, "torch_tensorrt.NIGHT < '2025-07-19'")
    assert (result.status, result.before.version) == ("found", "2.8.0+cu128")
    assert result.after.version == nightly(oldest, "cu128")
    assert any("seem to be gone" in note for note in result.notes)
    assert len(wrong_guesses(pytorch_index)) < 120


def test_the_remaining_unlisted_nightlies_are_searched_if_the_oldest_are_deleted(workspace, pytorch_index):
    delete_unlisted(pytorch_index, lambda dist: dist.version.partition(".dev")[2] < "20250810")
    result = bisect(workspace, pytorch_index, "torch_tensorrt.NIGHT < '2025-08-14'")
    assert result.suspects == (nightly("2025-08-14", "cu128"),)


def test_a_server_error_is_not_taken_for_a_missing_nightly(workspace, pytorch_index):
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


def test_a_remembered_url_finds_a_nightly_whose_name_cannot_be_guessed(workspace, pytorch_index):
    folder = "/whl/nightly/cu130"
    page = f"{folder}/torch-tensorrt/"
    path = next(
        path for path in pytorch_index.files if path.startswith(f"{folder}/torch_tensorrt-{nightly('2025-09-25')}")
    )
    renamed = pytorch_index.files.pop(path)
    pytorch_index.pages[page] = [(path, dist) for path, dist in pytorch_index.pages[page] if dist is not renamed]
    renamed.build = "7"  # No guessed file name has a build tag.
    pytorch_index.add(folder, renamed)
    listing = workspace.cli("builds", "--package", "torch-tensorrt", "--good", "2025-09-24", *pytorch_index.flags)
    assert listing.returncode == 0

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
