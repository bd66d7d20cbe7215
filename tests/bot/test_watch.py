"""`/bisect watch`, and posting from `run --issue`."""

import hashlib
import os
import subprocess

import pytest

import bisectbot
from bisectbot.bot import steps
from bisectbot.bot.reply import prepare_comment
from bisectbot.bot.watch_issue import StateLocation
from bisectbot.errors import InputError
from bisectbot.sweep.watched import read_watched
from tests.world.github import FOUND, SCRIPT, Bot, serve_github

github = pytest.fixture(serve_github)


@pytest.fixture
def bot(workspace, github, monkeypatch):
    return Bot(workspace, github, monkeypatch)


@pytest.mark.slow
def test_watch_keeps_the_approved_script_in_the_state_branch(bot, workspace):
    subprocess.run(["git", "init", "-q", "--bare", "remote"], check=True)

    def watched(name):
        subprocess.run(["git", "clone", "-q", "-b", "bisectbot-state", "remote", name], check=True)
        return read_watched(workspace.root / name)[0]

    bot.write_event("/bisect watch --fail-on boom")
    assert workspace.cli("github", "handle", "--state", "one", "--state-remote", "remote").returncode == 0
    assert bot.reply.startswith("### This issue is watched.")
    (watch,) = watched("first")
    assert (watch.issue, watch.script, watch.by) == ("owner/repo#1", SCRIPT + "\n", "maintainer")
    assert watch.options == {"fail_on": "boom", "package": "lib"}

    elsewhere = StateLocation(workspace.root / "two", "remote", "bisectbot-state")
    bot.handle("/bisect unwatch", None, elsewhere)
    assert "no longer watched" in bot.reply and watched("second") == []
    bot.handle("/bisect unwatch", None, elsewhere)
    assert "is not watched" in bot.reply and not bot.ran_script
    assert "GITHUB_TOKEN" not in os.environ


def test_watch_without_a_sweep_or_with_a_broken_remote(bot, workspace):
    assert bot.handle("/bisect watch") == 0
    assert "has no sweep" in bot.reply
    assert bot.handle("/bisect watch", state=StateLocation(workspace.root / "state", "missing", "bisectbot-state")) == 3
    assert "was not changed" in bot.reply and str(workspace.root) not in bot.reply


def test_a_bad_setting_of_the_watch_job_fails_that_job(bot, workspace, monkeypatch):
    ticket, answer = workspace.root / "ticket.json", workspace.root / "answer.json"
    bot.write_event("/bisect watch")
    assert steps.authorise(bot.event, ticket) == 0
    monkeypatch.setenv("BISECTBOT_WITH", '"numpy')
    assert steps.watch(ticket, answer, StateLocation(workspace.root / "state", None, "bisectbot-state")) == 3
    assert "was not changed" in answer.read_text()


@pytest.mark.slow
def test_a_search_started_by_hand_posts_the_same_comment_once(bot, workspace, github):
    given = {"good": "2.0", "bad": "3.0", "env": ("HF_TOKEN=hf_private",)}
    script = str(workspace.script(SCRIPT))
    result = bisectbot.bisect(script, **given)
    first, again = (prepare_comment("owner/repo#1", script, given)(result) for _ in range(2))
    (body,) = github.bodies()
    assert first == again and FOUND in body and hashlib.sha256(SCRIPT.encode()).hexdigest() in body
    assert "hf_private" not in body and str(workspace.root) not in body
    assert prepare_comment("owner/repo#1", script, given | {"good": "1.0"})(result) != first


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("repo#1", "OWNER/REPO#N"),
        ("owner/other#1", "no such issue"),
        ("owner/repo#2", "locked"),
        ("owner/repo#3", "deleted"),
    ],
)
def test_an_unusable_issue_is_reported_before_the_search(bot, workspace, github, reference, expected):
    github.locked.add(2)
    github.deleted.add(3)
    with pytest.raises(InputError, match=expected):
        prepare_comment(reference, str(workspace.script(SCRIPT)), {})
