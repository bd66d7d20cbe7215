"""From an event file to the final comment, with real bisections of tiny wheels."""

import hashlib
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.world import compilers
from tests.world.github import FOUND, SCRIPT, TOKEN, Bot, Fault, bug_report, serve_github
from tests.world.tools import pytest_wheels
from tests.world.wheels import module

pytestmark = pytest.mark.slow
github = pytest.fixture(serve_github)


@pytest.fixture
def bot(workspace, github, monkeypatch):
    return Bot(workspace, github, monkeypatch)


def test_a_command_gets_one_comment_with_the_answer_first(bot, workspace, github):
    trace = 'Traceback (most recent call last):\n  File "bug.py", line 2, in <module>\nAssertionError: too big'
    bot.write_event("/bisect good=1.0", bug_report(SCRIPT, f"```\n{trace}\n```"))
    done = workspace.cli("github", "handle")
    assert done.returncode == 0, done.stderr
    assert bot.reply.startswith(FOUND)
    assert github.reactions == [(77, "eyes")]
    writes = [re.sub("/.*/", "", request) for request in github.requests if not request.startswith("GET")]
    assert writes == ["POST reactions", "POST comments", "PATCH 1000"]
    assert "4.0" in next(line for line in bot.reply.split("\n") if "newest" in line)
    assert "The failure is the one in the issue's traceback." in bot.reply
    fences = {token.info: token.content for token in MarkdownIt().parse(bot.reply) if token.type == "fence"}
    assert fences["python"] == SCRIPT + "\n"
    assert hashlib.sha256(fences["python"].encode()).hexdigest() in bot.reply
    assert not any(str(folder) in bot.reply for folder in (workspace.root, workspace.tmp))

    rerun = re.search(r"^bisectbot (run .*)", bot.reply, re.MULTILINE)[1]
    workspace.script(fences["python"])
    assert "--commits" in rerun and "--package lib" in rerun
    assert workspace.cli(*shlex.split(rerun)).stdout.startswith(FOUND[4:])

    assert workspace.cli("github", "handle").returncode == 0
    assert bot.reply.startswith(FOUND)


def test_authorise_bisect_and_report_work_as_separate_jobs(bot, workspace, github, monkeypatch):
    files, outputs, summary = ["--ticket", "in/ticket", "--answer", "out/answer"], Path("outputs"), Path("summary")
    monkeypatch.setenv("GITHUB_OUTPUT", str(outputs))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    bot.write_event("/bisect --good 1.0")
    assert workspace.cli("github", "authorise", *files[:2]).returncode == 0
    assert outputs.read_text() == "next=bisect\n"
    assert bot.reply.startswith("### Bisecting") and not bot.ran_script

    requests_before = len(github.requests)
    with monkeypatch.context() as gpu_runner:
        gpu_runner.delenv("GITHUB_TOKEN")
        gpu_runner.delenv("GITHUB_EVENT_PATH")
        assert workspace.cli("github", "bisect", *files).returncode == 0
    assert len(github.requests) == requests_before

    github.comments.clear()  # Someone deleted the placeholder.
    assert workspace.cli("github", "report", *files[2:]).returncode == 0
    assert bot.reply.startswith(FOUND)
    assert summary.read_text() == bot.reply


