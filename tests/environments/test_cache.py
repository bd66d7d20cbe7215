"""The cache's limit, stored resolutions, and `bisectbot cache`."""

import json
import os
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from bisectbot.commands.cache import measure_cache, prune_cache
from bisectbot.environments.file_stamps import digest_of, stamp_of
from bisectbot.environments.resolution_cache import ResolutionCache
from bisectbot.environments.store_entry import read_entry
from bisectbot.errors import MachineError
from bisectbot.git.history import open_history
from tests.world.project import Project
from tests.world.venv_pool import MB, lib
from tests.world.wheels import module

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.slow
def test_the_least_recently_used_wheel_is_evicted_first_unless_it_is_in_use(pools):
    environments = {number: pools.environment(lib(number, 3 * MB // 10)) for number in range(1, 6)}
    with (
        pools.open() as other_pool,
        pools.acquire(other_pool, environments[1]),
        pools.open(cache_limit="1.2MB") as pool,
    ):
        for number in (2, 3, 2, 4):
            assert pools.run(pool, environments[number], "import lib; print(lib.N)") == str(number)
            assert measure_cache(pools.cache, None).bytes <= 1.2 * MB
        assert pools.stored_wheels == ["lib-1.0", "lib-2.0", "lib-4.0"]
        prune_cache(pools.cache, None, everything=True)
        assert pools.stored_wheels == ["lib-1.0", "lib-4.0"]


@pytest.mark.slow
def test_a_limit_with_room_for_one_build_is_enough_and_a_smaller_one_is_refused(pools):
    with pools.open(cache_limit="2MB") as pool, ThreadPoolExecutor() as threads:
        environments = [pools.environment(lib(number, 12 * MB // 10)) for number in (1, 2, 3)]
        outputs = threads.map(
            lambda environment: pools.run(pool, environment, "import lib; print(lib.N)"), environments
        )
        assert list(outputs) == ["1", "2", "3"]
        with pytest.raises(MachineError, match=r"No room for lib 4\.0.*--cache-limit is 2\.0 MB"):
            pools.run(pool, pools.environment(lib(4, 3 * MB)), "")
    assert "lib-4.0" not in pools.stored_wheels


def test_a_build_waits_for_the_room_that_another_threads_unfinished_venv_holds(pools):
    downloading = threading.Event()

    def pause_once_downloading(step, detail):
        if step == "download":
            downloading.set()
            time.sleep(1.5)

    def build_slowly(environment):
        with pool.acquire(environment, pause_once_downloading):
            return "built"

    with pools.open(cache_limit="2.9MB") as pool, ThreadPoolExecutor() as threads:
        first, second = pools.environment(lib(1, 12 * MB // 10)), pools.environment(lib(2, 2 * MB))
        slow = threads.submit(build_slowly, first)
        assert downloading.wait(30)
        assert pools.run(pool, second, "import lib; print(lib.N)") == "2"
        assert slow.result() == "built"


def test_a_stored_resolution_is_used_until_a_page_or_a_folder_changes(workspace, index):
    index.add("/simple", module("part", "1.0"))
    workspace.wheels.mkdir()
    workspace.cache.mkdir()

    def uv_calls_in_new_job():
        calls = 0

        def resolve():
            nonlocal calls
            calls += 1
            return [Requirement("part==1.0")]

        resolutions = ResolutionCache(workspace.cache / "resolutions", index.options["pypi_url"], [workspace.wheels])
        for _ in range(2):
            assert list(map(str, resolutions.get("request", (), resolve))) == ["part==1.0"]
        return calls

    assert [uv_calls_in_new_job(), uv_calls_in_new_job()] == [1, 0]
    index.add("/simple", module("part", "2.0"))
    assert [uv_calls_in_new_job(), uv_calls_in_new_job()] == [1, 0]
    module("part", "3.0").save(workspace.wheels)
    assert [uv_calls_in_new_job(), uv_calls_in_new_job()] == [1, 0]


@pytest.mark.slow
def test_a_held_package_s_dependency_gets_the_newest_version_on_the_index(workspace, index):
    day = "2025-01-01T00:00:00Z"
    index.add("/simple", module("lib", "1.0", uploaded=day), module("held", "1.0", requires=["part"], uploaded=day))
    for version in ("1.0", "2.0"):
        index.add("/simple", module("part", version, uploaded="2025-06-01T00:00:00Z"))
        script = workspace.script(f"import lib, part\nassert part.__version__ == {version!r}")
        flags = ["--package", "lib", "--with", "held==1.0", "--python", sys.executable, "--steady", *index.flags]
        assert workspace.cli("check", script, "--at", "1.0", *flags).returncode == 0


@pytest.mark.slow
def test_info_and_prune_cover_all_that_bisectbot_made_and_nothing_else(workspace, pools):
    page = f"pages/{'a' * 32}.jsonl"
    leftover = f"venvs/bisectbot{os.getuid()}-abcdefgh/venv0/x"
    never_evicted = [
        "runs/key/runs.jsonl",
        "seen/key/torch.jsonl",
        "notes.txt",
        "pages/index.html",
        "git/mine/HEAD",
        "wheels/mine-1.0/x",
        "uv/CACHEDIR.TAG",
    ]
    for name in [page, leftover, *never_evicted, f"venvs/.bisectbot{os.getuid()}-folders"]:
        (workspace.cache / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace.cache / name).write_text("x" * 10)
    project = Project(workspace.root / "project", workspace.wheels)
    project.busywork(1)
    with pools.open() as pool, open_history(project.root.as_uri(), workspace.cache, False):
        pools.run(pool, pools.environment(lib(1)), "print()")
        assert workspace.cli("cache", "info", "--json", "info.json").returncode == 0
        info = json.loads((workspace.root / "info.json").read_text())
        assert {kind for kind, part in info["parts"].items() if part["items"]} == {"wheels", "pages", "git"}
        assert list(info["parts"]) == ["wheels", "bytecode", "resolutions", "pages", "metadata", "git", "uv"]
        assert (info["jobs"], info["in_use"]) == (1, info["parts"]["wheels"]["bytes"] + info["parts"]["git"]["bytes"])
        prune_cache(workspace.cache, MB, everything=False)
        assert (workspace.cache / page).exists()
        assert not (workspace.cache / leftover).exists()
        assert prune_cache(workspace.cache, None, everything=True) == info["parts"]["pages"]["bytes"]
    assert "holds 0 kB" in workspace.cli("cache", "prune", "--all").stdout
    assert all((workspace.cache / name).exists() for name in never_evicted)


@pytest.mark.slow
def test_info_creates_no_folder_and_prune_refuses_a_cache_dir_that_is_a_file(workspace):
    assert "holds 0 kB of 2.0 GB." in workspace.cli("cache", "info", "--cache-limit", "2GB").stdout
    assert not workspace.cache.exists()
    workspace.cache.touch()
    assert workspace.cli("cache", "prune").returncode == 2


def test_a_wheel_and_a_resolution_stored_in_format_1_can_be_read(tmp_path):
    entry = read_entry(DATA / "wheel-format-1")
    assert (entry.version, entry.requires, list(entry.scripts)) == ("1.0", ("numpy",), ["bin/tool"])
    assert entry.files["lib/python3.11/site-packages/lib/__init__.py"] == stamp_of(digest_of(b"N = 1"), 5)
    stored = json.loads(Path(shutil.copy(DATA / "resolution-format-1.json", tmp_path / "old")).read_text())
    (tmp_path / "new").write_text(json.dumps(stored | {"made": int(time.time())}))
    resolutions = ResolutionCache(tmp_path, None, [])
    assert list(map(str, resolutions.read(tmp_path / "new"))) == ["lib==1.0", "numpy==2.0"]
    assert resolutions.read(tmp_path / "old") is None
