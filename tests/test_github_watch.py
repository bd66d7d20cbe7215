"""`/bisect watch`, and posting from `run --issue`."""

import hashlib
import os
import subprocess

import pytest

import bisectbot
from bisectbot.errors import InputError
from bisectbot.github.announce import prepare_comment
from bisectbot.github.watching import State
from bisectbot.sweep.watched import read_watched
from tests.world.github import FOUND, SCRIPT, Bot, serving

github = pytest.fixture(serving)


@pytest.fixture
def bot(desk, github, monkeypatch):
    return Bot(desk, github, monkeypatch)


def test_watch_keeps_the_approved_script_in_the_state_branch(bot, desk):
    subprocess.run(["git", "init", "-q", "--bare", "remote"], check=True)

    def watched(name):
        subprocess.run(["git", "clone", "-q", "-b", "bisectbot-state", "remote", name], check=True)
        return read_watched(desk.root / name)[0]

    bot.hears("/bisect watch --fail-on boom")
    assert desk.cli("github", "handle", "--state", "one", "--state-remote", "remote").returncode == 0
    assert bot.said.startswith("### This issue is watched.")
    (watch,) = watched("first")
    assert (watch.issue, watch.script, watch.by) == ("owner/repo#1", SCRIPT + "\n", "maintainer")
    assert watch.options == {"fail_on": "boom", "package": "lib"}

    elsewhere = State(desk.root / "two", "remote", "bisectbot-state")
    bot.handle("/bisect unwatch", None, elsewhere)
    assert "no longer watched" in bot.said and watched("second") == []
    bot.handle("/bisect unwatch", None, elsewhere)
    assert "is not watched" in bot.said and not bot.ran
    assert "GITHUB_TOKEN" not in os.environ


def test_watch_without_a_sweep_or_with_a_broken_remote(bot, desk):
    assert bot.handle("/bisect watch") == 0
    assert "has no sweep" in bot.said
    assert bot.handle("/bisect watch", state=State(desk.root / "state", "missing", "bisectbot-state")) == 3
    assert "was not changed" in bot.said and str(desk.root) not in bot.said


def test_a_search_started_by_hand_posts_the_same_comment_once(bot, desk, github):
    given = {"good": "2.0", "bad": "3.0", "env": ("HF_TOKEN=hf_private",)}
    script = str(desk.script(SCRIPT))
    result = bisectbot.bisect(script, **given)
    first, again = (prepare_comment("owner/repo#1", script, given)(result) for _ in range(2))
    (body,) = github.bodies()
    assert first == again and FOUND in body and hashlib.sha256(SCRIPT.encode()).hexdigest() in body
    assert "hf_private" not in body and str(desk.root) not in body
    assert prepare_comment("owner/repo#1", script, given | {"good": "1.0"})(result) != first


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        ("repo#1", "OWNER/REPO#N"),
        ("owner/other#1", "no such issue"),
        ("owner/repo#2", "locked"),
        ("owner/repo#3", "deleted"),
    ],
)
def test_a_bad_issue_is_named_before_the_search(bot, desk, github, reference, said):
    github.locked.add(2), github.deleted.add(3)
    with pytest.raises(InputError, match=said):
        prepare_comment(reference, str(desk.script(SCRIPT)), {})
