"""Working ahead of the search: several builds at once, downloads during a run, and identical builds."""

import math
import subprocess
from itertools import combinations, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.search.test_search import History
from tests.world.rounds import WideRounds
from tests.world.wheels import Dist

H100 = "NVIDIA H100, 580.65.06, 9.0"


class Hints(WideRounds):
    def __init__(self, history, width=1, cached=(), identical_builds=(), costly=()):
        super().__init__(history, width)
        self.cached, self.same, self.costly, self.requests = cached, identical_builds, costly, []

    def prefetch(self, candidates):
        self.requests.append(candidates)

    def first_cached(self, candidates):
        return next((index for index in candidates if index in self.cached), None)

    def cheap(self, candidates):
        return [index for index in candidates if index not in self.costly]

    def identical_builds(self, candidates):
        return [index for index in candidates[1:] if index in self.same]

    def search(self, steady=True):
        search = self.tester.new_search(steady)
        search.prefetcher = self
        return search.search(0, len(self.tester.signs) - 1)


def history_of(builds, culprit):
    return History("+" * culprit + "x" * (builds + 1 - culprit))


@pytest.mark.parametrize("width", [2, 3, 7])
def test_rounds_fall_to_the_logarithm_in_base_jobs_plus_one(width):
    for culprit in range(1, 61):
        hints = Hints(history_of(60, culprit), width)
        assert hints.search().ends == (culprit - 1, culprit)
        assert hints.rounds <= 2 + math.ceil(math.log(60, width + 1))


def test_confirmations_share_rounds_with_probes():
    for culprit in range(1, 61):
        hints = Hints(history_of(60, culprit), 16)
        assert (result := hints.search(steady=False)).ends == (culprit - 1, culprit)
        assert result.confidence >= 0.99
        assert hints.rounds <= 4


def test_room_for_more_runs_downloads_no_more_large_builds():
    for culprit in range(1, 61):
        alone, wide = (Hints(history_of(60, culprit), width, costly=range(61)) for width in (1, 16))
        assert alone.search(steady=False).ends == wide.search(steady=False).ends
        assert len(wide.started) <= len(alone.started)
        assert wide.rounds < alone.rounds


SOME_BUILDS = st.sets(st.integers(0, 70), max_size=65)


@given(st.integers(1, 70), st.data(), SOME_BUILDS, SOME_BUILDS, SOME_BUILDS, st.booleans())
def test_no_hint_however_wrong_changes_the_answer(builds, data, cached, identical_builds, costly, steady):
    culprit, width = data.draw(st.integers(1, builds)), data.draw(st.sampled_from([1, 2, 3, 16]))
    hints = Hints(history := history_of(builds, culprit), width, cached, identical_builds, costly)
    assert hints.search(steady).ends == (culprit - 1, culprit)
    assert {culprit - 1, culprit} <= history.seen.keys()
    if width == 1 and not identical_builds:
        assert len(history.seen) <= math.ceil(math.log2(builds)) + (2 if steady else 4)


def test_each_probe_was_prefetched_and_a_build_on_disk_is_preferred():
    hints = Hints(history := history_of(40, 33), cached={17})
    hints.search()
    assert history.order[2] == 17
    assert [request[0] for request in hints.requests] == [0, *history.order[2:]]
    for earlier, later in pairwise(hints.requests):
        assert later[0] in earlier[1:]
        assert len(earlier) <= 3


def nightlies(index, sources):
    for day, source in enumerate(sources, 1):
        files = {"lib/__init__.py": f"SOURCE = {source}\n", "lib/version.py": f"__version__ = '2025.3.{day}'\n"}
        index.add("/simple", Dist("lib", f"2025.3.{day}", files, uploaded=f"2025-03-{day:02}T12:00:00Z"))
    return {"good": "2025.3.1", "steady": True, "offline": False, "find_links": [], "pypi_only": True, **index.options}


def test_builds_with_the_same_content_are_one_candidate(workspace, index):
    options = nightlies(index, [1] * 19 + [2] * 11)
    result = workspace.bisect("import lib\nassert lib.SOURCE < 2", **options)
    assert [run.version for run in result.runs] == ["2025.3.30", "2025.3.1", "2025.3.20", "2025.3.19"]
    by_version = workspace.bisect("import lib.version\nassert int(lib.version.__version__[7:]) < 12", **options)
    assert by_version.suspects == ("2025.3.12",)


def test_the_next_build_is_downloaded_while_the_repro_runs(workspace, index):
    options = nightlies(index, range(3))
    served = workspace.root / "served"
    index.fault = lambda path: served.touch() if path.endswith("3.1-py3-none-any.whl") else None
    waits = f"import lib, os, time\nwhile not os.path.exists({str(served)!r}): time.sleep(0.02)\nassert lib.SOURCE < 2"
    assert workspace.bisect(waits, **options, timeout=60).failures[0].summary == "AssertionError"


def logged(workspace):
    return f"""
        import lib, os, time
        start = time.time()
        time.sleep(0.3)
        print(os.environ["CUDA_VISIBLE_DEVICES"], start, time.time(), file=open({str(workspace.root / "used")!r}, "a", 1))
        assert lib.N < 4
    """


def uses(workspace):
    rows = [line.split() for line in (workspace.root / "used").read_text().splitlines()]
    return [(gpu, float(start), float(end)) for gpu, start, end in rows]


def test_jobs_run_at_once_each_on_its_own_visible_gpu(workspace, monkeypatch):
    workspace.releases(*[""] * 5)
    workspace.gpu("\n".join([H100] * 3))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5,6")
    (met := workspace.root / "met").mkdir()
    code = f"""
        import lib, os, time
        if lib.N > 1:
            open({str(met)!r} + "/" + os.environ["CUDA_VISIBLE_DEVICES"], "w")
            while len(os.listdir({str(met)!r})) < 3:
                time.sleep(0.02)
        assert lib.N < 4
    """
    result = workspace.bisect(code, steady=True, jobs=3)
    assert (result.status, result.suspects) == ("found", ("4.0",))
    assert sorted(path.name for path in met.iterdir()) == ["2", "5", "6"]


def test_two_bisections_share_the_cache_but_never_the_gpu(workspace):
    workspace.releases(*[""] * 5)
    workspace.gpu(H100)
    scripts = [workspace.script(logged(workspace), name) for name in ("first.py", "other.py")]
    commands = [workspace.command("run", script, "--good", "1.0", "--steady", *workspace.flags) for script in scripts]
    bots = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    assert all(bot.communicate()[0].startswith("First failing build: lib 4.0") for bot in bots)
    assert len(uses(workspace)) == 8
    assert all(first[2] <= second[1] or second[2] <= first[1] for first, second in combinations(uses(workspace), 2))


def test_the_newest_build_is_tried_on_request(workspace):
    workspace.releases(*[""] * 4)
    for code, outcome in (("lib.N < 2", "fail"), ("lib.N in (1, 4)", "pass")):
        result = workspace.bisect(f"import lib\nassert {code}", bad="3.0", steady=True, newest=True)
        assert (result.suspects, result.newest.version, result.newest.outcome) == (("2.0",), "4.0", outcome)


def test_a_run_that_its_neighbours_held_up_is_no_hang(workspace):
    workspace.releases(*[""] * 5)
    code = f"""
        import fcntl, lib, time
        fcntl.flock(file := open({str(workspace.root / "core")!r}, "w"), fcntl.LOCK_EX)
        time.sleep(600 if lib.N > 3 else 0)
    """
    assert workspace.bisect(code, steady=True, jobs=4, timeout=3).suspects == ("4.0",)
