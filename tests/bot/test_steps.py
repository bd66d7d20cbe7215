"""Who may start a job, and how the report step treats a missing or damaged answer."""

import json
import math
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bisectbot.bot import steps
from bisectbot.bot.answer import Answer
from bisectbot.bot.artifacts import NothingToRun, Ticket, read_artifact, read_event, write_artifact
from bisectbot.bot.reply import render_answer
from bisectbot.errors import InputError, MachineError
from bisectbot.report.records import MetricChange
from bisectbot.report.result import Result
from tests.world.github import Fault, bug_report, comment_event, serve_github

github = pytest.fixture(serve_github)

DATA = Path(__file__).parents[1] / "data"
ISSUE = bug_report("import torch\nprint(torch.ones(1))")
EVENT, TICKET, ANSWER = Path("event.json"), Path("ticket.json"), Path("answer.json")


def authorise(comment="/bisect", issue=ISSUE, change=lambda _: None, **more):
    payload = comment_event(comment, issue, **more)
    change(payload)
    EVENT.write_text(json.dumps(payload))
    return steps.authorise(EVENT, TICKET)


def did_nothing(github):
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
def test_other_events_are_ignored_without_a_request(github, change):
    with pytest.raises(NothingToRun):
        authorise(change=change)
    assert not github.requests and not TICKET.exists()


@pytest.mark.parametrize("comment", ["/bisect", "/bisect help", "/bisect --nonsense"])
@pytest.mark.parametrize("permission", ["read", "triage", "none", None])
def test_a_member_without_write_permission_gets_no_reply(github, comment, permission):
    github.permissions["member"] = permission
    with pytest.raises(NothingToRun, match="no write permission"):
        authorise(comment, by="member")
    assert did_nothing(github)


@pytest.mark.parametrize("status", [200, 401, 403, 404, 500, None])
def test_any_error_in_the_permission_check_denies_the_command(github, monkeypatch, status):
    monkeypatch.setenv("BISECTBOT_GITHUB_WAIT", "0.1")
    github.faults.append(Fault("GET .*/permission", status, times=9))
    with pytest.raises(NothingToRun if status == 404 else MachineError):
        authorise()
    assert did_nothing(github)


@pytest.mark.parametrize("when", ["in the event", "since", "deleted"])
def test_a_locked_or_deleted_issue_starts_no_job(github, when):
    if when == "since":
        github.locked.add(1)
    elif when == "deleted":
        github.deleted.add(1)
    with pytest.raises(NothingToRun, match=r"locked|gone"):
        authorise(change=lambda event: event["issue"].update(locked=when == "in the event"))
    assert did_nothing(github)


def test_a_token_that_cannot_comment_starts_no_job(github):
    github.faults.append(Fault("POST", 403, "Resource not accessible by integration", times=9))
    with pytest.raises(MachineError, match="issues: write"):
        authorise()
    assert not TICKET.exists()


def test_the_ticket_holds_the_events_copy_of_the_issue_even_if_the_reaction_fails(github):
    github.issue_body = bug_report("import os\nos.remove('edited later')")
    github.faults.append(Fault("POST .*/reactions", 502, times=9))
    assert authorise() == 0
    assert read_artifact(TICKET, Ticket).issue_body == ISSUE


@pytest.mark.parametrize(
    ("comment", "issue", "expected"),
    [
        ("/bisect help", None, "`/bisect check`"),
        ("/bisect", None, "something is missing"),
        ("/bisect watch", "It is slow.", "something is missing"),
        ("/bisect --sandbox none", ISSUE, "may not set `--sandbox`"),
        (
            "/bisect",
            bug_report("# /// script\n# [tool.bisectbot]\n# allow-network = true\n# ///\nimport torch"),
            "may not",
        ),
        (
            "/bisect",
            bug_report('# /// script\n# [tool.bisectbot]\n# with = ["a @ file:///a"]\n# ///\nimport torch'),
            "URL",
        ),
    ],
)
def test_a_command_that_needs_no_job_is_answered_at_once(github, comment, issue, expected):
    with pytest.raises(NothingToRun):
        authorise(comment, issue)
    (body,) = github.bodies()
    assert expected in body and not TICKET.exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, "Cannot read"),
        ("{", "not JSON"),
        ("[]", "shape"),
        ('{"action": "created", "comment": {"user": {"id": 1}}, "issue": {"number": 1}}', "lacks the field 'login'"),
    ],
)
def test_a_malformed_event_gets_a_specific_error(github, text, expected):
    if text:
        EVENT.write_text(text)
    with pytest.raises(InputError, match=expected):
        read_event(EVENT)


