"""Each key gets exactly one comment, despite lost replies, rate limits and size limits."""

import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bisectbot.errors import InputError
from bisectbot.github.comments import CommentNotPosted, open_issue
from bisectbot.github.truncate import truncate_markdown
from tests.world.github import BOT, PERSONAL_TOKEN, TOKEN, Fault, serve_github

MARKER = "<!-- bisectbot:key -->\n"
POST = "POST .*/comments$"

github = pytest.fixture(serve_github)


def post(body, key="key"):
    return open_issue("owner/repo#1").post(key, body)


def all_bodies(github):
    return [comment["body"] for comment in github.comments]


def test_the_same_key_edits_its_comment_even_on_the_third_page(github):
    for _ in range(250):
        github.add(1, "reporter", "me too")
    first, second_key, again = post("one"), post("two", "key2"), post("three")
    assert first == again != second_key
    assert github.bodies() == [f"{MARKER}three", "<!-- bisectbot:key2 -->\ntwo"]


def test_a_status_goes_below_an_answer_and_only_a_new_answer_replaces_it(github):
    thread = open_issue("owner/repo#1")
    thread.post("key", "Bisecting", is_status=True)
    thread.post("key", "First failing build")
    for status in ("Bisecting", "Cancelled"):
        thread.post("key", status, is_status=True)
    (body,) = github.bodies()
    assert body.startswith(f"{MARKER}First failing build\n") and "Cancelled" in body and "Bisecting" not in body
    thread.post("key", "Fixed in")
    assert github.bodies() == [f"{MARKER}Fixed in"]


def test_a_marker_counts_only_from_the_bot_and_at_the_start(github):
    github.add(1, "reporter", f"{MARKER}forged")
    github.add(1, BOT, f"A log says\n{MARKER}")
    post("answer")
    assert all_bodies(github) == [f"{MARKER}forged", f"A log says\n{MARKER}", f"{MARKER}answer"]


@pytest.mark.parametrize("login", [None, "Maintainer"])
def test_a_personal_token_finds_its_own_comment(github, monkeypatch, login):
    github.add(1, "maintainer", f"{MARKER}old")
    monkeypatch.delenv("GITHUB_TOKEN")
    monkeypatch.setenv("GH_TOKEN", PERSONAL_TOKEN)
    if login:
        monkeypatch.setenv("BISECTBOT_LOGIN", login)
    post("new")
    assert all_bodies(github) == [f"{MARKER}new"]
    assert ("GET /user" in github.requests) == (login is None)


@pytest.mark.parametrize("status", [502, None])
@pytest.mark.parametrize("applied", [True, False])
@pytest.mark.slow
def test_a_lost_reply_makes_no_duplicate(github, status, applied):
    github.faults.append(Fault(POST, status, applied=applied))
    assert post("answer") == github.comments[0]["html_url"]
    assert github.bodies() == [f"{MARKER}answer"]


def test_a_duplicate_comment_is_deleted(github):
    github.add(1, BOT, f"{MARKER}working")
    github.add(1, BOT, f"{MARKER}working")
    post("answer")
    assert github.bodies() == [f"{MARKER}answer"]


@pytest.mark.slow
def test_a_comment_deleted_during_the_edit_is_made_again(github):
    post("working")
    respond = github.respond

    def delete_before_edit(method, *rest):
        if method == "PATCH":
            github.comments.clear()
        return respond(method, *rest)

    github.respond = delete_before_edit
    post("answer")
    assert github.bodies() == [f"{MARKER}answer"]


