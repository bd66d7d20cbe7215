"""A search by date moves everything that the repro installs."""

import json
import math
import sys
from datetime import UTC, date, datetime, timedelta

import pytest

import bisectbot
from tests.world.wheels import module


def release(name, version, day, code="", hour=12, **more):
    return module(name, version, code, uploaded=f"2025-{day}T{hour:02}:00:00.250Z", **more)


def dep(version, day, broken=False, **more):
    return release("dep", version, day, f"BROKEN = {broken}", **more)


@pytest.fixture
def search(workspace, index):
    index.add("/simple", release("app", "1.0", "01-01", "import dep", requires=["dep"]))

    def by_date(code="import app\nassert not app.dep.BROKEN", good="2025-02-01", bad="2025-06-01", **options):
        options = {"by_date": True, "steady": True, "python": sys.executable, **index.options, **options}
        return bisectbot.bisect(code and workspace.script(code), good, bad, pypi_only=True, **options)

    return by_date


def test_an_indirect_dependency_is_named_with_its_release(search, index, workspace):
    index.add("/simple", dep("1.0", "01-01"), dep("1.1", "03-01"), dep("1.2", "04-01", True), dep("2", "05-01", True))
    result = search(steady=False)
    assert result.summary.startswith("First failing version: dep 1.2, published on 2025-04-01. Version 1.1 passes.")
    assert (result.status, result.blame, result.suspects, result.pin) == ("found", ("dep",), ("1.2",), "dep==1.1")
    assert result.pin_command == "pip install dep==1.1"
    words = result.venv_command.split()[1:]
    assert workspace.cli(*words).returncode == 0
    assert list(workspace.root.glob("debug-venv/lib/*/site-packages/dep-1.2.dist-info"))


@pytest.mark.parametrize("other_hour", [12, 15])
def test_two_releases_on_one_day_are_told_apart(search, index, other_hour):
    index.add("/simple", dep("1.0", "01-01"), dep("1.1", "03-01", hour=10), dep("1.2", "03-01", True))
    index.add("/simple", release("other", "1.0", "01-01"), release("other", "2.0", "03-01", hour=other_hour))
    result = search("import other, app\nassert not app.dep.BROKEN")
    assert (result.package, result.before.version, result.after.version) == ("dep", "1.1", "1.2")


def test_a_yanked_release_is_mentioned_and_never_installed(search, index):
    index.add("/simple", dep("1.0", "01-01"), dep("1.1", "03-01", True, yanked=True), dep("1.2", "04-01", True))
    result = search()
    assert (result.status, result.suspects) == ("found", ("1.2",))
    assert any("Yanked" in note and "dep==1.1" in note for note in result.notes)


def test_dates_on_which_nothing_resolves(search, index):
    index.add("/simple", dep("1.0", "01-01"), dep("2.0", "04-01", True))
    result = search(good="2024-12-01")
    assert result.summary == "No answer: the good point, the environment of 2024-12-01, cannot be tested."
    assert "No solution" in result.notes[0] or "no version" in result.notes[0]


def test_a_mirror_without_upload_times_is_refused(search, index):
    index.add("/simple", module("dep", "1.0", "BROKEN = False"))
    with pytest.raises(bisectbot.InputError, match="needs upload times, and the index gives none for dep"):
        search()


def test_a_held_package_stays_though_it_is_newer_and_its_dependencies_move(search, index):
    index.add("/simple", release("app", "2.0", "03-01", "import dep", requires=["dep", "new"]))
    index.add("/simple", release("app", "3.0", "03-20"), release("new", "1.0", "03-01"))
    index.add("/simple", dep("1.0", "01-01"), dep("2.0", "04-01", True))
    result = search(with_=["app==2.0"])
    assert (result.blame, result.before.packages["app"], result.after.packages["app"]) == (("dep",), "2.0", "2.0")


@pytest.mark.parametrize("lead_moves", [False, True])
def test_it_is_tried_when_a_search_between_dates_finds_nothing(search, index, lead_moves):
    index.add("/simple", dep("1.0", "01-01"), dep("2.0", "04-01", True))
    if lead_moves:
        index.add("/simple", release("app", "1.1", "03-01", "import dep", requires=["dep"]))
    result = search(by_date=None, package="app")
    assert (result.blame, result.by_date) == (("dep",), True)
    assert "as with --by-date" in result.notes[-1]


