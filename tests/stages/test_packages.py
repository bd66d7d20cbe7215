"""Which package carries a change, when several differ and some must move together."""

import sys

import pytest

import bisectbot
from tests.world.wheels import Dist, module


@pytest.fixture
def lib(workspace):
    """Two releases of `lib`, each of which pins what it is given."""

    def publish(earlier, later, others=()):
        for version, dists in (("1.0", earlier), ("2.0", later)):
            pins = [f"{dist.name}=={dist.version}" for dist in dists]
            module("lib", version, requires=pins).save(workspace.wheels)
        for dist in (*earlier, *later, *others):
            dist.save(workspace.wheels)

    return publish


def test_the_blamed_dependency_s_skipped_versions_are_searched(workspace, lib):
    deps = [module("dep", f"1.{minor}", f"N = {minor}", requires=[f"helper>={minor // 3}"]) for minor in range(8)]
    helpers = [module("helper", str(number), f"N = {number}") for number in range(4)]
    lib([deps[0], helpers[0]], [deps[7], helpers[2]], [*deps, *helpers])
    result = workspace.bisect("import lib, dep, helper\nassert dep.N < 6 and helper.N < 3")
    assert result.summary.startswith(
        "First failing version: dep 1.6. Version 1.5 passes. The first failing build is lib 2.0."
    )
    assert (result.blame, result.pin, result.after.version) == (("dep",), "dep==1.0", "2.0")
    assert "fails with dep 1.6, and passes with dep 1.5" in result.to_markdown()


def test_many_differences_are_halved(workspace, lib):
    lib(*([module(f"p{number:02}", version) for number in range(16)] for version in ("1", "2")))
    result = workspace.bisect("import lib, p11\nassert p11.__version__ == '1'", steady=True)
    assert result.blame == ("p11",)
    assert len(result.swaps) <= 7


@pytest.mark.parametrize("culprit", ["front", "core"])
def test_a_pin_that_is_checked_on_import_is_got_round(workspace, lib, culprit):
    check = "from importlib.metadata import version\nif version('core') != __version__: raise ImportError('core')"
    lib(*([module("front", n, check, requires=[f"core=={n}"]), module("core", n)] for n in "12"))
    result = workspace.bisect(f"import lib, front, core\nassert {culprit}.__version__ == '1'", steady=True)
    assert result.blame == (culprit,)


def test_packages_that_cannot_be_separated_are_blamed_as_a_group(workspace, lib):
    check = "import core\nif core.__version__ != __version__: raise ImportError('core')"
    lib(*([module("front", n, check, requires=[f"core=={n}"]), module("core", n)] for n in "12"))
    result = workspace.bisect("import lib, front\nassert front.__version__ == '1'", steady=True)
    assert result.blame == ("front", "core")
    assert result.summary.startswith("The change came with front 2 and core 2, which could not be separated.")


def torch_and_vision(workspace, number, **requires):
    """torchvision's native code loads only with its own torch."""
    pins = [f"{name.replace('_', '-')}=={number}" for name in requires]
    module("torch", f"2.{number}.0", f"N = {number}", requires=pins).save(workspace.wheels)
    for name in requires:
        module(name.replace("_", "-"), str(number), f"N = {number}").save(workspace.wheels)
    load = f"import torch\nN = {number}\nif open(__path__[0] + '/_C.so').read() != str(torch.N): raise OSError('ABI')"
    files = {"torchvision/__init__.py": load, "torchvision/_C.so": str(number)}
    Dist("torchvision", f"0.2{number}.0", files, [f"torch==2.{number}.0"]).save(workspace.wheels)


@pytest.mark.parametrize(("culprit", "blame"), [("torchvision", ("torchvision",)), ("torch", ())])
def test_one_package_s_python_is_laid_over_the_other_side(workspace, culprit, blame):
    for number in (0, 1):
        torch_and_vision(workspace, number)
    result = workspace.bisect(
        f"import torch, torchvision\nassert not {culprit}.N", "2.0.0", package="torch", steady=True
    )
    assert result.blame == blame
    assert result.summary.startswith("First failing version: torchvision 0.21.0" if blame else "First failing build")


@pytest.mark.parametrize(
    ("check", "blame"),
    [
        ("torch.N", ("torch",)),
        ("triton.N", ("triton",)),
        ("nvidia_cudnn.N", ("nvidia-cudnn",)),
        ("torch.N * triton.N", ("torch", "triton")),
        ("nvidia_cudnn.N * triton.N", ("nvidia-cudnn", "triton")),
    ],
)
def test_triton_and_the_cuda_libraries_are_tried_alone(workspace, check, blame):
    for number in (0, 1):
        torch_and_vision(workspace, number, triton=1, nvidia_cublas=1, nvidia_cudnn=1)
    code = f"import torch\ntriton, nvidia_cudnn = map(__import__, ['triton', 'nvidia_cudnn'])\nassert not {check}"
    assert workspace.bisect(code, "2.0.0", package="torch", steady=True).blame == blame


def test_the_lead_is_inferred_from_the_points(workspace):
    for number in (0, 1):
        torch_and_vision(workspace, number)
    script = workspace.script("import torch, torchvision\nassert not torchvision.N")
    options = {"find_links": [workspace.wheels], "offline": True, "python": sys.executable, "steady": True}
    result = bisectbot.bisect(script, "0.20.0", **options)
    assert (result.package, result.suspects) == ("torchvision", ("0.21.0",))
    assert "--package torchvision" in result.venv_command
    with pytest.raises(bisectbot.InputError, match="torch has no such build"):
        bisectbot.bisect(script, "0.19.0", **options)


def test_notes_name_a_later_dependency_and_a_pre_release(workspace, index):
    for version in ("1.0", "2.0"):
        index.add(
            "/simple", module("lib", version, requires=["late", "beta"], uploaded=f"2025-0{version[0]}-01T00:00:00Z")
        )
    index.add("/simple", module("late", "3.0", uploaded="2025-05-01T00:00:00Z"))
    index.add("/simple", module("beta", "1.0b1", uploaded="2024-05-01T00:00:00Z"))
    options = {"offline": False, "find_links": [], "pypi_only": True, "steady": True, **index.options}
    notes = workspace.bisect("import lib\nassert lib.__version__ == '1.0'", **options).notes
    assert "late==3.0 was published after a build that needs it, and no older one would do." in notes
    assert "A pre-release was installed that the repro does not ask for: beta 1.0b1." in notes
