"""Release candidates, source versions and commit hashes as points."""

import sys
from datetime import date, timedelta

import pytest

import bisectbot
from bisectbot.builds.points import parse_point
from bisectbot.commands.builds import list_builds
from bisectbot.commands.check import run_check
from bisectbot.commands.setup.plan import Plan
from bisectbot.commands.setup.request import read_request
from bisectbot.commands.setup.session import Session
from tests.world.project import Project
from tests.world.pytorch import nightly, publish_candidates
from tests.world.wheels import module

SHA = "b465a5843b92f33fe3e89ff7ee91c6833df6aec0"


@pytest.mark.parametrize(
    ("text", "commit", "month", "approximate"),
    [
        ("2.5.0a0+b465a5843b.nv24.9", "b465a5843b", date(2024, 9, 1), True),
        ("2.5.0a0+872d972e41.nv24.08.17622132", "872d972e41", date(2024, 8, 1), True),
        ("2.0.0+nv23.05", None, date(2023, 5, 1), True),
        ("2.3.0a0+git4aa1f99", "4aa1f99", None, True),
        ("2.1.0a0+0123456", "0123456", None, True),
        ("0.7.0+gitabc1234", "abc1234", None, True),
        ("2.4.0.dev0+4dc9acfc9", "4dc9acfc9", None, True),
        ("0.3.1.dev12+gabc1234.d20250101", "abc1234", None, True),
        ("2.6.0a0", None, None, True),
        ("2.6.0+gitUnknown", None, None, True),
        (SHA.upper(), SHA, None, True),
        ("1234e56", "1234e56", None, True),
        ("1234a56", "1234a56", None, True),
        ("12345678", "12345678", None, True),
        ("20250706", None, None, False),
        ("2.7.0+cu128", None, None, False),
        ("2.7.0+20250101", None, None, False),
        ("0.7.0.dev20241105+gitabc1234", None, None, False),
        ("1.0rc1", None, None, False),
        ("RC", None, None, False),
    ],
)
def test_a_point_is_parsed_into_its_commit_and_ngc_month(text, commit, month, approximate):
    point = parse_point(text)
    assert (point.commit, point.month, point.approximate) == (commit, month, approximate)


@pytest.mark.parametrize(
    ("text", "message"), [("20250230", "not a date"), ("abc123", "Unknown"), (SHA + "0", "Unknown")]
)
def test_an_invalid_point_is_refused(text, message):
    with pytest.raises(bisectbot.InputError, match=message):
        parse_point(text)


@pytest.fixture
def make_plan(workspace, index):
    with Session() as session:

        def make(package="torch-tensorrt", **options):
            request = read_request(None, {"package": package, **index.options, **options}, session)
            return Plan(request, lambda _: None, session)

        yield make


def ends(plan):
    return [str(plan.builds[end].version) for end in plan.points.ends()]


def nearest(plan, text):
    return str(plan.builds[plan.points.at(parse_point(text), earlier=True)].version)


@pytest.mark.slow
def test_rc_is_paired_from_the_test_channel_which_is_read_for_no_other_point(workspace, pytorch_index):
    publish_candidates(pytorch_index)
    script = workspace.script("import torch_tensorrt, torchvision")
    options = {"good": "2025-10-30", **pytorch_index.options}
    assert list_builds(script, options, lambda _: None).builds[-1].version == nightly("2025-10-31", "cu130")
    assert not [path for path in pytorch_index.requests if "/test/" in path]

    listing = list_builds(script, options | {"bad": "rc"}, lambda _: None)
    assert [build.version for build in listing.builds[-2:]] == [nightly("2025-10-31", "cu130"), "2.10.0+cu130"]
    packages = listing.builds[-1].packages
    assert (packages["torch"], packages["torchvision"]) == ("2.10.0+cu130", "0.25.0+cu130")
    assert "test channel" in listing.notes[0]


def test_rc_is_placed_at_its_branch_cut_and_is_distinct_from_the_release_with_its_version(pytorch_index, make_plan):
    publish_candidates(pytorch_index, "2.9.0", "2025-10-01T10:00:00Z")
    plan = make_plan(good="2.9.0", bad="rc")
    release, candidate = plan.points.ends()
    assert (plan.builds[candidate - 1].day, release) == (date(2025, 9, 9), candidate + 1)
    pairer = plan.pairer([release, candidate], [release, candidate], [])
    pairings = [next(pairer.pairings(plan.builds[end])) for end in (release, candidate)]
    assert ["/test/" in pairing.lead.url for pairing in pairings] == [False, True]
    assert "/test/" not in pairings[1].wheel("torch").url  # That torch has shipped.
    assert "has been released since" in plan.notes[0]
    assert not any(build.candidate for build in make_plan().builds)


