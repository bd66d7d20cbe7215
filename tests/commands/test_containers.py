"""The sandbox in a container: a user without a name, and an older kernel."""

import os
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.slow


def test_a_sandboxed_repro_can_look_up_its_user(confined):
    confined.releases("import os, pwd\nNAME = pwd.getpwuid(os.getuid()).pw_name")
    assert (
        confined.cli("check", confined.script("import lib"), "--at", "1.0", "--steady", *confined.flags).returncode == 0
    )


# Makes the kernel's Landlock look like that of Linux 6.1. A ruleset made for version 2 then acts as it does there.
LANDLOCK_2 = """
#define _GNU_SOURCE
#include <dlfcn.h>
long syscall(long n, long a, long b, long c, long d, long e, long f) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    long answer = real(n, a, b, c, d, e, f);
    return n == 444 && c == 1 && answer > 2 ? 2 : answer;
}
"""


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_on_linux_6_1_landlock_confines_a_repro_only_if_bisectbot_is_root(workspace, monkeypatch):
    if workspace.cli("doctor", "--offline", "--find-links", workspace.bin, "--sandbox", "landlock").returncode:
        pytest.skip("needs Landlock")
    subprocess.run(["gcc", "-w", "-shared", "-fPIC", "-o", "old.so", workspace.script(LANDLOCK_2, "old.c")], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(workspace.root / "old.so"))
    workspace.releases("")
    code = (
        "import lib, os\ntry:\n    os.truncate(lib.__file__, 0)\nexcept PermissionError:\n    pass\nelse:\n    exit(1)"
    )
    done = workspace.cli(
        "check", workspace.script(code), "--at", "1.0", "--steady", "--sandbox", "landlock", *workspace.flags
    )
    if os.getuid():
        assert "version 2, and 3 is needed, unless bisectbot runs as root" in done.stderr
    else:
        assert (done.returncode, "in the landlock sandbox" in done.stdout) == (0, True)
