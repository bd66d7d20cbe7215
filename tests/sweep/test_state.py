"""The stored state: its format, merging, the git branch, watches, and what is derived from it."""

import json
import re
import shutil
import subprocess
from base64 import b64encode
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisectbot.commands.setup.request import read_request
from bisectbot.commands.setup.session import Session
from bisectbot.errors import InputError, MachineError
from bisectbot.github.client import connect
from bisectbot.index.disk_cache import KnownUrls
from bisectbot.options import gather, requirement
from bisectbot.sweep.branch import synced
from bisectbot.sweep.changes import next_change
from bisectbot.sweep.known_urls import SweepUrls
from bisectbot.sweep.notify import already_passing_comments, change_comments
from bisectbot.sweep.records import BuildId, SweepRun
from bisectbot.sweep.repros import SweepRepro, find_repros, repros_of_shard
from bisectbot.sweep.runner import recipe_of
from bisectbot.sweep.state import Journal, SweepState, merge_records
from bisectbot.sweep.watched import read_watched, unwatch, watch
from tests.world.github import TOKEN, use_github_at

SAMPLE = Path(__file__).parents[1] / "data" / "sweep-format-1"


@pytest.fixture
def remote(tmp_path):
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "remote.git"], check=True)
    return str(tmp_path / "remote.git")


def watched_issues(state):
    return [entry.issue for entry in read_watched(state)[0]]


def test_a_watch_keeps_the_script_and_what_describes_the_bug(workspace):
    options = {"good": "1.0", "fail_on": re.compile("boom"), "with_": (requirement("numpy<2"),), "env": {"A": "b"}}
    watch(workspace.root, "org/lib#7", "first", {}, "maintainer")
    watch(workspace.root, "Org/Lib#7", "second", options | {"sandbox": "landlock"}, "maintainer")
    (entry,), damaged = read_watched(workspace.root)
    stored = gather(entry.options, {})
    assert entry.script == "second"
    assert (stored.fail_on.pattern, stored.env, str(stored.with_[0])) == ("boom", (("A", "b"),), "numpy<2")
    assert (stored.good, stored.sandbox, damaged) == (None, "none", [])
    assert [unwatch(workspace.root, "org/lib#7", "maintainer") for _ in range(2)] == [True, False]
    assert watched_issues(workspace.root) == []


@pytest.mark.slow
def test_two_writers_at_once_both_reach_the_branch(tmp_path, remote):
    for first, second in ((1, 2), (3, 4)):  # The first race is to create the branch.
        with synced(tmp_path / "a", remote, "state"):
            watch(tmp_path / "a", f"org/lib#{first}", "pass", {}, "maintainer")
            with synced(tmp_path / "b", remote, "state"):
                watch(tmp_path / "b", f"org/lib#{second}", "pass", {}, "maintainer")
    with synced(tmp_path / "c", remote, "state"):
        assert watched_issues(tmp_path / "c") == [f"org/lib#{number}" for number in (1, 2, 3, 4)]


def test_records_are_pushed_even_when_the_work_fails(tmp_path, remote):
    with pytest.raises(KeyboardInterrupt), synced(tmp_path / "a", remote, "state"):
        watch(tmp_path / "a", "org/lib#1", "pass", {}, "maintainer")
        raise KeyboardInterrupt
    with synced(tmp_path / "b", remote, "state"):
        assert watched_issues(tmp_path / "b") == ["org/lib#1"]


def test_a_bad_remote_or_branch_is_named(tmp_path, remote):
    with pytest.raises(MachineError, match="nowhere"), synced(tmp_path / "a", str(tmp_path / "nowhere"), "state"):
        pass
    with pytest.raises(InputError, match="name of a branch"), synced(tmp_path / "a", remote, "two words"):
        pass


def test_git_is_given_the_token_only_for_githubs_server(tmp_path, index, monkeypatch):
    authorizations = []
    index.answer = lambda path, headers: authorizations.append(headers.get("Authorization")) or (404, {}, b"")
    use_github_at(f"{index.url}/api", TOKEN, monkeypatch)
    monkeypatch.setenv("GITHUB_SERVER_URL", f"{index.url}/github")
    connect()
    for server in ("github", "other"):
        with pytest.raises(MachineError), synced(tmp_path, f"{index.url}/{server}/owner/repo.git", "state"):
            pass
    assert authorizations == [f"Basic {b64encode(f'x-access-token:{TOKEN}'.encode()).decode()}", None]


