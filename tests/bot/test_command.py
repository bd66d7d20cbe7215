"""What counts as a `/bisect` command, and what it may say."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bisectbot.bot.command import COMMENT_OPTIONS, HELP, Command, read_command
from bisectbot.errors import InputError
from bisectbot.options import SPECS, dashed, gather

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def error_for(body):
    with pytest.raises(InputError) as raised:
        read_command(body)
    return str(raised.value)


def text_outside_code(markdown):
    """The text outside code spans, in which GitHub would render links, mentions and HTML."""
    tokens = [child for token in MarkdownIt().parse(markdown) for child in token.children or [token]]
    return " ".join(f"{token.content} {token.attrs or ''}" for token in tokens if token.type != "code_inline")


@pytest.mark.parametrize(
    "body",
    [
        "/bisect",
        "/bisect\r\n",
        "\ufeff/Bisect.",
        "   /bisect\u00a0",
        "/bisect run",
        "/bisect <!-- once more -->",
        "Thanks for the report.\r\n/bisect\r\nLet us see.",
        "> it fails\n\n/bisect",
        "> /bisect help\n\n/bisect",
        "```\n/bisect help\n```\n/bisect",
        "A stray ` tick\n/bisect",
        "`<pre>` is a tag\n\n/bisect",
        "<details>\n<summary>Log</summary>\n</details>\n/bisect",
        "<pre>log</pre>\n\n/bisect",
        "<!-- a\n\nb -->\n/bisect",
        "1. rerun it\n/bisect",
        "/bisect\n---",
        "/bisect\n\n/bisect",
        "/bisect\n```python\nimport torch\n```",
        "/bisect\nimport torch\nargs=3",
    ],
)
def test_a_command_at_the_start_of_a_line_is_found(body):
    assert read_command(body) == Command("run")


@pytest.mark.parametrize(
    "body",
    [
        "",
        "Could someone /bisect this?",
        "/bisector",
        "/bisect-it",
        "/bisect/file.py",
        "/bisect.py is the file",
        "- /bisect",
        "# /bisect",
        "> /bisect",
        "> They wrote\n/bisect",
        "> > nested\n> on\n/bisect",
        "- > in a list\n/bisect",
        "`/bisect`",
        "type `this\n/bisect\nthere`",
        "``a ` b\n/bisect\n``",
        "    /bisect",
        "\t/bisect",
        "```\n/bisect\n```",
        "```\r\n\r\n/bisect",
        "````\n```\n/bisect\n```\n````",
        "~~~\n/bisect\n~~~",
        "1. Type:\n   ```\n   /bisect\n   ```",
        "<!--\n/bisect\n-->",
        "<!--\n\n/bisect",
        "Note <!-- hidden\n/bisect\n--> shown",
        "<pre>\n/bisect\n</pre>",
        "<div><PRE>\n\n/bisect\n\n</PRE></div>",
        "see <code>\n/bisect\n</code>",
        "<blockquote>\n\n/bisect\n\n</blockquote>",
        "<blockquote><blockquote>a</blockquote>\n\n/bisect\n</blockquote>",
        "<details>\n```\n/bisect\n```\n</details>",
        "<details>\n```\nlog\n\n/bisect\n```\n</details>",
        '<a title="\n/bisect\n">link</a>',
        '[note]: x "\n/bisect\n"',
    ],
)
def test_a_quoted_hidden_or_mid_line_mention_is_not_a_command(body):
    assert read_command(body) is None


@pytest.mark.parametrize(
    "words",
    [
        "--good 2.7.0 --bad 2025-07-06",
        "--good=2.7.0 --bad=2025-07-06",
        "good=2.7.0 bad=2025-07-06",
        "good=2.7.0, bad=2025-07-06.",
        "good = 2.7.0 and bad = 2025-07-06",
        "Good: 2.7.0 Bad: 2025-07-06",
        "\u2014good 2.7.0 \u2013bad 2025\u201107\u201106",
        "--good `2.7.0` --bad=`2025-07-06`",
        "--good \u201c2.7.0\u201d bad=\u20182025-07-06\u2019",
        "`--good 2.7.0 --bad 2025-07-06`",
        "`--good 2.7.0` `--bad 2025-07-06`",
        "--good\u00a02.7.0\t--bad 2025-07-06\r\nThanks!",
        "--good 2.7.0 \\\r\n  --bad 2025-07-06",
        "\n--good 2.7.0\nbad=2025-07-06",
    ],
)
def test_points_can_be_written_in_many_ways(words):
    assert read_command(f"/bisect {words}") == Command("run", {"good": "2.7.0", "bad": "2025-07-06"})


def test_every_allowed_option_reaches_bisect():
    command = read_command(
        r"/bisect --package torchao[dev] --with 'numpy<2' with=torch==2.8.0 --python 3.10 --cuda cu128 --pypi-only "
        r'--setup "python train.py" --env A=1 env=B="two words" --gpus 2 --timeout 90 --metric `took ([\d.]+)\s*ms` '
        r"--steady scan=false --allow-network --no-commits -- --batch 8 'a b'"
    )
    options = gather(command.options, {})
    assert list(map(str, options.with_)) == ["numpy<2", "torch==2.8.0"]
    assert (options.package, options.python, options.cuda) == ("torchao[dev]", "3.10", "cu128")
    assert (options.setup, options.env) == ("python train.py", (("A", "1"), ("B", "two words")))
    assert (options.gpus, options.timeout, options.args) == (2, 90, ("--batch", "8", "a b"))
    assert options.metric.pattern == r"took ([\d.]+)\s*ms"
    assert options.pypi_only and options.steady and options.allow_network and not options.scan
    assert command.options["commits"] is False


@pytest.mark.parametrize(
    ("written", "pattern"),
    [
        (r"\d+\.\d+", r"\d+\.\d+"),
        (r'"a\\b \"c\" d"', r"a\\b \"c\" d"),
        ("can't", "can't"),
        ("'can't do it'", "can't do it"),
        ("\"module 'torch' has no\"", "module 'torch' has no"),
        ("``a ` b``", "a ` b"),
        ('"--strict"', "--strict"),
    ],
)
def test_a_pattern_keeps_its_backslashes_and_inner_quotes(written, pattern):
    assert read_command(f"/bisect --fail-on {written} --steady").options == {"fail_on": pattern, "steady": True}


@pytest.mark.parametrize(
    ("words", "command"),
    [
        ("check", Command("check")),
        ("check --at 2.7.0 at=nightly --steady", Command("check", {"steady": True}, ("2.7.0", "nightly"))),
        ("check 2.7.0 latest", Command("check", at=("2.7.0", "latest"))),
        ("help", Command("help")),
        ("--help", Command("help")),
        ("check -h", Command("help")),
        ("watch --timeout 60", Command("watch", {"timeout": "60"})),
        ("unwatch", Command("unwatch")),
        ("test/test_x.py", Command("run", test="test/test_x.py")),
        ("pytest ./t/test_x.py::A::b good=2.7", Command("run", {"good": "2.7"}, test="t/test_x.py::A::b")),
        ("check `t/test_x.py::b[cuda, 1/2]`", Command("check", test="t/test_x.py::b[cuda, 1/2]")),
    ],
)
def test_verbs_and_pytest_ids(words, command):
    assert read_command(f"/bisect {words}") == command


@pytest.mark.parametrize("name", sorted({*SPECS, "json", "markdown", "issue"} - {*COMMENT_OPTIONS}))
def test_an_operator_option_is_refused_by_name(name):
    for words in (f"--{dashed(name)} x", f"{name.rstrip('_')}=x", f"--no-{dashed(name)}"):
        assert f"may not set `--{dashed(name)}`" in error_for(f"/bisect {words}")


def test_a_comment_cannot_set_urls_paths_or_the_sandbox():
    assert not {"sandbox", "untrusted", "cmd", "dir", "data", "repo", "torch_url", "cache_dir", "jobs"} & {
        *COMMENT_OPTIONS
    }


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--god 2.7.0", "Did you mean `--good`"),
        ("chek", "Did you mean `/bisect check`"),
        ("2.7.0 2.8.0", "which end"),
        ("this for me", "another line"),
        ("--good", "`--good` needs a value"),
        ("--good --bad 2.8", "`--good` needs a value"),
        ("--good yesterday", "is not a point"),
        ("--good 2025-13-01", "is not a point"),
        ("--good 2.6 --good 2.7", "twice"),
        ("--commits --no-commits", "twice"),
        ("--python /usr/bin/python3", "no path"),
        ("--with 'x @ https://example.invalid/x.whl'", "URL or a path"),
        ("--with ./x", "URL or a path"),
        ("--with x-1.0-py3-none-any.whl", "URL or a path"),
        ("--env BISECTBOT_SANDBOX=none", "own variables"),
        ("--timeout soon", "number of seconds"),
        ("--allow-network=maybe", "true or false"),
        ("--fail-on '('", "not a regular expression"),
        ("--fail-on " + "(|)" * 60 + "(?!)", "at least one character"),
        ("--metric took", "needs a group"),
        ("--fail-on x --any-failure", "both define the bug"),
        ('--fail-on "never closed', "never closed"),
        ("--at 2.7.0", "belongs to `/bisect check`"),
        ("check --bad 2.7.0", "takes `--at POINT`"),
        ("unwatch --steady", "nothing more"),
        ("watch t/test_x.py", "not a pytest id"),
        ("a.py b.py", "one pytest id"),
        ("/etc/test_x.py", "inside this repository"),
        ("t/../../test_x.py::a", "inside this repository"),
        ("@test_x.py", "inside this repository"),
        ("--good 2.7\u202e", "cannot be shown"),
        ("check\n\n/bisect watch", "more than one command"),
        ("--setup " + "x" * 3000, "characters long"),
    ],
)
def test_a_malformed_command_gets_a_specific_error(words, reason):
    assert reason in error_for(f"/bisect {words}")


def test_a_command_is_found_beside_the_longest_script():
    fence = "```\n" + "print(1)\n" * 7000 + "```\n"
    assert read_command(f"/bisect\n{fence}") == read_command(f"{fence}/bisect") == Command("run")


def test_help_lists_every_option_and_is_not_itself_a_command():
    assert [name for name in COMMENT_OPTIONS if name != "args" and f"-{dashed(name)}" not in HELP] == []
    assert read_command(HELP) is None


PARTS = [
    *(f" --{dashed(name)} " for name in COMMENT_OPTIONS),
    *"`'\"\\=<>[]()*_ \u201c",
    "@reporter",
    "<img>",
    "2.7",
    "x.py",
]


@seeded
@given(st.lists(st.sampled_from(PARTS) | st.text(max_size=3), max_size=8).map("".join))
@pytest.mark.slow
def test_any_words_give_valid_options_or_an_escaped_error(words):
    try:
        command = read_command(f"/bisect {words}")
    except InputError as error:
        assert not {*"@<[\n"} & {*text_outside_code(str(error))}
    else:
        gather(command.options, {})


@seeded
@given(st.lists(st.sampled_from(["/bisect", "", "text", "```", "~~~", "    x", "- a", "> b", "`", "# c"]), max_size=8))
def test_a_command_is_what_commonmark_shows_as_plain_text(lines):
    body, shown, quoted = "\n".join(lines), False, 0
    for token in MarkdownIt().parse(body):
        quoted += token.nesting if token.tag == "blockquote" else 0
        texts = [child.content for child in token.children or () if child.type == "text"]
        shown |= not quoted and any("/bisect" in text for text in texts)
    assert (read_command(body) is not None) == shown
    assert read_command("\n".join(f"> {line}" for line in lines)) is None
