"""Reports, and what a repro's words may do in them."""

import os
import pty
import subprocess

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bisectbot.report.charts import strip
from bisectbot.report.records import Failure, Stretch, TimelineEntry
from bisectbot.report.result import Result
from bisectbot.text import quote

PIECES = ["`", "```", "\n", "\r", "|", "\\", "@team", "<img src=x>", "</details>", "[a](b)", "\x1b[2J", " ", "~~~"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_a_repro_s_words_stay_text(words):
    result = Result(
        "good-fails",
        "regression",
        "lib",
        "No answer.",
        notes=(f"It shows {quote(words)}, and {quote(words)}.",),
        failures=(Failure(words, "2.0", words, None, words or "-"),),
        stretches=(Stretch("1.0", "2.0", "other", words),),
    )
    tokens = MarkdownIt().enable("table").parse(result.to_markdown())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not [child for child in inline if child.type == "text" and "@" in child.content]
    assert sum(token.type == "html_block" for token in tokens) == 2
    assert "\x1b" not in result.to_text()


def test_the_strip_points_at_the_suspects_however_long_the_timeline():
    outcomes = {0: "pass", 499: "pass", 500: "skip", 501: "fail", 1199: "fail"}
    line, pointers, _ = strip(
        [TimelineEntry(str(number), outcomes.get(number)) for number in range(1200)], ["500", "501"]
    )
    assert len(line) < 90
    assert line[pointers.index("^") - 1 : len(pointers)] == "+sx"


def test_a_terminal_gets_a_live_line(workspace):
    workspace.releases("", "")
    command = workspace.command(
        "run", workspace.script("import lib\nassert lib.N < 2, '[bold]'"), "--good", "1.0", *workspace.flags
    )
    screen, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=env) as bot,
        os.fdopen(screen, "rb", 0) as file,
    ):
        os.close(terminal)
        shown = b""
        try:
            while chunk := file.read(4096):
                shown += chunk
        except OSError:  # How a terminal says that the other side has closed.
            pass
    assert bot.returncode == 0
    assert b"\x1b[2K" in shown and b"AssertionError: [bold]" in shown
