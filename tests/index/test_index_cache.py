"""Index pages and wheel metadata are shared between jobs, cached on disk, revalidated, and limited in size."""

import os
import random
import shutil
import tracemalloc
import zipfile
from datetime import date, timedelta
from pathlib import Path

import pytest

from bisectbot.commands.builds import list_builds
from bisectbot.commands.setup.plan import Plan
from bisectbot.commands.setup.request import read_request
from bisectbot.commands.setup.session import Session
from bisectbot.errors import Untestable
from bisectbot.index.catalog import Catalog
from bisectbot.index.disk_cache import DiskCache
from bisectbot.index.metadata import Metadata
from bisectbot.options import gather
from bisectbot.system.memo import in_parallel
from tests.world.wheels import Dist, module


def plan_and_pairer(session, index, script=None, **options):
    plan = Plan(read_request(script, index.options | options, session), lambda _: None, session)
    ends = plan.points.ends()
    return plan, plan.pairer(ends, ends, [])


def torch_by_build(index, **options):
    """For each build of `lib`, return the version of its torch, or the reason why it is skipped."""
    listing = list_builds(
        None, {"package": "lib", "good": "1.0", "pypi_only": True, **index.options, **options}, lambda _: None
    )
    return {build.version: build.packages.get("torch") or build.skip for build in listing.builds}


def publish(index, version, day, torch="1.0"):
    dist = module("lib", version, requires=[f"torch=={torch}"], uploaded=f"2025-01-{day:02}T00:00:00Z")
    index.pages["/simple/lib/"][:] = [
        (path, old) for path, old in index.pages["/simple/lib/"] if old.version != version
    ]
    index.add("/simple", dist)
    return dist


@pytest.fixture
def small_index(workspace, index):
    """An index with two releases of `lib` and two of torch."""
    index.add("/simple", *(module("torch", version, uploaded="2024-01-01T00:00:00Z") for version in ("1.0", "2.0")))
    publish(index, "1.0", 1)
    publish(index, "2.0", 2)
    return index


@pytest.mark.slow
def test_a_second_job_in_a_session_queries_neither_the_indexes_nor_the_gpu(workspace, pytorch_index):
    script = workspace.script("import torch_tensorrt, torchvision, sympy, nonesuch")
    with Session() as session:
        plan_and_pairer(session, pytorch_index, script, good="2025-07-20")
        pytorch_index.requests.clear()
        workspace.gpu(None)
        plan, _ = plan_and_pairer(session, pytorch_index, script, good="2025-07-20")
        assert (pytorch_index.requests, len(session.gpus)) == ([], 1)

        # The unlisted nightly that those two jobs found is not added to the next job's timeline.
        plan, _ = plan_and_pairer(session, pytorch_index, script, good="2.7.0")
        assert not next(build for build in plan.builds if str(build.day) == "2025-07-20").wheels


def test_jobs_with_different_index_options_get_different_builds(workspace, pytorch_index):
    module("torch", "3.0.0").save(workspace.wheels)
    with Session() as session:
        option_sets = [
            {},
            {"pypi_only": True},
            {"find_links": [workspace.wheels]},
            {"package": "torchao", "good": "0.10.0"},
        ]
        plans = [plan_and_pairer(session, pytorch_index, **{"good": "2.7.0"} | options)[0] for options in option_sets]
    newest = [str(plan.builds[plan.points.ends()[1]].version) for plan in plans]
    assert newest[:2] + newest[3:] == ["2.10.0.dev20251031", "2.9.0", "0.14.0.dev20251031"]
    assert ["3.0.0" in {str(build.version) for build in plan.builds} for plan in plans] == [False, False, True, False]
    assert pytorch_index.requests.count("/simple/torch/") == 1


def test_concurrent_pairings_agree_and_repeat_no_request(workspace, pytorch_index):
    with Session() as session:
        plan, pairer = plan_and_pairer(session, pytorch_index, package="torch-tensorrt", good="2.9.0")
        builds = [build for build in plan.builds[-10:] for _ in range(4)]
        pairings = in_parallel(lambda build: next(pairer.pairings(build)), builds)
    assert len(set(pairings)) == 10
    assert len(pytorch_index.requests) == len(set(pytorch_index.requests))


