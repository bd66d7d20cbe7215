"""The venv pool: assembling venvs, repairing damage, sharing bytecode and prefetching."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from bisectbot.commands.cache import prune_cache
from bisectbot.environments.environment import Pin
from bisectbot.errors import Untestable
from tests.world.venv_pool import MB, compiled_modules, lib, overlaid, run_in, venv_contents
from tests.world.wheels import Dist, module

pytestmark = pytest.mark.slow


def test_venvs_that_share_a_wheel_keep_one_file_open_for_it(pools):
    shared = [module(f"dep{number}", "1.0") for number in range(12)]
    environments = [pools.environment(lib(number), *shared) for number in (1, 2)]
    with pools.open() as pool, pools.acquire(pool, environments[0]), pools.acquire(pool, environments[1]):
        targets = [os.path.realpath(descriptor) for descriptor in Path("/proc/self/fd").iterdir()]
        assert sum(target.startswith(f"{pools.cache}/wheels/dep") for target in targets) == len(shared)


def test_scripts_data_and_namespace_packages_are_installed_readable_whatever_the_umask(pools):
    files = {
        "space/tool/__init__.py": "import sys\ndef main(): print(sys.prefix)",
        "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = space.tool:main",
        "tool-1.0.data/scripts/plain": "#!python\nimport space.other, sys; print(sys.prefix)",
        "tool-1.0.data/data/share/tool.txt": "shared",
    }
    environment = pools.environment(Dist("tool", "1.0", files), Dist("other", "1.0", {"space/other/__init__.py": ""}))
    old_umask = os.umask(0o077)
    try:
        with pools.open(cache_dir=pools.cache / "a cache") as pool, pools.acquire(pool, environment) as venv:
            pool.compile(venv, ["space/tool/__init__.py"], wait=True)
            paths = [path for path in (venv.root, *venv.root.rglob("*")) if not path.is_symlink()]
            assert compiled_modules(venv) and all(path.stat().st_mode & 0o004 for path in paths)
            assert all(folder.stat().st_mode & 0o001 for folder in venv.root.parents[:3])
            for script in ("tool", "plain"):
                assert subprocess.check_output([venv.root / "bin" / script], text=True).strip() == str(venv.root)
            assert (venv.root / "share/tool.txt").read_text() == "shared"
            assert (venv.site / "extra.txt").read_text() == "here"
    finally:
        os.umask(old_umask)


def test_a_converted_venv_is_the_same_as_a_new_one(pools):
    rival = Dist("rival", "1.0", {"lib/both.py": "rival", "rival/deep/x.py": "", "lib/was_file/__init__.py": ""})
    first = overlaid(pools.environment(lib(1, both="lib", old=""), rival), added="", old=None)
    second = lib(2, both="lib", new="")
    second.files["lib/was_file"] = ""
    with pools.open() as pool:
        with pools.acquire(pool, pools.environment(second)) as venv:
            fresh = venv_contents(venv.root)
        with pools.acquire(pool, first) as converted:
            assert converted.root == venv.root
            assert (converted.site / "lib/both.py").read_text() == "rival"
            assert not (converted.site / "lib/old.py").exists()
        with pools.acquire(pool, pools.environment(second)) as venv:
            assert venv_contents(venv.root) == fresh
        with pytest.raises(Untestable, match="a file in one package and a folder in another"):
            pools.run(pool, pools.environment(second, rival), "")
    assert not list((pools.cache / "venvs").glob("bisectbot*"))


def test_installing_a_wheel_runs_none_of_its_code_and_ignores_its_venv_files_and_bytecode(pools, tmp_path):
    dist = lib(1)
    dist.files |= {
        "trap.pth": f"import os; os.mkdir({str(tmp_path / 'ran')!r})",
        "lib-1.0.data/data/pyvenv.cfg": "home = /nowhere",
        "lib-1.0.data/data/bin/activate": "planted",
        f"lib/__pycache__/other.{sys.implementation.cache_tag}.pyc": "planted",
    }
    with pools.open() as pool, pools.acquire(pool, pools.environment(dist, module("later", "1.0"))) as venv:
        pool.compile(venv, ["lib/__init__.py", "../../../bin/activate_this.py", "/etc/x.py", "\0.py"], wait=True)
        assert compiled_modules(venv) == ["__init__"] and len(list(pools.cache.glob("bytecode/*/*"))) == 1
        assert not (tmp_path / "ran").exists()
        assert "planted" not in (venv.root / "bin/activate").read_text()
        assert run_in(venv, "import lib; print(lib.N)") == "1"


def test_a_run_that_changes_its_venv_does_not_affect_later_runs(pools):
    environment = pools.environment(lib(1))
    probe = "import lib, os; print(lib.N, sorted(os.listdir(lib.__path__[0]))[-1])"
    with pools.open() as pool, pools.open() as other_pool:
        for damage in ["open(lib.__file__, 'w').write('N = 7')", "open(lib.__path__[0] + '/z.py', 'w')"]:
            assert pools.run(other_pool, environment, probe) == "1 data"
            pools.run(pool, environment, f"import lib; {damage}; print()")
            assert pools.run(other_pool, environment, probe) == "1 data"
            assert pools.run(pool, environment, probe) == "1 data"


def test_a_damaged_wheel_is_downloaded_again(pools):
    environment = pools.environment(lib(1))

    def assert_works():
        with pools.open() as pool:
            assert pools.run(pool, environment, "import lib; print(lib.N)") == "1"

    assert_works()
    next((pools.cache / "wheels").rglob("files.json")).write_text("{")
    assert_works()
    next((pools.cache / "wheels").rglob("__init__.py")).unlink()
    assert_works()


def test_a_wheel_that_the_index_replaced_is_downloaded_again(pools):
    environment = pools.environment(dist := lib(1))
    by_url = replace(environment, pins={"lib": Pin("lib", "1.0", f"{pools.index.url}/simple/{dist.filename}")})
    for number in (1, 22):
        pools.index.files[f"/simple/{dist.filename}"] = replace(dist, files={"lib/__init__.py": f"N = {number}"})
        restamped = replace(environment, pins={"lib": Pin("lib", "1.0", stamp=str(number))})
        with pools.open() as pool:
            assert pools.run(pool, by_url, "import lib; print(lib.N)") == str(number)
            assert pools.run(pool, restamped, "import lib; print(lib.N)") == str(number)


def test_bytecode_is_shared_by_identical_sources_across_builds_jobs_and_overlays(pools):
    same = {"same": "V = 1", "warns": "V = 1 is 1", "broken": "def"}
    first, second = pools.environment(lib(1, **same)), pools.environment(lib(2, **same))
    files = [f"lib/{name}.py" for name in ("broken", "warns", "__init__", "same")]
    forbid_compiling = "import importlib.machinery as m; m.SourceFileLoader.source_to_code = None\n"
    probe = "import lib.same; print(lib.N, lib.same.V, lib.same.__file__ == lib.same.__spec__.origin)"
    with pools.open() as pool, pools.acquire(pool, first) as venv:
        pool.compile(venv, files, wait=True)
        assert run_in(venv, forbid_compiling + probe) == "1 1 True"
    with pools.open() as pool:
        with pools.acquire(pool, second) as venv:
            assert compiled_modules(venv) == ["same"]
            pool.compile(venv, files, wait=True)
        with pools.acquire(pool, overlaid(second, same="V = 2")) as venv:
            assert run_in(venv, probe) == "2 2 True"
            # The pool is already compiling the overlaid file, because another build imported that path.
            pool.compile(venv, [], wait=True)
            assert run_in(venv, forbid_compiling + probe) == "2 2 True"
        for file in pools.cache.glob("bytecode/*/*"):
            file.write_bytes(file.read_bytes()[:20])
        assert pools.run(pool, second, probe) == "2 1 True"


def test_threads_share_one_download_and_each_sees_its_own_overlay(pools):
    environment = pools.environment(dist := lib(1, 2 * MB, part="V = 0"))
    environments = [environment, environment, overlaid(environment, part="V = 1"), overlaid(environment, part="V = 2")]
    barrier = threading.Barrier(len(environments), timeout=60)

    def value_and_root(environment):
        with pools.acquire(pool, environment) as venv:
            barrier.wait()
            return run_in(venv, "import lib.part; print(lib.part.V)"), venv.root

    with pools.open() as pool, ThreadPoolExecutor(4) as threads:
        values, roots = zip(*threads.map(value_and_root, environments), strict=True)
    assert (values, len(set(roots))) == (("0", "0", "1", "2"), 3)
    assert ("download", "lib (1.9MiB)") in pools.progress
    requests_for_all_threads = pools.request_count(dist)
    prune_cache(pools.cache, None, everything=True)
    with pools.open() as pool:
        pool.fetch(environment, threading.Event())
    assert pools.request_count(dist) == 2 * requests_for_all_threads


def test_a_cancelled_prefetch_stops_and_keeps_only_complete_wheels(pools):
    small, slow = module("small", "1.0"), lib(1)
    environment, cancel = pools.environment(small, slow), threading.Event()
    requested, resume = pools.stall(slow.filename)
    with pools.open() as pool, ThreadPoolExecutor() as threads:
        prefetch = threads.submit(pool.fetch, environment, cancel)
        assert requested.wait(60)
        while not pool.has(environment.pins["small"], environment.python):
            time.sleep(0.02)
        cancel.set()
        prefetch.result(20)
        assert not pool.has(environment.pins["lib"], environment.python)
        pool.fetch(replace(environment, pins={"absent": Pin("absent", "1.0")}), threading.Event())
        requested.clear()
        prefetch = threads.submit(pool.fetch, environment, threading.Event())
        assert requested.wait(60)
        pool.close()
        prefetch.result(20)
    resume.set()
    (entry,) = (pools.cache / "wheels").iterdir()
    assert entry.name.startswith("small-")


def test_acquire_takes_over_the_download_of_a_cancelled_prefetch(pools):
    environment, cancel = pools.environment(slow := lib(1)), threading.Event()
    requested, resume = pools.stall(slow.filename)
    with pools.open() as pool, pools.open() as other_pool, ThreadPoolExecutor() as threads:
        prefetch = threads.submit(pool.fetch, environment, cancel)
        assert requested.wait(60)
        runs = [threads.submit(pools.run, user, environment, "import lib; print(lib.N)") for user in (pool, other_pool)]
        while ("download", "lib (already downloading)") not in pools.progress:
            time.sleep(0.02)
        cancel.set()
        prefetch.result(20)
        assert pools.request_count(slow) == 1
        resume.set()
        assert [run.result(60) for run in runs] == ["1", "1"]
