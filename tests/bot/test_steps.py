"""Who may start a job, and what the report makes of whatever the job left."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bisectbot.bot import steps
from bisectbot.bot.answer import Answer
from bisectbot.bot.artifacts import read_artifact, write_artifact
from bisectbot.bot.event import Ignored, Ticket, read_event
from bisectbot.bot.reply import left_by_the_job
from bisectbot.errors import InputError, MachineError
from tests.world.github import Fault, event, report, serving

github = pytest.fixture(serving)

DATA = Path(__file__).parents[1] / "data"
ISSUE = report("import torch\nprint(torch.ones(1))")
EVENT, TICKET, ANSWER = Path("event.json"), Path("ticket.json"), Path("answer.json")


def authorise(comment="/bisect", issue=ISSUE, change=lambda _: None, **more):
    change(payload := event(comment, issue, **more))
    EVENT.write_text(json.dumps(payload))
    return steps.authorise(EVENT, {}, TICKET)


def silent(github):
    return not TICKET.exists() and all(request.startswith("GET") for request in github.requests)


@pytest.mark.parametrize(
    "change",
    [
        lambda event: event.update(action="edited"),
        lambda event: event.pop("comment"),
        lambda event: event["issue"].update(pull_request={}),
        lambda event: event["comment"].update(user=None),
        lambda event: event["comment"]["user"].update(type="Bot"),
        lambda event: event["comment"].update(body=None),
        lambda event: event["comment"].update(body="> /bisect\n\nThanks!"),
        lambda event: event["comment"].update(body="<!-- bisectbot:comment-1 -->\n\n/bisect"),
    ],
)
def test_other_events_cost_no_request(github, change):
    with pytest.raises(Ignored):
        authorise(change=change)
    assert not github.requests and not TICKET.exists()


@pytest.mark.parametrize("comment", ["/bisect", "/bisect help", "/bisect --nonsense"])
@pytest.mark.parametrize("permission", ["read", "triage", "none", None])
def test_a_member_without_write_permission_gets_silence(github, comment, permission):
    github.permissions["member"] = permission
    with pytest.raises(Ignored, match="no write permission"):
        authorise(comment, by="member")
    assert silent(github)


@pytest.mark.parametrize("status", [200, 401, 403, 404, 500, None])
def test_any_error_denies(github, monkeypatch, status):
    monkeypatch.setenv("BISECTBOT_GITHUB_WAIT", "0.1")
    github.faults.append(Fault("GET .*/permission", status, times=9))
    with pytest.raises(Ignored if status == 404 else MachineError):
        authorise()
    assert silent(github)


@pytest.mark.parametrize("when", ["in the event", "since", "deleted"])
def test_an_issue_that_takes_no_comment_starts_no_job(github, when):
    {"since": github.locked, "deleted": github.deleted}.get(when, set()).add(1)
    with pytest.raises(Ignored, match=r"locked|gone"):
        authorise(change=lambda event: event["issue"].update(locked=when == "in the event"))
    assert silent(github)


def test_a_token_that_cannot_comment_starts_no_job(github):
    github.faults.append(Fault("POST", 403, "Resource not accessible by integration", times=9))
    with pytest.raises(MachineError, match="issues: write"):
        authorise()
    assert not TICKET.exists()


def test_the_ticket_holds_the_events_copy_of_the_issue_even_if_the_reaction_fails(github):
    github.issue_body = report("import os\nos.remove('edited later')")
    github.faults.append(Fault("POST .*/reactions", 502, times=9))
    assert authorise() == 0
    assert read_artifact(TICKET, Ticket).issue_body == ISSUE


@pytest.mark.parametrize(
    ("comment", "issue", "said"),
    [
        ("/bisect help", None, "`/bisect check`"),
        ("/bisect", None, "something is missing"),
        ("/bisect watch", "It is slow.", "something is missing"),
        ("/bisect --sandbox none", ISSUE, "may not set `--sandbox`"),
        ("/bisect", report("# /// script\n# [tool.bisectbot]\n# allow-network = true\n# ///\nimport torch"), "may not"),
        ("/bisect", report('# /// script\n# [tool.bisectbot]\n# with = ["a @ file:///a"]\n# ///\nimport torch'), "URL"),
    ],
)
def test_what_needs_no_runner_is_answered_at_once(github, comment, issue, said):
    with pytest.raises(Ignored):
        authorise(comment, issue)
    (body,) = github.bodies()
    assert said in body and not TICKET.exists()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "Cannot read"),
        ("{", "not JSON"),
        ("[]", "shape"),
        ('{"action": "created", "comment": {"user": {"id": 1}}, "issue": {"number": 1}}', "lacks the field 'login'"),
    ],
)
def test_a_bad_event_is_named(github, text, said):
    if text:
        EVENT.write_text(text)
    with pytest.raises(InputError, match=said):
        read_event(EVENT)


def test_exit_statuses(github, workspace, monkeypatch):
    assert workspace.cli("github", "handle").returncode == 2
    EVENT.write_text(json.dumps(event("/bisect", ISSUE, by="stranger")))
    assert workspace.cli("github", "handle", "--event", EVENT).returncode == 0
    monkeypatch.setenv("GITHUB_TOKEN", "an_expired_token")
    done = workspace.cli("github", "handle", "--event", EVENT)
    assert done.returncode == 3 and "has expired" in done.stderr and "an_expired_token" not in done.stderr


@pytest.mark.parametrize(
    ("left", "job", "said"),
    [
        (None, "cancelled", "was cancelled, or ran out of time"),
        (None, "failure", "failed before it had one"),
        ('{"format": 1, "kind": "ans', "failure", "failed before it had one"),
        ('{"format": 2, "kind": "answer"}', "success", "left none that can be read"),
        (
            '{"format": 1, "kind": "answer", "key": "comment-5", "ending": "answered", "headline": "Old"}',
            None,
            "left none",
        ),
    ],
)
def test_the_report_says_what_happened_to_a_job_that_left_no_answer(github, left, job, said):
    authorise()
    if left:
        ANSWER.write_text(left)
    assert steps.report(EVENT, ANSWER, job) == 0
    (body,) = github.bodies()
    assert said in body


def test_the_report_alone_tells_a_stranger_nothing(github):
    EVENT.write_text(json.dumps(event("/bisect", ISSUE, by="stranger")))
    with pytest.raises(Ignored):
        steps.report(EVENT, ANSWER, "skipped")
    assert silent(github)


def test_an_answer_is_data(github):
    authorise()
    text = "@everyone <img src=x> [click](x)"
    write_artifact(ANSWER, Answer("comment-77", "answered", text, (text,), text, script="", origin=text))
    steps.report(EVENT, ANSWER, "success")
    (body,) = github.bodies()
    assert body.count(r"@&#8288;everyone \<img src=x\> \[click\](x)") == body.count("everyone") == 4


def test_released_files_still_open():
    ticket = read_artifact(DATA / "ticket-format-1.json", Ticket)
    assert (ticket.issue, ticket.comment_body) == ("owner/repo#1", "/bisect --good 1.0")
    assert left_by_the_job(DATA / "answer-format-1.json", ticket).startswith("### First failing build: lib 3.0.")


_VALUES = st.sampled_from([None, True, -1, 1e308, float("inf"), 10**400, "", "\ud800", "fail", [], [[]], [""], {}])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_change_to_an_answer_stops_the_report(workspace, data):
    record = json.loads((DATA / "answer-format-1.json").read_text())
    place = record["result"] if data.draw(st.integers(0, 4)) else record
    while True:
        name = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not place[name] or not isinstance(place[name], dict | list) or not data.draw(st.integers(0, 3)):
            break
        place = place[name]
    place[name] = data.draw(_VALUES)
    ANSWER.write_text(json.dumps(record))
    body = left_by_the_job(ANSWER, read_artifact(DATA / "ticket-format-1.json", Ticket))
    assert body is None or body.startswith("### ")