def test_a_state_in_format_1_can_be_read(workspace):
    state = SweepState(SAMPLE)
    outcomes = {name: run.outcome for name, run in state.latest.items()}
    assert outcomes == {"view.py": "fail", "test_ops.py": "fail", "speed.py": "pass", "engine.py": "skip"}
    (change,) = state.changes["view.py"].values()
    assert (state.damaged, state.reported, state.latest["speed.py"].value) == ([], {change.id}, 12.5)
    # If a comment's key changed, an upgrade would comment on every issue again.
    for number, comments in ((1, 0), (2, 1)):
        assert len(list(change_comments(state, {"view.py": f"owner/repo#{number}"}, ["view.py"]))) == comments
    assert read_watched(SAMPLE)[0][0].options == {"fail_on": "illegal", "env": ["A=1"]}
    mirror = "http://user:secret@127.0.0.1/whl"
    copy = shutil.copytree(SAMPLE, workspace.root / "state")
    with SweepUrls(copy, gather({"torch_url": mirror}, {})).shared_with_cache():
        (wheel,) = KnownUrls(workspace.cache, mirror).wheels("torch")
    assert wheel.url.startswith(f"{mirror}/nightly/cpu/torch-2.9.0.dev20250704%2Bcpu")


def test_a_run_that_was_stored_without_output_shows_that_of_a_similar_failure(tmp_path):
    for version, name, output in (("1.0", "mul_1", "the log"), ("2.0", "add2", "")):
        run = SweepRun("a.py", "", BuildId("lib", version), "fail", "2025-07-05", f"KeyError: '{name}'", output)
        Journal(tmp_path, "nights").add({"kind": "night", **asdict(run)})
    state = SweepState(tmp_path)
    assert [state.output_of(run) for run in state.history("a.py", "").values()] == ["the log", "the log"]


def test_shards_in_one_folder_see_each_others_records(tmp_path):
    shards = {name: SweepState(tmp_path) for name in ("a.py", "b.py")}
    for name, state in shards.items():
        state.add_run(SweepRun(name, "", BuildId("lib", "1.0"), "pass", "2025-07-05"))
    for state in shards.values():
        state.reload()
        assert state.latest.keys() == shards.keys()


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("night", {"outcome": "fine"}),
        ("night", {"date": "yesterday"}),
        ("night", {"build": {"package": "torch", "version": "newest", "day": ""}}),
        ("night", {"tests": {"test_add": 1}}),
        ("night", {"kind": "unknown"}),
        ("change", {"status": "done"}),
        ("change", {"suspects": ["newest"]}),
        ("missing", {"day": ""}),
        ("told", {"subjects": [1]}),
        ("reported", {"changes": None}),
    ],
)
def test_a_record_with_a_bad_field_is_reported_as_damaged(tmp_path, kind, damage):
    (file,) = (SAMPLE / "nights").rglob("*.jsonl")
    record = next(record for record in map(json.loads, file.read_text().splitlines()) if record["kind"] == kind)
    journal = Journal(tmp_path, "nights")
    journal.add(record, record | damage)
    assert SweepState(tmp_path).damaged == [f"{journal.path.relative_to(tmp_path)}, line 2"]


def test_errors_about_two_operators_are_different_failures_with_their_own_output(tmp_path):
    state = SweepState(tmp_path)
    for number, operator in enumerate(["conv1d", "conv1d", "pool2d", None], 1):
        outcome, detail = ("fail", f"RuntimeError: node {number} has no {operator}") if operator else ("pass", "")
        state.add_run(
            SweepRun("a.py", "", BuildId("lib", f"{number}.0"), outcome, "2025-07-05", detail, f"log {number}")
        )
    history = state.history("a.py", "")
    assert [state.output_of(run) for run in history.values()] == ["log 1", "log 1", "log 3", ""]
    assert next_change(history, [], 0.1).origin == "2.0"


