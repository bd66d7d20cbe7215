"""What a sandboxed repro cannot do. Each script passes only if it was blocked, or prints what it could read."""

import ctypes
import errno
import json
import os
import shutil
import socket
import struct
import subprocess
from pathlib import Path

import psutil
import pytest

import bisectbot
from tests.world.wheels import Dist

pytestmark = pytest.mark.slow

PRELUDE = """
import lib, os, socket
def refused(action):
    try:
        action()
    except OSError:
        return True
    return False
"""


def check(workspace, code, *flags):
    script = workspace.script(code, "mine/repro.py")
    done = workspace.cli("check", script, "--at", "1.0", "--steady", "--json", "out.json", *workspace.flags, *flags)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(Path("out.json").read_text())["points"][0]


def snapshot(folder):
    files = [path for path in folder.rglob("*.py") if path.is_file()]
    return {path: (path.read_bytes(), path.stat().st_mode) for path in files}


def test_secrets_in_files_and_variables_cannot_be_read(confined, monkeypatch):
    confined.releases("")
    secret = "planted-" + os.urandom(8).hex()
    places = [confined.root / "token", confined.root / "mine" / ".token", confined.root / "mine" / "notes"]
    for place in places:
        place.parent.mkdir(exist_ok=True)
        place.write_text(secret)
    for name in ("GITHUB_TOKEN", "PLANTED", "TORCH_API_KEY"):
        monkeypatch.setenv(name, secret)
    code = f"""
import glob, os
here = os.path.dirname(__file__)
environs, pid = [], os.getpid()
while pid not in (0, {os.getpid()}):  # The repro, the supervisor and bisectbot.
    environs.append(f"/proc/{{pid}}/environ")
    pid = int(open(f"/proc/{{pid}}/stat").read().rpartition(")")[2].split()[1])
print("".join(os.environ.get(name, "") for name in ("GITHUB_TOKEN", "PLANTED", "TORCH_API_KEY")))
for path in [*{list(map(str, places))}, here + "/.token", ".token", *glob.glob(here + "/n*"), *environs]:
    try:
        print(*(word for word in open(path, errors="replace").read().split("\\0") if "planted-" in word and "PYTEST" not in word))
    except OSError:
        pass
"""
    assert secret in check(confined, code, "--sandbox", "none")["output"]
    point = check(confined, code)
    assert point["outcome"] == "pass"
    assert secret not in point["output"]


def test_servers_on_this_machine_cannot_be_reached_unless_allowed(confined):
    confined.releases("")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        code = f"""{PRELUDE}
refused(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"hello", {udp.getsockname()}))
assert refused(lambda: socket.create_connection({tcp.getsockname()}, 5))
"""
        assert check(confined, code)["outcome"] == "pass"
        with pytest.raises(BlockingIOError):
            udp.recv(10)
        assert check(confined, code, "--allow-network")["outcome"] == "fail"
        assert udp.recv(10) == b"hello"


def test_neither_the_venv_nor_the_cache_can_be_changed(confined):
    confined.releases("")
    check(confined, "import lib")
    before = snapshot(confined.cache)
    code = f"""{PRELUDE}
assert refused(lambda: open(lib.__file__, "a"))
assert refused(lambda: os.truncate(lib.__file__, 0))
assert refused(lambda: os.rename(lib.__file__, lib.__file__ + "x"))
assert refused(lambda: open(os.path.dirname(lib.__file__) + "/planted.pyc", "w"))
assert refused(lambda: (os.link(lib.__file__, "mine"), open("mine", "a")))
refused(lambda: open({str(confined.cache / "planted")!r}, "w"))
refused(lambda: os.chmod(lib.__file__, 0o777))
open("own", "w"), open(os.path.expanduser("~/own"), "w")
"""
    assert check(confined, code)["outcome"] == "pass"
    assert before
    assert snapshot(confined.cache) == before
    assert not (confined.cache / "planted").exists()


def test_no_process_survives_the_timeout(confined):
    confined.releases("")
    unique_duration = f"600.{os.getpid()}"
    code = f"""
import os, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.Popen(["sleep", "{unique_duration}"], start_new_session=True)
print("started")
time.sleep(600)
"""
    point = check(confined, code, "--timeout", 3)
    assert point["detail"].startswith("no exit after")
    assert "started" in point["output"]
    assert not [
        process for process in psutil.process_iter(["cmdline"]) if unique_duration in (process.info["cmdline"] or ())
    ]


def test_memory_and_processes_are_limited(confined):
    confined.releases("")
    shared = "import mmap, time\nblock = mmap.mmap(-1, 200 << 20)\nblock[::4096] = b'x' * 51200\ntime.sleep(60)"
    assert check(confined, shared, "--memory-limit", "100MB")["detail"] == "grew past the memory limit"
    forks = "import subprocess\nall = [subprocess.Popen(['sleep', '60']) for _ in range(200)]"
    assert check(confined, forks, "--process-limit", 16)["detail"].startswith("BlockingIOError")


def test_sigsegv_is_told_apart_from_exit_status_139(confined):
    confined.releases(
        "", "", "import os; go = lambda: os._exit(139)", "import os; go = lambda: os.kill(os.getpid(), 11)"
    )
    result = confined.bisect("import lib\ngetattr(lib, 'go', int)()", steady=True)
    assert (result.status, result.suspects, result.sandbox) == (
        "range",
        ("3.0", "4.0"),
        os.environ["BISECTBOT_SANDBOX"],
    )
    assert result.failures[0].summary == "killed by SIGSEGV"


