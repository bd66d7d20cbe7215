"""What is read from indexes: shared between jobs, kept between commands, never stale, and never without a limit."""

import os
import shutil
import time
import tracemalloc
import zipfile
from datetime import date, timedelta
from pathlib import Path

import pytest
import requests

from bisectbot.commands.builds import list_builds
from bisectbot.commands.plan import Plan
from bisectbot.commands.request import read_request
from bisectbot.commands.session import Session
from bisectbot.errors import Untestable
from bisectbot.index.catalog import Catalog
from bisectbot.index.disk_cache import DiskCache
from bisectbot.index.metadata import Metadata
from bisectbot.options import gather
from bisectbot.system.memo import in_parallel
from tests.world.wheels import Dist, module


def paired(commons, index, script=None, **given):
    plan = Plan(read_request(script, index.options | given, commons), lambda _: None, commons)
    ends = plan.ends()
    return plan, plan.pairer(ends, ends, [])


def listed(index, **given):
    """Each build's torch."""
    listing = list_builds(
        None, {"package": "lib", "good": "1.0", "pypi_only": True, **index.options, **given}, lambda _: None
    )
    return {build.version: build.packages.get("torch") or build.skip for build in listing.builds}


def publish(index, version, day, torch="1.0"):
    dist = module("lib", version, requires=[f"torch=={torch}"], uploaded=f"2025-01-{day:02}T00:00:00Z")
    index.pages["/simple/lib/"][:] = [pair for pair in index.pages["/simple/lib/"] if pair[1].version != version]
    index.add("/simple", dist)
    return dist


@pytest.fixture
def small(workspace, index):
    index.add("/simple", *(module("torch", one, uploaded="2024-01-01T00:00:00Z") for one in ("1.0", "2.0")))
    publish(index, "1.0", 1)
    publish(index, "2.0", 2)
    return index


def test_a_second_job_asks_neither_an_index_nor_the_gpu(workspace, pytorch_index):
    script = workspace.script("import torch_tensorrt, torchvision, sympy, nonesuch")
    with Session() as commons:
        paired(commons, pytorch_index, script, good="2025-07-20")
        pytorch_index.requests.clear()
        workspace.gpu(None)
        plan, _ = paired(commons, pytorch_index, script, good="2025-07-20")
        assert (pytorch_index.requests, len(plan.gpus)) == ([], 1)

        # The unlisted nightly that those two found is no part of the next job's timeline.
        plan, _ = paired(commons, pytorch_index, script, good="2.7.0")
        assert not next(build for build in plan.builds if str(build.day) == "2025-07-20").wheels


def test_jobs_that_may_look_in_different_places_get_different_builds(workspace, pytorch_index):
    module("torch", "3.0.0").save(workspace.wheels)
    with Session() as commons:
        ways = [{}, {"pypi_only": True}, {"find_links": [workspace.wheels]}, {"package": "torchao", "good": "0.10.0"}]
        plans = [paired(commons, pytorch_index, **{"good": "2.7.0"} | way)[0] for way in ways]
    newest = [str(plan.builds[plan.ends()[1]].version) for plan in plans]
    assert newest[:2] + newest[3:] == ["2.10.0.dev20251031", "2.9.0", "0.14.0.dev20251031"]
    assert ["3.0.0" in {str(build.version) for build in plan.builds} for plan in plans] == [False, False, True, False]
    assert pytorch_index.requests.count("/simple/torch/") == 1


def test_threads_that_pair_at_once_agree_and_read_nothing_twice(workspace, pytorch_index):
    with Session() as commons:
        plan, pairer = paired(commons, pytorch_index, package="torch-tensorrt", good="2.9.0")
        builds = [build for build in plan.builds[-10:] for _ in range(4)]
        pairings = in_parallel(lambda build: next(pairer.pairings(build)), builds)
    assert len(set(pairings)) == 10
    assert len(pytorch_index.requests) == len(set(pytorch_index.requests))


@pytest.mark.parametrize("validators", [{"ETag"}, {"Last-Modified"}, set()], ids=str)
@pytest.mark.parametrize("json", [True, False])
def test_pages_are_asked_about_every_time_and_wheels_only_when_they_change(small, validators, json):
    small.validators, small.json = validators, json
    assert listed(small) == {"1.0": "1.0", "2.0": "1.0"}
    small.statuses.clear()
    assert listed(small) == {"1.0": "1.0", "2.0": "1.0"}
    assert sorted(small.statuses) == [(f"/simple/{name}/", 304 if validators else 200) for name in ("lib", "torch")]

    publish(small, "2.0", 3, torch="2.0")
    publish(small, "3.0", 4)
    assert listed(small) == {"1.0": "1.0", "2.0": "2.0", "3.0": "1.0"}


def test_a_file_that_nothing_dates_is_read_every_time(small):
    for torch in ("1.0", "2.0"):
        publish(small, "2.0", 2, torch).uploaded = None
        assert listed(small)["2.0"] == torch


def test_a_hash_tells_a_new_upload_with_the_old_date(small):
    small.details = True
    for torch in ("1.0", "2.0"):
        dist = publish(small, "2.0", 2, torch)
        assert listed(small)["2.0"] == torch
    assert Catalog(gather(small.options, {})).pypi("lib")[-1].size == len(dist.content)


def kept(workspace):
    return [path for folder in ("pages", "metadata") for path in (workspace.cache / folder).iterdir()]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"1.0", b"2.0"), lambda data: b"\xff"],
)
def test_damaged_files_are_read_again(workspace, small, damage):
    listed(small)
    for path in kept(workspace):
        path.write_bytes(damage(path.read_bytes()))
    assert listed(small) == {"1.0": "1.0", "2.0": "1.0"}