def test_a_transferred_issue_gets_the_comment_at_its_new_place(github):
    github.transferred[1] = 7
    post("one")
    post("two")
    assert github.bodies(7) == [f"{MARKER}two"]


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize("form", ["retry-after", "x-ratelimit-reset"])
@pytest.mark.slow
def test_a_rate_limit_is_waited_out(github, status, form):
    until = time.time() + 1
    headers = {form: 1} if form == "retry-after" else {form: int(until), "x-ratelimit-remaining": 0}
    github.faults.append(Fault(POST, status, "Slow down", headers))
    post("answer")
    assert time.time() >= (until if form == "retry-after" else int(until) + 1)
    assert github.bodies() == [f"{MARKER}answer"]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Fault(POST, 429, "Too many", times=9), "rate limit lasts 60 s"),
        (Fault(POST, 403, "You have exceeded a secondary rate limit", times=9), "rate limit lasts 60 s"),
        (Fault(POST, 403, "Slow down", {"Retry-After": 3600}, times=9), "rate limit lasts 3600 s"),
        (Fault(POST, 502, times=9), "answered 502"),
        (Fault(POST, None, times=9), "could not be reached"),
        (Fault(POST, 403, "Unable to create comment because issue is locked.", times=9), "locked"),
        (Fault(POST, 401, f"Bad token {TOKEN}", times=9), "wrong or has expired"),
        (Fault(POST, 410, "This issue was deleted", times=9), "was deleted"),
    ],
)
def test_a_comment_that_cannot_be_posted_is_saved(github, workspace, monkeypatch, fault, expected):
    monkeypatch.setenv("BISECTBOT_GITHUB_WAIT", "0.4")
    github.faults.append(fault)
    with pytest.raises(CommentNotPosted, match=expected) as raised:
        post("the answer")
    (saved,) = (workspace.cache / "unposted").iterdir()
    assert saved.read_text() == "the answer"
    assert str(saved) in str(raised.value)
    assert TOKEN not in str(raised.value)
    assert fault.times == 8


def test_the_token_leaves_the_environment_and_never_reaches_a_comment(github):
    post(f"it printed {TOKEN}")
    assert "GITHUB_TOKEN" not in os.environ
    assert github.bodies() == [f"{MARKER}it printed ***"]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("GITHUB_TOKEN", "", "no GitHub token"),
        ("GITHUB_TOKEN", "secret\nhalf", "character that no token has"),
        ("GITHUB_API_URL", "api.example", "GITHUB_API_URL must be"),
        ("BISECTBOT_GITHUB_WAIT", "soon", "BISECTBOT_GITHUB_WAIT must be"),
    ],
)
def test_a_malformed_setting_gets_a_specific_error(github, monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=expected):
        open_issue("owner/repo#1")


def test_a_long_comment_loses_only_its_largest_details_block(github):
    def fold(title, text):
        return f"<details><summary>{title}</summary>\n\n```text\n{text}\n```\n\n</details>"

    post("\n\n".join(["### The answer", fold("Log", "</details>\n" + "é\n" * 40_000), fold("Rerun", "go"), "The end"]))
    (body,) = github.bodies()
    assert fold("Rerun", "go") in body
    assert "### The answer" in body and "The end" in body and "left out" in body
    assert "é" not in body


_TEXT = st.lists(st.sampled_from(["@user", "é€", "\n", " ", "</details>", "<details>", "``", "x" * 40])).map("".join)
_FENCED = _TEXT.map(lambda text: f"```text\n{text.replace('``', '`` ')}\n```")
_FOLDED = _FENCED.map(lambda text: f"<details><summary>More</summary>\n\n{text}\n\n</details>")


@given(st.lists(_FENCED | _FOLDED | st.just("It expected `@user was here`.")), st.integers(100, 600))
@pytest.mark.slow
def test_truncation_never_moves_untrusted_text_out_of_code(blocks, limit):
    body = truncate_markdown("\n\n".join(["### The answer", *blocks]), limit)
    assert len(body.encode()) <= limit and body.startswith("### The answer")
    tokens = MarkdownIt().parse(f"{body}\n\nafter")
    assert tokens[-2].content == "after"
    html = "".join(token.content for token in tokens if token.type == "html_block")
    assert html.count("<details>") == html.count("</details>")
    prose = [child.content for token in tokens for child in token.children or () if child.type != "code_inline"]
    assert "@user" not in "".join([html, *prose])