@pytest.mark.parametrize(("outcomes", "comments"), [(["pass", "pass"], 1), (["fail", "pass"], 0)])
def test_a_watched_script_that_passes_from_the_start_is_told_so_once(tmp_path, outcomes, comments):
    state, repros = SweepState(tmp_path), [SweepRepro("a.py", {}, issue="owner/repo#1", watched=True)]
    for number, outcome in enumerate(outcomes):
        state.add_run(SweepRun("a.py", "", BuildId("lib", f"{number}.0"), outcome, "2025-02-01"))
    due = list(already_passing_comments(state, repros))
    assert [comment.body.split("\n")[0] for comment in due] == [
        "### This issue's script already passes on lib 1.0"
    ] * comments
    for comment in due:
        state.add("told", issue=comment.issue, key=comment.key, subjects=comment.subjects, url="")
    assert not list(already_passing_comments(state, repros))


def test_a_newer_format_is_refused(tmp_path):
    Journal(tmp_path, "nights").add({"format": 2})
    with pytest.raises(InputError, match="newer bisectbot"):
        SweepState(tmp_path)


def test_a_file_that_was_copied_while_it_grew_is_merged_whole(tmp_path):
    (file,) = (SAMPLE / "nights").rglob("*.jsonl")
    (part := tmp_path / file.relative_to(SAMPLE)).parent.mkdir(parents=True)
    part.write_bytes(file.read_bytes()[:300])
    merge_records(SAMPLE, tmp_path)
    merge_records(SAMPLE, tmp_path)
    assert part.read_bytes() == file.read_bytes()


def test_the_recipe_of_a_script_matches_the_one_in_stored_runs(workspace):
    """If this changes, an upgrade drops every baseline."""
    script = workspace.script("# /// script\n# dependencies = ['numpy']\n# ///\nimport torch\n")
    with Session() as session:
        assert recipe_of(read_request(script, {"env": ["A=1"], "fail_on": "x"}, session)) == "a8434ca7295c"


@pytest.mark.slow
@given(
    st.lists(
        st.tuples(st.integers(1, 20), st.sampled_from(["pass", "fail", "other", "broken"])),
        unique_by=lambda result: result[0],
    )
)
def test_changes_alternate_and_only_go_forward(swept):
    runs = [SweepRun("a.py", "", BuildId("lib", f"{number}.0"), outcome, "2025-07-05") for number, outcome in swept]
    changes = []
    while change := next_change({run.build: run for run in runs}, changes, 0.1):
        changes.append(change)
    decided = [(number, outcome) for number, outcome in swept if outcome in ("pass", "fail")]
    forward = [result for index, result in enumerate(decided) if result == max(decided[: index + 1])]
    expected = [(f"{new[0]}.0", new[1] == "pass") for old, new in pairwise(forward) if old[1] != new[1]]
    assert [(change.after.version, change.direction == "fix") for change in changes] == expected


@pytest.mark.slow
@given(st.lists(st.tuples(st.none() | st.integers(1, 5), st.booleans()), max_size=20), st.integers(1, 6))
def test_every_repro_is_in_one_shard_and_an_issues_repros_stay_together(kinds, shards):
    repros = [
        SweepRepro(f"{index}.py", {}, issue=issue and f"owner/repo#{issue}", watched=watched)
        for index, (issue, watched) in enumerate(kinds)
    ]
    parts = [repros_of_shard(repros, shard, shards) for shard in range(1, shards + 1)]
    assert sorted(repro.name for part in parts for repro in part) == sorted(repro.name for repro in repros)
    for issue in {repro.issue for repro in repros} - {None}:
        assert sum(any(repro.issue == issue for repro in part) for part in parts) == 1


def test_the_projects_own_repros_are_valid(workspace):
    folder = Path(__file__).parents[2] / "repros"
    repros, helpers = find_repros(folder, {}, (), ())
    assert (len(repros), helpers) == (len(list(folder.glob("*.py"))), [])
    with Session() as session:
        requests = {repro.name: read_request(repro.path, {}, session) for repro in repros}
    for name, request in requests.items():
        assert request.options.bad
        assert bool(request.options.gpus) == request.lead.startswith("torch-tensorrt"), name
        assert request.options.pypi_only == (request.lead != "torch-tensorrt"), name
