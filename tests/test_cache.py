"""The wheel store, shared bytecode, stored resolutions and the cache's limit."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from bisectbot.cache.upkeep import prune, usage
from bisectbot.culprit.history import open_history
from bisectbot.errors import MachineError, Untestable
from bisectbot.machine.pythons import Python
from bisectbot.options import gather
from bisectbot.venvs.entry import read_entry
from bisectbot.venvs.lock import Lock, Pin
from bisectbot.venvs.marks import digest_of, mark_of
from bisectbot.venvs.overlay import Overlay
from bisectbot.venvs.resolutions import Resolutions
from bisectbot.venvs.stock import open_stock
from tests.world.project import Project
from tests.world.wheels import Dist, module

PYTHON = Python(tuple(sys.version_info[:3]), Path(sys.executable).resolve())
DATA = Path(__file__).parent / "data"
MB = 1_000_000


class Shop:
    """A loopback index, and stocks that draw on it."""

    def __init__(self, desk, index):
        self.cache, self.index, self.said = desk.cache, index, []

    def open(self, **options):
        return open_stock(gather(options, {}), self.index.options["pypi_url"], None, {"extra.txt": "here"})

    def lock(self, *dists):
        self.index.add("/simple", *(dist for dist in dists if dist not in self.index.files.values()))
        return Lock(PYTHON, {dist.name: Pin(dist.name, dist.version) for dist in dists}, ())

    def lend(self, stock, lock, **more):
        return stock.lend(lock, lambda *words: self.said.append(words), **more)

    def ask(self, stock, lock, code, **more):
        with self.lend(stock, lock, **more) as venv:
            return run(venv, code)

    def stall(self, filename):
        """Holds back the file's replies. Returns the events: one has been asked for, and they may go."""
        asked, go = threading.Event(), threading.Event()

        def fault(path):
            if path.endswith(filename):
                asked.set()
                go.wait(60)

        self.index.fault = fault
        return asked, go

    @property
    def stored(self):
        return sorted(entry.name.rpartition("-")[0] for entry in (self.cache / "wheels").glob("[!.]*"))

    def requests(self, dist):
        return self.index.requests.count(f"/simple/{dist.filename}")


@pytest.fixture
def shop(desk, index):
    return Shop(desk, index)


def run(venv, code):
    done = subprocess.run([venv.python, "-B", "-c", code], capture_output=True, text=True, check=False, cwd="/")
    return (done.stdout or done.stderr.splitlines()[-1]).strip()


def lib(number, size=0, **files):
    files = {"lib/__init__.py": f"N = {number}", "lib/data": "x" * size} | {f"lib/{k}.py": v for k, v in files.items()}
    return Dist("lib", f"{number}.0", files)


def overlaid(lock, **files):
    return replace(lock, overlay=Overlay({f"lib/{name}.py": text for name, text in files.items()}, str.encode))


def contents(root):
    paths = (path for path in root.rglob("*") if "__pycache__" not in path.parts)
    return {
        str(path.relative_to(root)): path.is_file()
        and not path.is_symlink()
        and path.read_bytes().replace(bytes(root), b"")
        for path in paths
    }


def compiled(venv):
    return sorted(path.name.partition(".")[0] for path in venv.site.rglob("*.pyc"))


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
        with shop.open(cache_dir=shop.cache / "a cache") as stock, shop.lend(stock, lock) as venv:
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
        with shop.lend(stock, shop.lock(second)) as venv:
            fresh = contents(venv.root)
        with shop.lend(stock, first) as other:
            assert other.root == venv.root
            assert (other.site / "lib/both.py").read_text() == "rival" and not (other.site / "lib/old.py").exists()
        with shop.lend(stock, shop.lock(second)) as venv:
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
    with shop.open() as stock, shop.lend(stock, shop.lock(dist, module("later", "1.0"))) as venv:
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
    with shop.open() as stock, shop.lend(stock, first) as venv:
        stock.compile(venv, files, wait=True)
        assert run(venv, refuse + look) == "1 1 True"
    with shop.open() as stock:
        with shop.lend(stock, second) as venv:
            assert compiled(venv) == ["same"]
            stock.compile(venv, files, wait=True)
        with shop.lend(stock, overlaid(second, same="V = 2")) as venv:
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
        with shop.lend(stock, one) as venv:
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