@pytest.mark.parametrize("validators", [{"ETag"}, {"Last-Modified"}, set()], ids=str)
@pytest.mark.parametrize("json", [True, False])
def test_pages_are_always_revalidated_and_metadata_is_read_again_only_if_the_wheel_changed(
    small_index, validators, json
):
    small_index.validators, small_index.json = validators, json
    assert torch_by_build(small_index) == {"1.0": "1.0", "2.0": "1.0"}
    small_index.statuses.clear()
    assert torch_by_build(small_index) == {"1.0": "1.0", "2.0": "1.0"}
    assert sorted(small_index.statuses) == [
        (f"/simple/{name}/", 304 if validators else 200) for name in ("lib", "torch")
    ]

    publish(small_index, "2.0", 3, torch="2.0")
    publish(small_index, "3.0", 4)
    assert torch_by_build(small_index) == {"1.0": "1.0", "2.0": "2.0", "3.0": "1.0"}


def test_metadata_is_not_cached_for_a_wheel_without_an_upload_time_or_hash(small_index):
    for torch in ("1.0", "2.0"):
        publish(small_index, "2.0", 2, torch).uploaded = None
        assert torch_by_build(small_index)["2.0"] == torch


def test_a_new_upload_with_the_same_date_is_detected_by_its_hash(small_index):
    small_index.details = True
    for torch in ("1.0", "2.0"):
        dist = publish(small_index, "2.0", 2, torch)
        assert torch_by_build(small_index)["2.0"] == torch
    assert Catalog(gather(small_index.options, {})).pypi("lib")[-1].size == len(dist.content)


def cache_files(workspace):
    return [path for folder in ("pages", "metadata") for path in (workspace.cache / folder).iterdir()]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"1.0", b"2.0"), lambda data: b"\xff"],
)
def test_damaged_cache_files_are_ignored(workspace, small_index, damage):
    torch_by_build(small_index)
    for path in cache_files(workspace):
        path.write_bytes(damage(path.read_bytes()))
    assert torch_by_build(small_index) == {"1.0": "1.0", "2.0": "1.0"}


def test_an_unwritable_cache_is_not_an_error(workspace, small_index):
    workspace.cache.mkdir()
    for name in ("pages", "metadata"):
        (workspace.cache / name).write_text("in the options")
    assert torch_by_build(small_index) == {"1.0": "1.0", "2.0": "1.0"}


def test_cache_files_are_touched_on_use_and_hold_no_password(workspace, small_index):
    url = small_index.options["pypi_url"].replace("://", "://user:hunter2@")
    torch_by_build(small_index, pypi_url=url)
    for path in cache_files(workspace):
        assert b"hunter2" not in path.read_bytes()
        os.utime(path, (0, 0))
    torch_by_build(small_index, pypi_url=url)
    assert min(path.stat().st_mtime for path in cache_files(workspace)) > 0
    assert "user:hunter2@" in Catalog(gather({"pypi_url": url}, {})).pypi("lib")[0].url


def test_a_cache_file_in_format_1_can_be_read(tmp_path):
    DiskCache(tmp_path).put(["key"], None)
    (path,) = tmp_path.iterdir()
    shutil.copy(Path(__file__).parents[1] / "data" / "page-format-1.jsonl", path)
    assert DiskCache(tmp_path).get(["key"])["links"][0][0] == "lib-1.0-py3-none-any.whl"


