"""What released versions promised: flags, the public API, JSON results, and the keys under which runs are stored.

The expected values were written by a released version. A later one may add flags and fields, and change nothing else.
"""

import json
import os
import sys
from pathlib import Path

import click
import pytest

import bisectbot
from bisectbot.cli.main import cli
from bisectbot.environments.environment import Environment, Overlay, Pin
from bisectbot.system.pythons import Python
from tests.world.wheels import module

RELEASED = Path(__file__).parent / "data" / "released"
# Wording may change. The others depend on the machine.
NOT_COMPARED = {"summary", "notes", "logs", "log", "seconds", "recreate", "output", "python", "detail"}


def assert_keeps(released, now, where="result"):
    if isinstance(released, dict):
        assert released.keys() <= now.keys(), where
        for key in released.keys() - NOT_COMPARED:
            assert_keeps(released[key], now[key], f"{where}.{key}")
    elif isinstance(released, list):
        assert len(released) == len(now), where
        for index, (old, new) in enumerate(zip(released, now, strict=True)):
            assert_keeps(old, new, f"{where}[{index}]")
    else:
        assert released == now, where


def assert_as_released(name, result):
    released, now = json.loads((RELEASED / f"{name}.json").read_text()), json.loads(result.to_json())
    if name == "found":  # Without --steady, the search chooses its repeats, and they decide the confidence.
        assert released.pop("confidence") == pytest.approx(now["confidence"], abs=0.01)
        released["runs"], now["runs"] = released["runs"][:2], now["runs"][:2]
    assert_keeps(released, now)


def flags_of(command, path="bisectbot"):
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            yield from (f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from flags_of(command.get_command(None, name), f"{path} {name}")


def test_the_public_api():
    assert bisectbot.__all__ == ["BisectbotError", "InputError", "MachineError", "Progress", "Result", "bisect"]


def test_every_released_flag_is_still_there():
    assert set((RELEASED / "flags.txt").read_text().splitlines()) <= set(flags_of(cli))


def test_the_key_of_an_environment():
    pins = {"torch": Pin("torch", "2.8.0", stamp="torch.whl"), "lib": Pin("lib", "1.0", "https://example.com/lib.whl")}
    plain = Environment(Python((3, 11, 7), Path("/usr/bin/python3")), pins, ("torch", "lib"))
    files = {"lib/core.py": "1234abcd", "lib/old.py": None}
    overlaid = plain.with_overlay(Overlay("lib", files, str.encode))
    assert (plain.key, overlaid.key) == ("405712c5c78e09f24056", "3b75bb4d83c1d6fa277e")


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({}, "8b9c94c316dae8f2"),
        (
            {"env": ["MODE=fast"], "fail_on": "wrong", "timeout": 60, "with_": ["dep"], "args": ["-v"], "gpus": 0},
            "e3a17269121206e3",
        ),
    ],
)
def test_the_key_of_a_run_log(workspace, monkeypatch, options, key):
    for name in set(os.environ) - {"PATH", "HOME", "TMPDIR", "BISECTBOT_CACHE_DIR", "UV_PYTHON_DOWNLOADS"}:
        monkeypatch.delenv(name)
    workspace.releases("", "")
    module("dep", "1.0").save(workspace.wheels)
    assert Path(workspace.bisect("import lib\n", steady=True, **options).logs).name == key


@pytest.mark.parametrize(
    ("name", "code", "options"),
    [
        ("found", "assert lib.N < 4", {"bad": "5.0", "newest": True}),
        ("range", "assert lib.N < 3, 'the bug'\nif lib.N == 2:\n    1 / 0", {"steady": True}),
        ("fix", "assert lib.N > 2", {"good": "6.0", "bad": "1.0", "steady": True}),
        ("scan", "assert lib.N not in (2, 3, 6)", {"scan": True, "steady": True}),
        ("metric", "print('ms:', 10 if lib.N < 5 else 20)", {"metric": r"ms: (\d+)", "steady": True}),
        ("good-fails", "assert lib.N > 9", {"steady": True}),
    ],
)
def test_a_result_keeps_its_fields_and_their_values(workspace, name, code, options):
    workspace.releases(*[""] * 6)
    assert_as_released(name, workspace.bisect(f"import lib\n{code}", **options))


def test_a_result_with_a_swap_and_a_commit(workspace, project):
    project.index.add("/simple", *(module("dep", f"{n}.0", uploaded="2020-01-01T00:00:00Z") for n in (1, 2)))
    project.release("1.0", requires=["dep==1.0"])
    project.busywork(2)
    project.commit("Double it (#41)", {"src/lib/core.py": "def scale():\n    return 2\n"})
    project.busywork(2)
    project.release("2.0", requires=["dep==2.0"])
    options = {"package": "lib", "steady": True, "python": sys.executable, "pypi_only": True, "commits": True}
    script = workspace.script("import lib\nassert lib.core.scale() == 1")
    result = bisectbot.bisect(script, "1.0", "2.0", repo=[f"lib={project.root}"], **options, **project.index.options)
    assert_as_released("commit", result)
