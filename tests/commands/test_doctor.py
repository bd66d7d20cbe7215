"""`bisectbot doctor`."""

import pytest

pytestmark = pytest.mark.slow


def test_doctor_fails_only_when_something_is_broken(workspace, pytorch_index):
    healthy = workspace.cli("doctor", *pytorch_index.flags)
    assert (healthy.returncode, "NVIDIA H100, driver 580" in healthy.stdout) == (0, True)
    pytorch_index.fault = lambda path: 500 if path.startswith("/nvidia") else None
    broken = workspace.cli("doctor", *pytorch_index.flags)
    assert broken.returncode == 3
    assert [line.split()[0] for line in broken.stdout.splitlines() if " failed " in line] == ["NVIDIA"]


def test_doctor_warns_about_a_missing_compiler(workspace, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    (line,) = (
        line
        for line in workspace.cli("doctor", "--offline", "--find-links", workspace.bin).stdout.splitlines()
        if line.startswith("compiler")
    )
    assert "warning" in line and "no-such-compiler" in line


def test_doctor_reports_an_unusable_cache_without_advice_about_runs(workspace):
    cache = workspace.script("", "a file") / "cache"
    done = workspace.cli("doctor", "--offline", "--find-links", workspace.bin, "--cache-dir", cache)
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("disk"))
    assert (done.returncode, "failed" in line) == (3, True)
    assert line.endswith(f"Not a directory: {cache}.")