def test_the_least_recently_used_wheel_goes_first_but_never_one_in_use(shop):
    locks = {number: shop.lock(lib(number, 3 * MB // 10)) for number in range(1, 6)}
    with shop.open() as other, shop.lend(other, locks[1]), shop.open(cache_limit="1.2MB") as stock:
        for number in (2, 3, 2, 4):
            assert shop.ask(stock, locks[number], "import lib; print(lib.N)") == str(number)
            assert usage(shop.cache, None).bytes <= 1.2 * MB
        assert shop.stored == ["lib-1.0", "lib-2.0", "lib-4.0"]
        prune(shop.cache, None, everything=True)
        assert shop.stored == ["lib-1.0", "lib-4.0"]


def test_a_limit_with_room_for_one_build_is_enough_and_a_smaller_one_is_refused(shop):
    with shop.open(cache_limit="2MB") as stock, ThreadPoolExecutor() as pool:
        locks = [shop.lock(lib(number, 12 * MB // 10)) for number in (1, 2, 3)]
        assert list(pool.map(lambda lock: shop.ask(stock, lock, "import lib; print(lib.N)"), locks)) == ["1", "2", "3"]
        with pytest.raises(MachineError, match=r"No room for lib 4\.0.*--cache-limit is 2\.0 MB"):
            shop.ask(stock, shop.lock(lib(4, 3 * MB)), "")
    assert "lib-4.0" not in shop.stored


def test_a_stored_resolution_is_used_until_a_page_or_a_folder_changes(desk, index):
    index.add("/simple", module("part", "1.0"))
    desk.wheels.mkdir()
    desk.cache.mkdir()
    asked = []

    def is_asked():
        before = len(asked)
        stored = Resolutions(desk.cache / "resolutions", index.options["pypi_url"], [desk.wheels])
        for _ in range(2):
            answer = stored.answer("question", (), lambda: asked.append(1) or [Requirement("part==1.0")])
            assert list(map(str, answer)) == ["part==1.0"]
        return len(asked) - before

    assert [is_asked(), is_asked()] == [1, 0]
    index.add("/simple", module("part", "2.0"))
    assert [is_asked(), is_asked()] == [1, 0]
    module("part", "3.0").save(desk.wheels)
    assert [is_asked(), is_asked()] == [1, 0]


def test_what_a_held_package_needs_moves_on_with_the_index(desk, index):
    day = "2025-01-01T00:00:00Z"
    index.add("/simple", module("lib", "1.0", uploaded=day), module("held", "1.0", requires=["part"], uploaded=day))
    for version in ("1.0", "2.0"):
        index.add("/simple", module("part", version, uploaded="2025-06-01T00:00:00Z"))
        script = desk.script(f"import lib, part\nassert part.__version__ == {version!r}")
        flags = ["--package", "lib", "--with", "held==1.0", "--python", sys.executable, "--steady", *index.flags]
        assert desk.cli("check", script, "--at", "1.0", *flags).returncode == 0


def test_info_and_prune_cover_all_that_bisectbot_made_and_nothing_else(desk, shop):
    made = [
        "uv/CACHEDIR.TAG",
        "uv/archive-v0/x/big",
        f"pages/{'a' * 32}.jsonl",
        f"venvs/bisectbot{os.getuid()}-abcdefgh/venv0/x",
    ]
    kept = [
        "runs/key/runs.jsonl",
        "seen/key/torch.jsonl",
        "notes.txt",
        "pages/index.html",
        "git/mine/HEAD",
        "wheels/mine-1.0/x",
    ]
    for name in [*made, *kept, f"venvs/.bisectbot{os.getuid()}-folders"]:
        (desk.cache / name).parent.mkdir(parents=True, exist_ok=True)
        (desk.cache / name).write_text("x" * (MB if name.endswith("big") else 10))
    project = Project(desk.root / "project", desk.wheels)
    project.busywork(1)
    with shop.open() as stock, open_history(project.root.as_uri(), desk.cache, False):
        shop.ask(stock, shop.lock(lib(1)), "print()")
        assert desk.cli("cache", "info", "--json", "info.json").returncode == 0
        info = json.loads((desk.root / "info.json").read_text())
        assert {kind for kind, part in info["parts"].items() if part["items"]} == {"wheels", "pages", "git", "uv"}
        assert (info["jobs"], info["in_use"]) == (1, info["parts"]["wheels"]["bytes"] + info["parts"]["git"]["bytes"])
        prune(desk.cache, MB, everything=False)
        assert [(desk.cache / name).exists() for name in made] == [False, False, True, False]
        assert prune(desk.cache, None, everything=True) == info["parts"]["pages"]["bytes"]
    assert "holds 0 kB" in desk.cli("cache", "prune", "--all").stdout
    assert all((desk.cache / name).exists() for name in kept)


def test_someone_else_s_uv_cache_is_left_alone(shop):
    (shop.cache / "uv").mkdir(parents=True)
    (shop.cache / "uv" / "CACHEDIR.TAG").touch()
    for _ in range(2):
        with shop.open():
            prune(shop.cache, None, everything=True)
    assert (shop.cache / "uv" / "CACHEDIR.TAG").exists()


def test_info_makes_no_folder_and_refuses_a_file(desk):
    assert "holds 0 kB of 2.0 GB." in desk.cli("cache", "info", "--cache-limit", "2GB").stdout
    assert not desk.cache.exists()
    desk.cache.touch()
    assert desk.cli("cache", "prune").returncode == 2


def test_an_entry_and_a_resolution_of_format_1_open_whole(tmp_path):
    entry = read_entry(DATA / "wheel-format-1")
    assert (entry.version, entry.requires, list(entry.scripts)) == ("1.0", ("numpy",), ["bin/tool"])
    assert entry.files["lib/python3.11/site-packages/lib/__init__.py"] == mark_of(digest_of(b"N = 1"), 5)
    stored = json.loads(Path(shutil.copy(DATA / "resolution-format-1.json", tmp_path / "old")).read_text())
    (tmp_path / "new").write_text(json.dumps(stored | {"made": int(time.time())}))
    resolutions = Resolutions(tmp_path, None, [])
    assert list(map(str, resolutions.read(tmp_path / "new"))) == ["lib==1.0", "numpy==2.0"]
    assert resolutions.read(tmp_path / "old") is None
