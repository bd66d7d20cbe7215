"""Repros that are commands, need data or a setup step, or ask for GPUs."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

import bisectbot
from tests.world.wheels import Dist, module

pytestmark = pytest.mark.slow

FAILS_FROM_3 = "def scale():\n    if N >= 3:\n        raise ValueError('no scale')\n"


def bisect_command(workspace, text, good="1.0", **options):
    defaults = {
        "package": "lib",
        "find_links": [workspace.wheels],
        "offline": True,
        "python": sys.executable,
        "steady": True,
    }
    (workspace.root / "checkout").mkdir(exist_ok=True)
    return bisectbot.bisect(good=good, cmd=text, **defaults | {"dir": workspace.root / "checkout"} | options)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_checkouts_own_source_never_shadows_the_wheel_and_the_checkout_is_untouched(confined):
    confined.releases(*[FAILS_FROM_3] * 4)
    (confined.root / "checkout").mkdir()
    confined.script("def scale(): pass", "checkout/lib/__init__.py")
    confined.script(
        "import lib\nopen('result.txt', 'w'), open('run.sh', 'a').write('#')\nlib.scale()", "checkout/use.py"
    )
    confined.script("set -e\npython use.py\necho done\n", "checkout/run.sh")
    before = snapshot(confined.root / "checkout")
    result = bisect_command(confined, "bash run.sh")
    assert (result.status, result.suspects) == ("found", ("3.0",))
    assert (result.failures[0].summary, result.failures[0].where) == (
        "ValueError: no scale",
        "lib/__init__.py:5 in scale",
    )
    assert snapshot(confined.root / "checkout") == before


def test_under_a_shell_another_failure_is_still_told_apart(workspace):
    crash = "import os\ndef scale(): os.kill(os.getpid(), 11)"
    workspace.releases(FAILS_FROM_3, "def scale(): raise KeyError(1)", crash)
    result = bisect_command(workspace, "python -c 'import lib; lib.scale()' || exit")
    assert [run.outcome for run in result.runs] == ["fail", "pass", "other"]
    assert result.failures[0].summary == "killed by SIGSEGV"


def test_a_commands_imports_and_the_searched_packages_extras_are_installed(workspace):
    for number in (1, 2):
        module("lib", f"{number}.0", f"N = {number}", requires=['fast; extra == "speed"']).save(workspace.wheels)
    module("fast", "1.0").save(workspace.wheels)
    module("plots", "1.0").save(workspace.wheels)
    (workspace.root / "checkout").mkdir()
    workspace.script("import lib, plots\n__import__('fa' + 'st')\nassert lib.N < 2", "checkout/tool.py")
    assert bisect_command(workspace, "python -m tool", package="lib[speed]").after.packages.keys() == {
        "lib",
        "fast",
        "plots",
    }


def test_a_packages_own_program_is_first_on_the_path(workspace):
    for number in (1, 2):
        dist = Dist("lib", f"{number}.0", {"lib/__init__.py": f"def main(): return {number - 1}"})
        dist.files[f"{dist.stem}.dist-info/entry_points.txt"] = "[console_scripts]\nls = lib:main\n"
        dist.save(workspace.wheels)
    assert bisect_command(workspace, "ls").suspects == ("2.0",)


def test_a_bug_that_needs_a_warm_cache_shows_with_setup(confined):
    code = "import os\nCACHE = os.path.expanduser('~/kernel')\ndef compile():\n    assert N < 3 or not os.path.exists(CACHE), 'stale'\n    open(CACHE, 'w')\n"
    confined.releases(*[code] * 4)
    confined.script("import lib\nlib.compile()\nopen('model.pt', 'w')", "train.py")
    assert confined.bisect("import lib\nlib.compile()", steady=True).status == "not-reproduced"
    result = confined.bisect("import lib\nopen('model.pt')\nlib.compile()", steady=True, setup="python train.py")
    assert result.suspects == ("3.0",)


def test_a_failed_setup_is_other_even_if_it_looks_like_the_bug(workspace):
    workspace.releases("", "", "")
    setup = "python -c 'import lib; print(\"BUG\"); assert lib.N != 2'"
    result = workspace.bisect("import lib\nprint('BUG' * (lib.N == 3))", steady=True, setup=setup, fail_on="BUG")
    assert [run.outcome for run in result.runs] == ["fail", "pass", "other"]
    assert result.runs[2].detail.startswith("in --setup: AssertionError")


def test_a_bug_that_needs_a_variable_shows_with_env_from_flag_or_header(confined):
    confined.releases("", "")
    code = "import lib, os\nassert lib.N < 2 or os.environ.get('FAST') != '1'"
    header = "# /// script\n# [tool.bisectbot]\n# env = {FAST = 1}\n# ///\n"
    cases = [(code, []), (code, ["FAST=1"]), (header + code, ["OTHER=1"]), (header + code, ["FAST=0"])]
    statuses = [confined.bisect(text, steady=True, env=env).status for text, env in cases]
    assert statuses == ["not-reproduced", "found", "found", "not-reproduced"]


def test_data_is_read_only_and_changing_it_prevents_reuse(confined):
    confined.releases("", "", "")
    (weights := confined.root / "big" / "weights").parent.mkdir()
    code = f"import lib, os\nassert os.system('echo >> weights') and lib.N < int(open('weights').read()) == int(open({str(weights)!r}).read())"
    for limit in ("2", "03"):
        weights.write_text(limit)
        assert confined.bisect(code, steady=True, data=[weights]).suspects == (f"{int(limit)}.0",)


def test_data_inside_the_folder_stays_in_its_place(confined):
    confined.releases("", "")
    (assets := confined.root / "checkout" / "test" / "assets").mkdir(parents=True)
    (assets / "limit").write_text("2")
    use = "python -c 'import lib; assert lib.N < int(open(\"test/assets/limit\").read())'"
    assert bisect_command(confined, use, data=[assets]).suspects == ("2.0",)


def test_a_download_happens_once_for_each_bisection(confined):
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.end_headers()

    confined.releases("", "", "")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        code = f"""
            import lib, os, urllib.request
            for cache in ("huggingface", "torch/hub"):
                if not os.path.exists(file := os.path.expanduser(f"~/.cache/{{cache}}/model")):
                    urllib.request.urlretrieve(f"http://127.0.0.1:{hub.server_port}/{{cache}}", file)
            assert lib.N < 3
        """
        for bisections in (1, 2):
            assert confined.bisect(code, steady=True, allow_network=True, fresh=True, jobs=2).status == "found"
            assert requests == ["/huggingface", "/torch/hub"] * bisections
        hub.shutdown()


def test_each_run_gets_as_many_gpus_as_it_asks_for(workspace, monkeypatch):
    workspace.releases("", "")
    workspace.gpu("\n".join(["NVIDIA H100, 580.65.06, 9.0"] * 3))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    result = workspace.bisect(
        "import lib, os\nassert lib.N < 2, os.environ['CUDA_VISIBLE_DEVICES']", steady=True, gpus=2
    )
    assert result.failures[0].summary == "AssertionError: 4,5"
    with pytest.raises(bisectbot.InputError, match="needs 4 GPUs for each run, and this machine offers 3"):
        workspace.bisect("import lib", gpus=4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cmd", "nosuchtool --fast"], "`nosuchtool` was not found"),
        (["--cmd", "python nosuch.py"], "nosuch.py"),
        (["--cmd", "bash nosuch.sh"], "`nosuch.sh` was not found"),
        (["--cmd", "true", "--setup", "nosuchtool"], "--setup: the command `nosuchtool`"),
        (["--cmd", "echo 'open"], "not a shell command"),
        (["--cmd", "true", "--data", "nosuch.pt"], "nosuch.pt"),
        (["--cmd", "true", "--env", "FAST"], "KEY=VALUE"),
        (["--cmd", "python", "use.py"], "Put the command in quotes"),
        ([], "Give a script"),
    ],
)
def test_a_mistake_is_reported_before_any_search(workspace, flags, message):
    workspace.releases("", "", "")
    done = workspace.cli("run", *flags, "--good", "1.0", *workspace.flags)
    assert done.returncode == 2
    assert message in done.stderr
    assert "lib 1.0" not in done.stderr


def test_a_script_that_writes_to_its_authors_home_gets_a_note_naming_the_path(confined):
    confined.releases("", "")
    result = confined.bisect("import lib, os\nos.makedirs('/home/reporter-of-bug/engines')", steady=True)
    assert result.status == "good-fails"
    assert "`/home/reporter-of-bug/engines`" in " ".join(result.notes)
    assert not Path("/home/reporter-of-bug").exists()