@pytest.mark.parametrize("requirement", ["dep==1.*", "dep==0.1; python_version < '3'"])
def test_a_requirement_that_pins_nothing_still_moves(search, index, requirement):
    index.add("/simple", dep("1.0", "01-01"), dep("1.1", "04-01", True))
    assert search(with_=[requirement]).suspects == ("1.1",)


def test_the_release_that_let_an_older_culprit_in_is_named_too(search, index):
    index.add("/simple", dep("1.0", "01-01"), dep("2.0", "01-05", True), dep("3.0", "01-06", True))
    for version, day, needs in (("2.0", "01-10", "dep<2"), ("3.0", "04-01", "dep")):
        index.add("/simple", release("app", version, day, "import dep", requires=[needs]))
    summary = search().summary
    assert "dep 2.0, published on 2025-01-05" in summary
    assert "It came into the environment on 2025-04-01, with app 3.0." in summary


def test_an_import_that_a_requirement_stops_bringing_is_the_bug(search, index):
    index.add("/simple", dep("1.0", "01-01"), release("app", "2.0", "04-01"))
    result = search("import app, dep", with_=["app"])
    assert result.summary.startswith("The change came with app 2.0 and the removal of dep")


def test_a_fix_is_found_too(search, index):
    index.add("/simple", dep("1.0", "01-01", True), dep("1.1", "03-01", True), dep("2.0", "04-01"), dep("3", "05-01"))
    assert search(good="2025-06-01", bad="2025-02-01").summary.startswith("Fixed in dep 2.0, published on 2025-04-01.")


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '[project]\nname = "own"\ndependencies = ["App"]\n[dependency-groups]\ntest = ["dep<3"]'},
        {"requirements.txt": "\ufeff-e .\r\napp \\\r\n  --hash=sha256:00  # why\r\n-c c.txt", "c.txt": "dep<3\nabsent"},
    ],
)
def test_a_command_in_a_project_gets_the_project_s_requirements(search, index, workspace, files):
    index.add("/simple", dep("1.0", "01-01"), dep("2.0", "04-01", True), dep("3.0", "05-01"))
    (folder := workspace.root / "own").mkdir()
    (folder / "src").mkdir()
    for name, text in {**files, "src/own.py": "dep = __import__('app').dep"}.items():
        (folder / name).write_text(text)
    result = search(None, cmd="python -c 'import own; assert not own.dep.BROKEN'", dir=folder)
    assert (result.blame, result.suspects) == (("dep",), ("2.0",))


def test_commits_go_on_from_the_release(search, index, project):
    project.now = datetime(2025, 1, 20, tzinfo=UTC)
    project.release("1.0")
    culprit = project.commit("Double it", {"src/lib/core.py": "def scale():\n    return 2\n"})
    project.now += timedelta(days=60)
    project.release("2.0")
    index.add("/simple", release("user", "1.0", "01-01", "import lib.core", requires=["lib"]))
    result = search("import user\nassert user.lib.core.scale() == 1", commits=True, repo=[f"lib={project.root}"])
    assert [commit.sha for commit in result.commits] == [culprit]


def test_a_year_of_many_packages_takes_few_resolutions(search, index, workspace):
    names, first = [f"p{number}" for number in range(10)], date(2025, 1, 2)
    index.add("/simple", release("big", "1.0", "01-01", requires=names))
    for number, name in enumerate(names):
        days = (f"{first + timedelta(number + 120 * later):%m-%d}" for later in range(3))
        index.add("/simple", *(release(name, f"{n}.0", day) for n, day in enumerate(["01-01", *days])))
    result = search("import big\nassert __import__('p7').__version__ < '2'", "2025-01-01", "2025-12-31")
    assert (result.blame, result.suspects, len(result.timeline)) == (("p7",), ("2.0",), 31)
    resolutions = [json.loads(file.read_text()) for file in workspace.cache.glob("resol*/*.json")]
    assert len(result.runs) <= len(resolutions) <= math.ceil(math.log2(30)) + 2