def test_a_cache_that_cannot_be_written_is_done_without(workspace, small):
    workspace.cache.mkdir()
    for name in ("pages", "metadata"):
        (workspace.cache / name).write_text("in the way")
    assert listed(small) == {"1.0": "1.0", "2.0": "1.0"}


def test_files_are_touched_on_use_and_hold_no_password(workspace, small):
    url = small.options["pypi_url"].replace("://", "://user:hunter2@")
    listed(small, pypi_url=url)
    for path in kept(workspace):
        assert b"hunter2" not in path.read_bytes()
        os.utime(path, (0, 0))
    listed(small, pypi_url=url)
    assert min(path.stat().st_mtime for path in kept(workspace)) > 0
    assert "user:hunter2@" in Catalog(gather({"pypi_url": url}, {})).pypi("lib")[0].url


def test_the_first_format_still_opens(tmp_path):
    DiskCache(tmp_path).put(["key"], None)
    (path,) = tmp_path.iterdir()
    shutil.copy(Path(__file__).parents[1] / "data" / "page-format-1.jsonl", path)
    assert DiskCache(tmp_path).get(["key"])["links"][0][0] == "lib-1.0-py3-none-any.whl"


@pytest.mark.parametrize(
    ("requires", "stated"),
    [(["tensorrt-cu99"], []), ([], ["tensorrt-cu99"]), (["tensorrt", "nvidia-cuda-runtime==19.0"], [])],
)
def test_only_nvidia_s_front_ends_may_be_sdists(workspace, index, requires, stated):
    index.add("/simple", *(module("lib", version, requires=requires) for version in ("1.0", "2.0")))
    index.add("/simple", *(Dist(f"tensorrt-cu{major}", "10.0", sdist=True) for major in (19, 99)))
    assert all(skip.startswith("no tensorrt-cu") for skip in listed(index, with_=stated).values())


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
def test_metadata_that_expands_without_end_is_not_read(workspace, small, method):
    with zipfile.ZipFile(workspace.root / "bomb.zip", "w", method) as archive:
        archive.writestr("lib-2.0.dist-info/METADATA", b"A" * (24 << 20))
    publish(small, "2.0", 2).content = (workspace.root / "bomb.zip").read_bytes()
    wheel = Catalog(gather(small.options, {})).pypi("lib")[-1]
    tracemalloc.start()
    try:
        with pytest.raises(Untestable):
            Metadata(workspace.cache).range_for("torch", wheel, None)
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


def test_requirements_that_cannot_be_evaluated_are_left_to_uv(small):
    nested = "a; " + "(" * 2000 + "os_name == 'x'" + ")" * 2000
    publish(small, "2.0", 2).requires += [nested, "b; os_name ~= 'x'", "c >>> 1"]
    assert listed(small)["2.0"] == "1.0"


def test_fingerprints_differ_in_all_but_the_version_stamp(workspace, index):
    def night(day, code="", cuda="12.8", requires=(), name="lib/core.py"):
        stamp = f"__version__ = '2025.02.{day:02}'\ngit_version = '{day:040x}'\ncuda = '{cuda}'\n"
        files = {"lib/version.py": stamp, name: code}
        return Dist("lib", f"2025.2.{day}", files, requires, f"2025-02-{day:02}T00:00:00Z")

    changed = [night(3, code="x"), night(4, cuda="13.0"), night(5, requires=["a"]), night(6, name="lib/moved.py")]
    index.add("/simple", night(1), night(2), *changed)
    wheels = Catalog(gather(index.options, {})).pypi("lib")
    index.ranges = False
    assert Metadata(workspace.cache).fingerprint(wheels[0]) is None
    index.ranges = True
    prints = list(map(Metadata(workspace.cache).fingerprint, wheels))
    assert (prints[0], len(set(prints) - {None})) == (prints[1], 5)

    index.fault = lambda path: 404
    assert list(map(Metadata(workspace.cache).fingerprint, wheels)) == prints
    assert Metadata(workspace.root / "empty").fingerprint(wheels[0]) is None


def test_the_loopback_index_throttles_and_counts(index):
    dist = Dist("lib", "1.0", {"lib/data": "x" * 20_000})
    index.add("/simple", dist)
    index.throttle, started = 200_000, time.monotonic()
    assert requests.get(f"{index.url}/simple/{dist.filename}", timeout=60).content == dist.content
    assert time.monotonic() - started >= 0.1  # A floor, which no busy machine can break.
    assert index.bytes_sent == len(dist.content)


def test_a_long_list_is_skimmed_but_shows_the_night_on_which_requirements_change(workspace, index):
    index.details = True
    days = [date(2024, 1, 1) + timedelta(number) for number in range(420)]
    for number, day in enumerate(days):
        needs = ["torch<2" if number < 205 else "torch"]
        index.add("/simple", module("lib", f"{day:%Y.%-m.%-d}", requires=needs, uploaded=f"{day}T12:00:00Z"))
    index.add("/simple", *(module("torch", one, uploaded="2023-01-01T00:00:00Z") for one in ("1.0", "2.0")))
    given = {"package": "lib", "good": "2024.1.1", "pypi_only": True, **index.options}
    listing = list_builds(None, given, lambda _: None)
    assert [build.packages["torch"] for build in listing.builds] == ["1.0"] * 205 + ["2.0"] * 215
    assert len(index.requests) < 100
