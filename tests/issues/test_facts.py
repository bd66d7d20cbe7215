"""What an issue says besides its script: points, requirements, the network and the traceback."""

import pytest

from bisectbot.issues.failure import is_reported
from bisectbot.issues.reader import read_issue
from tests.issues.test_reader import SCRIPT, TRACEBACK, failure, fence, line, prefixed


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ("tv.datasets.MNIST('.', download=True)", True),
        ("tv.models.resnet18(pretrained=True)", True),
        ("tv.models.resnet18(True)", True),
        ("tv.models.resnet18(weights='DEFAULT')", True),
        ("w = tv.models.ResNet18_Weights.DEFAULT; tv.models.resnet18(weights=w)", True),
        ("tv.models.detection.fasterrcnn_resnet50_fpn(weights=None)", True),
        ("hf.AutoModel.from_pretrained('gpt2')", True),
        ("hf.pipeline('fill-mask')", True),
        ("torch.hub.load('owner/repo', 'net')", True),
        ("from datasets import load_dataset as get; get('imdb')", True),
        ("import requests; requests.get(torch.address)", True),
        ("url = 'https://example.invalid/a.png'; hf.load_image(url)", True),
        ("import os; os.system('wget example.invalid/a')", True),
        ("tv.models.resnet18(weights=None); tv.models.resnet18(pretrained=False)", False),
        ("tv.datasets.MNIST('.', download=False)  # download=True", False),
        ("'''torch.hub.load(x)'''; print('see https://example.invalid')", False),
        ("torch.bincount(torch.ones(1), weights=torch.ones(1))", False),
        ("torch.nn.Embedding.from_pretrained(torch.ones(1, 1))", False),
        ("hf.AutoModel.from_pretrained('./saved')", False),
        ("tv.models.ResNet18_Weights.DEFAULT.transforms()", False),
        ("torch.distributed.init_process_group(init_method='tcp://127.0.0.1:1')", False),
    ],
)
def test_a_need_for_the_network(code, needed):
    reading = read_issue(fence(f"import torch, torchvision as tv, transformers as hf\n{code}\n"))
    assert ["--allow-network" in question for question in reading.questions] == [True] * needed


@pytest.mark.parametrize(
    ("value", "bad"),
    [
        ("", None),
        ("N/A", None),
        ("<!-- 2.0.0 -->", None),
        ("v2.4.0", "2.4.0"),
        ("**`2.4.0+cu121`**", "2.4.0+cu121"),
        ("torch-tensorrt==2.4.0.dev20240429+cu121", "2.4.0.dev20240429+cu121"),
        ("2.3.0a0+git4aa1f99", "2.3.0a0+git4aa1f99"),
        ("2.5.0a0 (NGC 24.09, CUDA 12.6)", "2.5.0a0"),
        ("built from source at 4aa1f99", "4aa1f99"),
        ("main (4aa1f99)", "4aa1f99"),
        ("latest main", "nightly"),
        ("Nightly", "nightly"),
        ("nightly of 2025-07-06", "2025-07-06"),
        ("latest", "latest"),
        ("2.6.0 nightly", None),
        ("2.6.0.dev", None),
        ("2.4.0 and 2.5.0", None),
        ("2.4.0 (works), 2.5.0 (fails)", "2.5.0"),
        ("whichever nvcr.io/nvidia/pytorch:24.09-py3 has", None),
        ("2.x", None),
    ],
)
def test_the_templates_field(value, bad):
    body = f"## Environment\n\n - Torch-TensorRT Version (e.g., 1.0.0): {value}\n - PyTorch Version (e.g. 1.0): 2.2.0\n"
    reading = read_issue(body, package="torch_tensorrt")
    assert (reading.bad, reading.versions["torch"]) == (bad, "2.2.0")


@pytest.mark.parametrize(
    "text",
    [
        "torchao==0.9.0",
        "[pip3] torchao==0.9.0\n[conda] torchao    0.8.0    pypi_0    pypi",
        "torchao                   0.9.0                    pypi_0    pypi",
        "torchao       0.9.0      /home/reporter/ao",
        "Name: torchao\nVersion: 0.9.0",
        "| torchao | 0.9.0 |",
        "- **torchao**: 0.9.0",
        "### torchao version\n\n0.9.0",
        "torchao version: nightly\n\ntorchao==0.9.0",
        "$ python -m pip install -U torch==2.6.0 torchao==0.9.0",
        "I use torch 2.6.0 and torchao 0.9.0.",
    ],
)
def test_versions_from_lists(text):
    assert read_issue(text, package="torchao").bad == "0.9.0"