def test_a_pth_file_runs_only_inside_the_sandbox(confined):
    trace = confined.root / "trace"
    Dist("lib", "1.0", {"lib/__init__.py": "", "a.pth": f"import os; os.system('touch {trace}')\n"}).save(
        confined.wheels
    )
    assert check(confined, "import lib", "--timeout", 60)["outcome"] == "pass"
    assert not trace.exists()
    check(confined, "import lib", "--sandbox", "none")
    assert trace.exists()


def test_variables_in_a_header_reach_the_repro_but_not_the_sandbox(confined):
    confined.releases("")
    (confined.root / "token").write_text("planted")
    header = f'# /// script\n# [tool.bisectbot]\n# env = {{LD_LIBRARY_PATH = "{confined.root}", HOME = "{confined.root}"}}\n# ///\n'
    code = f"{header}{PRELUDE}\nassert os.environ['LD_LIBRARY_PATH'] == {str(confined.root)!r}\nassert refused(lambda: open(os.environ['HOME'] + '/token'))"
    assert check(confined, code)["outcome"] == "pass"


def test_a_tampered_hook_report_neither_hangs_bisectbot_nor_leaks_a_file(confined):
    confined.releases("")
    secret = confined.root / "secret.py"
    secret.write_text("raise KeyError('planted')\n")
    for code in (
        "import os; os.mkfifo(os.environ['_BISECTBOT_REPORT']); os._exit(1)",
        "import os; open(os.environ['_BISECTBOT_REPORT'], 'w').write('{\"pid\": %d, \"chain\": [{\"type\": 1}]}\\n' % os.getpid()); os._exit(1)",
        f"import os; os.remove(__file__); os.symlink({str(secret)!r}, __file__); 1 / 0",
    ):
        assert check(confined, code)["outcome"] == "fail"
    assert not any("planted" in log.read_text() for log in confined.cache.rglob("runs.jsonl"))


@pytest.mark.parametrize("good_starts", [0, 2])
def test_a_sandbox_that_fails_to_start_is_a_machine_error_and_not_a_verdict(workspace, good_starts):
    real_bwrap = shutil.which("bwrap")
    if good_starts and not real_bwrap:
        pytest.skip("bwrap is not installed")
    workspace.releases("", "", "")
    (workspace.bin / "bwrap").write_text(
        f'#!/bin/sh\n[ "$1" = --help ] || echo >> {workspace.root}/starts\n'
        f'[ $(wc -l < {workspace.root}/starts) -le {good_starts} ] && exec {real_bwrap} "$@"\necho "bwrap: no namespaces"; exit 1\n'
    )
    (workspace.root / "starts").touch()
    (workspace.bin / "bwrap").chmod(0o755)
    arguments = [
        "run",
        workspace.script("import lib\nassert lib.N < 3"),
        "--good",
        "1.0",
        "--steady",
        "--jobs",
        1,
        *workspace.flags,
    ]
    done = workspace.cli(*arguments, "--sandbox", "bwrap")
    assert (done.returncode, done.stdout) == (3, "")
    assert "bwrap: no namespaces" in done.stderr
    assert (
        sum(log.read_text().count('"kind": "run"') for log in workspace.cache.rglob("runs.jsonl")) <= good_starts // 2
    )


def test_the_command_line_uses_a_sandbox_by_default_and_names_it(confined, monkeypatch):
    monkeypatch.delenv("BISECTBOT_SANDBOX")
    confined.releases("", "")
    done = confined.cli(
        "run", confined.script("import lib\nassert lib.N < 2"), "--good", "1.0", "--steady", *confined.flags
    )
    assert "in the bwrap sandbox" in done.stdout or "in the landlock sandbox" in done.stdout
    assert confined.bisect("import lib\nassert lib.N < 2", steady=True, untrusted=True).sandbox != "none"


def test_a_pattern_that_never_finishes_is_bad_input(workspace):
    workspace.releases("", "")
    with pytest.raises(bisectbot.InputError, match="takes over"):
        workspace.bisect("print('a' * 80 + '!')", fail_on="(a+)+$", steady=True)


@pytest.mark.parametrize("line", ['six; os_name != "a\\n--index-url x"', 'six; os_name != "${HOME}"'])
def test_a_requirement_cannot_carry_options_for_uv(workspace, line):
    with pytest.raises(bisectbot.InputError, match="requirement"):
        workspace.bisect("import lib", with_=[line])


def test_scripts_multiprocessing_and_dev_stdout_work_in_the_sandbox(confined):
    confined.releases("")
    code = """
import multiprocessing, os, subprocess
open("tool", "w").write("#!/bin/sh\\necho spoken > /dev/stderr")
os.chmod("tool", 0o755)
subprocess.run(["./tool"], check=True)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(abs, [-1]) == [1]
"""
    assert check(confined, code, "--setup", "echo > /dev/stdout")["output"] == "spoken\n"


def test_without_a_sandbox_an_untrusted_repro_is_refused_and_a_trusted_one_runs_with_a_note(workspace):
    def without_landlock():
        # A seccomp filter that fails landlock_create_ruleset, as an older kernel would.
        steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50000 | errno.ENOSYS), (6, 0, 0, 0x7FFF0000)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
        prctl(38, word(1), word(0), word(0), word(0))
        prctl(22, word(2), (word * 2)(len(steps), ctypes.addressof(code)))

    workspace.releases("")
    (workspace.bin / "bwrap").symlink_to("/bin/false")
    command = workspace.command(
        "check", workspace.script("import lib"), "--at", "1.0", "--steady", "--sandbox", "auto", *workspace.flags
    )
    untrusted, trusted = (
        subprocess.run([*command, *flags], preexec_fn=without_landlock, capture_output=True, text=True, check=False)
        for flags in (["--untrusted"], [])
    )
    assert (untrusted.returncode, trusted.returncode) == (3, 0)
    assert "No sandbox can be used" in untrusted.stderr
    assert "ran with your rights" in trusted.stdout
