"""Bad input gets one clear message, and untidy input is accepted."""

import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bisectbot
from bisectbot.options import gather
from bisectbot.repro.source import read_header, read_source


def header(*lines):
    return "\n".join(["# /// script", *(f"# {line}" for line in lines), "# ///", "import torch"])


BAD_SCRIPTS = {
    "": "is empty",
    "# only a comment\n": "is empty",
    "import torch\nx = (\n": "line 2",
    "def f():\nreturn 1\n": "lost its indentation",
    "!pip install torch\n": "notebook",
    "x = 1\n" * 200_000: "over 1 MB",
    "x = 1\0": "NUL",
    header("dependencies = ["): "Bad header",
    header('dependencies = ["torch=2"]'): "not a requirement",
    header('dependencies = ["a @ https://example.com/a.whl"]'): "URL",
    header("[tool.bisectbot]", 'torch-url = "http://example.com"'): "may not set",
    header("[tool.bisectbot]", 'python = "/tmp/python"'): "not a path",
    header("[tool.bisectbot]", "good = 2.10"): "in quotes",
    header("[tool.bisectbot]", "timout = 5"): "Did you mean 'timeout'",
    header("[tool.bisectbot]", "[tool.BisectBot]"): "keep one",
    "# /// script\n# dependencies = []\nimport torch": "no closing",
}
BAD_OPTIONS = [
    ({"good": "yesterday"}, "Unknown point"),
    ({"good": "2025-02-30"}, "not a date"),
    ({"timeout": "soon"}, "--timeout"),
    ({"cuda": "12"}, "cu128"),
    ({"fail_on": "("}, "regular expression"),
    ({"metric": "ms"}, "needs a group"),
    ({"metric": "(a)", "fail_on": "b"}, "give one"),
    ({"with_": ["torch==2.8.0"]}, "cannot be held"),
    ({"python": "3.99"}, "not installed"),
    ({"inherit": "/bin/true"}, "not a working Python"),
    ({"find_links": ["nowhere"]}, "not a folder"),
    ({"offline": True}, "--find-links"),
    ({"stedy": True}, "Did you mean 'steady'"),
]


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [(code, {}, message) for code, message in BAD_SCRIPTS.items()] + [("import torch", *case) for case in BAD_OPTIONS],
    ids=lambda value: str(value)[:20].replace("\0", ""),
)
def test_bad_input_is_refused_before_any_request(workspace, index, code, options, message):
    with pytest.raises(bisectbot.InputError, match=message):
        bisectbot.bisect(workspace.script(code), **{"good": "2.7.0"} | index.options | options)
    assert not index.requests


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("2.7.5", "nightly", "nearest are 2.6.0, 2.7.0, 2.8.0 and 2.9.0"),
        ("2.7.0", "2.10.0.dev20251007+cu130", "nearest are .*dev20251006.*dev20251009"),
        ("2.7.0", "v2.7", "same build"),
        ("2025-10-07", "20251007", "same point"),
        ("2025-10-31", "nightly", "same build"),
        ("2001-01-01", "nightly", "oldest is 2.6.0"),
    ],
)
def test_bad_points_are_refused_before_any_download(workspace, pytorch_index, good, bad, message):
    with pytest.raises(bisectbot.InputError, match=message):
        bisectbot.bisect(workspace.script("import torch_tensorrt"), good, bad, **pytorch_index.options)
    assert not (workspace.cache / "uv").exists()


def test_nightly_never_means_a_release(workspace, pytorch_index):
    with pytest.raises(bisectbot.InputError, match="No nightly of torch"):
        bisectbot.bisect(workspace.script("import torch"), "2.7.0", "nightly", pypi_only=True, **pytorch_index.options)


@pytest.mark.parametrize(
    "text", ["lead = ", "imports = []", 'lead = "a"\ncolour = 1', 'lead = "a"\ncompanions = ["b"]']
)
def test_a_bad_stack_file_is_named(workspace, index, text):
    workspace.script(text, "envs/mine.toml")
    with pytest.raises(bisectbot.InputError, match=r"mine\.toml"):
        bisectbot.bisect(workspace.script("import torch"), envs=workspace.root / "envs", **index.options)


SCRIPT = "# /// script\n# [tool.bisectbot]\n# good = '1.0'\n# ///\nimport lib\nif True:\n    assert lib.N < 2, 'caf\xe9\xa0!'\n"