def test_the_script_sees_no_token_and_its_output_is_escaped(bot, workspace, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    script = f"""import os, lib
assert not any({TOKEN[:12]!r} in value for value in os.environ.values()), "leaked"
print("`" * 300, "</details> @everyone")
assert lib.N < 3, "one\\n::error::two ##[error]three @everyone #12" """
    bot.write_event("/bisect good=2.0 bad=3.0", bug_report(script))
    done = workspace.cli("github", "handle", "--sandbox", "none")
    assert bot.reply.startswith(FOUND)
    assert "::error::" in done.stderr + bot.reply
    assert not re.search(rf"^\s*::|##\[|{TOKEN}", done.stdout + done.stderr, re.MULTILINE)
    html = MarkdownIt().enable("table").render(bot.reply)
    assert "@everyone" not in re.sub(r"<code.*?</code>", "", html, flags=re.DOTALL)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_cancelled_job_says_so(bot, workspace, stop):
    bot.write_event("/bisect good=1.0", bug_report("import time, lib\ntime.sleep(600)"))
    with subprocess.Popen(workspace.command("github", "handle"), stderr=subprocess.PIPE, text=True) as job:
        next(line for line in job.stderr if line.startswith("bisectbot: run "))
        environment = Path(f"/proc/{job.pid}/environ").read_bytes()
        job.send_signal(stop)
        job.send_signal(signal.SIGTERM)
        job.communicate()
    assert job.returncode == 130
    assert bot.reply.startswith("### No answer: the job was cancelled")
    assert b"GITHUB_API_URL" in environment and TOKEN.encode() not in environment


def test_an_internal_error_is_reported_in_the_comment(bot, monkeypatch):
    monkeypatch.setattr("bisectbot.bot.execute.log_progress", lambda _: 1 / 0)
    assert bot.handle("/bisect") == 3
    assert "an internal error" in bot.reply and "ZeroDivisionError" in bot.reply


def test_a_machine_error_is_reported_in_the_comment(bot, workspace):
    workspace.cache.write_text("not a folder")
    assert bot.handle("/bisect good=1.0") == 3
    assert bot.reply.startswith("### No answer: the runner or its network failed.")
    assert str(workspace.root) not in bot.reply


def test_the_operators_mistake_is_not_blamed_on_the_commenter(bot):
    assert bot.handle("/bisect", find_links=("/no/such/folder",)) == 2
    assert "own settings are wrong" in bot.reply and "/no/such" not in bot.reply


def test_an_answer_that_cannot_be_posted_is_saved(bot, workspace, github):
    github.faults.append(Fault("POST .*/comments$", 502, times=99))
    bot.write_event("/bisect good=2.0 bad=3.0")
    done = workspace.cli("github", "handle")
    (saved,) = (workspace.cache / "unposted").iterdir()
    assert done.returncode == 3 and str(saved) in done.stderr
    assert saved.read_text().startswith(FOUND)


def test_the_command_beats_the_header_which_beats_the_issue(bot):
    header = '# /// script\n# [tool.bisectbot]\n# good = "1.0"\n# bad = "3.0"\n# ///\n'
    bot.handle("/bisect --good 2.0", bug_report(header + SCRIPT, "```\npip install lib==4.0\n```"))
    assert bot.reply.startswith(FOUND)
    assert "Timeline of 2 builds" in bot.reply and "--bad" not in bot.reply


def test_the_issues_point_is_used_if_it_exists(bot):
    bot.handle("/bisect --good 2.0", bug_report(SCRIPT, "```\npip install lib==3.0\n```"))
    assert "Read from the issue: the bad point `3.0`." in bot.reply and "--bad 3.0" in bot.reply


def test_an_unusable_point_or_package_from_the_issue_is_dropped_with_a_note(bot):
    assert bot.handle("/bisect --good 2.0", bug_report(SCRIPT, "```\npip install lib==9.9 nosuchthing==1.0\n```")) == 0
    assert bot.reply.startswith(FOUND)
    assert "bad point, `9.9`, could not be used, so the newest build stands in" in bot.reply
    assert "installs `nosuchthing==1.0`, which was left out" in bot.reply


def test_the_reporters_python_is_dropped_when_a_build_has_no_wheel_for_it(bot, workspace):
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    issue = bug_report(SCRIPT, f"Python version: {python}.1")
    bot.handle("/bisect check --at 1.0", issue)
    assert f"--python {python}" in bot.reply
    (wheel,) = workspace.wheels.glob("lib-1.0-*")
    wheel.rename(wheel.with_name("lib-1.0-cp38-none-any.whl"))
    bot.handle("/bisect check --at 1.0", issue)
    assert f"The issue's Python, `{python}`, could not be used." in bot.reply and "--python" not in bot.reply


def test_a_point_that_the_commenter_typed_is_never_replaced(bot):
    assert bot.handle("/bisect --good 2.0 --bad 9.9") == 0
    assert bot.reply.startswith("### No answer") and "Unknown point '9.9'" in bot.reply
    assert not bot.ran_script


def test_a_failure_that_differs_from_the_reported_one_gets_a_warning(bot):
    trace = "Traceback (most recent call last):\n  File \"bug.py\", line 2, in <module>\nKeyError: 'weight'"
    bot.handle("/bisect good=2.0 bad=3.0", bug_report(SCRIPT, f"```\n{trace}\n```"))
    assert bot.reply.startswith(
        f"{FOUND} The failure: `AssertionError: too big`.\n\n- This is not the failure in the issue's traceback"
    )


@pytest.mark.parametrize(("gpu", "differs"), [("NVIDIA GeForce RTX 4090", True), ("NVIDIA H100 PCIe", False)])
def test_machine_differences_are_listed_when_the_bug_does_not_reproduce(bot, workspace, gpu, differs):
    workspace.gpu("NVIDIA H100 80GB HBM3, 580.65.06, 9.0")
    machine = (
        f"```\nPyTorch version: 2.7.0\nOS: Microsoft Windows 11 Pro\nGPU models and configuration: GPU 0: {gpu}\n```"
    )
    assert bot.handle("/bisect good=1.0", bug_report("import lib\nassert lib.N", machine)) == 0
    assert bot.reply.startswith("### Not reproduced")
    assert "`Microsoft Windows 11 Pro`, and this runner is Linux" in bot.reply
    assert (f"`{gpu}`, and this runner has `NVIDIA H100 80GB HBM3`" in bot.reply) == differs
    assert ("that GPU" in bot.reply) == differs


def test_check_works_without_a_nightly(bot):
    assert bot.handle("/bisect check") == 0
    assert bot.reply.startswith("### Reproduced: it fails on lib 4.0.")
    assert "No nightly of lib is listed" in bot.reply
    assert "bisectbot check repro.py --at latest" in bot.reply


def test_locate_replies_with_a_workaround(bot, workspace):
    compilers.torch("2.8.0").save(workspace.wheels)
    script = "import torch\nassert 'lower relu' not in torch.compile(['relu'])()"
    assert bot.handle("/bisect locate --package torch --steady", bug_report(script)) == 0
    assert bot.reply.startswith("### The bug first shows in Inductor. It goes away when `aten.relu.default` falls back")
    assert "lowering.fallback_handler(torch_ops.aten.relu.default)" in bot.reply
    assert "bisectbot locate repro.py --at latest" in bot.reply


def test_check_runs_the_newest_release_and_nightly(bot, workspace):
    module("lib", "5.0.dev20250706", "N = 0").save(workspace.wheels)
    bot.handle("/bisect check")
    assert bot.reply.startswith("### Reproduced: it fails on lib 4.0 and passes on lib 5.0.dev20250706.")


def test_a_test_that_is_not_on_the_default_branch_is_named(bot):
    assert bot.handle("/bisect test/test_x.py::test_y") == 0
    assert "There is no file `test/test_x.py` on the default branch." in bot.reply


@pytest.mark.parametrize(("comment", "allowed"), [("/bisect check", False), ("/bisect check --allow-network", True)])
def test_only_the_commenter_allows_the_network(bot, confined, index, monkeypatch, comment, allowed):
    monkeypatch.setenv("BISECTBOT_ALLOW_NETWORK", "1")
    port = index.url.rpartition(":")[2]
    script = f"import lib, _socket as s\nc = s.socket()\nassert c.connect_ex(('127.0.0.1', {port})) == 0"
    bot.handle(comment, bug_report(script))
    assert ("it passes on" if allowed else "it fails on") in bot.reply


def test_a_pytest_id_is_bisected_in_the_checkout(bot, workspace):
    for dist in pytest_wheels():
        dist.save(workspace.wheels)
    workspace.script(
        "import lib\ndef test_y():\n    assert lib.N < 3\ndef test_z():\n    assert False", "test/test_x.py"
    )
    assert bot.handle("/bisect test/test_x.py::test_y good=2.0 bad=3.0", None, newest=False) == 0
    assert FOUND[4:] in bot.reply and "test_z" not in bot.reply
    assert "--cmd 'pytest test/test_x.py::test_y'" in bot.reply and str(workspace.root) not in bot.reply


def test_check_does_not_call_it_reproduced_when_the_script_never_reached_the_bug(bot):
    bot.handle("/bisect check\n```python\nimport lib\nopen('/nowhere/model.pt')\n```")
    assert bot.reply.startswith("### No answer")
    assert "`/nowhere/model.pt`" in bot.reply