@pytest.mark.parametrize(
    ("requires", "stated"),
    [(["tensorrt-cu99"], []), ([], ["tensorrt-cu99"]), (["tensorrt", "nvidia-cuda-runtime==19.0"], [])],
)
def test_an_sdist_is_refused_unless_it_is_a_known_tensorrt_front_end(workspace, index, requires, stated):
    index.add("/simple", *(module("lib", version, requires=requires) for version in ("1.0", "2.0")))
    index.add("/simple", *(Dist(f"tensorrt-cu{major}", "10.0", sdist=True) for major in (19, 99)))
    assert all(skip.startswith("no tensorrt-cu") for skip in torch_by_build(index, with_=stated).values())


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
def test_a_zip_bomb_in_the_metadata_is_not_expanded(workspace, small_index, method):
    with zipfile.ZipFile(workspace.root / "bomb.zip", "w", method) as archive:
        archive.writestr("lib-2.0.dist-info/METADATA", b"A" * (24 << 20))
    publish(small_index, "2.0", 2).content = (workspace.root / "bomb.zip").read_bytes()
    wheel = Catalog(gather(small_index.options, {})).pypi("lib")[-1]
    tracemalloc.start()
    try:
        with pytest.raises(Untestable):
            Metadata(workspace.cache).range_for("torch", wheel, None)
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


def test_requirements_that_cannot_be_evaluated_are_left_to_uv(small_index):
    nested = "a; " + "(" * 2000 + "os_name == 'x'" + ")" * 2000
    publish(small_index, "2.0", 2).requires += [nested, "b; os_name ~= 'x'", "c >>> 1"]
    assert torch_by_build(small_index)["2.0"] == "1.0"


def test_fingerprints_ignore_the_version_and_nothing_else(workspace, index):
    def nightly(day, code="", cuda="12.8", requires=(), name="lib/core.py"):
        stamp = f"__version__ = '2025.02.{day:02}'\ngit_version = '{day:040x}'\ncuda = '{cuda}'\n"
        files = {"lib/version.py": stamp, name: code}
        return Dist("lib", f"2025.2.{day}", files, requires, f"2025-02-{day:02}T00:00:00Z")

    changed = [
        nightly(3, code="x"),
        nightly(4, cuda="13.0"),
        nightly(5, requires=["a"]),
        nightly(6, name="lib/moved.py"),
    ]
    index.add("/simple", nightly(1), nightly(2), *changed)
    wheels = Catalog(gather(index.options, {})).pypi("lib")
    index.ranges = False
    assert Metadata(workspace.cache).fingerprint(wheels[0]) is None
    index.ranges = True
    fingerprints = list(map(Metadata(workspace.cache).fingerprint, wheels))
    assert (fingerprints[0], len(set(fingerprints) - {None})) == (fingerprints[1], 5)

    index.fault = lambda path: 404
    assert list(map(Metadata(workspace.cache).fingerprint, wheels)) == fingerprints
    assert Metadata(workspace.root / "empty").fingerprint(wheels[0]) is None


def test_a_large_wheel_is_read_by_ranges_and_downloaded_only_if_the_server_has_none(workspace, index):
    dist = Dist("lib", "1.0", {"lib/__init__.py": "", "lib/data": random.Random(0).randbytes(1 << 20).hex()})
    index.add("/simple", dist)
    (wheel,) = Catalog(gather(index.options, {})).pypi("lib")
    assert Metadata(workspace.cache).modules(wheel) == {"lib"}
    assert index.bytes_sent < len(dist.content) / 10

    index.ranges = False
    assert Metadata(workspace.cache).modules(wheel) == {"lib"}
    assert index.bytes_sent > len(dist.content)


@pytest.mark.slow
def test_a_long_listing_samples_metadata_but_shows_the_day_on_which_requirements_change(workspace, index):
    index.details = True
    days = [date(2024, 1, 1) + timedelta(number) for number in range(420)]
    for number, day in enumerate(days):
        requires = ["torch<2" if number < 205 else "torch"]
        index.add("/simple", module("lib", f"{day:%Y.%-m.%-d}", requires=requires, uploaded=f"{day}T12:00:00Z"))
    index.add("/simple", *(module("torch", version, uploaded="2023-01-01T00:00:00Z") for version in ("1.0", "2.0")))
    options = {"package": "lib", "good": "2024.1.1", "pypi_only": True, **index.options}
    listing = list_builds(None, options, lambda _: None)
    assert [build.packages["torch"] for build in listing.builds] == ["1.0"] * 205 + ["2.0"] * 215
    assert len(index.requests) < 100
