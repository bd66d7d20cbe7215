"""Venvs on loan: the wheel store, bytecode and fetching ahead."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from bisectbot.commands.cache import prune
from bisectbot.environments.environment import Pin
from bisectbot.errors import Untestable
from tests.world.venv_pool import MB, VenvPoolFixture, compiled, contents, lib, overlaid, run
from tests.world.wheels import Dist, module


@pytest.fixture
def shop(workspace, index):
    return VenvPoolFixture(workspace, index)


def test_scripts_data_and_shared_folders_land_where_uv_puts_them_whatever_the_umask(shop):
    files = {
        "space/tool/__init__.py": "import sys\ndef main(): print(sys.prefix)",
        "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = space.tool:main",
        "tool-1.0.data/scripts/plain": "#!python\nimport space.other, sys; print(sys.prefix)",
        "tool-1.0.data/data/share/tool.txt": "shared",
    }
    lock = shop.lock(Dist("tool", "1.0", files), Dist("other", "1.0", {"space/other/__init__.py": ""}))
    before = os.umask(0o077)
    try:
        with shop.open(cache_dir=shop.cache / "a cache") as stock, shop.acquire(stock, lock) as venv:
            stock.compile(venv, ["space/tool/__init__.py"], wait=True)
            paths = [path for path in (venv.root, *venv.root.rglob("*")) if not path.is_symlink()]
            assert compiled(venv) and all(path.stat().st_mode & 0o004 for path in paths)
            assert all(folder.stat().st_mode & 0o001 for folder in venv.root.parents[:3])
            for script in ("tool", "plain"):
                assert subprocess.check_output([venv.root / "bin" / script], text=True).strip() == str(venv.root)
            assert (venv.root / "share/tool.txt").read_text() + (venv.site / "extra.txt").read_text() == "sharedhere"
    finally:
        os.umask(before)


def test_a_venv_that_was_another_build_s_is_the_same_as_a_new_one(shop):
    rival = Dist("rival", "1.0", {"lib/both.py": "rival", "rival/deep/x.py": "", "lib/was_file/__init__.py": ""})
    first = overlaid(shop.lock(lib(1, both="lib", old=""), rival), added="", old=None)
    second = lib(2, both="lib", new="")
    second.files["lib/was_file"] = ""
    with shop.open() as stock:
        with shop.acquire(stock, shop.lock(second)) as venv:
            fresh = contents(venv.root)
        with shop.acquire(stock, first) as other:
            assert other.root == venv.root
            assert (other.site / "lib/both.py").read_text() == "rival" and not (other.site / "lib/old.py").exists()
        with shop.acquire(stock, shop.lock(second)) as venv:
            assert contents(venv.root) == fresh
        with pytest.raises(Untestable, match="a file in one package and a folder in another"):
            shop.ask(stock, shop.lock(second, rival), "")
    assert not list((shop.cache / "venvs").glob("bisectbot*"))


def test_a_wheel_gets_nothing_run_and_cannot_bring_its_own_interpreter_or_bytecode(shop, tmp_path):
    dist = lib(1)
    dist.files |= {
        "trap.pth": f"import os; os.mkdir({str(tmp_path / 'ran')!r})",
        "lib-1.0.data/data/pyvenv.cfg": "home = /nowhere",
        "lib-1.0.data/data/bin/activate": "planted",
        f"lib/__pycache__/other.{sys.implementation.cache_tag}.pyc": "planted",
    }
    with shop.open() as stock, shop.acquire(stock, shop.lock(dist, module("later", "1.0"))) as venv:
        stock.compile(venv, ["lib/__init__.py", "../../../bin/activate_this.py", "/etc/x.py", "\0.py"], wait=True)
        assert compiled(venv) == ["__init__"] and len(list(shop.cache.glob("bytecode/*/*"))) == 1
        assert not (tmp_path / "ran").exists()
        assert "planted" not in (venv.root / "bin/activate").read_text()
        assert run(venv, "import lib; print(lib.N)") == "1"


@pytest.mark.parametrize("read_only", [False, True])
def test_what_a_run_does_to_its_venv_reaches_no_later_run(shop, read_only):
    lock, look = shop.lock(lib(1)), "import lib, os; print(lib.N, sorted(os.listdir(lib.__path__[0]))[-1])"
    with shop.open() as stock, shop.open() as neighbour:
        for harm in ["open(lib.__file__, 'w').write('N = 7')", "open(lib.__path__[0] + '/z.py', 'w')"]:
            assert shop.ask(neighbour, lock, look, read_only=read_only) == "1 data"
            shop.ask(stock, lock, f"import lib; {harm}; print()")
            assert shop.ask(neighbour, lock, look, read_only=read_only) == "1 data"
            assert shop.ask(stock, lock, look, read_only=read_only) == "1 data"


def test_a_damaged_entry_is_downloaded_again(shop):
    lock = shop.lock(lib(1))
    for name, harm in [(None, None), ("files.json", lambda path: path.write_text("{")), ("__init__.py", Path.unlink)]:
        if name:
            harm(next((shop.cache / "wheels").rglob(name)))
        with shop.open() as stock:
            assert shop.ask(stock, lock, "import lib; print(lib.N)") == "1"


def test_a_file_that_was_replaced_is_not_served_from_the_store(shop):
    lock = shop.lock(dist := lib(1))
    by_url = replace(lock, pins={"lib": Pin("lib", "1.0", f"{shop.index.url}/simple/{dist.filename}")})
    for number in (1, 22):
        shop.index.files[f"/simple/{dist.filename}"] = replace(dist, files={"lib/__init__.py": f"N = {number}"})
        restamped = replace(lock, pins={"lib": Pin("lib", "1.0", stamp=str(number))})
        with shop.open() as stock:
            assert {shop.ask(stock, one, "import lib; print(lib.N)") for one in (by_url, restamped)} == {str(number)}


def test_bytecode_follows_content_across_builds_commands_and_overlays(shop):
    same = {"same": "V = 1", "warns": "V = 1 is 1", "broken": "def"}
    first, second = shop.lock(lib(1, **same)), shop.lock(lib(2, **same))
    files = [f"lib/{name}.py" for name in ("broken", "warns", "__init__", "same")]
    refuse = "import importlib.machinery as m; m.SourceFileLoader.source_to_code = None\n"
    look = "import lib.same; print(lib.N, lib.same.V, lib.same.__file__ == lib.same.__spec__.origin)"
    with shop.open() as stock, shop.acquire(stock, first) as venv:
        stock.compile(venv, files, wait=True)
        assert run(venv, refuse + look) == "1 1 True"
    with shop.open() as stock:
        with shop.acquire(stock, second) as venv:
            assert compiled(venv) == ["same"]
            stock.compile(venv, files, wait=True)
        with shop.acquire(stock, overlaid(second, same="V = 2")) as venv:
            assert run(venv, look) == "2 2 True"
            stock.compile(venv, [], wait=True)  # It was started unasked, since another build imported that file.
            assert run(venv, refuse + look) == "2 2 True"
        for file in shop.cache.glob("bytecode/*/*"):
            file.write_bytes(file.read_bytes()[:20])
        assert shop.ask(stock, second, look) == "2 1 True"


def test_threads_share_one_download_and_each_sees_its_own_overlay(shop):
    lock = shop.lock(dist := lib(1, 2 * MB, part="V = 0"))
    locks = [lock, lock, overlaid(lock, part="V = 1"), overlaid(lock, part="V = 2")]
    together = threading.Barrier(len(locks), timeout=60)

    def borrow(one):
        with shop.acquire(stock, one) as venv:
            together.wait()
            return run(venv, "import lib.part; print(lib.part.V)"), venv.root

    with shop.open() as stock, ThreadPoolExecutor(4) as pool:
        values, roots = zip(*pool.map(borrow, locks), strict=True)
    assert (values, len(set(roots))) == (("0", "0", "1", "2"), 3)
    assert ("download", "lib (1.9MiB)") in shop.said
    together_cost = shop.requests(dist)
    prune(shop.cache, None, everything=True)
    with shop.open() as stock:
        stock.fetch(lock, threading.Event())
    assert shop.requests(dist) == 2 * together_cost


def test_a_fetch_gives_up_when_unwanted_and_keeps_whole_wheels(shop):
    small, slow = module("small", "1.0"), lib(1)
    lock, unwanted = shop.lock(small, slow), threading.Event()
    asked, go = shop.stall(slow.filename)
    with shop.open() as stock, ThreadPoolExecutor() as pool:
        fetching = pool.submit(stock.fetch, lock, unwanted)
        assert asked.wait(60)
        while not stock.has(shop.lock(small)):
            time.sleep(0.02)
        unwanted.set()
        fetching.result(20)
        assert not stock.has(lock)
        stock.fetch(replace(lock, pins={"absent": Pin("absent", "1.0")}), threading.Event())
        asked.clear()
        fetching = pool.submit(stock.fetch, lock, threading.Event())
        assert asked.wait(60)
        stock.close()
        fetching.result(20)
    go.set()
    assert os.listdir(shop.cache / "wheels") == [next((shop.cache / "wheels").glob("small-*")).name]  # noqa: PTH208


def test_a_loan_takes_over_a_fetch_that_is_no_longer_wanted(shop):
    lock, unwanted = shop.lock(slow := lib(1)), threading.Event()
    asked, go = shop.stall(slow.filename)
    with shop.open() as stock, shop.open() as other, ThreadPoolExecutor() as pool:
        fetching = pool.submit(stock.fetch, lock, unwanted)
        assert asked.wait(60)
        loans = [pool.submit(shop.ask, one, lock, "import lib; print(lib.N)") for one in (stock, other)]
        while ("download", "lib (in another job)") not in shop.said:
            time.sleep(0.02)
        unwanted.set()
        fetching.result(20)
        assert shop.requests(slow) == 1
        go.set()
        assert [loan.result(60) for loan in loans] == ["1", "1"]
