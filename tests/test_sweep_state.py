import re
import subprocess

import pytest

from bisectbot.errors import InputError, MachineError
from bisectbot.options import gather, requirement
from bisectbot.sweep.branch import synced
from bisectbot.sweep.watched import read_watched, unwatch, watch


@pytest.fixture
def remote(tmp_path):
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "remote.git"], check=True)
    return str(tmp_path / "remote.git")


def issues(state):
    return [one.issue for one in read_watched(state)[0]]


def test_a_watch_keeps_the_script_and_what_describes_the_bug(desk):
    options = {"good": "1.0", "fail_on": re.compile("boom"), "with_": (requirement("numpy<2"),), "env": {"A": "b"}}
    watch(desk.root, "org/lib#7", "first", {}, "maintainer")
    watch(desk.root, "Org/Lib#7", "second", options | {"sandbox": "none"}, "maintainer")
    (one,), damaged = read_watched(desk.root)
    read = gather(one.options, {})
    assert (one.script, read.fail_on.pattern, read.env, str(read.with_[0])) == (
        "second",
        "boom",
        (("A", "b"),),
        "numpy<2",
    )
    assert (read.good, read.sandbox, damaged) == (None, None, [])
    assert [unwatch(desk.root, "org/lib#7", "maintainer") for _ in range(2)] == [True, False]
    assert issues(desk.root) == []


def test_two_writers_at_once_both_reach_the_branch(tmp_path, remote):
    for first, second in ((1, 2), (3, 4)):  # The first race is to create the branch.
        with synced(tmp_path / "a", remote, "state"):
            watch(tmp_path / "a", f"org/lib#{first}", "pass", {}, "maintainer")
            with synced(tmp_path / "b", remote, "state"):
                watch(tmp_path / "b", f"org/lib#{second}", "pass", {}, "maintainer")
    with synced(tmp_path / "c", remote, "state"):
        assert issues(tmp_path / "c") == [f"org/lib#{number}" for number in (1, 2, 3, 4)]


def test_records_are_pushed_even_when_the_work_fails(tmp_path, remote):
    with pytest.raises(KeyboardInterrupt), synced(tmp_path / "a", remote, "state"):
        watch(tmp_path / "a", "org/lib#1", "pass", {}, "maintainer")
        raise KeyboardInterrupt
    with synced(tmp_path / "b", remote, "state"):
        assert issues(tmp_path / "b") == ["org/lib#1"]


def test_a_bad_remote_or_branch_is_named(tmp_path, remote):
    with pytest.raises(MachineError, match="nowhere"), synced(tmp_path / "a", str(tmp_path / "nowhere"), "state"):
        pass
    with pytest.raises(InputError, match="name of a branch"), synced(tmp_path / "a", remote, "two words"):
        pass