@pytest.mark.parametrize(
    "data",
    [
        SCRIPT.encode("utf-8-sig"),
        SCRIPT.encode("utf-16"),
        SCRIPT.encode("utf-16-be"),
        SCRIPT.encode("cp1252"),
        SCRIPT.replace("\n", "\r\n").encode(),
        SCRIPT.replace(" ", "\xa0").encode(),
        "".join(f"  {line}\n" for line in SCRIPT.splitlines()).encode(),
    ],
    ids=range(7),
)
def test_a_script_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "repro.py").write_bytes(data)
    assert read_source(tmp_path / "repro.py") == SCRIPT


@pytest.mark.parametrize(
    ("code", "encoding"),
    [
        ("x = 1\n", "utf-16-le"),
        ("x = '\xb15 \xb5s'\n", "cp1252"),
        ("# coding: koi8-r\nx = '\u043c\u0438\u0440'\n", "koi8-r"),
        ("open('f', encoding='cp1251')\nx = 'caf\xe9'\n", "utf-8"),
    ],
)
def test_string_literals_survive_decoding(tmp_path, code, encoding):
    (tmp_path / "repro.py").write_bytes(code.encode(encoding))
    assert read_source(tmp_path / "repro.py") == code.replace("koi8-r", "utf-8")


def test_an_undeclared_encoding_is_not_guessed(tmp_path):
    (tmp_path / "repro.py").write_bytes("x = '\u3001\u3053\u3093'".encode("shift_jis"))
    with pytest.raises(bisectbot.InputError, match="Save it as UTF-8"):
        read_source(tmp_path / "repro.py")


@pytest.mark.slow
@given(st.text("#/ \nscript[]=\"'.tolbiecdpn1", max_size=80))
def test_no_header_causes_a_traceback(text):
    try:
        options = gather({}, read_header(f"# /// script\n#{text}\n# ///", "repro.py").options)
    except bisectbot.InputError as error:
        assert "header" in str(error) or "table" in str(error)
    else:
        assert options.find_links == ()


@pytest.mark.parametrize("table", ["BisectBot", "BISECTBOT", "bisect-bot"])
def test_a_header_table_is_read_in_any_spelling(table):
    assert read_header(header(f"[tool.{table}]", "steady = true"), "repro.py").options == {"steady": True}


def test_a_flag_overrides_the_environment_which_overrides_the_header(workspace, monkeypatch):
    monkeypatch.setenv("BISECTBOT_TIMEOUT", "2")
    monkeypatch.setenv("BISECTBOT_CUDA", "cu126")
    options = gather({"timeout": 1, "steady": False}, {"timeout": 3, "cuda": "cpu", "good": "2.7", "steady": True})
    assert (options.timeout, options.cuda, options.good, options.steady) == (1, "cu126", "2.7", False)


@pytest.mark.slow
def test_a_utf_16_script_on_a_path_with_spaces_runs_from_the_command_line(workspace):
    workspace.releases("", "")
    script = workspace.script("", "my repros/a repro.py")
    script.write_bytes(SCRIPT.replace("\n", "\r\n").replace("    ", "\xa0" * 4).encode("utf-16"))
    done = workspace.cli("run", script, "--steady", *workspace.flags, "--", "--not-ours")
    assert (done.returncode, done.stdout[:29]) == (0, "First failing build: lib 2.0.")


@pytest.mark.slow
def test_the_exit_status_tells_no_answer_bad_input_and_machine_errors_apart(workspace):
    workspace.releases("", "")
    script = workspace.script("import lib")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead_index = ["--pypi-only", "--pypi-url", f"http://user:secret@127.0.0.1:{unused.getsockname()[1]}/simple"]
        unreachable = workspace.cli("run", script, *dead_index)
    assert (unreachable.returncode, unreachable.stdout) == (3, "")
    assert "Connection refused" in unreachable.stderr and "secret" not in unreachable.stderr
    assert workspace.cli("run", script, "--good", "1.0", "--steady", *workspace.flags).returncode == 1
    assert workspace.cli("run", "missing.py").returncode == 2
    assert workspace.cli("run", script, "--json", script, *workspace.flags).returncode == 2
    assert script.read_text() == "import lib"


@pytest.mark.slow
def test_check_reports_each_point(workspace):
    workspace.releases("", "")
    script = workspace.script("import lib\nassert lib.N < 2, 'no scale'")
    assert workspace.cli("check", script, "--at", "1.0", *workspace.flags).returncode == 0
    done = workspace.cli("check", script, "--at", "1.0", "--at", "latest", "--json", "out.json", *workspace.flags)
    points = json.loads((workspace.root / "out.json").read_text())["points"]
    assert (done.returncode, [point["outcome"] for point in points]) == (1, ["pass", "fail"])
    assert "AssertionError: no scale" in done.stdout
