"""Which packages go into a build's venv, and how the script is run there. Every test runs a whole bisection."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

import bisectbot
from tests.world.wheels import Dist, module

pytestmark = pytest.mark.slow


def noon(day):
    return f"{day}T12:00:00Z"


@pytest.fixture
def pypi(index):
    """An index with four builds of `lib-nightly`, which is imported as `lib`, and an older and a newer numpy."""
    for day in (1, 2, 4, 5):
        files = {"lib/__init__.py": f"DAY = {day}"}
        index.add("/simple", Dist("lib-nightly", f"2025.2.{day}", files, ["numpy"], noon(f"2025-02-0{day}")))
    index.add(
        "/simple",
        module("numpy", "1.0", uploaded=noon("2024-01-01")),
        module("numpy", "2.0", uploaded=noon("2025-06-01")),
    )
    return index


def bisect(workspace, pypi, code, good="2025.2.1", bad="nightly", **options):
    defaults = {"package": "lib-nightly", "steady": True, "python": sys.executable, **pypi.options}
    script = workspace.script(f"import lib\n{code}\nassert lib.DAY < 4")
    return bisectbot.bisect(script, good, bad, **defaults | options)


@pytest.mark.parametrize("json", [True, False])
def test_dependencies_resolve_as_of_the_build_s_date(workspace, pypi, json):
    pypi.json = json
    result = bisect(workspace, pypi, "", good="2025.02.03")
    assert result.after.packages == {"lib-nightly": "2025.2.4", "numpy": "1.0"}
    assert any("moved to the nearest, 2025.2.2" in note for note in result.notes)


def test_a_mirror_without_upload_times_still_works_and_says_so(workspace, pypi):
    pypi.json = False
    for dist in pypi.files.values():
        dist.uploaded = None
    result = bisect(workspace, pypi, "")
    assert (result.status, result.after.packages["numpy"]) == ("found", "2.0")
    assert any("newest version" in note or "today's" in note for note in result.notes)


def test_held_packages_and_their_dependencies_may_be_newer_than_the_build(workspace, pypi):
    pypi.add("/simple", module("held", "3.0", requires=["part"], uploaded=noon("2025-09-01")))
    pypi.add(
        "/simple",
        module("part", "1.0", uploaded=noon("2025-08-01")),
        module("young", "1.0", uploaded=noon("2025-08-01")),
    )
    packages = bisect(workspace, pypi, "import young", with_=["held==3.0"]).after.packages
    assert packages == {"lib-nightly": "2025.2.4", "numpy": "1.0", "held": "3.0", "part": "1.0", "young": "1.0"}


def test_requirements_come_from_the_header_the_flags_and_the_imports(workspace, pypi):
    old = noon("2024-01-01")
    pypi.add("/simple", Dist("pillow", "1.0", {"PIL/__init__.py": ""}, uploaded=old))
    pypi.add("/simple", Dist("odd-name", "1.0", {"odd/__init__.py": ""}, uploaded=old))
    for name in ("helper", "odd", "optional", "deep", "listed"):
        pypi.add("/simple", module(name, "1.0", uploaded=old), module(name, "2.0", uploaded=old))
    workspace.script("import deep", "helper.py")
    header = '# /// script\n# dependencies = ["listed==2.0", "odd-name", "lib-nightly==2025.2.1"]\n# ///\n'
    code = header + "import PIL, helper, odd, json\ntry:\n    import optional\nexcept ImportError:\n    pass"
    packages = bisect(workspace, pypi, code, with_=["listed==1.0"]).after.packages
    assert packages.keys() == {"lib-nightly", "numpy", "pillow", "odd-name", "deep", "listed"}
    assert packages["listed"] == "1.0"


def test_yanked_builds_are_left_out_and_the_highest_build_tag_wins(workspace, pypi):
    pypi.add(
        "/simple",
        Dist("lib-nightly", "2025.2.3", {"lib/__init__.py": "DAY = 9"}, yanked=True, uploaded=noon("2025-02-03")),
    )
    Dist("lib-nightly", "2025.2.2", {"lib/__init__.py": "DAY = 9"}, build="1").save(workspace.wheels)
    Dist("lib-nightly", "2025.2.2", {"lib/__init__.py": "DAY = 2"}, build="10").save(workspace.wheels)
    result = bisect(workspace, pypi, "", find_links=[workspace.wheels])
    assert (result.before.version, result.suspects) == ("2025.2.2", ("2025.2.4",))


def test_a_build_that_conflicts_with_a_held_package_is_skipped(workspace, pypi):
    pypi.add(
        "/simple", Dist("lib-nightly", "2025.2.3", {"lib/__init__.py": "DAY = 3"}, ["numpy==1.0"], noon("2025-02-03"))
    )
    result = bisect(workspace, pypi, "", with_=["numpy==2.0"])
    assert (result.status, result.suspects) == ("range", ("2025.2.3", "2025.2.4"))
    assert "numpy" in result.notes[0]


def test_the_chosen_python_has_wheels_for_every_build(workspace):
    python_tag = f"cp3{sys.version_info.minor}"
    for number, tags in enumerate([["py3-none-any"], [f"{python_tag}-none-any"], ["py3-none-any", "cp39-none-any"]], 1):
        for tag in tags:
            module("lib", f"{number}.0", f"N = {number}", tag=tag).save(workspace.wheels)
    result = workspace.bisect("import lib\nassert lib.N < 3", python=None, steady=True)
    assert (result.status, result.after.python) == ("found", f"3.{sys.version_info.minor}")


def test_inherit_uses_another_venv_s_packages_and_still_bisects_the_lead_package(workspace):
    base, base_wheels = workspace.root / "base", workspace.root / "base_wheels"
    module("torch", "2.5.0a0+nv24.9").save(base_wheels)
    module("lib", "0.1", "N = 0").save(base_wheels)
    uv = [find_uv_bin(), "-q", "--no-cache", "--offline"]
    subprocess.run([*uv, "venv", "--python", sys.executable, base], check=True)
    subprocess.run([*uv, "pip", "install", "--python", base, *base_wheels.iterdir()], check=True)
    for number, requirement in enumerate(["torch>=2.5.0", "torch", "torch", "torch>=2.6"], 1):
        module("lib", f"{number}.0", f"N = {number}", requires=[requirement]).save(workspace.wheels)

    code = "import torch, lib\nassert lib.N < 3"
    result = workspace.bisect(code, bad="3.0", inherit=base / "bin" / "python", steady=True)
    assert result.after.packages == {"lib": "3.0", "torch": "2.5.0a0+nv24.9"}
    assert "--inherit holds" in workspace.bisect(code, inherit=base / "bin" / "python").notes[0]


def test_inherited_packages_are_compiled_into_the_cache_and_never_in_place(confined, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    base, base_wheels = confined.root / "base", confined.root / "base_wheels"
    module("torch", "2.5.0", "VALUE = 1").save(base_wheels)
    uv = [find_uv_bin(), "-q", "--no-cache", "--offline"]
    subprocess.run([*uv, "venv", "--python", sys.executable, base], check=True)
    subprocess.run([*uv, "pip", "install", "--python", base, *base_wheels.iterdir()], check=True)
    (source,) = base.glob("lib/*/site-packages/torch/__init__.py")
    confined.releases("", "")
    code = """
        import sys, time
        compiled = []
        sys.addaudithook(lambda event, details: event == "compile" and compiled.append(str(details[1])))
        import torch, lib
        time.sleep(0.3)
        assert lib.N < 2, (torch.VALUE, any("torch" in name for name in compiled))
    """

    def last_failure():
        options = {"inherit": base / "bin" / "python", "steady": True, "fresh": True, "timeout": 60}
        return confined.bisect(code, **options).failures[0].summary

    last_failure()
    assert last_failure() == "AssertionError: (1, False)"
    source.write_text("VALUE = 22")
    assert last_failure().startswith("AssertionError: (22, ")
    assert not list(source.parent.rglob("*.pyc"))


def test_the_script_runs_as_main_with_its_arguments_and_with_empty_folders(workspace, monkeypatch):
    workspace.releases("", "")
    workspace.script("N = 'a source checkout'", "lib/__init__.py")
    (workspace.root / "data.txt").write_text("beside")
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    monkeypatch.setenv("PYTHONPATH", str(workspace.root))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(workspace.root))
    code = """
        import sys
        early = 'lib' in sys.modules
        import lib, os, pathlib, tempfile
        places = [os.getcwd(), tempfile.gettempdir(), os.environ.get('TRITON_CACHE_DIR', os.path.expanduser('~'))]
        beside = pathlib.Path(__file__).with_name('data.txt').read_text()
        if early or any(map(os.listdir, places)) or (__name__, sys.argv[1:], beside) != ('__main__', ['a b', '-x'], 'beside'):
            sys.exit(125)
        for place in places:
            open(os.path.join(place, 'engine'), 'w').close()
        assert lib.N < 2
    """
    result = workspace.bisect(code, args=["a b", "-x"])
    assert (result.status, {run.outcome for run in result.runs}) == ("found", {"pass", "fail"})


def test_a_stack_file_is_enough_to_add_a_lead_package(workspace):
    workspace.releases("", "")
    workspace.script('lead = "lib"\nimports = ["lib"]\npriority = 1\nundeclared = ["extra"]', "envs/lib.toml")
    module("extra", "1.0").save(workspace.wheels)
    result = workspace.bisect("import lib\nassert lib.N < 2", package=None, envs=workspace.root / "envs", steady=True)
    assert result.after.packages == {"lib": "2.0", "extra": "1.0"}


def test_a_transient_index_error_is_retried(workspace, pypi):
    faults = {"/simple/lib-nightly/": [503, "cut"], "/simple/lib_nightly-2025.2.2-py3-none-any.whl": ["cut", 502]}
    pypi.fault = lambda path: faults[path].pop() if faults.get(path) else None
    assert bisect(workspace, pypi, "").suspects == ("2025.2.4",)
    assert not any(faults.values())


@pytest.mark.parametrize("fault", [500, "cut"])
def test_a_persistent_index_error_stops_the_job_and_is_not_recorded_as_an_outcome(workspace, pypi, fault, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    pypi.fault = lambda path: fault if path.endswith("2025.2.2-py3-none-any.whl") else None
    with pytest.raises(bisectbot.MachineError):
        bisect(workspace, pypi, "")
    pypi.fault = lambda path: None
    assert [run.outcome for run in bisect(workspace, pypi, "").runs] == ["fail", "pass", "pass", "fail"]


def test_files_that_a_run_saves_beside_the_script_are_not_seen_by_other_runs(workspace):
    workspace.releases("", "")
    (workspace.root / "out").mkdir()
    code = """
        import lib, pathlib
        engine = pathlib.Path(__file__).parent / "out" / "engine"
        engine.exists() or engine.write_text(str(lib.N))
        assert engine.read_text() == "1"
    """
    assert workspace.bisect(code, steady=True).status == "found"
    assert not list((workspace.root / "out").iterdir())


def test_a_pin_that_nothing_satisfies_is_bad_input(workspace, pypi):
    with pytest.raises(bisectbot.InputError, match=r"numpy==9\. The newest versions are 1\.0 and 2\.0"):
        bisect(workspace, pypi, "", with_=["numpy==9"])