@pytest.mark.slow
@pytest.mark.parametrize("dated", [True, False])
def test_a_candidate_that_is_uploaded_again_is_run_again(workspace, pytorch_index, dated):
    script = workspace.script("import torch_tensorrt, triton\nassert torch_tensorrt.CANDIDATE and torch_tensorrt.FIXED")

    def check(uploaded, code):
        publish_candidates(pytorch_index, uploaded=uploaded if dated else None, code=code)
        options = {"steady": True, "python": sys.executable, **pytorch_index.options}
        return run_check(script, ["rc"], options, lambda _: None).points[0]

    assert check("2025-11-05T10:00:00Z", "FIXED = False").outcome == "fail"
    again = check("2025-11-06T10:00:00Z", "FIXED = True")
    assert (again.outcome, again.packages["triton"]) == ("pass", "3.6.0")


def test_adding_rc_does_not_move_the_other_points_of_a_check(pytorch_index, make_plan):
    publish_candidates(pytorch_index, "2.9.1")
    plan = make_plan()
    chosen = [plan.points.at(parse_point(text), earlier=True) for text in ("nightly", "rc", "nightly", "latest")]
    assert [str(plan.builds[index].version) for index in chosen] == [
        nightly("2025-10-31"),
        "2.9.1",
        nightly("2025-10-31"),
        "2.9.0",
    ]


def test_rc_is_an_error_if_no_candidate_is_available(pytorch_index, make_plan):
    publish_candidates(pytorch_index, "2.8.0")
    with pytest.raises(bisectbot.InputError, match=r"no release candidate in PyTorch's test channel .* 2\.9\.0"):
        make_plan(good="2.7.0", bad="rc").points.ends()
    with pytest.raises(bisectbot.InputError, match="--pypi-only forbids"):
        make_plan(good="2.7.0", bad="rc", pypi_only=True).points.ends()


def test_a_pre_release_is_the_rc_of_a_project_on_pypi(index, make_plan):
    index.add("/simple", *(module("lib", version) for version in ("1.0rc1", "1.0", "2.0rc1", "2.0rc2", "2.1a1")))
    index.add("/simple", *(module("old", version) for version in ("1.0rc1", "1.0", "2.0")))
    assert ends(make_plan("lib", good="1.0", bad="rc")) == ["1.0", "2.0rc2"]
    with pytest.raises(bisectbot.InputError, match="no release candidate"):
        make_plan("old", good="1.0", bad="rc").points.ends()


def test_without_a_history_a_source_version_widens_the_range(pytorch_index, make_plan):
    for good, bad, expected in [
        ("2.8.0a0+git4aa1f99", "nightly", ["2.7.0", nightly("2025-10-31")]),
        ("2.6.0", "2.7.0.dev0+4dc9acfc9", ["2.6.0", "2.7.0"]),
        ("2.6.0", "2.7.0+gitabc1234", ["2.6.0", "2.7.0"]),
        ("2.8.0", "2.9.0a0+git4aa1f99", ["2.8.0", nightly("2025-09-22")]),
        ("2.9.0", "2.10.0a0", ["2.9.0", nightly("2025-10-31")]),
        ("2.9.0", "2.8.0a0+git4aa1f99", ["2.9.0", "2.7.0"]),  # A fix: now the bad end moves back.
        ("2.7.0", "2.9.0a0+b465a5843b.nv25.07", ["2.7.0", nightly("2025-07-31")]),
        ("2.9.0a0+b465a5843b.nv25.10", "nightly", [nightly("2025-07-03"), nightly("2025-10-31")]),
        ("2.9.0a0+b465a5843b.nv25.09", "2.9.0a0+872d972e41.nv25.08", [nightly("2025-09-22"), "2.8.0"]),
    ]:
        plan = make_plan(good=good, bad=bad)
        assert ends(plan) == expected, (good, bad)
        assert all("is approximate" in note and ("NGC month" in note) == ("nv25" in note) for note in plan.notes)
        assert plan.notes
    assert nearest(make_plan(), "2.8.0a0+git4aa1f99") == "2.8.0"
    assert nearest(make_plan(), "2.9.0a0+b465a5843b.nv25.09") == nightly("2025-08-02")


def test_the_error_for_source_that_cannot_be_placed_suggests_a_remedy(workspace, pytorch_index, make_plan):
    with pytest.raises(bisectbot.InputError, match="add --commits or --repo torch-tensorrt="):
        make_plan(good=SHA).points.ends()
    with pytest.raises(bisectbot.InputError, match="another package's version"):
        make_plan(good="0.7.0+gitabc1234").points.ends()
    assert not (workspace.cache / "git").exists()