@pytest.mark.parametrize(
    ("words", "good"),
    [
        ("It works on 2.7.0.", "2.7.0"),
        ("This worked fine with torch_tensorrt==2.7.0, and fails now.", "2.7.0"),
        ("Torch-TensorRT v2.7.0 is OK but 2.8.0 crashes.", "2.7.0"),
        ("Fails in 2.8.0 but not in 2.7.0", "2.7.0"),
        ("The error does not occur in 2.7.0.", "2.7.0"),
        ("This is a regression from 2.7.0.", "2.7.0"),
        ("Last good version: `2.7.0`", "2.7.0"),
        ("Downgrading to 2.7.0 fixes it.", "2.7.0"),
        ("Works on 2.6.0 and 2.7.0.", "2.7.0"),
        ("It works till 2.8.0.dev20250303 but starts failing from 2.8.0.dev20250304.", "2.8.0.dev20250303"),
        ("It is fixed in 2.9.0.", "2.9.0"),
        ("It works with torch 2.7.0.", None),
        ("It fails with PyTorch 2.8 but works on 2.7.", None),
        ("Downgrading torch to 2.7.0 fixes it.", None),
        ("It works on Python 3.10, and works on 3.11 too. Works with TensorRT 10.9.", None),
        ("It doesn't work on 2.7.0.", None),
        ("It doesn\u2019t work on 2.7.0 either.", None),
        ("It stopped working in 2.7.0.", None),
        ("It worked before 2.7.0.", None),
        ("It worked until 2.7.0.", None),
        ("It should work on 2.7.0. Does it work on 2.6.0?", None),
        ("On 2.7.0 it works without torch.compile.", None),
        ("My other model works on 2.7.0.", None),
        ("The small model works on 2.8.0.", None),
        ("It works, and takes 2.5 ms.", None),
        ("I am working on a port to 2.7.0.", None),
        ("<!-- works on 2.7.0 -->", None),
    ],
)
def test_a_good_point_takes_clear_words_about_the_lead(words, good):
    body = f"{words}\n{line('import torch_tensorrt')}- Torch-TensorRT Version (e.g. 1.0.0): 2.8.0"
    assert read_issue(body).good == good


def test_an_environment_collected_where_it_works():
    reading = read_issue(f"Works on 2.6.0 but fails on 2.7.0.\n{fence(SCRIPT)}PyTorch version: 2.6.0+cu124")
    assert (reading.good, reading.bad) == ("2.6.0", "2.7.0")


def test_a_bare_version_that_looks_like_torchs_is_not_torchaos():
    assert read_issue("Works on 2.5.1.\n\ntorchao==0.9.0").good is None


def test_requirements_come_only_from_commands():
    shell = "uv pip install -r more.txt -i https://example.invalid/simple 'timm>=1' torch==2.8 triton==3.4 git+https://example.invalid/a\n"
    log = "ImportError: run `pip install absent` first\n"
    reading = read_issue(
        f"pip install fails on Windows\nFirst `pip install einops`.\n{fence(shell + log, '')}{fence(SCRIPT)}"
    )
    assert reading.requirements == ("einops", "timm>=1")
    assert "`more.txt` and `git+https://example.invalid/a`" in reading.notes[0]


def test_a_variable_set_in_the_shell_is_pointed_out():
    (note,) = read_issue(fence(SCRIPT) + fence("TORCH_LOGS=dynamo python a.py\n", "sh")).notes
    assert "`TORCH_LOGS=dynamo`" in note and "--env" in note


NOTEBOOK = "AssertionError          Traceback (most recent call last)\nFile ~/lib/torch/a.py:12, in Graph.lint(self)\n---> 12 assert ok\n\nAssertionError: "


@pytest.mark.parametrize(
    ("shown", "met", "same"),
    [
        (TRACEBACK, failure("RuntimeError: no kernel", "a.py:3 in <module>"), True),
        (prefixed(TRACEBACK, "[rank0]: "), failure("RuntimeError: no kernel"), True),
        (TRACEBACK, failure("ValueError: no kernel"), False),
        (TRACEBACK, failure("RuntimeError: no memory"), False),
        (TRACEBACK, failure("the output matches `kernel`", output=TRACEBACK), True),
        (TRACEBACK, failure("killed by SIGSEGV"), False),
        (
            "E   ValueError: size 12 at 0x7f3a in /home/a/b.py",
            failure("ValueError: size 3 at 0x55aa in /tmp/c.py"),
            True,
        ),
        ("It says `KeyError: 'weight'` to me.", failure("KeyError: 'weight'"), True),
        ("KeyError: 'weight'", failure("KeyError: 'bias'"), False),
        (NOTEBOOK, failure("AssertionError", "torch/a.py:14 in lint"), True),
        (NOTEBOOK, failure("AssertionError", "torch/a.py:30 in erase"), False),
        ("Segmentation fault (core dumped)", failure("killed by SIGSEGV"), True),
        ("Segmentation fault (core dumped)", failure("killed by SIGABRT: bad"), False),
    ],
)
def test_whether_the_failure_is_the_reported_one(shown, met, same):
    assert is_reported(read_issue(shown).reported, met) == same


def test_no_traceback_means_nothing_to_compare():
    assert (
        read_issue(fence(SCRIPT + "try:\n    pass\nexcept ValueError:\n    pass\n") + "AssertionError").reported is None
    )


@pytest.mark.parametrize(
    "remark",
    [
        "As a workaround for now, use:\n" + fence("import torch\ntorch.set_num_threads(1)\n"),
        "Which do you have?\n" + fence("import torch\nprint(torch.__version__)\n"),
    ],
)
def test_a_remark_beside_the_command_does_not_displace_the_issues_script(remark):
    assert read_issue(fence(SCRIPT), f"/bisect\n\n{remark}").origin == "issue"


def test_the_arguments_that_the_issue_runs_its_script_with():
    script = fence("import argparse, torch\nargparse.ArgumentParser().parse_args()\n")
    assert read_issue(f"{script}\nRun: `python ptq.py --type 'int 8'`").args == ("--type", "int 8")
    assert read_issue(f"{script}\n`python ptq.py --a` works, `python ptq.py --b` fails").args == ()


@pytest.mark.parametrize(
    ("words", "good"),
    [("After upgrading from 2.6.0 to 2.8.0 this fails.", "2.6.0"), ("It works with 2.7.1 of torchvision.", None)],
)
def test_whose_version_worked(words, good):
    assert read_issue(f"{fence(SCRIPT)}\n{words}").good == good
