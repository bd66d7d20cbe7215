"""`locate` finds the stage, pass or op, and gives only a workaround that has passed."""

import json
import subprocess
import sys

import pytest

from bisectbot.commands.locate import run_locate
from tests.world import compilers

OPS = ["relu", "gelu", "add", "silu", "mul", "index_put", "cat", "sum", "abs", "exp", "neg", "sin"]
INDEX_PUT = "torch.ops.aten.index_put.default"


@pytest.fixture
def locate(workspace):
    compilers.torch("2.5.0", has_bisector=False).save(workspace.wheels)
    compilers.torch("2.8.0", old=True).save(workspace.wheels)
    compilers.torch("2.9.0", old=True, new=True, other=True).save(workspace.wheels)
    compilers.torch_tensorrt("2.8.0").save(workspace.wheels)

    def at(code, point="2.8.0", **options):
        local = {"find_links": [workspace.wheels], "offline": True, "python": sys.executable, "steady": True}
        return run_locate(str(workspace.script(code)), point, local | options, lambda _: None)

    return at


def compiled(bug, arguments=""):
    return f"import torch\nassert not {bug!r} <= torch.compile({OPS}{arguments})()"


def in_tensorrt(bug, arguments="", ops=OPS):
    return f"from torch_tensorrt.dynamo import *\nassert not {bug!r} <= compile(export({ops}){arguments})()"


@pytest.mark.parametrize(
    ("bug", "stage", "names", "workaround"),
    [
        ({"eager"}, "eager", (), None),
        ({"dynamo"}, "dynamo", (), None),
        ({"aot"}, "aot", (), 'backend="eager"'),
        ({"decompose silu"}, "aot", ("aten.silu.default",), "decompositions.pop(torch_ops.aten.silu.default, None)"),
        ({"lower cat"}, "inductor", ("aten.cat.default",), "lowering.fallback_handler(torch_ops.aten.cat.default)"),
        ({"reorder"}, "inductor", ("reorder",), 'backend="aot_eager_decomp_partition"'),
    ],
)
def test_torch_compile(locate, bug, stage, names, workaround):
    location = locate(compiled(bug)).location
    assert (location.stage, location.ops + location.passes) == (stage, names)
    assert location.workaround.endswith(workaround) if workaround else location.workaround is None


def test_a_version_without_torch_s_bisector_gives_the_stage_alone(locate):
    result = locate(compiled({"lower cat"}), "2.5.0")
    assert (result.location.stage, result.location.ops) == ("inductor", ())
    assert "No finer switch that this build offers removed it." in result.notes


def test_a_flaky_bug_is_located_at_the_usual_confidence(locate, workspace):
    counter = f"file = open({str(workspace.root / 'runs')!r}, 'a')\nif file.tell() % 3 == 1: exit(not file.write('.'))"
    code = f"{counter}\nfile.write('.')\n" + compiled({"lower b"}).replace(str(OPS), "['a', 'b']")
    assert locate(code, steady=False).location.ops == ("aten.b.default",)


def test_a_search_goes_on_to_the_setting_that_is_new(locate, workspace):
    result = workspace.bisect(compiled({"setting new"}), "2.8.0", package="torch", locate=True, steady=True)
    assert (
        result.location.workaround
        == "from torch._inductor import config as inductor_config\ninductor_config.new = False"
    )
    assert "torch._inductor.config.new = False" in result.to_markdown()


@pytest.mark.parametrize(
    ("code", "summary"),
    [
        ("import torch\nassert 0", "Not located: the repro called neither"),
        (compiled({"nothing"}), "Not reproduced: torch 2.8.0 passed 1 run"),
    ],
)
def test_the_command_says_when_there_is_nothing_to_locate(locate, workspace, code, summary):
    flags = ["--find-links", workspace.wheels, "--offline", "--steady", "--json", "out.json"]
    done = workspace.cli("locate", workspace.script(code), "--at", "2.8.0", *flags)
    assert (done.returncode, done.stdout[: len(summary)]) == (1, summary)
    assert json.loads((workspace.root / "out.json").read_text())["location"]["stage"] is None


def test_an_op_among_twelve_gets_a_workaround_that_can_be_pasted(locate, workspace):
    result = locate(in_tensorrt({"convert index_put"}, ", require_full_compilation=True"))
    location = result.location
    assert (location.stage, location.ops, result.runs <= 15) == ("conversion", (INDEX_PUT,), True)
    assert "With the workaround, TensorRT still runs 11 of 12 ops, in 2 engines." in result.notes
    for dist in (compilers.torch("2.8.0"), compilers.torch_tensorrt("2.8.0")):
        for name, text in dist.files.items():
            (file := workspace.root / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
    pasted = in_tensorrt({"convert index_put"}, f", {location.workaround}")
    assert subprocess.run([sys.executable, "-c", pasted], check=False).returncode == 0


def test_of_two_compilers_the_one_with_the_bug_is_searched(locate):
    location = locate(in_tensorrt({"nothing"}) + "\n" + compiled({"lower cat"})).location
    assert (location.stage, location.ops) == ("inductor", ("aten.cat.default",))


def test_a_graph_s_only_op_is_named_without_a_workaround(locate):
    location = locate(in_tensorrt({"convert index_put"}, ", min_block_size=1", ["index_put"])).location
    assert (location.stage, location.ops, location.workaround) == ("conversion", (INDEX_PUT,), None)


def test_under_torch_compile_the_workaround_is_an_option(locate):
    code = "import torch_tensorrt\n" + compiled(
        {"convert index_put"}, ", backend='tensorrt', options={'min_block_size': 1}"
    )
    assert locate(code).location.workaround == f'options={{"torch_executed_ops": {{"{INDEX_PUT}"}}}}'


@pytest.mark.parametrize(
    ("bug", "ops", "stage", "names"),
    [
        ({"fold"}, OPS, "lowering", ("fold",)),
        ({"mul+index_put"}, OPS, "engine", ("torch.ops.aten.mul.default",)),
        ({"nothing"}, [*OPS, "broken"], "conversion", ("torch.ops.aten.broken.default",)),
    ],
)
def test_lowering_conversion_and_the_engine_are_told_apart(locate, bug, ops, stage, names):
    location = locate(in_tensorrt(bug, ops=ops)).location
    assert (location.stage, location.ops + location.passes, bool(location.workaround)) == (stage, names, True)


@pytest.mark.parametrize(
    "code",
    [
        in_tensorrt({"engine"}, ", min_block_size=1", OPS[:3]),
        "import torch_tensorrt\n" + compiled({"required"}, ", backend='tensorrt'"),
    ],
)
def test_falling_back_to_torch_is_no_workaround(locate, code):
    location = locate(code).location
    assert (bool(location.stage), location.ops, location.workaround) == (True, (), None)