def test_a_point_is_exact_if_a_build_has_its_version_or_hash(index, make_plan):
    index.add("/simple", *(module("lib", version) for version in ("1.0", "1.1a0", "1.2+git0123abc", "1234a56")))
    plan = make_plan("lib")
    points = ("1.1a0", "1.2+git0123abc", "0123abcdef", "1234a56")
    assert [nearest(plan, text) for text in points] == ["1.1a0", "1.2", "1.2", "1234a56"]
    assert not plan.notes


@pytest.mark.slow
def test_a_commit_lies_between_the_nightlies_of_the_nightly_branch(workspace, index, make_plan):
    project, early, tips, copies = Project(workspace.root / "lib", index), {}, {}, {}
    project.git("branch", "nightly")
    for day in range(1, 6):
        early[day] = project.commit("Early", {"src/lib/other.py": f"A = {day}"})
        tips[day] = project.commit("Late", {"src/lib/other.py": f"B = {day}"})
        subject = f"2025-03-0{day} nightly release ({tips[day]})"
        copies[day] = project.git("commit-tree", "-p", "nightly", "-m", subject, "HEAD^{tree}")
        project.git("branch", "-f", "nightly", copies[day])
        project.release(f"1.0.dev2025030{day}", tag=False)
    unbuilt = project.commit("After the last nightly", {"src/lib/other.py": ""})

    def days(good, bad):
        plan = make_plan("lib", good=good, bad=bad, repo=[f"lib={project.root}"])
        return [int(version[-1]) for version in ends(plan)], " ".join(plan.notes)

    assert days(early[3][:7], f"1.0a0+git{early[4][:7]}")[0] == [2, 4]
    assert days(early[4], early[3])[0] == [4, 2]
    assert days(tips[2], copies[4])[0] == [2, 4]
    assert days("1.0.dev20250303", early[3])[0] == [3, 2]
    found, notes = days(tips[2], unbuilt)
    assert (found, "though it may be older" in notes) == ([2, 5], True)
    found, notes = days("1.0a0+gitfffffff", "2025-03-04")
    assert (found, "no single commit fffffff" in notes) == ([1, 4], True)
    with pytest.raises(bisectbot.InputError, match="no single commit fffffff"):
        days("fffffff", "nightly")


@pytest.mark.slow
def test_a_commit_lies_between_the_releases_that_lack_it_and_have_it(workspace, index, make_plan):
    project = Project(workspace.root / "lib", index)
    project.release("1.0")
    project.now += timedelta(days=5)
    project.git("branch", "release")
    after_the_cut = project.commit("On main", {"src/lib/other.py": "A = 1"})
    project.now += timedelta(days=5)
    project.git("checkout", "-q", "release")
    picked = project.commit("On the branch", {"src/lib/core.py": "B = 1"})
    tagged = project.commit("Set the version", {"version.txt": "2.0"})
    project.release("2.0")
    project.git("checkout", "-q", "main")
    project.busywork(1)
    project.release("3.0")
    repo = [f"lib={project.root}"]
    assert ends(make_plan("lib", good="1.0", bad=after_the_cut, repo=repo)) == ["1.0", "3.0"]
    assert ends(make_plan("lib", good=after_the_cut, bad="3.0", repo=repo)) == ["1.0", "3.0"]
    assert ends(make_plan("lib", good="1.0", bad=picked, repo=repo)) == ["1.0", "2.0"]
    assert ends(make_plan("lib", good=tagged, bad="3.0", repo=repo)) == ["2.0", "3.0"]


@pytest.mark.slow
def test_the_report_says_that_a_point_is_approximate(workspace):
    workspace.releases("", "", "")
    result = workspace.bisect("import lib\nassert lib.N < 2", "2.0a0+gitabc1234", steady=True)
    assert (result.before.version, result.after.version) == ("1.0", "2.0")
    assert "`2.0a0+gitabc1234` is approximate" in result.to_text()


@pytest.mark.slow
def test_a_change_between_a_candidate_and_its_release_is_blamed_on_the_lead(workspace, pytorch_index):
    publish_candidates(pytorch_index, "2.9.0", "2025-10-01T10:00:00Z")
    script = workspace.script("import torch_tensorrt\nassert not hasattr(torch_tensorrt, 'CANDIDATE')")
    result = bisectbot.bisect(script, "2.9.0", "rc", steady=True, python=sys.executable, **pytorch_index.options)
    assert "2.9.0+cu130 (candidate)" in result.summary
    assert result.blame == ("torch-tensorrt",)
