"""The comment flow against npm's `emulate`, a GitHub that this project did not write. `.ci/emulate` starts it."""

import json
import os
from pathlib import Path

import pytest
from github import Auth, Github

from tests.world.github import bug_report, comment_event, use_github_at

URL = os.environ.get("EMULATE_URL")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not URL, reason="needs .ci/emulate")]


def issue_as(login, number=None, body=None):
    pacing = {"seconds_between_requests": None, "seconds_between_writes": None}
    repo = Github(auth=Auth.Token(f"{login}_token"), base_url=URL, **pacing).get_repo("maintainer/repo")
    return repo.get_issue(number) if number else repo.create_issue("A regression", body)


@pytest.fixture
def issue(workspace, monkeypatch):
    use_github_at(URL, "bisectbot_token", monkeypatch)
    workspace.releases("", "", "")
    return issue_as("reporter", body=bug_report("import lib\nassert lib.N < 3"))


def comment(issue, login, body):
    created = issue_as(login, issue.number).create_comment(body)
    payload = comment_event(
        created.body, issue.body, by=login, id=created.id, number=issue.number, repository="maintainer/repo"
    )
    Path("event.json").write_text(json.dumps(payload))
    return created


def replies(issue):
    return [reply for reply in issue.get_comments() if reply.user.login == "bisectbot"]


def test_one_comment_becomes_the_answer_however_often_the_job_runs(workspace, issue):
    for _ in range(100):
        issue.create_comment("Me too.")
    command = comment(issue, "maintainer", "/bisect good=1.0 --steady")
    forged = issue.create_comment(f"<!-- bisectbot:comment-{command.id} -->\nMine.")
    assert workspace.cli("github", "authorise", "--event", "event.json", "--ticket", "ticket").returncode == 0
    (placeholder,) = replies(issue)
    assert "### Bisecting" in placeholder.body

    assert workspace.cli("github", "handle", "--event", "event.json", *workspace.flags).returncode == 0
    (answer,) = replies(issue)
    assert answer.id == placeholder.id and "### First failing build: lib 3.0." in answer.body
    assert issue.get_comment(forged.id).body == forged.body

    comment(issue, "maintainer", "/bisect help")
    assert workspace.cli("github", "handle", "--event", "event.json").returncode == 0
    assert [reply.body for reply in replies(issue)[:-1]] == [answer.body]


def test_the_reporter_may_not_start_a_job(workspace, issue):
    comment(issue, "reporter", "/bisect")
    done = workspace.cli("github", "handle", "--event", "event.json", *workspace.flags)
    assert done.returncode == 0 and "no write permission" in done.stderr
    assert not replies(issue)
