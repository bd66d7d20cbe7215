"""Nightlies that the index no longer lists."""

import sys

import pytest

import bisectbot
from tests.world.pytorch import nightly


def bisect(desk, world, condition, good="2.7.0", bad="nightly", imports="", **options):
    script = desk.script(f"import torch, torch_tensorrt{imports}\nassert {condition}")
    return bisectbot.bisect(script, good, bad, steady=True, python=sys.executable, **world.options | options)


def refused(world):
    return [path for path in world.requests if path.endswith(".whl") and path not in world.files]


def delete(world, condition):
    for path in [path for path, dist in world.files.items() if not dist.listed and condition(dist)]:
        del world.files[path]


def test_a_change_100_nights_back_is_found_to_the_day(desk, world):
    for dist in world.files.values():
        dist.listed &= not dist.version.startswith(("3.4.0+git06", "3.4.0+git07"))
    result = bisect(desk, world, "torch_tensorrt.NIGHT < '2025-07-19'", imports=", torchvision, torchao")
    assert (result.status, result.blame) == ("found", ("torch-tensorrt",))
    assert (result.before.version, result.after.version) == (
        nightly("2025-07-17", "cu128"),
        nightly("2025-07-19", "cu128"),
    )
    assert result.after.packages["torch"] == "2.9.0.dev20250719+cu128"
    assert result.after.packages["torchvision"] == "0.24.0.dev20250720+cu128"
    assert result.after.packages["pytorch-triton"] == "3.4.0+git07abcd"
    assert len({run.version for run in result.runs}) <= 12
    assert len(refused(world)) < 120


@pytest.mark.parametrize(("package", "oldest"), [("torch-tensorrt", "2025-08-31"), ("torch", "2025-08-30")])
def test_with_the_old_wheels_gone_the_answer_falls_back_and_says_so(desk, world, package, oldest):
    delete(world, lambda dist: dist.name == package)
    result = bisect(desk, world, "torch_tensorrt.NIGHT < '2025-07-19'")
    assert (result.status, result.before.version) == ("found", "2.8.0+cu128")
    assert result.after.version == nightly(oldest, "cu128")
    assert any("seem to be gone" in note for note in result.notes)
    assert len(refused(world)) < 120


def test_where_only_the_oldest_are_gone_the_search_goes_as_far_as_they_last(desk, world):
    delete(world, lambda dist: dist.version.partition(".dev")[2] < "20250810")
    result = bisect(desk, world, "torch_tensorrt.NIGHT < '2025-08-14'")
    assert result.suspects == (nightly("2025-08-14", "cu128"),)


def test_a_server_error_does_not_mean_absent(desk, world):
    world.fault = lambda path: 503 if "dev202507" in path else None
    with pytest.raises(bisectbot.MachineError, match="503"):
        bisect(desk, world, "torch_tensorrt.NIGHT < '2025-07-19'")


def test_points_may_name_unlisted_nightlies(desk, world):
    result = bisect(desk, world, "torch.NIGHT < '2025-07-20'", "2025-07-18", nightly("2025-07-21", "cu128"))
    assert [run.version for run in result.runs[:2]] == [nightly("2025-07-21", "cu128"), nightly("2025-07-17", "cu128")]
    assert (result.after.version, result.blame) == (nightly("2025-07-20", "cu128"), ("torch",))


def test_a_release_that_fails_through_a_cherry_pick_leads_to_the_nightly_with_the_original(desk, world):
    result = bisect(desk, world, "torch_tensorrt.NIGHT < '2025-07-04' and torch.ABI != 'r8'", bad="2.8.0")
    assert result.suspects == (nightly("2025-07-04", "cu128"),)
    assert any("release 2.8.0+cu128 fails" in note for note in result.notes)


def test_a_url_once_seen_is_found_again_though_no_guess_would_reach_it(desk, world):
    folder = "/whl/nightly/cu130"
    odd = world.files.pop(
        next(path for path in world.files if path.startswith(f"{folder}/torch_tensorrt-{nightly('2025-09-25')}"))
    )
    world.pages[f"{folder}/torch-tensorrt/"] = [
        pair for pair in world.pages[f"{folder}/torch-tensorrt/"] if pair[1] is not odd
    ]
    odd.build = "7"
    world.add(folder, odd)
    assert desk.cli("builds", "--package", "torch-tensorrt", "--good", "2025-09-24", *world.flags).returncode == 0

    for dist in world.files.values():
        dist.listed &= not "0" < dist.version.partition(".dev")[2] < "20250927"
    world.files = {path: dist for path, dist in world.files.items() if "cu128" not in path}
    result = bisect(desk, world, "torch_tensorrt.NIGHT < '2025-09-25'", "2025-09-24", "2025-09-27", cuda="cu130")
    assert result.suspects == (nightly("2025-09-25", "cu130"),)


def test_names_are_guessed_across_a_change_of_platform_tag_and_of_version(desk, world):
    for path, dist in list(world.files.items()):
        if dist.name == "torch-tensorrt" and not dist.listed:
            old = dist.version.partition(".dev")[2] < "20250601"
            dist.tag = f"py3-none-{'linux' if old else 'manylinux_2_28'}_x86_64"
            world.files[f"{path.rpartition('/')[0]}/{dist.filename}"] = world.files.pop(path)
    result = bisect(desk, world, "torch_tensorrt.NIGHT < '2025-05-28'")
    assert result.suspects == (nightly("2025-05-28", "cu128"),)
    assert "none-linux_x86_64.whl" in result.after.recreate[1]