@pytest.mark.slow
def test_exit_statuses(github, workspace, monkeypatch):
    assert workspace.cli("github", "handle").returncode == 2
    EVENT.write_text(json.dumps(comment_event("/bisect", ISSUE, by="stranger")))
    assert workspace.cli("github", "handle", "--event", EVENT).returncode == 0
    monkeypatch.setenv("GITHUB_TOKEN", "an_expired_token")
    done = workspace.cli("github", "handle", "--event", EVENT)
    assert done.returncode == 3 and "has expired" in done.stderr and "an_expired_token" not in done.stderr


@pytest.mark.parametrize(
    ("answer_text", "job_result", "expected"),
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
def test_the_report_says_what_happened_to_a_job_that_left_no_answer(github, answer_text, job_result, expected):
    authorise()
    if answer_text:
        ANSWER.write_text(answer_text)
    assert steps.report(EVENT, ANSWER, job_result) == 0
    (body,) = github.bodies()
    assert expected in body


def test_the_report_does_not_reply_to_an_unauthorised_commenter(github):
    EVENT.write_text(json.dumps(comment_event("/bisect", ISSUE, by="stranger")))
    with pytest.raises(NothingToRun):
        steps.report(EVENT, ANSWER, "skipped")
    assert did_nothing(github)


def test_every_text_in_an_answer_is_escaped(github):
    authorise()
    text = "@everyone <img src=x> [click](x)"
    write_artifact(ANSWER, Answer("comment-77", "answered", text, (text,), text, script="", origin=text))
    steps.report(EVENT, ANSWER, "success")
    (body,) = github.bodies()
    assert body.count(r"@&#8288;everyone \<img src=x\> \[click\](x)") == body.count("everyone") == 4


def test_released_files_still_open():
    ticket = read_artifact(DATA / "ticket-format-1.json", Ticket)
    assert (ticket.issue, ticket.comment_body) == ("owner/repo#1", "/bisect --good 1.0")
    answer = steps.read_answer_file(DATA / "answer-format-1.json", ticket)
    assert render_answer(answer).startswith("### First failing build: lib 3.0.")


def test_released_files_lose_no_field_when_read():
    def assert_contains(read, stored):
        if isinstance(stored, dict):
            for name in stored:
                assert_contains(read[name], stored[name])
        elif isinstance(stored, list):
            for pair in zip(read, stored, strict=True):
                assert_contains(*pair)
        else:
            assert read == stored

    for artifact_type, kind in ((Ticket, "ticket"), (Answer, "answer")):
        path = DATA / f"{kind}-format-1.json"
        read = {"format": 1, "kind": kind, **asdict(read_artifact(path, artifact_type))}
        assert_contains(read, json.loads(path.read_text()))


def test_an_answer_keeps_infinity_and_half_a_surrogate_pair(tmp_path):
    result = Result("found", "regression", "lib", "caf\udce9", metric=MetricChange(0.0, 1.0, math.inf, None))
    answer = Answer("comment-77", "answered", result.summary, result=result)
    write_artifact(tmp_path / "answer.json", answer)
    assert read_artifact(tmp_path / "answer.json", Answer) == answer


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"format": 1', '"format": 2', "has another format"),
        ('"kind": "answer"', '"kind": "ticket"', "is damaged"),
        ('"key": "comment-77",', "", "is damaged"),
        ('"ending": "answered"', '"ending": "other"', "is damaged"),
        ('"notes": []', '"notes": "text"', "is damaged"),
        ('"notes": []', '"notes": ' + "[" * 5000 + "]" * 5000, "is damaged"),
        ('"confidence": 0.9963', '"confidence": NaN', "is damaged"),
        ('"confidence": 0.9963', '"confidence": "1"', "is damaged"),
        ('"confidence": 0.9963', '"confidence": true', "is damaged"),
        ('"confidence": 0.9963', f'"confidence": {10**400}', "is damaged"),
    ],
    ids=lambda text: text[:24],
)
def test_a_malformed_answer_is_refused(tmp_path, old, new, expected):
    path = tmp_path / "answer.json"
    path.write_text((DATA / "answer-format-1.json").read_text().replace(old, new))
    with pytest.raises(InputError, match=expected):
        read_artifact(path, Answer)


_VALUES = st.sampled_from([None, True, -1, 1e308, float("inf"), 10**400, "", "\ud800", "fail", [], [[]], [""], {}])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
@pytest.mark.slow
def test_no_tampering_with_an_answer_crashes_the_report(workspace, data):
    record = json.loads((DATA / "answer-format-1.json").read_text())
    parent = record["result"] if data.draw(st.integers(0, 4)) else record
    while True:
        name = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if not parent[name] or not isinstance(parent[name], dict | list) or not data.draw(st.integers(0, 3)):
            break
        parent = parent[name]
    parent[name] = data.draw(_VALUES)
    ANSWER.write_text(json.dumps(record))
    answer = steps.read_answer_file(ANSWER, read_artifact(DATA / "ticket-format-1.json", Ticket))
    assert answer is None or render_answer(answer).startswith("### ")
